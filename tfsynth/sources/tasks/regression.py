"""A linear map to recover from noisy examples."""

from typing import Unpack

import numpy as np
import tensorflow as tf

from tfsynth import arguments
from tfsynth.random import Random
from tfsynth.sources.baseline import Baseline
from tfsynth.sources.construction import dataset_function
from tfsynth.sources.options import Options
from tfsynth.sources.source import Batch, Source

_MOST_WEIGHTS = 2**26  # they are a constant of the graph, which may take 2 GiB


class Regression(Source, self_contained=True):
    """Linear regression: `(x, x @ weights + noise)`, with x standard normal.

    Args:
        dimension: The length of x.
        targets: The length of y.
        noise: The standard deviation of the normal noise on y.
        task_seed: Picks the true weights.
        **options: The options of every `Source`.

    Attributes:
        weights: The true weights, `[dimension, targets]`. Each column has length 1.

    Example:
        >>> source = Regression(8, 2, noise=0.5)
        >>> source.weights.shape, source.baseline
        ((8, 2), Baseline(metric='mse', chance=1.25, best=0.25))
    """

    def __init__(
        self,
        dimension: int,
        targets: int = 1,
        *,
        noise: float = 0.1,
        task_seed: int = 0,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(**options)
        self.dimension = arguments.positive(dimension=dimension)
        self.targets = arguments.positive(targets=targets)
        self.noise = arguments.real(0, 1e30, noise=noise)
        self.task_seed = arguments.integer(0, task_seed=task_seed)
        arguments.integer(1, _MOST_WEIGHTS, **{"dimension * targets": dimension * targets})
        with tf.init_scope(), tf.device("/CPU:0"):
            task = Random.for_task(self.task_seed)
            drawn = task.normal("weights", [self.targets, self.dimension]).numpy().T.astype(float)
        self.weights = (drawn / np.linalg.norm(drawn, axis=0)).astype(np.float32, order="C")
        self.weights.flags.writeable = False

    def generate(self, rng: Random, index: tf.Tensor) -> Batch:
        x = rng.normal("x", [self.dimension])
        return x, tf.matmul(x, self.weights) + rng.normal("noise", [self.targets], std=self.noise)

    @property
    def baseline(self) -> Baseline:
        return Baseline("mse", 1 + self.noise**2, self.noise**2)


regression = dataset_function(Regression, "regression")
