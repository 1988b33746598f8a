"""A source as a Keras Sequence: its cached batches, and when its epoch ends."""

import threading
from collections import OrderedDict
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth.sources.batching import Batching
from tfsynth.sources.kernel import Kernel

CACHE_BYTES = 128 << 20

# What Python spends on each array, beside its values.
_ARRAY_BYTES = 200


class BatchCache:
    """Keeps the neighbours of a batch, which cost nothing more to compute, until they are read.

    A batch is handed out once and then forgotten, so its reader may change it.
    """

    def __init__(self, kernel: Kernel, batching: Batching, least_records: int) -> None:
        self._kernel, self._batching = kernel, batching
        self._together = max(1, max(least_records, kernel.block) // batching.batch_size)
        # A view keeps its whole block alive, so views wait only if all blocks of an epoch fit.
        self._views_wait = batching.records * kernel.record_bytes <= CACHE_BYTES
        self._lock = threading.Lock()
        self._epoch = -1
        self._waiting: OrderedDict[int, Any] = OrderedDict()
        # For each partly read group of neighbours, one bit for each batch that was handed out.
        self._taken: dict[int, int] = {}

    def take(self, epoch: int, batch: int) -> Any:
        """One batch as NumPy."""
        group, place = divmod(batch, self._together)
        with self._lock:
            if epoch != self._epoch:
                self._epoch, self._waiting, self._taken = epoch, OrderedDict(), {}
            taken = self._taken.pop(group, 0)
            if taken >> place & 1:
                taken = 0  # Another pass has begun.
            fields = self._waiting.pop(batch, None) or self._compute(epoch, batch, taken)
            taken |= 1 << place
            if taken.bit_count() < self._together:
                self._taken[group] = taken
        if self._views_wait:
            fields = list(map(_copied, fields))
        if self._is_flat_tuple:
            return tuple(fields)
        return tf.nest.pack_sequence_as(self._structure, fields)

    def _compute(self, epoch: int, batch: int, taken: int) -> list[Any]:
        batching, length = self._batching, self._batching.batch_size
        first = batch - batch % self._together
        batches = range(first, min(first + self._together, batching.count))
        starts = batching.first_record(np.arange(batches.start, batches.stop))
        index = (starts[:, None] + np.arange(min(length, batching.records))).ravel()
        records = self._kernel.as_numpy(epoch, index[index < batching.records], to_keep=False)
        fields = tf.nest.flatten(records)
        self._structure = tf.nest.map_structure(lambda _: None, records)
        self._is_flat_tuple = type(records) is tuple and self._structure == (None,) * len(fields)
        for at, number in enumerate(batches):
            if not taken >> at & 1:
                views = [field[at * length : (at + 1) * length] for field in fields]
                self._waiting[number] = views if self._views_wait else list(map(_copied, views))
                self._waiting.move_to_end(number)
        size = sum(getattr(field, "nbytes", 0) for field in fields) // len(batches)
        size = max(size, self._kernel.record_bytes * length) + _ARRAY_BYTES * len(fields)
        while len(self._waiting) > max(CACHE_BYTES // size, len(batches)):
            self._waiting.popitem(last=False)
        return self._waiting.pop(batch)


def _copied(field: Any) -> Any:
    return field.copy() if isinstance(field, np.ndarray) else field


class Epochs:
    """The current epoch, which ends only when all its batches have been read.

    Keras calls ``on_epoch_end`` more often than an epoch ends: once after it has looked at the
    first two batches, and again around each validation.
    """

    def __init__(self, first: int, batches: int | None) -> None:
        """``batches`` is None if the epoch never changes."""
        self.current, self._batches = first, batches
        self._lock = threading.Lock()
        self._begun = self._ended_by_a_look = False
        self._forget()

    def note(self, batch: int) -> None:
        """Count a batch as read."""
        if self._batches is None:
            return
        with self._lock:
            self._latest = batch
            if batch >= self._first_unread:
                self._read_beyond.add(batch)
                while self._first_unread in self._read_beyond:
                    self._read_beyond.remove(self._first_unread)
                    self._first_unread += 1

    def begin(self) -> None:
        """Take back an end that only followed Keras' first look."""
        with self._lock:
            if self._ended_by_a_look:
                self.current -= 1
            self._begun, self._ended_by_a_look = True, False

    def end(self) -> None:
        """Move on if every batch was read."""
        with self._lock:
            complete = self._first_unread == self._batches
            self._ended_by_a_look = complete and not self._begun and self._latest < 2
            self._begun = False
            if complete:
                self.current += 1
                self._forget()

    def _forget(self) -> None:
        self._first_unread = self._latest = 0
        self._read_beyond: set[int] = set()
