"""The batches that indexing a source has computed ahead."""

import threading
from collections import OrderedDict
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth.sources.batching import Batching
from tfsynth.sources.kernel import Kernel, is_dense

CACHE_BYTES = 128 << 20

# What Python spends on each array, beside its values.
_ARRAY_BYTES = 200


class BatchCache:
    """Keeps the neighbours of a batch, which cost nothing more to compute, until they are read.

    A batch is handed out once and then forgotten, so its reader may change it.
    """

    def __init__(self, kernel: Kernel, batching: Batching) -> None:
        self._kernel, self.batching = kernel, batching
        self._together = max(
            1, max(kernel.source.fetch_records, kernel.block) // batching.batch_size
        )
        # A view keeps its whole block alive, so views wait only if all blocks of an epoch fit.
        self._views_wait = batching.records * kernel.record_bytes <= CACHE_BYTES
        self.is_dense = is_dense(kernel.record_spec)
        self._lock = threading.Lock()
        self._epoch = self._latest = -1
        # Out of order, the neighbours of a fetched batch would mostly be forgotten unread.
        is_fetched_singly = kernel.source.fetches and kernel.source.fetch_records == 1
        self._jumps_alone = is_fetched_singly and not self._views_wait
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
            taken, self._latest = taken | 1 << place, batch
            if taken.bit_count() < self._together:
                self._taken[group] = taken
        if self._views_wait:
            fields = list(map(_copied, fields))
        if self._is_flat_tuple:
            return tuple(fields)
        return tf.nest.pack_sequence_as(self._structure, fields)

    def _compute(self, epoch: int, batch: int, taken: int) -> list[Any]:
        batching, length = self.batching, self.batching.batch_size
        first = batch - batch % self._together
        batches = range(first, min(first + self._together, batching.count))
        if self._jumps_alone and batch != self._latest + 1:
            batches, taken = range(batch, batch + 1), 0
        records = self._kernel.as_numpy(epoch, batching.indices(batches), to_keep=False)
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
