"""An approximate inverse Hessian, from which L-BFGS needs several times fewer passes.

The loss bends most unevenly along the directions in which the classes' means differ. There the
Hessian of a sample of records is used whole. In all other directions the features are taken to be
independent, which leaves only the curvature among the classes.
"""

from collections.abc import Callable

import numpy as np

from tfsynth.softmax.objective import Objective
from tfsynth.softmax.run import Run

_SAMPLE_RECORDS, _SAMPLE_VALUES = 8192, 4_000_000
_LARGEST_MATRIX = 256  # rows of a Hessian that is inverted at each step
_DAMPING = 1e-3  # as a share of the mean curvature


class Curvature:
    """``first_gradient`` is the gradient at zero, whose rows are the classes' means."""

    def __init__(self, run: Run, objective: Objective, first_gradient: np.ndarray) -> None:
        self._classes, width = first_gradient.shape
        self._l2 = float(np.median(objective.penalty[:-1]))
        if self._classes > _LARGEST_MATRIX:
            return
        stride = 1 + max(run.records // _SAMPLE_RECORDS, run.records * width // _SAMPLE_VALUES)
        sample = [(chunk.x[::stride].copy(), chunk.weights[::stride].copy()) for chunk in run]
        x, weights = map(np.concatenate, zip(*sample))
        scaled = (x - (objective.mean - objective.shift)) / objective.scale
        self._x = np.column_stack([scaled, np.ones(len(x))])
        self._shares = weights / (weights.sum() or 1)
        count = min(self._classes, width, _LARGEST_MATRIX // self._classes) - 1
        self._basis = np.zeros((count + 1, width))
        directions = np.linalg.svd(first_gradient[:, :-1], full_matrices=False).Vh
        self._basis[:-1, :-1] = directions[:count]
        self._basis[-1, -1] = 1  # the bias

    def inverse_at(self, parameters: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """The function that multiplies a gradient by the inverse Hessian at ``parameters``."""
        if self._classes > _LARGEST_MATRIX:
            return lambda gradient: gradient
        logits = self._x @ parameters.T
        p = np.exp(logits - logits.max(axis=1, keepdims=True))
        p /= p.sum(axis=1, keepdims=True)
        z = self._x @ self._basis.T
        size = len(self._basis)
        products = (p[:, :, None] * z[:, None, :]).reshape(len(p), -1)
        weighted = products.T * self._shares
        hessian = -weighted @ products
        for index, block in enumerate((weighted @ z).reshape(-1, size, size)):
            hessian[index * size : (index + 1) * size, index * size : (index + 1) * size] += block
        among_classes = hessian[size - 1 :: size, size - 1 :: size]
        damping = self._l2 + _DAMPING * among_classes.diagonal().mean() + 1e-12
        along, across = (
            np.linalg.inv(matrix + damping * np.eye(len(matrix)))
            for matrix in (hessian, among_classes)
        )

        def inverse(gradient: np.ndarray) -> np.ndarray:
            inside = gradient @ self._basis.T
            solved = (along @ inside.ravel()).reshape(inside.shape)
            return solved @ self._basis + across @ (gradient - inside @ self._basis)

        return inverse
