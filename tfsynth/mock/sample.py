"""A bounded sample of any data, spread over all of it where it can seek."""

import dataclasses
import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from tfsynth.adapters import adapt
from tfsynth.adapters.arrays import ArrayAdapter
from tfsynth.adapters.payloads import are_examples
from tfsynth.adapters.structure import batch_length
from tfsynth.columns.block import Block, Column, block_length, join_blocks, take_block
from tfsynth.columns.field import StoredField
from tfsynth.columns.sparse import is_lists
from tfsynth.columns.values import values_of
from tfsynth.files.reader.spread import spread
from tfsynth.formats.layout import Layout
from tfsynth.schema import types
from tfsynth.schema.kinds.distributions import widened
from tfsynth.schema.kinds.observed import Observed
from tfsynth.schema.kinds.stand_ins import is_text
from tfsynth.schema.structure import arrange, name_parts
from tfsynth.sources import Source
from tfsynth.sources.info import info_of
from tfsynth.sources.source import source_of
from tfsynth.stored.batches import densified

SAMPLE_RECORDS = 10_000
_SAMPLE_BYTES = 32 << 20
# A record of many numbers says more than a row does, so a tenth as many of those are enough.
_SAMPLE_VALUES = 1 << 20
_GLANCE = 16

Columns = dict[str, Observed]


@dataclass(frozen=True)
class Sample:
    """``layout`` is the structure of a record with names for leaves, or None for a table's."""

    columns: Columns
    layout: Any = None
    payload: str | None = None
    total: int | None = None  # the number of records that it was taken from, if that is known
    stored_names: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def calling(self, wanted: Container[Any]) -> "Sample":
        """With the stored name for each field that is wanted by it, such as a label for "y"."""
        names = {name: name for name in self.columns}
        for name, stored in self.stored_names.items():
            if name in names and stored in wanted and stored not in names:
                names[name] = stored
        columns = {names[name]: column for name, column in self.columns.items()}
        return dataclasses.replace(self, columns=columns, layout=arrange(self.layout, names))

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())).counts) if self.columns else 0


def fitting(records: int, nbytes: float, values: float) -> int:
    """How many of the ``records`` that are asked for a sample may hold, if each is this large."""
    scale = max(records / SAMPLE_RECORDS, 1)
    by_values = max(_SAMPLE_VALUES / max(values, 1), SAMPLE_RECORDS / 10)
    return max(1, min(records, int(scale * min(_SAMPLE_BYTES / max(nbytes, 1), by_values))))


def after_a_glance(take: Callable[[int], Sample], records: int) -> Sample:
    """``take(count)`` for as many records as fit, judged by a few."""
    glance = take(min(records, _GLANCE))
    count = _fitting_like(glance.columns, records) if len(glance) == _GLANCE else 0
    return take(count) if count > len(glance) else glance


def of_block(layout: Layout, block: Block) -> Sample:
    """Records by the names that they have in a batch."""
    structure, names = name_parts(layout.structure)
    columns = {name: observed(layout.fields[own], block[own]) for name, own in names.items()}
    return Sample(columns, structure, stored_names=names)


def observed(field: StoredField, column: Column) -> Observed:
    """The values of a column. A sparse one is made dense, unless it only holds lists."""
    if column.indices is not None and not is_lists(column):
        column = densified(column, field.dense_shape or ())
    inner, lengths = column.values.shape[1:], tuple(map(np.diff, column.splits))
    counts = (column.counts() if column.splits else np.ones(len(column), int)) * math.prod(inner)
    shape, values = (*[-1] * len(lengths), *inner), widened(column.values.ravel())
    meaning: Any = {"unit": field.unit, "class_names": field.class_names}
    return Observed(field.type, shape, values, counts, lengths, **meaning)


def retyped(sample: Sample) -> Sample:
    """With bytes that are all readable as text. TensorFlow does not tell the two apart."""
    columns = {
        name: dataclasses.replace(column, type="string")
        for name, column in sample.columns.items()
        if column.type == "bytes" and all(map(is_text, column.values))
    }
    return dataclasses.replace(sample, columns=sample.columns | columns)


