"""A ``tf.data.Dataset``, which is asked for many small batches at once."""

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


class DatasetFeed(StreamFeed):
    """No pass is read beyond its first ``most`` batches."""

    def __init__(self, dataset: tf.data.Dataset, most: int | None) -> None:
        super().__init__()
        self._dataset, self._most = dataset, most
        count = int(dataset.cardinality())
        self.count = count if count >= 0 else None
        self._pipelines: dict[tuple[int, int], tf.data.Dataset] = {}

    def _open(self, first: int, steps: int | None, stepwise: bool) -> Iterator[Run | Single]:
        if self._pass and self.count and not steps:
            # Keras makes an iterator here that it never reads, and each takes a seed of `shuffle`.
            iter(self._dataset)
        group = 1 if stepwise else _group_size(self._dataset.element_spec)
        group = min(group, steps or group)
        if (first, group) not in self._pipelines:
            self._pipelines[first, group] = self._pipeline(first, group)
        elements = self._pipelines[first, group]
        if group == 1:
            return map(as_run, elements)
        structure = tf.nest.map_structure(lambda _: 0, self._dataset.element_spec)
        return (run for element in elements for run in _runs_of(structure, *element))

    def _pipeline(self, first: int, group: int) -> tf.data.Dataset:
        dataset = self._dataset if self._most is None else self._dataset.take(self._most)
        dataset = dataset.skip(first) if first else dataset
        if group == 1:
            return dataset
        options = tf.data.Options()
        options.experimental_optimization.inject_prefetch = False  # The feed reads ahead itself.
        return dataset.map(_with_lengths).padded_batch(group).with_options(options)


@tf.autograph.experimental.do_not_convert
def _with_lengths(*batch: Any) -> tuple[tuple[tf.Tensor, ...], tf.Tensor]:
    fields = tf.nest.flatten(batch)
    # tf.data gives threads to any function without state, and they would double its cost.
    with tf.control_dependencies([tf.timestamp()]):
        return tuple(fields), tf.stack([tf.shape(field)[0] for field in fields])


def _runs_of(structure: Any, padded: tuple[tf.Tensor, ...], lengths: tf.Tensor) -> Iterator[Run]:
    """Cut a group of padded batches wherever their lengths change."""
    arrays, sizes = list(map(np.asarray, padded)), np.asarray(lengths)
    changes = np.flatnonzero((sizes[1:] != sizes[:-1]).any(axis=1)) + 1
    for first, stop in itertools.pairwise([0, *changes, len(sizes)]):
        yield Run(structure, [array[first:stop, :n] for array, n in zip(arrays, sizes[first])])


def _group_size(element_spec: Any) -> int:
    """1, unless all fields are numbers and only the length of a batch can vary."""
    record_bytes = 0
    for spec in tf.nest.flatten(element_spec):
        if not isinstance(spec, tf.TensorSpec) or not spec.shape.rank or spec.dtype == tf.string:
            return 1
        if not spec.shape[1:].is_fully_defined():
            return 1
        record_bytes += spec.shape[1:].num_elements() * spec.dtype.size
    return max(1, min(_MOST_IN_A_GROUP, _GROUP_RECORD_BYTES // max(1, record_bytes)))
