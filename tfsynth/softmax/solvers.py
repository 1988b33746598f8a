"""Two ways to fit the parameters to one run of records after another."""

import math
from collections import deque
from collections.abc import Iterator

import numpy as np

from tfsynth.softmax.objective import score
from tfsynth.softmax.records import Records

_FLAT_GRADIENT = 1e-6
_SEPARATED_LOSS = 1e-3  # on separable classes, further steps only inflate the weights
_FIRST_RUN_WORK = 5e9  # multiplications, a few seconds' worth
_LATER_RUN_STEPS = 10


class GradientDescent:
    """Plain SGD: one step per batch."""

    def __init__(self, classes: int, penalty: np.ndarray, learning_rate: float) -> None:
        self.parameters = np.zeros((classes, len(penalty)))
        self._penalty, self._learning_rate = penalty, learning_rate

    def fit(self, records: Records) -> Iterator[float]:
        """Yield the loss before each step."""
        for rows in records.batches():
            here = score(self.parameters, records, [rows], self._penalty)
            yield here.loss
            self.parameters -= self._learning_rate * here.gradient


class AveragedLBFGS:
    """L-BFGS on each run, from the mean of the solutions so far; that mean is the result.

    One run gives the exact optimum. For several, see Zhang, Duchi and Wainwright (2013),
    "Communication-efficient algorithms for statistical optimization".
    """

    def __init__(self, classes: int, penalty: np.ndarray) -> None:
        self.parameters = np.zeros((classes, len(penalty)))
        self._penalty = penalty
        self._seen = 0
        # Runs of one stream have about the same curvature, so it is kept from each to the next.
        self._pairs: deque[tuple[np.ndarray, np.ndarray]] = deque(
            maxlen=min(30, max(2, 4_000_000 // self.parameters.size))
        )

    def fit(self, records: Records) -> Iterator[float]:
        """Yield the loss before each step."""
        slices = list(records.slices(len(self.parameters)))
        affordable = int(_FIRST_RUN_WORK / (len(records) * (self.parameters.size + 100)))
        steps = _LATER_RUN_STEPS if self._seen else min(2000, max(60, affordable))
        point = self.parameters
        here = score(point, records, slices, self._penalty)
        for _ in range(steps):
            yield here.loss
            separated = here.loss < _SEPARATED_LOSS and not self._penalty.any()
            if separated or abs(here.gradient).max() < _FLAT_GRADIENT:
                break
            move = self._direction(here.gradient)
            for _ in range(40):
                there = score(point + move, records, slices, self._penalty)
                if there.loss <= here.loss + 1e-4 * np.vdot(here.gradient, move):
                    break
                move /= 3
            else:
                break
            change = there.gradient - here.gradient
            if np.vdot(move, change) > 1e-18:
                self._pairs.append((move, change))
            point, here = point + move, there
        self._seen += len(records)
        self.parameters += (point - self.parameters) * (len(records) / self._seen)

    def _direction(self, gradient: np.ndarray) -> np.ndarray:
        """The two-loop recursion (Nocedal 1980)."""
        if not self._pairs:
            return -gradient / max(1.0, math.sqrt(np.vdot(gradient, gradient)))
        direction, shares = -gradient, []
        for move, change in reversed(self._pairs):
            shares.append(np.vdot(move, direction) / np.vdot(move, change))
            direction -= shares[-1] * change
        move, change = self._pairs[-1]
        direction *= np.vdot(move, change) / np.vdot(change, change)
        for (move, change), share in zip(self._pairs, reversed(shares)):
            direction += (share - np.vdot(change, direction) / np.vdot(move, change)) * move
        return direction
