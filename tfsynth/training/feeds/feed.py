"""What every kind of data provides for training."""

# ruff: noqa: B027
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfsynth.sources.batching import Batching
from tfsynth.sources.position import Position
from tfsynth.threads import prefetch
from tfsynth.training.stacks import Single, Stack, as_tensors, capacity_for


class Feed(ABC):
    """Data as passes of batches.

    A *round* is a Keras epoch or a validation. It takes a number of steps or a whole pass, and
    never goes past the end of a pass.
    """

    count: int | None = None  # batches in a whole pass; None if it is endless or not known
    position = Position()
    once = False  # whether reading uses the data up

    def begin(self, epoch: int, steps: int | None, steps_so_far: int) -> None:
        """Go to where training begins at this Keras epoch, after so many steps of the optimizer."""

    @abstractmethod
    def stacks(self, steps: int | None, stepwise: bool) -> Iterator[Stack | Single]:
        """The batches of the next round. If it is ``stepwise``, a callback acts after each."""

    @abstractmethod
    def skip(self, steps: int) -> None:
        """Leave out batches that an earlier run has trained on."""

    @abstractmethod
    def rewind(self) -> None:
        """Go back to the first batch, so that each validation scores the same records."""

    def advance(self, steps: int) -> None:
        """Count batches from ``stacks`` as trained on."""

    def skip_rounds(self, rounds: int, steps: int | None) -> None:
        """Leave out whole rounds, if that needs no reading."""

    def round_length(self, steps: int | None) -> int | None:
        """The number of batches in the next round, if it is known."""
        return steps or self.count


class IndexedFeed(Feed):
    """Data that can give any records of any pass, so that ``position`` is all its state."""

    def __init__(self, batching: Batching, fresh: bool, record_bytes: int) -> None:
        self._batching, self._fresh = batching, fresh
        self._length = min(batching.batch_size, batching.records)
        self._capacity = capacity_for(self._length * record_bytes)
        self.count = None if batching.size is None else batching.count

    @abstractmethod
    def _records(self, epoch: int, index: np.ndarray) -> Any:
        """The records with these indices in the order of an epoch."""

    def stacks(self, steps: int | None, stepwise: bool) -> Iterator[Stack | Single]:
        here, rest = self.position.rest(self._batching, self._fresh)
        return prefetch(self._stacks(here.epoch, rest, self.round_length(steps)))

    def _stacks(self, epoch: int, rest: Batching, steps: int) -> Iterator[Stack | Single]:
        def records(first: int, stop: int) -> Any:
            return self._records(epoch, rest.indices(range(first, stop)))

        full = steps - 1 if steps == rest.count and rest.last_length < self._length else steps
        for first in range(0, full, self._capacity):
            count = min(self._capacity, full - first)
            yield Stack.of_records(
                records(first, first + count), count, self._length, self._capacity
            )
        if full < steps:
            yield Single(as_tensors(records(full, steps)))

    def round_length(self, steps: int | None) -> int:
        left = self.position.rest(self._batching, self._fresh)[1].count
        return min(steps or left, left)

    def skip(self, steps: int) -> None:
        self.position = self.position.after(steps, self._batching, self._fresh)

    def advance(self, steps: int) -> None:
        self.skip(steps)

    def skip_rounds(self, rounds: int, steps: int | None) -> None:
        for _ in range(rounds):
            self.skip(self.round_length(steps))
