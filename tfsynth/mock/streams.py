"""A bounded sample of a Dataset, a Sequence or arrays."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfsynth.adapters import adapt
from tfsynth.adapters.payloads import are_examples
from tfsynth.adapters.structure import batch_length
from tfsynth.columns.block import Column
from tfsynth.columns.sparse import is_lists
from tfsynth.columns.values import values_of
from tfsynth.mock.likeness import Likeness
from tfsynth.mock.records import describe_records
from tfsynth.schema.kinds.distributions import widened
from tfsynth.schema.kinds.observed import Observed
from tfsynth.schema.kinds.text import is_text
from tfsynth.schema.structure import name_parts
from tfsynth.sources.info import info_of
from tfsynth.stored.batches import densified

SAMPLE_RECORDS = 1000
_SAMPLE_BYTES = 32 << 20


def sample_bytes(records: int) -> int:
    """The most that a sample may hold. Whoever asks for more records gets more bytes too."""
    return _SAMPLE_BYTES * max(records, SAMPLE_RECORDS) // SAMPLE_RECORDS


def data_likeness(data: Any, records: int, batched: bool | None) -> Likeness:
    """Describes the first ``records`` records, or fewer if they are large."""
    parts: dict[str, list[Observed]] = {}
    layout, count, held = None, 0, 0
    for batch in adapt(data, "thing", batched).head(records):
        layout, leaves = name_parts(batch)
        for name, leaf in leaves.items():
            parts.setdefault(name, []).append(observed_leaf(name, leaf))
            held += observed_bytes(parts[name][-1])
        count += batch_length(batch)
        if held >= sample_bytes(records):
            break
    if not count:
        raise ValueError("There are no records to imitate: the data is empty.")
    columns = {name: retyped(_joined(columns)) for name, columns in parts.items()}
    lone = columns["x"] if layout == "x" else None
    if (
        lone
        and lone.values.dtype == object
        and not lone.shape
        and are_examples(lone.values.tolist())
    ):
        raise ValueError(
            "This data holds serialized Examples. Pass the path of their file, or parse them first."
        )
    return Likeness(describe_records(columns), layout, payload=info_of(data).payload)


def observed(kind: str, column: Column) -> Observed:
    """The values of a column of this type."""
    inner = column.values.shape[1:]
    counts = column.counts() if column.splits else np.ones(len(column), int)
    lengths = tuple(map(np.diff, column.splits))
    values = widened(column.values.ravel())
    return Observed(
        kind, (*[-1] * len(lengths), *inner), values, counts * math.prod(inner), lengths
    )


def observed_leaf(name: str, leaf: Any) -> Observed:
    """One field of a batch."""
    values = values_of(name, leaf)
    column = values.column
    if not is_lists(column) if column.indices is not None else False:
        column = densified(column, values.dense_shape or ())
    return observed("bytes" if column.values.dtype == object else values.field.type, column)


def observed_bytes(column: Observed) -> int:
    """Roughly the memory that the values take."""
    return column.values.nbytes + (sum(map(len, column.values)) if column.type == "bytes" else 0)


def retyped(column: Observed) -> Observed:
    """Bytes that are all readable, as text."""
    is_readable = column.type == "bytes" and all(map(is_text, column.values))
    return dataclasses.replace(column, type="string") if is_readable else column


def _joined(parts: Sequence[Observed]) -> Observed:
    """Several batches as one. A dimension that differs between them gets its greatest size."""
    shape = tuple(max(sizes) for sizes in zip(*(part.shape for part in parts)))
    lengths = tuple(map(np.concatenate, zip(*(part.lengths for part in parts))))
    values = np.concatenate([part.values for part in parts])
    counts = np.concatenate([part.counts for part in parts])
    return Observed(parts[0].type, shape, values, counts, lengths)
