"""Turns finished shards into a set, so that a kill at any instant leaves old, new or an error.

Without an old set, a shard gets its final name as soon as it is finished. With one, finished
shards wait in the staging folder until the commit, so a failed write leaves the old set alone.
"""

import contextlib
import dataclasses
import errno
import functools
import json
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from tfsynth import storage
from tfsynth.errors import CorruptRecordError
from tfsynth.files.filenames import Target
from tfsynth.files.folder import Folder
from tfsynth.files.manifest import Manifest, Marker, ShardInfo
from tfsynth.files.writer import ownership
from tfsynth.formats.base import Format
from tfsynth.storage import atomic
from tfsynth.storage.checksums import measure_file
from tfsynth.storage.locks import Lock
from tfsynth.storage.waits import waiting_for

T = TypeVar("T")

_GATE, _ALIVE = "gate.lock", "alive.lock"
_CHECKING_THREADS = 16


class Transaction:
    """One writer's claim on a target. Writers whose markers have the same id share it.

    A pickled copy can write shards on another machine.
    """

    def __init__(
        self, target: Target, format: Format, marker: Marker, resumable: bool, with_manifest: bool
    ) -> None:
        self.target, self.format, self.marker = target, format, marker
        self._resumable, self._with_manifest = resumable, with_manifest
        self.resume = False  # whether finished shards are kept; the source's code may have changed
        self.trusts_receipts = True  # if not, they are kept only if they come out alike again
        self._local = storage.is_local(target.staging)
        self._gate = Lock(target.staged(_GATE))  # held while the marker is read or changed
        self._alive = Lock(target.staged(_ALIVE))  # shared by all writers at work

    @contextlib.contextmanager
    def running(self, overwrite: bool, resume: bool) -> Iterator[None]:
        """Claim the target, and clean up if the write fails."""
        self.resume = resume
        storage.make_folder(self.target.folder if self._local else self.target.staging)
        try:
            self._begin(overwrite, resume)
            yield
        except BaseException:
            # The first error is the one to report.
            with contextlib.suppress(OSError):
                self._abandon()
            raise
        finally:
            self._alive.release()

    def _begin(self, overwrite: bool, resume: bool) -> None:
        with self._gate:
            alone = self._alive.acquire(wait=False)
            # Listed first: without locks, a sibling job's marker precedes any of its shards.
            names = storage.list_folder(self.target.folder)
            found = Marker.load(self.target)
            if found and found.id == self.marker.id:
                if found.old and not (overwrite or resume or found.shared):
                    raise self.exists(self.target, found.old)
                self.marker = dataclasses.replace(found, shared=found.shared or self.marker.shared)
                if self.marker != found:
                    self._mark()
            elif not alone:
                raise FileExistsError(
                    f"Another writer is writing other data to {self.target}. Wait for it to end, "
                    "or choose another path."
                )
            else:
                self._take_over(found, names, overwrite, resume)
            self._alive.acquire(shared=True)

    def _take_over(
        self, dead: Marker | None, names: list[str], overwrite: bool, resume: bool
    ) -> None:
        target, leftovers = self.target, set()
        in_parts = dead and (dead.shared or self.marker.shared or resume)
        if dead and in_parts and not overwrite and self._has_work(dead):
            raise FileExistsError(
                f"{target} holds finished shards of another recipe, or of inputs that have "
                f"changed since; see {target.marker_name}. Use the same source, inputs and "
                "options as before, or pass overwrite=True to start again."
            )
        folder = Folder(target.folder, names)
        own = ownership.own_files(folder, target, self.format, self.marker.new, self._with_manifest)
        if dead and not dead.old and target.manifest_name not in names:
            leftovers = set(dead.new).intersection(own)
        old = [name for name in own if name not in leftovers]
        manifest = folder.sound_manifest(target.name)
        same = manifest if manifest and manifest.fingerprint == self.marker.id else None
        mixed = bool(dead and dead.replacing)
        if old and not overwrite and not (resume and same and not mixed):
            raise self.exists(self.target, old)
        if self._local:
            manifests = [target.manifest_name] if self._with_manifest else []
            ownership.check_links(target, old, [*self.marker.new, *manifests])
        for name in leftovers:
            storage.remove(target.beside(name))
        if dead or self._local:
            self._clear(keep_locks=True)
        self.marker = dataclasses.replace(self.marker, old=old, replacing=mixed)
        self._mark()
        if same and resume and not mixed:
            for number, shard in enumerate(same.shards):
                self.save_receipt(number, shard)

    def _has_work(self, marker: Marker) -> bool:
        """Whether that write has finished shards or, where locks cannot tell, may soon have."""
        unknown = marker.shared and not self._local
        return unknown or self._has_receipts(marker)

    def _manifest(self) -> Manifest | None:
        with contextlib.suppress(CorruptRecordError):
            return Manifest.load(self.target)
        return None

    @staticmethod
    def exists(target: Target, old: list[str]) -> FileExistsError:
        example = target.shown(target.beside(old[-1]))
        shown = "" if example == str(target) else f" (as {example})"
        return FileExistsError(
            f"{target} already exists{shown}. Pass overwrite=True to replace it, or choose "
            "another path."
        )

    def _mark(self) -> None:
        self._save(self.target.marker_path, self.marker.to_bytes())

    def check_claim(self) -> None:
        """Raise if another writer has taken the target over."""
        # The id leads the marker, which also lists every shard and so can be large.
        with contextlib.suppress(FileNotFoundError):
            with storage.open_read(self.target.marker_path) as file:
                start = file.read(64)
            if self.marker.id.encode() in start:
                return
        raise _taken_over(self.target)

    def add(self, draft: str, name: str) -> None:
        """Take a finished local file. It waits for the commit if an old set is there."""
        path = self._waiting(name) if self.marker.old else self.target.beside(name)
        atomic.publish(draft, path, self.target.staging)

    def save_receipt(self, number: int, shard: ShardInfo) -> None:
        """Record that a shard is finished. Its files must have been added."""
        # One that a power cut loses only means that the shard is written again.
        self._save(self._receipt_path(number), json.dumps(shard.to_json()).encode(), sync=False)

    def receipt(self, number: int) -> ShardInfo | None:
        """A finished shard, if its files are still there."""
        try:
            text = storage.read_bytes(self._receipt_path(number))
            shard = ShardInfo.from_json(json.loads(text or "{}"))
        except (ValueError, KeyError, TypeError):
            return None
        return shard if all(self.place_of(file) for file in shard.files) else None

    def place_of(self, file: ShardInfo) -> str | None:
        """The path of a finished file, if it is there and has its length."""
        waiting, final = self._waiting(file.name), self.target.beside(file.name)
        if self.marker.old and (size := _size(waiting)) is not None:
            return waiting if size == file.bytes else None
        if _size(final) != file.bytes:
            return None
        if self.marker.old and self._old_checksums.get(file.name) != file.crc32c:
            # It may be the old set's file, with the same name and length.
            return final if measure_file(final)[1] == file.crc32c else None
        return final

    @functools.cached_property
    def _old_checksums(self) -> dict[str, int]:
        manifest = self._manifest()
        return {name: file.crc32c for name, file in manifest.files.items()} if manifest else {}

    def commit(self, manifest: Manifest) -> None:
        """Make these shards the set, once all other writers of the same data have ended."""
        for _ in waiting_for(f"another writer of the same data to {self.target} to end"):
            with self._gate:
                if self._alive.acquire(wait=False):
                    found = Marker.load(self.target)
                    if found and found.id == self.marker.id:
                        self.marker = found
                        return self._publish(manifest)
                    if found is None and all(map(self.place_of, manifest.shards)):
                        committed = self._manifest()
                        if committed is None or committed.fingerprint == self.marker.id:
                            return self._clear()  # A writer of the same recipe was first.
                    raise _taken_over(self.target)

    def _publish(self, manifest: Manifest) -> None:
        target, files = self.target, list(manifest.files.values())
        places = self._located(files, self.place_of)
        if self.marker.old:
            self._replace(dict(zip(manifest.files, places)))
            self._located(files, lambda file: _size(target.beside(file.name)) == file.bytes)
        storage.sync_folder(target.folder)
        if self._with_manifest:
            self._save(target.manifest_path, manifest.to_bytes())
        storage.remove(target.marker_path)
        storage.sync_folder(target.folder)
        self._clear()

    def _located(self, files: list[ShardInfo], find: Callable[[ShardInfo], T | None]) -> list[T]:
        """What ``find`` gives for each file. Raises if it gives nothing for one."""
        with ThreadPoolExecutor(_CHECKING_THREADS) as pool:
            found = list(map(find, files) if self._local else pool.map(find, files))
        for file, place in zip(files, found):
            if not place:
                raise OSError(
                    errno.EIO,
                    f"{file.name} was written, but is now missing or has changed, so {self.target} "
                    "is not finished. Write it again.",
                )
        return [place for place in found if place]

    def _replace(self, places: dict[str, str]) -> None:
        """Put the new files, which are at ``places``, where the old set is."""
        target, old = self.target, set(self.marker.old)
        storage.sync_folder(target.staging)
        self.marker = dataclasses.replace(self.marker, replacing=True)
        self._mark()
        mode = strictest_mode(map(target.beside, old)) if self._local else None
        for name, place in places.items():
            if place != target.beside(name):
                if mode and name not in old:  # A private set stays private.
                    with contextlib.suppress(OSError):
                        os.chmod(place, mode)
                atomic.replace(place, target.beside(name))
        kept = [*places, target.manifest_name] if self._with_manifest else places
        for name in sorted(old.difference(kept)):
            storage.remove(target.beside(name))

    def _abandon(self) -> None:
        """Remove what is of no use to ``resume``, unless other writers may still need it."""
        target = self.target
        with self._gate:
            if not self._alive.acquire(wait=False):
                return
            found = Marker.load(target)
            if found and found.id != self.marker.id:
                # Its files are its own; the locks are all that this writer has made.
                if self._local:
                    storage.remove(target.staged(_ALIVE))
                    storage.remove(target.staged(_GATE))
                    storage.remove_folder(target.staging)
                return
            if found and found.shared and not self._local:
                return
            if found and (found.replacing or (self._resumable and self._has_receipts(found))):
                return self._clear(keep_finished=True)
            if found:
                for name in [] if found.old else [target.manifest_name, *found.new]:
                    storage.remove(target.beside(name))
                storage.remove(target.marker_path)
            self._clear()

    def _save(self, path: str, content: bytes, sync: bool = True) -> None:
        storage.save(path, content, sync, self.target.staging)

    def _waiting(self, name: str) -> str:
        """Where a finished file waits while the old set is still in place."""
        return self.target.staged(f"{self.marker.id}-{name}")

    def _receipt_path(self, number: int) -> str:
        return self.target.staged(f"{self.marker.id}.{number}.json")

    def _has_receipts(self, marker: Marker) -> bool:
        names = storage.list_folder(self.target.staging)
        return any(name.startswith(f"{marker.id}.") for name in names)

    def _clear(self, keep_finished: bool = False, keep_locks: bool = False) -> None:
        """Remove the staging folder. The caller holds the gate, and no other writer is alive."""
        # The gate goes last, since another writer can come in as soon as it is gone.
        for name in sorted(
            storage.list_folder(self.target.staging), key=lambda name: name == _GATE
        ):
            finished, lock = name.startswith(self.marker.id), name in (_GATE, _ALIVE)
            if not (keep_finished and finished) and not (keep_locks and lock):
                storage.remove(self.target.staged(name))
        if not keep_locks:
            storage.remove_folder(self.target.staging)


def strictest_mode(paths: Iterable[str]) -> int:
    return min((os.stat(path).st_mode & 0o666 for path in paths if os.path.exists(path)), default=0)


def _size(path: str) -> int | None:
    with contextlib.suppress(FileNotFoundError):
        return storage.size(path)
    return None


def _taken_over(target: Target) -> FileExistsError:
    return FileExistsError(f"Another writer took over {target} during this write.")
