"""What TFRecord and RecordIO share: a stream of payloads, each in a frame."""

import contextlib
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tfsynth import storage
from tfsynth.arguments import MAX_RECORD_BYTES, one_of
from tfsynth.columns.block import Block, block_length
from tfsynth.columns.field import Fields
from tfsynth.formats.base import Destination, Format, payloads_of
from tfsynth.formats.buffers import Rows, Spans
from tfsynth.formats.compression import (
    PIECE_BYTES,
    WINDOW_BITS,
    Compressor,
    Decompressor,
    ReadBuffer,
    compressed_share,
)
from tfsynth.formats.errors import Damage
from tfsynth.formats.extents import Extent, SeekableFile, equally_long, from_headers
from tfsynth.formats.offsets import OffsetIndex, Runs
from tfsynth.formats.records import File, Index, NotSeekableError, RawRecords
from tfsynth.threads import threaded_map

_FIELDS_FOR_THREADS, _RECORDS_FOR_THREADS = 8, 256  # in a block


@dataclass(frozen=True)
class Framed(Format):
    index_offsets: ClassVar[int]  # which column of the index holds the offsets

    payload: str = "example"
    compression: str | None = None
    index: bool = False

    def __post_init__(self) -> None:
        one_of(self.payloads, payload=self.payload)
        one_of((None, *WINDOW_BITS), compression=self.compression)
        if self.index and self.compression:
            raise ValueError(
                "index=True needs compression=None: a reader cannot seek in a compressed file."
            )

    def frame(self, payloads: Rows) -> Spans:
        """The payloads in their frames, one after another."""
        raise NotImplementedError

    def unframe(self, buffer: ReadBuffer, damage: Damage) -> Iterator[RawRecords]:
        raise NotImplementedError

    def index_columns(self, numbers: Any, offsets: Any, sizes: Any) -> tuple[str, Any, Any]:
        """The format of a line of the index, and its two columns."""
        raise NotImplementedError

    def frame_size(self, header: bytes) -> int | None:
        """The size of the whole record that begins with these 12 bytes, if they tell it."""
        raise NotImplementedError

    def unpack(self, seen: np.ndarray, frames: Spans) -> tuple[Spans, ...]:
        """The payloads in these frames, as ``OffsetIndex`` asks for them."""
        raise NotImplementedError

    @property
    def indexed(self) -> bool:
        return self.index

    def record_bytes(self, fields: Fields, block: Block) -> np.ndarray:
        framed = self.frame(payloads_of(self, fields, block, 0))
        if not self.compression:
            return framed.lengths
        return framed.lengths * compressed_share(framed.data)

    def write(self, fields: Fields, blocks: Iterable[Block], destination: Destination) -> None:
        file = destination.file
        if self.compression:
            file = Compressor(file, self.compression)
        records = offset = 0
        with contextlib.ExitStack() as stack:
            index = destination.index_path and stack.enter_context(
                open(destination.index_path, "wb")
            )
            for framed in self._framed(fields, iter(blocks)):
                file.write(framed.data)
                if index:
                    numbers = records + np.arange(len(framed))
                    line, *columns = self.index_columns(
                        numbers, framed.starts + offset, framed.lengths
                    )
                    cells = tuple(np.stack(columns, axis=1).ravel().tolist())
                    index.write((line * len(framed) % cells).encode())
                records, offset = records + len(framed), offset + len(framed.data)
        if self.compression:
            file.finish()

    def _framed(self, fields: Fields, blocks: Iterator[Block]) -> Iterator[Spans]:
        def frame(first: int, block: Block) -> Spans:
            return self.frame(payloads_of(self, fields, block, first))

        def numbered() -> Iterator[tuple[int, Block]]:
            first = 0
            for block in blocks:
                yield first, block
                first += block_length(block)

        # Threads pay for a table's many short values. Long ones are only copied, which threads
        # make slower, and several large records at once would take much memory.
        for first, block in (rest := numbered()):
            yield frame(first, block)
            if len(fields) >= _FIELDS_FOR_THREADS and block_length(block) >= _RECORDS_FOR_THREADS:
                yield from threaded_map(lambda each: frame(*each), rest)

    def scan(self, stream: Any, damage: Damage) -> Iterator[RawRecords]:
        plain = Decompressor(stream, self.compression) if self.compression else stream
        return self.unframe(ReadBuffer(plain, getattr(stream, "piece_bytes", PIECE_BYTES)), damage)

    def open_index(self, files: Sequence[File], whole: bool) -> Index:
        if self.compression:
            raise NotSeekableError
        return OffsetIndex(files, whole, self._locate, self.unpack)

    def _locate(self, file: SeekableFile, guess: bool) -> Runs:
        def size_at(position: int) -> int | None:
            return self.frame_size(file.read_at(position, 12))

        found = (equally_long(size_at, 0, file.size) or self._indexed(file)) if guess else None
        if not (found := found or from_headers(size_at, 0, file.size)):
            file.stream.seek(0)
            offsets = [records.offsets for records in self.scan(file.stream, file.damage)]
            found = Extent.of(0, np.diff(np.concatenate([*offsets, [file.size]])))
        return [(found,)]

    def _indexed(self, file: SeekableFile) -> Extent | None:
        """The records by the file's index, unless it has none, lacks a line or is another's."""
        folder, name = storage.split(file.path)
        text = storage.read_bytes(storage.join(folder, self.index_name(name))) or b""
        if not text.strip():
            return None
        try:
            table = np.loadtxt(io.BytesIO(text), np.int64, usecols=(0, 1), ndmin=2)
        except ValueError:
            return None
        offsets = np.sort(table[:, self.index_offsets])
        sizes = np.diff(offsets, append=file.size)
        # Its other column, of sizes or of keys, shows a line that is missing.
        _, *expected = self.index_columns(np.arange(len(table)), offsets, sizes)
        if not np.array_equal(np.sort(expected), np.sort(table.T)):
            return None
        # If the keys are shuffled, the highest may be missing anywhere, which only the headers
        # show. At a URL each would be a request, so there it shows when that place is read.
        in_order = table[table[:, self.index_offsets].argsort()]
        if storage.is_local(file.path) and not np.array_equal(expected, in_order.T):
            return None
        if offsets[0] or sizes.min() < 8 or sizes.max() > MAX_RECORD_BYTES:
            return None
        spots = np.linspace(0, len(sizes) - 1, min(len(sizes), 16)).astype(np.int64)
        declared = (self.frame_size(file.read_at(int(offsets[spot]), 12)) for spot in spots)
        fits = all(size == sizes[spot] for size, spot in zip(declared, spots))
        return Extent.of(0, sizes, guessed=True) if fits else None
