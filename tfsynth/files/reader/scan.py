"""Reads the records of one file, and holds them against its manifest."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from fastcrc.crc32 import iscsi as crc32c

from tfsynth import storage
from tfsynth.errors import CorruptRecordError
from tfsynth.files.manifest import Listing
from tfsynth.files.writer.output import measure
from tfsynth.formats import registry
from tfsynth.formats.base import Format, Records
from tfsynth.formats.errors import BadRecords, Damage, TooManyRecords
from tfsynth.formats.mindrecord import MindRecord
from tfsynth.formats.mindrecord.header import Header
from tfsynth.formats.recordio import RecordIO
from tfsynth.formats.tfrecord import TFRecord

T = TypeVar("T")

_STALE = "If it was replaced on purpose, remove the manifest."


@dataclass(frozen=True)
class Shard:
    path: str
    format: Format | None = None  # with `listing`, from a manifest
    listing: Listing | None = None
    pipe: Any = None  # an open stream, to be read in place of the path


class _Checked:
    """A stream that sums up what is read from its start, and retries a read that fails."""

    def __init__(self, file: Any, wanted: bool) -> None:
        self._file, self._wanted = file, wanted
        self._position = self._summed = self._crc = 0
        self._ahead = b""
        self._attempts = storage.ATTEMPTS if getattr(file, "seekable", bool)() else 1

    def peek(self, size: int) -> bytes:
        while len(self._ahead) < size and (more := self._file.read(size - len(self._ahead))):
            self._ahead += more
        return self._ahead

    def read(self, size: int, /) -> bytes:
        if self._ahead:
            data, self._ahead = self._ahead[:size], self._ahead[size:]
        else:
            data = storage.retried(lambda: self._file.read(size), self._attempts)
        self._note(data)
        return data

    def readinto(self, buffer: memoryview) -> int:
        if self._ahead or not hasattr(self._file, "readinto"):
            data = self.read(len(buffer))
            buffer[: len(data)] = data
            return len(data)
        count = storage.retried(lambda: self._file.readinto(buffer), self._attempts)
        self._note(np.frombuffer(buffer, np.uint8, count))
        return count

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
    """The file's format, ready to scan it, and its stream."""
    with (
        contextlib.nullcontext(shard.pipe) if shard.pipe else storage.open_read(shard.path) as file
    ):
        stream = _Checked(file, wanted=shard.listing is not None)
        format = shard.format or _detected(shard.path, stream.peek(registry.HEAD_BYTES))
        if isinstance(format, RecordIO) and dialect:
            if shard.format and dialect != format.dialect:
                raise ValueError(
                    f"{shard.path} was written with dialect={format.dialect!r}, says its manifest; "
                    f"leave out dialect={dialect!r}."
                )
            format = dataclasses.replace(format, dialect=dialect)
        yield format, stream


def _detected(path: str, head: bytes) -> Format:
    kind, compression = registry.by_content(head)
    if kind is MindRecord and compression:
        raise ValueError(f"{path} is a MindRecord file inside {compression}; decompress it first.")
    # A file whose start is damaged, or that is empty, goes by its name.
    kind = kind or registry.by_name(storage.split(path)[1])
    if kind is None and head and not compression:
        problem = "is not the start of a TFRecord, RecordIO or MindRecord file."
        raise CorruptRecordError(problem, path, 0, 0)
    if kind is MindRecord:
        return MindRecord()
    return (kind or TFRecord)(compression=compression)  # type: ignore[call-arg]


def scan(
    shard: Shard, dialect: str | None, damage: Damage, thorough: bool = False
) -> Iterator[tuple[Format, Records]]:
    """The intact records. ``thorough`` checks a checksum even if that means a second download."""
    listing, count, end = shard.listing, 0, 0
    with opened(shard, dialect) as (format, stream):
        if isinstance(format, MindRecord):
            try:
                format = dataclasses.replace(format, header=Header.read(stream, shard.path))
            except CorruptRecordError as error:
                return damage.report(error.problem, error.record, error.offset)
        unchecked = listing if format.streams or thorough or storage.is_local(shard.path) else None
        for records in format.scan(stream, damage):
            count, end = int(records.numbers[-1]) + 1, int(records.offsets[-1])
            if listing and count > listing.records and not damage.count:
                extra = records[records.numbers >= listing.records]
                damage.report(
                    f"is not in the manifest. {_STALE}", extra.numbers[0], extra.offsets[0]
                )
            # A consumer that knows the length never asks for what follows the last record.
            if unchecked and count == unchecked.records:
                _check_total(unchecked, stream, damage)
                unchecked = None
            yield format, records
        if listing and count < listing.records and not damage.count:
            compressed = getattr(format, "compression", None)
            problem = f"is missing: the file ends, but its manifest lists {listing.records:,}."
            damage.report(f"{problem} {_STALE}", count, end if compressed else stream.total()[0])
        elif unchecked:
            _check_total(unchecked, stream, damage)


def _check_total(listing: Listing, stream: _Checked, damage: Damage) -> None:
    size, crc = stream.total()
    if (size, crc) != (listing.bytes, listing.crc32c) and not damage.count:
        if size != listing.bytes:
            problem = f"ends a file of {size:,} bytes, but its manifest lists {listing.bytes:,}."
            return damage.report(
                f"{problem} {_STALE}", max(listing.records - 1, 0), min(size, listing.bytes)
            )
        damage.report(
            "does not match the checksum in its manifest: something has changed in or after "
            f"record 0 at byte 0, and the format cannot show where. {_STALE}"
        )


def decoded(
    records: Records, decode: Callable[[Records], T], damage: Damage
) -> Iterator[tuple[Records, T]]:
    """Runs of the records that ``decode`` takes, with their results. The others are reported."""
    runs: list[Records | tuple[str, int, int]] = [records]
    while runs:
        run = runs.pop()
        if isinstance(run, tuple):
            damage.report(*run)
        elif len(run):
            try:
                result = decode(run)
            except TooManyRecords:
                runs += [run[len(run) // 2 :], run[: len(run) // 2]]
            except BadRecords as bad:
                faults = [(bad.problem, run.numbers[n], run.offsets[n]) for n in bad.which]
                if damage.skip:
                    runs += [run[np.delete(np.arange(len(run)), bad.which)], *reversed(faults)]
                else:  # The records before it come first, and may hold an earlier fault.
                    runs += [faults[0], run[: bad.which[0]]]
            else:
                yield run, result
