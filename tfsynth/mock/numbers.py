"""What a sample of numbers is like: a small set of values, or a range."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfsynth.mock.observed import Observed
from tfsynth.schema import types

MOST_CHOICES = 128
_LONGEST_ROW = 8


def recurring(values: Sequence[Any] | np.ndarray, owners: np.ndarray) -> dict[str, Any] | None:
    """``choices`` and ``weights``, if the values are a small set that recurs; else None.

    A value that only one record holds is never among the choices, however often it holds it.
    """
    axis = 0 if np.ndim(values) > 1 else None
    # A glance at the start spares most continuous data a sort of the whole sample.
    if len(np.unique(values[:4096], axis=axis)) > 2 * MOST_CHOICES:
        return None
    found, first, codes, counts = np.unique(values, True, True, True, axis=axis)
    codes = codes.ravel()
    shared = np.bincount(codes, owners != owners[first][codes], len(found)) > 0
    kept, lone = int(shared.sum()), int((~shared).sum())
    if not 0 < kept <= MOST_CHOICES or lone > kept or counts[shared].sum() < 0.9 * len(codes):
        return None
    shares = counts[shared] / counts[shared].sum()
    weights = None if np.ptp(shares) == 0 else [rounded(share) for share in shares]
    return {"choices": _plain(found[shared]), "weights": weights}


def describe_numbers(column: Observed) -> dict[str, Any]:
    """The keys of a field whose values are like the column's."""
    values, owners = column.values, column.owners()
    if column.type.startswith("complex") or not values.size:
        return {}
    if column.type == "bool":
        share = rounded(values.mean())
        return {"choices": [False, True], "weights": [rounded(1 - share), share]}
    width = column.shape[-1] if column.shape else 0
    if width > 1 and not (column.counts % width).any():
        rows = values.reshape(-1, width)
        if ((rows == 0) | (rows == 1)).all() and ((rows == 1).sum(1) == 1).all():
            return {"one_hot": True}
        # Such a list is often a shape, whose entries mean nothing apart.
        if column.type in types.INTEGERS and width <= _LONGEST_ROW:
            whole_rows = recurring(rows, owners[::width])
            if whole_rows and len(whole_rows["choices"]) <= _LONGEST_ROW:
                return whole_rows
    if column.type in types.FLOATS:
        values = values.astype(np.float32) if values.itemsize < 4 else values
        finite = np.isfinite(values)
        values, owners = (values, owners) if finite.all() else (values[finite], owners[finite])
    return (recurring(values, owners) or describe_range(values, column.type)) if values.size else {}


def describe_range(values: np.ndarray, kind: str, bell: bool = True) -> dict[str, Any]:
    """``low`` and ``high``, with ``mean`` and ``std`` if the values gather round their middle."""
    low, high = _plain(np.array([values.min(), values.max()]))
    whole = kind in types.FLOATS and _is_whole(values, kind)
    keys: dict[str, Any] = {"low": low, "high": high, "whole": whole}
    if whole or kind in types.INTEGERS:
        keys["high"] = high + 1
    elif low == high:  # one record's value, which is not ours to copy
        return {"low": min(0, 2 * low), "high": max(0, 2 * low)} if abs(low) < 3e4 else {}
    if bell and len(values) >= 30 and 0 < high - low < 2**32:
        some = values[:: len(values) // 65_536 + 1].astype(np.float64)
        mean, std = some.mean(), some.std()
        if low <= mean - 2 * std and mean + 2 * std <= high and std < (high - low) / 4.2:
            keys |= {"mean": min(max(round(mean, _digits(std)), low), high), "std": rounded(std)}
    return keys


def rounded(value: float) -> float:
    """To four significant digits, which is more than a sample can tell."""
    return float(f"{value:.4g}")


def _digits(scale: float) -> int:
    return 3 - int(np.floor(np.log10(scale))) if scale else 0


def _is_whole(values: np.ndarray, kind: str) -> bool:
    small = np.abs(values).max() < types.whole_limit(kind) - 1
    return bool(small and (values == np.floor(values)).all())


def _plain(values: np.ndarray) -> list[Any]:
    """Python values. A float32 becomes the shortest decimal that rounds back to it."""
    if values.dtype != np.float32:
        return values.tolist()
    greatest = types.limits("float32")[1]
    return [min(max(float(str(value)), -greatest), greatest) for value in values]
