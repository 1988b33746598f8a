"""Web servers, which may hide their folders, give no length, or serve no ranges."""

import contextlib
import errno
import io
import string
import tempfile
from collections.abc import Iterator
from typing import Any, BinaryIO
from urllib.parse import quote

from tfsynth.storage.base import FileInfo, RemoteFile
from tfsynth.storage.drivers import Fsspec
from tfsynth.storage.paths import without_query

_PIECE_BYTES = 1 << 20
_ABSENT, _PASSING = (404, 410), (408, 429)
_SILENT_SECONDS = 30


async def _session(**options: Any) -> Any:
    """A download may take any time and need not queue, but a server that says nothing fails."""
    import aiohttp

    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(sock_connect=_SILENT_SECONDS, sock_read=_SILENT_SECONDS),
        headers={"Accept-Encoding": "identity"},
        requote_redirect_url=False,  # A redirect often leads to a presigned URL.
        **options,
    )


def _sent(url: str) -> str:
    """The URL with only what a request cannot hold escaped, since a signature covers its bytes."""
    import yarl

    origin = "/".join(url.split("/")[:3])
    return str(yarl.URL(origin)) + quote(url.removeprefix(origin), safe=string.punctuation)


class Http(Fsspec):
    def __init__(self, path: str) -> None:
        # Servers call a .gz file's own compression its Content-Encoding.
        decoding = {"auto_decompress": not without_query(path).lower().endswith((".gz", ".gzip"))}
        super().__init__(path, encoded=True, get_client=_session, client_kwargs=decoding)

    @contextlib.contextmanager
    def errors(self, path: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError) and error.errno:
                raise
            # fsspec reports every failure to describe a file as its absence.
            cause = (error.__cause__ or error) if isinstance(error, FileNotFoundError) else error
            if isinstance(cause, TimeoutError):
                reason = f"The server was silent for {_SILENT_SECONDS} s"
                raise TimeoutError(errno.ETIMEDOUT, reason, path) from None
            status = 404 if isinstance(cause, FileNotFoundError) else getattr(cause, "status", 0)
            lasting = errno.ENOENT if status in _ABSENT else errno.EACCES
            code = lasting if 400 <= status < 500 and status not in _PASSING else errno.EIO
            reason = (
                f"The server answered {status}" if status else f"{type(cause).__name__}: {cause}"
            )
            raise OSError(code, reason, path) from None

    def info(self, path: str) -> FileInfo:
        with self.errors(path):
            return super().info(_sent(path))

    def is_folder(self, path: str) -> bool:
        with contextlib.suppress(PermissionError), self.errors(path):
            return path == without_query(path) and self.system.isdir(_sent(path))
        return False

    def list_folder(self, path: str) -> set[str]:
        return super().list_folder(_sent(path))

    def make_folder(self, path: str) -> None:
        raise OSError(errno.EROFS, "A web server can only be read from", path)

    def size(self, path: str) -> int:
        if (size := self.info(path).size) is not None:
            return size
        with self.open_read(path) as file:
            return file.seek(0, io.SEEK_END)

    def open_read(self, path: str) -> BinaryIO:
        size, url = self.info(path).size, _sent(path)
        if size and self._serves_ranges(url, size):
            raw: io.RawIOBase = RemoteFile(self.system.open(url, size=size), size, self, path)
        else:
            raw = _Download(self.system.open(url, block_size=0), self, path)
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