def data_sample(data: Any, records: int, batched: bool | None) -> Sample:
    """Of a source, a Dataset, a Sequence, arrays or an iterable."""
    adapter = adapt(data, "thing", batched)
    if source := source_of(data):
        sample = after_a_glance(lambda count: _source_sample(source, count), records)
    elif some := getattr(data, "spread_sample", None):
        sample = after_a_glance(lambda count: _of_batches(some(count), math.inf), records)
    elif isinstance(data, keras.utils.Sequence) and adapter.num_batches and batched is not False:
        sample = _sequence_sample(data, adapter.num_batches, records)
    elif isinstance(adapter, ArrayAdapter):
        blocks = adapter.blocks()
        sample = after_a_glance(lambda count: _blocks_sample(blocks, count), records)
    else:
        sample = _of_batches(adapter.head(records), records)
    if not len(sample):
        raise ValueError("There are no records to imitate: the data is empty.")
    info, columns = info_of(data), {}
    for name, column in sample.columns.items():
        columns[name] = dataclasses.replace(
            column,
            type="bytes" if column.type in types.TEXT else column.type,
            unit=info.units.get(name, column.unit),
            class_names=info.classes.get(name, column.class_names),
        )
    lone = columns["x"] if sample.layout == "x" else None
    if lone and lone.type == "bytes" and not lone.shape and are_examples(lone.values.tolist()):
        raise ValueError(
            "This data holds serialized Examples. Pass the path of their file, or parse them first."
        )
    return retyped(Sample(columns, sample.layout, info.payload, sample.total, info.stored_names))


def _source_sample(source: Source, count: int) -> Sample:
    rows = spread(source.size or count, count)
    batch = source.record_kernel.as_numpy(source.epoch, rows)
    return dataclasses.replace(_of_batches([batch], count), total=source.size)


def _sequence_sample(sequence: Any, batches: int, records: int) -> Sample:
    def taken(numbers: Iterable[int]) -> Iterable[Any]:
        return adapt((sequence[int(number)] for number in numbers), "thing").batches()

    first = _of_batches(taken([0]), records)
    wanted = -(-_fitting_like(first.columns, records) // max(len(first), 1))
    return _of_batches(taken(spread(batches, wanted)), math.inf)


def _blocks_sample(blocks: Any, count: int) -> Sample:
    rows, parts, start = spread(blocks.records, count), [], 0
    for block in blocks.read(0, None):  # which are views of the arrays
        stop = start + block_length(block)
        parts.append(take_block(block, rows[(start <= rows) & (rows < stop)] - start))
        start = stop
    sample = of_block(blocks.layout, join_blocks(parts)) if parts else Sample({})
    return dataclasses.replace(sample, total=blocks.records)


def _of_batches(batches: Iterable[Any], records: float) -> Sample:
    """All these batches, or fewer if their records are large."""
    parts: dict[str, list[Observed]] = {}
    layout, count, nbytes, values = None, 0, 0, 0
    for batch in batches:
        layout, leaves = name_parts(batch)
        for name, leaf in leaves.items():
            given = values_of(name, leaf)
            parts.setdefault(name, []).append(column := observed(given.field, given.column))
            nbytes, values = nbytes + _nbytes(column), values + column.values.size
        count += batch_length(batch)
        if (
            count
            and records < math.inf
            and count >= fitting(int(records), nbytes / count, values / count)
        ):
            break
    return Sample({name: _joined(own) for name, own in parts.items()}, layout)


def _joined(parts: Sequence[Observed]) -> Observed:
    """Several batches as one. A dimension that differs between them gets its greatest size."""
    shape = tuple(max(sizes) for sizes in zip(*(part.shape for part in parts)))
    lengths = tuple(map(np.concatenate, zip(*(part.lengths for part in parts))))
    values = np.concatenate([part.values for part in parts])
    counts = np.concatenate([part.counts for part in parts])
    return Observed(parts[0].type, shape, values, counts, lengths)


def _fitting_like(columns: Mapping[str, Observed], records: int) -> int:
    count = max(len(Sample(dict(columns))), 1)
    values = sum(column.values.size for column in columns.values())
    return fitting(records, sum(map(_nbytes, columns.values())) / count, values / count)


def _nbytes(column: Observed) -> int:
    return column.values.nbytes + (sum(map(len, column.values)) if column.type in types.TEXT else 0)
