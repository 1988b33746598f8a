"""Writes a file whole or not at all, on any storage."""

import contextlib
import errno
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfsynth.storage import filesystem
from tfsynth.storage.location import redacted
from tfsynth.storage.paths import as_text, is_local, join, split


def save(path: Any, content: bytes, sync: bool = True, staging: str | None = None) -> None:
    """Replace ``path``. The draft waits in the folder ``staging``, or else beside the file."""
    path = file_path(path)
    if is_local(path) and os.path.exists(path) and not os.path.isfile(path):
        Path(path).write_bytes(content)  # a pipe or a device, which must not be replaced
        return
    with saving(path, sync, staging) as local:
        filesystem.retried(lambda: Path(local).write_bytes(content))


@contextlib.contextmanager
def saving(path: Any, sync: bool = True, staging: str | None = None) -> Iterator[str]:
    """The path for a new local file, which replaces ``path`` unless there is an error."""
    path = file_path(path)
    if staging is None:
        staging = split(os.path.realpath(path) if is_local(path) else path)[0]
        filesystem.make_folder(staging)
    with draft(staging) as local, filesystem.naming(path, local):
        yield local
        publish(local, path, staging, sync)
    if sync:
        filesystem.sync_folder(split(path)[0])


@contextlib.contextmanager
def draft(staging: str) -> Iterator[str]:
    """The path for a new local file, which is removed unless it is published."""
    folder = staging if is_local(staging) else tempfile.gettempdir()
    path = os.path.join(folder, f".{uuid.uuid4().hex}.tmp")
    try:
        yield path
    finally:
        filesystem.remove(path)


def publish(local: str, path: str, staging: str, sync: bool = True) -> None:
    """Give a finished draft its name. The caller syncs the folder."""
    if is_local(path):
        if sync:
            with open(local, "rb+") as file:
                os.fsync(file.fileno())
        return replace(local, path)
    # Several clients publish what they have when an upload fails, so it gets a private name.
    uploaded = join(staging, os.path.basename(local))
    try:
        filesystem.upload(local, uploaded)
        replace(uploaded, path)
    except BaseException:
        with contextlib.suppress(OSError):
            filesystem.remove(uploaded)
        raise


def replace(source: str, path: str) -> None:
    """Rename a finished file. An old file keeps its mode, and a symbolic link stays a link."""
    if not is_local(path):
        return filesystem.rename(source, path)
    real = os.path.realpath(path) if os.path.islink(path) else path
    with contextlib.suppress(OSError):  # There may be no old file, or no modes.
        shutil.copymode(real, source)
    try:
        filesystem.rename(source, real)
    except OSError as error:
        if error.errno != errno.EXDEV or real == path:
            raise
        with draft(split(real)[0]) as copy:  # The link leads to another disk.
            filesystem.upload(source, copy)
            publish(copy, real, split(real)[0])
        filesystem.remove(source)
    if real != path:
        filesystem.sync_folder(split(real)[0])


def file_path(path: Any) -> str:
    """A path or URL at which a file can stand."""
    text = as_text(path)
    if text.endswith(("/", os.sep)) or os.path.isdir(text):
        raise IsADirectoryError(f"{text} is a folder; give the name of the file to write.")
    return text


def local_path(**subject: Any) -> Path:
    """A path on this machine."""
    ((name, path),) = subject.items()
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{name} must be a str or a Path, got {path!r}.")
    if "://" in os.fspath(path) or not os.fspath(path):
        raise ValueError(f"{name} must be a local path, got {redacted(os.fspath(path))!r}.")
    return Path(path).expanduser()


def refuse_to_change(path: Path, content: bytes, overwrite: bool) -> None:
    """Protect a file that holds something other than ``content``."""
    if not overwrite and path.is_file() and path.read_bytes() != content:
        raise FileExistsError(f"{path} exists. Pass overwrite=True (--overwrite) to replace it.")
