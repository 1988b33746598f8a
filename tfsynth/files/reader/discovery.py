"""Which files a path means, and whether they make a whole set."""

import contextlib
import errno
import fnmatch
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from tfsynth import storage
from tfsynth.arguments import suggestion
from tfsynth.errors import CorruptRecordError
from tfsynth.files.filenames import Marker, Target, header_siblings, target_names
from tfsynth.files.fileset import FileSet
from tfsynth.files.manifest import Manifest, ShardInfo
from tfsynth.formats import registry
from tfsynth.formats.base import numbered

_BESIDE_DATA = (".idx", ".index", ".db", ".json", ".crc")
_OURS = re.compile(r"_(.+)\.(json|pending|parts)", re.DOTALL)


class MissingShardError(CorruptRecordError, FileNotFoundError):
    """A set lacks one of its files."""


class Folder:
    """One look at a folder. Each manifest and marker in it is read at most once."""

    def __init__(self, path: str) -> None:
        self.path = path
        try:
            self.names = storage.list_folder(path)
        except OSError as error:  # Some places let us read a file but not list its folder.
            if error.errno not in (errno.EACCES, errno.EPERM, None):
                raise
            self.names = []
        self._known = set(self.names)
        self._manifests: dict[str, tuple[Manifest | None, dict[str, ShardInfo]]] = {}
        self._markers: dict[str, Marker | None] = {}

    def has(self, name: str) -> bool:
        return name in self._known or (not self._known and storage.exists(self.join(name)))

    def join(self, name: str) -> str:
        return storage.join(self.path, name)

    def manifest(self, name: str) -> tuple[Manifest | None, dict[str, ShardInfo]]:
        """The manifest of the target of that name, and its shards by name."""
        if name not in self._manifests:
            file = Target(self.path, name).manifest_name
            manifest = Manifest.load(self.join(file)) if self.has(file) else None
            shards = {shard.name: shard for shard in manifest.shards} if manifest else {}
            self._manifests[name] = manifest, shards
        return self._manifests[name]

    def marker(self, name: str) -> Marker | None:
        if name not in self._markers:
            target = Target(self.path, name)
            self._markers[name] = Marker.load(target) if self.has(target.marker_name) else None
        return self._markers[name]

    def refuse_mixed(self, name: str) -> None:
        """Raise if this file, or a target of this name, is being replaced."""
        for target in target_names(name):
            marker = self.marker(target)
            if (
                marker
                and marker.replacing
                and (name == target or name in marker.old or name in marker.new)
            ):
                raise CorruptRecordError(
                    "is being replaced, or its writer was killed while replacing it, so old and "
                    "new files may be mixed. Write it again with overwrite=True, or resume=True.",
                    self.join(name),
                )

    def shard_info(self, name: str) -> tuple[Manifest, ShardInfo] | None:
        """The manifest that lists this file, and its entry."""
        self.refuse_mixed(name)
        for target in target_names(name):
            manifest, shards = self.manifest(target)
            if manifest and name in shards:
                return manifest, shards[name]
        return None

    def set_of(self, name: str) -> list[str]:
        """The names of all files in this file's set, as its manifest, name or header gives them."""
        if found := self.shard_info(name):
            return [shard.name for shard in found[0].shards]
        if (parts := numbered(name)) and parts[2] <= 1_000_000:
            stem, _, count, suffix = parts
            width = len(name) - len(stem) - len(suffix) - len("--of-") >> 1
            names = [f"{stem}-{n:0{width}}-of-{count:0{width}}{suffix}" for n in range(count + 1)]
            # Some writers count from 1.
            return names[1:] if self.has(names[-1]) else names[:-1]
        siblings = header_siblings(self.join(name)) if name[-1].isdigit() else []
        return siblings if name in siblings else [name]

    def require(self, names: Iterable[str], whole: str) -> list[str]:
        names = list(names)
        if missing := [name for name in names if not self.has(name)]:
            more = f", and so are {len(missing) - 1:,} more" * (len(missing) > 1)
            raise MissingShardError(
                f"is missing from {whole}{more}. Restore it, write it with resume=True, or pass a "
                "list of the files that you want to read.",
                self.join(missing[0]),
            )
        return [self.join(name) for name in names]


