"""The three ways to reach a file: the operating system, ``tf.io.gfile`` and fsspec."""

import contextlib
import errno
import io
import os
import re
from collections.abc import Iterator
from typing import Any

from tfsynth.extras import missing

_BUCKET_SCHEMES = ("s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "oss")
_STAMP_FIELDS = ("size", "ETag", "etag", "generation", "LastModified", "last_modified", "mtime")


class Driver:
    """The operations of ``storage``, where they are described."""

    @contextlib.contextmanager
    def errors(self, path: str) -> Iterator[None]:
        """Turn this driver's own exceptions into ``OSError``."""
        yield

    def sync_folder(self, path: str) -> None:
        """Stores make each change durable by themselves."""


class Local(Driver):
    def open_read(self, path: str) -> Any:
        return open(path, "rb")

    def exists(self, path: str) -> bool:
        return os.path.exists(path)

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def size(self, path: str) -> int:
        return os.path.getsize(path)

    def stamp(self, path: str) -> Any:
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns

    def list_folder(self, path: str) -> list[str]:
        return os.listdir(path)

    def make_folder(self, path: str) -> None:
        os.makedirs(path, exist_ok=True)

    def rename(self, source: str, target: str) -> None:
        os.replace(source, target)

    def remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.remove(path)

    def remove_folder(self, path: str) -> None:
        with contextlib.suppress(OSError):
            os.rmdir(path)

    def sync_folder(self, path: str) -> None:
        # Some systems cannot open or sync a folder at all.
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            descriptor = os.open(path, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            os.fsync(descriptor)


class GFile(Driver):
    def __init__(self, tf: Any) -> None:
        self.gfile, self.failures = tf.io.gfile, tf.errors

    @contextlib.contextmanager
    def errors(self, path: str) -> Iterator[None]:
        try:
            yield
        except self.failures.NotFoundError as error:
            raise FileNotFoundError(errno.ENOENT, "No such file or bucket", path) from error
        except self.failures.PermissionDeniedError as error:
            raise PermissionError(errno.EACCES, error.message, path) from error
        except self.failures.OpError as error:
            raise OSError(errno.EIO, error.message, path) from error

    def open_read(self, path: str) -> Any:
        return io.BufferedReader(_Remote(self.gfile.GFile(path, "rb"), self.size(path), self, path))

    def exists(self, path: str) -> bool:
        return self.gfile.exists(path) or self.is_folder(path)

    def is_folder(self, path: str) -> bool:
        return self.gfile.isdir(path)

    def size(self, path: str) -> int:
        return self.gfile.stat(path).length

    def stamp(self, path: str) -> Any:
        status = self.gfile.stat(path)
        return status.length, status.mtime_nsec

    def list_folder(self, path: str) -> set[str]:
        if path.startswith("ram://"):
            # Its own listing gives whole paths, and those of neighbours with the same prefix.
            prefix = path if path.endswith("/") else f"{path}/"
            inside = self.gfile.glob(re.sub(r"([*?[\\])", r"\\\1", prefix) + "*")
            return {found.removeprefix(prefix).partition("/")[0] for found in inside} - {""}
        return {name.rstrip("/") for name in self.gfile.listdir(path)} - {""}

    def make_folder(self, path: str) -> None:
        if path.partition(":")[0] not in _BUCKET_SCHEMES and not path.endswith("://"):
            self.gfile.makedirs(path)

    def upload(self, path: str, local: str) -> None:
        self.gfile.copy(local, path, overwrite=True)

    def rename(self, source: str, target: str) -> None:
        self.gfile.rename(source, target, overwrite=True)

    def remove(self, path: str) -> None:
        with contextlib.suppress(self.failures.NotFoundError):
            self.gfile.remove(path)

    def remove_folder(self, path: str) -> None:
        with contextlib.suppress(self.failures.OpError):
            if not self.list_folder(path):
                self.gfile.rmtree(path)


class Fsspec(Driver):
    def __init__(self, scheme: str, path: str) -> None:
        import fsspec

        self.has_buckets = scheme in _BUCKET_SCHEMES
        try:
            self.system = fsspec.url_to_fs(path)[0]
        except ImportError as error:
            if scheme in ("s3", "s3a"):
                raise missing("s3fs", "s3", f"Opening {scheme}://") from error
            raise ImportError(f"{scheme}:// needs a driver for fsspec: {error}") from error
        except ValueError as error:
            raise ValueError(
                f"No driver is installed for {scheme}://. Check the spelling, or install one for "
                "fsspec."
            ) from error
        # Other processes change the store, so nothing remembered about it can be trusted.
        self.system.invalidate_cache()

    @contextlib.contextmanager
    def errors(self, path: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError as error:
            self._require_bucket(path)
            raise FileNotFoundError(errno.ENOENT, "No such file", path) from error
        except (OSError, MemoryError):
            raise
        except Exception as error:  # Each store's client has its own family of exceptions.
            raise OSError(errno.EIO, f"{type(error).__name__}: {error}", path) from error

    def _require_bucket(self, path: str) -> None:
        bucket = "/".join(path.split("/")[:3])
        if self.has_buckets and not self.system.exists(bucket):
            raise NoBucketError(f"The bucket {bucket} does not exist. Create it, or name another.")

    def open_read(self, path: str) -> Any:
        size = self.size(path)
        file = self.system.open(path, "rb", **({"cache_type": "none"} if self.has_buckets else {}))
        return io.BufferedReader(_Remote(file, size, self, path), 1 << 16)

    def exists(self, path: str) -> bool:
        return self.system.exists(path)

    def is_folder(self, path: str) -> bool:
        return self.system.isdir(path)

    def size(self, path: str) -> int:
        return self.system.size(path)

    def stamp(self, path: str) -> Any:
        info = self.system.info(path)
        # The files of memory:// have only a time of creation, which writing them again renews.
        return [str(info.get(name)) for name in (*_STAMP_FIELDS, "created")]

    def list_folder(self, path: str) -> set[str]:
        own = path.partition("://")[2].strip("/")
        found = {name.strip("/") for name in self.system.ls(path, detail=False)}
        return {name.rpartition("/")[2] for name in found - {own}}

    def make_folder(self, path: str) -> None:
        self._require_bucket(path)
        if not self.has_buckets:
            self.system.makedirs(path, exist_ok=True)

    def upload(self, path: str, local: str) -> None:
        self.system.put_file(local, path)

    def rename(self, source: str, target: str) -> None:
        # `mv` would take brackets and stars in a name for wildcards.
        try:
            self.system.cp_file(source, target)
        except NotImplementedError:
            self.system.mv(source, target)
        self.remove(source)

    def remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.system.rm_file(path)

    def remove_folder(self, path: str) -> None:
        if not self.has_buckets:
            with contextlib.suppress(OSError):
                self.system.rmdir(path)


class NoBucketError(OSError):
    """Not a ``FileNotFoundError``, which callers take to mean that a name is free."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.errno = errno.EINVAL


class _Remote(io.RawIOBase):
    """A driver's file as a standard stream."""

    def __init__(self, file: Any, size: int, driver: Driver, path: str) -> None:
        self._file, self._size, self._driver, self._path = file, size, driver, path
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
        with self._driver.errors(self._path):
            if self._file.tell() != self._position:
                self._file.seek(self._position)
            data = self._file.read(count)
        self._position += len(data)
        return data

    def close(self) -> None:
        self._file.close()
        super().close()
