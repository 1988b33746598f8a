"""The JSON files beside a set: its manifest, and the marker of an unfinished write.

docs/formats.md defines both.
"""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from fastcrc.crc32 import iscsi as crc32c

from tfsynth import storage
from tfsynth.errors import CorruptRecordError
from tfsynth.files.filenames import Target, plain_name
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


@dataclass(frozen=True)
class Manifest:
    format: Format
    layout: Layout | None  # None for payloads that were written as they came
    shards: list[ShardInfo]
    recipe: dict[str, Any] | None = None
    fingerprint: str | None = None
    name: str | None = None  # of the set, if the shards' names do not show it
    renamed_from: str | None = None  # the first shard's stored name, if the set has another now

    @functools.cached_property
    def files(self) -> dict[str, ShardInfo]:
        """The shards and their indexes, by name."""
        return {file.name: file for shard in self.shards for file in shard.files}

    def to_bytes(self) -> bytes:
        content = {
            "version": VERSION,
            "format": self.format.name,
            "options": self.format.options(),
            **({} if self.name is None else {"name": self.name}),
            "records": sum(shard.records for shard in self.shards),
            **(self.layout.to_json() if self.layout else {"structure": None, "fields": None}),
            "recipe": self.recipe,
            "fingerprint": self.fingerprint,
            "shards": [shard.to_json() for shard in self.shards],
        }
        return json.dumps(content | {"crc32c": _checksum(content)}, indent=1).encode() + b"\n"

    @classmethod
    def load(cls, target: Target) -> "Manifest | None":
        """The target's manifest, if it has one. It never lists the files of another set."""
        path = target.manifest_path
        text = storage.read_bytes(path)
        if text is None:
            return None
        try:
            content = json.loads(text)
            if content["version"] == VERSION:
                return cls._parse(content)._for(target)
            problem = f"has version {content['version']!r}; upgrade tfsynth, which reads {VERSION}."
        except CorruptRecordError:
            raise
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
        return cls(
            format, layout, shards, content["recipe"], content["fingerprint"], content.get("name")
        )

    def _for(self, target: Target) -> "Manifest":
        """A manifest that was copied or renamed describes the files that have its new name."""
        if self.name is not None:
            if self.name != target.name:
                raise CorruptRecordError(
                    f"is a copy of the manifest of {self.name}, or was renamed. Give it the name "
                    f"{Target('', self.name).manifest_name} again, or remove it.",
                    target.manifest_path,
                )
            return self
        names = self.format.shard_names(target.name, len(self.shards))
        if names == [shard.name for shard in self.shards]:
            return self
        shards = []
        for shard, name in zip(self.shards, names):
            index = shard.index and replace(shard.index, name=self.format.index_name(name))
            shards.append(replace(shard, name=name, index=index))
        return replace(self, shards=shards, fingerprint=None, renamed_from=self.shards[0].name)


@dataclass(frozen=True)
class Marker:
    """The content of ``_NAME.pending``."""

    id: str  # equal for writers that would write the same bytes
    recipe: dict[str, Any] | None
    shards: int
    new: list[str]  # the files that the write creates, the shards first
    old: list[str]  # those that it found, and will replace or remove
    shared: bool = False  # whether jobs write their own shards, and leave them for a later one
    replacing: bool = False  # whether old and new files may be mixed by now
    name: str | None = None  # of the set, if the shards' names do not show it

    @functools.cached_property
    def files(self) -> set[str]:
        return {*self.old, *self.new}

    def to_bytes(self) -> bytes:
        content = {key.name: getattr(self, key.name) for key in dataclasses.fields(self)}
        if self.name is None:
            del content["name"]
        return json.dumps(content).encode()

    @classmethod
    def load(cls, target: Target) -> "Marker | None":
        text = storage.read_bytes(target.marker_path)
        if text is None:
            return None
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            marker = cls(**json.loads(text))
            new, old = (list(map(plain_name, names)) for names in (marker.new, marker.old))
            usual = marker.name is None and Target("", target.name).has_shards(new[: marker.shards])
            if usual or marker.name == target.name:
                return replace(marker, new=new, old=old)
        # It is damaged or another set's, so all of the target's files are suspect.
        found = target.shards_among(storage.list_folder(target.folder))
        return cls("", None, 0, [], found, replacing=bool(found))


def _checksum(content: dict[str, Any]) -> int:
    return crc32c(json.dumps(content, sort_keys=True, separators=(",", ":")).encode())
