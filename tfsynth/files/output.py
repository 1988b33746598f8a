"""Files and pipes as a format's writer sees them."""

import contextlib
import os
import stat
import sys
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from fastcrc.crc32 import iscsi as crc32c

_WRITES_AHEAD = 4
_SYNC_BYTES = 4 << 20


class Output:
    """A new local file. Other threads checksum, write and sync while the caller encodes."""

    def __init__(self, path: str) -> None:
        self._file = open(path, "wb")  # noqa: SIM115
        self._thread = ThreadPoolExecutor(1, "tfsynth-output")
        self._pending: deque[Future[None]] = deque()
        self._disk = ThreadPoolExecutor(1, "tfsynth-sync")
        self._syncing: Future[None] = Future()
        self._syncing.set_result(None)
        self._position = self._unsynced = 0
        self._crc: int | None = 0  # None once the writes are out of order

    def seek(self, position: int) -> None:
        self._position = position

    def write(self, data: Any) -> None:
        """``data`` is bytes or a flat uint8 array, and must not change afterwards."""
        self._pending.append(self._thread.submit(self._write, self._position, data))
        self._position += len(data)
        while len(self._pending) > _WRITES_AHEAD:
            self._pending.popleft().result()

    def _write(self, position: int, data: Any) -> None:
        if position != self._file.tell():
            self._file.seek(position)
            self._crc = None
        if self._crc is not None:
            self._crc = crc32c(data, self._crc)
        self._file.write(data)
        self._unsynced += len(data)
        if self._unsynced >= _SYNC_BYTES and self._syncing.done():
            self._syncing.result()
            self._syncing, self._unsynced = self._disk.submit(self._sync), 0

    def _sync(self) -> None:
        """Keeps the disk busy, so that the sync at the end has little to do."""
        os.fsync(self._file.fileno())
        if self._crc is not None and hasattr(os, "posix_fadvise"):
            # The next writes reuse this cache, which is far cheaper than getting new pages.
            os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def finish(self) -> tuple[int, int]:
        """Close the file, and return its length and checksum."""
        while self._pending:
            self._pending.popleft().result()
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


def measure(stream: Any, size: int = 0, crc: int = 0) -> tuple[int, int]:
    """The length and the CRC-32C of a stream, continued from those of what came before."""
    while piece := stream.read(1 << 20):
        size, crc = size + len(piece), crc32c(piece, crc)
    return size, crc


def measure_file(path: str) -> tuple[int, int]:
    with open(path, "rb") as file:
        return measure(file)


def is_stream(path: Any) -> bool:
    """Whether this is a file object, ``-``, a FIFO or a device, rather than a file's name."""
    if not isinstance(path, str | os.PathLike):
        return hasattr(path, "write") or hasattr(path, "read")
    if os.fspath(path) in ("-", "/dev/stdout", "/dev/stdin"):
        return True
    try:
        mode = os.stat(path).st_mode
    except (OSError, ValueError):
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISCHR(mode)


class Pipe:
    """Counts what goes to a file object, to ``-`` or to a FIFO."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self.bytes = 0

    @property
    def keeps_everything(self) -> bool:
        try:
            return stat.S_ISREG(os.fstat(self._file.fileno()).st_mode)
        except (OSError, AttributeError):
            return bool(getattr(self._file, "seekable", bool)())

    def write(self, data: Any) -> None:
        data = data.tobytes() if isinstance(data, np.ndarray) else data
        while data:
            written = self._file.write(data)
            written = len(data) if written is None else written
            self.bytes, data = self.bytes + written, data[written:]
        getattr(self._file, "flush", bool)()


@contextlib.contextmanager
def open_pipe(path: Any) -> Iterator[Pipe]:
    """Leaves a file object open. Ends quietly when the reader leaves."""
    with contextlib.suppress(BrokenPipeError), contextlib.ExitStack() as stack:
        if isinstance(path, str | os.PathLike) and os.fspath(path) != "-":
            path = stack.enter_context(open(path, "ab", buffering=0))
        elif isinstance(path, str | os.PathLike):
            if sys.stdout.isatty():
                raise ValueError(
                    "Records are binary; send '-' to a pipe or a file, not a terminal."
                )
            sys.stdout.flush()
            # Unbuffered, so that nothing is left for Python to fail on when it exits.
            path = getattr(sys.stdout.buffer, "raw", sys.stdout.buffer)
        elif hasattr(path, "encoding") and "b" not in getattr(path, "mode", ""):
            raise TypeError("The file object takes text; open it in binary mode, with 'wb'.")
        yield Pipe(path)
