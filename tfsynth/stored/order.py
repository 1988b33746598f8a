"""Which of a source's rows each record of an epoch is."""

import numpy as np
import tensorflow as tf

from tfsynth.columns.block import bounds
from tfsynth.random import Random, records_key
from tfsynth.sources.options import MAX_RECORDS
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
    rows of a large class are used. ``stream`` is the seed and the split, or None for no shuffle.
    """

    runs_in_graph = False

    def __init__(
        self, class_sizes: np.ndarray, size: int | None, stream: tuple[int, str] | None
    ) -> None:
        super().__init__(int(class_sizes.sum()))
        self._sizes, self._firsts, self._size = class_sizes, bounds(class_sizes), size
        self._stream = stream
        if stream is not None:
            keys = (records_key(stream[0], "balance", number) for number in range(len(class_sizes)))
            self._within = Permutations(map(int, keys), class_sizes)

    def positions(self, key: np.uint64, epoch: int, index: np.ndarray) -> np.ndarray:
        classes, first = len(self._sizes), epoch * (self._size or self.count) % MAX_RECORDS
        turn, own = np.divmod(first + index, classes)
        if self._stream is None:
            return self._firsts[own] + turn % self._sizes[own]
        # A round that two epochs share keeps its order, or a class could come twice in it.
        begins = turn * classes - first
        is_whole = (begins >= 0) & (begins + classes <= (self._size or MAX_RECORDS))
        own = np.where(is_whole, shuffled(key, first + index, classes), own)
        # This is 0 but in a Joint, whose parts must be independent even if they are equal.
        salt = key ^ records_key(*self._stream, epoch)
        return self._firsts[own] + self._within.at(own, turn, salt)
