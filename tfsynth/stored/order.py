"""Which of a source's rows each record of an epoch is."""

import functools
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfsynth.columns.block import bounds
from tfsynth.random import Random, records_key
from tfsynth.sources.options import MAX_RECORDS
from tfsynth.stored.holdout import checked_holdout as checked_holdout
from tfsynth.stored.permutation import Permutations, shuffled, shuffled_in_graph


class InOrder:
    """The rows as they are, again and again. The other orders are subclasses."""

    runs_in_graph = True

    def __init__(self, count: int) -> None:
        self.count = count

    def positions(self, key: np.uint64, epoch: int, index: np.ndarray) -> np.ndarray:
        """Each record's position among the rows. ``key`` is that of the epoch's random stream."""
        return index % self.count

    def in_graph(self, rng: Random, index: tf.Tensor) -> tf.Tensor:
        """``positions`` with TensorFlow's operations."""
        return index % self.count


class Shuffled(InOrder):
    """A new permutation in each epoch, and whenever the rows are used up."""

    def positions(self, key: np.uint64, epoch: int, index: np.ndarray) -> np.ndarray:
        return shuffled(key, index, self.count)

    def in_graph(self, rng: Random, index: tf.Tensor) -> tf.Tensor:
        return shuffled_in_graph(rng.key, index, self.count)


class Drawn(InOrder):
    """Independent draws, with replacement."""

    def positions(self, key: np.uint64, epoch: int, index: np.ndarray) -> np.ndarray:
        with tf.device("/CPU:0"):
            rng = Random(tf.constant(key), tf.constant(index.view(np.uint64)))
            return self.in_graph(rng, tf.constant(index)).numpy()

    def in_graph(self, rng: Random, index: tf.Tensor) -> tf.Tensor:
        return rng.integers("row", high=self.count)


class Balanced(InOrder):
    """Rounds in which each class gives its next row. The rows are sorted by class.

    An epoch of ``size`` records goes on where the one before it stopped, so that in time all the
    rows of a large class are used. Without a ``seed`` nothing is shuffled.
    """

    runs_in_graph = False

    def __init__(self, class_sizes: np.ndarray, size: int | None, seed: int | None) -> None:
        super().__init__(int(class_sizes.sum()))
        self._sizes, self._firsts, self._size = class_sizes, bounds(class_sizes), size
        self._within = None
        if seed is not None:
            keys = (records_key(seed, "balance", number) for number in range(len(class_sizes)))
            self._within = Permutations(map(int, keys), class_sizes)

    def positions(self, key: np.uint64, epoch: int, index: np.ndarray) -> np.ndarray:
        classes, first = len(self._sizes), epoch * (self._size or self.count) % MAX_RECORDS
        turn, own = np.divmod(first + index, classes)
        if self._within is None:
            return self._firsts[own] + turn % self._sizes[own]
        # A round that two epochs share keeps its order, or a class could come twice in it.
        begins = turn * classes - first
        is_whole = (begins >= 0) & (begins + classes <= (self._size or MAX_RECORDS))
        own = np.where(is_whole, shuffled(key, first + index, classes), own)
        return self._firsts[own] + self._within.at(own, turn)


@dataclass(frozen=True)
class Order:
    """Draws from ``count`` of a table's ``total`` rows, those from ``first`` on.

    With a holdout, that run is taken from a permutation of all rows that ``task_seed`` fixes.
    """

    total: int
    first: int
    count: int
    replacement: bool
    task_seed: int

    @classmethod
    def of_split(
        cls, total: int, holdout: float, split: str, replacement: bool, task_seed: int
    ) -> "Order":
        """``holdout`` is the share of the rows that only splits other than "train" draw."""
        aside = round(total * holdout)
        if holdout and not 0 < aside < total:
            raise ValueError(
                f"holdout={holdout} sets aside {aside} of {total:,} rows, which leaves one side "
                "empty. Use a share nearer to 0.5."
            )
        first, count = (0, aside) if holdout and split != "train" else (aside, total - aside)
        return cls(total, first, count, replacement, task_seed)

    def rows(self, rng: Random, index: tf.Tensor) -> tf.Tensor:
        """The row of each record."""
        if self.replacement:
            return self._in_table(rng.integers("row", high=self.count))
        return self._in_table(shuffled_in_graph(rng.key, index, self.count))

    def _in_table(self, rows: tf.Tensor) -> tf.Tensor:
        if self.count == self.total:
            return rows
        return shuffled_in_graph(tf.constant(self._holdout_key), rows + self.first, self.total)

    def numpy_rows(self, key: np.uint64 | None, index: np.ndarray) -> np.ndarray:
        """``rows`` without replacement for a stream's key, at a third of TensorFlow's cost.

        With no key, the rows come in one order that never changes.
        """
        rows = index % self.count if key is None else shuffled(key, index, self.count)
        if self.count == self.total:
            return rows
        return shuffled(self._holdout_key, rows + self.first, self.total)

    @functools.cached_property
    def _holdout_key(self) -> np.uint64:
        with tf.init_scope():
            return Random.for_task(self.task_seed).fold("holdout").key.numpy()
