"""The records of a small ``Gaussian``, without compiling a source for each new dimension."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfsynth.random import Random, records_key

_PAIRS = 4096  # that one call draws


def vectors_of(labels: np.ndarray, dimension: int, classes: int, seed: int | None) -> np.ndarray:
    """A float64 vector for each label: with a seed, that of ``Gaussian``."""
    means = (labels - classes // 2).astype(np.float64)
    if seed is None:  # any numbers will do, and these need no compilation at all
        return np.random.default_rng().standard_normal((len(means), dimension)) + means[:, None]
    key, width = records_key(seed, "train", 0), (dimension + 1) // 2
    values = np.empty((len(means) * width, 2))
    for start in range(0, len(values), _PAIRS):
        index, position = np.divmod(np.arange(start, start + _PAIRS), width)
        part = values[start : start + _PAIRS]
        with tf.device("/CPU:0"):
            pairs = _normal_pairs(key, index, position, means.take(index, mode="clip"))
        part[:] = pairs.numpy()[: len(part)]
    return values.reshape(len(means), 2 * width)[:, :dimension]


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


# Compiled, since only then is it rounded as a source is. For an odd dimension the last bit may still
# differ, as XLA fuses only some of a source's products with their sums.
@tf.function(jit_compile=True, autograph=False)
def _normal_pairs(
    key: tf.Tensor, index: tf.Tensor, position: tf.Tensor, mean: tf.Tensor
) -> tf.Tensor:
    return _OneWord(key, index, position).normal("x", [2], mean=mean[:, None], dtype=tf.float64)
