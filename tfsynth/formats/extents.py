"""Where the records of a file lie, for random access."""

import array
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfsynth.formats.buffers import common
from tfsynth.formats.errors import Damage
from tfsynth.storage.gather import read_at

_SPOT_CHECKS = 16
_LONG_ENTRY_BYTES = 8 << 10  # Shorter entries are faster to read in full than to jump over.

# The size of the entry whose header is at a position, or None if no such header is there.
SizeAt = Callable[[int], int | None]


@dataclass(frozen=True)
class SeekableFile:
    """A file in which records are to be located."""

    path: str
    size: int
    damage: Damage
    stream: Any  # without a buffer

    def read_at(self, position: int, count: int) -> bytes:
        out = memoryview(bytearray(count))
        return bytes(out[: read_at(self.stream, position, out)])


@dataclass(frozen=True)
class Extent:
    """Entries that lie end to end. An entry is a part of a record, with its frame."""

    start: int
    count: int
    sizes: int | np.ndarray  # one for all entries, or one each
    guessed: bool = False  # whether some of the entries' own headers have not been seen

    @classmethod
    def of(cls, start: int, sizes: np.ndarray, guessed: bool = False) -> "Extent":
        return cls(start, len(sizes), common(sizes) or sizes.astype(np.uint32), guessed)

    @property
    def each_size(self) -> np.ndarray:
        return np.broadcast_to(self.sizes, self.count)


def equally_long(size_at: SizeAt, start: int, length: int) -> Extent | None:
    """The entries in ``length`` bytes, if spot checks find them all as long as the first."""
    size = size_at(start)
    if not size or length % size:
        return None
    count = length // size
    spots = np.linspace(0, count - 1, min(count, _SPOT_CHECKS)).astype(np.int64).tolist()
    if any(size_at(start + spot * size) != size for spot in spots[1:]):
        return None
    return Extent(start, count, size, guessed=count > _SPOT_CHECKS)


def from_headers(size_at: SizeAt, start: int, length: int) -> Extent | None:
    """The entries in ``length`` bytes, by jumping from header to header.

    Gives None if a header is odd, or if the entries are too short for jumping to pay.
    """
    sizes, done = array.array("I"), 0
    while done < length:
        size = size_at(start + done)
        if not size or done + size > length or done < (len(sizes) - 8) * _LONG_ENTRY_BYTES:
            return None
        sizes.append(size)
        done += size
    return Extent.of(start, np.asarray(sizes))
