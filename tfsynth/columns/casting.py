"""Converts values to the type and shape of a field, exactly or with an error."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfsynth.columns import sparse
from tfsynth.columns.block import Block, Column, bounds
from tfsynth.columns.field import Fields, StoredField
from tfsynth.columns.leaves import Misfit, common_length, is_tf
from tfsynth.columns.values import Values, as_numpy, is_typed_column, naming_the_record, values_of
from tfsynth.schema.types import FLOATS, TEXT, numpy_type

GUESSED = "The first records decided each field's type and shape. Pass schema= to declare them."
DECLARED = "Change the data, or the field in schema=."


def converted(name: str, values: Values, field: StoredField, first: int, guessed: bool) -> Column:
    """The values as the field holds them. A declared float type may round; a guessed one not."""

    def attempt(records: int) -> Column:
        return _converted(
            values if records == len(values) else values.head(records), field, guessed
        )

    advice = GUESSED if guessed else DECLARED
    return naming_the_record(attempt, len(values), name, first, advice)


def converted_column(
    name: str, column: Column, old: StoredField, new: StoredField, first: int
) -> Column:
    """A column of the field ``old`` as one of ``new``."""
    values = dataclasses.replace(Values.of(column, old), empty_is_absent=True)
    return converted(name, values, new, first, guessed=False)


def block_of(leaves: Mapping[str, Any], fields: Fields, first: int = 0) -> Block:
    """The fields of a batch, by name, as columns."""
    found = {name: values_of(name, leaves[name], first) for name in fields}
    return checked({n: converted(n, found[n], fields[n], first, guessed=True) for n in fields})


def checked(block: Block) -> Block:
    common_length({name: len(column) for name, column in block.items()})
    return block


def as_array(name: str, leaf: Any) -> Any:
    """One field of a batch as a NumPy array, or as a ragged or sparse tensor."""
    if is_tf(leaf, "RaggedTensor") or is_tf(leaf, "SparseTensor"):
        return leaf
    if sparse.is_sparse(leaf):
        return sparse.as_tensor(leaf)
    if not is_typed_column(leaf):
        array = as_numpy(leaf)
        if array.dtype != object or not array.ndim or is_tf(leaf, "Tensor"):
            return array
        leaf = array
    values = values_of(name, leaf)
    column = converted(name, values, values.field, 0, guessed=True)
    if not column.splits:
        return column.values
    import tensorflow as tf

    flat = tf.constant(column.values, tf.string) if values.field.type in TEXT else column.values
    return tf.RaggedTensor.from_nested_row_splits(flat, column.splits, validate=False)


def _converted(values: Values, field: StoredField, guessed: bool) -> Column:
    column = values.column
    if values.absent is not None and field.shape[:1] != (-1,):
        raise Misfit('is absent, which needs a key such as "present": 0.5 in a schema.')
    must_agree = guessed or (values.unit and field.unit)
    if must_agree and values.unit != field.unit and column.values.size:
        raise Misfit(f"holds {values.unit or values.type}, not {field.unit or field.type}.")
    cast = _cast(column.values, values.type, field.type, guessed)
    column = _reshaped(Column(cast, column.splits), field, values.type is not None)
    indices, absent = _indices(values, field), values.column.absent
    if values.absent is not None:
        lengths = np.zeros(len(values), np.int64)
        lengths[~values.absent] = np.diff(column.splits[0])
        return Column(column.values, (bounds(lengths), *column.splits[1:]), values.absent, indices)
    # Without a mask, the empty rows of an optional field would be taken for absent ones.
    if field.optional and not values.empty_is_absent:
        absent = np.zeros(len(column), bool)
    return Column(column.values, column.splits, absent, indices)


def _indices(values: Values, field: StoredField) -> np.ndarray | None:
    """The places of sparse values, if the field stores them."""
    if field.has_indices:
        if values.type is None:
            return np.empty((0, len(field.dense_shape or ())), np.int64)
        if values.dense_shape != field.dense_shape:
            have, want = list(values.dense_shape or ()), list(field.dense_shape or ())
            found = f"has the shape {have}" if have else "is dense"
            raise Misfit(f"{found}, but the field is sparse with the shape {want}.")
        return values.column.indices
    if values.dense_shape and not sparse.is_lists(values.column):
        raise Misfit("is sparse with gaps, so it needs a fixed shape, as in tf.SparseTensorSpec.")
    return None


def _cast(values: np.ndarray, have: str | None, want: str, guessed: bool) -> np.ndarray:
    if have == want or (have in TEXT and want in TEXT):
        return values
    if not values.size:
        return np.empty(values.shape, numpy_type(want))
    if have in TEXT or want in TEXT or (values.dtype.kind == "c" and "complex" not in want):
        raise Misfit(f"holds {'text' if have in TEXT else have}, not {want}.")
    with np.errstate(all="ignore"):
        cast = values.astype(numpy_type(want))
        if values.dtype.kind not in "biu" and (want in FLOATS or "complex" in want):
            wrong = np.isinf(cast) > np.isinf(values)
            if guessed:
                wrong = (cast != values) & ~np.isnan(values)
        else:
            wrong = (cast.real.astype(values.dtype) != values) | ((cast.real < 0) != (values < 0))
    if wrong.any():
        raise Misfit(f"holds {values[wrong][0]}, which {want} cannot hold.")
    return cast


def _reshaped(column: Column, field: StoredField, typed: bool) -> Column:
    """The column with the field's ragged dimensions, and no others."""
    shape, rank = field.shape, field.ragged_rank
    values, splits = column.values, column.splits
    missing = len(shape) - (len(splits) + values.ndim - 1)
    if missing > 0 and not typed:  # An empty list does not show how deep it is.
        deeper = shape[len(splits) :]
        values = np.empty((0, *(max(size, 0) for size in deeper)), values.dtype)
    elif missing == 1 and (shape[0] == 1 or (shape[0] < 0 and (field.optional or not shape[1:]))):
        if splits:  # One value is a list of one.
            splits = (np.arange(len(column) + 1), *splits)
        else:
            values = values[:, np.newaxis]
    elif not shape and column.dimensions() == (1,):
        return Column(values.reshape(-1))
    sizes = [
        *(set(np.unique(np.diff(edges))) for edges in splits),
        *({n} for n in values.shape[1:]),
    ]
    if len(sizes) != len(shape) or any(n >= 0 and s - {n} for s, n in zip(sizes, shape)):
        last = column.cut(max(len(column) - 1, 0), len(column))
        hint = " If the data gives single records, pass batched=False." if missing == 1 else ""
        raise Misfit(f"has the shape {list(last.dimensions())}, not {list(shape)}.{hint}")
    if len(splits) > rank:
        rows = len(splits[rank]) - 1
        return Column(values.reshape(rows, *shape[rank:]), splits[:rank])
    inner = Column.from_array(values, rank - len(splits))
    return Column(inner.values, splits + inner.splits)
