"""The schema of a sample of records: each field's values and lengths, and the ties between them."""

import itertools
import re
from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from tfsynth.mock.distributions import (
    FEWEST_VALUES,
    SortedValues,
    describe_lengths,
    describe_range,
    rounded,
    widened,
)
from tfsynth.mock.numbers import describe_numbers
from tfsynth.mock.observed import Observed
from tfsynth.mock.padding import Padding, find_padding, tie_padding
from tfsynth.mock.sizes import tie_sizes
from tfsynth.mock.texts import describe_texts
from tfsynth.schema import Field, Schema, types
from tfsynth.schema.checks import PATTERNS, PER_PLACE

_PATTERNS = (*PATTERNS, "boxes")
_Keys = dict[str, dict[str, Any]]
_VALUES = ("choices", "weights", "zipf", *PER_PLACE)
_ENDS = {"min": "max", "start": "end", "begin": "end", "x1": "x2", "y1": "y2"}


def describe_records(columns: Mapping[str, Observed], keep_types: bool = False) -> Schema:
    """A schema whose records a parser of these columns would accept."""
    keys: _Keys = {}
    paddings = find_padding(columns)
    columns = {n: paddings[n].real if n in paddings else column for n, column in columns.items()}
    for name, column in columns.items():
        if column.type in types.TEXT:
            values = describe_texts(column, keep_types)
        else:
            values = describe_numbers(column, name in paddings)
        keys[name] = {"type": column.type} | ({} if name in paddings else _lengths(column)) | values
    tie_padding(paddings, keys)
    _tie_lengths(columns, keys, paddings)
    _tie_indices(columns, keys, paddings)
    tie_sizes(columns, keys)
    _order_ends(columns, keys)
    return Schema({name: Field.from_dict(keys[name]) for name in columns})


def _lengths(column: Observed) -> dict[str, Any]:
    shape = list(column.shape)
    open_axes = [axis for axis, size in enumerate(shape) if size < 0]
    if not open_axes:
        return {"shape": shape}
    has_steps = open_axes[:2] == [0, 1]
    varying = 1 if has_steps else 0  # among the open axes; those after it get their greatest size
    for axis, sizes in list(zip(open_axes, column.lengths))[varying + 1 :]:
        shape[axis] = int(sizes.max(initial=0))
    keys: dict[str, Any] = {}
    sizes = column.lengths[varying]
    if has_steps:
        # An empty feature list suits every parser and a missing one does not, so none is absent.
        keys["steps"], shape = _span(column.lengths[0]), shape[1:]
    elif open_axes[0] == 0 and not sizes.all():
        keys["present"], sizes = _share(sizes), sizes[sizes > 0]
    if shape == [-1] and keys and (sizes == 1).all():
        return keys
    multiple = int(np.gcd.reduce(sizes)) if len(set(sizes.tolist())) > 1 else 1
    keys |= {"shape": shape, "length": _span(sizes), "multiple": multiple}
    return keys | describe_lengths(sizes)


def _span(sizes: np.ndarray) -> tuple[int, int]:
    return (int(sizes.min()), int(sizes.max())) if sizes.size else (1, 1)


def _share(sizes: np.ndarray) -> float:
    return min(rounded(np.count_nonzero(sizes) / len(sizes)), 0.9999)


def _tie_lengths(columns: Mapping[str, Observed], keys: _Keys, padded: Container[str]) -> None:
    varying = {n: sizes for n in columns if (sizes := columns[n].varying_lengths()) is not None}
    leaders: list[str] = []

    def precedence(name: str) -> tuple[Any, ...]:
        sizes = varying[name]
        return -np.count_nonzero(sizes), "steps" not in keys[name], sizes.sum()

    for name in sorted((name for name in varying if name not in padded), key=precedence):
        for leader in leaders:
            if _follow(keys[name], varying[name], leader, varying[leader]):
                break
        else:
            leaders.append(name)
    for name, column in columns.items():
        for other, sizes in varying.items():
            if column.is_single_integer and np.array_equal(column.values, sizes):
                keys[name] = {"type": column.type, "shape": column.shape, "count_of": other}
                break


