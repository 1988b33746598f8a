"""Tables, whole or in parts, with one field for each column. A null is left out of its record."""

import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from tfsynth.adapters.arrays import ArrayAdapter
from tfsynth.adapters.base import Adapter
from tfsynth.adapters.blocks import Blocks, IndexedBlocks, StreamBlocks, block_records
from tfsynth.adapters.declared import Declare, picked
from tfsynth.columns.arrow import ArrowField, Cells, Survey, class_names, field_of, flattened
from tfsynth.columns.block import Block, Column
from tfsynth.columns.casting import converted
from tfsynth.columns.field import Fields
from tfsynth.columns.frames import arrow_columns
from tfsynth.columns.values import values_of
from tfsynth.display import count_read
from tfsynth.formats.layout import Layout
from tfsynth.schema import Field
from tfsynth.storage.spool import Spool

#: Gives all rows in parts, each with at least these columns.
Scan = Callable[[list[str]], Iterable[pa.Table]]

_SURVEYED_BYTES = 1 << 30  # of frames that pass only once, and that may have no end
_PART_ROWS, _PART_BYTES = 1 << 14, 16 << 20


class FrameAdapter(ArrayAdapter):
    """A pandas, Polars or Arrow table."""

    def __init__(self, frame: Any, name: str) -> None:
        is_lazy = hasattr(type(frame), "collect")
        super().__init__(frame.collect() if is_lazy else frame, name)

    def blocks(self, declare: Declare | None = None) -> Blocks:
        columns = arrow_columns(self.data)
        structure, declared = picked((name for name, _ in columns), declare)
        fields, size = {}, 0
        cuts: dict[str, Callable[[int, int], Column]] = {}
        for name, cells in columns:
            if name in declared and isinstance(cells, Cells):
                stored = field_of(name, cells, declared[name])
                fields[name], cuts[name] = stored.field, functools.partial(_cut, stored, cells)
                size += cells.get_total_buffer_size()
            elif name in declared:
                values = values_of(name, cells)
                column = converted(name, values, values.field, 0, guessed=True)
                fields[name], cuts[name] = values.field, column.cut
                size += column.nbytes

        def fetch(start: int, stop: int) -> Block:
            return {name: cut(start, stop) for name, cut in cuts.items()}

        if isinstance(self.data, pa.Table):
            fields = _with_classes(fields, self.data.schema)
        step = block_records(size / max(len(self.data), 1))
        blocks = IndexedBlocks(Layout(structure, fields), len(self.data), fetch, step)
        blocks.incidental_floats = True
        return blocks


def _cut(stored: ArrowField, cells: Cells, start: int, stop: int) -> Column:
    return stored.column(cells[start:stop])


class HuggingFaceAdapter(Adapter):
    """A ``datasets.Dataset``, which may be larger than memory, or an ``IterableDataset``."""

    def elements(self) -> Iterator[pa.Table]:
        return hugging_face_parts(self.data)

    def blocks(self, declare: Declare | None = None) -> Blocks:
        if not hasattr(self.data, "__len__"):
            return passing_blocks(self.elements(), self.name, declare)
        schema = flattened(self.data.features.arrow_schema.empty_table()).schema
        blocks = table_blocks(self.name, schema, lambda columns: self.elements(), {}, declare)
        blocks.records = len(self.data)
        return blocks


def hugging_face_parts(dataset: Any) -> Iterator[pa.Table]:
    """Its rows, with the content of any image or sound that it holds only as a path."""
    from datasets.table import embed_table_storage

    rows, step = dataset.with_format("arrow"), 256
    if hasattr(dataset, "__len__") and len(dataset):
        row_bytes = embed_table_storage(rows[:16]).nbytes / min(len(dataset), 16)
        step = max(1, min(_PART_ROWS, int(_PART_BYTES / max(row_bytes, 1))))
    return (flattened(embed_table_storage(part)) for part in rows.iter(step))


