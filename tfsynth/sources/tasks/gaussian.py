"""Classes that are clouds of points."""

import math
from typing import Literal, Unpack

import tensorflow as tf

from tfsynth import arguments
from tfsynth.random import Random
from tfsynth.schema.types import FLOATS
from tfsynth.sources.baseline import Baseline
from tfsynth.sources.construction import dataset_function
from tfsynth.sources.options import Options, checked_dtype
from tfsynth.sources.source import Batch, Source


class Gaussian(Source, self_contained=True):
    """Normal classes along the diagonal: `(x, c)`, with x `[dimension]` and an int64 class.

    Each coordinate has variance 1 and mean `(c - classes // 2) * separation`.

    Args:
        dimension: The length of x.
        classes: The number of classes.
        separation: The distance between neighbouring means, in each coordinate.
        labels: "random" for uniform classes, or "cycle" for the index modulo `classes`.
        dtype: The float type of x.
        **options: The options of every `Source`.

    Example:
        >>> source = Gaussian(16, 3, separation=0.5, labels="cycle")
        >>> source.records(0, 4)[1].tolist(), round(source.baseline.best, 3)
        ([0, 1, 2, 0], 0.788)
    """

    def __init__(
        self,
        dimension: int,
        classes: int = 2,
        *,
        separation: float = 1.0,
        labels: Literal["random", "cycle"] = "random",
        dtype: str = "float32",
        **options: Unpack[Options],
    ) -> None:
        super().__init__(**options)
        self.dimension = arguments.positive(dimension=dimension)
        self.classes = arguments.integer(1, 2**62, classes=classes)
        self.dtype = checked_dtype(dtype, FLOATS)
        self.separation = arguments.real(0, separation=separation)
        self.labels = arguments.one_of(["random", "cycle"], labels=labels)
        kind = tf.as_dtype(self.dtype)
        self.check_record_bytes(self.dimension * kind.size, "a smaller dimension")
        if self.classes // 2 * self.separation > float(kind.max):
            raise ValueError(
                f"separation={separation} puts the outer classes beyond the range of {self.dtype}; "
                "use a smaller one, or a wider dtype."
            )

    def generate(self, rng: Random, index: tf.Tensor) -> Batch:
        if self.labels == "cycle":
            label = index % self.classes
        else:
            label = rng.integers("label", high=self.classes)
        mean = tf.cast(label - self.classes // 2, tf.float64) * self.separation
        return rng.normal("x", [self.dimension], mean=mean[:, None], dtype=self.dtype), label

    @property
    def baseline(self) -> Baseline:
        # The nearest mean wins. An inner class can be mistaken on two sides, an outer one on one.
        half_gap = self.separation * math.sqrt(self.dimension) / 2
        one_side = math.erfc(half_gap / math.sqrt(2)) / 2
        return Baseline("accuracy", 1 / self.classes, 1 - 2 * one_side * (1 - 1 / self.classes))


gaussian = dataset_function(Gaussian, "gaussian")
