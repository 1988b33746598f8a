"""A new file as a format's writer sees it."""

import contextlib
import mmap
import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from fastcrc.crc32 import iscsi as crc32c

from tfsynth.storage.checksums import measure

_WRITES_AHEAD = 2
_SYNC_BYTES = 4 << 20
_DIRECT_BYTES = 2 << 20


class Output:
    """A new local file. Other threads checksum, write and sync while the caller encodes."""

    def __init__(self, path: str) -> None:
        self._file = open(path, "wb")  # noqa: SIM115
        self._thread = ThreadPoolExecutor(1, "tfsynth-output")
        self._pending: deque[Future[None]] = deque()
        self._disk = ThreadPoolExecutor(1, "tfsynth-sync")
        self._syncing: Future[None] = Future()
        self._syncing.set_result(None)
        self._position = self._end = self._unsynced = 0
        self._crc: int | None = 0  # None once the writes are out of order
        # While the writes are in order they gather here, and pass the page cache by. Filling and
        # flushing that cache would take as much of a core as encoding does.
        self._gathered: mmap.mmap | None = None
        if hasattr(os, "O_DIRECT"):
            self._gathered = mmap.mmap(-1, _DIRECT_BYTES, mmap.MAP_PRIVATE)

    def seek(self, position: int) -> None:
        self._position = position

    def write(self, data: Any) -> None:
        """``data`` is bytes or a flat uint8 array, and must not change afterwards."""
        self._pending.append(self._thread.submit(self._write, self._position, data))
        self._position += len(data)
        while len(self._pending) > _WRITES_AHEAD:
            self._pending.popleft().result()

    def _write(self, position: int, data: Any) -> None:
        if position != self._end:
            self._stop_gathering()
            self._file.seek(position)
            self._crc = None
        self._end, data = position + len(data), memoryview(data)
        if self._crc is not None:
            self._crc = crc32c(data, self._crc)
        while len(data) and self._gathered is not None:
            room = _DIRECT_BYTES - self._gathered.tell()
            data = data[self._gathered.write(data[:room]) :]
            if self._gathered.tell() == _DIRECT_BYTES:
                self._write_directly(self._gathered)
        self._file.write(data)
        self._unsynced += len(data)
        if self._unsynced >= _SYNC_BYTES and self._syncing.done():
            # This keeps the disk busy, so that the sync at the end has little to do.
            self._syncing.result()
            self._syncing, self._unsynced = self._disk.submit(os.fsync, self._file.fileno()), 0

    def _write_directly(self, gathered: mmap.mmap) -> None:
        """If the file system refuses, the plain way takes over, and reports any real fault."""
        written = 0
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            descriptor = os.open(self._file.name, os.O_WRONLY | os.O_DIRECT)
            stack.callback(os.close, descriptor)
            written = os.pwrite(descriptor, gathered, self._file.tell())
        if written == _DIRECT_BYTES:
            self._file.seek(written, os.SEEK_CUR)
            gathered.seek(0)
        else:
            self._stop_gathering()

    def _stop_gathering(self) -> None:
        if self._gathered is not None:
            self._file.write(self._gathered[: self._gathered.tell()])
            self._gathered = None

    def finish(self) -> tuple[int, int]:
        """Close the file, and return its length and checksum."""
        while self._pending:
            self._pending.popleft().result()
        self._stop_gathering()
        self._syncing.result()
        self._file.close()
        if self._crc is None:
            return measure_file(self._file.name)
        return self._position, self._crc

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self._disk.shutdown()
        with contextlib.suppress(OSError):
            self._file.close()


def measure_file(path: str) -> tuple[int, int]:
    with open(path, "rb") as file:
        return measure(file)
