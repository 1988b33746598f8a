"""The schema of a sample of records: each field's values and lengths, and the ties between them."""

import itertools
import re
from collections import Counter
from collections.abc import Mapping

import numpy as np

from tfsynth.schema import Schema, types
from tfsynth.schema.kinds import KINDS, lengths
from tfsynth.schema.kinds.observed import Findings, Keys, Observed
from tfsynth.schema.kinds.padding import find_padding, tie_padding

_SIZE_NAME = re.compile(r"height|width|depth|channel|rows|cols|len|size|dim|frames|^[hwc]$", re.I)


@np.errstate(over="ignore", invalid="ignore")
def describe_records(columns: Mapping[str, Observed]) -> Schema:
    """A schema whose records a parser of these columns would accept."""
    paddings = find_padding(columns)
    columns = {n: paddings[n].real if n in paddings else column for n, column in columns.items()}
    found = Findings(columns, {name: _describe(column) for name, column in columns.items()})
    tie_padding(paddings, found.keys)
    lengths.relate(found)
    # Images come last, since they take what is left for the integers that state their sizes.
    for kind in sorted(KINDS, key=lambda kind: "image" in kind.keys):
        kind.relate(found)
    _pin_stated_sizes(found)
    return Schema(found.keys)


def _describe(column: Observed) -> Keys:
    values = next((keys for kind in KINDS if (keys := kind.infer(column)) is not None), {})
    return {"type": column.type} | ({} if column.is_padded else lengths.infer(column)) | values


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
