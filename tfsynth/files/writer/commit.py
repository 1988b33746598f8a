"""Turns finished shards into a set, so that a kill at any instant leaves old, new or an error.

Without an old set, a shard gets its final name as soon as it is finished. With one, finished
shards wait in the staging folder until the commit, so a failed write leaves the old set alone.
"""

import contextlib
import dataclasses
import json
import time
from collections.abc import Iterator, Sequence

from tfsynth import storage
from tfsynth.errors import CorruptRecordError
from tfsynth.files.filenames import Marker, Target
from tfsynth.files.manifest import Manifest, ShardInfo
from tfsynth.formats.base import Format
from tfsynth.storage import atomic
from tfsynth.storage.locks import Lock

_GATE, _ALIVE = "gate.lock", "alive.lock"


class Transaction:
    """One writer's claim on a target. Writers whose markers have the same id share it.

    A pickled copy can write shards on another machine.
    """

    def __init__(self, target: Target, format: Format, marker: Marker, resumable: bool) -> None:
        self.target, self.format, self.marker, self.resumable = target, format, marker, resumable
        self.resume = False  # whether finished shards are kept; the source's code may have changed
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
                f"{target} holds finished shards of another recipe ({dead.recipe}). Use the "
                "same source and options as before, or pass overwrite=True to start again."
            )
        if dead and not dead.old and target.manifest_name not in names:
            leftovers = set(dead.new).intersection(names)
        manifest = self._manifest() if target.manifest_name in names else None
        old = self._files_among([name for name in names if name not in leftovers], manifest, dead)
        same = manifest if manifest and manifest.fingerprint == self.marker.id else None
        mixed = bool(dead and dead.replacing)
        if old and not overwrite and not (resume and same and not mixed):
            raise self.exists(self.target, old)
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
            return Manifest.load(self.target.manifest_path)
        return None

    def _files_among(
        self, names: list[str], manifest: Manifest | None, dead: Marker | None
    ) -> list[str]:
        shards = self.target.shards_among(names)
        ours = {
            *shards,
            *map(self.format.index_name, shards),
            *self.marker.new,
            self.target.manifest_name,
        }
        ours |= {
            file.name for shard in (manifest.shards if manifest else []) for file in shard.files
        }
        if dead:  # Only its marker still knows an index whose shard it removed.
            ours.update(dead.old, dead.new)
        found = [name for name in names if name in ours]
        for name in found if self._local else []:
            if storage.is_folder(self.target.beside(name)):
                raise IsADirectoryError(
                    f"{self.target.beside(name)} is a folder; name a file in it."
                )
        return found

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
        for path in (self._waiting(file.name), self.target.beside(file.name)):
            with contextlib.suppress(FileNotFoundError):
                return path if storage.size(path) == file.bytes else None
        return None

    def commit(self, shards: Sequence[ShardInfo], manifest: Manifest | None) -> None:
        target = self.target
        while True:
            with self._gate:
                if self._alive.acquire(wait=False):
                    found = Marker.load(target)
                    if found and found.id == self.marker.id:
                        self.marker = found
                        return self._replace(shards, manifest)
                    if found is None and all(self.place_of(shard) for shard in shards):
                        committed = self._manifest()
                        if committed is None or committed.fingerprint == self.marker.id:
                            return self._clear()  # A writer of the same recipe was first.
                    raise _taken_over(target)
            time.sleep(0.05)

    def _replace(self, shards: Sequence[ShardInfo], manifest: Manifest | None) -> None:
        target = self.target
        if self.marker.old:
            self.marker = dataclasses.replace(self.marker, replacing=True)
            self._mark()
            waiting = {target.staged(name) for name in storage.list_folder(target.staging)}
            for name in self.marker.new:
                if self._waiting(name) in waiting:
                    atomic.replace(self._waiting(name), target.beside(name))
            for name in sorted(set(self.marker.old).difference(self.marker.new)):
                storage.remove(target.beside(name))
        storage.sync_folder(target.folder)
        if manifest:
            self._save(target.manifest_path, manifest.to_bytes())
        storage.remove(target.marker_path)
        storage.sync_folder(target.folder)
        self._clear()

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
            if found and (found.replacing or (self.resumable and self._has_receipts(found))):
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
        for name in sorted(storage.list_folder(self.target.staging), key=_GATE.__eq__):
            finished, lock = name.startswith(self.marker.id), name in (_GATE, _ALIVE)
            if not (keep_finished and finished) and not (keep_locks and lock):
                storage.remove(self.target.staged(name))
        if not keep_locks:
            storage.remove_folder(self.target.staging)


def _taken_over(target: Target) -> FileExistsError:
    return FileExistsError(f"Another writer took over {target} during this write.")
