"""Two ways to fit a linear model to one run of records after another."""

import dataclasses
import math
from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from tfsynth.softmax.curvature import Curvature
from tfsynth.softmax.objective import Linear, Objective
from tfsynth.softmax.run import Run

_FLAT_GRADIENT = 1e-6
_SEPARATED_LOSS = 1e-3  # With no penalty, further steps on separable classes only inflate weights.
_EXACT_WORK = 5e9  # multiplications, a few seconds' worth
_MOST_STEPS = 2000
# After that work, a fit ends when this many steps together lower the loss by less than this share.
_PATIENCE, _SMALL_GAIN = 4, 1e-3
_LEAST_SPREAD = 1e-30  # A float32 weight could not make up for a smaller one.


def objective_for(run: Run, l2: float, standardize: bool) -> Objective:
    """The objective on scaled features. Without ``standardize``, l2 is on the raw weights."""
    spread = np.sqrt(run.variance + (0 if standardize else l2))
    scale = np.where(run.variance > _LEAST_SPREAD**2, spread, 1.0)
    penalty = np.full_like(scale, l2) if standardize else l2 / scale**2
    return Objective(run.mean, scale, np.append(penalty, 0.0), run.shift)


class GradientDescent:
    """Plain SGD from zeros: one step per batch, with the scaling of the first run."""

    def __init__(self, classes: int, standardize: bool, learning_rate: float) -> None:
        self._classes, self._standardize, self._rate = classes, standardize, learning_rate
        self._objective: Objective | None = None

    def fit(self, run: Run, l2: float) -> Iterator[float]:
        """Yield the loss before each step."""
        if self._objective is None:
            self._objective = objective_for(run, l2, standardize=True)
            if not self._standardize:
                zeros = np.zeros_like(run.mean)
                self._objective = dataclasses.replace(self._objective, mean=zeros, scale=zeros + 1)
            self._parameters = np.zeros((self._classes, len(run.mean) + 1))
            self._mean_weight = run.weight / run.records
        elif self._standardize and (run.variance > 100 * self._objective.scale**2).any():
            raise ValueError(
                "A feature's spread grows more than tenfold later in data, which spoils SGD. "
                "Shuffle the data, or leave learning_rate out."
            )
        objective = dataclasses.replace(self._objective, shift=run.shift)
        for chunk in run:
            for batch in chunk.batches():
                weight = self._mean_weight * len(batch)
                here = objective.score(self._parameters, [batch], weight)
                yield here.loss
                self._parameters -= self._rate * here.gradient
        self.linear = objective.linear(self._parameters).around(run.mean)


class AveragedLBFGS:
    """Finds the optimum of each run by L-BFGS. The model of several runs is the mean of theirs.

    In that mean, a run counts for a feature as much as the feature varies in it, since that is
    how well the run has determined the feature's weights.
    """

    def __init__(self, classes: int, standardize: bool) -> None:
        self._classes, self._standardize = classes, standardize
        self._weight = 0.0
        self._variation = np.zeros(())

    def fit(self, run: Run, l2: float) -> Iterator[float]:
        """Yield the loss before each step."""
        objective = objective_for(run, l2, self._standardize)
        point = np.zeros((self._classes, len(run.mean) + 1))
        exact_steps = _EXACT_WORK / (run.records * (point.size + 100))
        pairs: deque[tuple[np.ndarray, np.ndarray]] = deque(
            maxlen=min(30, max(3, 4_000_000 // point.size))
        )
        recent = deque([math.inf], maxlen=_PATIENCE)
        here = objective.score(point, run, run.weight)
        curvature = Curvature(run, objective, here.gradient)
        for step in range(_MOST_STEPS):
            yield here.loss
            separated = here.loss < _SEPARATED_LOSS and not l2
            slow = step > exact_steps and recent[0] - here.loss < _SMALL_GAIN * here.loss
            if separated or slow or abs(here.gradient).max() < _FLAT_GRADIENT:
                break
            recent.append(here.loss)
            move = _direction(here.gradient, pairs, curvature.inverse_at(point))
            for _ in range(20):
                there = objective.score(point + move, run, run.weight)
                if there.loss <= here.loss + 1e-4 * np.vdot(here.gradient, move):
                    break
                move /= 4
            else:
                break
            change = there.gradient - here.gradient
            if np.vdot(move, change) > 1e-18:
                pairs.append((move, change))
            point, here = point + move, there
        self._add(objective.linear(point), run)

    def _add(self, new: Linear, run: Run) -> None:
        variation = run.weight * run.variance
        self._variation = self._variation + variation
        self._weight += run.weight
        share = run.weight / self._weight
        old = new if share == 1 else self.linear
        shares = variation / np.where(self._variation, self._variation, 1)
        self.linear: Linear = Linear(
            old.kernel + (new.kernel - old.kernel) * shares,
            old.center + (new.center - old.center) * share,
            old.bias + (new.bias - old.bias) * share,
        )


def _direction(
    gradient: np.ndarray,
    pairs: deque[tuple[np.ndarray, np.ndarray]],
    inverse_hessian: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """The two-loop recursion (Nocedal 1980)."""
    direction, shares = -gradient, []
    for move, change in reversed(pairs):
        shares.append(np.vdot(move, direction) / np.vdot(move, change))
        direction -= shares[-1] * change
    direction = inverse_hessian(direction)
    if pairs:
        move, change = pairs[-1]
        direction *= np.vdot(move, change) / np.vdot(change, inverse_hessian(change))
    for (move, change), share in zip(pairs, reversed(shares)):
        direction += (share - np.vdot(change, direction) / np.vdot(move, change)) * move
    return direction
