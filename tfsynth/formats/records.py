"""Records that a format has found, and the index through which it finds any of them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from tfsynth.columns.block import bounds
from tfsynth.formats.buffers import Spans
from tfsynth.formats.errors import Damage
from tfsynth.formats.fields import Lists

_SMALL_RUN_BYTES, _JOINED_BYTES = 256 << 10, 4 << 20


class Codec(Protocol):
    """What the bytes of a record mean: a kind of payload, or the schema in a file's header."""

    @property
    def declared(self) -> Mapping[str, tuple[str, Sequence[int]]]:
        """The type and shape of each key, if they are stated."""

    def decode(self, *parts: Any) -> Mapping[str, Lists]:
        """The lists by key. This, or looking a key up, raises ``BadRecords``."""

    def recognises(self, *parts: Any) -> bool:
        """Whether all these records are of this kind, and do not merely parse as it."""


@dataclass(frozen=True)
class RawRecords:
    """Records that are found but not yet decoded. A format's ``scan`` sets the first three."""

    parts: tuple[Spans, ...]  # the payloads; MindRecord has two entries per record
    numbers: np.ndarray  # in their files
    offsets: np.ndarray  # -1 where the format does not tell
    files: Any = None  # for each record, the position of its file in the set
    codec: Any = None

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, which: Any) -> "RawRecords":
        parts = tuple(part[which] for part in self.parts)
        files = None if self.files is None else self.files[which]
        return RawRecords(parts, self.numbers[which], self.offsets[which], files, self.codec)

    @property
    def nbytes(self) -> int:
        return sum(int(part.lengths.sum()) for part in self.parts)

    def lists(self) -> Mapping[str, Lists]:
        """What ``codec`` makes of them."""
        return self.codec.decode(*self.parts)


def joined(runs: Iterable[RawRecords]) -> Iterator[RawRecords]:
    """The same records, with those of small files in one run, since decoding has a fixed cost.

    The groups grow from one file, because a look at the first records is often all that is wanted.
    """
    group: list[RawRecords] = []
    first, size = None, 0
    try:
        for run in runs:
            own = sum(len(part.data) for part in run.parts)
            first = run.files[0] if first is None else first
            alone = own > _SMALL_RUN_BYTES or run.files[0] == first
            if group and (alone or run.codec != group[0].codec or size > _JOINED_BYTES):
                yield _emptied(group)
            size = size + own if group else own
            group.append(run)
            if alone or run.files[0] - first >= 4 * (group[0].files[0] - first):
                yield _emptied(group)
    except (ValueError, OSError):  # The records before a fault come first.
        if group:
            yield _emptied(group)
        raise
    if group:
        yield _emptied(group)


def _emptied(group: list[RawRecords]) -> RawRecords:
    """The runs as one, with their buffers copied. They are taken out of the list."""
    runs, group[:] = list(group), []
    if len(runs) == 1:
        return runs[0]
    parts = tuple(map(_concatenated, zip(*(run.parts for run in runs))))
    columns = zip(*((run.numbers, run.offsets, run.files) for run in runs))
    numbers, offsets, files = map(np.concatenate, columns)
    return RawRecords(parts, numbers, offsets, files, runs[0].codec)


def _concatenated(parts: Sequence[Spans]) -> Spans:
    places = bounds(np.array([len(part.data) for part in parts]))
    starts = np.concatenate([part.starts + place for part, place in zip(parts, places)])
    lengths = np.concatenate([part.lengths for part in parts])
    return Spans(b"".join(part.data for part in parts), starts, lengths)


class NotSeekableError(ValueError):
    """The files can only be read from start to end."""


@dataclass(frozen=True)
class File:
    """A file that is to be indexed."""

    path: str  # absolute, or a URL
    size: int
    records: int | None  # how many it should have, if anything says so
    damage: Damage


class Index(Protocol):
    """Random access to the records of some files, which are numbered through all of them."""

    @property
    def counts(self) -> Sequence[int]:
        """The number of records in each file."""

    def take(self, rows: np.ndarray) -> RawRecords:
        """These records, in this order, with their ``files``. Several threads may call it."""
