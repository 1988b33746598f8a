"""Locks that die with their process. Where there are none, every lock is granted."""

import contextlib
import errno
import os
import sys

from tfsynth.storage.paths import is_local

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
        import fcntl

        mode = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
        while True:
            with contextlib.suppress(FileExistsError):
                os.mkdir(os.path.dirname(self._path))
            # The last holder may remove the file or its folder at any point, so check afterwards.
            with contextlib.suppress(FileNotFoundError):
                self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
                try:
                    fcntl.flock(self._descriptor, mode)
                except BlockingIOError:
                    self.release()
                    return False
                except OSError as error:
                    if error.errno not in _UNSUPPORTED:
                        raise
                if os.path.samestat(os.fstat(self._descriptor), os.stat(self._path)):
                    return True
            self.release()

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def __enter__(self) -> "Lock":
        self.acquire()
        return self

    def __exit__(self, *error: object) -> None:
        self.release()
