"""One set of file operations for local paths and URLs.

A scheme that ``tf.io.gfile`` knows goes through it, and any other through fsspec. Every failure
is an ``OSError``.
"""

import contextlib
import errno
import fnmatch
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, TypeVar

from tfsynth.storage.drivers import Driver, Fsspec, GFile, Local

T = TypeVar("T")

ATTEMPTS = 3
_LASTING_ERRORS = (FileNotFoundError, FileExistsError, PermissionError, NotADirectoryError)
_LASTING_CODES = ("ENOSPC", "EDQUOT", "EFBIG", "EROFS", "EISDIR", "ENAMETOOLONG", "ELOOP", "EINVAL")
_URL = re.compile(r"([A-Za-z][\w+.-]+)://")
_WILDCARD = re.compile(r"[*?[]")


def as_text(path: Any) -> str:
    """A path or URL as text, with ``~`` expanded and ``file://`` removed."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a file name or a URL, got {type(path).__name__}.")
    text = os.fsdecode(path).removeprefix("file://")
    if not text:
        raise ValueError("path is empty; give a file name such as 'data/train.tfrecord'.")
    return os.path.expanduser(text)


def is_local(path: Any) -> bool:
    """Whether this is a path of the operating system rather than a URL."""
    return not _URL.match(as_text(path))


def absolute(path: str) -> str:
    """The same place, whatever the working directory becomes."""
    return os.path.abspath(path) if is_local(path) else path


def join(folder: Any, name: str) -> str:
    """The path of ``name`` in ``folder``, which may be empty for the working directory."""
    folder = os.fspath(folder)
    if not _URL.match(folder):
        return os.path.join(folder, name)
    return folder + name if folder.endswith("/") else f"{folder}/{name}"


def split(path: str) -> tuple[str, str]:
    """The folder and the name."""
    if not _URL.match(path):
        return os.path.split(path)
    folder, _, name = path.rpartition("/")
    return folder + "/" * folder.endswith(":/"), name


def counting_order(path: str) -> list[Any]:
    """A key that sorts part-2 before part-10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", path))]


def _driver(path: str) -> Driver:
    """What serves this path."""
    url = _URL.match(path)
    if not url:
        return Local()
    # Only a plug-in adds schemes to TensorFlow's own, and loading one imports TensorFlow.
    if url[1] in ("gs", "ram") or "tensorflow" in sys.modules:
        import tensorflow as tf

        if url[1] in tf.io.gfile.get_registered_schemes():
            return GFile(tf)
    return Fsspec(url[1], path)


def retried(action: Callable[[], T], attempts: int = ATTEMPTS) -> T:
    """Run ``action``, and again after an I/O error that may pass."""
    for attempt in range(attempts - 1):
        try:
            return action()
        except OSError as error:
            code = errno.errorcode.get(error.errno) if isinstance(error.errno, int) else None
            if isinstance(error, _LASTING_ERRORS) or code in _LASTING_CODES:
                raise
            time.sleep(0.1 * 4**attempt)
    return action()


@contextlib.contextmanager
def naming(path: str) -> Iterator[None]:
    """Put ``path`` into an error about room, which a write to an open file raises without one."""
    try:
        yield
    except OSError as error:
        if error.filename is None and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            error.filename = path
        raise


def _call(operation: str, path: Any, *arguments: Any) -> Any:
    text = as_text(path or ".")
    served = _driver(text)
    with served.errors(text):
        return getattr(served, operation)(text, *arguments)


def open_read(path: Any) -> BinaryIO:
    """A seekable binary stream."""
    return retried(lambda: _call("open_read", path))


def exists(path: Any) -> bool:
    """Whether there is a file or a folder."""
    return retried(lambda: _call("exists", path))


def is_folder(path: Any) -> bool:
    """Whether there is a folder, or on an object store a prefix."""
    return retried(lambda: _call("is_folder", path))


def size(path: Any) -> int:
    """The length of a file in bytes."""
    return retried(lambda: _call("size", path))


def stamp(path: Any) -> Any:
    """Something that differs after a file has been written again."""
    return retried(lambda: _call("stamp", path))


def list_folder(path: Any) -> list[str]:
    """The sorted names in a folder; none if there is no such folder."""
    try:
        return sorted(retried(lambda: _call("list_folder", path)))
    except (FileNotFoundError, NotADirectoryError):
        return []


def is_pattern(path: str) -> bool:
    """Whether the path holds a wildcard."""
    return bool(_WILDCARD.search(path))


def glob(pattern: Any) -> list[str]:
    """The sorted paths that match. Wildcards match hidden names only after a leading dot."""
    folder, name = split(as_text(pattern))
    wild = is_pattern(folder) and not is_folder(folder)
    found: list[str] = []
    for parent in glob(folder) if wild else [folder]:
        if name == "**":
            found += _folders_under(parent)
            continue
        names = [each for each in list_folder(parent) if name[:1] == "." or each[0] != "."]
        found += [join(parent, each) for each in names if fnmatch.fnmatchcase(each, name)]
    return sorted(found)


def _folders_under(top: str) -> list[str]:
    inside = [join(top, name) for name in list_folder(top) if name[0] not in "._"]
    return [top] + [deep for path in inside if is_folder(path) for deep in _folders_under(path)]


def read_bytes(path: str) -> bytes | None:
    """A small file's content, or None if there is no such file."""
    try:
        with open_read(path) as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError):
        return None


def make_folder(path: str) -> None:
    """Create a folder and its parents. A bucket is never created."""
    retried(lambda: _call("make_folder", path))


def upload(local: str, path: str) -> None:
    """Copy a local file to a URL."""
    retried(lambda: _call("upload", path, local))


def rename(source: str, target: str) -> None:
    """Give a file another name, replacing what had that name."""
    retried(lambda: _call("rename", source, target))


def remove(path: str) -> None:
    """Remove a file, if it is there."""
    retried(lambda: _call("remove", path))


def remove_folder(path: str) -> None:
    """Remove a folder, if it is there and empty."""
    retried(lambda: _call("remove_folder", path))


def sync_folder(path: str) -> None:
    """Make the renames and removals so far survive a power cut."""
    _call("sync_folder", path)
