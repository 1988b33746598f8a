"""Which row each record is.

The permutation is a Feistel network, so it needs no memory. It is made of few operations and takes
its size as a tensor: one quick trace serves every table, and there is nothing to compile.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth.random import Random

_DOUBLE_ROUNDS = 4
_LEAST_SIDE_BITS = 3  # A network with fewer states mixes poorly.
_GAMMA, _FIRST, _SECOND = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
_WORD, _WORDS = tf.TensorSpec([], tf.uint64), tf.TensorSpec([None], tf.uint64)
_INDEX = tf.TensorSpec([None], tf.int64)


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

    def rows(self, rng: Random, index: tf.Tensor) -> tf.Tensor:
        """The row of each record."""
        if self.replacement:
            rows = rng.integers("row", high=self.count)
        else:
            rows = _shuffled(
                _round_keys(rng.key, index // self.count), index % self.count, self.count
            )
        if self.count == self.total:
            return rows
        key = Random.for_task(self.task_seed).words("holdout")
        return _shuffled(tf.fill(tf.shape(index), key), rows + self.first, self.total)


def _shuffled(keys: tf.Tensor, positions: tf.Tensor, size: int) -> tf.Tensor:
    bits = max(_LEAST_SIDE_BITS, ((size - 1).bit_length() + 1) // 2)
    side = max(1 << _LEAST_SIDE_BITS, -(-size >> bits))
    rows = _permute(keys, positions, *map(_word, (size, side, bits)))
    return tf.ensure_shape(rows, positions.shape)


@tf.function(input_signature=[_WORD, _INDEX], autograph=False)
def _round_keys(key: tf.Tensor, rounds: tf.Tensor) -> tf.Tensor:
    return Random(key, tf.bitcast(rounds, tf.uint64)).words("order")


@tf.function(input_signature=[_WORDS, _INDEX, _WORD, _WORD, _WORD], autograph=False)
def _permute(keys: Any, positions: Any, size: Any, side: Any, bits: Any) -> tf.Tensor:
    """Each value is a pair: ``high`` below ``side``, and ``low`` of so many ``bits``."""
    right, left, xor = tf.bitwise.right_shift, tf.bitwise.left_shift, tf.bitwise.bitwise_xor
    half, gamma, first, second = map(_word, (32, _GAMMA, _FIRST, _SECOND))
    other_bits = _word(64) - bits

    def mix(value: Any) -> Any:
        value *= first
        return xor(value, right(value, half)) * second

    def walk(rows: Any, places: Any, value: Any, keys: Any) -> list[Any]:
        high, key = right(value, bits), keys
        low = value - left(high, bits)
        for _ in range(_DOUBLE_ROUNDS):
            key += gamma
            low = xor(low, right(mix(xor(high, key)), other_bits))
            key += gamma
            high += right(right(mix(xor(low, key)), half) * side, half)
            high = tf.where(high < side, high, high - side)
        value = left(high, bits) + low
        rows = tf.tensor_scatter_nd_update(rows, places, tf.bitcast(value, tf.int64))
        # The network permutes a few values too many. Following its cycles until they are back in
        # range permutes the range.
        beyond = tf.where(value >= size)
        return [rows, *(tf.gather_nd(each, beyond) for each in (places, value, keys))]

    places = tf.range(tf.size(positions))[:, None]
    start = [positions, places, tf.bitcast(positions, tf.uint64), keys]
    return tf.while_loop(lambda _, places, *rest: tf.size(places) > 0, walk, start)[0]


def _word(value: int) -> tf.Tensor:
    return tf.constant(np.uint64(value))
