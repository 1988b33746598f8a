"""Cross-entropy of a linear model, computed on logits.

The parameters are one matrix ``[classes, features + 1]`` whose last column is the bias.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfsynth.softmax.records import Chunk


class Linear(NamedTuple):
    """The logits ``kernel @ (x - center) + bias``."""

    kernel: np.ndarray
    center: np.ndarray
    bias: np.ndarray

    def around(self, center: np.ndarray) -> "Linear":
        """The same function, written with another center."""
        return Linear(self.kernel, center, self.bias + self.kernel @ (center - self.center))


class Score(NamedTuple):
    """The objective and its gradient."""

    loss: float
    gradient: np.ndarray


def cross_entropy(linear: Linear, chunk: Chunk) -> tuple[float, np.ndarray, np.ndarray]:
    """The weighted sum of the losses, the probabilities, and the logits less their largest.

    ``chunk`` holds ``x - linear.center``. Classes run along the first axis of the results,
    because NumPy is slow to reduce many short rows.
    """
    products = chunk.x @ linear.kernel.T.astype(chunk.x.dtype)
    logits = np.add(products.T, linear.bias[:, None], order="C", dtype=float)
    logits -= logits.max(axis=0)
    probabilities = np.exp(logits)
    total = probabilities.sum(axis=0)
    probabilities /= total
    if chunk.y.ndim == 1:
        chosen = logits[chunk.y, np.arange(len(chunk))]
    else:
        chosen = (logits * chunk.y.T).sum(axis=0)
    return float(chunk.weights @ (np.log(total) - chosen)), probabilities, logits


@dataclass(frozen=True)
class Objective:
    """The mean loss of parameters that apply to ``(x - mean) / scale``, plus a penalty.

    Each parameter adds ``penalty / 2`` times its square. The chunks hold ``x - shift``.
    """

    mean: np.ndarray
    scale: np.ndarray
    penalty: np.ndarray
    shift: np.ndarray

    def linear(self, parameters: np.ndarray) -> Linear:
        return Linear(parameters[:, :-1] / self.scale, self.mean, parameters[:, -1].copy())

    def score(self, parameters: np.ndarray, chunks: Iterable[Chunk], weight: float) -> Score:
        """``weight`` is what the sum over the records is divided by."""
        linear = self.linear(parameters).around(self.shift)
        loss, gradient = 0.0, np.zeros_like(parameters)
        for chunk in chunks:
            part, probabilities, _ = cross_entropy(linear, chunk)
            loss += part / weight
            shares = chunk.weights / weight
            slopes = probabilities * shares
            if chunk.y.ndim == 1:
                slopes[chunk.y, np.arange(len(chunk))] -= shares
            else:
                slopes -= chunk.y.T * shares
            # Subnormal float32 numbers would make the product many times slower.
            slopes[abs(slopes) < 1e-20] = 0
            gradient[:, :-1] += slopes.astype(chunk.x.dtype, copy=False) @ chunk.x
            gradient[:, -1] += slopes.sum(axis=1)
        gradient[:, :-1] -= gradient[:, -1:] * (self.mean - self.shift)
        gradient[:, :-1] /= self.scale
        pull = self.penalty * parameters
        return Score(loss + float(np.vdot(pull, parameters)) / 2, gradient + pull)
