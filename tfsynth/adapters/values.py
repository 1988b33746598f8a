"""Arrays, tensors and lists as columns."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfsynth.adapters.structure import common_length, is_array, is_tf, named_leaves
from tfsynth.formats.buffers import Spans, bounds
from tfsynth.formats.columns import Block, Column, objects
from tfsynth.formats.errors import BadRecords
from tfsynth.formats.fields import Fields, StoredField
from tfsynth.formats.layout import Layout
from tfsynth.formats.payloads.example import Example
from tfsynth.schema.types import TYPES


def as_array(name: str, leaf: Any) -> Any:
    """One field of a batch as a NumPy array, or as a ragged or sparse tensor."""
    if is_tf(leaf, "RaggedTensor") or is_tf(leaf, "SparseTensor"):
        return leaf
    if not isinstance(leaf, list):
        leaf = np.asarray(leaf)
        if leaf.dtype != object or not leaf.ndim or isinstance(next(leaf.flat, ""), str | bytes):
            return leaf
    column = column_of(name, leaf)[0]
    if not column.splits:
        return column.values
    import tensorflow as tf

    return tf.RaggedTensor.from_nested_row_splits(column.values, column.splits, validate=False)


def column_of(name: str, leaf: Any) -> tuple[Column, str]:
    """One field of many records, and its type."""
    if is_tf(leaf, "RaggedTensor"):
        splits = tuple(np.asarray(edges, np.int64) for edges in leaf.nested_row_splits)
        column, type = column_of(name, leaf.flat_values)
        return Column(column.values, splits), type
    if is_tf(leaf, "SparseTensor") or hasattr(leaf, "tocsr"):
        raise sparse_error(name)
    if isinstance(leaf, np.ma.MaskedArray) and np.ma.is_masked(leaf):
        raise ValueError(f"Field {name!r} has masked values; fill them first, with .filled(value).")
    array = objects(leaf) if isinstance(leaf, list | tuple) else np.asarray(leaf)
    if array.ndim == 0:
        common_length({name: None})
    if array.dtype.kind in "OSUT":
        column, type = _from_objects(name, array.astype(object, copy=False))
        return column, "string" if is_tf(leaf, "Tensor") and type == "bytes" else type
    if array.dtype.name not in TYPES:
        raise TypeError(f"Field {name!r} is {array.dtype}; convert it to numbers or text.")
    return Column(array.astype(array.dtype.newbyteorder("="), copy=False)), array.dtype.name


def sparse_error(name: str) -> TypeError:
    return TypeError(
        f"Field {name!r} is sparse; make it dense or ragged, as tf.sparse.to_dense does."
    )


def _from_objects(name: str, array: np.ndarray) -> tuple[Column, str]:
    items = array.ravel().tolist()
    kinds = set(map(type, items))
    if all(issubclass(kind, str | bytes) for kind in kinds):
        if not any(issubclass(kind, str) for kind in kinds):
            return Column(array), "bytes"
        encoded = objects([item.encode() if isinstance(item, str) else item for item in items])
        return Column(encoded.reshape(array.shape)), "string"
    if all(issubclass(kind, int | float | complex | np.number | np.bool_) for kind in kinds):
        values = _numbers(name, items, kinds)
        return Column(values.reshape(array.shape)), values.dtype.name
    if array.ndim == 1 and all(isinstance(item, list | tuple) or is_array(item) for item in items):
        return _from_rows(name, items)
    found = ", ".join(sorted(kind.__name__ for kind in kinds))
    raise TypeError(
        f"Field {name!r} holds {found}. A field is all numbers, all text or all lists; fill in "
        "missing values first."
    )


def _numbers(name: str, items: list[Any], kinds: set[type]) -> np.ndarray:
    """Python integers are int64, or uint64 where only that holds them all. None is rounded."""
    values = np.array(items)
    whole = [issubclass(kind, numbers.Integral) for kind in kinds]
    if values.dtype.kind in "bi" or not any(whole):
        return values
    if all(whole):
        if min(items) >= 0 and max(items) < 1 << 64:
            return values if values.dtype.kind == "u" else np.array(items, np.uint64)
        raise ValueError(f"Field {name!r} holds integers that no 64-bit type holds all of.")
    for item in items:
        if isinstance(item, numbers.Integral) and not abs(int(item)) <= 1 << 53:
            raise ValueError(f"Field {name!r} holds floats, and {item}, which a float would round.")
    return values


def _from_rows(name: str, rows: list[Any]) -> tuple[Column, str]:
    lengths = np.array([len(row) for row in rows])
    filled = [row for row in rows if len(row)] or rows
    if (
        all(isinstance(row, np.ndarray) for row in filled)
        and len({row.shape[1:] for row in filled}) == 1
    ):
        inner, type = column_of(name, np.concatenate(filled))
    else:
        inner, type = column_of(name, [item for row in rows for item in row])
    if not inner.splits and (lengths == lengths[0]).all():
        return Column(inner.values.reshape(len(rows), lengths[0], *inner.values.shape[1:])), type
    return Column(inner.values, (bounds(lengths), *inner.splits)), type


def field_of(column: Column, type: str) -> StoredField:
    return StoredField(type, (-1,) * len(column.splits) + column.values.shape[1:])


def conformed(name: str, column: Column, type: str, field: StoredField) -> Column:
    """A later batch's column, held as the field of the first batch says."""
    rank, extra = field.ragged_rank, field.ragged_rank - len(column.splits)
    texts = {type, field.type} <= {"string", "bytes"}
    if (
        extra < 0
        or column.values.shape[extra + 1 :] != field.shape[rank:]
        or column.values.ndim <= extra
    ):
        raise ValueError(
            f"Field {name!r} changed from shape {list(field.shape)} to "
            f"{list(column.dimensions())}. Pad it, or give it as a tf.RaggedTensor throughout."
        )
    if type != field.type and not texts:
        raise ValueError(
            f"Field {name!r} changed from {field.type} to {type}; cast it to one type."
        )
    inner = Column.from_array(column.values, extra)
    return Column(inner.values, column.splits + inner.splits)


def described(batch: Any) -> tuple[Layout, Block]:
    """A batch as columns, and the layout that it shows."""
    structure, leaves = named_leaves(batch)
    if not leaves:
        raise ValueError("The data has no fields.")
    found = {name: column_of(name, leaf) for name, leaf in leaves.items()}
    fields = {name: field_of(*each) for name, each in found.items()}
    return Layout(structure, fields), checked({name: each[0] for name, each in found.items()})


def block_of(batch: Any, fields: Fields) -> Block:
    """A batch as columns, held as these fields say."""
    leaves = named_leaves(batch)[1]
    if leaves.keys() != fields.keys():
        raise ValueError(
            f"A batch has the fields {list(leaves)}, but the first had {list(fields)}."
        )
    return checked({n: conformed(n, *column_of(n, leaves[n]), fields[n]) for n in fields})


def are_examples(strings: Sequence[bytes]) -> bool:
    """Whether there are strings, and the first few are serialized Examples with features."""
    try:
        found = [Example().decode(Spans.of([string])) for string in strings[:8]]
    except BadRecords:
        return False
    return bool(found) and all(any(each.kind for each in lists.values()) for lists in found)


def checked(block: Block) -> Block:
    common_length({name: len(column) for name, column in block.items()})
    return block