class Finder:
    def __init__(self) -> None:
        self._folders: dict[str, Folder] = {}

    def folder(self, path: str) -> Folder:
        if path not in self._folders:
            self._folders[path] = Folder(path)
        return self._folders[path]

    def shard_info(self, path: str) -> tuple[Manifest, ShardInfo] | None:
        if storage.is_local(path) and os.path.islink(path):
            folder, name = os.path.split(os.path.realpath(path))
            self.folder(folder).refuse_mixed(name)
        folder, name = storage.split(path)
        return self.folder(folder).shard_info(name)

    def paths(self, given: Any) -> list[str]:
        if isinstance(given, FileSet):
            given = given.paths
        if isinstance(given, Iterable) and not isinstance(given, str | bytes):
            return self._listed([storage.as_text(path) for path in given])
        path = storage.as_text(given)
        folder, name = storage.split(path)
        if name and (found := self._named(self.folder(folder), name)):
            return found
        if storage.is_folder(path):
            return self._in_folder(self.folder(path))
        if storage.is_pattern(path):
            return self._matching(path)
        raise self._not_found(path)

    def _not_found(self, path: str) -> FileNotFoundError:
        folder, name = storage.split(path)
        known = [
            ours[1] if (ours := _OURS.fullmatch(each)) else each
            for each in self.folder(folder).names
        ]
        near = suggestion(name, known)
        return FileNotFoundError(
            f"There is no file or set of shards at {path}.{near * ('mean' in near)}"
        )

    def _listed(self, paths: list[str]) -> list[str]:
        if not paths:
            raise ValueError("The list of files is empty.")
        for path in paths:
            folder, name = storage.split(path)
            if not self.folder(folder).has(name) and not storage.exists(path):
                raise self._not_found(path)
        return paths

    def _named(self, folder: Folder, name: str) -> list[str] | None:
        """The files of the target or the file of this name."""
        target, marker = Target(folder.path, name), folder.marker(name)
        folder.refuse_mixed(name)
        if manifest := folder.manifest(name)[0]:
            return folder.require((shard.name for shard in manifest.shards), str(target))
        if marker and not marker.old:
            raise CorruptRecordError(
                "is not finished: it is still being written, or its writer stopped. Write it "
                "again, with resume=True to keep the shards that are done.",
                str(target),
            )
        # A web server, or a file system that ignores case, has files that it does not list.
        if (folder.has(name) or storage.exists(str(target))) and not storage.is_folder(str(target)):
            siblings = header_siblings(str(target)) if name[-1].isdigit() else []
            return folder.require(siblings, "its set") if name in siblings else [str(target)]
        others = (each for each in folder.names if each != name)
        return self._whole_sets(folder, target.shards_among(others), "*")

    def _whole_sets(self, folder: Folder, names: list[str], pattern: str) -> list[str]:
        """These files, once each sibling that the pattern implies is known to be among them."""
        seen: set[str] = set()
        counts = defaultdict(set)
        for name in names:
            if parts := numbered(name):
                counts[parts[0] + parts[3]].add(parts[2])
            if name not in seen:
                seen.update(siblings := folder.set_of(name))
                folder.require(
                    (each for each in siblings if fnmatch.fnmatchcase(each, pattern)), "its set"
                )
        for target, found in counts.items():
            if len(found) > 1:
                raise ValueError(
                    f"{folder.join(target)} has shards of several sets, of {sorted(found)} files. "
                    f"Remove the stale ones, or choose with a glob such as '*-of-{max(found):05}*'."
                )
        return [folder.join(name) for name in names]

    def _matching(self, pattern: str) -> list[str]:
        wanted, folders = storage.split(pattern)[1], defaultdict(list)
        for path in storage.glob(pattern):
            folder, name = storage.split(path)
            hidden = name[0] == "_" and wanted[0] != "_"
            if not hidden and not is_beside_data(name) and not os.path.isdir(path):
                folders[folder].append(name)
        if not folders:
            raise FileNotFoundError(f"No record file matches {pattern}.")
        return [
            path
            for folder, names in folders.items()
            for path in self._whole_sets(
                self.folder(folder), sorted(names, key=storage.counting_order), wanted
            )
        ]

    def _in_folder(self, folder: Folder) -> list[str]:
        sets: dict[str, list[str]] = {}
        for ours in filter(None, map(_OURS.fullmatch, folder.names)):
            if ours[2] == "pending" or (ours[2] == "json" and _is_manifest(folder.join(ours[0]))):
                sets[ours[1]] = []
        for name in folder.names:
            if (
                name[0] in "._"
                or name.endswith(_BESIDE_DATA)
                or any(sets.get(t) == [] for t in target_names(name))
            ):
                continue
            # Files that differ only in their numbers, such as part-0 and part-1, are one set.
            group = re.sub(r"\d+", "*", name)
            if group in sets or _holds_records(folder.join(name)):
                sets.setdefault(group, []).append(name)
        if not sets:
            raise FileNotFoundError(f"The folder {folder.path} holds no record files of its own.")
        if len(sets) > 1:
            listed = ", ".join(
                names[0] if len(names) == 1 else name for name, names in sets.items()
            )
            raise ValueError(
                f"The folder {folder.path} holds several sets: {listed}. Name one of them, or pass "
                "a glob or a list."
            )
        ((name, names),) = sets.items()
        return (
            self._whole_sets(folder, sorted(names, key=storage.counting_order), "*")
            if names
            else self.paths(folder.join(name))
        )


def is_beside_data(path: str) -> bool:
    """Whether this is an index, a manifest or the like, which a wildcard is not meant to match."""
    return path.endswith(_BESIDE_DATA) or bool(_OURS.fullmatch(storage.split(path)[1]))


def _is_manifest(path: str) -> bool:
    with storage.open_read(path) as file:
        return bool(re.match(rb'\{\s*"version": \d+,\s*"format"', file.read(64)))


def _holds_records(path: str) -> bool:
    with contextlib.suppress(IsADirectoryError, FileNotFoundError):
        if not storage.is_folder(path):
            with storage.open_read(path) as file:
                kind = registry.by_content(file.read(registry.HEAD_BYTES))[0]
            return bool(kind or registry.by_name(storage.split(path)[1]))
    return False
