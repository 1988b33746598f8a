"""Two classes that no straight line separates."""

import math
from typing import Unpack

import numpy as np
import tensorflow as tf

from tfsynth import arguments
from tfsynth.random import Random
from tfsynth.sources.baseline import Baseline
from tfsynth.sources.construction import dataset_function
from tfsynth.sources.options import Options
from tfsynth.sources.source import Batch, Source

# The half circles are 0.5 apart. With less noise than this, under one point in a million crosses.
_NOISE_WITHOUT_ERRORS = 0.05
_GRID = 400


class Moons(Source, self_contained=True):
    """Two interlocking half circles: `(x, c)`, with x float32 `[2]` and an int64 class 0 or 1.

    For a uniform angle t from 0 to pi, class 0 lies at `(cos t, sin t)` and class 1 at
    `(1 - cos t, 0.5 - sin t)`.

    Args:
        noise: The standard deviation of the normal noise on each coordinate.
        **options: The options of every `Source`.

    Example:
        >>> source = Moons(noise=0.3)
        >>> source[0][0].shape, round(source.baseline.best, 1)
        ((32, 2), 0.9)
    """

    def __init__(self, *, noise: float = 0.1, **options: Unpack[Options]) -> None:
        super().__init__(**options)
        self.noise = arguments.real(0, 1e30, noise=noise)

    def generate(self, rng: Random, index: tf.Tensor) -> Batch:
        label = rng.integers("moon", high=2)
        angle = rng.uniform("angle", high=math.pi)
        lower = tf.cast(label, tf.float32)[:, None]
        arc = tf.stack([tf.cos(angle), tf.sin(angle)], axis=1)
        centre = (1 - 2 * lower) * arc + lower * [1.0, 0.5]
        return rng.normal("noise", [2], mean=centre, std=self.noise), label

    @property
    def baseline(self) -> Baseline:
        if self.noise < _NOISE_WITHOUT_ERRORS:
            return Baseline("accuracy", 0.5, 1.0)
        # The best accuracy is the integral of the greater of the two classes' densities.
        angle = (np.arange(_GRID) + 0.5) * math.pi / _GRID
        grid = np.linspace(-1, 1, _GRID) * (1.5 + 6 * self.noise)

        def cells(offsets: np.ndarray) -> np.ndarray:
            density = np.exp(-0.5 * ((grid - offsets[:, None]) / self.noise) ** 2)
            return density / density.sum(1, keepdims=True)

        # Around the point (0.5, 0.25), each class is the other turned by half a circle.
        upper = cells(np.cos(angle) - 0.5).T @ cells(np.sin(angle) - 0.25) / _GRID
        return Baseline("accuracy", 0.5, float(np.maximum(upper, upper[::-1, ::-1]).sum() / 2))


moons = dataset_function(Moons, "moons")
