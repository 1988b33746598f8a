"""What a sample of numbers is like: a pattern, boxes, a small set of values, or ranges."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfsynth.mock.distributions import (
    FEWEST_VALUES,
    SortedValues,
    blurred,
    describe_range,
    is_whole,
    python_values,
    rounded,
    widened,
)
from tfsynth.mock.observed import Observed
from tfsynth.schema import types

MOST_CHOICES = 128
_LONGEST_ROW = 8
_MOST_PLACES = 256
# All the places of a field share about this many quantiles, so that its schema stays readable.
_MOST_QUANTILES = 1024


def recurring(values: Sequence[Any] | np.ndarray, owners: np.ndarray) -> dict[str, Any] | None:
    """``choices`` and ``weights``, if the values are a small set that recurs; else None.

    A value that only one record holds is never among the choices, however often it holds it.
    """
    axis = 0 if np.ndim(values) > 1 else None
    # A glance at the start spares most continuous data a sort of the whole sample.
    if len(np.unique(values[:4096], axis=axis)) > 2 * MOST_CHOICES:
        return None
    found, first, codes, counts = np.unique(
        values, return_index=True, return_inverse=True, return_counts=True, axis=axis
    )
    codes = codes.ravel()
    shared = np.bincount(codes, owners != owners[first][codes], len(found)) > 0
    kept, lone = int(shared.sum()), int((~shared).sum())
    if not 0 < kept <= MOST_CHOICES or lone > kept or counts[shared].sum() < 0.9 * len(codes):
        return None
    shares = counts[shared] / counts[shared].sum()
    weights = None if np.ptp(shares) == 0 else [rounded(share) for share in shares]
    return {"choices": python_values(found[shared]), "weights": weights}


@np.errstate(over="ignore", invalid="ignore")
def describe_numbers(column: Observed, is_padded: bool = False) -> dict[str, Any]:
    """The keys of a field whose values are like the column's."""
    values, owners = column.values, column.owners()
    if column.type.startswith("complex") or not values.size:
        return {}
    if column.type == "bool":
        share = rounded(values.mean())
        return {"choices": [False, True], "weights": [rounded(1 - share), share]}
    values = widened(values)
    width = column.shape[-1] if column.shape else 0
    has_rows = width > 1 and not (column.counts % width).any()
    rows = values.reshape(-1, width if has_rows else 1)
    found = _row_pattern(rows, owners[:: rows.shape[1]], column.type) if has_rows else None
    if found := found or _order(column, values) or _boxes(column, values, is_padded):
        return found
    finite = np.isfinite(values)
    values, owners = (values, owners) if finite.all() else (values[finite], owners[finite])
    if not values.size:
        return {}
    choices = recurring(values, owners)
    if choices and _cuts_a_tail(values, choices["choices"]):
        choices = None
    if has_rows and _has_unlike_places(rows, choices is not None):
        return _places([place[np.isfinite(place)] for place in rows.T], column.type)
    return choices or describe_range(values, column.type)


