"""Serves a Sequence's batches, in any order, out of blocks."""

import threading
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth.sources.kernel import Kernel
from tfsynth.sources.layout import Layout

CACHE_BYTES = 64 << 20

# What Python spends on each array, beside its values.
_ARRAY_BYTES = 200


class BatchCache:
    """Keeps the neighbours of a batch, which cost nothing more to compute, until they are read.

    A batch is handed out once and then forgotten, so its reader may change it.
    """

    def __init__(self, kernel: Kernel, layout: Layout, least_records: int) -> None:
        self._kernel, self._layout = kernel, layout
        self._together = max(1, max(least_records, kernel.block) // layout.batch_size)
        self._lock = threading.Lock()
        self._epoch = -1
        self._waiting: dict[int, Any] = {}

    def take(self, epoch: int, batch: int) -> Any:
        """One batch as NumPy."""
        with self._lock:
            if epoch != self._epoch:
                self._epoch, self._waiting = epoch, {}
            if batch not in self._waiting:
                self._fill(epoch, batch)
            fields = self._waiting.pop(batch)
        if self._is_flat_tuple:
            return tuple(fields)
        return tf.nest.pack_sequence_as(self._structure, fields)

    def _fill(self, epoch: int, batch: int) -> None:
        layout, length = self._layout, self._layout.batch_size
        first = batch - batch % self._together
        batches = range(first, min(first + self._together, layout.count))
        starts = layout.first_record(np.arange(batches.start, batches.stop))
        index = (starts[:, None] + np.arange(min(length, layout.records))).ravel()
        records = self._kernel.as_numpy(epoch, index[index < layout.records])
        fields = tf.nest.flatten(records)
        self._structure = tf.nest.map_structure(lambda _: None, records)
        self._is_flat_tuple = type(records) is tuple and self._structure == (None,) * len(fields)
        for at, number in enumerate(batches):
            self._waiting[number] = [_cut(field, at * length, length) for field in fields]
        size = sum(getattr(field, "nbytes", 0) for field in fields) // len(batches)
        size = max(size, self._kernel.record_bytes * length) + _ARRAY_BYTES * len(fields)
        surplus = len(self._waiting) - max(CACHE_BYTES // size, len(batches))
        if surplus > 0:
            for number in [old for old in self._waiting if old not in batches][:surplus]:
                del self._waiting[number]


def _cut(field: Any, first: int, length: int) -> Any:
    part = field[first : first + length]
    # A view would keep its whole block alive.
    return part.copy() if isinstance(part, np.ndarray) and len(part) < len(field) else part
