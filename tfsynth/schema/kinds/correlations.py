"""``correlations``: a Gaussian copula, which ties the ranks of fields and leaves their values be.

Each variable's random word becomes a normal score, the scores are mixed, and each is turned into a
word again, from which the field is drawn. All of it is integer arithmetic.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from tfsynth.arguments import real
from tfsynth.schema import deferred_tf as tf
from tfsynth.schema.draft import Draft, Frozen, as_list
from tfsynth.schema.field import Field
from tfsynth.schema.kinds.cases import variants

MOST_VARIABLES = 256

_SCORE_BITS, _WEIGHT_BITS = 28, 14  # after the point
_PIECE_BITS = 12  # of the table that makes a word a score
_CELL_BITS, _REACH = 6, 6  # the way back has 2**6 cells in each of 6 deviations on either side
# Rounded correlations may contradict each other a little, and are weakened by the least that helps.
_WEAKENINGS = (0, 0.0005, 0.001, 0.002, 0.004, 0.008, 0.016, 0.032)
_TERMS = 16  # of the series that gives a correlation of levels from that of normal values


def check(field: Draft) -> None:
    if field.correlations is None:
        return
    if not isinstance(field.correlations, Mapping):
        raise TypeError(f'correlations must be like {{"age": 0.5}}, got {field.correlations!r}.')
    field.correlations = Frozen({name: _checked(each) for name, each in field.correlations.items()})


def _checked(value: Any) -> Any:
    if hasattr(value, "__len__") and not isinstance(value, str):
        return tuple(map(_checked, as_list(correlations=value)))
    return real(-1, 1, **{"a correlation": value})


def partners(field: Field) -> list[str]:
    """The fields that this one states a correlation with, in any of its cases."""
    stated = (each.correlations or () for each in (field, *variants(field)))
    return list(dict.fromkeys(name for names in stated for name in names))


def width_of(field: Field) -> int:
    """The number of variables in a field that is a single value or a vector."""
    return 1 if field.one_hot else abs(math.prod(field.shape))


def unsuitable(field: Field, other: Field, name: str) -> str | None:
    """What keeps a field's correlations with ``other`` from fitting it, if anything."""
    own, width = width_of(field), width_of(other)
    stated = ((each.correlations or {}).get(name) for each in (field, *variants(field)))
    if all(value is None or _block(value, own, width) is not None for value in stated):
        return None
    row = f"a list of up to {width} numbers" if width > 1 else "a number"
    return f"needs {row}" + (f" for each of this field's {own} places" if own > 1 else "")


def _block(value: Any, own: int, other: int) -> np.ndarray | None:
    """One entry of ``correlations`` as a matrix, or None if it is not one of this size."""
    matrix, rows = np.zeros((own, other)), value if own > 1 else (value,)
    if not isinstance(rows, tuple) or len(rows) != own:
        return None
    for target, row in zip(matrix, rows):
        row = row if other > 1 else (row,)
        if not isinstance(row, tuple) or len(row) > other or tuple in map(type, row):
            return None
        target[: len(row)] = row
    return matrix


