"""The JSON file that says what a set of shards holds. docs/manifest.md defines it."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fastcrc.crc32 import iscsi as crc32c

from tfsynth import storage
from tfsynth.errors import CorruptRecordError
from tfsynth.formats.base import Format
from tfsynth.formats.layout import Layout
from tfsynth.formats.registry import FORMATS

VERSION = 1


@dataclass(frozen=True)
class ShardInfo:
    """What is known of one finished file."""

    name: str
    bytes: int
    crc32c: int
    records: int = 0
    index: "ShardInfo | None" = None

    @property
    def files(self) -> list["ShardInfo"]:
        return [self.index, self] if self.index else [self]

    def to_json(self) -> dict[str, Any]:
        content = dataclasses.asdict(self)
        if self.index:
            del content["index"]["records"], content["index"]["index"]
        return {key: value for key, value in content.items() if value is not None}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "ShardInfo":
        index = cls.from_json(content["index"]) if "index" in content else None
        name = plain_name(content["name"])
        return cls(
            name,
            int(content["bytes"]),
            int(content["crc32c"]),
            int(content.get("records", 0)),
            index,
        )


def plain_name(name: Any) -> str:
    """A name from a file that anyone may have written, which must not lead out of its folder."""
    if not isinstance(name, str) or name in ("", ".", "..") or "/" in name:
        raise ValueError(f"{name!r} is not the name of a file in the same folder")
    return name


@dataclass(frozen=True)
class Manifest:
    format: Format
    layout: Layout | None  # None for payloads that were written as they came
    shards: list[ShardInfo]
    recipe: dict[str, Any] | None = None
    fingerprint: str | None = None

    def to_bytes(self) -> bytes:
        content = {
            "version": VERSION,
            "format": self.format.name,
            "options": self.format.options(),
            "records": sum(shard.records for shard in self.shards),
            **(self.layout.to_json() if self.layout else {"structure": None, "fields": None}),
            "recipe": self.recipe,
            "fingerprint": self.fingerprint,
            "shards": [shard.to_json() for shard in self.shards],
        }
        return json.dumps(content | {"crc32c": _checksum(content)}, indent=1).encode() + b"\n"

    @classmethod
    def load(cls, path: str) -> "Manifest | None":
        """None if there is no such file."""
        text = storage.read_bytes(path)
        if text is None:
            return None
        try:
            content = json.loads(text)
            if content["version"] == VERSION:
                return cls._parse(content)
            problem = f"has version {content['version']!r}; upgrade tfsynth, which reads {VERSION}."
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            problem = f"is damaged ({type(error).__name__}: {error})."
        raise CorruptRecordError(
            f"{problem} Without this manifest the data files still open.", path
        )

    @classmethod
    def _parse(cls, content: dict[str, Any]) -> "Manifest":
        if content.pop("crc32c") != _checksum(content):
            raise ValueError("it has changed since it was written")
        shards = [ShardInfo.from_json(shard) for shard in content["shards"]]
        format = FORMATS[content["format"]](**content["options"])
        layout = None if content["fields"] is None else Layout.from_json(content)
        return cls(format, layout, shards, content["recipe"], content["fingerprint"])


def _checksum(content: dict[str, Any]) -> int:
    return crc32c(json.dumps(content, sort_keys=True, separators=(",", ":")).encode())
