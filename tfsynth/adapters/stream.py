"""Passes over whatever the user trains on."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfsynth.sources import Source

_ARRAY_BATCH_SIZE = 32  # what model.fit gives arrays


class Stream:
    """The batches of a Dataset, a Source, a Sequence, a tuple of arrays or an iterable."""

    def __init__(self, data: Any, name: str) -> None:
        self.name = name
        self.length: int | None = None  # batches in a pass, once that is known
        self.endless = False
        self.once = isinstance(data, Iterator)
        if isinstance(data, Source):
            # From Python, indexing is the faster way, but only a Dataset fetches rows ahead.
            self._epoch = data.epoch
            data = data.dataset() if data.fetches else data
        if isinstance(data, tf.data.Dataset):
            cardinality = int(data.cardinality())
            self.endless = cardinality == tf.data.INFINITE_CARDINALITY
            self.length = cardinality if cardinality >= 0 else None
        elif isinstance(data, keras.utils.Sequence):
            self.length = data.num_batches
            self.endless = self.length is None
        elif isinstance(data, tuple):
            data = _slices(data, name)
            self.length = len(data)
        elif isinstance(data, str | bytes | Mapping | np.ndarray) or not isinstance(data, Iterable):
            raise TypeError(
                f"{name} must give batches of (x, y), got a {type(data).__name__}. Pass a Dataset, "
                "a Source or a tuple of arrays; open files with tfsynth.read(path) and tables "
                "with tfsynth.sample(table)."
            )
        elif isinstance(data, Sized):
            self.length = len(data)
        self._data = data
        self._passes = self._repeat()

    def one_pass(self) -> Iterator[Any]:
        """Every batch of a new pass."""
        count = 0
        for batch in self._batches():
            count += 1
            yield batch
        if not count:
            fix = "It is an iterator, and is used up." if self.once else "Check its size."
            raise ValueError(f"{self.name} gave no batches. {fix}")
        self.length = count

    def take(self, steps: int) -> Iterator[Any]:
        """The next ``steps`` batches, from as many passes as they need."""
        return itertools.islice(self._passes, steps)

    def _repeat(self) -> Iterator[Any]:
        while True:
            yield from self.one_pass()

    def _batches(self) -> Iterator[Any]:
        indices = itertools.islice(itertools.count(), self.length)
        if isinstance(self._data, Source):
            yield from (_batch_of(self._data, self._epoch, index) for index in indices)
            self._epoch += self._data.fresh
        elif isinstance(self._data, keras.utils.Sequence):
            yield from (self._data[index] for index in indices)
            self._data.on_epoch_end()
        else:
            yield from self._data


def _batch_of(source: Source, epoch: int, index: int) -> Any:
    """A batch of any epoch, leaving the source at its own."""
    own, source.epoch = source.epoch, epoch
    try:
        return source[index]
    finally:
        source.epoch = own


def _slices(arrays: tuple[Any, ...], name: str) -> list[Any]:
    def as_array(part: Any) -> Any:
        if isinstance(part, Mapping):
            return {key: as_array(field) for key, field in part.items()}
        return np.atleast_1d(part)

    arrays = tuple(map(as_array, arrays))
    lengths = [len(array) for array in tf.nest.flatten(arrays)]
    if len(set(lengths)) != 1:
        raise ValueError(f"The arrays of {name} must be equally long, got lengths {lengths}.")
    rows = (slice(i, i + _ARRAY_BATCH_SIZE) for i in range(0, lengths[0], _ARRAY_BATCH_SIZE))
    return [tf.nest.map_structure(lambda array, row=row: array[row], arrays) for row in rows]
