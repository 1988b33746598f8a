"""What the code that computes records may ask of a source."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, TypeAlias

import numpy as np
import tensorflow as tf

from tfsynth.random import Random

# Tensors or arrays, alone or in tuples and dicts, whose first axis counts records.
Batch: TypeAlias = Any


class Definition(Protocol):
    """The part of a ``Source`` that says what its records are. See there."""

    seed: int
    split: str
    compiled: bool
    self_contained: bool
    block_records: int | None
    fetch_records: int
    fetch_example: Batch

    @property
    def finishes(self) -> bool: ...

    @property
    def fetches(self) -> bool: ...

    def generate(self, rng: Random, index: tf.Tensor) -> Batch: ...

    def finish(self, block: Batch) -> Batch: ...

    def fetch(self, block: Batch) -> Batch: ...

    def from_store(self, epoch: int, index: np.ndarray) -> Batch: ...


@dataclass(frozen=True, eq=False)
class EpochRandom(Random):
    """The stream that ``generate`` gets. Its key hides the epoch, so it states that too."""

    epoch: tf.Tensor

    def at(self, index: Any) -> Self:
        return replace(self, index=Random(self.key, self.index).at(index).index)

    def fold(self, label: Any) -> Self:
        return replace(self, key=Random(self.key, self.index).fold(label).key)
