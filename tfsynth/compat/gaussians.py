"""The records of a small ``Gaussian``, without compiling a source for each new dimension."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from tfsynth.random import Random, records_key

_PAIRS = 4096  # that one call draws


def vectors_of(
    first: int, count: int, dimension: int, classes: int, seed: int | None
) -> np.ndarray:
    """Float64 vectors of the classes from ``first`` on, in turn: with a seed, ``Gaussian``'s."""
    if seed is None:  # any numbers will do, and these need no compilation at all
        means = (first + np.arange(count)) % classes - classes // 2
        return np.random.default_rng().standard_normal((count, dimension)) + means[:, None]
    key, width = records_key(seed, "train", 0).view(np.int64), (dimension + 1) // 2
    values = np.empty((count * width, 2))
    with tf.device("/CPU:0"):
        for start in range(0, len(values), _PAIRS):
            pairs = _compiled()(tf.constant(np.array([key, start, width, first, classes])))
            values[start : start + _PAIRS] = pairs.numpy()[: len(values) - start]
    return values.reshape(count, 2 * width)[:, :dimension]


def first_label(classes: int, seed: int | None) -> int:
    """A random class: with a seed, that of the first record of ``Gaussian``."""
    if seed is None:
        return int(np.random.default_rng().integers(classes))
    return int(Random.for_records(0, seed=seed).integers("label", high=classes))


@dataclasses.dataclass(frozen=True, eq=False)
class _OneWord(Random):
    """A stream whose draws have only their word at ``position``, which makes two normal values."""

    position: tf.Tensor

    def words(self, name: str, shape: Sequence[int] = ()) -> tf.Tensor:
        record = Random(self.key, self.index).fold(name).fold(self.index)
        return record.fold(self.position).key[:, None]


def _normal_pairs(numbers: tf.Tensor) -> tf.Tensor:
    key, start, width, first, classes = tf.unstack(numbers)  # one argument is quicker than five
    places = start + tf.range(_PAIRS, dtype=tf.int64)
    index = places // width
    mean = tf.cast((first + index) % classes - classes // 2, tf.float64)
    rng = _OneWord(tf.bitcast(key, tf.uint64), index, places - index * width)
    return rng.normal("x", [2], mean=mean[:, None], dtype=tf.float64)


@functools.cache
def _compiled() -> Callable[[tf.Tensor], tf.Tensor]:
    """Only XLA rounds as a source does. The last bit may differ even so, as in odd dimensions."""
    function = tf.function(_normal_pairs, jit_compile=True, autograph=False)
    return function.get_concrete_function(tf.TensorSpec([5], tf.int64))
