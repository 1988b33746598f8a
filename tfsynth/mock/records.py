"""The schema of a sample of records: each field's values and lengths, and the ties between them."""

import itertools
import re
from collections import Counter
from collections.abc import Mapping

import numpy as np

from tfsynth.mock.dependence import with_dependence
from tfsynth.schema import Field, Schema, types
from tfsynth.schema.kinds import KINDS, lengths
from tfsynth.schema.kinds.base import Kind
from tfsynth.schema.kinds.determined import Determined
from tfsynth.schema.kinds.images import Image
from tfsynth.schema.kinds.numbers import Numbers
from tfsynth.schema.kinds.observed import Findings, Keys, Observed
from tfsynth.schema.kinds.padding import find_padding, tie_padding
from tfsynth.schema.kinds.stand_ins import hidden_names
from tfsynth.schema.kinds.tied import Count, Indices
from tfsynth.schema.kinds.unique import Key, TextKey

_SIZE_NAME = re.compile(r"height|width|depth|channel|rows|cols|len|size|dim|frames|^[hwc]$", re.I)


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def describe_records(columns: Mapping[str, Observed], label: str | None, by_class: bool) -> Schema:
    """A schema whose records a parser of these columns would accept, and a model could learn."""
    paddings = find_padding(columns)
    columns = {n: paddings[n].real if n in paddings else column for n, column in columns.items()}
    found = Findings(columns, {name: _describe(column) for name, column in columns.items()}, label)
    tie_padding(paddings, found.keys)
    lengths.relate(found)
    kind: Kind
    # Each step takes only the fields that the earlier ones have left free.
    for kind in (Count(), Indices(), Image()):
        kind.relate(found)
    _pin_stated_sizes(found)
    for kind in (Numbers(), Determined(), Key(), TextKey()):
        kind.relate(found)
    fields = {n: Field.from_dict(found.keys[n] | _meaning(columns[n])) for n in columns}
    return Schema(with_dependence(fields, columns, label if by_class else None))


def _describe(column: Observed) -> Keys:
    values = next((keys for kind in KINDS if (keys := kind.infer(column)) is not None), {})
    return {"type": column.type} | ({} if column.is_padded else lengths.infer(column)) | values


def _meaning(column: Observed) -> Keys:
    names = column.class_names and [str(name) for name in column.class_names]
    if names and not column.keep:
        codes = column.values if column.type in types.INTEGERS else np.zeros(0, int)
        counts = np.bincount(
            codes[(codes >= 0) & (codes < len(names))].astype(int), minlength=len(names)
        )
        names = hidden_names(column.class_names or (), counts)
    return {"unit": column.unit if column.type in types.INTEGERS else None, "class_names": names}


def _pin_stated_sizes(found: Findings) -> None:
    """Fix each array whose size is a product of other fields at a size that was seen."""
    integers = found.stated_sizes()
    named = {name: integers[name] for name in [*filter(_SIZE_NAME.search, integers)][:8]}
    for name, column in found.columns.items():
        keys = found.keys[name]
        if column.type in types.TEXT:
            is_bare = "nbytes" in keys and keys.keys().isdisjoint(["header", "tensor_shape"])
            if is_bare and column.shape in ((), (1,)):
                sizes = np.array([len(value) for value in column.values])
                _pin_product(found, name, "nbytes", sizes, named)
        elif keys.keys().isdisjoint(["steps", "present", "pad", "boxes"]):
            varying = column.varying_lengths()
            if keys.get("length") and varying is not None:
                _pin_product(found, name, "length", varying, named)


def _pin_product(
    found: Findings, name: str, key: str, sizes: np.ndarray, integers: Mapping[str, np.ndarray]
) -> None:
    groups = (group for count in (1, 2, 3) for group in itertools.combinations(integers, count))
    for group in groups:
        product = np.prod([integers[other] for other in group], axis=0)
        if product[0] > 0 and np.array_equal(sizes, sizes[0] // product[0] * product):
            rows = list(zip(*(integers[other].tolist() for other in group)))
            pinned = [found.keys[other].get("choices") or [] for other in group]
            # Another array may have fixed some of these integers already.
            fitting = [r for r in rows if all(p == [v] or len(p) != 1 for p, v in zip(pinned, r))]
            row = Counter(fitting or rows).most_common(1)[0][0]
            size = int(sizes[rows.index(row)])
            found.keys[name] |= {key: (size, size), "multiple": 1, "length_quantiles": None}
            for other, value in zip(group, row):
                found.pin(other, value)
            return