@dataclass(frozen=True, eq=False)
class Copula:
    """The correlated fields of a schema."""

    places: dict[str, range]  # of each field's variables
    given: str | None
    weights: np.ndarray  # that mix the scores: [classes, mixed, independent]

    @classmethod
    def of(cls, schema: Mapping[str, Field]) -> Copula | None:
        """None if there are no correlations. Raises ValueError if they contradict each other."""
        stating = {name: others for name in schema if (others := partners(schema[name]))}
        if not stating:
            return None
        places, count = {}, 0
        for name in sorted(set(stating).union(*stating.values())):  # whatever the schema's order
            places[name] = range(count, count + width_of(schema[name]))
            count += width_of(schema[name])
        by_class = [n for n in stating if any("correlations" in c for c in schema[n].cases or ())]
        givens = {schema[name].given for name in by_class}
        if len(givens) > 1 or not places.keys().isdisjoint(each.given for each in schema.values()):
            raise ValueError(
                "Fields whose correlations differ by class must all be given the same field, and "
                "a field that others are given can have no correlations."
            )
        weights = []
        for case in range(len(schema[by_class[0]].cases or ()) if by_class else 1):
            fields = {n: variants(schema[n])[case] if n in by_class else schema[n] for n in stating}
            weights.append(_weights(_matrix(fields, places, count)))
        return cls(places, next(iter(givens), None), np.array(weights))

    @property
    def labels(self) -> list[str]:
        """The name of each variable's stream."""
        return [f"{name}/{at - own.start}" for name, own in self.places.items() for at in own]

    def mixed(self, words: tf.Tensor, case: tf.Tensor | None) -> tf.Tensor:
        """Correlated words for independent ones, ``[records, variables]``."""
        (scores, shares), (classes, count, _) = _tables(), self.weights.shape
        high = tf.bitcast(tf.bitwise.right_shift(words, tf.constant(32, tf.uint64)), tf.int64)
        # Float64 holds these integers and their sums exactly, and has a fast product of matrices.
        own = tf.cast(_looked_up(scores, high, 32 - _PIECE_BITS), tf.float64)
        sums = tf.matmul(own, self.weights.reshape(-1, count).T)
        if case is not None:
            rows = tf.range(words.shape[0]) * classes + tf.reshape(case, [-1])
            sums = tf.gather(tf.reshape(sums, [-1, count]), rows)
        reach = _REACH << _SCORE_BITS
        score = tf.bitwise.right_shift(tf.cast(sums, tf.int64), _WEIGHT_BITS)
        position = tf.clip_by_value(score + reach, 0, 2 * reach - 1)
        share = _looked_up(shares, position, _SCORE_BITS - _CELL_BITS)
        low = tf.bitcast(words, tf.int64) & 0xFFFFFFFF
        return tf.bitcast(tf.bitwise.left_shift(share, 32) | low, tf.uint64)


def _matrix(fields: Mapping[str, Field], places: Mapping[str, range], count: int) -> np.ndarray:
    stated = np.zeros((count, count))
    for name, field in fields.items():
        for other, value in (field.correlations or {}).items():
            rows, columns = places[name], places[other]
            stated[np.ix_(rows, columns)] = _block(value, len(rows), len(columns))
    clashes = (stated != 0) & (stated.T != 0) & (stated != stated.T)
    for name in (name for name in fields if clashes[places[name]].any()):
        raise ValueError(f"Field {name!r}: one of its correlations is stated twice, differently.")
    matrix = np.where(stated != 0, stated, stated.T)
    np.fill_diagonal(matrix, 1)
    return matrix


def _weights(matrix: np.ndarray) -> np.ndarray:
    for weakening in _WEAKENINGS:
        lower = _cholesky(np.where(np.abs(matrix) == 1, matrix, matrix * (1 - weakening)))
        if lower is not None:
            return np.round(lower * 2**_WEIGHT_BITS)
    raise ValueError(
        "The correlations contradict each other, as when a is much like b and like c, but b is "
        "unlike c. Those that are left out count as 0. State them too, or weaken the others."
    )


def _cholesky(matrix: np.ndarray) -> np.ndarray | None:
    """Unlike LAPACK's, it takes twin variables, and gives the same bits on every machine."""
    rest, lower = matrix.copy(), np.zeros_like(matrix)
    for at in range(len(matrix)):
        if rest[at, at] > 1e-9:
            lower[at:, at] = rest[at:, at] / math.sqrt(rest[at, at])
            rest[at:, at:] -= np.outer(lower[at:, at], lower[at:, at])
        elif np.abs(rest[at:, at]).max() > 1e-6:
            return None
    return lower


@functools.cache
def _tables() -> tuple[np.ndarray, np.ndarray]:
    """The normal distribution's quantiles, and its shares in 32 bits.

    They are rounded far enough for the last bits of a machine's own functions not to show.
    """
    normal, pieces, cells = NormalDist(), 2**_PIECE_BITS, _REACH << _CELL_BITS
    # The outer pieces end where they have the mean of the tails that they stand for.
    quantiles = [-4, *(normal.inv_cdf(piece / pieces) for piece in range(1, pieces)), 4]
    shares = [normal.cdf(cell / 2**_CELL_BITS) for cell in range(-cells, cells + 1)]
    scores = np.round(np.array(quantiles) * 2**16).astype(np.int64) << _SCORE_BITS - 16
    return scores, np.minimum(np.round(np.array(shares) * 2**24).astype(np.int64) << 8, 2**32 - 1)


