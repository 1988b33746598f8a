"""``compare``: how good is a mock?"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfsynth import arguments
from tfsynth.display import html_table, text_table
from tfsynth.mock.inference import Reading
from tfsynth.mock.sample import SAMPLE_RECORDS
from tfsynth.schema import types
from tfsynth.schema.kinds.choices import MOST_NUMBERS
from tfsynth.schema.kinds.distributions import python_values
from tfsynth.schema.kinds.observed import Observed
from tfsynth.schema.kinds.unique import is_identifier
from tfsynth.softmax import train_softmax
from tfsynth.sources.info import info_of

_HELD_OUT = 4  # one row in so many
_MOST_PLACES = 1024  # of a field that the softmax takes
_MOST_CORRELATED = 256
_MOST_CLASSES = 1024


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """What `compare` found. It prints as a table, and `plot` draws it.

    Args:
        fields: For each field, how far its two distributions are apart: from 0 to 1.
        correlation_error: The mean difference between the rank correlations of the two.
        real_score: The accuracy, on real held-out rows, of a softmax trained on the other ones.
        mock_score: The accuracy, on the same rows, of one trained on the mock.
        majority: The accuracy there of always answering with the commonest class.
        correlations: The real correlation and the mock's, for each pair of values in a record.

    Example:
        >>> Comparison({"age": 0.01}, 0.02).fields
        {'age': 0.01}
    """

    fields: Mapping[str, float]
    correlation_error: float
    real_score: float | None = None
    mock_score: float | None = None
    majority: float | None = None
    correlations: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 2)))

    def __repr__(self) -> str:
        return text_table(self._rows(), _HEADER)

    def _repr_html_(self) -> str:
        return html_table("The mock beside the real data", self._rows(), _HEADER)

    def _rows(self) -> list[tuple[str, str, str]]:
        rows = [("distance", name, distance) for name, distance in self.fields.items()]
        rows.append(("correlation error", "all pairs", self.correlation_error))
        scores = {"trained on real rows": self.real_score, "trained on the mock": self.mock_score}
        scores["commonest class"] = self.majority
        rows += [("accuracy", what, score) for what, score in scores.items() if score is not None]
        return [(measure, what, f"{value:.3f}") for measure, what, value in rows]


_HEADER = ("measure", "of", "value")


def compare(
    real: Any,
    mock: Any,
    label: str | int | None = None,
    *,
    records: int | None = None,
    batched: bool | None = None,
) -> Comparison:
    """Measure how near a mock is to the real data, and whether a model can learn from it.

    The distance of numbers is the greatest gap between their distribution functions, and that of
    categories the share that would have to change. Other text is judged by its sizes. A field
    whose lengths or gaps are further apart than its values gets that distance. Stand-ins are
    matched with the real categories by their rank. Identifiers may lie anywhere.

    Args:
        real: Any data that `like` takes.
        mock: The mock as a source or a Dataset, or as any other data with the same fields.
        label: The name or position of a field of classes, to get the scores. A quarter of the
            real rows are held out. By default the `y` of `(x, y)` records, if it holds classes.
        records: How many records of each are read, as for `like`.
        batched: Whether the elements of the real data are batches, as for `like`.

    Returns:
        A `Comparison`.

    Raises:
        ValueError: If the mock lacks a field or has another type, or the label has no classes.

    Example:
        >>> import tfsynth
        >>> real = tfsynth.Gaussian(3, 2, separation=4, size=400).records(0, 400)
        >>> result = compare(real, tfsynth.Like(real))
        >>> max(result.fields.values()) < 0.1, result.mock_score > result.real_score - 0.05
        (True, True)
    """
    sample, named = Reading(label, False, records, batched).sample(real)
    mocked = _mock_columns(mock, sample.columns, named, records or SAMPLE_RECORDS)
    pairs = {name: _Pair(name, column, mocked[name]) for name, column in sample.columns.items()}
    tables = [pair.table for pair in pairs.values() if pair.table is not None]
    narrow = [table for table in tables if table[0].shape[1] <= _MOST_CORRELATED]
    sides = [_correlations(np.hstack(side)) for side in zip(*narrow)]
    correlations = np.transpose(sides) if sides else np.zeros((0, 2))
    error = np.abs(np.diff(correlations)).mean() if len(correlations) else 0.0
    distances = {name: pair.distance() for name, pair in pairs.items()}
    scores: tuple[Any, ...] = (None, None, None)
    if named is not None and (classes := pairs.pop(named).classes()) is not None:
        scores = _scores(list(pairs.values()), *classes)
    elif label is not None:
        raise ValueError(f"The label {named!r} has no classes, so there is no score; leave it out.")
    return Comparison(distances, float(error), *scores, correlations=correlations)  # type: ignore[misc]


def _mock_columns(
    mock: Any, real: Mapping[str, Observed], label: str | None, records: int
) -> dict[str, Observed]:
    """The mock's fields by the names of the real ones."""
    columns = Reading(None, True, records).sample(mock)[0].columns
    # With a label, a batch calls that field "y", or "y_" if another field has that name.
    stored = info_of(mock).stored_names
    if all(stored.get(name, name) in real for name in columns):
        columns = {stored.get(name, name): column for name, column in columns.items()}
    elif label is not None and label not in columns and "y" in columns and "y" not in real:
        columns[label] = columns.pop("y")
    for name in (name for name in real if name not in columns):
        raise ValueError(f"The mock has no field {name!r}.{arguments.suggestion(name, columns)}")
    return columns


