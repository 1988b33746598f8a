"""Web servers, which may hide their folders, give no length, or serve no ranges."""

import contextlib
import errno
import io
import tempfile
from collections.abc import Iterator
from typing import Any, BinaryIO

from tfsynth.storage.base import FileInfo, RemoteFile
from tfsynth.storage.drivers import Fsspec
from tfsynth.storage.paths import without_query

_PIECE_BYTES = 1 << 20
_ABSENT, _PASSING = (404, 410), (408, 429)


class Http(Fsspec):
    @contextlib.contextmanager
    def errors(self, path: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError) and error.errno:
                raise
            # fsspec reports every failure to describe a file as its absence.
            cause = (error.__cause__ or error) if isinstance(error, FileNotFoundError) else error
            status = 404 if isinstance(cause, FileNotFoundError) else getattr(cause, "status", 0)
            lasting = errno.ENOENT if status in _ABSENT else errno.EACCES
            code = lasting if 400 <= status < 500 and status not in _PASSING else errno.EIO
            reason = (
                f"The server answered {status}" if status else f"{type(cause).__name__}: {cause}"
            )
            # The query may hold a signature, which does not belong in a log.
            shown = without_query(path)
            raise OSError(code, reason.replace(path, shown), shown) from None

    def info(self, path: str) -> FileInfo:
        with self.errors(path):
            return super().info(path)

    def is_folder(self, path: str) -> bool:
        with contextlib.suppress(PermissionError), self.errors(path):
            return self.system.isdir(path)
        return False

    def size(self, path: str) -> int:
        if (size := self.info(path).size) is not None:
            return size
        with self.open_read(path) as file:
            return file.seek(0, io.SEEK_END)

    def open_read(self, path: str) -> BinaryIO:
        size = self.info(path).size
        if size and self._serves_ranges(path, size):
            raw: io.RawIOBase = RemoteFile(self.system.open(path, size=size), size, self, path)
        else:
            raw = _Download(self.system.open(path, block_size=0), self, path)
        return io.BufferedReader(raw, 1 << 16)

    def _serves_ranges(self, path: str, size: int) -> bool:
        with self.system.open(path, size=size, cache_type="none") as file:
            file.seek(size - 1)
            with contextlib.suppress(ValueError):
                return bool(file.read(1))
        return False


class _Download(io.RawIOBase):
    """A stream that can seek, because what has arrived is kept in a temporary file."""

    def __init__(self, stream: Any, system: Http, path: str) -> None:
        self._stream, self._system, self._path = stream, system, path
        self._kept = tempfile.TemporaryFile()  # noqa: SIM115
        self._position = self._arrived = 0
        self._ended = False

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def _fetch(self, end: float) -> None:
        self._kept.seek(self._arrived)
        with self._system.guarded(self._path):
            while self._arrived < end and not self._ended:
                piece = self._stream.read(_PIECE_BYTES)
                self._arrived, self._ended = self._arrived + self._kept.write(piece), not piece

    def seek(self, offset: int, whence: int = 0) -> int:
        if whence == io.SEEK_END:
            self._fetch(float("inf"))
        self._position = offset + (0, self._position, self._arrived)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._fetch(self._position + len(buffer))
        self._kept.seek(self._position)
        count = self._kept.readinto(buffer)
        self._position += count
        return count

    def close(self) -> None:
        self._stream.close()
        self._kept.close()
        super().close()
