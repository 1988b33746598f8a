"""The folder in which files wait until they are whole."""

import contextlib
import json
import os
import tempfile
import uuid
from collections.abc import Iterator

from tfsynth import storage
from tfsynth.files.filenames import Target
from tfsynth.files.manifest import ShardInfo

GATE, ALIVE = "gate.lock", "alive.lock"


class Staging:
    def __init__(self, target: Target, id: str) -> None:
        self.target, self.id = target, id

    @contextlib.contextmanager
    def scratch(self) -> Iterator[str]:
        """The path for a new local file, which is removed unless it is published."""
        name = f"{uuid.uuid4().hex}.tmp"
        local = storage.is_local(self.target.staging)
        path = self.target.staged(name) if local else os.path.join(tempfile.gettempdir(), name)
        try:
            yield path
        finally:
            storage.remove(path)

    def publish(self, scratch: str, path: str, sync: bool = True) -> None:
        """Give a finished scratch file its name, so that it appears whole or not at all."""
        if storage.is_local(path):
            if sync:
                with open(scratch, "rb+") as file:
                    os.fsync(file.fileno())
            storage.rename(scratch, path)
            return
        # Several clients publish what they have when an upload fails, so it gets a private name.
        uploaded = self.target.staged(os.path.basename(scratch))
        storage.upload(scratch, uploaded)
        storage.rename(uploaded, path)

    def save(self, data: bytes, path: str, sync: bool = True) -> None:
        def attempt() -> None:
            with self.scratch() as scratch:
                with open(scratch, "wb") as file:
                    file.write(data)
                self.publish(scratch, path, sync)

        storage.retried(attempt, storage.ATTEMPTS if storage.is_local(path) else 1)

    def waiting(self, name: str) -> str:
        """Where a finished file waits while the old set is still in place."""
        return self.target.staged(f"{self.id}-{name}")

    def receipt_name(self, number: int) -> str:
        return f"{self.id}.{number}.json"

    def save_receipt(self, number: int, listing: ShardInfo) -> None:
        """Record that a shard is finished. Its files must have their names by now."""
        text = json.dumps(listing.to_json()).encode()
        # One that a power cut loses only means that the shard is written again.
        self.save(text, self.target.staged(self.receipt_name(number)), sync=False)

    def receipt(self, number: int) -> ShardInfo | None:
        """The listing of a finished shard, if its files are still there."""
        try:
            text = storage.read_bytes(self.target.staged(self.receipt_name(number)))
            listing = ShardInfo.from_json(json.loads(text or "{}"))
        except (ValueError, KeyError, TypeError):
            return None
        return listing if all(self.place_of(file) for file in listing.files) else None

    def place_of(self, file: ShardInfo) -> str | None:
        """The path of a finished file, if it is there and has its length."""
        for path in (self.waiting(file.name), self.target.beside(file.name)):
            with contextlib.suppress(FileNotFoundError):
                return path if storage.size(path) == file.bytes else None
        return None

    def holds_receipts(self) -> bool:
        names = storage.list_folder(self.target.staging)
        return any(name.startswith(f"{self.id}.") for name in names)

    def remove_locks(self) -> None:
        for name in (ALIVE, GATE):
            storage.remove(self.target.staged(name))
        storage.remove_folder(self.target.staging)

    def clear(self, keep_finished: bool = False, keep_locks: bool = False) -> None:
        """Remove the folder. The caller holds the gate, and no other writer is alive."""
        # The gate goes last, since another writer can come in as soon as it is gone.
        for name in sorted(storage.list_folder(self.target.staging), key=GATE.__eq__):
            if not (
                (keep_finished and name.startswith(self.id))
                or (keep_locks and name in (GATE, ALIVE))
            ):
                storage.remove(self.target.staged(name))
        storage.remove_folder(self.target.staging)