def places_differ(rows: np.ndarray) -> np.ndarray:
    """For each place, whether its values are spread clearly otherwise than those of all places."""
    if len(rows) < FEWEST_VALUES:
        return np.zeros(rows.shape[1], bool)
    rows = rows[:: len(rows) // 4096 + 1].astype(np.float64)
    marks = np.sort(rows, None)[np.linspace(0, rows.size - 1, 11).astype(int)]
    below = rows < marks[:, None, None], rows <= marks[:, None, None]
    shares = np.concatenate([each.mean(1) for each in below])
    distances = np.abs(shares - np.median(shares, 1, keepdims=True)).max(0)
    return distances > 0.02 + 2 / np.sqrt(len(rows))


def _row_pattern(rows: np.ndarray, owners: np.ndarray, kind: str) -> dict[str, Any] | None:
    if ((rows == 0) | (rows == 1)).all() and ((rows == 1).sum(1) == 1).all():
        return {"one_hot": True}
    # Such a list is often a shape, whose entries mean nothing apart.
    if kind in types.INTEGERS and rows.shape[1] <= _LONGEST_ROW:
        whole_rows = recurring(rows, owners)
        is_counting = rows.shape[1] > 3 and (np.diff(rows) == 1).all() and not np.ptp(rows[:, 0])
        if whole_rows and len(whole_rows["choices"]) <= _LONGEST_ROW and not is_counting:
            return whole_rows
    return None


def _order(column: Observed, values: np.ndarray) -> dict[str, Any] | None:
    """``positions`` or ``segments``, which are patterns along the last axis."""
    if len(column.shape) == 1:
        sizes = column.counts[column.counts > 0]
    elif len(column.shape) > 1 and column.shape[-1] > 0 and not len(values) % column.shape[-1]:
        sizes = np.full(len(values) // column.shape[-1], column.shape[-1])
    else:
        return None
    starts = np.cumsum(sizes) - sizes
    if len(sizes) < 2 or sizes.max() < 3 or np.ptp(values[starts]) or values[0] % 1:
        return None
    rises = np.delete(np.diff(values.astype(np.float64)), starts[1:] - 1)
    if (rises == 1).all():
        return {"positions": True, "low": int(values[0]) or None}
    are_two = values[0] == 0 and values.max() == 1 and np.isin(rises, (0, 1)).all()
    if are_two and len(column.shape) == 1 and len(sizes) > 8 and rises.sum() > 0.9 * len(sizes):
        return {"segments": True}
    return None


def _boxes(column: Observed, values: np.ndarray, is_padded: bool) -> dict[str, Any] | None:
    is_flat = column.shape == (-1,) and len(np.unique(column.counts[column.counts > 0])) > 1
    if not ((is_flat and not is_padded) or column.shape[-1:] == (4,)) or (column.counts % 4).any():
        return None
    rows = values.reshape(-1, 4)
    first, last = rows[:, :2], rows[:, 2:]
    if len(rows) < 8 or not np.isfinite(rows).all() or (first > last).any():
        return None
    # Four unlike measures may be in order too, but only because their ranges lie apart.
    lie_apart = (first.max(0) < last.min(0)).any()
    if lie_apart or np.mean(first < last) < 0.8 or not np.ptp(rows, 0).all():
        return None
    are_whole = column.type in types.INTEGERS or is_whole(values, column.type)
    lows, tops = (python_values(end(rows.reshape(-1, 2), 0)) * 2 for end in (np.min, np.max))
    highs = [top + 1 for top in tops] if are_whole else tops
    keys: dict[str, Any] = {"boxes": True, "low": lows, "high": highs}
    keys["whole"] = are_whole and column.type in types.FLOATS
    samples = [SortedValues(place, are_whole) for place in rows.T]
    are_sorted_pairs = all(
        map(SortedValues.is_end_of_two, samples, lows, highs, [False, False, True, True])
    )
    if are_sorted_pairs or len(rows) < FEWEST_VALUES:
        return keys
    # The same probabilities, unblurred, keep each quantile of a start below that of its end.
    return keys | {"quantiles": [sample.quantiles(8) for sample in samples]}


def _cuts_a_tail(values: np.ndarray, choices: Sequence[Any]) -> bool:
    """Whether the values that do not recur are the far end of a distribution, which counts."""
    is_lone = ~np.isin(values, np.array(choices, values.dtype))
    if len(values) < 200 or is_lone.mean() <= 0.005:
        return False
    first, last = np.quantile(values[~is_lone].astype(np.float64), [0.1, 0.9])
    return bool(np.mean((values[is_lone] < first) | (values[is_lone] > last)) > 0.75)


def _has_unlike_places(rows: np.ndarray, are_choices: bool) -> bool:
    width = rows.shape[1]
    if width > _MOST_PLACES or not np.isfinite(rows).any(0).all():
        return False
    if len(rows) < FEWEST_VALUES:  # too few to compare, unless two ranges do not even meet
        return len(rows) >= 8 and not are_choices and rows.min(0).max() > rows.max(0).min()
    # Quantiles could give values between the choices, so only other ranges are worth that.
    if are_choices and not (np.ptp(rows.min(0)) or np.ptp(rows.max(0))):
        return False
    return bool(places_differ(rows).sum() > width // 32)


def _places(places: Sequence[np.ndarray], kind: str) -> dict[str, Any]:
    """Lists of ranges if the places are all flat or all bells, and else lists of quantiles."""
    ranges = [describe_range(place, kind) for place in places]
    first, forms = ranges[0], {(*keys, keys.get("whole")) for keys in ranges}
    if len(forms) == 1 and "whole" in first and first.keys().isdisjoint(["quantiles", "zipf"]):
        return {key: [keys[key] for keys in ranges] for key in first} | {"whole": first["whole"]}
    wholes = [kind in types.FLOATS and is_whole(place, kind) for place in places]
    samples = [SortedValues(p, whole or kind in types.INTEGERS) for p, whole in zip(places, wholes)]
    most = max(4, _MOST_QUANTILES // len(places) // 4 * 4)
    pieces = min(max(sample.fewest_pieces() for sample in samples), most)
    quantiles = [blurred(sample.quantiles(pieces)) for sample in samples]
    keys = {"quantiles": quantiles, "whole": wholes if len(set(wholes)) > 1 else wholes[0]}
    if all("whole" in each for each in ranges):  # which a constant float has not
        keys |= {end: [each[end] for each in ranges] for end in ("low", "high")}
    return keys