def _looked_up(table: np.ndarray, position: tf.Tensor, bits: int) -> tf.Tensor:
    """Between the entries of a table, at positions that have ``bits`` bits after the point."""
    entry = tf.cast(tf.bitwise.right_shift(position, bits), tf.int32)
    rise = tf.gather(np.diff(table), entry) * (position & (1 << bits) - 1)
    return tf.gather(table, entry) + tf.bitwise.right_shift(rise, bits)


class Scores:
    """The normal scores of a sample's levels, ``[records, variables]`` with -1 for a gap."""

    def __init__(self, levels: np.ndarray) -> None:
        self.values = np.zeros(levels.shape)
        self._terms = np.zeros((levels.shape[1], _TERMS))
        for at, own in enumerate(levels.T):
            if np.count_nonzero(counts := np.bincount(own[own >= 0])) > 1:
                scores = np.zeros(len(counts) + 1)  # the last is that of a gap
                scores[:-1][counts > 0], self._terms[at] = _level_scores(counts[counts > 0])
                self.values[:, at] = scores[own]
        known = (levels >= 0).astype(np.float64)
        self.counts = known.T @ known
        squares = (self.values**2).T @ known
        self.observed = self.values.T @ self.values / np.sqrt(np.maximum(squares * squares.T, 1e-9))
        self.observed[self.counts < 8] = 0
        np.fill_diagonal(self.observed, 0)

    def are_dependent(self) -> bool:
        """Whether some correlation is more than chance would give in one of 200 samples."""
        errors = np.arctanh(np.minimum(np.abs(self.observed), 1 - 1e-9))
        errors *= np.sqrt(np.maximum(self.counts - 3, 0))
        return bool(errors.max() > math.sqrt(2 * math.log(50 * errors.size)))

    def latent(self) -> np.ndarray:
        """The correlations of normal values that, cut into these levels, have the observed ones.

        Ties weaken a correlation, by a power series in it (Mehler's formula), which is inverted.
        """
        products = np.einsum("ik,jk->kij", self._terms, self._terms)
        found = np.zeros_like(self.observed)
        for step in 0.5 ** np.arange(1, 14):
            series = found * np.polynomial.polynomial.polyval(found, products, tensor=False)
            found += step * np.sign(self.observed - series)
        found = np.where(np.abs(self.observed) > 1 - 1e-9, np.sign(self.observed), found)
        np.fill_diagonal(found, 1)
        return found


def _level_scores(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of a normal value within each level, and that step function's Hermite terms."""
    shares = counts / counts.sum()
    edges = np.array([NormalDist().inv_cdf(share) for share in np.cumsum(shares)[:-1]])
    density = np.exp(-(edges**2) / 2) / math.sqrt(2 * math.pi)
    scores = -np.diff(density, prepend=0, append=0) / shares
    scores /= math.sqrt(shares @ scores**2)
    terms = (np.diff(scores) * density) @ np.polynomial.hermite_e.hermevander(edges, _TERMS - 1)
    return scores, terms / np.sqrt(np.cumprod(np.arange(1.0, _TERMS + 1)))


def described(matrix: np.ndarray, places: Mapping[str, Sequence[int]]) -> dict[str, Any]:
    """Each field's ``correlations`` with itself and the earlier ones, from estimates in pairs."""
    values, vectors = np.linalg.eigh(matrix)
    matrix = (vectors * np.maximum(values, 0)) @ vectors.T
    matrix /= np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))
    are_twins = np.abs(matrix) > 1 - 1e-9
    matrix = np.where(are_twins, matrix.round(), matrix.round(3).clip(-0.999, 0.999)) + 0.0
    found: dict[str, Any] = {}
    for name, own in places.items():
        found[name] = {}
        for other in found:
            rows = matrix[np.ix_(own, places[other])].tolist()
            rows = [row[:at] for at, row in enumerate(rows)] if other == name else rows
            if any(map(any, rows)):
                rows = rows if len(places[other]) > 1 else [row[0] for row in rows]
                found[name][other] = rows if len(own) > 1 else rows[0]
    return found
