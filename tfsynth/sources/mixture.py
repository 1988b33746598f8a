"""Records from several sources, in turn."""

import math
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
import tensorflow as tf

from tfsynth import arguments
from tfsynth.memory import BufferPool
from tfsynth.random import Random, records_key
from tfsynth.sources.composition import is_nested
from tfsynth.sources.construction import check_keywords, dataset_function
from tfsynth.sources.independent import Independent, in_split
from tfsynth.sources.info import Info, info_of
from tfsynth.sources.options import MAX_RECORDS, Options, checked
from tfsynth.sources.source import Batch, Source
from tfsynth.sources.turns import Turns

_MOST_BLOCKS = 8  # Each part's share of a block pays the fixed cost of a read.
_MOST_BYTES = 64 << 20


class Mixture(Independent):
    """Each record comes from one of several sources, its *parts*.

    If any part is stored, the parts take turns by their weights. Each gives its own records in its
    own order, skips none, and goes on in the next epoch where it stopped. If all are stored, `size`
    defaults to the sum of theirs.

    If all are synthetic, a part is picked at random, and draws from a stream of its own. The
    mixture's options then replace the parts' own, but for `seed`.

    Either way, a part whose `split` is "train" takes that of the mixture.

    Args:
        sources: A list of sources whose records have the same structure, types and shapes.
        weights: How often each part comes, relative to the others. By default equally often. With
            their sizes as weights, an epoch has each stored record once.
        at_random: Whether to pick among stored parts as among synthetic ones, as before release
            2.0. That reads every part for each record, and skips the records that are not picked.
        **options: The options of every `Source`.

    Raises:
        ValueError: If the parts differ in their fields, class names or units.

    Example:
        >>> from tfsynth import Gaussian
        >>> source = Mixture([Gaussian(4), Gaussian(4, separation=9)], weights=[9, 1])
        >>> source[0][0].shape
        (32, 4)
    """

    def __init__(
        self,
        sources: Sequence[Source],
        weights: Sequence[float] | None = None,
        *,
        at_random: bool = False,
        **options: Unpack[Options],
    ) -> None:
        check_keywords(type(self), options)
        if not isinstance(sources, list | tuple) or not sources or any(map(is_nested, sources)):
            raise TypeError(f"sources must be a list of one or more sources, got {sources!r}.")
        self.sources, self.at_random = tuple(sources), arguments.flag(at_random=at_random)
        self.weights = None if weights is None else arguments.weights(len(sources), weights=weights)
        self._check_sources(self.sources)
        self._turns = None
        if self.at_random or not any(part.is_stored for part in sources):
            super().__init__(**options)
            self._set_sources(self.sources)
            return
        self._parts = parts = [in_split(part, checked(options)["split"]) for part in sources]
        if all(part.is_stored and part.size for part in parts):
            options.setdefault("size", sum(part.size or 0 for part in parts))
        if not any(part.fresh for part in parts):
            options.setdefault("fresh", False)
        super().__init__(**options)
        _check_same_kind(parts)
        self._turns = Turns(self.weights or [1] * len(parts), int(records_key(self.seed, "turns")))
        self._stage, self.is_stored, self.info = "fetch", True, _joined_info(parts)
        blocks = min(len(parts), _MOST_BLOCKS) * min(part.record_kernel.block for part in parts)
        fitting = max(1, _MOST_BYTES // max(part.record_kernel.record_bytes for part in parts))
        self.block_records = 1 << min(blocks, fitting, 2 * self.batching.records).bit_length() - 1
        with tf.init_scope():
            self.fetch_example = parts[0].record_kernel.as_numpy(0, np.zeros(1, np.int64))
        self._buffers = [BufferPool(_MOST_BYTES) for _ in tf.nest.flatten(self.fetch_example)]

    def generate(self, rng: Random, index: tf.Tensor) -> Batch:
        """The parts' records, or if they take turns, each record's epoch and index."""
        if self._turns is None:
            return super().generate(rng, index)
        return tf.fill(index.shape, rng.epoch), tf.identity(index)  # type: ignore[attr-defined]

    def fetch(self, block: Batch) -> Batch:
        """The records that the parts give at these places."""
        if self._turns is None:
            return super().fetch(block)
        epochs, index = block
        if not len(index):
            return tf.nest.map_structure(lambda field: field[:0], self.fetch_example)
        first = int(epochs[0]) * (self.size or 0)
        fields = [_Merged(len(index), buffers) for buffers in self._buffers]
        for number, places, earlier, turns in self._turns.at(first, index):
            part = self._parts[number]
            first_epoch, rest = divmod(earlier, part.batching.records)
            later, own = np.divmod(rest + turns, part.batching.records)
            epochs = (first_epoch % MAX_RECORDS + later) * part.fresh
            for epoch in np.unique(epochs).tolist():
                records = part.record_kernel.as_numpy(epoch, own[epochs == epoch])
                for field, rows in zip(fields, tf.nest.flatten(records)):
                    field.add(places[epochs == epoch], rows)
        return tf.nest.pack_sequence_as(self.fetch_example, [field.whole() for field in fields])

    def own_arguments(self) -> dict[str, Any]:
        """Return the arguments as they were when the mixture was made."""
        old = {"at_random": True} if self.at_random else {}
        return {"sources": self.sources, "weights": self.weights} | old

    def _set_parts(self, parts: list[Source]) -> None:
        _check_same_kind(parts)
        super()._set_parts(parts)

    def _described(self, parts: list[Source], records: list[Batch], combined: Batch) -> Info:
        return _joined_info(parts)

    def _combine(self, rng: Random, records: list[Batch]) -> Batch:
        chosen = rng.choice("source", weights=self.weights or [1] * len(records))
        rows = tf.size(chosen, tf.int64)

        def pick(*fields: Any) -> Any:
            if not isinstance(fields[0], tf.Tensor):
                return tf.gather(tf.concat(fields, 0), chosen * rows + tf.range(rows))
            picked, column = fields[0], tf.reshape(chosen, [-1] + [1] * (fields[0].shape.rank - 1))
            for number, field in enumerate(fields[1:], start=1):
                picked = tf.where(column == number, field, picked)
            return picked

        return tf.nest.map_structure(pick, *records)


def _check_same_kind(parts: list[Source]) -> None:
    specs = [part.record_kernel.record_spec for part in parts]
    for number, spec in enumerate(specs):
        if spec != specs[0]:
            raise ValueError(
                f"The sources of a Mixture must give the same kind of record, but sources[0] "
                f"gives {specs[0]} and sources[{number}] gives {spec}. Make them equal with "
                "source.map(), or use Joint."
            )


def _joined_info(parts: list[Source]) -> Info:
    return Info.joined({f"sources[{at}]": info_of(part) for at, part in enumerate(parts)})


class _Merged:
    """One field of ``count`` records, whose rows come part by part.

    Dense rows are put in their places at once, so that the next part can use the same memory.
    """

    def __init__(self, count: int, buffers: BufferPool) -> None:
        self._count, self._buffers = count, buffers
        self._dense: np.ndarray | None = None
        self._ragged: list[tuple[np.ndarray, tf.RaggedTensor]] = []

    def add(self, places: np.ndarray, rows: Any) -> None:
        if isinstance(rows, tf.RaggedTensor):
            self._ragged.append((places, rows))
            return
        if self._dense is None:
            shape, dtype = (self._count, *rows.shape[1:]), rows.dtype
            size = math.prod(shape) * dtype.itemsize
            memory = None if dtype.hasobject else self._buffers.take(size)
            self._dense = np.ndarray(shape, dtype, memory)
        self._dense[places] = rows

    def whole(self) -> Any:
        if not self._ragged:
            return self._dense
        places, rows = zip(*self._ragged)
        return tf.gather(tf.concat(rows, 0), np.argsort(np.concatenate(places)))


mixture = dataset_function(Mixture, "mixture")