def table_blocks(
    name: str,
    schema: pa.Schema,
    scan: Scan,
    surveys: Mapping[str, Survey],
    declare: Declare | None,
) -> StreamBlocks:
    """A table's rows. Columns without one of the ``surveys`` are scanned an extra time for it."""
    structure, declared = picked(schema.names, declare)

    def cells(part: pa.Table, column: str) -> Cells:
        kind = schema.field(column).type
        try:  # The parts of one table may differ in a column's type.
            return part[column] if part[column].type == kind else part[column].cast(kind)
        except pa.ArrowException as error:
            raise ValueError(f"{name}: column {column!r} changes type. {error}") from None

    def stored(surveys: Mapping[str, Survey]) -> dict[str, ArrowField]:
        return {n: ArrowField(schema.field(n), surveys[n], declared[n]) for n in declared}

    new = {column: Survey() for column in declared if column not in surveys}
    stored({**surveys, **new})  # A type that no record holds is refused before the scan.
    for part in scan(list(new)) if new else ():
        count_read(part.nbytes)
        for column, survey in new.items():
            survey.see(cells(part, column))
    columns = stored({**surveys, **new})

    def generate() -> Iterator[Block]:
        for part in scan(list(columns)):
            yield {column: each.column(cells(part, column)) for column, each in columns.items()}

    fields = _with_classes({column: each.field for column, each in columns.items()}, schema)
    blocks = StreamBlocks(Layout(structure, fields), generate())
    blocks.incidental_floats = True
    return blocks


def passing_blocks(frames: Iterable[Any], name: str, declare: Declare | None) -> StreamBlocks:
    """Frames that pass once. They wait on disk until their types and nulls are known."""
    parts, spool = _as_tables(frames, name), Spool(None)
    surveys: dict[str, Survey] = defaultdict(Survey)
    schema, size, records = pa.schema([]), 0, 0
    for part in parts:
        schema = unified(name, [schema, part.schema] if schema else [part.schema])
        for column, cells in zip(part.column_names, part.columns):
            surveys[column].see(cells)
        spool.add(_serialized(part))
        size, records = size + part.nbytes, records + len(part)
        if size >= _SURVEYED_BYTES:
            declared = picked(schema.names, declare)[1]
            surveys = {key: _open_ended(surveys[key], field) for key, field in declared.items()}
            break
    held = (pa.ipc.open_stream(content).read_all() for content in spool.drain())
    blocks = table_blocks(name, schema, lambda _: itertools.chain(held, parts), surveys, declare)
    blocks.records = records if size < _SURVEYED_BYTES else None
    return blocks


def unified(name: str, schemas: list[pa.Schema]) -> pa.Schema:
    """The types that hold the values of all parts of a table."""
    classes: dict[str, tuple[str, ...]] = {}
    for schema in schemas:
        for column, names in class_names(schema).items():
            if classes.setdefault(column, names) != names:
                raise ValueError(
                    f"The parts of {name} number the classes of {column!r} differently. Give them "
                    "the same class names, or read them one by one."
                )
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise ValueError(f"The parts of {name} differ in a column's type. {error}") from None


def _as_tables(frames: Iterable[Any], name: str) -> Iterator[pa.Table]:
    first: set[str] = set()
    for frame in frames:
        columns = arrow_columns(frame)
        names = list(picked((column for column, _ in columns), None)[0])
        first = first or set(names)
        if odd := first ^ set(names):
            raise ValueError(f"Only some of the frames of {name} have the column {min(odd)!r}.")
        for column, cells in columns:
            if not isinstance(cells, Cells):
                values_of(column, cells)  # which names the cell at fault, if there is one
                raise TypeError(f"Column {column!r} has no Arrow type. Give dicts of arrays.")
        metadata = frame.schema.metadata if isinstance(frame, pa.Table | pa.RecordBatch) else None
        yield pa.table(dict(columns), metadata=metadata)


def _serialized(part: pa.Table) -> pa.Buffer:
    """Pickle would copy the whole table that a slice is of."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, part.schema) as stream:
        stream.write_table(part)
    return sink.getvalue()


def _open_ended(survey: Survey, declared: Field | None) -> Survey:
    """For a column with more to come: lists of any size, and nulls if they are declared."""
    may_lack = declared is not None and (declared.present < 1 or declared.default is not None)
    return Survey(survey.has_nulls or may_lack)


def _with_classes(fields: Fields, schema: pa.Schema) -> Fields:
    classes = class_names(schema)
    return {
        name: dataclasses.replace(field, class_names=classes.get(name))
        for name, field in fields.items()
    }
