"""Names for the parts of a nested record."""

from collections.abc import Mapping
from typing import Any

MOST_DEPTH = 64
_PARTS = ("x", "y", "sample_weight")


def check_depth(nest: Any, subject: str) -> None:
    """Refuse dicts, tuples and lists that are nested so deeply that recursion could overflow."""
    level = [nest]
    for _ in range(MOST_DEPTH + 1):
        nests = {id(part): part for part in level if isinstance(part, Mapping | tuple | list)}
        if not nests:
            return
        level = [
            item
            for part in nests.values()
            for item in (part.values() if isinstance(part, Mapping) else part)
        ]
    raise too_deep(subject)


def too_deep(subject: str) -> ValueError:
    """The error for something that is nested beyond ``MOST_DEPTH``."""
    return ValueError(
        f"{subject} is nested more than {MOST_DEPTH} levels deep; use a flat dict of fields."
    )


def name_parts(record: Any) -> tuple[Any, dict[str, Any]]:
    """``record`` with a name in place of each leaf, and the leaves by name.

    >>> name_parts(({"ids": 1, "pair": (2, 3)}, 4))[0]
    ({'ids': 'ids', 'pair': ('pair/0', 'pair/1')}, 'y')
    """
    leaves: dict[str, Any] = {}
    if not isinstance(record, tuple):
        return _visit(leaves, record, "x", ""), leaves
    names = getattr(record, "_fields", _PARTS + tuple(f"x{i}" for i in range(3, len(record))))
    named = [_visit(leaves, part, name, "") for name, part in zip(names, record)]
    return _same_tuple(record, named), leaves


def _visit(leaves: dict[str, Any], part: Any, path: str, prefix: str, depth: int = 0) -> Any:
    # As a recursive closure this would be a cycle, which keeps the leaves until Python collects it.
    if depth > MOST_DEPTH:
        raise too_deep("The record")
    if isinstance(part, Mapping):
        return {
            key: _visit(leaves, part[key], f"{prefix}{key}", f"{prefix}{key}/", depth + 1)
            for key in part
        }
    if isinstance(part, tuple):
        paths = [f"{path}/{key}" for key in getattr(part, "_fields", range(len(part)))]
        named = [_visit(leaves, item, at, f"{at}/", depth + 1) for at, item in zip(paths, part)]
        return _same_tuple(part, named)
    while path in leaves:
        path += "_"
    leaves[path] = part
    return path


def arrange(structure: Any, values: Mapping[str, Any]) -> Any:
    """``structure`` with each name replaced by its value."""
    if isinstance(structure, Mapping):
        return {key: arrange(part, values) for key, part in structure.items()}
    if isinstance(structure, tuple | list):
        return _same_tuple(structure, [arrange(part, values) for part in structure])
    return None if structure is None else values[structure]


def _same_tuple(like: Any, items: list[Any]) -> Any:
    return like._make(items) if hasattr(like, "_make") else tuple(items)
