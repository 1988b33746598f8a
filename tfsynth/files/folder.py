"""The sets in one folder, and which of them each file belongs to."""

import contextlib
import errno
import functools
import re

from tfsynth import storage
from tfsynth.errors import CorruptRecordError
from tfsynth.files.filenames import DATASET_INFO, Target, target_names
from tfsynth.files.manifest import Manifest, Marker

OUR_FILE = re.compile(r"_(.+)\.(json|pending|parts)", re.DOTALL)
_MANIFEST_START = re.compile(rb'\{\s*"version": \d+,\s*"format"')
_UNREADABLE = (FileNotFoundError, IsADirectoryError, PermissionError)


class Folder:
    """One look at a folder. Each manifest and marker in it is read at most once."""

    def __init__(self, path: str, names: list[str]) -> None:
        self.path, self.names = path, names
        self._known = set(names)
        self._manifests: dict[str, Manifest | None] = {}
        self._markers: dict[str, Marker | None] = {}

    @classmethod
    def for_reading(cls, path: str) -> "Folder":
        """Some places let us read a file but not list its folder."""
        try:
            return cls(path, storage.list_folder(path))
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EPERM):
                raise
            return cls(path, [])

    def has(self, name: str) -> bool:
        if self._known:
            return name in self._known
        # A server that hides its listing also answers "forbidden" for an absent file.
        with contextlib.suppress(PermissionError):
            return storage.exists(self.join(name))
        return False

    def join(self, name: str) -> str:
        return storage.join(self.path, name)

    def manifest(self, name: str) -> Manifest | None:
        """The manifest of the set of that name."""
        if name not in self._manifests:
            target = Target(self.path, name)
            found = self.has(target.manifest_name)
            self._manifests[name] = Manifest.load(target) if found else None
        return self._manifests[name]

    def has_manifest(self, name: str) -> bool:
        """Whether ``_NAME.json`` starts as a manifest does. Other programs use such names too."""
        file = Target(self.path, name).manifest_name
        with contextlib.suppress(*_UNREADABLE):
            if self.has(file):
                with storage.open_read(self.join(file)) as stream:
                    return bool(_MANIFEST_START.match(stream.read(64)))
        return False

    def sound_manifest(self, name: str) -> Manifest | None:
        """The manifest of the set of that name, or None if it cannot be used."""
        with contextlib.suppress(CorruptRecordError):
            if name in self._manifests or self.has_manifest(name):
                return self.manifest(name)
        return None

    def marker(self, name: str) -> Marker | None:
        """The marker of an unfinished write to the set of that name."""
        if name not in self._markers:
            target = Target(self.path, name)
            self._markers[name] = Marker.load(target) if self.has(target.marker_name) else None
        return self._markers[name]

    @functools.cached_property
    def set_names(self) -> list[str]:
        """The names of the sets that seem to have a manifest or a marker."""
        found = filter(None, map(OUR_FILE.fullmatch, self.names))
        return list(dict.fromkeys(match[1] for match in found if match[2] != "parts"))

    def files_of(self, name: str) -> set[str]:
        """What the set's manifest and marker list, and the manifest itself."""
        files: set[str] = set()
        if manifest := self.sound_manifest(name):
            files |= {*manifest.files, Target(self.path, name).manifest_name}
        with contextlib.suppress(*_UNREADABLE):
            if marker := self.marker(name):
                files |= marker.files
        return files

    def owners(self, file: str) -> list[str]:
        """The names of the sets that list this file. This reads every manifest in the folder."""
        return self._owners.get(file, [])

    @functools.cached_property
    def _owners(self) -> dict[str, list[str]]:
        owners: dict[str, list[str]] = {}
        for name in self.set_names:
            for file in self.files_of(name):
                owners.setdefault(file, []).append(name)
        return owners

    def manifest_listing(self, file: str) -> Manifest | None:
        """The manifest that lists this shard. Its name usually tells which that is."""
        for name in target_names(file):
            if (manifest := self.manifest(name)) and file in manifest.files:
                return manifest
        for name in self.owners(file):
            self.refuse_mixed(name)
            if (manifest := self.sound_manifest(name)) and file in manifest.files:
                return manifest
        return None

    def refuse_mixed(self, name: str) -> None:
        """Raise if this file, or a set of this name, is being replaced."""
        if self.names and (marker := self.marker(DATASET_INFO)) and name in marker.files:
            raise CorruptRecordError(
                "is being replaced, or its writer was killed while moving the new files in. To "
                "finish that, call write_tfds({}, folder, name=name, resume=True).",
                self.path or ".",
            )
        for target in target_names(name):
            marker = self.marker(target)
            if marker and marker.replacing and (name == target or name in marker.files):
                raise CorruptRecordError(
                    "is being replaced, or its writer was killed while replacing it, so old and "
                    "new files may be mixed. Write it again with overwrite=True, or resume=True.",
                    self.join(name),
                )
