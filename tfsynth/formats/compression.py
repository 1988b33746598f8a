"""Reading a possibly compressed stream a bounded piece at a time."""

import zlib
from typing import Any, Protocol

import numpy as np

PIECE_BYTES = 4 << 20
WINDOW_BITS = {"gzip": 31, "zlib": 15}
_COMPRESSED_PIECE_BYTES = 1 << 16


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class BrokenStream(Exception):
    """The compressed stream is damaged. The message continues a sentence about a record."""


def compression_of(head: bytes) -> str | None:
    """The compression whose header these first bytes could be."""
    if head[:2] == b"\x1f\x8b":
        return "gzip"
    if len(head) > 1 and head[0] & 0x8F == 8 and int.from_bytes(head[:2]) % 31 == 0:
        return "zlib"
    return None


class Inflater:
    """Decompresses gzip or zlib, through all of several streams that were joined."""

    def __init__(self, stream: Readable, compression: str) -> None:
        self._stream, self._compression = stream, compression
        self._member: Any = None
        self._pending = b""

    def read(self, size: int, /) -> bytes:
        while True:
            self._pending = self._pending or self._stream.read(_COMPRESSED_PIECE_BYTES)
            ended = not self._pending
            if self._member is None:
                if ended:
                    return b""
                self._member = zlib.decompressobj(WINDOW_BITS[self._compression])
            try:
                data = self._member.decompress(self._pending, size)
            except zlib.error as error:
                reason = str(error).rpartition(": ")[2]
                raise BrokenStream(
                    f"lies in a damaged {self._compression} stream ({reason})."
                ) from None
            self._pending = self._member.unconsumed_tail
            if self._member.eof:
                self._pending, self._member = self._member.unused_data, None
            elif ended and not data:
                raise BrokenStream(f"is cut short: the {self._compression} stream has no end.")
            if data:
                return data

    def readinto(self, buffer: memoryview) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class Viewport:
    """The part of a stream that a parser is looking at, in a buffer that the parser may change."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.data: Any = memoryview(b"")
        self.offset = 0  # of `data` in the stream
        self.ended = False
        self.fault: str | None = None  # why it ended early

    def advance(self, used: int, wanted: int = 0) -> None:
        """Drop ``used`` bytes and read on. Memory follows the bytes there are, not ``wanted``."""
        self.offset += used
        self.data = self.data[used:]
        # The first piece is small, since a look at a file's start is often all that is wanted.
        goal = max(wanted, len(self.data) + (PIECE_BYTES if self.offset else PIECE_BYTES // 8))
        while len(self.data) < goal and not self.ended:
            size = len(self.data)
            buffer = np.empty(min(goal, 4 * (size + PIECE_BYTES)), np.uint8).data
            buffer[:size] = self.data
            while size < len(buffer) and not self.ended:
                try:
                    count = self._stream.readinto(buffer[size:])
                except BrokenStream as error:
                    count, self.fault = 0, str(error)
                size, self.ended = size + count, not count
            self.data = buffer[:size]
