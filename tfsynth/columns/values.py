"""Arrays, tensors and Python lists as columns, with the type that their values show."""

import bisect
import dataclasses
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from tfsynth.columns import sparse
from tfsynth.columns.block import Column, bounds, objects
from tfsynth.columns.field import StoredField
from tfsynth.columns.leaves import common_length, is_array, is_tf
from tfsynth.schema.types import TYPES

Result = TypeVar("Result")

_EXACT_IN_FLOAT64 = 1 << 53


@dataclass(frozen=True)
class Values:
    """One field of some records, as it was given."""

    column: Column  # of the records that have a value
    type: str | None  # None if no value shows it, as in empty lists
    absent: np.ndarray | None = None  # for each record, whether it has None
    incidental_floats: bool = False  # float64 only because Python or pandas has no other float
    empty_is_absent: bool = False  # in an optional field, since a ragged tensor has no None
    dense_shape: tuple[int, ...] | None = None  # of a record, if they are sparse; -1 if it varies

    def __len__(self) -> int:
        return len(self.column if self.absent is None else self.absent)

    @property
    def field(self) -> StoredField:
        """The field that holds these values. An absent one is an empty row."""
        shape = (-1,) * len(self.column.splits) + self.column.values.shape[1:]
        optional = self.absent is not None
        shape = (-1, *shape[1:]) if optional else shape
        type = self.type or "bytes"
        return StoredField(type, shape, optional=optional, dense_shape=self.dense_shape)

    def head(self, records: int) -> "Values":
        absent = None if self.absent is None else self.absent[:records]
        present = records if absent is None else records - int(absent.sum())
        absent = absent if present < records else None
        return dataclasses.replace(self, column=self.column.cut(0, present), absent=absent)


class Misfit(Exception):
    """Values that a field cannot hold. The text continues the words "field 'x' "."""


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
    array = as_numpy(leaf)
    if array.ndim == 0:
        common_length({name: None})
    if array.dtype.kind in "OSUT":
        rows = array.astype(object, copy=False)
        if is_tf(leaf, "Tensor"):
            return Values(Column(rows), "string")
        return naming_the_record(lambda n: _from_objects(rows[:n]), len(rows), name, first, advice)
    if (type := array.dtype.name) not in TYPES:
        raise TypeError(f"Field {name!r} is {array.dtype}; convert it to numbers or text.")
    column = Column(array.astype(array.dtype.newbyteorder("="), copy=False))
    from_pandas = hasattr(leaf, "isna") and array.dtype == np.float64
    return Values(column, type, incidental_floats=from_pandas)


def _sparse_values(column: Column, shape: tuple[int, ...]) -> Values:
    type = "string" if column.values.dtype == object else column.values.dtype.name
    return Values(column, type, incidental_floats=type == "float64", dense_shape=shape)


def as_numpy(leaf: Any) -> np.ndarray:
    """Like ``np.asarray``, but a null is None, and no integer is rounded to a float."""
    if isinstance(leaf, list | tuple):
        return objects(leaf)
    if hasattr(leaf, "null_count") and np.ndim(leaf) == 1:  # a column of Arrow or Polars
        nulls = leaf.null_count() if callable(leaf.null_count) else leaf.null_count
        if nulls:
            return objects(leaf.to_pylist() if hasattr(leaf, "to_pylist") else leaf.to_list())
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


def _from_objects(array: np.ndarray) -> Values:
    items = array.ravel().tolist()
    kinds = set(map(type, items))
    if type(None) in kinds and array.ndim == 1:
        absent = np.array([item is None for item in items])
        return dataclasses.replace(_from_objects(array[~absent]), absent=absent)
    if all(issubclass(kind, str | bytes) for kind in kinds):
        if not any(issubclass(kind, str) for kind in kinds):
            return Values(Column(array), "bytes" if items else None)
        encoded = objects([item.encode() if isinstance(item, str) else item for item in items])
        return Values(Column(encoded.reshape(array.shape)), "string")
    if all(issubclass(kind, int | float | complex | np.number | np.bool_) for kind in kinds):
        found = _numbers(items, kinds).reshape(array.shape)
        return Values(Column(found), found.dtype.name, incidental_floats=float in kinds)
    if all(map(sparse.is_sparse, items)):
        column, shapes = sparse.records_column(items)
        if len(shapes) > 1 and not sparse.is_lists(column):
            raise Misfit(f"is sparse, and its shape changes: {sorted(map(list, shapes))}.")
        return _sparse_values(column, shapes.pop() if len(shapes) == 1 else (-1,))
    if array.ndim == 1 and all(isinstance(item, list | tuple) or is_array(item) for item in items):
        return _from_rows(items)
    if all(getattr(item, "shape", None) == () and hasattr(item, "__array__") for item in items):
        return _from_arrays(items, np.stack)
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


def _from_arrays(arrays: list[Any], join: Callable[[list[np.ndarray]], np.ndarray]) -> Values:
    parts = [np.asarray(array) for array in arrays]
    dtypes = {part.dtype for part in parts}
    if len(dtypes) > 1 or dtypes.pop().name not in TYPES:
        found = _from_objects(join([part.astype(object) for part in parts]))
        return dataclasses.replace(found, type="string") if _is_tf_text(arrays[0]) else found
    joined = join(parts)
    return Values(Column(joined.astype(joined.dtype.newbyteorder("="))), joined.dtype.name)


def _is_tf_text(array: Any) -> bool:
    return is_tf(array, "Tensor") and array.dtype.name == "string"


def _from_rows(rows: list[Any]) -> Values:
    rows = [row.numpy() if is_tf(row, "RaggedTensor") else row for row in rows]
    lengths = np.array([len(row) for row in rows])
    filled = [row for row in rows if len(row)] or rows
    if all(map(is_array, filled)) and len({tuple(row.shape[1:]) for row in filled}) == 1:
        inner = _from_arrays(filled, np.concatenate)
    else:
        inner = _from_objects(objects([item for row in rows for item in row]))
    if inner.absent is not None:
        raise Misfit("has None inside a list, but only a whole field can be absent.")
    values, splits = inner.column.values, inner.column.splits
    if inner.type and not splits and (lengths == lengths[0]).all():
        column = Column(values.reshape(len(rows), lengths[0], *values.shape[1:]))
    else:
        column = Column(values, (bounds(lengths), *splits))
    return dataclasses.replace(inner, column=column)
