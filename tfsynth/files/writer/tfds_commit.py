"""Makes a TFDS dataset one transaction.

The whole new dataset is written into a staging folder, while the old one stays as it is. A marker
then lists the files of both, and the new ones move in. Readers refuse the files that this marker
lists, and anybody can finish the move from it.
"""

import contextlib
import os
import uuid
from collections.abc import Iterator
from dataclasses import replace

from tfsynth import storage
from tfsynth.files.filenames import DATASET_INFO, Target
from tfsynth.files.folder import Folder
from tfsynth.files.manifest import Marker
from tfsynth.files.tfds.folder import description_files, shard_files
from tfsynth.files.writer import ownership
from tfsynth.files.writer.commit import strictest_mode
from tfsynth.files.writer.writer import Settings
from tfsynth.formats.base import Format
from tfsynth.storage import atomic
from tfsynth.storage.locks import Lock

SHARD_NAME = "{stem}{suffix}-{index:05d}-of-{count:05d}"
_LOCK = "dataset.lock"


class DatasetTransaction:
    """One writer's claim on a folder, for the sets of these names, of which each is a split."""

    def __init__(self, folder: str, sets: list[str], format: Format, settings: Settings) -> None:
        self.dataset = Target.of(storage.join(folder, DATASET_INFO))
        self._folder, self._sets, self._format, self._settings = folder, sets, format, settings
        self._goes_on = settings.resume or settings.only is not None
        self._lock = Lock(self.dataset.staged(_LOCK))
        self._place = self._chosen_place()

    def target(self, name: str) -> Target:
        """Where the split's set of this name is written."""
        return Target(self._place, name, template=SHARD_NAME)

    def _chosen_place(self) -> str:
        home, staging = _look(self.dataset.folder), self.dataset.staging
        begun = self._goes_on and set(_look(staging).set_names).intersection(self._sets)
        if self._settings.overwrite or begun:
            return staging
        own = self._own_files(home)
        if not own and not description_files(home):
            return staging
        if self._goes_on and own:
            if any(marker.old for marker in map(home.marker, self._sets) if marker):
                return staging  # It began as an overwrite.
            # Without overwrite, a sink replaces no set of other data.
            if shard_files(home) <= own:
                return self.dataset.folder
        raise FileExistsError(
            f"{self._folder} holds a dataset already. Pass overwrite=True to replace it."
        )

    def _own_files(self, home: Folder) -> set[str]:
        targets = (replace(self.dataset, name=name, template=SHARD_NAME) for name in self._sets)
        return {
            file
            for target in targets
            for file in ownership.own_files(home, target, self._format, (), with_manifest=False)
        }

    @contextlib.contextmanager
    def running(self, resumable: bool) -> Iterator[None]:
        """Claim the folder. If the write fails, keep only what ``resume`` can use."""
        storage.make_folder(self.dataset.staging)
        granted = self._lock.acquire(shared=self._settings.only is not None, wait=self._goes_on)
        if not granted or storage.exists(self.dataset.marker_path):
            self._lock.release()
            raise FileExistsError(
                f"Another writer is writing a dataset to {self._folder}. Wait for it to end, or "
                "choose another folder."
            )
        staged = _look(self.dataset.staging)
        of_jobs = any(marker.shared for marker in map(staged.marker, staged.set_names) if marker)
        keep = self._goes_on or (of_jobs and not self._settings.overwrite)
        try:
            if not keep:
                _empty(self.dataset.staging, but=_LOCK)
            yield
        except BaseException as error:
            # The first error is the one to report.
            with contextlib.suppress(OSError):
                self._abandon(keep or (resumable and not isinstance(error, ValueError)))
            raise
        finally:
            self._lock.release()

    def _abandon(self, keep: bool) -> None:
        if storage.exists(self.dataset.marker_path):
            _move_in(self.dataset)
        elif self._settings.only is None and not (keep and _look(self.dataset.staging).set_names):
            _remove_tree(self.dataset.staging)

    def commit(self, files: list[str], descriptions: dict[str, str]) -> None:
        """Replace the old dataset by these finished files and the texts that describe them."""
        dataset, home = self.dataset, _look(self.dataset.folder)
        for name, text in descriptions.items():
            storage.save(dataset.staged(name), text.encode())
        new = [*files, *descriptions]
        old = self._own_files(home) | shard_files(home) | description_files(home)
        sets = {*self._sets, *(name for file in old for name in home.owners(file))}
        for name in sets:
            old |= {*home.files_of(name), Target("", name).marker_name}.intersection(home.names)
        if storage.is_local(dataset.staging):
            ownership.check_links(dataset, old, new)
            mode = strictest_mode(map(dataset.beside, old))
            for name in new if mode else []:  # A private dataset stays private.
                with contextlib.suppress(OSError):
                    os.chmod(dataset.staged(name), mode)
        for name in sets:
            _remove_tree(replace(dataset, name=name).staging)
        storage.sync_folder(dataset.staging)
        marker = Marker(uuid.uuid4().hex, None, 0, new, sorted(old), name=DATASET_INFO)
        storage.save(dataset.marker_path, marker.to_bytes(), staging=dataset.staging)
        _move_in(self.dataset)


def finish_move(folder: str) -> None:
    """Finish the commit of a writer that was killed during it, if there was one."""
    dataset = Target.of(storage.join(folder, DATASET_INFO))
    if storage.exists(dataset.marker_path):
        with Lock(dataset.staged(_LOCK)):
            _move_in(dataset)


def _move_in(dataset: Target) -> None:
    """Do what the marker says. Any step may have been done before."""
    if (marker := Marker.load(dataset)) is None:
        return
    waiting = set(storage.list_folder(dataset.staging)).intersection(marker.new)
    if DATASET_INFO in waiting:  # TFDS knows no marker, but reads nothing without this file.
        storage.remove(dataset.beside(DATASET_INFO))
        storage.sync_folder(dataset.folder)
    for name in sorted(waiting, key=lambda name: (name == DATASET_INFO, name)):
        atomic.replace(dataset.staged(name), dataset.beside(name))
    for name in sorted(set(marker.old).difference(marker.new)):
        storage.remove(dataset.beside(name))
    storage.sync_folder(dataset.folder)
    storage.remove(dataset.marker_path)
    storage.sync_folder(dataset.folder)
    _remove_tree(dataset.staging)


def _look(folder: str) -> Folder:
    return Folder(folder, storage.list_folder(folder))


def _empty(folder: str, but: str | None = None) -> None:
    # The lock goes last, since another writer can come in as soon as it is gone.
    for name in sorted(set(storage.list_folder(folder)) - {but}, key=lambda name: name == _LOCK):
        path = storage.join(folder, name)
        if name.endswith(".parts"):
            _remove_tree(path)
        else:
            storage.remove(path)


def _remove_tree(folder: str) -> None:
    _empty(folder)
    storage.remove_folder(folder)
