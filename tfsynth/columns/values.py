"""Arrays, tensors and Python lists as columns, with the type that their values show."""

import bisect
import dataclasses
import datetime
import decimal
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from tfsynth.columns import sparse
from tfsynth.columns.block import Column, bounds, objects
from tfsynth.columns.field import StoredField
from tfsynth.columns.leaves import (
    HAS_ARROW,
    MOST_LEVELS,
    Misfit,
    common_length,
    is_array,
    is_arrow_column,
    is_tf,
    too_deep,
)
from tfsynth.schema.types import TYPES

Result = TypeVar("Result")

_EXACT_IN_FLOAT64 = 1 << 53
_ARROW_KINDS = (datetime.date, datetime.time, datetime.timedelta, decimal.Decimal)


@dataclass(frozen=True)
class Values:
    """One field of some records, as it was given."""

    column: Column  # of the records that have a value
    type: str | None  # None if no value shows it, as in empty lists
    absent: np.ndarray | None = None  # for each record, whether it has None
    incidental_floats: bool = False  # float64 only because Python or pandas has no other float
    empty_is_absent: bool = False  # in an optional field, since a ragged tensor has no None
    dense_shape: tuple[int, ...] | None = None  # of a record, if they are sparse; -1 if it varies
    unit: str | None = None  # as in a field, like the next two
    lists: tuple[int, ...] | None = None
    logical_type: str | None = None

    @classmethod
    def of(cls, column: Column, field: StoredField) -> "Values":
        """The values that a field's column stands for."""
        absent = column.absent if column.absent is not None and column.absent.any() else None
        present = column if absent is None else column.take(np.flatnonzero(~absent))
        return cls(
            present,
            field.type,
            absent,
            dense_shape=field.dense_shape,
            unit=field.unit,
            lists=field.lists,
            logical_type=field.logical_type,
        )

    def __len__(self) -> int:
        return len(self.column if self.absent is None else self.absent)

    @property
    def field(self) -> StoredField:
        """The field that holds these values. An absent one is an empty row."""
        shape = (-1,) * len(self.column.splits) + self.column.values.shape[1:]
        optional = self.absent is not None
        shape = (-1, *shape[1:]) if optional else shape
        return StoredField(
            self.type or "bytes",
            shape,
            optional=optional,
            dense_shape=self.dense_shape,
            unit=self.unit,
            lists=self.lists,
            logical_type=self.logical_type,
        )

    def head(self, records: int) -> "Values":
        absent = None if self.absent is None else self.absent[:records]
        present = records if absent is None else records - int(absent.sum())
        absent = absent if present < records else None
        return dataclasses.replace(self, column=self.column.cut(0, present), absent=absent)


def naming_the_record(
    attempt: Callable[[int], Result], records: int, name: str, first: int, advice: str = ""
) -> Result:
    """``attempt(records)``. If that raises ``Misfit``, the error names the record at fault."""

    def problem(count: int) -> str:
        try:
            attempt(count)
        except Misfit as misfit:
            return str(misfit)
        return ""

    try:
        return attempt(records)
    except Misfit:
        place = bisect.bisect(range(1, records), False, key=lambda count: bool(problem(count)))
    message = f"In record {first + place:,}, field {name!r} {problem(place + 1)} {advice}"
    raise ValueError(message.strip())


