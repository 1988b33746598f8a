"""From columns back to Arrow."""

import contextlib
import dataclasses
import math

import numpy as np
import pyarrow as pa

from tfsynth.columns.arrow_types import leaf_type, nesting
from tfsynth.columns.block import Column
from tfsynth.columns.field import StoredField
from tfsynth.schema.types import TEXT


def to_arrow(name: str, column: Column, field: StoredField) -> pa.Array:
    """The column as a table had it, or would have it.

    Where the field leaves the type open, these records settle it: a string that is not UTF-8 makes
    the column binary, and an optional list that is always one value or absent is that value.
    """
    if field.type.startswith("complex"):
        raise TypeError(
            f"Field {name!r} is {field.type}, which a table cannot hold. Store its real and "
            "imaginary parts as two fields, or pick the other fields with schema=."
        )
    if field.has_indices:
        column = _dense(column, field.dense_shape or ())
    cells, absent = _leaves(name, column.values.reshape(-1), field), column.absent
    if absent is None and field.optional and column.splits:
        absent = np.diff(column.splits[0]) == 0
    if absent is not None and _is_single(column, field, absent):
        return cells.take(pa.array(column.splits[0][:-1], mask=absent)) if absent.any() else cells
    shape = column.values.shape
    levels = [
        *column.splits,
        *(np.arange(math.prod(shape[:axis]) + 1) * shape[axis] for axis in range(1, len(shape))),
    ]
    sizes = (-1,) * len(column.splits) + shape[1:]
    if field.lists and len(field.lists) == len(sizes):
        sizes = field.lists
    for level, (edges, size) in reversed(list(enumerate(zip(levels, sizes)))):
        cells = _lists(cells, edges, size, None if level else absent)
    return cells


def as_shown(field: StoredField, kind: pa.DataType) -> StoredField:
    """The field whose later records are bytes, or lists, if ``to_arrow`` gave such a type."""
    lists, leaf = nesting(kind)
    type = "bytes" if pa.types.is_binary(leaf) else field.type
    return dataclasses.replace(field, type=type, lists=lists or field.lists)


def _is_single(column: Column, field: StoredField, absent: np.ndarray) -> bool:
    flat = field.optional and field.shape == (-1,) and not field.lists
    return flat and np.array_equal(column.counts(), ~absent)


def _leaves(name: str, values: np.ndarray, field: StoredField) -> pa.Array:
    kind = leaf_type(field)
    if pa.types.is_null(kind) and not len(values):
        return pa.nulls(0)
    if field.type in TEXT:
        cells = pa.array(values, pa.binary())
        with contextlib.suppress(pa.ArrowInvalid):
            return cells.cast(pa.string()).cast(kind) if field.type == "string" else cells
        return cells
    if not pa.types.is_temporal(kind):
        return pa.array(
            values.astype("float32" if field.type == "bfloat16" else field.type, copy=False)
        )
    counted = pa.date32() if pa.types.is_date(kind) else kind
    try:
        return pa.array(values).cast(f"int{counted.bit_width}").view(counted).cast(kind)
    except pa.ArrowInvalid as error:
        raise ValueError(f"Field {name!r} does not fit Arrow's {kind}. {error}") from None


def _lists(items: pa.Array, edges: np.ndarray, size: int, absent: np.ndarray | None) -> pa.Array:
    absent = absent if absent is not None and absent.any() else None
    lengths = np.diff(edges) if absent is None else np.diff(edges)[~absent]
    if size < 1 or (lengths != size).any():
        mask = None if absent is None else pa.array(absent)
        return pa.ListArray.from_arrays(pa.array(edges, pa.int32()), items, mask=mask)
    lists = pa.FixedSizeListArray.from_arrays(items, size)
    return lists if absent is None else lists.take(pa.array(edges[:-1] // size, mask=absent))


def _dense(column: Column, shape: tuple[int, ...]) -> Column:
    assert column.indices is not None
    dense = np.full(
        (len(column), *shape), b"" if column.values.dtype == object else 0, column.values.dtype
    )
    dense[np.repeat(np.arange(len(column)), column.counts()), *column.indices.T] = column.values
    return Column(dense)
