"""Infers the layout of records that have no manifest."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfsynth.formats.base import Format, Records
from tfsynth.formats.columns import Column, objects
from tfsynth.formats.errors import refuse
from tfsynth.formats.fields import Lists, StoredField
from tfsynth.formats.layout import RAW_LAYOUT, Layout
from tfsynth.formats.mindrecord.entries import is_text


@dataclass
class _Seen:
    kind: str | None = None
    filled: bool = False  # whether it has had a value, and not only empty lists
    records: int = 0
    count: int | None = None  # the length of all its lists so far, or -1
    feature_list: bool = False
    text: bool = True
    huge: bool = False  # whether it has had a number beyond int64


class Survey:
    def __init__(self) -> None:
        self.records = 0
        self._seen: dict[str, _Seen] = {}
        self._declared: dict[str, tuple[str, Sequence[int]]] = {}

    def decode(self, format: Format, records: Records) -> dict[str, Lists]:
        """Decode records, and refuse those whose types contradict the earlier ones."""
        lists = format.decode(records)
        for key, stored in lists.items():
            seen, found = self._seen.get(key), (stored.kind, stored.steps is not None)
            if (
                seen
                and seen.filled
                and len(stored.values)
                and found != (seen.kind, seen.feature_list)
            ):
                problem = f"has another type in {key!r} than the {seen.kind} of other records."
                refuse(None, stored.per_record(len(records)) > 0, problem)
        self._declared |= format.declared_types
        return lists

    def add(self, lists: dict[str, Lists], records: int) -> None:
        self.records += records
        for key, stored in lists.items():
            seen = self._seen.setdefault(key, _Seen())
            if not seen.filled:
                seen.kind, seen.feature_list = stored.kind or seen.kind, stored.steps is not None
            seen.filled |= len(stored.values) > 0
            seen.records += records
            counts = np.atleast_1d(stored.counts)
            same = len(counts) and counts.min() == counts.max() and seen.count in (None, counts[0])
            seen.count = int(counts[0]) if same else -1
            if stored.kind == "bytes" and seen.text:
                seen.text = is_text(Column(objects(stored.values.to_list())))
            seen.huge |= stored.kind == "uint64" and bool((stored.values >> np.uint64(63)).any())

    def layout(self) -> Layout:
        fields = {key: self._field(key, seen) for key, seen in sorted(self._seen.items())}
        return Layout.flat(fields) if fields else RAW_LAYOUT

    def _field(self, key: str, seen: _Seen) -> StoredField:
        count = seen.count if seen.count and seen.records == self.records else -1
        if declared := self._declared.get(key):
            type, shape = declared
            known = max(int(np.prod([size for size in shape if size >= 0])), 1)
            shape = [count // known if size < 0 < count else size for size in shape]
            return StoredField(type, tuple(shape), type, key)
        type = kind = seen.kind or "bytes"
        if kind == "bytes" and seen.text and key not in ("payload", "data"):
            type = "string"
        if kind == "uint64" and not seen.huge:
            type = "int64"
        if seen.feature_list:
            return StoredField(type, (-1, -1), kind, key, feature_list=True)
        return StoredField(type, () if count == 1 else (count,), kind, key)