def values_of(name: str, leaf: Any, first: int = 0, advice: str = "") -> Values:
    """One field of a batch, whose first record has the number ``first``."""
    if is_tf(leaf, "RaggedTensor"):
        splits = tuple(np.asarray(edges, np.int64) for edges in leaf.nested_row_splits)
        flat = values_of(name, leaf.flat_values)
        return Values(Column(flat.column.values, splits), flat.type, empty_is_absent=True)
    if sparse.is_sparse(leaf):
        if len(leaf.shape) < 2:
            common_length({name: None})
        return _sparse_values(*sparse.batch_column(leaf))
    if isinstance(leaf, np.ma.MaskedArray) and np.ma.is_masked(leaf):
        raise ValueError(f"Field {name!r} has masked values; fill them first, with .filled(value).")
    if is_typed_column(leaf) and (values := _through_arrow(name, leaf)) is not None:
        return values
    array = as_numpy(leaf)
    if array.ndim == 0:
        common_length({name: None})
    if array.dtype.kind in "OSUT":
        rows = array.astype(object, copy=False)
        if is_tf(leaf, "Tensor"):
            return Values(Column(rows), "string")
        return naming_the_record(
            lambda n: _from_objects(name, rows[:n], 0), len(rows), name, first, advice
        )
    if (type := array.dtype.name) not in TYPES:
        raise TypeError(f"Field {name!r} is {array.dtype}; convert it to numbers or text.")
    column = Column(array.astype(array.dtype.newbyteorder("="), copy=False))
    from_pandas = hasattr(leaf, "isna") and array.dtype == np.float64
    return Values(column, type, incidental_floats=from_pandas)


def is_typed_column(leaf: Any) -> bool:
    """Whether it has nulls or types that NumPy would lose, and that Arrow keeps."""
    dtype = getattr(leaf, "dtype", None)
    if isinstance(dtype, np.dtype):
        return HAS_ARROW and dtype.kind in "mM" and leaf.ndim > 0
    return HAS_ARROW and (is_arrow_column(leaf) or (dtype is not None and hasattr(leaf, "isna")))


def _through_arrow(name: str, leaf: Any) -> Values | None:
    from tfsynth.columns.arrow import from_arrow
    from tfsynth.columns.frames import as_arrow

    if (cells := as_arrow(name, leaf)) is None:
        return None
    field, column = from_arrow(name, cells)
    values = Values.of(column, field)
    if field.optional and not field.lists:  # Each value has become a list of one.
        values = dataclasses.replace(values, column=Column(column.values))
    type = None if field.logical_type == "null" else field.type
    return dataclasses.replace(values, type=type, incidental_floats=type == "float64")


def _sparse_values(column: Column, shape: tuple[int, ...]) -> Values:
    type = "string" if column.values.dtype == object else column.values.dtype.name
    return Values(column, type, incidental_floats=type == "float64", dense_shape=shape)


def as_numpy(leaf: Any) -> np.ndarray:
    """Like ``np.asarray``, but a null is None, and no integer is rounded to a float."""
    if isinstance(leaf, list | tuple):
        return objects(leaf)
    if is_arrow_column(leaf) and hasattr(leaf, "has_nulls") and leaf.has_nulls():
        return objects(leaf.to_list())
    array = np.asarray(leaf)
    if array.ndim == 1 and hasattr(leaf, "isna"):
        # NaN is a value only where NumPy holds the column as numbers.
        plain = isinstance(leaf.dtype, np.dtype) and leaf.dtype != object
        return array if plain or not leaf.isna().any() else _with_none(leaf)
    # A table as one matrix, in which its integers have become floats.
    is_table = hasattr(leaf, "columns") and array.dtype.kind == "f"
    if not is_table or not (abs(array) >= _EXACT_IN_FLOAT64).any():
        return array
    if hasattr(leaf, "isna"):
        return leaf.astype(object).to_numpy()
    rows = leaf.to_pylist() if hasattr(leaf, "to_pylist") else leaf.to_dicts()
    return np.array([list(row.values()) for row in rows], object)


def _with_none(series: Any) -> np.ndarray:
    cells = series.astype(object).to_numpy(copy=True)
    cells[series.isna().to_numpy()] = None
    return cells


