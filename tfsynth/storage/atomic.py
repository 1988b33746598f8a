"""Writes one local file, whole or not at all."""

import os
import uuid
from pathlib import Path
from typing import Any


def local_path(**subject: Any) -> Path:
    """A path on this machine."""
    ((name, path),) = subject.items()
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{name} must be a str or a Path, got {path!r}.")
    if "://" in os.fspath(path) or not os.fspath(path):
        raise ValueError(f"{name} must be a local path, got {path!r}.")
    return Path(path).expanduser()


def file_path(path: Any) -> Path:
    """A local path at which a file can stand."""
    target = local_path(path=path)
    if target.is_dir() or os.fspath(path).endswith(os.sep):
        raise IsADirectoryError(f"{path} is a folder; give the name of the file to write.")
    return target


def refuse_to_change(path: Path, content: bytes, overwrite: bool) -> None:
    """Protect a file that holds something other than ``content``."""
    if not overwrite and path.is_file() and path.read_bytes() != content:
        raise FileExistsError(f"{path} exists. Pass overwrite=True (--overwrite) to replace it.")


def save(path: Path, content: bytes, sync: bool = True) -> None:
    """Replace ``path``. Until the new file is complete, an old one stays as it was."""
    if path.exists() and not path.is_file():  # a pipe or a device, which must not be replaced
        path.write_bytes(content)
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with open(draft, "xb") as file:
            file.write(content)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        if path.exists():
            draft.chmod(path.stat().st_mode)
        os.replace(draft, path)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)