class _Pair:
    """One field of the real data and of the mock, as numbers that mean the same in both."""

    def __init__(self, name: str, real: Observed, mock: Observed) -> None:
        if (real.type in types.TEXT) != (mock.type in types.TEXT):
            raise ValueError(f"The field {name!r} is {real.type}, but in the mock {mock.type}.")
        self._columns, self._names = (real, mock), 0  # the number of text categories
        self._values: tuple[np.ndarray, ...]
        found, is_text = real.categories, real.type in types.TEXT
        codes = _matched(real, mock) if found and (is_text or found.has_stand_ins) else None
        is_range = not found or len(found.values) > MOST_NUMBERS
        is_key = is_range and is_identifier(name, real) and mock.values.size > 0
        if is_key:  # A mock moves such numbers, and has as many keys as it needs.
            sides = [np.sort(each.values) for each in (real, mock)]
            is_unique = np.diff(sides[0]).all()
            self._values = tuple(np.diff(s) == 0 if is_unique else s - s[0] for s in sides)
        elif found and codes is not None and is_text:
            self._values, self._names = (found.codes, codes), len(found.values)
        elif found and codes is not None:
            numbers = np.array(found.values, np.float64)[codes]
            self._values = real.values.astype(np.float64), np.where(codes < 0, mock.values, numbers)
        elif is_text:
            self._values = tuple(np.array([*map(len, each.values)], float) for each in (real, mock))
        else:
            self._values = tuple(np.real(each.values).astype(np.float64) for each in (real, mock))
        self.table = None if is_key or (is_text and not self._names) else self._as_table()

    def distance(self) -> float:
        real, mock = self._values
        if self._names and len(mock):
            shares = (np.bincount(c + 1, minlength=self._names + 1) / len(c) for c in (real, mock))
            values = np.abs(np.subtract(*shares)).sum() / 2
        elif self.table and 1 < self.table[0].shape[1] <= _MOST_CORRELATED:
            values = np.mean([*map(_greatest_gap, self.table[0].T, self.table[1].T)])
        else:
            values = _greatest_gap(real, mock)
        return float(max(values, _greatest_gap(*(each.counts * 1.0 for each in self._columns))))

    def features(self) -> list[np.ndarray]:
        """What a softmax takes, of the real rows and of the mock's."""
        if self.table is None:
            return []
        if self._names:
            return [
                (side[..., None] == np.arange(self._names)).reshape(len(side), -1)
                for side in self.table
            ]
        is_known = np.isfinite(self.table[0])
        means = np.where(is_known, self.table[0], 0).sum(0) / np.maximum(is_known.sum(0), 1)
        has_gaps = ~is_known.all(0)
        return [
            np.hstack(
                [np.where(np.isfinite(side), side - means, 0), ~np.isfinite(side[:, has_gaps])]
            )
            for side in self.table
        ]

    def classes(self) -> list[np.ndarray] | None:
        """Each row's class, or -1; None if the field has no classes."""
        if self.table is None:
            return None
        real, mock = self.table
        if real.shape[1] > 1:
            is_one_hot = np.isin(real, (0, 1)).all() and (real.sum(1) == 1).all()
            return [side.argmax(1) for side in self.table] if is_one_hot else None
        known = np.unique(real[np.isfinite(real)])
        if not 1 < len(known) <= min(_MOST_CLASSES, len(real) / _HELD_OUT) or (known % 1).any():
            return None
        return [
            np.where(np.isin(s[:, 0], known), known.searchsorted(s[:, 0]), -1) for s in (real, mock)
        ]

    def _as_table(self) -> list[np.ndarray] | None:
        """``[records, places]`` with NaN for a gap, if the records have equally many values."""
        width = int(self._columns[0].counts.max())
        if not 0 < width * max(self._names, 1) <= _MOST_PLACES:
            return None
        tables = []
        for column, values in zip(self._columns, self._values):
            if not np.isin(column.counts, (0, width)).all():
                return None
            tables.append(np.full((len(column.counts), width), np.nan))
            known = np.where(values < 0, np.nan, values) if self._names else values
            tables[-1][column.counts > 0] = known.reshape(-1, width)
        return tables


