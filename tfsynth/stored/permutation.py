"""Permutations that need no memory, in NumPy and TensorFlow. See ``docs/random-stream.md``.

Each is a Feistel network. It is made of few operations and takes its size as a tensor: one quick
trace serves every table, and there is nothing to compile.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

_GAMMA = 0x9E3779B97F4A7C15
_MULTIPLIERS = [pow(_GAMMA, power, 2**64) for power in range(1, 9)]  # one for each round
_LEAST_SIDE_BITS = 3  # A network with fewer states mixes poorly.
_WORD, _INDEX = tf.TensorSpec([], tf.uint64), tf.TensorSpec([None], tf.int64)


def shuffled(key: np.uint64, index: np.ndarray, count: int) -> np.ndarray:
    """Where each index goes among ``count`` places. Each further ``count`` has a new order."""
    return _walked(key, index, *_sizes(_NUMPY, count))


def shuffled_in_graph(key: tf.Tensor, index: tf.Tensor, count: int) -> tf.Tensor:
    """``shuffled`` with TensorFlow's operations, at three times the cost."""
    return tf.ensure_shape(_permute(key, index, *_sizes(_TENSORFLOW, count)), index.shape)


class Permutations:
    """``shuffled`` for many groups at once, each with its own key and count."""

    def __init__(self, keys: Iterable[int], counts: Iterable[int]) -> None:
        self._keys = np.array(list(keys), np.uint64)
        self._sizes = np.array([_sizes(_NUMPY, int(count)) for count in counts], np.uint64).T

    def at(self, group: np.ndarray, index: np.ndarray, salt: Any = 0) -> np.ndarray:
        """Where each index goes within its group. A ``salt`` changes all the keys."""
        which: Any = group if len(self._keys) > 1 else 0
        return _walked(self._keys[which] ^ np.uint64(salt), index, *self._sizes[:, which])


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


def _walked(key: Any, index: np.ndarray, size: Any, side: Any, bits: Any) -> np.ndarray:
    """``_permute`` in NumPy. Each argument but ``index`` is one word, or one for each index."""
    turns = index.view(np.uint64) // size
    keys = _turn_keys(_NUMPY, key, turns)
    rows = _network(_NUMPY, index.view(np.uint64) - turns * size, keys, side, bits)
    while len(beyond := np.flatnonzero(rows >= size)):
        theirs = (each[beyond] if each.ndim else each for each in (keys, side, bits))
        rows[beyond] = _network(_NUMPY, rows[beyond], *theirs)
    return rows.view(np.int64)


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
