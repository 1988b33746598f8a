"""ArrayRecord, the format of Grain and of newer TFDS datasets, through Google's own package."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfsynth import storage
from tfsynth.arguments import one_of
from tfsynth.columns.block import Block, block_length, bounds
from tfsynth.columns.field import Fields
from tfsynth.extras import require
from tfsynth.formats.base import Destination, Format, payloads_of
from tfsynth.formats.buffers import Spans
from tfsynth.formats.compression import PIECE_BYTES
from tfsynth.formats.errors import Damage
from tfsynth.formats.records import File, Index, NotSeekableError, RawRecords
from tfsynth.storage.pipes import local_file

_MAGIC = bytes.fromhex("83af70d10d884a3f")
_WRITING = "group_size:1"  # which Grain wants
_READING = "readahead_buffer_size:0,max_parallelism:0"  # Threads would not survive a fork.
_READ_BYTES = 32 << 10
_OPEN_FILES = 128  # Opening a file reads its whole index.
_FIRST_RECORDS, _MOST_RECORDS = 16, 1 << 14


@dataclass(frozen=True)
class ArrayRecord(Format):
    name = "arrayrecord"
    suffixes = (".array_record", ".arrayrecord")
    payloads = ("example", "raw")
    checks_records = True

    payload: str = "example"

    def __post_init__(self) -> None:
        one_of(self.payloads, payload=self.payload)

    @staticmethod
    def recognises(head: bytes) -> bool:
        return head.startswith(_MAGIC)

    def write(self, fields: Fields, blocks: Iterable[Block], destination: Destination) -> None:
        # The package writes only to a path.
        with tempfile.TemporaryDirectory(prefix="tfsynth-") as folder:
            path, first = os.path.join(folder, "shard"), 0
            writer = _package().ArrayRecordWriter(path, _WRITING)
            for block in blocks:
                payloads = payloads_of(self, fields, block, first).build().to_list()
                with _as_os_error(folder):
                    for payload in payloads:
                        writer.write(payload)
                first += block_length(block)
            with _as_os_error(folder):
                writer.close()
            with open(path, "rb") as file:
                while piece := file.read(PIECE_BYTES):
                    destination.file.write(piece)

    def scan(self, stream: Any, damage: Damage) -> Iterator[RawRecords]:
        # It also reads only from a path.
        local = stream.local_path
        with contextlib.nullcontext(local) if local else local_file(stream) as path:
            reader, start, step = _opened(path, damage), 0, _FIRST_RECORDS
            while reader and start < reader.num_records():
                wanted = np.arange(start, min(start + step, reader.num_records()))
                numbers, payloads = _intact(reader, wanted, damage)
                spans, start = Spans.of(payloads), start + step
                if payloads:
                    yield RawRecords((spans,), numbers, np.full(len(numbers), -1))
                fitting = stream.piece_bytes * len(payloads) // max(len(spans.data), 1)
                step = min(max(fitting, 1), 4 * step, _MOST_RECORDS)

    def open_index(self, files: Sequence[File], whole: bool) -> Index:
        if not all(storage.is_local(file.path) for file in files):
            raise NotSeekableError
        return _Index(files)


class _Index:
    def __init__(self, files: Sequence[File]) -> None:
        self._files = files
        self._reader = functools.lru_cache(_OPEN_FILES)(
            lambda number: _opened(files[number].path, files[number].damage)
        )
        self.counts = [self._reader(number).num_records() for number in range(len(files))]
        self._firsts = bounds(np.array(self.counts))

    def take(self, rows: np.ndarray) -> RawRecords:
        files = self._firsts.searchsorted(rows, "right") - 1
        numbers, order, payloads = rows - self._firsts[files], files.argsort(kind="stable"), []
        for own in np.split(order, np.flatnonzero(np.diff(files[order])) + 1):
            file = int(files[own[0]])
            payloads += _intact(self._reader(file), numbers[own], self._files[file].damage)[1]
        spans = Spans.of(payloads)[order.argsort()]
        return RawRecords((spans,), numbers, np.full(len(rows), -1), files)


def _package() -> Any:
    return require("array_record.python.array_record_module", "arrayrecord", "ArrayRecord")


def _opened(path: str, damage: Damage) -> Any:
    """The package's reader, or None if the file is damaged and is to be skipped."""
    try:
        reader = _package().ArrayRecordReader(path, _READING, file_reader_buffer_size=_READ_BYTES)
        if not reader.ok():
            reader.close()  # which raises the reason
        return reader
    except RuntimeError as error:
        damage.report(f"is cut short or damaged, or is another kind of Riegeli file ({error}).")
        return None


def _intact(reader: Any, numbers: np.ndarray, damage: Damage) -> tuple[np.ndarray, list[bytes]]:
    """The numbers and the payloads of those of these records that are not damaged."""
    try:
        return numbers, reader.read(numbers.tolist())
    except RuntimeError as error:
        if len(numbers) == 1:
            damage.report(f"is damaged ({error}).", numbers[0], -1)
            return numbers[:0], []
    first, second = (_intact(reader, half, damage) for half in np.array_split(numbers, 2))
    return np.concatenate([first[0], second[0]]), first[1] + second[1]


@contextlib.contextmanager
def _as_os_error(folder: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise OSError(
            f"Writing an ArrayRecord file failed ({error}). Each shard passes through {folder}; "
            "set TMPDIR to a folder with more room, or pass more shards."
        ) from None
