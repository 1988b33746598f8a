"""File objects, FIFOs and standard output, as a format's writer sees them."""

import contextlib
import io
import os
import select
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfsynth.storage.waits import announced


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


def is_seekable(file: Any) -> bool:
    """Whether a file object can seek. It need not have more than ``read`` or ``write``."""
    return hasattr(file, "seekable") and file.seekable()


@contextlib.contextmanager
def local_file(file: Any) -> Iterator[str]:
    """The path of a temporary file that holds the rest of this stream."""
    # Windows cannot open a NamedTemporaryFile a second time.
    with tempfile.TemporaryDirectory(prefix="tfsynth-", ignore_cleanup_errors=True) as folder:
        with open(path := os.path.join(folder, "stream"), "wb") as copy:
            shutil.copyfileobj(file, copy)
        yield path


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
            return is_seekable(self._file)

    def write(self, data: Any) -> None:
        data = data.tobytes() if isinstance(data, np.ndarray) else data
        try:
            while data:
                written = self._write_some(data)
                self.bytes, data = self.bytes + written, data[written:]
            if hasattr(self._file, "flush"):
                self._file.flush()
        except BrokenPipeError:
            raise _ReaderLeft from None

    def _write_some(self, data: bytes) -> int:
        written = self._file.write(data)
        if written is None and isinstance(self._file, io.RawIOBase):  # It would have blocked.
            select.select([], [self._file], [])
            return 0
        return len(data) if written is None else written


class _ReaderLeft(Exception):
    """The target's ``BrokenPipeError``. One that the data raises is a failure."""


def open_named(path: Any, mode: str, buffering: int = -1) -> Any:
    """Open a FIFO or a device. A FIFO blocks until its other end is open."""
    with announced(f"another program to open the pipe {os.fspath(path)}"):
        return open(path, mode, buffering)


@contextlib.contextmanager
def open_pipe(path: Any) -> Iterator[Pipe]:
    """Leaves a file object open. Ends quietly when the reader leaves."""
    with contextlib.suppress(_ReaderLeft), contextlib.ExitStack() as stack:
        if isinstance(path, str | os.PathLike) and os.fspath(path) != "-":
            path = stack.enter_context(open_named(path, "ab", buffering=0))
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
