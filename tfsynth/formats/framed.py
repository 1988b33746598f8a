"""What TFRecord and RecordIO share: a stream of payloads, each in a frame."""

import contextlib
import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tfsynth.arguments import MAX_RECORD_BYTES, one_of
from tfsynth.columns.block import Block, block_length
from tfsynth.formats.base import Destination, Format, Preview, RawRecords
from tfsynth.formats.buffers import Rows, Spans
from tfsynth.formats.compression import (
    PIECE_BYTES,
    WINDOW_BITS,
    Compressor,
    Decompressor,
    ReadBuffer,
    compressed_share,
)
from tfsynth.formats.errors import BadRecords, Damage
from tfsynth.formats.extents import Extent, SeekableFile, equally_long, from_headers
from tfsynth.formats.fields import Fields, Lists
from tfsynth.formats.payloads.base import Payload, Raw
from tfsynth.formats.payloads.example import Example
from tfsynth.formats.payloads.mxnet import IRHeader
from tfsynth.formats.payloads.sagemaker import Protobuf

PAYLOADS: dict[str, Payload] = {
    payload.name: payload for payload in (Protobuf(), Example(), IRHeader(), Raw())
}


@dataclass(frozen=True)
class Framed(Format):
    streams = True
    index_offsets: ClassVar[int]  # which column of the index holds the offsets
    payloads: ClassVar[tuple[str, ...]]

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

    @property
    def indexed(self) -> bool:
        return self.index

    def plan(self, fields: Fields, structure: Any, preview: Callable[[], Preview]) -> Fields:
        return PAYLOADS[self.payload].plan(fields, structure)

    def record_bytes(self, fields: Fields, block: Block) -> np.ndarray:
        framed = self._framed(fields, block, 0)
        if not self.compression:
            return framed.lengths
        return framed.lengths * compressed_share(framed.data)

    def _framed(self, fields: Fields, block: Block, first: int) -> Spans:
        numbers = np.arange(first, first + block_length(block))
        rows = PAYLOADS[self.payload].encode(fields, block, numbers)
        if (longest := np.max(rows.lengths)) > MAX_RECORD_BYTES:
            raise ValueError(f"A record takes {longest:,} bytes, and the limit is 1 GiB. Split it.")
        return self.frame(rows)

    def write(self, fields: Fields, blocks: Iterable[Block], destination: Destination) -> None:
        file = destination.file
        if self.compression:
            file = Compressor(file, self.compression)
        records = offset = 0
        with contextlib.ExitStack() as stack:
            index = destination.index_path and stack.enter_context(
                open(destination.index_path, "wb")
            )
            for block in blocks:
                framed = self._framed(fields, block, records)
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

    def scan(self, stream: Any, damage: Damage) -> Iterator[RawRecords]:
        plain = Decompressor(stream, self.compression) if self.compression else stream
        return self.unframe(ReadBuffer(plain, getattr(stream, "piece_bytes", PIECE_BYTES)), damage)

    @property
    def seekable(self) -> bool:
        return not self.compression

    def locate(
        self, file: SeekableFile, damage: Damage, guess: bool
    ) -> tuple[Format, list[tuple[Extent, ...]]]:
        def size_at(position: int) -> int | None:
            return self.frame_size(file.read_at(position, 12))

        found = (equally_long(size_at, 0, file.size) or self._indexed(file)) if guess else None
        if not (found := found or from_headers(size_at, 0, file.size)):
            offsets = [records.offsets for records in self.scan(file.stream, damage)]
            found = Extent.of(0, np.diff(np.concatenate([*offsets, [file.size]])))
        return self, [(found,)]

    def _indexed(self, file: SeekableFile) -> Extent | None:
        """The records by the file's index, unless it has none or that is plainly another's."""
        if not (text := (file.read_index() or b"").strip()):
            return None
        try:
            offsets = np.loadtxt(io.BytesIO(text), np.int64, usecols=self.index_offsets, ndmin=1)
        except ValueError:
            return None
        offsets.sort()
        sizes = np.diff(offsets, append=file.size)
        if offsets[0] or sizes.min() < 8 or sizes.max() > MAX_RECORD_BYTES:
            return None
        spots = np.linspace(0, len(sizes) - 1, min(len(sizes), 16)).astype(np.int64)
        declared = (self.frame_size(file.read_at(int(offsets[spot]), 12)) for spot in spots)
        fits = all(size == sizes[spot] for size, spot in zip(declared, spots))
        return Extent.of(0, sizes, guessed=True) if fits else None

    def decode(self, records: RawRecords) -> Mapping[str, Lists]:
        return PAYLOADS[self.payload].decode(records.parts[0])

    def is_foreign(self, records: RawRecords) -> bool:
        return not _is_a(self.payload, records.parts[0])

    def guess_payload(self, records: RawRecords, listed: bool) -> str:
        if listed and self.payload != "raw":
            return self.payload
        payloads = records.parts[0][records.parts[0].lengths > 0][:9]
        for name in ("protobuf", "example"):
            if name in self.payloads:
                votes = sum(_is_a(name, payloads[n : n + 1]) for n in range(len(payloads)))
                if votes and 2 * votes >= len(payloads):
                    return name
        # Many things look like an IRHeader, so all must, and a sink's own bytes never do.
        plausible = "mxnet" in self.payloads and not listed and _is_a("mxnet", records.parts[0])
        return "mxnet" if plausible else "raw"


def _is_a(name: str, payloads: Spans) -> bool:
    try:
        PAYLOADS[name].decode(payloads)
        return PAYLOADS[name].recognises(payloads)
    except BadRecords:
        return False
