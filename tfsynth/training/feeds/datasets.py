"""A ``tf.data.Dataset``, which is asked for many small batches at once."""

import inspect
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth.training.feeds.streams import Run, StreamFeed, as_run
from tfsynth.training.stacks import Single

# Taking an element in Python costs as much as ten small steps. The length of a batch is not known
# beforehand, so a group is bounded by the size of one record from each of its batches.
_MOST_IN_A_GROUP, _GROUP_RECORD_BYTES = 64, 64 << 10
# Where TensorFlow knows this argument, it spares each batch a change of threads.
_MAP_OPTIONS = inspect.signature(tf.data.Dataset.map).parameters
_IN_ONE_THREAD = {"synchronous": True} if "synchronous" in _MAP_OPTIONS else {}


class DatasetFeed(StreamFeed):
    """No pass is read beyond its first ``most`` batches."""

    def __init__(self, dataset: tf.data.Dataset, most: int | None) -> None:
        super().__init__()
        self._dataset, self._most = dataset, most
        count = int(dataset.cardinality())
        self.count = count if count >= 0 else None
        record_bytes = _record_bytes(dataset.element_spec)
        fitting = _GROUP_RECORD_BYTES // record_bytes if record_bytes else 1
        self._group = max(1, min(_MOST_IN_A_GROUP, fitting))
        # With shapes that may vary, the Dataset's own threads do better than one of Python.
        self._reads_ahead = bool(record_bytes)
        self._pipelines: dict[tuple[int, int], tf.data.Dataset] = {}
        # The Dataset of a source can begin at any batch, unless `skip` hides where its passes end.
        is_known = self.count or count == tf.data.INFINITE_CARDINALITY
        self._after = getattr(dataset, "tfsynth_after", None) if is_known else None
        self._left_out = 0

    def skip_rounds(self, rounds: int, steps: int | None) -> None:
        if self._after is None:
            return
        for _ in range(rounds):
            rest = self.count and self.count - self._left_out % self.count
            self._left_out += min(filter(None, (steps, rest)), default=0)
        self._skipped = self._left_out % self.count if self.count else 0
        self._dataset = self._after(self._left_out - self._skipped)

    def _open(self, first: int, steps: int | None, stepwise: bool) -> Iterator[Run | Single]:
        if self._pass and self.count and not steps:
            # Keras makes an iterator here that it never reads, and each takes a seed of `shuffle`.
            iter(self._dataset)
        group = 1 if stepwise else self._group
        group = min(group, steps or group)
        if (first, group) not in self._pipelines:
            self._pipelines[first, group] = self._pipeline(first, group)
        elements = self._pipelines[first, group]
        if group == 1:
            return (Single(batch) if self._varies else as_run(batch) for batch in elements)
        structure = tf.nest.map_structure(lambda _: 0, self._dataset.element_spec)
        return (run for element in elements for run in _runs_of(structure, *element))

    def _pipeline(self, first: int, group: int) -> tf.data.Dataset:
        dataset = self._dataset if self._most is None else self._dataset.take(self._most)
        dataset = dataset.skip(first) if first else dataset
        if group == 1:
            return dataset
        # Padding hides the length of each batch, and a function that measures it would cost more
        # than a step. Two copies with different padding show it, and copying calls no function.
        types = [spec.dtype for spec in tf.nest.flatten(dataset.element_spec)]
        padding = tuple(tuple(tf.cast(value, dtype) for dtype in types) for value in (0, 1))
        groups = dataset.map(_twice, **_IN_ONE_THREAD).padded_batch(group, padding_values=padding)
        options = tf.data.Options()
        options.experimental_optimization.inject_prefetch = False  # The feed reads ahead itself.
        return groups.with_options(options)


@tf.autograph.experimental.do_not_convert
def _twice(*batch: Any) -> tuple[tuple[tf.Tensor, ...], ...]:
    return (tuple(tf.nest.flatten(batch)),) * 2


def _runs_of(structure: Any, with_zeros: Any, with_ones: Any) -> Iterator[Run]:
    """Cut a group of padded batches wherever their lengths change."""
    arrays = list(map(np.asarray, with_zeros))
    sizes = np.transpose(list(map(_lengths, arrays, map(np.asarray, with_ones))))
    changes = np.flatnonzero((sizes[1:] != sizes[:-1]).any(axis=1)) + 1
    for first, stop in itertools.pairwise([0, *changes, len(sizes)]):
        yield Run(structure, [array[first:stop, :n] for array, n in zip(arrays, sizes[first])])


def _lengths(with_zeros: np.ndarray, with_ones: np.ndarray) -> np.ndarray:
    first_values: Any = (..., *[0] * (with_zeros.ndim - 2))
    is_padding = (with_zeros[first_values] == 0) & (with_ones[first_values] == 1)
    return with_zeros.shape[1] - is_padding.sum(axis=1)


def _record_bytes(element_spec: Any) -> int:
    """0, unless all fields are numbers and only the length of a batch can vary."""
    sizes = [
        (spec.shape[1:].num_elements() or 0) * spec.dtype.size
        if isinstance(spec, tf.TensorSpec) and spec.shape.rank and spec.dtype != tf.string
        else 0
        for spec in tf.nest.flatten(element_spec)
    ]
    return sum(sizes) if all(sizes) else 0