def _follow(keys: dict[str, Any], sizes: np.ndarray, leader: str, leading: np.ndarray) -> bool:
    """Tie a field to a leader if its lengths, wherever it is present, are a multiple of those."""
    if "steps" in keys:
        if tied := np.array_equal(sizes, leading):
            keys["steps"] = leader
        return tied
    held = sizes > 0
    multiple = int(sizes[held][0] // max(leading[held][0], 1))
    if not np.array_equal(sizes[held], multiple * leading[held]):
        return False
    # Two optional values may well agree by chance wherever the rarer one is present.
    if not np.array_equal(held, leading > 0) and not np.ptp(sizes[held]):
        return False
    shape = keys.get("shape", [-1])
    keys |= {"shape": shape, "length": None, "length_of": leader, "multiple": multiple}
    keys.pop("length_quantiles", None)
    return True


def _tie_indices(
    columns: Mapping[str, Observed], keys: _Keys, paddings: Mapping[str, Padding]
) -> None:
    """Keep the places that a field names, such as those of masked tokens, off the padding."""
    for (name, column), other in itertools.product(columns.items(), paddings):
        padding, values = paddings[other], column.values
        is_named = column.type in types.INTEGERS and re.search("position|index|indices", name, re.I)
        is_free = values.size and keys[name].keys().isdisjoint(_PATTERNS)
        if not (is_named and is_free and "length" in keys[other]) or padding.left:
            continue
        low, lengths = min(int(values.min()), 1), padding.lengths[column.owners()]
        shares = (values - low + 0.5) / np.maximum(lengths - low, 1)
        is_even = low >= 0 and (values < lengths).all() and abs(shares.mean() - 0.5) < 0.03
        if is_even and name != other and values.max() >= lengths.min():
            keys[name] |= dict.fromkeys(_VALUES) | {"index_of": other, "low": low}


def _order_ends(columns: Mapping[str, Observed], keys: _Keys) -> None:
    """Keep ``xmax`` above ``xmin``, and the like, where the sample always has it so."""
    for (name, first), (low, high) in itertools.product(columns.items(), _ENDS.items()):
        other = high.join(name.rsplit(low, 1))
        last, kind = columns.get(other), first.type
        if last is None or other == name or last.type != kind or not first.values.size:
            continue
        free = all(keys[n].keys().isdisjoint(_PATTERNS) for n in (name, other))
        alike = first.shape == last.shape and np.array_equal(first.counts, last.counts)
        if not (free and alike and kind in types.NUMBERS and _same_lengths(keys, name, other)):
            continue
        starts, ends = widened(first.values), widened(last.values)
        if np.isfinite([starts, ends]).all() and (starts <= ends).all() and np.ptp(ends):
            # Only with quantiles on both sides do the ends keep their distribution.
            if np.ptp(starts) and keys[name].keys() & {"mean", "zipf"}:
                keys[name] |= dict.fromkeys(_VALUES)
                keys[name] |= describe_range(starts, kind, only_quantiles=True)
            described = describe_range(ends, kind, only_quantiles=True)
            if len(ends) >= FEWEST_VALUES and "quantiles" not in described:
                are_whole = kind in types.INTEGERS or described["whole"]
                described["quantiles"] = SortedValues(ends, are_whole).quantiles(4)
            keys[other] |= dict.fromkeys(_VALUES) | described | {"at_least": name}


def _same_lengths(keys: _Keys, *names: str) -> bool:
    """Whether the mock will give these fields equally many values in each record."""
    if any("steps" in keys[name] for name in names):
        return False
    if not any(keys[name].get("length") or keys[name].get("length_of") for name in names):
        return not any("present" in keys[name] for name in names)
    return len({keys[name].get("length_of") or name for name in names}) == 1
