"""Reads the records of one file, and holds them against its manifest."""

import contextlib
import os
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from fastcrc.crc32 import iscsi as crc32c

from tfsynth import storage
from tfsynth.errors import CorruptRecordError
from tfsynth.files.manifest import ShardInfo
from tfsynth.formats import foreign, registry
from tfsynth.formats.base import Format
from tfsynth.formats.compression import PIECE_BYTES
from tfsynth.formats.errors import BadRecords, Damage, Mismatch, TooManyRecords
from tfsynth.formats.records import RawRecords
from tfsynth.storage.checksums import measure
from tfsynth.storage.pipes import is_seekable

T = TypeVar("T")

_STALE = "If it was replaced on purpose, remove the manifest."

# The files that this process has held against their checksums, each with its stamp.
_verified: set[tuple[str, str, ShardInfo | None]] = set()


@dataclass(frozen=True)
class Shard:
    path: str  # as it was given, for messages
    number: int = 0  # its position in the set
    format: Format | None = None  # with `info`, from a manifest
    info: ShardInfo | None = None
    pipe: Any = None  # an open stream, to be read in place of the path
    piece_bytes: int = PIECE_BYTES  # how much of it to read at a time
    count: int | None = None  # its records, by the metadata of a TFDS dataset
    rows: range | None = None  # those of them that are read
    location: str = ""  # the same file, whatever the working directory becomes

    def __post_init__(self) -> None:
        object.__setattr__(self, "location", self.location or storage.absolute(self.path))

    @property
    def records(self) -> int | None:
        """How many records it should have, if anything says so."""
        return self.info.records if self.info and self.count is None else self.count

    @property
    def version(self) -> str:
        """Text that changes when the file is written again, and is the same on every machine."""
        if self.info:
            return f"crc32c {self.info.crc32c:08x}"
        return str(self.stamp()[:2] if self.is_local else self.stamp())

    @property
    def is_local(self) -> bool:
        """Whether ``os`` can be asked, which for each of many files is far quicker."""
        return os.path.isabs(self.location)

    def size(self) -> int:
        return os.path.getsize(self.location) if self.is_local else storage.size(self.location)

    def stamp(self) -> Any:
        """What the file system says of its version, or None if it is gone."""
        try:
            if not self.is_local:
                return storage.stamp(self.location)
            status = os.stat(self.location)
            return status.st_size, status.st_mtime_ns, status.st_ino
        except FileNotFoundError:
            return None


class _Checked:
    """A stream that sums up what is read from its start, and retries a read that fails."""

    def __init__(self, file: Any, shard: Shard) -> None:
        self._file, self._wanted, self.piece_bytes = file, shard.info is not None, shard.piece_bytes
        #: For a format whose library opens files itself.
        self.local_path = shard.location if shard.is_local and not shard.pipe else None
        self._position = self._summed = self._crc = 0
        self._ahead = b""

    def peek(self, size: int) -> bytes:
        while len(self._ahead) < size and (more := self._file.read(size - len(self._ahead))):
            self._ahead += more
        return self._ahead

    def read(self, size: int, /) -> bytes:
        if self._ahead:
            data, self._ahead = self._ahead[:size], self._ahead[size:]
        else:
            data = self._retried(lambda: self._file.read(size))
        self._note(data)
        return data

    def readinto(self, buffer: memoryview) -> int:
        if self._ahead or not hasattr(self._file, "readinto"):
            data = self.read(len(buffer))
            buffer[: len(data)] = data
            return len(data)
        count = self._retried(lambda: self._file.readinto(buffer))
        self._note(np.frombuffer(buffer, np.uint8, count))
        return count

    def _retried(self, read: Callable[[], T]) -> T:
        if not is_seekable(self._file):
            return read()
        start = self._file.tell()

        def attempt() -> T:
            self._file.seek(start)  # A read that failed halfway has lost the bytes that it got.
            return read()

        return storage.retried(attempt)

    def _note(self, data: Any) -> None:
        if self._wanted and self._position == self._summed:
            self._crc = crc32c(data, self._crc)
            self._summed += len(data)
        self._position += len(data)

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position, self._ahead = self._file.seek(offset, whence), b""
        return self._position

    def total(self) -> tuple[int, int]:
        """The length and checksum of the whole file."""
        position = self._position
        self.seek(self._summed)
        self._summed, self._crc = measure(self._file, self._summed, self._crc)
        self.seek(position)
        return self._summed, self._crc


@contextlib.contextmanager
def opened(shard: Shard, dialect: str | None) -> Iterator[tuple[Format, _Checked]]:
    """The file's format and its stream. Pass both to ``Format.opened`` before scanning."""
    opening = (
        contextlib.nullcontext(shard.pipe) if shard.pipe else storage.open_read(shard.location)
    )
    with opening as file:
        stream = _Checked(file, shard)
        format = shard.format or _detected(shard.path, stream.peek(registry.HEAD_BYTES))
        if dialect and "dialect" in (options := format.options()):
            if shard.format and dialect != options["dialect"]:
                raise ValueError(
                    f"{shard.path} was written with dialect={options['dialect']!r}, says its "
                    f"manifest; leave out dialect={dialect!r}."
                )
            format = type(format)(**options | {"dialect": dialect})
        yield format, stream


def format_of(shard: Shard, dialect: str | None) -> Format:
    """As the manifest gives it, or else as the file's first bytes show it."""
    if shard.format:
        return shard.format
    with opened(shard, dialect) as (format, _):
        return format


