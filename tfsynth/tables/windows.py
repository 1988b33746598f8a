"""Serves the records of a table that does not fit in the buffer."""

import threading
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfsynth.random import Random
from tfsynth.sources.options import MAX_RECORDS
from tfsynth.sources.permutation import Order
from tfsynth.tables.fetcher import Fetcher, Fields, Window
from tfsynth.tables.loading import Loader

_SORTING_BYTES = 32  # for each record of the window that is being fetched
_LEAST_WINDOW_BYTES, _LEAST_WINDOW_RECORDS = 1 << 20, 1 << 14
_DRAWS_AT_ONCE = 1 << 15


class Windows:
    """Cuts an epoch into windows, of which two fit in the buffer.

    An epoch is known by the key of its random stream. The records of a shard are numbered on their
    own, so that a shard fetches no other rows.
    """

    def __init__(
        self,
        loader: Loader,
        order: Order,
        *,
        size: int | None,
        batch_size: int,
        shard: tuple[int, int] | None,
        buffer: int,
        record_bytes: int,
        next_key: Callable[[int], int | None],
    ) -> None:
        self._loader, self._order, self._next_key = loader, order, next_key
        self._size, self._batch_size = size or MAX_RECORDS, batch_size
        self._shard = shard or (0, 1)
        least = min(_LEAST_WINDOW_BYTES // record_bytes, _LEAST_WINDOW_RECORDS)
        self._length = max(1, least, buffer // (2 * record_bytes + _SORTING_BYTES))
        self._fetcher = Fetcher()

    def records(self, key: int, index: np.ndarray) -> Fields:
        """The fields of the records at the increasing ``index``."""
        batch, offset = np.divmod(index, self._batch_size)
        shard = self._shard if (batch % self._shard[1] == self._shard[0]).all() else (0, 1)
        numbers = batch // shard[1] * self._batch_size + offset
        starts, parts = numbers - numbers % self._length, []
        for start in np.unique(starts).tolist():
            window = self._window(key, shard, start)
            offsets = numbers[starts == start] - start
            parts.append(self._fetcher.read(window, offsets, self._after(window), self._load))
        return parts[0] if len(parts) == 1 else [np.concatenate(field) for field in zip(*parts)]

    def close(self) -> None:
        """Stop fetching."""
        self._fetcher.close()

    def _count(self, shard: tuple[int, int]) -> int:
        """The number of records that a shard has."""
        turns, rest = divmod(self._size, self._batch_size * shard[1])
        extra = min(max(rest - shard[0] * self._batch_size, 0), self._batch_size)
        return turns * self._batch_size + extra

    def _window(self, key: int, shard: tuple[int, int], start: int) -> Window:
        return Window((key, shard), start, min(start + self._length, self._count(shard)))

    def _after(self, window: Window) -> Window | None:
        key, shard = window.run
        if window.stop < self._count(shard):
            return self._window(key, shard, window.stop)
        key = self._next_key(key)
        return None if key is None else self._window(key, shard, 0)

    def _load(self, window: Window, cancelled: threading.Event) -> Fields:
        key, (shard, shards) = window.run
        rows = np.zeros(window.stop - window.start, np.int64)
        for first in range(0, len(rows), _DRAWS_AT_ONCE):
            if cancelled.is_set():
                return []
            part = rows[first : first + _DRAWS_AT_ONCE]
            batch, offset = np.divmod(window.start + first + np.arange(len(part)), self._batch_size)
            with tf.device("/CPU:0"):
                index = tf.constant((batch * shards + shard) * self._batch_size + offset)
                rng = Random(tf.constant(np.uint64(key)), tf.bitcast(index, tf.uint64))
                part[:] = self._order.rows(rng, index)
        return self._loader.some(rows, cancelled)


class EpochKeys:
    """Foresees the next epoch, once a second one has shown that the source is read repeatedly."""

    def __init__(self, seed: int, split: str, epoch: int, fresh: bool) -> None:
        self._seed, self._split, self._fresh = seed, split, fresh
        self._epoch = epoch + 1
        self._keys = [self._key(epoch + 1), self._key(epoch + 2)]
        self._lock = threading.Lock()

    def after(self, key: int) -> int | None:
        """The key of the epoch that follows the one with this key, if that is known."""
        with self._lock:
            if key == self._keys[1]:
                self._epoch += 1
                self._keys = [key, self._key(self._epoch + 1)]
            return self._keys[1] if self._fresh and key == self._keys[0] else None

    def _key(self, epoch: int) -> int:
        with tf.init_scope(), tf.device("/CPU:0"):
            rng = Random.for_records(0, seed=self._seed, split=self._split, epoch=epoch)
            return int(rng.key.numpy())
