"""Classes in general position, with imbalance, wrong labels and a shift between splits."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Unpack

import numpy as np
import tensorflow as tf

from tfsynth import arguments
from tfsynth.random import Random
from tfsynth.sources.baseline import Baseline
from tfsynth.sources.construction import dataset_function
from tfsynth.sources.options import Options
from tfsynth.sources.source import Batch, Source

_MOST_MEAN_VALUES = 2**26  # they are a constant of the graph, which may take 2 GiB

# The best accuracy is estimated until 0.002 is five standard errors.
_STANDARD_ERROR = 0.0004
_LEAST_POINTS, _VALUES_AT_ONCE = 20_000, 2**21


class Blobs(Source, self_contained=True):
    """Normal classes around random means: `(x, c)`, with x float32 `[dimension]` and c int64.

    Around its class's mean, each coordinate of x has variance 1.

    Args:
        dimension: The length of x.
        classes: The number of classes.
        separation: The standard deviation from which each coordinate of a mean is drawn.
        weights: How common each class is, relative to the others. By default all are equal.
        label_noise: The share of records whose label is that of another class, picked uniformly.
        shift: How far x is moved, in one fixed direction, in splits other than "train".
        task_seed: Picks the means and the direction of the shift.
        **options: The options of every `Source`.

    Attributes:
        means: The classes' means in this split, `[classes, dimension]`.

    Example:
        >>> source = Blobs(8, 3, separation=9, weights=[8, 1, 1], label_noise=0.1)
        >>> source.means.shape, round(source.baseline.chance, 2), round(source.baseline.best, 2)
        ((3, 8), 0.73, 0.9)
    """

    def __init__(
        self,
        dimension: int,
        classes: int = 2,
        *,
        separation: float = 1.0,
        weights: Sequence[float] | None = None,
        label_noise: float = 0.0,
        shift: float = 0.0,
        task_seed: int = 0,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(**options)
        self.dimension = arguments.positive(dimension=dimension)
        self.classes = arguments.integer(2, classes=classes)
        self.separation = arguments.real(0, 1e6, separation=separation)
        self.weights = None if weights is None else arguments.weights(self.classes, weights=weights)
        self.label_noise = arguments.real(0, 1, label_noise=label_noise)
        self.shift = arguments.real(-1e6, 1e6, shift=shift)
        self.task_seed = arguments.integer(0, task_seed=task_seed)
        arguments.integer(1, _MOST_MEAN_VALUES, **{"dimension * classes": dimension * classes})
        with tf.init_scope(), tf.device("/CPU:0"):
            task = Random.for_task(self.task_seed)
            means = task.normal("means", [self.classes, self.dimension]).numpy() * self.separation
            if self.shift and self.split != "train":
                direction = task.normal("shift", [self.dimension]).numpy()
                means += self.shift * direction / np.linalg.norm(direction)
        self.means = means
        self.means.flags.writeable = False

    def own_arguments(self) -> dict[str, object]:
        """Return the arguments, with the weights as a tuple."""
        return super().own_arguments() | {"weights": self.weights}

    def generate(self, rng: Random, index: tf.Tensor) -> Batch:
        if self.weights is None:
            label = rng.integers("class", high=self.classes)
        else:
            label = rng.choice("class", weights=self.weights)
        x = rng.normal("x", [self.dimension], mean=tf.gather(self.means, label))
        if self.label_noise:
            is_wrong = rng.choice("wrong", weights=[1 - self.label_noise, self.label_noise])
            label = (
                label + is_wrong * rng.integers("other", low=1, high=self.classes)
            ) % self.classes
        return x, label

    @cached_property
    def baseline(self) -> Baseline:  # type: ignore[override]
        shares = np.array(self.weights or [1.0] * self.classes)
        shares /= shares.sum()
        chance = float(self._with_label_noise(shares).max())
        return Baseline("accuracy", chance, max(chance, self._bayes_accuracy(shares)))

    def _with_label_noise(self, shares: np.ndarray) -> np.ndarray:
        """The probabilities of the labels, from those of the true classes."""
        return (1 - self.label_noise) * shares + self.label_noise * (1 - shares) / (
            self.classes - 1
        )

    def _bayes_accuracy(self, shares: np.ndarray) -> float:
        """The mean probability of the likeliest label, over a fixed sample of points."""
        # Only the space that the means span matters, which has at most `classes` dimensions.
        centred = self.means - self.means.mean(0, dtype=float)
        means = np.transpose(np.linalg.qr(centred.T, mode="r"))
        with np.errstate(divide="ignore"):
            offsets = np.log(shares) - (means**2).sum(1) / 2
        generator = np.random.RandomState(0)
        count = max(1, min(_LEAST_POINTS, _VALUES_AT_ONCE // self.classes))
        best = np.empty(0)
        while len(best) < _LEAST_POINTS or best.std() / math.sqrt(len(best)) > _STANDARD_ERROR:
            points = means[generator.choice(self.classes, count, p=shares)]
            logits = (points + generator.standard_normal(points.shape)) @ means.T + offsets
            posterior = np.exp(logits - logits.max(1, keepdims=True))
            posterior /= posterior.sum(1, keepdims=True)
            best = np.append(best, self._with_label_noise(posterior).max(1))
        return float(best.mean())


blobs = dataset_function(Blobs, "blobs")
