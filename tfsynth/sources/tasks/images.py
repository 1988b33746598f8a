"""Images of classes that a small network can learn."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Unpack

import numpy as np
import tensorflow as tf

from tfsynth import arguments
from tfsynth.random import Random
from tfsynth.schema.types import FLOATS
from tfsynth.sources.baseline import Baseline
from tfsynth.sources.construction import dataset_function
from tfsynth.sources.options import Options, checked_dtype
from tfsynth.sources.source import Batch, Source

# Pixels are made with integers alone, since floats round differently from machine to machine.
_FRACTION_BITS = 13
_TURN = 1024  # a wave's period
_BYTE_DEVIATION = math.sqrt((256**2 - 1) / 12)
_MOST_TABLE_VALUES = 2**27

# What the baseline can afford to compare.
_MOST_CLASSES_COMPARED = 2048
_MOST_LINES_COMPARED = 64


class Images(Source, self_contained=True):
    """Noisy copies of one smooth pattern per class: `(image, c)`, with an int64 class.

    Args:
        shape: `(height, width, channels)` or `(height, width)`.
        classes: The number of classes.
        noise: The standard deviation of uniform noise, as a share of a pixel's range.
        dtype: "uint8" for pixels from 0 to 255, or a float type for pixels from 0 to 1.
        task_seed: Picks the patterns.
        **options: The options of every `Source`.

    Example:
        >>> source = Images((28, 28, 1), batch_size=8)
        >>> source[0][0].shape, source.baseline
        ((8, 28, 28, 1), Baseline(metric='accuracy', chance=0.1, best=1.0))
    """

    def __init__(
        self,
        shape: Sequence[int] = (32, 32, 3),
        classes: int = 10,
        *,
        noise: float = 0.25,
        dtype: str = "uint8",
        task_seed: int = 0,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(**options)
        if not isinstance(shape, tuple | list | tf.TensorShape) or len(shape) not in (2, 3):
            raise ValueError(
                f"shape must be (height, width, channels) or (height, width), got {shape!r}."
            )
        self.shape = tuple(arguments.positive(**{"each axis of shape": axis}) for axis in shape)
        self.classes = arguments.positive(classes=classes)
        self.noise = arguments.real(0, 100, noise=noise)
        self.dtype = checked_dtype(dtype, ("uint8", *FLOATS))
        self.task_seed = arguments.integer(0, task_seed=task_seed)
        pixel_bytes = tf.as_dtype(self.dtype).size
        self.check_record_bytes(math.prod(self.shape) * pixel_bytes, "a smaller shape")
        height, width, channels = (*self.shape, 1)[:3]
        if self.classes * 3 * (height + width * channels) > _MOST_TABLE_VALUES:
            raise ValueError(
                f"The patterns of {self.classes:,} classes of shape {self.shape} take too much "
                "memory; use fewer classes or a smaller shape."
            )
        with tf.init_scope(), tf.device("/CPU:0"):
            task = Random.for_task(self.task_seed).at(np.arange(self.classes))
            down = [_wave(task.fold("down").fold(part), height, 1) for part in range(2)]
            across = [_wave(task.fold("across").fold(part), width, channels) for part in range(2)]
            tint = task.integers("tint", [channels], low=96, high=160, dtype=tf.int16).numpy()
        # A pattern is a tint and two products of waves, and so a product of two thin matrices.
        self._down = np.stack([*down, np.full_like(down[0], 2**_FRACTION_BITS)], axis=2)
        self._across = np.stack([6 * across[0], 6 * across[1], np.tile(tint, width)], axis=1)

    def generate(self, rng: Random, index: tf.Tensor) -> Batch:
        label = rng.integers("label", high=self.classes)
        down, across = (tf.cast(tf.gather(t, label), tf.int32) for t in (self._down, self._across))
        # A word is the noise of eight pixels.
        pixels = math.prod(self.shape)
        words = -(-pixels // 8)
        pattern = tf.pad(tf.reshape(down @ across, [-1, pixels]), [[0, 0], [0, -pixels % 8]])
        noise = tf.cast(tf.bitcast(rng.words("noise", [words]), tf.uint8), tf.int32)
        image = tf.cast(self._pixels(tf.reshape(pattern, noise.shape), noise), tf.uint8)
        if self.dtype != "uint8":
            wide = tf.float64 if self.dtype == "float64" else tf.float32
            image = tf.cast(tf.cast(image, wide) / 255, self.dtype)
        # The source applies this last view outside XLA, where it is free.
        flat = tf.slice(tf.reshape(image, [-1, 8 * words]), [0, 0], [index.shape[0], pixels])
        return tf.reshape(flat, [-1, *self.shape]), label

    @cached_property
    def baseline(self) -> Baseline:  # type: ignore[override]
        known = self.classes <= _MOST_CLASSES_COMPARED and self._nearest_mean_error() < 1e-3
        return Baseline("accuracy", 1 / self.classes, 1.0 if known else None)

    def _pixels(self, pattern: tf.Tensor, noise_byte: tf.Tensor) -> tf.Tensor:
        half = 2 ** (_FRACTION_BITS - 1)
        gain = round(self.noise * 255 / _BYTE_DEVIATION * half)
        exact = pattern + noise_byte * (2 * gain) + (half - 255 * gain)
        return tf.minimum(tf.maximum(tf.bitwise.right_shift(exact, _FRACTION_BITS), 0), 255)

    def _nearest_mean_error(self) -> float:
        """A union bound on the error of choosing the nearest class mean on a grid of pixels."""
        rows, columns = (
            np.linspace(0, count - 1, min(count, _MOST_LINES_COMPARED), dtype=int)
            for count in (self._down.shape[1], self._across.shape[2])
        )
        patterns = self._down[:, rows].astype(np.int32) @ self._across[:, :, columns]
        with tf.init_scope():
            outcomes = self._pixels(tf.range(256)[:, None] * 2**_FRACTION_BITS, tf.range(256))
        mean, variance = np.mean(outcomes, axis=1), max(np.var(outcomes, axis=1).max(), 0.25)
        means = mean[(patterns.reshape(self.classes, -1) >> _FRACTION_BITS).clip(0, 255)]
        products = means @ means.T
        distances = np.add.outer(products.diagonal(), products.diagonal()) - 2 * products
        return float(np.exp(-distances / (8 * variance)).sum() / self.classes - 1) / 2


def _wave(task: Random, length: int, channels: int) -> np.ndarray:
    """``[classes, length * channels]``: parabolic arcs from -256 to 256, of 1/2 to 3 periods."""
    speed = task.integers("speed", [1, 1], low=_TURN // 2, high=3 * _TURN).numpy()
    phase = task.integers("phase", [1, channels], high=_TURN).numpy()
    angle = (np.arange(length)[:, None] * speed // length + phase) % _TURN - _TURN // 2
    return (angle * (_TURN // 2 - abs(angle)) // 256).astype(np.int16).reshape(len(angle), -1)


images = dataset_function(Images, "images")
