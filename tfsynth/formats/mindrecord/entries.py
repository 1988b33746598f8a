"""A row's two entries: the blob of its arrays and bytes, and the msgpack map of the rest."""

from dataclasses import dataclass
from typing import Any

import msgpack
import numpy as np

from tfsynth.columns.block import Column
from tfsynth.formats.buffers import Piece, Rows, Spans, array_piece, cast, number_piece, windows
from tfsynth.formats.errors import BadRecords, refuse
from tfsynth.formats.fields import Lists
from tfsynth.formats.mindrecord import integers

TYPES = ("int32", "int64", "float32", "float64", "string", "bytes")


@dataclass(frozen=True)
class Entries:
    """The codec for one schema, which maps each name to its type and perhaps its shape."""

    schema: dict[str, dict[str, Any]]
    blob_keys: list[str]
    version: str

    @classmethod
    def of(cls, schema: dict[str, dict[str, Any]], version: str) -> "Entries":
        blobs = [
            key for key, entry in schema.items() if "shape" in entry or entry["type"] == "bytes"
        ]
        return cls(dict(sorted(schema.items())), sorted(blobs), version)

    @property
    def raw_keys(self) -> list[str]:
        return [key for key in self.schema if key not in self.blob_keys]

    @property
    def declared(self) -> dict[str, tuple[str, list[int]]]:
        return {key: (entry["type"], entry.get("shape", [])) for key, entry in self.schema.items()}

    def recognises(self, blobs: Spans, raws: Spans) -> bool:
        return True

    def _packs(self, key: str) -> bool:
        return self.version == "3.0" and self.schema[key]["type"].startswith("int")

    def encode(self, lists: dict[str, Lists], count: int) -> tuple[Rows, Rows]:
        """The blob entries and the raw entries, each after its length."""
        blobs = [self._blob(key, lists[key], count) for key in self.blob_keys]
        if len(blobs) > 1:
            blobs = [_sized(blob, ">u8") for blob in blobs]
        raw: list[Piece] = [b"\xde" + len(self.raw_keys).to_bytes(2)]
        for key in self.raw_keys:
            raw += [msgpack.packb(key), *_scalars(self.schema[key]["type"], lists[key].values)]
        raw = raw if self.raw_keys else [msgpack.packb({"id": 0})]
        blob = Rows(count, *blobs) if blobs else Rows(count, bytes(4))
        return _sized(blob, "<u8"), _sized(Rows(count, *raw), "<u8")

    def _blob(self, key: str, stored: Lists, count: int) -> Rows:
        if stored.kind == "bytes":
            return Rows(count, stored.values)
        if self._packs(key):
            return integers.encode(stored.values, stored.counts, count)
        values = stored.values.astype(self.schema[key]["type"], copy=False)
        return Rows(count, array_piece(values, stored.counts, count))

    def decode(self, blobs: Spans, raws: Spans) -> dict[str, Lists]:
        lists = {key: self._array(key, spans) for key, spans in self._split(blobs).items()}
        rows = _maps(raws) if self.raw_keys else []
        lists |= {key: _column(key, self.schema[key]["type"], rows) for key in self.raw_keys}
        return dict(sorted(lists.items()))

    def _split(self, blobs: Spans) -> dict[str, Spans]:
        if len(self.blob_keys) < 2:
            return dict.fromkeys(self.blob_keys, blobs)
        found, at, ends = {}, blobs.starts, blobs.starts + blobs.lengths
        for key in self.blob_keys:
            refuse(None, at + 8 > ends, f"ends before {key!r}.")
            lengths = windows(blobs.data, ">i8")[at].astype(np.int64)
            refuse(
                None, (lengths < 0) | (lengths > ends - at - 8), f"has a bad length for {key!r}."
            )
            found[key], at = Spans(blobs.data, at + 8, lengths), at + 8 + lengths
        refuse(None, at != ends, "has bytes after its last field.")
        return found

    def _array(self, key: str, spans: Spans) -> Lists:
        type = self.schema[key]["type"]
        if type == "bytes":
            return Lists(spans, 1)
        if self._packs(key):
            return Lists(*integers.decode(key, spans, type), type=type)
        counts, rest = np.divmod(spans.lengths, np.dtype(type).itemsize)
        refuse(None, rest != 0, f"ends inside a number of {key!r}.")
        return Lists(spans.joined().view(type), counts)


def is_text(column: Column) -> bool:
    """Whether MindSpore can hold all these values as strings: UTF-8 with no zero byte."""
    try:
        joined = b"\n".join(column.values.ravel().tolist()).decode()
    except UnicodeDecodeError:
        return False
    return "\0" not in joined


def _sized(rows: Rows, dtype: str) -> Rows:
    return Rows(rows.count, number_piece(rows.lengths, dtype), rows)


def _scalars(type: str, values: Any) -> list[Piece]:
    """msgpack's fixed-width forms, so that no value needs a call of its own."""
    if type == "string":
        return [b"\xdb", number_piece(values.lengths, ">u4"), values]
    if type.startswith("int"):
        return [b"\xd3", number_piece(values, ">i8")]
    return [b"\xcb", number_piece(cast(values, np.float64), ">f8")]


def _maps(raws: Spans) -> list[Any]:
    rows: list[Any] = []
    try:
        for entry in raws.to_list():
            rows.append(msgpack.unpackb(entry, raw=True))
    except (ValueError, TypeError):
        raise BadRecords(np.array([len(rows)]), "has scalars that are not valid msgpack.") from None
    return rows


def _column(key: str, type: str, rows: list[Any]) -> Lists:
    name = key.encode()
    values: list[Any] = [row.get(name) if isinstance(row, dict) else None for row in rows]
    allowed = {"s": (bytes,), "i": (int,), "f": (int, float)}[type[0]]
    problem = f"has no {type} in {key!r}."
    refuse(None, np.array([not isinstance(value, allowed) for value in values], bool), problem)
    if type == "string":
        return Lists(Spans.of(values), 1)
    if type.startswith("int"):
        low, high = np.iinfo(type).min, np.iinfo(type).max
        if values and not low <= min(values) <= max(values) <= high:
            refuse(None, np.array([not low <= value <= high for value in values]), problem)
        return Lists(np.array(values, type), 1)
    return Lists(cast(np.array(values, np.float64), type), 1)
