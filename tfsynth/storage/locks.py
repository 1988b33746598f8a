"""Locks that die with their process. Where there are none, every lock is granted."""

import contextlib
import errno
import os
import sys

from tfsynth.storage.paths import is_local
from tfsynth.storage.waits import waiting_for

if sys.platform != "win32":
    import fcntl

_UNSUPPORTED = (errno.ENOLCK, errno.ENOTSUP, errno.ENOSYS)


class Lock:
    """A ``flock`` on a file, which is created on demand and may be removed by its holder."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._descriptor: int | None = None

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Lock, (self._path,)  # A copy in another process holds nothing.

    def acquire(self, shared: bool = False, wait: bool = True) -> bool:
        """Whether it was granted. What this object held before is released first."""
        self.release()
        if sys.platform == "win32" or not is_local(self._path):
            return True
        for _ in waiting_for(f"another writer, which holds the lock {self._path}"):
            try:
                if self._try(fcntl.LOCK_SH if shared else fcntl.LOCK_EX):
                    return True
            except BlockingIOError:
                if not wait:
                    break
        return False

    def _try(self, mode: int) -> bool:
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.release)
            with contextlib.suppress(FileExistsError):
                os.mkdir(os.path.dirname(self._path))
            # The last holder may remove the file or its folder at any point, so check afterwards.
            with contextlib.suppress(FileNotFoundError):
                self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
                _open_locks.add(self)
                try:
                    fcntl.flock(self._descriptor, mode | fcntl.LOCK_NB)
                except OSError as error:
                    if error.errno not in _UNSUPPORTED:
                        raise
                if os.path.samestat(os.fstat(self._descriptor), os.stat(self._path)):
                    on_failure.pop_all()
                    return True
        return False

    def release(self) -> None:
        if self._descriptor is not None:
            # Closing is not enough while a child that was just forked shares the descriptor.
            with contextlib.suppress(OSError):
                fcntl.flock(self._descriptor, fcntl.LOCK_UN)
            self._close()

    def _close(self) -> None:
        _open_locks.discard(self)
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def __enter__(self) -> "Lock":
        self.acquire()
        return self

    def __exit__(self, *error: object) -> None:
        self.release()


def _close_in_child() -> None:
    """A forked child would otherwise keep the locks after its parent was killed."""
    for lock in list(_open_locks):
        lock._close()


_open_locks: set[Lock] = set()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_close_in_child)
