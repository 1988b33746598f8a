"""A store, which of its rows, and which order, as a source."""

import functools
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tfsynth.columns.block import Block, cut_block
from tfsynth.random import Random, records_key
from tfsynth.sources.calls import called_by_tensorflow
from tfsynth.sources.source import Batch, Source
from tfsynth.stored.batches import blank
from tfsynth.stored.order import InOrder
from tfsynth.stored.read_ahead import ReadAhead
from tfsynth.stored.rows import Rows, RowsWithin
from tfsynth.stored.store import Store


class StoreReader(Source):
    """The half of `StoredSource` that gives records, and what other modules ask of it."""

    compiled = False  # Compiling would take longer than an epoch of most stores.
    is_stored = True

    store: Store
    store_rows: Rows
    order: InOrder

    def _read(self, store: Store, rows: Rows, order: InOrder) -> None:
        """End the constructor, after the options have been set."""
        self.store, self.store_rows, self.order = store, rows, order
        self.info, self.rows = store.info, len(rows)
        self._read_ahead = None
        if not self.fetches:
            return
        enough = 1 << (min(self.batching.records, 2**30) - 1).bit_length()
        self.block_records = min(store.block_records, enough)
        if store.ahead_records:
            self._read_ahead = ReadAhead(self, store, functools.partial(_rows_at, rows, order))
        with tf.init_scope():
            example = blank(store.layout)
            self.fetch_example, self._nothing = store.batch(example), cut_block(example, 0, 0)

    @property
    def fetches(self) -> bool:
        """Whether the records are read in Python, and not gathered from tensors in memory."""
        return not (self.store.runs_in_graph and self.order.runs_in_graph)

    def generate(self, rng: Random, index: tf.Tensor) -> Batch:
        """The records if they are in tensors, or else what `fetch` finds them by."""
        if self.fetches:
            key, epoch = tf.bitcast(rng.key, tf.int64), rng.epoch  # type: ignore[attr-defined]
            return tf.fill(index.shape, key), tf.fill(index.shape, epoch), tf.identity(index)
        return self.store.gather(self.store_rows.in_graph(self.order.in_graph(rng, index)))

    def fetch(self, block: Batch) -> Batch:
        """The records at these places of an epoch."""
        keys, epochs, index = block
        with called_by_tensorflow():
            if not len(index):
                return self.store.batch(self._nothing)
            block = self._block(keys.view(np.uint64)[0], int(epochs[0]), index)
            return self.store.batch(block)

    def from_store(self, epoch: int, index: np.ndarray) -> Batch:
        """Return these records of an epoch, unless a subclass changes them."""
        if not shows_its_store(self):
            return None
        with called_by_tensorflow():
            return self.store.batch(self.block_at(epoch, index))

    def rows_at(self, epoch: int, index: np.ndarray) -> np.ndarray:
        """Return the store's row for each of these records of an epoch."""
        key = records_key(self.seed, self.split, epoch)
        return _rows_at(self.store_rows, self.order, key, epoch, index)

    def block_at(self, epoch: int, index: np.ndarray) -> Block:
        """Return these records of an epoch as columns, with their nulls and sparse fields."""
        return self._block(records_key(self.seed, self.split, epoch), epoch, index)

    def listed_rows(self) -> Rows:
        """Return the store's rows in the order that `shuffle=False` gives."""
        source, positions = self._listed()
        return RowsWithin(source.store_rows, positions.numbers)

    def check_all_listed(self, fix: str) -> None:
        """Refuse a use of `listed_rows` that would lose rows which only later epochs give."""

    def learned_from(self, rows: np.ndarray) -> Self:
        """Return a copy whose store, if it `learns`, has seen only these of its rows."""
        raise ValueError(
            "A Sample in this source has learned means or categories from rows that would be in "
            "the test part. Split each Sample first, or join their tables."
        )

    def close(self) -> None:
        """End any reading in the background for good, as leaving a `with` block does.

        Example:
            >>> import tfsynth
            >>> tfsynth.Sample({"x": [1, 2], "y": [0, 1]}, buffer=1).close()
        """
        if self._read_ahead is not None:
            self._read_ahead.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()

    def _listed(self) -> tuple[Any, Rows]:
        """The source that is no view, and which of its rows ``shuffle=False`` gives in turn."""
        return self, Rows(range(self.rows))

    def _block(self, key: np.uint64, epoch: int, index: np.ndarray) -> Block:
        if self._read_ahead is None:
            taken = self.store.take(_rows_at(self.store_rows, self.order, key, epoch, index))
        else:
            taken = self._read_ahead.take(int(key), epoch, index)
        return self.store.finished(taken)


def shows_its_store(source: Any) -> bool:
    """Whether it is a stored source, and not of a subclass that gives other records."""
    return isinstance(source, StoreReader) and all(
        getattr(type(source), hook) is getattr(StoreReader, hook)
        for hook in ("generate", "finish", "fetch")
    )


def _rows_at(
    rows: Rows, order: InOrder, key: np.uint64, epoch: int, index: np.ndarray
) -> np.ndarray:
    return rows.at(order.positions(key, epoch, index))
