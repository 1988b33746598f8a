"""Keeps images and raw arrays in agreement with the integers that state their sizes."""

import itertools
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfsynth.mock.observed import Observed
from tfsynth.mock.texts import MOST_PIXELS, image_shapes
from tfsynth.schema import types

_Keys = dict[str, dict[str, Any]]
_SIZE_NAME = re.compile(r"height|width|depth|channel|rows|cols|len|size|dim|frames|^[hwc]$", re.I)
_SIDE_NAMES = re.compile(r"height|rows|^h$", re.I), re.compile(r"width|cols|^w$", re.I)


def tie_sizes(columns: Mapping[str, Observed], keys: _Keys) -> None:
    """Let images vary in size, and fix other arrays whose size is stated at one that was seen."""
    integers = {
        name: column.values.astype(np.int64)
        for name, column in columns.items()
        if column.is_single_integer
        and keys[name].keys().isdisjoint(["count_of", "index_of"])
        and np.ptp(column.values)
    }
    named = {name: integers[name] for name in [*filter(_SIZE_NAME.search, integers)][:8]}
    sides = {
        name: np.array([shape or (0, 0) for shape in image_shapes(column.values.tolist())])
        for name, column in columns.items()
        if "image" in keys[name]
    }
    for name, column in columns.items():
        is_single, own = column.shape in ((), (1,)), keys[name].keys()
        if name in sides:
            _size_image(columns, keys, name, sides, integers)
            for other in (n for n in named if is_single and re.search("channel|depth", n, re.I)):
                _pin(keys, other, keys[name]["image_shape"][2])
        elif column.type in types.TEXT:
            if is_single and "nbytes" in own and own.isdisjoint(["header", "tensor_shape"]):
                sizes = np.array([len(value) for value in column.values])
                _pin_product(keys, name, "nbytes", sizes, named)
        elif keys[name].get("length") and own.isdisjoint(["steps", "present", "pad", "boxes"]):
            lengths = column.varying_lengths()
            if lengths is not None:
                _pin_product(keys, name, "length", lengths, named)


def _size_image(
    columns: Mapping[str, Observed],
    keys: _Keys,
    name: str,
    sides: Mapping[str, np.ndarray],
    integers: Mapping[str, np.ndarray],
) -> None:
    """Replace the commonest size with the fields that state the sides, or with their ranges."""
    own, owners = sides[name], columns[name].owners()
    shape, seen = list(keys[name]["image_shape"]), own[own[:, 0] > 0]
    # Where sizes agree in a way that a schema cannot say, they all stay at the commonest one.
    has_twin = any(other != name and np.array_equal(own, sides[other]) for other in sides)
    is_huge = seen.max(0).prod() > MOST_PIXELS or seen.max() > types.LONGEST_SIDE["jpeg"]
    lists = [other for other, column in columns.items() if _lists_sides(column, own, owners)]
    for other in lists:
        _pin(keys, other, shape[: columns[other].shape[0]])
    for axis in (0, 1):
        stating = [n for n in integers if np.mean(integers[n][owners] == own[:, axis]) > 0.9]
        stating = [n for n in stating if not _SIDE_NAMES[1 - axis].search(n)] or stating
        is_valid = (
            len(stating) == 1 and np.isin(integers[stating[0]], range(1, seen.max() + 1)).all()
        )
        if is_valid and not (lists or is_huge):
            shape[axis] = stating[0]
        elif stating or has_twin or lists or is_huge:
            for other in stating:
                _pin(keys, other, shape[axis])
        else:
            # Sides are drawn uniformly, so one giant would make most of the mock's images large.
            most = min(seen[:, axis].max(), 2 * np.quantile(seen[:, axis], 0.95))
            shape[axis] = int(seen[:, axis].min()), int(most)
    keys[name]["image_shape"] = shape


def _lists_sides(column: Observed, sides: np.ndarray, owners: np.ndarray) -> bool:
    """Whether the column is ``[height, width]``, perhaps with the channels, of these images."""
    is_list = column.type in types.INTEGERS and column.shape in ((2,), (3,))
    if not is_list or np.ptp(column.counts):
        return False
    rows = column.values.reshape(len(column.counts), -1)
    return bool(np.mean(rows[owners, :2] == sides) > 0.9)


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
            keys[name] |= {key: (size, size), "multiple": 1, "length_quantiles": None}
            for other, value in zip(group, row):
                _pin(keys, other, value)
            return


def _pin(keys: _Keys, name: str, value: int | list[int]) -> None:
    keys[name] = {"type": keys[name]["type"], "shape": keys[name]["shape"], "choices": [value]}
