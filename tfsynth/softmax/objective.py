"""Cross-entropy of a linear model, computed on logits.

The parameters are one matrix ``[classes, features + 1]`` whose last column is the bias.
"""

from typing import NamedTuple

import numpy as np

from tfsynth.softmax.records import Chunk


class Score(NamedTuple):
    """The objective and its gradient."""

    loss: float
    gradient: np.ndarray


def cross_entropy(
    parameters: np.ndarray, records: Chunk, rows: slice
) -> tuple[float, np.ndarray, np.ndarray]:
    """The summed loss, its gradient by the logits, and the logits less each record's largest."""
    x, y, weights = records.x[rows], records.y[rows], records.weights[rows]
    # Classes run along the first axis, because NumPy is slow to reduce many short rows.
    logits = parameters[:, :-1] @ x.T + parameters[:, -1:]
    logits -= logits.max(axis=0)
    slopes = np.exp(logits)
    total = slopes.sum(axis=0)
    slopes *= weights / total
    if y.ndim == 1:
        true = y.astype(np.intp), np.arange(len(y))
        chosen = logits[true]
        slopes[true] -= weights
    else:
        chosen = (logits * y.T).sum(axis=0)
        slopes -= y.T * weights
    return float(weights @ (np.log(total) - chosen)), slopes, logits


def score(
    parameters: np.ndarray, records: Chunk, slices: list[slice], penalty: np.ndarray
) -> Score:
    """Mean loss plus ``penalty / 2`` times each squared parameter, and its gradient."""
    loss, count, gradient = 0.0, 0, np.zeros_like(parameters)
    for rows in slices:
        part, slopes, _ = cross_entropy(parameters, records, rows)
        loss += part
        count += slopes.shape[1]
        gradient[:, :-1] += slopes @ records.x[rows]
        gradient[:, -1] += slopes.sum(axis=1)
    pull = penalty * parameters
    loss = loss / count + float(np.vdot(pull, parameters)) / 2
    return Score(loss, gradient / count + pull)