def opened_format(shard: Shard, dialect: str | None) -> Format:
    """The same, with what the file's header says."""
    with opened(shard, dialect) as (format, stream):
        return format.opened(stream, shard.path)


def _detected(path: str, head: bytes) -> Format:
    kind, compression = registry.by_content(head)
    if kind is None and (other := foreign.describe(head, compression)):
        raise ValueError(f"{path} is not a record file. It is {other}")
    # A file whose start is damaged, or that is empty, goes by its name.
    kind = kind or registry.by_name(storage.split(path)[1])
    if kind is None and head and not compression:
        *others, last = (each.__name__ for each in registry.FORMATS.values())
        problem = f"is not the start of a {', '.join(others)} or {last} file."
        raise CorruptRecordError(problem, path, 0, 0)
    kind = kind or next(iter(registry.FORMATS.values()))
    if compression and "compression" not in kind().options():
        raise ValueError(
            f"{path} is a {kind.__name__} file inside {compression}; decompress it first."
        )
    options = {"compression": compression} if compression else {}
    return kind(**options)


def scan(
    shard: Shard, dialect: str | None, damage: Damage, thorough: bool = False
) -> Generator[tuple[Format, RawRecords], None, None]:
    """The intact records. ``thorough`` checks a checksum even if that means a second download."""
    info, rows, count, end = shard.info, shard.rows, 0, 0
    with opened(shard, dialect) as (format, stream):
        try:
            format = format.opened(stream, shard.path)
        except CorruptRecordError as error:
            return damage.report(error.problem, error.record, error.offset)
        unchecked = info if format.streams or thorough or shard.is_local else None
        for records in format.scan(stream, damage):
            count, end = int(records.numbers[-1]) + 1, int(records.offsets[-1])
            if info and count > info.records and not damage.count:
                extra = records[records.numbers >= info.records]
                damage.report(
                    f"is not in the manifest. {_STALE}", extra.numbers[0], extra.offsets[0]
                )
            if shard.count is not None and count > shard.count and not damage.count:
                damage.report(f"has more than the {shard.count:,} records in dataset_info.json.")
            # A consumer that knows the length never asks for what follows the last record.
            if unchecked and count == unchecked.records:
                _check_total(unchecked, stream, damage)
                unchecked = None
            if rows is None or (rows.start <= records.numbers[0] and count <= rows.stop):
                yield format, records
            elif (own := (rows.start <= records.numbers) & (records.numbers < rows.stop)).any():
                yield format, records[own]
            if rows is not None and rows.stop <= count and rows.stop != shard.count:
                return
        if info and count < info.records and not damage.count:
            problem = f"is missing: the file ends, but its manifest lists {info.records:,}."
            damage.report(
                f"{problem} {_STALE}", count, end if format.compression else stream.total()[0]
            )
        elif unchecked:
            _check_total(unchecked, stream, damage)
        if shard.count not in (None, count) and not damage.count:
            damage.report(f"has {count:,} records, but dataset_info.json lists {shard.count:,}.")


def _check_total(info: ShardInfo, stream: _Checked, damage: Damage) -> None:
    size, crc = stream.total()
    if (size, crc) != (info.bytes, info.crc32c) and not damage.count:
        if size != info.bytes:
            problem = f"ends a file of {size:,} bytes, but its manifest lists {info.bytes:,}."
            return damage.report(
                f"{problem} {_STALE}", max(info.records - 1, 0), min(size, info.bytes)
            )
        damage.report(
            "does not match the checksum in its manifest: something has changed in or after "
            f"record 0 at byte 0, and the format cannot show where. {_STALE}"
        )


def is_unverified(shard: Shard) -> bool:
    """Whether only its manifest's checksum can show damage, and has not been compared yet."""
    if not (shard.info and shard.format) or shard.format.checks_records:
        return False
    return (shard.location, str(shard.stamp()), shard.info) not in _verified


def verified(shard: Shard, advance: Callable[[int], object]) -> bool:
    """Whether the file matches that checksum. ``advance`` is told of the bytes that are read."""
    stamp, crc = str(shard.stamp()), 0
    with storage.open_read(shard.location) as file:
        while piece := file.read(1 << 20):
            crc = crc32c(piece, crc)
            advance(len(piece))
    if matches := bool(shard.info and shard.info.crc32c == crc):
        _verified.add((shard.location, stamp, shard.info))
    return matches


def decoded(
    records: RawRecords, decode: Callable[[RawRecords], T], damage: Damage, paths: Sequence[str]
) -> Iterator[tuple[RawRecords, T]]:
    """Runs of the records that ``decode`` takes, with their results. The others are reported."""
    runs: list[RawRecords | tuple[Any, ...]] = [records]
    while runs:
        run = runs.pop()
        if isinstance(run, tuple):
            damage.reject(*run)
        elif len(run):
            try:
                result = decode(run)
            except TooManyRecords:
                runs += [run[len(run) // 2 :], run[: len(run) // 2]]
            except BadRecords as bad:
                own = run[bad.which]
                faults = [
                    (bad, paths[f], *at) for f, *at in zip(own.files, own.numbers, own.offsets)
                ]
                if damage.skip and not isinstance(bad, Mismatch):
                    runs += [run[np.delete(np.arange(len(run)), bad.which)], *reversed(faults)]
                else:  # The records before it come first, and may hold an earlier fault.
                    runs += [faults[0], run[: bad.which[0]]]
            else:
                yield run, result
