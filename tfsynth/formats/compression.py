"""gzip and zlib through ISA-L, and the buffer through which a parser reads a stream."""

import contextlib
import io
import zlib
from typing import Any

import numpy as np
from isal import isal_zlib

PIECE_BYTES = 4 << 20
WINDOW_BITS = {"gzip": 31, "zlib": 15}
_READ_BYTES = 1 << 16
_HEADER_BYTES = 1 << 12
_CHUNK_BYTES = 1 << 19


class BrokenStream(Exception):
    """The compressed stream is damaged. The message continues a sentence about a record."""


def compression_of(head: bytes) -> str | None:
    """The compression whose header these first bytes could be."""
    for name, bits in WINDOW_BITS.items() if len(head) > 1 else ():
        with contextlib.suppress(zlib.error):
            zlib.decompressobj(bits).decompress(head[:2])
            return name
    return None


def compressed_share(data: Any) -> float:
    """The size of such bytes when compressed, as a share of their own.

    zlib measures it because it gives the same answer on every processor. The answer decides the
    number of shards, on which all the writers of a set must agree.
    """
    sample = data[: 1 << 20]
    return len(zlib.compress(sample)) / len(sample)


class Compressor:
    """Compresses into a file. ``finish`` ends the stream, and leaves the file open.

    ISA-L's output depends on how its input is cut. So it gets chunks of one size, and the same
    records give the same bytes however they were batched.
    """

    def __init__(self, file: Any, compression: str) -> None:
        self._file = file
        self._stream = isal_zlib.compressobj(wbits=WINDOW_BITS[compression])
        self._chunk = bytearray()

    def write(self, data: Any) -> None:
        data = memoryview(data)
        while len(data) >= (room := _CHUNK_BYTES - len(self._chunk)):
            chunk = self._chunk + data[:room] if self._chunk else data[:room]
            self._file.write(self._stream.compress(chunk))
            self._chunk, data = bytearray(), data[room:]
        self._chunk += data

    def finish(self) -> None:
        self._file.write(self._stream.compress(self._chunk) + self._stream.flush())


class Decompressor(io.RawIOBase):
    """Reads gzip or zlib, also where several streams were joined, or zeros follow one.

    The file classes of ``gzip`` and ``isal`` read no zlib, and lose the data before a fault.
    """

    def __init__(self, stream: Any, compression: str) -> None:
        self._stream, self._compression = stream, compression
        self._member: Any = None
        self._pending = b""

    def readinto(self, buffer: Any) -> int:
        while True:
            self._pending = self._pending or self._stream.read(_READ_BYTES)
            ended = not self._pending
            if ended and self._member is None:
                return 0
            if self._member is None and not self._pending[0]:  # Tapes and disks pad with zeros.
                self._pending = self._pending.lstrip(b"\0")
                continue
            self._member = self._member or self._next_member()
            try:
                data = self._member.decompress(self._pending, min(len(buffer), PIECE_BYTES))
            except isal_zlib.error as error:  # type: ignore[misc]
                raise BrokenStream(f"is in damaged {self._compression} data ({error}).") from None
            self._pending = self._member.unconsumed_tail
            if self._member.eof:
                self._pending, self._member = self._member.unused_data, None
            elif ended and not data:
                raise BrokenStream(f"is cut short: the {self._compression} stream has no end.")
            if data:
                buffer[: len(data)] = data
                return len(data)

    def _next_member(self) -> Any:
        # ISA-L misreads a gzip header with a name and a comment, unless it gets it in one piece.
        while len(self._pending) < _HEADER_BYTES and (more := self._stream.read(_READ_BYTES)):
            self._pending += more
        return isal_zlib.decompressobj(WINDOW_BITS[self._compression])


class ReadBuffer:
    """The part of a stream that a parser is reading. The parser may change these bytes."""

    def __init__(self, stream: Any, piece_bytes: int = PIECE_BYTES) -> None:
        self._stream, self._piece_bytes = stream, piece_bytes
        self.data: Any = memoryview(b"")
        self.offset = 0  # of `data` in the stream
        self.ended = False
        self.fault: str | None = None  # why it ended early

    def advance(self, used: int, wanted: int = 0) -> None:
        """Drop ``used`` bytes and read on. Memory follows the bytes there are, not ``wanted``."""
        self.offset += used
        self.data = self.data[used:]
        # The first piece is small, since a look at a file's start is often all that is wanted.
        piece = self._piece_bytes if self.offset else min(self._piece_bytes, PIECE_BYTES // 8)
        goal = max(wanted, len(self.data) + piece)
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
