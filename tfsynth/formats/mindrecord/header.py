"""The JSON at the start of a file: its schema, its sibling shards and its list of pages."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tfsynth.errors import CorruptRecordError
from tfsynth.formats.mindrecord.entries import TYPES, Entries

VERSIONS = ("3.0", "2.0")
MAX_HEADER_BYTES = 128 << 20
MAX_PAGE_BYTES = 256 << 20


@dataclass(frozen=True)
class Group:
    """Consecutive rows that fill one blob page, and lie together in one raw page."""

    rows: range
    blob_page: int
    blob_bytes: int
    raw_page: int
    raw_start: int
    raw_stop: int


@dataclass(frozen=True)
class Header:
    entries: Entries
    index_fields: Sequence[str]
    header_size: int
    page_size: int
    shard_names: Sequence[str]
    shard_number: int
    groups: Sequence[Group]

    def page_start(self, page: int) -> int:
        return self.header_size + page * self.page_size

    def to_bytes(self) -> bytes:
        schema = {"blob_fields": self.entries.blob_keys, "desc": "", "schema": self.entries.schema}
        indexed = [{"index_field": name, "schema_id": 0} for name in self.index_fields]
        content = {
            "header_size": self.header_size,
            "index_fields": indexed or None,
            "page": self._pages() or None,
            "page_size": self.page_size,
            "compression_size": 0,
            "schema": [schema],
            "shard_addresses": list(self.shard_names),
            "shard_id": self.shard_number,
            "statistics": None,
            "version": self.entries.version,
        }
        text = json.dumps(content, separators=(",", ":"), ensure_ascii=False).encode()
        return len(text).to_bytes(8, "little") + text

    def _pages(self) -> list[dict[str, Any]]:
        blobs: list[dict[str, Any]] = []
        raws: dict[int, dict[str, Any]] = {}
        for number, group in enumerate(self.groups):
            blob = self._page(group.blob_page, "BLOB_DATA", number, group.rows)
            blobs.append(
                blob | {"page_size": group.blob_bytes, "row_group_ids": [{"id": 0, "offset": 0}]}
            )
            raw = self._page(group.raw_page, "RAW_DATA", len(raws), range(0))
            raw = raws.setdefault(group.raw_page, raw | {"row_group_ids": []})
            raw["row_group_ids"].append({"id": number, "offset": group.raw_start})
            raw["page_size"] = group.raw_stop
        return sorted([*blobs, *raws.values()], key=lambda page: page["page_id"])

    def _page(self, page: int, type: str, number: int, rows: range) -> dict[str, Any]:
        where = {"page_id": page, "page_type": type, "page_type_id": number}
        return where | {
            "shard_id": self.shard_number,
            "start_row_id": rows.start,
            "end_row_id": rows.stop,
        }

    @classmethod
    def read(cls, stream: Any, path: str) -> "Header":
        stream.seek(0)
        length = int.from_bytes(stream.read(8), "little")
        text = stream.read(length) if 0 < length <= MAX_HEADER_BYTES else b""
        if not text or len(text) < length:
            raise CorruptRecordError(
                "cannot be read: the file's header is cut short or damaged.", path, 0, 0
            )
        try:
            return cls._parse(json.loads(text))
        except (
            ValueError,
            KeyError,
            TypeError,
            IndexError,
            AttributeError,
            RecursionError,
        ) as error:
            problem = (
                f"cannot be read: the file's header is damaged ({type(error).__name__}: {error})."
            )
            raise CorruptRecordError(problem, path, 0, 0) from None

    @classmethod
    def _parse(cls, content: dict[str, Any]) -> "Header":
        (described,) = content["schema"]
        if content["version"] not in VERSIONS:
            raise ValueError(f"version {content['version']!r} is not one of {VERSIONS}")
        entries = Entries.of(described["schema"], content["version"])
        if sorted(described["blob_fields"]) != entries.blob_keys or not entries.schema:
            raise ValueError("its blob fields are not those of its schema")
        for key, entry in entries.schema.items():
            shape = [_number(size, -1) for size in entry.get("shape", [])]
            text = entry["type"] in ("string", "bytes")
            if entry["type"] not in TYPES or shape.count(-1) > 1 or (text and "shape" in entry):
                raise ValueError(f"{key.encode()!r} is described as {entry}")
            key.encode()
        names = [name.replace("\\", "/").rpartition("/")[2] for name in content["shard_addresses"]]
        page_size = _number(content["page_size"], 1, MAX_PAGE_BYTES)
        return cls(
            Entries(entries.schema, described["blob_fields"], entries.version),
            [entry["index_field"] for entry in content["index_fields"] or []],
            _number(content["header_size"], 1),
            page_size,
            names,
            _number(content["shard_id"], 0, len(names) - 1),
            _groups(content["page"] or [], page_size),
        )


def _groups(pages: list[dict[str, Any]], page_size: int) -> list[Group]:
    raws, blobs = {}, []
    for page in pages:
        number, used = (
            _number(page["page_id"], 0, len(pages)),
            _number(page["page_size"], 0, page_size),
        )
        if page["page_type"] == "BLOB_DATA":
            rows = range(_number(page["start_row_id"]), _number(page["end_row_id"]))
            blobs.append((rows.start, _number(page["page_type_id"]), rows, number, used))
            continue
        starts = [_number(group["offset"], 0, used) for group in page["row_group_ids"]]
        for group, start, stop in zip(page["row_group_ids"], starts, [*starts[1:], used]):
            raws[group["id"]] = number, start, _number(stop, start)
    groups: list[Group] = []
    for _, group, rows, number, used in sorted(blobs, key=lambda blob: blob[:2]):
        if (
            rows.start != (groups[-1].rows.stop if groups else 0)
            or not 0 <= 8 * (rows.stop - rows.start) <= used
        ):
            raise ValueError(f"the rows of page {number} do not follow on")
        groups.append(Group(rows, number, used, *raws.pop(group)))
    if any(start < stop for _, start, stop in raws.values()):
        raise ValueError("a row group has no blob page")
    return groups


def _number(value: Any, low: int = 0, high: int = 1 << 40) -> int:
    if type(value) is not int or not low <= value <= high:
        raise ValueError(f"{value!r} is out of range")
    return value
