"""The schema of a sample of records: each field's values and lengths, and the ties between them."""

import itertools
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfsynth.mock.numbers import describe_numbers, describe_range, rounded
from tfsynth.mock.observed import Observed
from tfsynth.mock.texts import describe_texts, image_shapes
from tfsynth.schema import Field, Schema, types

_Keys = dict[str, dict[str, Any]]
_ENDS = {"min": "max", "start": "end", "begin": "end", "x1": "x2", "y1": "y2"}
_SIZE_NAME = re.compile(r"height|width|depth|channel|rows|cols|len|size|dim|frames|^[hwc]$", re.I)


def describe_records(columns: Mapping[str, Observed], keep_types: bool = False) -> Schema:
    """A schema whose records a parser of these columns would accept."""
    keys: _Keys = {}
    for name, column in columns.items():
        is_text = column.type in types.TEXT
        values = describe_texts(column, keep_types) if is_text else describe_numbers(column)
        keys[name] = {"type": column.type} | _lengths(column) | values
    _tie_lengths(columns, keys)
    _pin_sizes(columns, keys)
    _order_ends(columns, keys)
    return Schema({name: Field.from_dict(keys[name]) for name in columns})


def _lengths(column: Observed) -> dict[str, Any]:
    shape = list(column.shape)
    open_axes = [axis for axis, size in enumerate(shape) if size < 0]
    if not open_axes:
        return {"shape": shape}
    has_steps = open_axes[:2] == [0, 1]
    for axis, sizes in list(zip(open_axes, column.lengths))[1 + has_steps :]:
        shape[axis] = int(sizes.max(initial=0))
    keys: dict[str, Any] = {}
    sizes = column.lengths[has_steps]
    if has_steps:
        # An empty feature list suits every parser and a missing one does not, so none is absent.
        keys["steps"], shape = _span(column.lengths[0]), shape[1:]
    elif open_axes[0] == 0 and not sizes.all():
        keys["present"], sizes = _share(sizes), sizes[sizes > 0]
    if shape == [-1] and keys and (sizes == 1).all():
        return keys
    multiple = int(np.gcd.reduce(sizes)) if len(set(sizes.tolist())) > 1 else 1
    return keys | {"shape": shape, "length": _span(sizes), "multiple": multiple}


def _span(sizes: np.ndarray) -> tuple[int, int]:
    return (int(sizes.min()), int(sizes.max())) if sizes.size else (1, 1)


def _share(sizes: np.ndarray) -> float:
    return min(rounded(np.count_nonzero(sizes) / len(sizes)), 0.9999)


def _outer_lengths(column: Observed) -> np.ndarray | None:
    """Each record's number of steps or items, if that varies."""
    if not column.lengths or not len(column.counts):
        return None
    lengths = column.lengths[0].reshape(len(column.counts), -1)
    return lengths[:, 0] if lengths.size and np.ptp(lengths) else None


def _tie_lengths(columns: Mapping[str, Observed], keys: _Keys) -> None:
    varying = {n: sizes for n in columns if (sizes := _outer_lengths(columns[n])) is not None}
    leaders: list[str] = []

    def precedence(name: str) -> tuple[Any, ...]:
        sizes = varying[name]
        return -np.count_nonzero(sizes), "steps" not in keys[name], sizes.sum()

    for name in sorted(varying, key=precedence):
        for leader in leaders:
            if _follow(keys[name], varying[name], leader, varying[leader]):
                break
        else:
            leaders.append(name)
    for name, column in columns.items():
        for other, sizes in varying.items() if column.is_single_integer else ():
            if np.array_equal(column.values, sizes):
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
    return True


def _pin_sizes(columns: Mapping[str, Observed], keys: _Keys) -> None:
    """Where integers state the size of an image or array, fix both at one size that was seen."""
    integers = {
        name: column.values.astype(np.int64)
        for name, column in columns.items()
        if column.is_single_integer and "count_of" not in keys[name] and np.ptp(column.values)
    }
    named = [name for name in integers if _SIZE_NAME.search(name)][:8]
    for name, column in columns.items() if integers else ():
        if column.type in types.TEXT and column.shape not in ((), (1,)):
            continue
        if "image" in keys[name]:
            sides = np.array([shape or (0, 0) for shape in image_shapes(column.values.tolist())])
            for axis, other in itertools.product((0, 1), integers):
                if np.mean(integers[other] == sides[:, axis]) > 0.9:
                    _pin(keys, other, keys[name]["image_shape"][axis])
            for other in (n for n in named if re.search("channel|depth", n, re.I)):
                _pin(keys, other, keys[name]["image_shape"][2])
        elif "nbytes" in keys[name] and "header" not in keys[name]:
            sizes = np.array([len(value) for value in column.values])
            _pin_product(keys, name, "nbytes", sizes, {n: integers[n] for n in named})
        elif keys[name].get("length") and keys[name].keys().isdisjoint(["steps", "present"]):
            lengths = _outer_lengths(column)
            if lengths is not None:
                _pin_product(keys, name, "length", lengths, {n: integers[n] for n in named})


def _pin_product(
    keys: _Keys, name: str, key: str, sizes: np.ndarray, integers: Mapping[str, np.ndarray]
) -> None:
    groups = (group for count in (1, 2, 3) for group in itertools.combinations(integers, count))
    for group in groups:
        product = np.prod([integers[other] for other in group], axis=0)
        if product[0] > 0 and np.array_equal(sizes, sizes[0] // product[0] * product):
            rows = list(zip(*(integers[other].tolist() for other in group)))
            pinned = [keys[other].get("choices") or [] for other in group]
            # Another array may have fixed some of these integers already.
            fitting = [r for r in rows if all(p == [v] or len(p) != 1 for p, v in zip(pinned, r))]
            row = Counter(fitting or rows).most_common(1)[0][0]
            size = int(sizes[rows.index(row)])
            keys[name] |= {key: (size, size), "multiple": 1}
            for other, value in zip(group, row):
                _pin(keys, other, value)
            return


def _pin(keys: _Keys, name: str, value: int) -> None:
    keys[name] = {"type": keys[name]["type"], "shape": keys[name]["shape"], "choices": [value]}


def _order_ends(columns: Mapping[str, Observed], keys: _Keys) -> None:
    """Keep ``xmax`` above ``xmin``, and the like, where the sample always has it so."""
    for (name, first), (low, high) in itertools.product(columns.items(), _ENDS.items()):
        other = high.join(name.rsplit(low, 1))
        last = columns.get(other)
        if last is None or other == name or first.type != last.type or not first.values.size:
            continue
        plain = all(keys[n].keys().isdisjoint(["one_hot", "count_of"]) for n in (name, other))
        alike = first.shape == last.shape and np.array_equal(first.counts, last.counts)
        if not (
            plain and alike and first.type in types.NUMBERS and _same_lengths(keys, name, other)
        ):
            continue
        values = last.values.astype(np.float32) if "float16" in last.type else last.values
        if np.isfinite(values).all() and (first.values <= last.values).all() and np.ptp(values):
            dropped = dict.fromkeys(["choices", "weights", "mean", "std"])
            keys[other] |= dropped | describe_range(values, last.type, False) | {"at_least": name}


def _same_lengths(keys: _Keys, *names: str) -> bool:
    """Whether the mock will give these fields equally many values in each record."""
    if any("steps" in keys[name] for name in names):
        return False
    if not any(keys[name].get("length") or keys[name].get("length_of") for name in names):
        return not any("present" in keys[name] for name in names)
    return len({keys[name].get("length_of") or name for name in names}) == 1
