"""Three ways to reach a file: the operating system, ``tf.io.gfile`` and fsspec."""

import contextlib
import errno
import io
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any, BinaryIO

from tfsynth.extras import missing
from tfsynth.storage.base import BUCKET_SCHEMES, FileInfo, FileSystem, RemoteFile
from tfsynth.storage.location import revealed
from tfsynth.storage.paths import scheme_of, split

# The files of memory:// have only a time of creation, which writing them again renews.
_STAMP_KEYS = (
    *("size", "ETag", "etag", "generation"),
    *("LastModified", "last_modified", "mtime", "created"),
)


class Local(FileSystem):
    def info(self, path: str) -> FileInfo:
        status = os.stat(path)
        return FileInfo(status.st_size, os.path.isdir(path), (status.st_size, status.st_mtime_ns))

    def exists(self, path: str) -> bool:
        return os.path.exists(path)  # which also answers for names that no file can have

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def open_read(self, path: str) -> BinaryIO:
        return open(path, "rb")

    def list_folder(self, path: str) -> list[str]:
        return os.listdir(path)

    def folders_under(self, path: str) -> Iterator[str]:
        def fail(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError | NotADirectoryError):
                raise error

        seen = {os.path.realpath(path)}  # Links may lead to one folder many times.
        for parent, names, _ in os.walk(path, onerror=fail, followlinks=True):
            visible, names[:] = sorted(name for name in names if name[0] != "."), []
            for name in visible:
                if (real := os.path.realpath(inner := os.path.join(parent, name))) not in seen:
                    seen.add(real)
                    names.append(name)
                    yield os.path.relpath(inner, path).replace(os.sep, "/")

    def make_folder(self, path: str) -> None:
        os.makedirs(path, exist_ok=True)

    def upload(self, local: str, path: str) -> None:
        shutil.copyfile(local, path)

    def rename(self, source: str, path: str) -> None:
        os.replace(source, path)

    def remove(self, path: str) -> None:
        os.remove(path)

    def remove_folder(self, path: str) -> None:
        os.rmdir(path)


class GFile(FileSystem):
    """``gfile.isdir`` and ``gfile.listdir`` report any failure as absence, so ``stat`` decides."""

    def __init__(self, tf: Any) -> None:
        self.gfile, self.failures = tf.io.gfile, tf.errors

    @contextlib.contextmanager
    def errors(self, path: str) -> Iterator[None]:
        try:
            yield
        except self.failures.NotFoundError as error:
            raise FileNotFoundError(errno.ENOENT, "No such file or bucket", path) from error
        except (self.failures.PermissionDeniedError, self.failures.UnauthenticatedError) as error:
            raise PermissionError(errno.EACCES, error.message, path) from error
        except self.failures.OpError as error:
            raise OSError(errno.EIO, error.message, path) from error

    def info(self, path: str) -> FileInfo:
        with self.errors(path):
            status = self.gfile.stat(path)
        # ram:// takes any start of a file's name for a folder.
        if status.is_directory and path.startswith("ram://") and not self.list_folder(path):
            raise FileNotFoundError(errno.ENOENT, "No such file", path)
        return FileInfo(status.length, status.is_directory, (status.length, status.mtime_nsec))

    def open_read(self, path: str) -> BinaryIO:
        size = self.size(path)
        return io.BufferedReader(RemoteFile(self.gfile.GFile(path, "rb"), size, self, path))

    def list_folder(self, path: str) -> set[str]:
        if path.startswith("ram://"):
            # Its own listing gives whole paths, and those of neighbours with the same prefix.
            prefix = path if path.endswith("/") else f"{path}/"
            inside = self.gfile.glob(re.sub(r"([*?[\\])", r"\\\1", prefix) + "*")
            return {found.removeprefix(prefix).partition("/")[0] for found in inside} - {""}
        try:
            return {name.rstrip("/") for name in self.gfile.listdir(path)} - {""}
        except self.failures.NotFoundError as error:
            if self.is_folder(path):
                raise OSError(errno.EIO, "The folder could not be listed", path) from error
            raise

    def make_folder(self, path: str) -> None:
        if scheme_of(path) not in BUCKET_SCHEMES and not path.endswith("://"):
            self.gfile.makedirs(path)

    def upload(self, local: str, path: str) -> None:
        self.gfile.copy(local, path, overwrite=True)

    def rename(self, source: str, path: str) -> None:
        self.gfile.rename(source, path, overwrite=True)

    def remove(self, path: str) -> None:
        self.gfile.remove(path)

    def remove_folder(self, path: str) -> None:
        if scheme_of(path) not in BUCKET_SCHEMES and not self.list_folder(path):
            self.gfile.rmtree(path)


