"""A column of an Arrow table as a field of records, value for value."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfsynth.columns.block import Column, bounds
from tfsynth.columns.field import StoredField
from tfsynth.schema import Field
from tfsynth.schema.types import FLOATS, INTEGERS

DECIMAL_TEXT = {b"tfsynth": b"decimal"}  # the metadata of a text column that holds decimals
_PLAIN_EXTENSIONS = ("arrow.uuid", "arrow.json", "arrow.bool8", "arrow.fixed_shape_tensor")
_LISTS = ("list", "large_list", "fixed_size_list", "list_view", "large_list_view")


class ArrowField:
    """Stores one column. If ``needs_survey``, then ``survey`` must see all its cells first.

    ``has_nulls`` is None if that is not known. ``declared`` is the column's entry in ``schema=``.
    """

    def __init__(self, column: pa.Field, has_nulls: bool | None, declared: Field | None) -> None:
        self.name, self._arrow_type, self._has_nulls = column.name, column.type, has_nulls
        self._number_type = None
        depth, leaf = self._nesting(column.type)
        self._sizes: list[int | None] = [None] * depth  # of the lists at each level; -1 if mixed
        is_decimal = pa.types.is_decimal(leaf) or column.metadata == DECIMAL_TEXT
        if is_decimal and declared is not None and declared.type in (*FLOATS, *INTEGERS):
            self._number_type = leaf = pa.float64() if declared.type in FLOATS else pa.int64()
        self._type, self._unit = self._stored_type(leaf)

    @property
    def needs_survey(self) -> bool:
        return self._has_nulls is None or bool(self._sizes)

    @property
    def field(self) -> StoredField:
        """A column with nulls has a first dimension that is empty for each of them."""
        # A fixed size of 0 would lose the number of empty lists.
        shape = [size or -1 for size in self._sizes]
        if self._has_nulls:
            shape[:1] = [-1]
        rank = max((axis + 1 for axis, size in enumerate(shape) if size < 0), default=0)
        shape[:rank] = [-1] * rank
        return StoredField(
            self._type, tuple(shape), optional=bool(self._has_nulls), unit=self._unit
        )

    def survey(self, cells: pa.Array | pa.ChunkedArray) -> None:
        """Note whether cells are null, and how long lists are."""
        for chunk in getattr(cells, "chunks", [cells]):
            absent, lengths, _ = self._taken_apart(chunk)
            self._has_nulls = self._has_nulls or absent is not None
            for level, sizes in enumerate(lengths):
                if len(sizes):
                    size = None if np.ptp(sizes) else int(sizes[0])
                    agrees = size is not None and self._sizes[level] in (None, size)
                    self._sizes[level] = size if agrees else -1

    def column(self, cells: pa.Array | pa.ChunkedArray) -> Column:
        """The cells as ``field`` holds them."""
        field, count = self.field, len(cells)
        try:
            if isinstance(cells, pa.ChunkedArray):
                if cells.num_chunks > 1:  # Their dictionaries may differ.
                    return Column.concatenate(list(map(self.column, cells.chunks)))
                cells = cells.chunk(0) if cells.num_chunks else cells.combine_chunks()
            absent, lengths, leaves = self._taken_apart(cells)
            values = self._values(leaves)
        except pa.ArrowException as error:
            raise ValueError(f"Column {self.name!r} cannot be stored exactly: {error}") from None
        if absent is not None and not field.optional:
            raise ValueError(f"Column {self.name!r} has nulls, though its file says it has none.")
        if field.optional:
            absent = np.zeros(count, bool) if absent is None else absent
            outer = (~absent).astype(np.int64)
            if lengths:
                outer[~absent] = lengths[0]
            lengths[:1] = [outer]
        splits = tuple(map(bounds, lengths[: field.ragged_rank]))
        rows = splits[-1][-1] if splits else count
        return Column(values.reshape(rows, *field.shape[field.ragged_rank :]), splits, absent)

    def _taken_apart(self, cells: pa.Array) -> tuple[np.ndarray | None, list[np.ndarray], pa.Array]:
        """Which cells are null, if any; the others' lengths at each level of lists; their items."""
        cells, absent, lengths = _decoded(cells), None, []
        if cells.null_count:
            absent = cells.is_null().to_numpy(zero_copy_only=False)
        while _is_list(cells.type):
            sizes = pc.list_value_length(cells).drop_null()
            lengths.append(sizes.to_numpy().astype(np.int64))
            cells = _decoded(cells.flatten())  # which skips null lists
            if cells.null_count:
                raise ValueError(
                    f"Column {self.name!r} has a null inside a list, which a record cannot hold. "
                    "Remove such nulls, or pick the other columns with schema=."
                )
        return absent, lengths, cells

    def _values(self, cells: pa.Array) -> np.ndarray:
        """The cells that are not null."""
        if cells.null_count == len(cells):
            return np.empty(0, object if self._type in ("string", "bytes") else self._type)
        if pa.types.is_dictionary(cells.type):
            return self._values(cells.dictionary)[cells.indices.drop_null().to_numpy()]
        kind = cells.type
        if pa.types.is_decimal(kind):
            cells = cells.cast(pa.string())
        if self._number_type == pa.int64():
            cells = pc.replace_substring_regex(cells, r"^(0)E.*|\.0*$", r"\1")
        if self._number_type is not None:
            cells = cells.cast(self._number_type)
        elif self._type in ("string", "bytes"):
            cells = cells.cast(pa.large_binary())
        elif self._unit:
            cells = cells.cast(pa.date32()) if pa.types.is_date(kind) else cells
            cells = cells.view(pa.int32() if cells.type.bit_width == 32 else pa.int64())
        cells = cells.drop_null() if cells.null_count else cells
        values = cells.to_numpy(zero_copy_only=False)
        return values if values.dtype == object else values.astype(self._type, copy=False)

    def _nesting(self, kind: pa.DataType) -> tuple[int, pa.DataType]:
        """How many levels of lists a type has, and the type of their items."""
        if isinstance(kind, pa.BaseExtensionType):
            if kind.extension_name not in _PLAIN_EXTENSIONS or _is_permuted(kind):
                raise self._refusal()
            is_bool = kind.extension_name == "arrow.bool8"
            return (0, pa.bool_()) if is_bool else self._nesting(_storage_type(kind))
        if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
            return self._nesting(kind.value_type)
        if not _is_list(kind):
            return 0, kind
        depth, leaf = self._nesting(kind.value_type)
        return depth + 1, leaf

    def _stored_type(self, kind: pa.DataType) -> tuple[str, str | None]:
        """The field's type and, for times, the NumPy type that its integers count in."""
        if pa.types.is_boolean(kind) or pa.types.is_integer(kind):
            return str(kind), None
        if pa.types.is_floating(kind):
            return f"float{kind.bit_width}", None
        if "string" in _family(kind) or pa.types.is_decimal(kind):
            return "string", None
        if "binary" in _family(kind) or pa.types.is_null(kind):
            return "bytes", None
        if pa.types.is_date(kind):
            return "int64", "datetime64[D]"
        if pa.types.is_timestamp(kind):
            return "int64", f"datetime64[{kind.unit}]"
        if pa.types.is_time(kind) or pa.types.is_duration(kind):
            return "int64", f"timedelta64[{kind.unit}]"
        raise self._refusal()

    def _refusal(self) -> TypeError:
        fix = "Convert it to numbers, text or lists"
        if pa.types.is_struct(self._arrow_type):
            fix = "Make a column of each of its parts, as Arrow's Table.flatten() does"
        return TypeError(
            f"Column {self.name!r} is {self._arrow_type}, which a record cannot hold. {fix}, or "
            "pick the other columns with schema=."
        )


