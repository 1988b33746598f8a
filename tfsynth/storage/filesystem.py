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

from tfsynth.errors import warn
from tfsynth.storage.base import FileSystem
from tfsynth.storage.drivers import Fsspec, GFile, Local
from tfsynth.storage.http import Http
from tfsynth.storage.location import STARS, WEB_SCHEMES, lacks_secrets, revealed
from tfsynth.storage.paths import as_text, is_local, is_pattern, join, scheme_of, split

T = TypeVar("T")

ATTEMPTS = 3
_NO_DATA = re.compile(r"\..*|_temporary|_.+\.parts|__MACOSX")
_LASTING_ERRORS = (FileNotFoundError, FileExistsError, PermissionError, NotADirectoryError)
_WRITE_CODES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_LASTING_CODES = {
    *(*_WRITE_CODES, errno.EROFS, errno.EISDIR),
    *(errno.ENAMETOOLONG, errno.ELOOP, errno.EINVAL, errno.EXDEV, errno.ENOTEMPTY),
}


def file_system(path: str) -> FileSystem:
    """What serves this path."""
    scheme = scheme_of(path)
    if not scheme:
        return Local()
    if lacks_secrets(path):
        raise ValueError(
            f"{path} has {STARS} in place of a secret, as a recipe stores it. Put the secret back."
        )
    path = revealed(path)
    # Only a plug-in adds schemes to TensorFlow's own, and loading one imports TensorFlow.
    if scheme in ("gs", "ram") or "tensorflow" in sys.modules:
        import tensorflow as tf

        if scheme in tf.io.gfile.get_registered_schemes():
            return GFile(tf)
    return Http(path) if scheme in WEB_SCHEMES else Fsspec(path)


def retried(action: Callable[[], T], attempts: int = ATTEMPTS) -> T:
    """Run ``action``, and again after an I/O error that may pass."""
    for attempt in range(attempts - 1):
        try:
            return action()
        except OSError as error:
            if isinstance(error, _LASTING_ERRORS) or error.errno in _LASTING_CODES:
                raise
            if isinstance(error, TimeoutError):
                warn(f"{error}. Trying again.")
            time.sleep(0.1 * 4**attempt)
    return action()


@contextlib.contextmanager
def naming(path: str, *drafts: str) -> Iterator[None]:
    """Put ``path`` into an I/O error that names no file, or one of its ``drafts``."""
    try:
        yield
    except OSError as error:
        if error.filename in drafts or (error.filename is None and error.errno in _WRITE_CODES):
            error.filename = path
        raise


def _run(path: Any, operation: Callable[[FileSystem, str], T]) -> T:
    text = as_text(path or ".")

    def attempt() -> T:
        system = file_system(text)
        with system.guarded(text):
            return operation(system, revealed(text))

    return retried(attempt)


def open_read(path: Any) -> BinaryIO:
    """A seekable binary stream."""
    return _run(path, lambda system, text: system.open_read(text))


def exists(path: Any) -> bool:
    """Whether there is a file or a folder."""
    return _run(path, lambda system, text: system.exists(text))


def is_folder(path: Any) -> bool:
    """Whether there is a folder, or on an object store a prefix."""
    return _run(path, lambda system, text: system.is_folder(text))


def size(path: Any) -> int:
    """The length of a file in bytes."""
    return _run(path, lambda system, text: system.size(text))


def stamp(path: Any) -> Any:
    """Something that differs after a file has been written again."""
    return _run(path, lambda system, text: system.info(text).stamp)


def list_folder(path: Any) -> list[str]:
    """The sorted names in a folder; none if there is no such folder."""
    try:
        return sorted(_run(path, lambda system, text: system.list_folder(text)))
    except (FileNotFoundError, NotADirectoryError):
        return []


def glob(pattern: Any, hidden: bool = False) -> list[str]:
    """The sorted paths that match. ``hidden`` lets a last wildcard match a leading dot.

    fsspec's own glob takes a folder that it cannot list for an empty one, which would drop
    records in silence, and it cannot reach the schemes of ``tf.io.gfile``.
    """
    folder, name = split(as_text(pattern))
    if name == "**":
        folder, name = join(folder, name), "*"
    found = {join(parent, each) for parent in _folders(folder) for each in _like(name, parent)}
    shown = hidden or name.startswith(".")
    return sorted(path for path in found if shown or not split(path)[1].startswith("."))


def _like(pattern: str, folder: str) -> list[str]:
    return [name for name in list_folder(folder) if fnmatch.fnmatchcase(name, pattern)]


def _folders(pattern: str) -> list[str]:
    """What may be the folders that match. Wildcards pass over those of unfinished work."""
    if not is_pattern(pattern) or is_folder(pattern):
        return [pattern]
    above, name = split(pattern)
    if name == "**":
        return [each for top in _folders(above) for each in _folders_under(top)]
    literal = name.startswith((".", "_")) and not is_pattern(name)
    return [
        join(parent, each)
        for parent in _folders(above)
        for each in _like(name, parent)
        if literal or not _NO_DATA.fullmatch(each)
    ]


def _folders_under(top: str) -> list[str]:
    found = _run(top, lambda system, text: list(system.folders_under(text)))
    kept = (each for each in found if not any(map(_NO_DATA.fullmatch, each.split("/"))))
    return [top, *(join(top, each) for each in kept)]


def read_bytes(path: str) -> bytes | None:
    """A small file's content, or None if there is no such file."""
    try:
        with open_read(path) as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError):
        return None


def make_folder(path: str) -> None:
    """Create a folder and its parents. A bucket is never created."""
    _run(path, lambda system, text: system.make_folder(text))


def upload(local: str, path: str) -> None:
    """Copy a local file to a URL."""
    _run(path, lambda system, text: system.upload(local, text))


def rename(source: str, target: str) -> None:
    """Give a file another name, replacing what had that name."""
    _run(target, lambda system, text: system.rename(revealed(source), text))


def remove(path: str) -> None:
    """Remove a file, if it is there."""
    with contextlib.suppress(FileNotFoundError):
        _run(path, lambda system, text: system.remove(text))


def remove_folder(path: str) -> None:
    """Remove a folder, if it is there and empty."""
    with contextlib.suppress(OSError):
        _run(path, lambda system, text: system.remove_folder(text))


def sync_folder(path: str) -> None:
    """Make the renames and removals so far survive a power cut."""
    # Stores do that by themselves, and some systems cannot open or sync a folder at all.
    if is_local(path or "."):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            descriptor = os.open(path or ".", os.O_RDONLY)
            stack.callback(os.close, descriptor)
            os.fsync(descriptor)