class Fsspec(FileSystem):
    def __init__(self, path: str, **options: Any) -> None:
        import fsspec

        scheme = scheme_of(path)
        self.has_buckets = scheme in BUCKET_SCHEMES
        try:
            self.system, self._own_path = fsspec.url_to_fs(path, **options)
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
            if self.has_buckets and self._lacks(bucket := "/".join(path.split("/")[:3])):
                # Not a FileNotFoundError, which callers take to mean that a name is free.
                message = f"The bucket {bucket} does not exist. Create it, or name another."
                raise OSError(errno.EINVAL, message) from error
            raise FileNotFoundError(errno.ENOENT, "No such file", path) from error
        except PermissionError as error:
            message = f"Permission denied ({error}). Check the credentials and their rights for"
            raise PermissionError(errno.EACCES, message, path) from error
        except (OSError, MemoryError):
            raise
        except Exception as error:  # Each store's client has its own family of exceptions.
            raise OSError(errno.EIO, f"{type(error).__name__}: {error}", path) from error

    def _lacks(self, bucket: str) -> bool:
        """Whether the store says that there is no such bucket. A refusal does not say so."""
        try:
            self.system.info(bucket)
        except Exception as error:  # This only improves a message, so it must not fail.
            return isinstance(error, FileNotFoundError) and not self.system.exists(bucket)
        return False

    def info(self, path: str) -> FileInfo:
        try:
            found = self.system.info(path)
        except PermissionError:
            # S3 refuses to describe an absent key to a role that may list only a prefix.
            if not self.has_buckets:
                raise
            folder, name = map(revealed, split(path))
            with contextlib.suppress(FileNotFoundError):
                if self.list_folder(path):
                    return FileInfo(0, True, None)
            if name in Fsspec(folder).list_folder(folder):
                raise
            raise FileNotFoundError(path) from None
        stamp = [str(found.get(key)) for key in _STAMP_KEYS]
        if "Last-Modified" in found and "ETag" not in found:  # as simple web servers answer
            stamp.append(found["Last-Modified"])
        return FileInfo(found["size"], found["type"] == "directory", stamp)

    def open_read(self, path: str) -> BinaryIO:
        size = self.size(path)
        file = self.system.open(path, "rb", **({"cache_type": "none"} if self.has_buckets else {}))
        return io.BufferedReader(RemoteFile(file, size, self, path), 1 << 16)

    def list_folder(self, path: str) -> set[str]:
        found = {name.strip("/") for name in self.system.ls(path, detail=False)}
        return {name.rpartition("/")[2] for name in found - {self._own_path.strip("/")}}

    def folders_under(self, path: str) -> Iterator[str]:
        if not self.has_buckets:
            return super().folders_under(path)
        # One listing, in place of a request for each file.
        top = f"{self._own_path.strip('/')}/"
        files = (PurePosixPath(name.removeprefix(top)) for name in self.system.find(path))
        return iter({str(folder) for file in files for folder in file.parents[:-1]})

    def make_folder(self, path: str) -> None:
        if not self.has_buckets:
            self.system.makedirs(path, exist_ok=True)

    def upload(self, local: str, path: str) -> None:
        self.system.put_file(local, path)

    def rename(self, source: str, path: str) -> None:
        from fsspec.implementations.arrow import ArrowFSWrapper

        # Other drivers' `mv` would take brackets and stars in a name for wildcards.
        if not isinstance(self.system, ArrowFSWrapper):
            with contextlib.suppress(NotImplementedError):
                self.system.cp_file(source, path)
                return self.remove(source)
        self.system.mv(source, path)

    def remove(self, path: str) -> None:
        self.system.rm_file(path)

    def remove_folder(self, path: str) -> None:
        # On HDFS, `rmdir` also removes what is in the folder.
        if not self.has_buckets and not self.list_folder(path):
            self.system.rmdir(path)
