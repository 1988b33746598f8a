"""From Arrow to columns, value for value."""

import dataclasses
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfsynth.columns import arrow_types
from tfsynth.columns.arrow_types import is_list, is_text
from tfsynth.columns.block import Column, PackedText, bounds
from tfsynth.columns.field import StoredField
from tfsynth.schema import Field
from tfsynth.schema.types import FLOATS, INTEGERS, TEXT

DECIMAL_TEXT = {b"tfsynth": b"decimal"}  # the metadata of a text column that holds decimals

Cells: TypeAlias = pa.Array | pa.ChunkedArray


@dataclass
class Survey:
    """What all of a column's cells show, and its type does not."""

    has_nulls: bool = False
    #: The size that the lists of each level share, or -1 if they differ.
    sizes: dict[int, int] = dataclasses.field(default_factory=dict)

    def see(self, cells: Cells) -> None:
        for chunk in _chunks(cells):
            levels = list(_levels(chunk))
            self.has_nulls = self.has_nulls or levels[0].null_count > 0
            for level, lists in enumerate(levels[:-1]):
                if len(sizes := _lengths(lists)):
                    size = -1 if np.ptp(sizes) else int(sizes[0])
                    self.sizes[level] = size if self.sizes.get(level, size) == size else -1


class ArrowField:
    """Makes a field of one column. ``declared`` is the column's entry in ``schema=``."""

    def __init__(self, column: pa.Field, survey: Survey, declared: Field | None = None) -> None:
        self.name, self._number_type = column.name, None
        lists, leaf = arrow_types.nesting(column.type)
        is_decimal = pa.types.is_decimal(leaf) or column.metadata == DECIMAL_TEXT
        if is_decimal and declared is not None and declared.type in (*FLOATS, *INTEGERS):
            self._number_type = leaf = pa.float64() if declared.type in FLOATS else pa.int64()
        if (stored := arrow_types.stored_type(leaf)) is None:
            raise TypeError(
                f"Column {self.name!r} is {str(column.type)[:80]}, which a record cannot hold. "
                "Convert it to numbers, text or lists, or pick the other columns with schema=."
            )
        # A fixed size of 0 would lose the number of empty lists.
        shape = [survey.sizes.get(level) or -1 for level in range(len(lists))]
        if survey.has_nulls:  # The first dimension is empty for each null.
            shape[:1] = [-1]
        rank = max((axis + 1 for axis, size in enumerate(shape) if size < 0), default=0)
        self.field = StoredField(
            stored[0],
            (-1,) * rank + tuple(shape[rank:]),
            optional=survey.has_nulls,
            unit=stored[1],
            lists=lists or None,
            logical_type=arrow_types.logical_type(leaf),
        )

    def column(self, cells: Cells) -> Column:
        """The cells as ``field`` holds them."""
        try:
            return Column.concatenate(list(map(self._column, _chunks(cells))))
        except pa.ArrowException as error:
            raise ValueError(f"Column {self.name!r} cannot be stored exactly: {error}") from None

    def _column(self, cells: pa.Array) -> Column:
        field, levels = self.field, list(_levels(cells))
        if any(items.null_count for items in levels[1:]):
            raise ValueError(
                f"Column {self.name!r} has a null inside a list, which a record cannot hold. "
                "Remove such nulls, or pick the other columns with schema=."
            )
        if levels[0].null_count and not field.optional:
            raise ValueError(
                f"Column {self.name!r} has a null where none was expected. Declare it in schema=, "
                'with a key such as "present": 0.5.'
            )
        lengths, absent = list(map(_lengths, levels[:-1])), None
        if field.optional:
            absent = levels[0].is_null().to_numpy(zero_copy_only=False)
            outer = (~absent).astype(np.int64)
            if lengths:
                outer[~absent] = lengths[0]
            lengths[:1] = [outer]
        splits = tuple(map(bounds, lengths[: field.ragged_rank]))
        is_single_text = field.type in TEXT and len(field.shape) == field.ragged_rank
        if is_single_text and is_text(levels[-1].type) and levels[-1].null_count < len(levels[-1]):
            return PackedText(*_packed(levels[-1]), splits, absent)
        shape = splits[-1][-1] if splits else len(cells), *field.shape[field.ragged_rank :]
        return Column(self._values(levels[-1]).reshape(shape), splits, absent)

    def _values(self, cells: pa.Array) -> np.ndarray:
        """The cells that are not null."""
        type = self.field.type
        if cells.null_count == len(cells):
            return np.empty(0, object if type in TEXT else type)
        if pa.types.is_dictionary(cells.type):
            return self._values(cells.dictionary)[cells.indices.drop_null().to_numpy()]
        kind = cells.type
        if pa.types.is_decimal(kind):
            cells = cells.cast(pa.string())
        if self._number_type == pa.int64():
            cells = pc.replace_substring_regex(cells, r"^(0)E.*|\.0*$", r"\1")
        if self._number_type is not None:
            cells = cells.cast(self._number_type)
        elif type in TEXT:
            cells = cells.cast(pa.large_binary())
        elif self.field.unit:
            cells = cells.cast(pa.date32()) if pa.types.is_date(kind) else cells
            cells = cells.view(pa.int32() if cells.type.bit_width == 32 else pa.int64())
        cells = cells.drop_null() if cells.null_count else cells
        values = cells.to_numpy(zero_copy_only=False)
        return values if values.dtype == object else values.astype(type, copy=False)


