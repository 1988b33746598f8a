"""The names that belong to one set of files, and the marker of a write that has not ended."""

import dataclasses
import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from tfsynth import storage
from tfsynth.errors import CorruptRecordError
from tfsynth.files.manifest import plain_name
from tfsynth.formats import registry
from tfsynth.formats.base import numbered


@dataclass(frozen=True)
class Target:
    """The path that a sink is given."""

    folder: str
    name: str
    given_folder: str | None = None  # as the user wrote it, for messages and results

    @classmethod
    def of(cls, path: str) -> "Target":
        """The target stays where it is now, even if the working directory changes."""
        given, name = storage.split(path)
        relative = storage.is_local(path) and not os.path.isabs(path)
        return cls(os.path.join(os.getcwd(), given) if relative else given, name, given)

    def __str__(self) -> str:
        return self.shown(self.beside(self.name))

    def shown(self, path: str) -> str:
        """A path in the folder as the user would write it, if that still leads there."""
        given = self.given_folder
        if given is None or given == self.folder or os.path.join(os.getcwd(), given) != self.folder:
            return path
        return os.path.join(given, path.removeprefix(self.beside("")))

    def beside(self, name: str) -> str:
        return storage.join(self.folder, name)

    @property
    def manifest_name(self) -> str:
        return f"_{self.name}.json"

    @property
    def marker_name(self) -> str:
        return f"_{self.name}.pending"

    @property
    def manifest_path(self) -> str:
        return self.beside(self.manifest_name)

    @property
    def marker_path(self) -> str:
        return self.beside(self.marker_name)

    @property
    def staging(self) -> str:
        """The folder of locks, receipts and files that do not have their final names yet."""
        return self.beside(f"_{self.name}.parts")

    def staged(self, name: str) -> str:
        return storage.join(self.staging, name)

    def shards_among(self, names: Iterable[str]) -> list[str]:
        """The names that are shards of this target, whatever their count and format."""
        found, siblings = [], set()
        for name in names:
            if name.startswith(self.name) and re.fullmatch(r"\d{1,3}", name[len(self.name) :]):
                # Only its header tells the shard `a1` of `a` from a target of that name.
                listed = [] if name in siblings else header_siblings(self.beside(name))
                if len(listed) > 1 and listed[0] == self.name + "0" * len(str(len(listed) - 1)):
                    siblings.update(listed)
            parts = numbered(name)
            if (
                name == self.name
                or name in siblings
                or (parts and parts[0] + parts[3] == self.name)
            ):
                found.append(name)
        return found


def target_names(shard: str) -> list[str]:
    """The names of the targets that a file of this name may belong to."""
    parts = numbered(shard)
    digits = min(len(shard) - len(shard.rstrip("0123456789")), 3, len(shard) - 1)
    shorter = [parts[0] + parts[3]] if parts else [shard[:-n] for n in range(1, digits + 1)]
    return [*shorter, shard]


def header_siblings(path: str) -> list[str]:
    """The names of all shards in this file's set, if its header lists them."""
    try:
        with storage.open_read(path) as file:
            kind, compression = registry.by_content(file.read(16))
            if kind and not compression:
                return list(kind().opened(file, path).sibling_names)
    except (CorruptRecordError, IsADirectoryError, FileNotFoundError):
        pass
    return []


@dataclass(frozen=True)
class Marker:
    """The content of ``_NAME.pending``."""

    id: str  # equal for writers that would write the same bytes
    recipe: dict[str, Any] | None
    shards: int
    new: list[str]  # the files that the write creates
    old: list[str]  # those that it found, and will replace or remove
    shared: bool = False  # whether jobs write their own shards, and leave them for a later one
    replacing: bool = False  # whether old and new files may be mixed by now

    def to_bytes(self) -> bytes:
        return json.dumps(vars(self)).encode()

    @classmethod
    def load(cls, target: Target) -> "Marker | None":
        text = storage.read_bytes(target.marker_path)
        if text is None:
            return None
        try:
            marker = cls(**json.loads(text))
            new, old = (list(map(plain_name, names)) for names in (marker.new, marker.old))
            return dataclasses.replace(marker, new=new, old=old)
        except (ValueError, TypeError, RecursionError):
            # Nothing is known of the write, so all of the target's files are suspect.
            found = target.shards_among(storage.list_folder(target.folder))
            return cls("", None, 0, [], found, replacing=bool(found))
