"""Which records are fetched together, and which come next."""

import functools
import threading

import numpy as np
import tensorflow as tf

from tfsynth.random import Random
from tfsynth.sources.options import MAX_RECORDS
from tfsynth.sources.source import Source
from tfsynth.stored.order import Order
from tfsynth.tables.loading import Loader
from tfsynth.tables.prefetch.cache import Fields, Window, WindowCache

_SORTING_BYTES = 32  # for each record of the window that is being fetched
_LEAST_WINDOW_BYTES, _LEAST_WINDOW_RECORDS = 1 << 20, 1 << 14
_DRAWS_AT_ONCE = 1 << 15


class Windows:
    """Cuts an epoch into windows, of which two fit in the buffer.

    An epoch is known by the key of its random stream. The records of a shard are numbered on their
    own, so that a shard fetches no other rows.
    """

    def __init__(self, source: Source, loader: Loader, order: Order, record_bytes: int) -> None:
        self._loader, self._order, self._fresh = loader, order, source.fresh
        self._size, self._batch_size = source.size or MAX_RECORDS, source.batch_size
        self._shard = source.shard or (0, 1)
        least = min(_LEAST_WINDOW_BYTES // record_bytes, _LEAST_WINDOW_RECORDS)
        self._length = max(1, least, source.buffer // (2 * record_bytes + _SORTING_BYTES))  # type: ignore[attr-defined]
        # The next epoch is fetched ahead only once a second one shows that epochs are repeated.
        self._epoch = source.epoch + 1
        self._key = functools.partial(_epoch_key, source.seed, source.split)
        self._cache = WindowCache()
        self.close = self._cache.close

    def records(self, key: int, index: np.ndarray) -> Fields:
        """The fields of the records at the increasing ``index``."""
        batch, offset = np.divmod(index, self._batch_size)
        shard = self._shard if (batch % self._shard[1] == self._shard[0]).all() else (0, 1)
        numbers = batch // shard[1] * self._batch_size + offset
        starts, parts = numbers - numbers % self._length, []
        for start in np.unique(starts).tolist():
            window = self._window(key, shard, start)
            offsets = numbers[starts == start] - start
            parts.append(self._cache.read(window, offsets, self._after(window), self._load))
        return parts[0] if len(parts) == 1 else [np.concatenate(field) for field in zip(*parts)]

    def _count(self, shard: tuple[int, int]) -> int:
        """The number of records that a shard has."""
        turns, rest = divmod(self._size, self._batch_size * shard[1])
        extra = min(max(rest - shard[0] * self._batch_size, 0), self._batch_size)
        return turns * self._batch_size + extra

    def _window(self, key: int, shard: tuple[int, int], start: int) -> Window:
        return Window((key, shard), start, min(start + self._length, self._count(shard)))

    def _after(self, window: Window) -> Window | None:
        (key, shard), epoch = window.sequence, self._epoch
        if window.stop < self._count(shard):
            return self._window(key, shard, window.stop)
        if self._fresh and key == self._key(epoch + 1):
            self._epoch = epoch = epoch + 1
        is_repeated = self._fresh and key == self._key(epoch)
        return self._window(self._key(epoch + 1), shard, 0) if is_repeated else None

    def _load(self, window: Window, closed: threading.Event) -> Fields:
        key, (shard, shards) = window.sequence
        rows = np.zeros(window.stop - window.start, np.int64)
        for first in range(0, len(rows), _DRAWS_AT_ONCE):
            if closed.is_set():
                return []
            part = rows[first : first + _DRAWS_AT_ONCE]
            batch, offset = np.divmod(window.start + first + np.arange(len(part)), self._batch_size)
            part[:] = self._rows(
                np.uint64(key), (batch * shards + shard) * self._batch_size + offset
            )
        return self._loader.some(rows, closed)

    def _rows(self, key: np.uint64, index: np.ndarray) -> np.ndarray:
        if not self._order.replacement:
            return self._order.numpy_rows(key, index)
        with tf.device("/CPU:0"):
            rng = Random(tf.constant(key), tf.constant(index.view(np.uint64)))
            return self._order.rows(rng, tf.constant(index)).numpy()


@functools.lru_cache(64)
def _epoch_key(seed: int, split: str, epoch: int) -> int:
    with tf.init_scope(), tf.device("/CPU:0"):
        return int(Random.for_records(0, seed=seed, split=split, epoch=epoch).key.numpy())
