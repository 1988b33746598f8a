"""The tuples and dicts around the fields of a batch."""

import sys
from collections.abc import Callable, Container, Mapping
from typing import Any

from tfsynth.columns.leaves import common_length, is_array, is_frame, is_tf, own_columns
from tfsynth.schema.structure import MOST_DEPTH, arrange, name_parts, too_deep


def nested(data: Any, depth: int = 0) -> Any:
    """``data`` with tuples and dicts as its only containers, read as ``model.fit`` reads it."""
    if depth > MOST_DEPTH:
        raise too_deep("The record")
    if isinstance(data, Mapping):
        if len(set(map(str, data))) < len(data):
            raise ValueError(f"Two of the keys {list(data)} give the same field name; rename one.")
        return {
            key: part if isinstance(part, list) else nested(part, depth + 1)
            for key, part in data.items()
        }
    if isinstance(data, tuple) and hasattr(data, "_make"):
        return data._make(nested(data._asdict(), depth).values())  # type: ignore[attr-defined]
    if isinstance(data, tuple) or (isinstance(data, list) and _lists_parts(data, not depth)):
        while data and data[-1] is None:
            data = data[:-1]
        return tuple(nested(part, depth + 1) for part in data)
    if not depth and hasattr(data, "columns") and is_frame(data):
        columns = own_columns(data)
        if len(dict(columns)) < len(columns):
            raise ValueError("The table has several columns of one name. Rename them.")
        return nested(dict(columns))
    return data


def _lists_parts(items: list[Any], top: bool) -> bool:
    """Whether the list holds whole fields, as ``[x1, x2]`` does, rather than the rows of one."""
    if top and len(items) in (2, 3) and is_array(items[1]):  # [x, y], whatever x holds
        return is_array(items[0]) or isinstance(items[0], Mapping | tuple | list)
    return bool(items) and all(map(is_array, items))


def map_leaves(function: Callable[[str, Any], Any], batch: Any) -> Any:
    """``batch`` with ``function(name, leaf)`` in place of each leaf."""
    structure, leaves = name_parts(batch)
    return arrange(structure, {name: function(name, leaf) for name, leaf in leaves.items()})


def named_leaves(data: Any) -> tuple[Any, dict[str, Any]]:
    """The structure as a manifest holds it, with names for leaves, and the leaves by name."""
    return name_parts(_as_json(nested(data)))


def _as_json(data: Any) -> Any:
    if isinstance(data, tuple) and not hasattr(data, "_asdict"):
        return tuple(map(_as_json, data))
    if isinstance(data, tuple | dict):
        parts = data._asdict() if isinstance(data, tuple) else data  # type: ignore[attr-defined]
        return {str(key): _as_json(part) for key, part in parts.items()}
    return data


def pruned(structure: Any, names: Container[str]) -> Any:
    """The structure with only these fields, or None if it has none of them."""
    if isinstance(structure, dict):
        kept = {key: pruned(part, names) for key, part in structure.items()}
        return {key: part for key, part in kept.items() if part is not None} or None
    if isinstance(structure, tuple):
        parts = tuple(filter(None, (pruned(part, names) for part in structure)))
        return parts[0] if len(parts) == 1 < len(structure) else parts or None
    return structure if structure in names else None


def batch_length(batch: Any) -> int:
    """The number of records, or an error if the fields do not agree on one."""
    leaves = name_parts(batch)[1]
    return common_length({n: x.shape[0] if is_array(x) else None for n, x in leaves.items()})


def first_rows(batch: Any, count: int) -> Any:
    return batch if batch_length(batch) <= count else rows_of(batch, 0, count)


def rows_of(batch: Any, start: int, stop: int) -> Any:
    def cut(name: str, leaf: Any) -> Any:
        if not is_tf(leaf, "SparseTensor"):
            return leaf[start:stop]
        corner = [start] + [0] * (leaf.shape.rank - 1)
        return sys.modules["tensorflow"].sparse.slice(leaf, corner, [stop - start, *leaf.shape[1:]])

    return map_leaves(cut, batch)
