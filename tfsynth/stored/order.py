"""Which row each record is. ``docs/tables.md`` defines it.

The permutation is a Feistel network, so it needs no memory. It is made of few operations and takes
its size as a tensor: one quick trace serves every table, and there is nothing to compile.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfsynth import arguments
from tfsynth.random import Random

_GAMMA = 0x9E3779B97F4A7C15
_MULTIPLIERS = [pow(_GAMMA, power, 2**64) for power in range(1, 9)]  # one for each round
_LEAST_SIDE_BITS = 3  # A network with fewer states mixes poorly.
_WORD, _INDEX = tf.TensorSpec([], tf.uint64), tf.TensorSpec([None], tf.int64)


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
        return self._in_table(_shuffled(rng.key, index, self.count))

    def _in_table(self, rows: tf.Tensor) -> tf.Tensor:
        if self.count == self.total:
            return rows
        return _shuffled(tf.constant(self._holdout_key), rows + self.first, self.total)

    def numpy_rows(self, key: np.uint64 | None, index: np.ndarray) -> np.ndarray:
        """``rows`` without replacement for a stream's key, at a third of TensorFlow's cost.

        With no key, the rows come in one order that never changes.
        """
        rows = index % self.count if key is None else _numpy_shuffled(key, index, self.count)
        if self.count == self.total:
            return rows
        return _numpy_shuffled(self._holdout_key, rows + self.first, self.total)

    @functools.cached_property
    def _holdout_key(self) -> np.uint64:
        with tf.init_scope():
            return Random.for_task(self.task_seed).fold("holdout").key.numpy()


def checked_holdout(holdout: Any, split: str) -> float:
    """The share to set aside, which every split but "train" needs."""
    share = arguments.real(0, 1, holdout=holdout)
    if not share and split != "train":
        raise ValueError(
            f"split={split!r} would draw the very rows that 'train' draws. Pass the same holdout, "
            "such as 0.2, to both; or leave split out for data that holds only such rows."
        )
    return share


class _Words(NamedTuple):
    """The operations on uint64 that TensorFlow and NumPy spell differently."""

    of: Callable[[int], Any]
    right: Callable[[Any, Any], Any]
    left: Callable[[Any, Any], Any]
    xor: Callable[[Any, Any], Any]


_NUMPY = _Words(np.uint64, np.right_shift, np.left_shift, np.bitwise_xor)
_TENSORFLOW = _Words(
    lambda value: tf.constant(np.uint64(value)),
    tf.bitwise.right_shift,
    tf.bitwise.left_shift,
    tf.bitwise.bitwise_xor,
)


def _sizes(words: _Words, size: int) -> list[Any]:
    """The size, and the ``side`` and ``bits`` of a network that is a little bigger."""
    bits = max(_LEAST_SIDE_BITS, ((size - 1).bit_length() + 1) // 2)
    side = max(1 << _LEAST_SIDE_BITS, -(-size >> bits))
    return [words.of(number) for number in (size, side, bits)]


def _turn_keys(words: _Words, key: Any, turns: Any) -> Any:
    """Each run of ``size`` indices is a turn, and has a permutation of its own."""
    keys = words.xor(key, turns) * words.of(_GAMMA)
    return words.xor(keys, words.right(keys, words.of(32))) * words.of(_GAMMA)


def _network(words: _Words, value: Any, keys: Any, side: Any, bits: Any) -> Any:
    """Permutes values, each a pair: ``high`` below ``side``, and ``low`` of so many ``bits``."""
    word, right, left, xor = words
    half, other_bits = word(32), word(64) - bits

    def mix(part: Any, multiplier: int) -> Any:
        part = part + keys
        return part * part * word(multiplier)

    high = right(value, bits)
    low = value - left(high, bits)
    for first, second in zip(_MULTIPLIERS[::2], _MULTIPLIERS[1::2]):
        low = xor(low, right(mix(high, first), other_bits))
        high = (high + right(mix(low, second), half)) % side
    return left(high, bits) + low


def _numpy_shuffled(key: np.uint64, index: np.ndarray, count: int) -> np.ndarray:
    size, side, bits = _sizes(_NUMPY, count)
    turns = index.view(np.uint64) // size
    keys = _turn_keys(_NUMPY, key, turns)
    rows = _network(_NUMPY, index.view(np.uint64) - turns * size, keys, side, bits)
    while len(beyond := np.flatnonzero(rows >= size)):
        rows[beyond] = _network(_NUMPY, rows[beyond], keys[beyond], side, bits)
    return rows.view(np.int64)


def _shuffled(key: tf.Tensor, index: tf.Tensor, size: int) -> tf.Tensor:
    return tf.ensure_shape(_permute(key, index, *_sizes(_TENSORFLOW, size)), index.shape)


@tf.function(input_signature=[_WORD, _INDEX, _WORD, _WORD, _WORD], autograph=False)
def _permute(key: Any, index: Any, size: Any, side: Any, bits: Any) -> tf.Tensor:
    def walk(rows: Any, places: Any, value: Any, keys: Any) -> list[Any]:
        value = _network(_TENSORFLOW, value, keys, side, bits)
        rows = tf.tensor_scatter_nd_update(rows, places, tf.bitcast(value, tf.int64))
        # The network permutes a few values too many. Following its cycles until they are back in
        # range permutes the range.
        beyond = tf.where(value >= size)
        return [rows, *(tf.gather_nd(each, beyond) for each in (places, value, keys))]

    words = tf.bitcast(index, tf.uint64)
    turns = tf.truncatediv(words, size)
    keys = _turn_keys(_TENSORFLOW, key, turns)
    start = [index, tf.expand_dims(tf.range(tf.size(index)), 1), words - turns * size, keys]
    shapes = [tf.TensorShape([None, *each.shape[1:]]) for each in start]
    return tf.while_loop(lambda _, places, *rest: tf.size(places) > 0, walk, start, shapes)[0]
