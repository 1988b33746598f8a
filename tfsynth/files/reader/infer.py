"""Infers the layout of records that have no manifest."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tfsynth.columns.block import Column, objects
from tfsynth.columns.field import StoredField
from tfsynth.formats import tensors
from tfsynth.formats.buffers import Spans
from tfsynth.formats.errors import BadRecords, MixedTypes
from tfsynth.formats.fields import Lists
from tfsynth.formats.layout import RAW_LAYOUT, Layout
from tfsynth.formats.mindrecord.entries import is_text
from tfsynth.formats.records import RawRecords

_GROUP = 1 << 16


@dataclass
class _Seen:
    kind: str | None = None
    kinds: set[str] = field(default_factory=set)  # of its lists that were not empty
    records: int = 0
    count: int | None = None  # the length of all its lists so far, or -1
    feature_list: bool = False
    text: bool = True
    huge: bool = False  # whether it has had a number beyond int64


class Survey:
    """Gathers the types and lengths of each key, over the records that it is shown."""

    def __init__(self) -> None:
        self.records = 0
        self.opaque = False  # whether some records are unknown messages, which makes all payloads
        self._seen: dict[str, _Seen] = {}
        self._declared: dict[str, tuple[str, Sequence[int]]] = {}

    def decode(self, records: RawRecords) -> dict[str, Lists]:
        """The lists by key, without the keys whose types differ within these records."""
        if self.opaque:
            return {}
        lists, found, conflicts = records.lists(), {}, {}
        for key in lists:
            try:
                found[key] = lists[key]
            except MixedTypes as mixed:
                conflicts[key] = mixed.kinds
        if lists.keys() - self._seen.keys() and not _are_recognised(records):
            self.opaque = True
        for key, kinds in conflicts.items():
            self._seen.setdefault(key, _Seen()).kinds.update(kinds)
        self._declared |= records.codec.declared
        return found

    def add(self, lists: dict[str, Lists], records: int) -> None:
        self.records += records
        for key, stored in lists.items():
            seen, feature_list = self._seen.setdefault(key, _Seen()), stored.steps is not None
            if not seen.kinds:
                seen.kind, seen.feature_list = stored.kind or seen.kind, feature_list
            if len(stored.values):
                seen.kinds.add(
                    f"a feature list of {stored.kind}" if feature_list else str(stored.kind)
                )
            seen.records += records
            counts = np.atleast_1d(stored.counts)
            same = len(counts) and counts.min() == counts.max() and seen.count in (None, counts[0])
            seen.count = int(counts[0]) if same else -1
            if stored.kind == "bytes" and seen.text:
                seen.text = _is_text(stored.values)
            seen.huge |= stored.kind == "uint64" and bool((stored.values >> np.uint64(63)).any())

    @property
    def conflicts(self) -> dict[str, tuple[str, ...]]:
        """The keys that have several types, with those types. They are no fields."""
        found = {key: tuple(sorted(seen.kinds)) for key, seen in sorted(self._seen.items())}
        return {key: kinds for key, kinds in found.items() if len(kinds) > 1 and not self.opaque}

    def layout(self) -> Layout:
        keys = [] if self.opaque else sorted(self._seen.keys() - self.conflicts.keys())
        fields = {key: self._field(key, self._seen[key]) for key in keys}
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


def _are_recognised(records: RawRecords) -> bool:
    """False if some of them decode only by chance, and are other messages."""
    try:
        return records.codec.recognises(*records.parts)
    except BadRecords:
        return False


def _is_text(strings: Spans) -> bool:
    if tensors.parse(strings[:1]):  # A tensor of words can be valid UTF-8.
        return False
    groups = (strings[first : first + _GROUP] for first in range(0, len(strings), _GROUP))
    return all(
        is_text(Column(objects(Spans.consecutive(group.joined(), group.lengths).to_list())))
        for group in groups
    )
