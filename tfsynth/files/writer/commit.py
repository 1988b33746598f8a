"""Turns finished shards into a set, so that a kill at any instant leaves old, new or an error.

Without an old set, a shard gets its final name as soon as it is finished. With one, finished
shards wait in the staging folder until the commit, so a failed write leaves the old set alone.
"""

import contextlib
import dataclasses
import time
from collections.abc import Iterator, Sequence

from tfsynth import storage
from tfsynth.errors import CorruptRecordError
from tfsynth.files.filenames import Marker, Target
from tfsynth.files.manifest import Manifest, ShardInfo
from tfsynth.files.writer.staging import ALIVE, GATE, Staging
from tfsynth.formats.base import Format
from tfsynth.storage.locks import Lock


class Transaction:
    """One writer's claim on a target. Writers whose markers have the same id share it."""

    def __init__(self, target: Target, format: Format, marker: Marker, resumable: bool) -> None:
        self.target, self.format, self.marker, self.resumable = target, format, marker, resumable
        self.staging = Staging(target, marker.id)
        self._gate = Lock(target.staged(GATE))  # held while the marker is read or changed
        self._alive = Lock(target.staged(ALIVE))  # shared by all writers at work

    @contextlib.contextmanager
    def running(self, overwrite: bool, resume: bool) -> Iterator[None]:
        """Claim the target, and clean up if the write fails."""
        storage.make_folder(self.target.folder)
        if not storage.is_local(self.target.staging):
            storage.make_folder(self.target.staging)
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
        if dead or storage.is_local(target.staging):
            self.staging.clear(keep_locks=True)
            storage.make_folder(target.staging)
        self.marker = dataclasses.replace(self.marker, old=old, replacing=mixed)
        self._mark()
        if same and resume and not mixed:
            for number, listing in enumerate(same.shards):
                self.staging.save_receipt(number, listing)

    def _has_work(self, marker: Marker) -> bool:
        """Whether that write has finished shards or, where locks cannot tell, may soon have."""
        unknown = marker.shared and not storage.is_local(self.target.staging)
        return unknown or Staging(self.target, marker.id).holds_receipts()

    def _manifest(self) -> Manifest | None:
        with contextlib.suppress(CorruptRecordError):
            return Manifest.load(self.target.beside(self.target.manifest_name))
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
        for name in found if storage.is_local(self.target.staging) else []:
            if storage.is_folder(self.target.beside(name)):
                raise IsADirectoryError(
                    f"{self.target.beside(name)} is a folder; name a file in it."
                )
        return found

    @staticmethod
    def exists(target: Target, old: list[str]) -> FileExistsError:
        example = target.beside(old[-1])
        shown = "" if example == str(target) else f" (as {example})"
        return FileExistsError(
            f"{target} already exists{shown}. Pass overwrite=True to replace it, or choose "
            "another path."
        )

    def _mark(self) -> None:
        self.staging.save(self.marker.to_bytes(), self.target.beside(self.target.marker_name))
        storage.sync_folder(self.target.folder)

    def commit(self, shards: Sequence[ShardInfo], manifest: Manifest | None) -> None:
        target = self.target
        while True:
            with self._gate:
                if self._alive.acquire(wait=False):
                    found = Marker.load(target)
                    if found and found.id == self.marker.id:
                        self.marker = found
                        return self._replace(shards, manifest)
                    if found is None and all(self.staging.place_of(shard) for shard in shards):
                        committed = self._manifest()
                        if committed is None or committed.fingerprint == self.marker.id:
                            return self.staging.clear()  # A writer of the same recipe was first.
                    raise taken_over(target)
            time.sleep(0.05)

    def _replace(self, shards: Sequence[ShardInfo], manifest: Manifest | None) -> None:
        target, manifest_path = self.target, self.target.beside(self.target.manifest_name)
        if self.marker.old:
            self.marker = dataclasses.replace(self.marker, replacing=True)
            self._mark()
            waiting = {target.staged(name) for name in storage.list_folder(target.staging)}
            for name in self.marker.new:
                if self.staging.waiting(name) in waiting:
                    storage.rename(self.staging.waiting(name), target.beside(name))
            for name in sorted(set(self.marker.old).difference(self.marker.new)):
                storage.remove(target.beside(name))
        storage.sync_folder(target.folder)
        if manifest:
            self.staging.save(manifest.to_bytes(), manifest_path)
            storage.sync_folder(target.folder)
        storage.remove(target.beside(target.marker_name))
        storage.sync_folder(target.folder)
        self.staging.clear()

    def _abandon(self) -> None:
        """Remove what is of no use to ``resume``, unless other writers may still need it."""
        target = self.target
        with self._gate:
            if not self._alive.acquire(wait=False):
                return
            found = Marker.load(target)
            if found and found.id != self.marker.id:
                # Its files are its own; the locks are all that this writer has made.
                return self.staging.remove_locks()
            if found and found.shared and not storage.is_local(target.staging):
                return
            if found and (found.replacing or (self.resumable and self.staging.holds_receipts())):
                return self.staging.clear(keep_finished=True)
            if found:
                for name in [] if found.old else [target.manifest_name, *found.new]:
                    storage.remove(target.beside(name))
                storage.remove(target.beside(target.marker_name))
            self.staging.clear()


def taken_over(target: Target) -> FileExistsError:
    return FileExistsError(f"Another writer took over {target} during this write.")
