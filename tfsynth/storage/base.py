"""What a file system must provide. ``tfsynth.storage.filesystem`` does the rest."""

import contextlib
import errno
import io
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

from tfsynth.storage.location import redacted, revealed, scrubbed
from tfsynth.storage.paths import join

BUCKET_SCHEMES = ("s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "oss")


@dataclass(frozen=True)
class FileInfo:
    size: int
    is_folder: bool
    stamp: Any  # differs after the file has been written again; pickled tables hold it


class FileSystem(ABC):
    """One kind of storage. Only a file that is surely absent is a ``FileNotFoundError``."""

    @contextlib.contextmanager
    def errors(self, path: str) -> Iterator[None]:
        """Turn the client's own exceptions into ``OSError``."""
        yield

    @contextlib.contextmanager
    def guarded(self, path: str) -> Iterator[None]:
        """The same, with the path's secrets kept out. Every call below runs inside it."""
        try:
            with self.errors(revealed(path)):
                yield
        except OSError as error:
            if (shown := redacted(path)) == revealed(path):
                raise
            reason = scrubbed(error.strerror or str(error), path)
            raise OSError(error.errno or errno.EIO, reason, shown) from None

    @abstractmethod
    def info(self, path: str) -> FileInfo:
        """Describe a file or a folder."""

    @abstractmethod
    def open_read(self, path: str) -> BinaryIO:
        """A seekable binary stream."""

    @abstractmethod
    def list_folder(self, path: str) -> Iterable[str]:
        """The names in a folder."""

    @abstractmethod
    def make_folder(self, path: str) -> None:
        """Create a folder and its parents, but never a bucket."""

    @abstractmethod
    def upload(self, local: str, path: str) -> None:
        """Copy a local file here. A failure may leave a part of it."""

    @abstractmethod
    def rename(self, source: str, path: str) -> None:
        """Replace ``path`` in one step."""

    @abstractmethod
    def remove(self, path: str) -> None:
        """Remove a file."""

    @abstractmethod
    def remove_folder(self, path: str) -> None:
        """Remove a folder only if it is empty."""

    def folders_under(self, path: str) -> Iterator[str]:
        """The folders at any depth, as relative paths with forward slashes."""
        for name in self.list_folder(path) if self.is_folder(path) else ():
            if self.is_folder(inner := revealed(join(path, name))):
                yield name
                yield from (f"{name}/{deep}" for deep in self.folders_under(inner))

    def size(self, path: str) -> int:
        """The length of a file in bytes."""
        return self.info(path).size

    def exists(self, path: str) -> bool:
        """Whether there is a file or a folder."""
        try:
            return bool(self.info(path))
        except FileNotFoundError:
            return False

    def is_folder(self, path: str) -> bool:
        """Whether there is a folder, or on an object store a prefix."""
        try:
            return self.info(path).is_folder
        except FileNotFoundError:
            return False


class RemoteFile(io.RawIOBase):
    """A client's file as a standard stream."""

    def __init__(self, file: Any, size: int, system: FileSystem, path: str) -> None:
        self._file, self._size, self._system, self._path = file, size, system, path
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readall(self) -> bytes:
        return self._fetch(self._size)

    def readinto(self, buffer: Any) -> int:
        data = self._fetch(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _fetch(self, count: int) -> bytes:
        count = min(count, self._size - self._position)
        if count <= 0:
            return b""
        with self._system.guarded(self._path):
            if self._file.tell() != self._position:
                self._file.seek(self._position)
            data = self._file.read(count)
        self._position += len(data)
        return data

    def close(self) -> None:
        self._file.close()
        super().close()