def _matched(real: Observed, mock: Observed) -> np.ndarray | None:
    """The real category that each of the mock's values stands for, or None if they are no such."""
    found = real.categories
    assert found is not None
    distinct, inverse, counts = np.unique(mock.values, return_inverse=True, return_counts=True)
    if len(distinct) > 2 * len(found.values) and real.type not in types.TEXT:
        return None
    known = {value: at for values in (found.shown, found.values) for at, value in enumerate(values)}
    codes = np.array([known.get(value, -1) for value in python_values(distinct)], int)
    # A mock of other rows may have other stand-ins. Those go by their own frequency.
    left = [at for at in np.argsort(-found.counts, kind="stable") if at not in codes]
    foreign = [at for at in np.argsort(-counts, kind="stable") if codes[at] < 0]
    for at, code in zip(foreign, left):
        codes[at] = code
    return codes[inverse]


def _greatest_gap(real: np.ndarray, mock: np.ndarray) -> float:
    """The Kolmogorov-Smirnov distance."""
    real, mock = (np.sort(side[np.isfinite(side)]) for side in (real, mock))
    if not (len(real) and len(mock)):
        return float(len(real) != len(mock))
    both = np.concatenate([real, mock])
    shares = (side.searchsorted(both, "right") / len(side) for side in (real, mock))
    return float(np.abs(np.subtract(*shares)).max())


def _correlations(table: np.ndarray) -> np.ndarray:
    """Spearman's correlation of each pair of columns, where both are known."""
    ranks, known = np.zeros(table.shape), np.isfinite(table)
    for own, values, is_known in zip(ranks.T, table.T, known.T):
        ordered = np.sort(values := values[is_known])
        own[is_known] = (
            ordered.searchsorted(values) + ordered.searchsorted(values, "right") - len(values)
        )
    squares = (ranks**2).T @ known
    matrix = ranks.T @ ranks / np.sqrt(np.maximum(squares * squares.T, 1))
    return matrix[np.triu_indices(len(matrix), 1)]


def _scores(pairs: list[_Pair], real: np.ndarray, mock: np.ndarray) -> tuple[float, float, float]:
    sides = [
        np.hstack(side).astype(np.float32)
        for side in zip(*filter(None, (p.features() for p in pairs)))
    ]
    if not sides or (mock < 0).all():
        raise ValueError(
            "A score needs numbers or categories beside the label, and some of the real classes in "
            "the mock. Leave label out."
        )
    rows = np.random.RandomState(0).permutation(np.flatnonzero(real >= 0))
    is_held_out = np.zeros(len(rows), bool)
    is_held_out[np.argsort(real[rows], kind="stable")[::_HELD_OUT]] = True  # of each class alike
    test, train = rows[is_held_out], rows[~is_held_out]
    mocked = np.random.RandomState(0).permutation(np.flatnonzero(mock >= 0))
    options: Any = {"validation": (sides[0][test], real[test]), "progress": False}
    options["classes"] = int(max(real.max(), mock.max())) + 1
    on_real = train_softmax((sides[0][train], real[train]), **options)
    on_mock = train_softmax((sides[1][mocked], mock[mocked]), **options)
    return on_real.accuracy, on_mock.accuracy, on_real.majority
