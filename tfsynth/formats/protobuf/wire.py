"""Protobuf's wire format, one nesting level of many messages at a time."""

from array import array as packed_array
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfsynth.formats.buffers import Piece, Rows, Spans, common
from tfsynth.formats.errors import BadRecords, refuse
from tfsynth.formats.protobuf import varints

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
_FIXED_SIZES = np.array([0, 8, 0, -1, -1, 4, -1, -1])
_MALFORMED = "is not a well-formed protobuf message."
_FEW = 24  # below this many messages, a loop in Python beats a round of NumPy calls


def delimited(number: int, count: int, *parts: Piece | Rows) -> Rows:
    """Field ``number`` of ``count`` messages, holding ``parts``."""
    body = Rows(count, *parts)
    return Rows(count, bytes([number << 3 | DELIMITED]), varints.prefix(body.lengths), body)


def map_entry(number: int, key: str, value: Rows) -> Rows:
    """One entry of the map in field ``number``."""
    count = value.count
    return delimited(number, count, delimited(1, count, key.encode()), delimited(2, count, value))


@dataclass(frozen=True)
class Nodes:
    """Messages or fields, in order, each with the record and the parent node it is in."""

    data: Any
    table: np.ndarray  # a row each of starts, ends, tags, parents and records

    @classmethod
    def of(cls, payloads: Spans) -> "Nodes":
        each = np.arange(len(payloads))
        rows = [payloads.starts, payloads.starts + payloads.lengths, each * 0, each, each]
        return cls(payloads.data, np.array(rows))

    def __len__(self) -> int:
        return self.table.shape[1]

    def __getitem__(self, which: np.ndarray) -> "Nodes":
        if which.dtype != bool:
            return Nodes(self.data, self.table.take(which, axis=1))
        return self if which.all() else Nodes(self.data, self.table.compress(which, axis=1))

    @property
    def spans(self) -> Spans:
        return Spans(self.data, self.table[0], self.table[1] - self.table[0])

    @property
    def tags(self) -> np.ndarray:
        return self.table[2]

    @property
    def parents(self) -> np.ndarray:
        return self.table[3]

    @property
    def records(self) -> np.ndarray:
        return self.table[4]

    def field(self, number: int, unpacked: int = DELIMITED) -> "Nodes":
        """The nodes of one field. A packed list may also come value by value, as ``unpacked``."""
        return self[(self.tags == number << 3 | DELIMITED) | (self.tags == number << 3 | unpacked)]

    def are_all(self, *numbers: int) -> bool:
        """Whether every node is a string or a message in one of these fields."""
        return bool(np.isin(self.tags, [number << 3 | DELIMITED for number in numbers]).all())

    def last_choice(self, *numbers: int) -> "Nodes":
        """The nodes of a ``oneof`` that count: each parent's last run of one field."""
        tags = [number << 3 | DELIMITED for number in numbers]
        nodes = self if common(self.tags) in tags else self[np.isin(self.tags, tags)]
        new_parent = np.diff(nodes.parents) != 0
        if new_parent.all():
            return nodes
        run = np.cumsum(np.append(True, new_parent | (np.diff(nodes.tags) != 0)))
        return nodes[np.isin(run, run[np.append(new_parent, True)])]

    def _only_fields(self) -> "Nodes | None":
        """``children``, if each of these messages is one string or message with a short tag."""
        array, at = np.frombuffer(self.data, np.uint8), self.table[0]
        tags, (sizes, starts) = array.take(at, mode="clip"), varints.read(array, at + 1)
        tag = common(tags) or 0
        if (
            tag & 0x87 != DELIMITED
            or tag < 8
            or ((starts + sizes != self.table[1]) | (sizes < 0)).any()
        ):
            return None
        table = self.table.copy()
        table[0], table[2], table[3] = starts, tag, np.arange(len(self))
        return Nodes(self.data, table)

    def children(self) -> "Nodes":
        """The fields of these messages."""
        if len(self) >= _FEW and len(self.data) and (only := self._only_fields()) is not None:
            return only
        array = np.frombuffer(self.data, np.uint8)
        at, limit, parents = self.table[0], self.table[1], np.arange(len(self))
        rounds: list[Any] = []
        while True:
            if not (going := at < limit).all():
                at, limit, parents = at[going], limit[going], parents[going]
            if len(at) < _FEW:
                break
            starts, at, tags, bad = _next_fields(array, at, limit)
            if bad.any():
                refuse(self.records[parents], bad, _MALFORMED)
            rounds.append((starts, at, tags, parents))
        if len(at):
            rest = self._remaining_fields(at, limit, parents)
            if not rounds:
                return Nodes(self.data, rest)
            rounds.append(rest[:4])
        table = np.empty((5, sum(len(found[0]) for found in rounds)), np.int64)
        if not len(at) and all(len(found[0]) == len(self) for found in rounds):
            for step, found in enumerate(rounds):
                for row, values in zip(table, found):
                    row[step :: len(rounds)] = values
        else:
            mixed = np.concatenate(rounds, axis=1)
            table[:4] = mixed.take(np.argsort(mixed[3], kind="stable"), axis=1)
        table[4] = self.records.take(table[3])
        return Nodes(self.data, table)

    def _remaining_fields(self, at: np.ndarray, limit: np.ndarray, parents: np.ndarray) -> Any:
        data, found = memoryview(self.data), packed_array("q")
        for position, end, parent in zip(at.tolist(), limit.tolist(), parents.tolist()):
            record = int(self.records[parent])
            while position < end:
                tag, start = _varint(data, position, end)
                if tag & 7 == DELIMITED:
                    size, start = _varint(data, start, end)
                elif tag & 7 == VARINT:
                    size = _varint(data, start, end)[1] - start
                else:
                    size = int(_FIXED_SIZES[tag & 7])
                position = start + size
                if size < 0 or position > end or not 8 <= tag < 1 << 32:
                    raise BadRecords(self.records[[parent]], _MALFORMED)
                found.extend((start, position, tag, parent, record))
        return np.frombuffer(found, np.int64).reshape(-1, 5).T

    def by_key(self) -> Iterator[tuple[str, "Nodes"]]:
        """Of these map entries, each key with its value in each record that has it."""
        if not len(self):
            return
        parts = self.children()
        keys, values = (self._last(parts.field(number)) for number in (1, 2))
        names, ids = _distinct(keys.spans, int(np.searchsorted(self.records, self.records[0] + 1)))
        order = np.argsort(ids, kind="stable")
        for name, group in zip(names, np.split(order, np.cumsum(np.bincount(ids))[:-1])):
            found = values[group]
            try:
                text = name.decode()
            except UnicodeDecodeError:
                raise BadRecords(np.unique(found.records), "has a key that is not UTF-8.") from None
            yield text, found[np.append(np.diff(found.records) != 0, True)]

    def _last(self, fields: "Nodes") -> "Nodes":
        """For each of these nodes the last of its ``fields``, or an empty one."""
        if np.array_equal(fields.parents, np.arange(len(self))):
            return fields
        table = self.table.copy()
        table[1] = table[0]
        table[:2, fields.parents] = fields.table[:2]
        return Nodes(self.data, table)


