"""How a field of any type and shape becomes the flat lists that formats store."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfsynth.columns.block import Block, Column
from tfsynth.columns.field import Fields, StoredField
from tfsynth.formats import images
from tfsynth.formats.buffers import Counts, Spans, as_bytes
from tfsynth.schema.types import TEXT

ENCODINGS = ("raw", "jpeg", "png")
NO_KIND = np.empty(0, "V1")  # the values of a list that is empty and has no type


@dataclass(frozen=True)
class Lists:
    """A list of values per record or, with ``steps`` per record, per step."""

    values: Any  # a flat array, or Spans for byte strings
    counts: Counts
    steps: np.ndarray | None = None
    type: str | None = None  # in the file, where small integers are held in a narrower one

    @property
    def kind(self) -> str | None:
        if isinstance(self.values, Spans):
            return "bytes"
        return None if self.values is NO_KIND else self.type or self.values.dtype.name

    def each_count(self, records: int) -> np.ndarray:
        return np.full(records, self.counts) if isinstance(self.counts, int) else self.counts

    def per_record(self, records: int) -> np.ndarray:
        """How many values, or steps, each record has."""
        return self.each_count(records) if self.steps is None else self.steps


def flatten(fields: Fields, block: Block) -> dict[str, Lists]:
    """The lists that store a block, by key."""
    lists = {}
    for name, field in fields.items():
        column = block[name]
        if field.filled:
            lists[field.key], lists[field.extra_keys[0]] = _filled(name, column)
            continue
        lists[field.key] = _flatten(name, field, column)
        if field.has_indices and column.indices is not None:
            for key, places in zip(field.extra_keys, column.indices.T):
                lists[key] = Lists(np.ascontiguousarray(places), column.counts())
            continue
        for level, key in enumerate(field.extra_keys, start=1):
            lists[key] = Lists(np.diff(column.splits[level]), column.counts(0, level))
    return lists


def _filled(name: str, column: Column) -> tuple[Lists, Lists]:
    counts = column.counts()
    if counts.max() > 1:
        raise ValueError(
            f"Field {name!r} is a list of strings in a later record, and this format allows one "
            "string per field. Pass a schema= of the other fields, or use another format."
        )
    strings = np.full(len(counts), b"", object)
    strings[counts > 0] = column.values
    return Lists(Spans.of(strings.tolist()), 1), Lists(counts, 1)


def _flatten(name: str, field: StoredField, column: Column) -> Lists:
    if field.encoding in images.KINDS:
        return Lists(Spans.of(images.encode(name, column, field.encoding)), 1)
    counts: Counts = math.prod(column.values.shape[1:])
    steps = np.diff(column.splits[0]) if field.feature_list else None
    if len(column.splits) > field.feature_list:
        counts = counts * column.counts(field.feature_list)
    values = column.values.reshape(-1)
    if field.type in TEXT:
        return Lists(Spans.of(values.tolist()), counts, steps)
    if field.encoding == "raw":
        rows = len(column) if steps is None else int(steps.sum())
        lengths = np.zeros(rows, np.int64) + counts * values.itemsize
        return Lists(Spans.consecutive(as_bytes(values), lengths), 1, steps)
    stored = np.dtype(field.encoding)
    if stored.kind == "f":
        return Lists(values.astype(stored, copy=False), counts, steps)
    if values.size and not np.can_cast(values.dtype, stored):
        for extreme in (int(values.min()), int(values.max())):
            if not np.iinfo(stored).min <= extreme <= np.iinfo(stored).max:
                raise ValueError(
                    f"Field {name!r} holds {extreme:,}, and this format stores it as {stored}. "
                    f"Pass encoding={{{name!r}: 'raw'}} to store its bytes instead."
                )
    return Lists(values, counts, steps)
