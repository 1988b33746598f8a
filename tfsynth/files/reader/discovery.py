"""Which files a path means, and whether they make a whole set."""

import fnmatch
import os
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from tfsynth import storage
from tfsynth.arguments import suggestion
from tfsynth.errors import CorruptRecordError
from tfsynth.files.filenames import Target, header_siblings
from tfsynth.files.fileset import FileSet
from tfsynth.files.folder import OUR_FILE, Folder
from tfsynth.files.manifest import Manifest, ShardInfo
from tfsynth.files.reader.sets import joined_sets, meant_by_wildcard
from tfsynth.formats.base import numbered, stem_and_suffix

_NAMES_SHOWN = 6


class MissingShardError(CorruptRecordError, FileNotFoundError):
    """A set lacks one of its files."""


class Unit(NamedTuple):
    """Files that were made together: a manifest's set, a family of -i-of-n names, or one file."""

    folder: str  # absolute; it only tells units of one name apart
    name: str  # the same wherever the files are, and whatever else is read with them


class Finder:
    """Finds files and their manifests. It looks at each folder once."""

    def __init__(self) -> None:
        self._folders: dict[str, Folder] = {}
        self._named_sets: dict[str, Manifest] = {}  # by shard, for the sets that the user named

    def folder(self, path: str) -> Folder:
        if path not in self._folders:
            self._folders[path] = Folder.for_reading(path)
        return self._folders[path]

    def shard_info(self, path: str) -> tuple[Manifest, ShardInfo] | None:
        """The manifest that lists this file, and its entry."""
        if _is_signed(path):
            return None
        if storage.is_local(path) and os.path.islink(path):
            folder, name = os.path.split(os.path.realpath(path))
            self.folder(folder).refuse_mixed(name)
        folder, name = storage.split(path)
        self.folder(folder).refuse_mixed(name)
        manifest = self._named_sets.get(path) or self.folder(folder).manifest_listing(name)
        return (manifest, manifest.files[name]) if manifest else None

    def unit(self, path: str) -> Unit:
        """The unit that this file belongs to."""
        folder, name = storage.split(storage.absolute(path))
        if listed := self.shard_info(path):
            name = listed[0].shards[0].name
        if parts := numbered(name):
            stem, _, count, suffix = parts
            name = f"{stem}-of-{count}{suffix}"
        return Unit(folder, name)

    def paths(self, given: Any) -> list[str]:
        if isinstance(given, FileSet):
            home = given._cwd
            moved = home != os.getcwd() and all(map(storage.is_local, given.paths))
            given = [os.path.join(home, path) for path in given.paths] if moved else given.paths
        if isinstance(given, Iterable) and not isinstance(given, str | bytes):
            if listed := [path for entry in given for path in self._in_list(entry)]:
                return listed
            raise ValueError("The list of files is empty.")
        path = storage.as_text(given)
        if _is_signed(path):
            storage.stamp(path)  # which raises if the server refuses
            return [path]
        folder, name = storage.split(path)
        if name and (found := self._named(self.folder(folder), name)):
            return found
        if storage.is_folder(path):
            return self._in_folder(path)
        if storage.is_pattern(path):
            return self._matching(path)
        raise self._not_found(path)

    def _not_found(self, path: str) -> FileNotFoundError:
        folder, name = storage.split(path)
        known = [
            ours[1] if (ours := OUR_FILE.fullmatch(each)) else each
            for each in self.folder(folder).names
        ]
        near = suggestion(name, known)
        hint = near if "Did you mean" in near else ""
        return FileNotFoundError(f"There is no file or set of shards at {path}.{hint}")

    def _in_list(self, entry: Any) -> list[str]:
        """In a list, a file stands for itself alone, and not for its set."""
        if isinstance(entry, FileSet):
            return self.paths(entry)
        path = storage.as_text(entry)
        folder, name = storage.split(path)
        exists = (not _is_signed(path) and self.folder(folder).has(name)) or storage.exists(path)
        return [path] if exists and not os.path.isdir(path) else self.paths(path)

    def _named(self, folder: Folder, name: str) -> list[str] | None:
        """The files of the target or the file of this name."""
        target, marker = Target(folder.path, name), folder.marker(name)
        folder.refuse_mixed(name)
        if manifest := folder.manifest(name):
            names = [shard.name for shard in manifest.shards]
            if manifest.renamed_from and not folder.has(names[0]):
                raise MissingShardError(
                    f"was written for {manifest.renamed_from}, and then copied or renamed. Rename "
                    f"the data files to match ({names[0]}), or remove this manifest.",
                    target.manifest_path,
                )
            self._named_sets |= dict.fromkeys(map(folder.join, names), manifest)
            return _require(folder, names, str(target))
        if marker and not marker.old:
            raise CorruptRecordError(
                "is not finished: it is still being written, or its writer stopped. Write it "
                "again, with resume=True to keep the shards that are done.",
                str(target),
            )
        # A web server, or a file system that ignores case, has files that it does not list.
        if (folder.has(name) or storage.exists(str(target))) and not storage.is_folder(str(target)):
            siblings = header_siblings(str(target)) if name[-1].isdigit() else []
            return _require(folder, siblings, "its set") if name in siblings else [str(target)]
        others = [each for each in folder.names if each != name]
        shards = target.shards_among(others)
        # Each of them may be a set too, but none may be listed by a set of a third name.
        if shards := [each for each in shards if set(folder.owners(each)) <= {name, each}]:
            return self._whole_sets(folder, shards, "*")
        sets = [each for each in target.numbered_sets(others) if not any(map(folder.owners, each))]
        if len(sets) > 1:
            raise ValueError(
                f"{target} has shards of several sets, such as {sets[0][0]} and {sets[1][0]}. "
                "Remove the stale ones, or choose with a glob."
            )
        return _require(folder, sets[0], str(target)) if sets else None

    def _whole_sets(self, folder: Folder, names: list[str], pattern: str) -> list[str]:
        """These files, once each sibling that the pattern implies is known to be among them."""
        seen: set[str] = set()
        counts = defaultdict(set)
        for name in names:
            if parts := numbered(name):
                counts[parts[0] + parts[3]].add(parts[2])
            if name not in seen:
                seen.update(siblings := _set_of(folder, name))
                _require(
                    folder,
                    (each for each in siblings if fnmatch.fnmatchcase(each, pattern)),
                    "its set",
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
        for path in meant_by_wildcard(storage.glob(pattern, hidden=True)):
            folder, name = storage.split(path)
            if not os.path.isdir(path):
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

    def sets_in(self, path: str) -> dict[str, str | list[str]]:
        """What a folder holds that is not read as one, by name, each as ``paths`` takes it."""
        folder = self.folder(path)
        return {
            pattern: folder.join(names[0]) if len(names) == 1 else list(map(folder.join, names))
            for pattern, names in joined_sets(folder).items()
        }

    def _in_folder(self, path: str) -> list[str]:
        folder = self.folder(path)
        groups = joined_sets(folder)
        if not groups:
            raise FileNotFoundError(
                f"The folder {path} holds no record files of its own. If they are in a subfolder, "
                "name that, or pass a glob."
            )
        if len(groups) > 1:
            shown = ", ".join(list(groups)[:_NAMES_SHOWN])
            more = f" and {len(groups) - _NAMES_SHOWN:,} more" * (len(groups) > _NAMES_SHOWN)
            first = next(iter(groups))
            raise ValueError(
                f"The folder {path} holds several sets: {shown}{more}. They differ in their split, "
                f"name or fields. Name one, as in {folder.join(first)!r}, or join them with a "
                f"list or a glob such as {folder.join('*' + stem_and_suffix(first)[1])!r}."
            )
        (names,) = groups.values()
        sets = set(folder.set_names)
        self._whole_sets(folder, [name for name in names if name not in sets], "*")
        return [
            path
            for name in names
            for path in (self.paths(folder.join(name)) if name in sets else [folder.join(name)])
        ]


def _set_of(folder: Folder, name: str) -> list[str]:
    """The names of all files in this file's set, as its manifest, name or header gives them."""
    folder.refuse_mixed(name)
    if manifest := folder.manifest_listing(name):
        return [shard.name for shard in manifest.shards]
    if (parts := numbered(name)) and parts[2] <= 1_000_000:
        stem, _, count, suffix = parts
        width = (len(name) - len(stem) - len(suffix) - len("--of-")) // 2
        names = [f"{stem}-{n:0{width}}-of-{count:0{width}}{suffix}" for n in range(count + 1)]
        # Some writers count from 1.
        return names[1:] if folder.has(names[-1]) else names[:-1]
    siblings = header_siblings(folder.join(name)) if name[-1].isdigit() else []
    return siblings if name in siblings else [name]


def _require(folder: Folder, names: Iterable[str], whole: str) -> list[str]:
    names = list(names)
    if missing := [name for name in names if not folder.has(name)]:
        more = f", and so are {len(missing) - 1:,} more" if len(missing) > 1 else ""
        raise MissingShardError(
            f"is missing from {whole}{more}. Restore it, write it with resume=True, or pass a "
            "list of the files that you want to read.",
            folder.join(missing[0]),
        )
    return [folder.join(name) for name in names]


def _is_signed(path: str) -> bool:
    """A URL with a query stands alone, since its signature opens no other file."""
    return storage.without_query(path) != path
