"""Two ways to fit the parameters to one run of records after another."""

import math
from collections import deque
from collections.abc import Iterator

import numpy as np

from tfsynth.softmax.objective import Score, score
from tfsynth.softmax.records import Chunk

_FLAT_GRADIENT = 1e-6
_SEPARATED_LOSS = 1e-3  # on separable classes, further steps only inflate the weights
_EXACT_WORK = 5e9  # multiplications, a few seconds' worth
_FIRST_RUN_STEPS, _LATER_RUN_STEPS = 60, 12
_LOGIT_VARIANCE = 15.0  # how far one run is expected to move a record's logits


class GradientDescent:
    """Plain SGD: one step per batch."""

    def __init__(self, classes: int, penalty: np.ndarray, learning_rate: float) -> None:
        self.parameters = np.zeros((classes, len(penalty)))
        self._penalty, self._learning_rate = penalty, learning_rate

    def fit(self, records: Chunk) -> Iterator[float]:
        """Yield the loss before each step."""
        for rows in records.batches():
            here = score(self.parameters, records, [rows], self._penalty)
            yield here.loss
            self.parameters -= self._learning_rate * here.gradient


class AveragedLBFGS:
    """L-BFGS on each run. The only run gets its exact optimum; several get their mean.

    One of several runs may be small for the number of parameters, so its solution is held near the
    one before. This is the "minibatch-prox" of Wang, Wang and Srebro (2017).
    """

    def __init__(self, classes: int, penalty: np.ndarray) -> None:
        self.parameters = np.zeros((classes, len(penalty)))
        self._penalty = penalty
        self._latest = self.parameters.copy()
        self._seen = 0
        # Runs of one stream have about the same curvature, so it is kept from each to the next.
        self._pairs: deque[tuple[np.ndarray, np.ndarray]] = deque(
            maxlen=min(30, max(2, 4_000_000 // self.parameters.size))
        )

    def fit(self, records: Chunk) -> Iterator[float]:
        """Yield the loss before each step."""
        slices = list(records.slices(len(self.parameters)))
        point = anchor = self._latest
        if records.is_everything:
            affordable = int(_EXACT_WORK / (len(records) * (self.parameters.size + 100)))
            steps, stiffness = min(2000, max(60, affordable)), 0.0
        else:
            steps = _LATER_RUN_STEPS if self._seen else _FIRST_RUN_STEPS
            stiffness = len(self._penalty) / (_LOGIT_VARIANCE * len(records))

        def objective(point: np.ndarray) -> Score:
            loss, gradient = score(point, records, slices, self._penalty)
            pull = stiffness * (point - anchor)
            pull[:, -1] = 0  # a bias is known well from any run
            return Score(loss + float(np.vdot(pull, point - anchor)) / 2, gradient + pull)

        here = objective(point)
        for _ in range(steps):
            yield here.loss
            separated = here.loss < _SEPARATED_LOSS and not self._penalty.any()
            if separated or abs(here.gradient).max() < _FLAT_GRADIENT:
                break
            move = self._direction(here.gradient)
            for _ in range(40):
                there = objective(point + move)
                if there.loss <= here.loss + 1e-4 * np.vdot(here.gradient, move):
                    break
                move /= 3
            else:
                break
            change = there.gradient - here.gradient
            if np.vdot(move, change) > 1e-18:
                self._pairs.append((move, change))
            point, here = point + move, there
        self._seen, self._latest = self._seen + len(records), point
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
