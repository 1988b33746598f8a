"""How fields of any type and shape become the flat lists that formats store."""

from dataclasses import replace

import numpy as np

from tfsynth.columns.block import Block, Column
from tfsynth.columns.field import Fields, StoredField
from tfsynth.formats.buffers import Spans
from tfsynth.formats.encodings import encoding_of
from tfsynth.formats.fields import Lists


def flatten(fields: Fields, block: Block) -> dict[str, Lists]:
    """The lists that store a block, by key."""
    lists = {}
    for name, field in fields.items():
        column = block[name]
        if field.filled:
            lists[field.key], lists[field.extra_keys[0]] = _filled(name, column)
            continue
        lists[field.key] = _stored(name, field, column)
        if field.has_indices and column.indices is not None:
            for key, places in zip(field.extra_keys, column.indices.T):
                lists[key] = Lists(np.ascontiguousarray(places), column.counts())
            continue
        for level, key in enumerate(field.extra_keys, start=1):
            lists[key] = Lists(np.diff(column.splits[level]), column.counts(0, level))
    return lists


def _stored(name: str, field: StoredField, column: Column) -> Lists:
    if not field.feature_list:
        return encoding_of(field).store(name, field, column)
    steps = encoding_of(field).store(name, field.step(), Column(column.values, column.splits[1:]))
    return replace(steps, steps=np.diff(column.splits[0]))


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