def field_of(name: str, cells: Cells, declared: Field | None = None) -> ArrowField:
    """The field for a column that is all at hand."""
    arrow_types.check_levels(name, cells.type)
    survey = Survey()
    survey.see(cells)
    return ArrowField(pa.field(name, cells.type), survey, declared)


def from_arrow(name: str, cells: Cells) -> tuple[StoredField, Column]:
    """A whole column and its field. What no record can hold is refused by name."""
    stored = field_of(name, cells)
    return stored.field, stored.column(cells)


def flattened(table: pa.Table) -> pa.Table:
    """The table with the columns ``outer/inner`` for each struct, and lists of structs alike."""
    fields, columns = [], []
    for field, cells in zip(table.schema, table.columns):
        for name, part in struct_parts(field.name, cells):
            fields.append(field if part is cells else pa.field(name, part.type))
            columns.append(part)
    return pa.Table.from_arrays(columns, schema=pa.schema(fields, table.schema.metadata))


def struct_parts(name: str, cells: Cells) -> list[tuple[str, Cells]]:
    """The columns that a struct stands for. Any other column stands for itself."""
    arrow_types.check_levels(name, cells.type)
    if not _holds_struct(cells.type):
        return [(name, cells)]
    chunks = [list(_parts(name, chunk)) for chunk in _chunks(cells)]
    return [(same[0][0], pa.chunked_array([part for _, part in same])) for same in zip(*chunks)]


def class_names(schema: pa.Schema) -> dict[str, tuple[str, ...]]:
    """What the numbers of each column stand for, if Hugging Face has noted that."""
    noted = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    return {
        name: tuple(feature["names"])
        for name, feature in noted.get("info", {}).get("features", {}).items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }


def _holds_struct(kind: pa.DataType) -> bool:
    while kind.num_fields and is_list(kind):
        kind = kind.value_type
    return pa.types.is_struct(kind) and kind.num_fields > 0


def _parts(name: str, cells: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    if not _holds_struct(cells.type):
        yield name, cells
    elif pa.types.is_struct(cells.type):
        for field, part in zip(cells.type, cells.flatten()):
            yield from _parts(f"{name}/{field.name}", part)
    else:
        offsets = bounds(pc.list_value_length(cells).fill_null(0).to_numpy())
        for inner, items in _parts(name, cells.flatten()):
            yield inner, pa.LargeListArray.from_arrays(offsets, items, mask=cells.is_null())


def _chunks(cells: Cells) -> list[pa.Array]:
    """At least one. They are not joined, since their dictionaries may differ."""
    return [cells] if isinstance(cells, pa.Array) else cells.chunks or [pa.nulls(0, cells.type)]


def _levels(cells: pa.Array) -> Iterator[pa.Array]:
    """The cells, then the items of those that are lists, and so on."""
    yield (cells := _decoded(cells))
    while is_list(cells.type):
        yield (cells := _decoded(cells.flatten()))


def _packed(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of the strings that are not null, and the edges between them."""
    strings = cells.cast(pa.large_binary()).drop_null()
    _, offsets, data = strings.buffers()
    edges = np.frombuffer(offsets, np.int64, len(strings) + 1, 8 * strings.offset)
    return np.frombuffer(data or b"", np.uint8)[edges[0] : edges[-1]], edges - edges[0]


def _lengths(lists: pa.Array) -> np.ndarray:
    return pc.list_value_length(lists).drop_null().to_numpy().astype(np.int64)


def _decoded(cells: pa.Array) -> pa.Array:
    """The cells in a plain type. A small dictionary of text stays, since it is quicker."""
    kind = cells.type
    if isinstance(kind, pa.FixedShapeTensorType):
        items = cells.storage.values.slice(cells.offset * kind.storage_type.list_size)
        items = items.slice(0, len(cells) * kind.storage_type.list_size)
        for size in reversed(kind.shape[1:]):
            items = pa.FixedSizeListArray.from_arrays(items, size)
        return pa.FixedSizeListArray.from_arrays(items, kind.shape[0], mask=cells.is_null())
    if isinstance(kind, pa.BaseExtensionType):
        storage = cells.storage
        return storage.cast(pa.bool_()) if arrow_types.is_bool8(kind) else _decoded(storage)
    if pa.types.is_run_end_encoded(kind):
        return _decoded(pc.run_end_decode(cells))
    if not pa.types.is_dictionary(kind):
        return cells
    values = _decoded(cells.dictionary)
    if values.type in (pa.string_view(), pa.binary_view()):  # Arrow cannot take from these.
        values = values.cast(pa.large_binary())
    if is_text(values.type) and not values.null_count and len(values) <= len(cells):
        return pa.DictionaryArray.from_arrays(cells.indices, values, safe=False)
    return values.take(cells.indices)