def _from_objects(name: str, array: np.ndarray, level: int) -> Values:
    if level > MOST_LEVELS:
        raise too_deep(name)
    items = array.ravel().tolist()
    kinds = set(map(type, items))
    if type(None) in kinds and array.ndim == 1:
        absent = np.array([item is None for item in items])
        return dataclasses.replace(_from_objects(name, array[~absent], level), absent=absent)
    if all(issubclass(kind, str | bytes) for kind in kinds):
        if not any(issubclass(kind, str) for kind in kinds):
            return Values(Column(array), "bytes" if items else None)
        encoded = objects([item.encode() if isinstance(item, str) else item for item in items])
        return Values(Column(encoded.reshape(array.shape)), "string")
    if (
        all(issubclass(kind, int | float | complex | np.number | np.bool_) for kind in kinds)
        and np.timedelta64 not in kinds
    ):
        found = _numbers(items, kinds).reshape(array.shape)
        return Values(Column(found), found.dtype.name, incidental_floats=float in kinds)
    if all(map(sparse.is_sparse, items)):
        column, shapes = sparse.records_column(items)
        if len(shapes) > 1 and not sparse.is_lists(column):
            raise Misfit(f"is sparse, and its shape changes: {sorted(map(list, shapes))}.")
        return _sparse_values(column, shapes.pop() if len(shapes) == 1 else (-1,))
    if array.ndim == 1 and all(isinstance(item, list | tuple) or is_array(item) for item in items):
        return _from_rows(name, items, level + 1)
    if all(getattr(item, "shape", None) == () and hasattr(item, "__array__") for item in items):
        return _from_arrays(name, items, np.stack, level + 1)
    if HAS_ARROW and all(issubclass(kind, _ARROW_KINDS) for kind in kinds):
        if (values := _through_arrow(name, array)) is None:
            raise TypeError(f"Column {name!r} mixes kinds of dates or times. Give it one type.")
        return values
    names = " and ".join(sorted("None" if k is type(None) else k.__name__ for k in kinds))
    raise Misfit(f"holds {names}, but a field must be all numbers, all text or all lists.")


def _numbers(items: list[Any], kinds: set[type]) -> np.ndarray:
    """Python integers are int64, or uint64 where only that holds them all. They never round."""
    found = np.array(items)
    whole = [issubclass(kind, numbers.Integral) for kind in kinds]
    if found.dtype.kind in "biu" or not any(whole):
        return found
    if all(whole):
        if min(items) < 0 or max(items) >= 1 << 64:
            raise Misfit("holds integers that fit neither int64 nor uint64.")
        return np.array(items, np.uint64)
    for item in items:
        if isinstance(item, numbers.Integral) and abs(int(item)) > _EXACT_IN_FLOAT64:
            raise Misfit(f"holds floats and the integer {item}, which a float would round.")
    return found


def _from_arrays(
    name: str, arrays: list[Any], join: Callable[[list[np.ndarray]], np.ndarray], level: int
) -> Values:
    parts = [np.asarray(array) for array in arrays]
    dtypes = {part.dtype for part in parts}
    if any(dtype.kind in "mM" for dtype in dtypes):  # As objects, some would be bare integers.
        if len({dtype.kind for dtype in dtypes}) > 1:
            raise Misfit("holds times among other values.")
        return values_of(name, join(parts))
    if len(dtypes) > 1 or dtypes.pop().name not in TYPES:
        found = _from_objects(name, join([part.astype(object) for part in parts]), level)
        return dataclasses.replace(found, type="string") if _is_tf_text(arrays[0]) else found
    joined = join(parts)
    return Values(Column(joined.astype(joined.dtype.newbyteorder("="))), joined.dtype.name)


def _is_tf_text(array: Any) -> bool:
    return is_tf(array, "Tensor") and array.dtype.name == "string"


def _from_rows(name: str, rows: list[Any], level: int) -> Values:
    rows = [row.numpy() if is_tf(row, "RaggedTensor") else row for row in rows]
    lengths = np.array([len(row) for row in rows])
    filled = [row for row in rows if len(row)] or rows
    if all(map(is_array, filled)) and len({tuple(row.shape[1:]) for row in filled}) == 1:
        inner = _from_arrays(name, filled, np.concatenate, level)
    else:
        inner = _from_objects(name, objects([item for row in rows for item in row]), level)
    if inner.absent is not None:
        raise Misfit("has None inside a list, but only a whole field can be absent.")
    values, splits = inner.column.values, inner.column.splits
    if inner.type and not splits and (lengths == lengths[0]).all():
        column = Column(values.reshape(len(rows), lengths[0], *values.shape[1:]))
    else:
        column = Column(values, (bounds(lengths), *splits))
    return dataclasses.replace(inner, column=column, lists=None)
