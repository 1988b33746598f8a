"""The writing of one shard, in any thread or on any machine."""

import contextlib
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from fastcrc.crc32 import iscsi as crc32c

from tfsynth import storage
from tfsynth.adapters.blocks import Blocks
from tfsynth.columns.block import Block, block_length
from tfsynth.columns.casting import converted_column
from tfsynth.columns.field import Fields, StoredField
from tfsynth.files.manifest import ShardInfo
from tfsynth.files.writer.commit import Transaction
from tfsynth.formats.base import Destination, Format
from tfsynth.formats.compression import Decompressor
from tfsynth.storage import atomic
from tfsynth.storage.checksums import measure, measure_file

_WRITES_AHEAD = 2
_SYNC_BYTES = 4 << 20

Advance = Callable[[int], object]  # told of each block's records; may raise to stop the write


@dataclass(frozen=True)
class Encoder:
    """How blocks become a file."""

    format: Format
    fields: Fields
    renames: dict[str, str]  # of the fields that are written
    conversions: dict[str, tuple[StoredField, StoredField]]  # from what to what, by old name

    def prepared(self, blocks: Iterable[Block], first: int) -> Iterator[Block]:
        """The blocks with the fields' new names and types. ``first`` is their first record."""
        for block in blocks:
            changed = {
                name: converted_column(name, block[name], old, new, first)
                for name, (old, new) in self.conversions.items()
            }
            yield {new: changed.get(name, block[name]) for name, new in self.renames.items()}
            first += block_length(block)

    def write(
        self, blocks: Iterator[Block], first: int, destination: Destination, advance: Advance
    ) -> None:
        def counted() -> Iterator[Block]:
            for block in self.prepared(blocks, first):
                yield block
                advance(block_length(block))

        self.format.write(self.fields, counted(), destination)


def write_shard(
    transaction: Transaction,
    encoder: Encoder,
    blocks: Blocks,
    records: int,
    number: int,
    advance: Advance = lambda count: None,
) -> ShardInfo:
    """Write shard ``number``'s share of ``records``. Any attempt gives the same bytes."""
    finished = transaction.receipt(number) if transaction.resume else None
    if finished and transaction.trusts_receipts:
        advance(finished.records)
        return finished
    format, target = encoder.format, transaction.target
    names = transaction.marker.new[: transaction.marker.shards]
    start, stop = (records * edge // len(names) for edge in (number, number + 1))
    last = number + 1 == len(names)  # It takes whatever there is beyond the expected records.

    def attempt() -> ShardInfo:
        counts: list[int] = []

        def count(more: int) -> None:
            counts.append(more)
            advance(more)

        with atomic.draft(target.staging) as data, atomic.draft(target.staging) as index:
            try:
                with contextlib.closing(_OutputFile(data)) as file:
                    place = Destination(file, index if format.indexed else None, names, number)
                    encoder.write(blocks.read(start, None if last else stop), start, place, count)
                    size, checksum = file.finish()
                transaction.check_claim()
                kept = finished and transaction.place_of(finished)
                if finished and kept and _content(kept, format) == _content(data, format):
                    return finished
                listed = None
                if format.indexed:
                    listed = ShardInfo(format.index_name(names[number]), *measure_file(index))
                    transaction.add(index, listed.name)
                transaction.add(data, names[number])
            except OSError as error:
                advance(-sum(counts))
                if error.errno and error.filename in (None, data, index):
                    error.filename = target.shown(target.beside(names[number]))
                raise
        return ShardInfo(names[number], size, checksum, sum(counts), listed)

    transaction.check_claim()
    shard = storage.retried(attempt, storage.ATTEMPTS if blocks.repeatable else 1)
    if blocks.source is not None:
        transaction.save_receipt(number, shard)
    return shard


def _content(path: str, format: Format) -> tuple[int, int]:
    """A file's length and checksum without its compression, whose bytes vary between releases."""
    compression = format.options().get("compression")
    with storage.open_read(path) as file:
        return measure(Decompressor(file, compression) if compression else file)


class _OutputFile:
    """A new local file. Other threads checksum, write and sync while the caller encodes."""

    def __init__(self, path: str) -> None:
        self._file = open(path, "wb")  # noqa: SIM115
        self._thread = ThreadPoolExecutor(1, "tfsynth-output")
        self._pending: deque[Future[None]] = deque()
        self._disk = ThreadPoolExecutor(1, "tfsynth-sync")
        self._syncing: Future[None] = Future()
        self._syncing.set_result(None)
        self._position = self._end = self._unsynced = 0
        self._crc: int | None = 0  # None once the writes are out of order

    def seek(self, position: int) -> None:
        self._position = position

    def write(self, data: Any) -> None:
        """``data`` is bytes or a flat uint8 array, and must not change afterwards."""
        self._pending.append(self._thread.submit(self._write, self._position, data))
        self._position += len(data)
        while len(self._pending) > _WRITES_AHEAD:
            self._pending.popleft().result()

    def _write(self, position: int, data: Any) -> None:
        if position != self._end:
            self._file.seek(position)
            self._crc = None
        self._end, data = position + len(data), memoryview(data)
        if self._crc is not None:
            self._crc = crc32c(data, self._crc)
        self._file.write(data)
        self._unsynced += len(data)
        if self._unsynced >= _SYNC_BYTES and self._syncing.done():
            # This keeps the disk busy, so that the sync at the end has little to do.
            self._syncing.result()
            self._syncing, self._unsynced = self._disk.submit(os.fsync, self._file.fileno()), 0

    def finish(self) -> tuple[int, int]:
        """Close the file, and return its length and checksum."""
        while self._pending:
            self._pending.popleft().result()
        self._syncing.result()
        self._file.close()
        return measure_file(self._file.name) if self._crc is None else (self._position, self._crc)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self._disk.shutdown()
        with contextlib.suppress(OSError):
            self._file.close()
