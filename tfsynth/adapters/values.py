"""Arrays, tensors and lists as columns."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfsynth.formats.buffers import bounds
from tfsynth.formats.columns import Block, Column, objects
from tfsynth.formats.fields import Fields, StoredField
from tfsynth.schema.structure import name_parts
from tfsynth.schema.types import TYPES

NOT_A_BATCH = "If each element is a single record, pass batched=False."


def nested(data: Any, top: bool = True) -> Any:
    """``data`` with tuples and dicts as its only containers, read as ``model.fit`` reads it."""
    if isinstance(data, Mapping):
        return {
            str(key): part if isinstance(part, list) else nested(part, False)
            for key, part in data.items()
        }
    if hasattr(data, "_fields") and isinstance(data, tuple):
        return nested(data._asdict())  # type: ignore[attr-defined]
    if top and hasattr(data, "columns") and hasattr(data, "to_numpy"):
        return {str(name): data[name] for name in data.columns}
    if isinstance(data, tuple):
        while data and data[-1] is None:
            data = data[:-1]
        return tuple(nested(part, False) for part in data)
    if isinstance(data, list) and data and all(_is_array(part) for part in data):
        return tuple(data)
    return data


def _is_array(thing: Any) -> bool:
    return hasattr(thing, "shape") and len(thing.shape) > 0


def column_of(name: str, leaf: Any) -> tuple[Column, str]:
    """One field of many records, and its type."""
    tf = sys.modules.get("tensorflow")
    if tf and isinstance(leaf, tf.RaggedTensor):
        splits = tuple(np.asarray(edges, np.int64) for edges in leaf.nested_row_splits)
        column, type = column_of(name, leaf.flat_values)
        return Column(column.values, splits), type
    if (tf and isinstance(leaf, tf.SparseTensor)) or hasattr(leaf, "tocsr"):
        raise sparse_error(name)
    if isinstance(leaf, np.ma.MaskedArray) and np.ma.is_masked(leaf):
        raise ValueError(f"Field {name!r} has masked values; fill them first, with .filled(value).")
    array = objects(leaf) if isinstance(leaf, list | tuple) else np.asarray(leaf)
    if array.ndim == 0:
        raise ValueError(
            f"Field {name!r} is a single value, so it has no rows to write. {NOT_A_BATCH}"
        )
    if array.dtype.kind in "OSUT":
        column, type = _from_objects(name, array.astype(object, copy=False))
        return column, "string" if tf and tf.is_tensor(leaf) and type == "bytes" else type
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
        numbers = np.array(items)
        if numbers.dtype == object or (numbers.dtype.kind == "f" and kinds == {int}):
            raise ValueError(f"Field {name!r} holds integers that no 64-bit type holds all of.")
        return Column(numbers.reshape(array.shape)), numbers.dtype.name
    if array.ndim == 1 and all(isinstance(item, list | tuple) or _is_array(item) for item in items):
        return _from_rows(name, items)
    found = ", ".join(sorted(kind.__name__ for kind in kinds))
    raise TypeError(
        f"Field {name!r} holds {found}. A field is all numbers, all text or all lists; fill in "
        "missing values first."
    )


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


def block_of(batch: Any, fields: Fields) -> Block:
    """A batch as columns, held as these fields say."""
    leaves = name_parts(nested(batch))[1]
    if leaves.keys() != fields.keys():
        raise ValueError(
            f"A batch has the fields {list(leaves)}, but the first had {list(fields)}."
        )
    block = {
        name: conformed(name, *column_of(name, leaves[name]), field)
        for name, field in fields.items()
    }
    return check_lengths(block)


def check_lengths(block: Block) -> Block:
    lengths = {name: len(column) for name, column in block.items()}
    if len(set(lengths.values())) > 1:
        raise unequal_lengths(lengths)
    return block


def unequal_lengths(lengths: Mapping[str, int]) -> ValueError:
    return ValueError(f"The fields have different numbers of rows: {lengths}. {NOT_A_BATCH}")