def _distinct(keys: Spans, period: int) -> tuple[list[bytes], np.ndarray]:
    """The different keys, and which of them each is. They often repeat with ``period``."""
    repeats, rest = divmod(len(keys), period)
    if not rest and (keys.lengths.reshape(repeats, -1) == keys.lengths[:period]).all():
        letters = keys.joined().reshape(repeats, -1)
        if (letters == letters[0]).all():
            keys = keys[:period]
    listed = keys.to_list()
    ids = {name: position for position, name in enumerate(dict.fromkeys(listed))}
    found = np.fromiter(map(ids.__getitem__, listed), np.min_scalar_type(len(ids)), len(listed))
    return list(ids), np.tile(found, repeats) if len(listed) == period and not rest else found


def _next_fields(array: np.ndarray, at: np.ndarray, limit: np.ndarray) -> tuple[np.ndarray, ...]:
    tags, after_tag = varints.read(array, at)
    sizes, starts = varints.read(array, after_tag)
    wire = tags & 7
    if (plain := wire != DELIMITED).any():
        own = np.where(wire == VARINT, starts - after_tag, _FIXED_SIZES[wire])
        sizes, starts = np.where(plain, own, sizes), np.where(plain, after_tag, starts)
    bad = (sizes < 0) | (sizes > limit - starts) | (tags < 8) | (tags >= 1 << 32)
    return starts, starts + sizes, tags, bad


def _varint(data: memoryview, position: int, end: int) -> tuple[int, int]:
    if position < end and data[position] < 0x80:
        return data[position], position + 1
    value = 0
    for at in range(position, min(position + 10, end)):
        value |= (data[at] & 0x7F) << 7 * (at - position)
        if data[at] < 0x80:
            return value, at + 1
    return 0, end + 1
