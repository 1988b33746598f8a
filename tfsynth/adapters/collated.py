"""Batches as PyTorch collates them: text in a tuple, and a record's list turned on its side."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfsynth.columns.block import objects
from tfsynth.columns.leaves import is_array
from tfsynth.schema.structure import MOST_DEPTH


class Collation:
    """Puts the batches of one loader into the form that every other batch has."""

    def __init__(self, loader: Any) -> None:
        collate = getattr(loader, "collate_fn", None)
        self._is_default = getattr(collate, "__name__", "") == "default_collate"
        self._turned: dict[tuple[Any, ...], bool] = {}  # The first batch decides for each list.

    def undone(self, part: Any, path: tuple[Any, ...] = ()) -> Any:
        """The batch, with a row for each record in all of its fields."""
        if len(path) > MOST_DEPTH:
            return part
        if isinstance(part, Mapping):
            rows = next((each.shape[0] for each in part.values() if is_array(each)), None)
            return {key: self._entry(each, (*path, key), rows) for key, each in part.items()}
        if path and isinstance(part, tuple) and _is_text(part):
            return objects(part)
        if type(part) is tuple or (not path and _lists_fields(part)):
            return tuple(self.undone(each, (*path, at)) for at, each in enumerate(part))
        return part

    def _entry(self, part: Any, path: tuple[Any, ...], rows: int | None) -> Any:
        """A value of a dict, whose arrays have so many ``rows``."""
        if not isinstance(part, list) or not part:
            return self.undone(part, path)
        if path not in self._turned:
            self._turned[path] = self._is_turned(part, path, rows)
        if not self._turned[path]:
            return part
        return np.stack([objects(x) if isinstance(x, tuple) else x for x in part], axis=1)

    def _is_turned(self, items: list[Any], path: tuple[Any, ...], rows: int | None) -> bool:
        """Whether each item is one place of every record's list, rather than one record."""
        if not all(is_array(item) or isinstance(item, tuple) for item in items):
            return False
        if set(map(len, items)) != {rows or len(items[0])}:
            return False
        if self._is_default or rows not in (None, len(items)):
            return True
        if type(items[0]).__module__ == "torch":
            raise ValueError(
                f"Field {path[-1]!r} is a list of tensors. Each could be one record, or one "
                "place in all records. Pass the DataLoader itself, or stack the tensors."
            )
        return False


def _is_text(items: Any) -> bool:
    return bool(items) and all(isinstance(item, str | bytes) for item in items)


def _lists_fields(batch: Any) -> bool:
    """Whether it is ``[x, y]`` with a dict or a tuple in it, which no list of rows has."""
    if not isinstance(batch, list) or len(batch) not in (2, 3):
        return False
    has_text = any(isinstance(part, tuple) and _is_text(part) for part in batch)
    has_dict = any(isinstance(part, Mapping) for part in batch)
    return has_text or (has_dict and any(map(is_array, batch)))