def _family(kind: pa.DataType) -> str:
    return str(kind).partition("<")[0].partition("[")[0]


def _is_list(kind: pa.DataType) -> bool:
    return _family(kind) in _LISTS


def _is_permuted(kind: pa.BaseExtensionType) -> bool:
    order = getattr(kind, "permutation", None) or []
    return order != sorted(order)


def _storage_type(kind: pa.BaseExtensionType) -> pa.DataType:
    """A tensor is lists within lists."""
    if not isinstance(kind, pa.FixedShapeTensorType):
        return kind.storage_type
    inner = kind.value_type
    for size in reversed(kind.shape):
        inner = pa.list_(inner, size)
    return inner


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
        is_bool = kind.extension_name == "arrow.bool8"
        return cells.storage.cast(pa.bool_()) if is_bool else _decoded(cells.storage)
    if pa.types.is_run_end_encoded(kind):
        return _decoded(pc.run_end_decode(cells))
    if not pa.types.is_dictionary(kind):
        return cells
    values = _decoded(cells.dictionary)
    if _family(values.type) in ("string_view", "binary_view"):  # Arrow cannot take from these.
        values = values.cast(pa.large_binary())
    is_text = "string" in _family(values.type) or "binary" in _family(values.type)
    if is_text and not values.null_count and len(values) <= len(cells):
        return pa.DictionaryArray.from_arrays(cells.indices, values, safe=False)
    return values.take(cells.indices)
