"""What TFRecord and RecordIO share: a stream of payloads, each in a frame."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tfsynth.arguments import MAX_RECORD_BYTES, one_of
from tfsynth.formats.base import Destination, Format, Glance, Records
from tfsynth.formats.buffers import Rows, Spans
from tfsynth.formats.columns import Block, block_length
from tfsynth.formats.compression import (
    WINDOW_BITS,
    Compressor,
    Decompressor,
    ReadBuffer,
    compressed_share,
)
from tfsynth.formats.errors import BadRecords, Damage, TooManyRecords
from tfsynth.formats.fields import Fields, Lists, flatten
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

    def unframe(self, buffer: ReadBuffer, damage: Damage) -> Iterator[Records]:
        raise NotImplementedError

    def index_columns(self, numbers: Any, offsets: Any, sizes: Any) -> tuple[str, Any, Any]:
        """The format of a line of the index, and its two columns."""
        raise NotImplementedError

    @property
    def indexed(self) -> bool:
        return self.index

    def plan(self, fields: Fields, structure: Any, glance: Callable[[], Glance]) -> Fields:
        return PAYLOADS[self.payload].plan(fields, structure)

    def record_bytes(self, fields: Fields, block: Block) -> np.ndarray:
        framed = self._framed(fields, block, 0)
        if not self.compression:
            return framed.lengths
        return framed.lengths * compressed_share(framed.data)

    def _framed(self, fields: Fields, block: Block, first: int) -> Spans:
        numbers = np.arange(first, first + block_length(block))
        rows = PAYLOADS[self.payload].encode(fields, flatten(fields, block), numbers)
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

    def scan(self, stream: Any, damage: Damage) -> Iterator[Records]:
        buffer = ReadBuffer(Decompressor(stream, self.compression) if self.compression else stream)
        return self.unframe(buffer, damage)

    def decode(self, records: Records) -> dict[str, Lists]:
        return PAYLOADS[self.payload].decode(records.parts[0])

    def guess_payload(self, records: Records, listed: bool) -> str:
        """The kind of payload that these records decode as. ``listed`` is with a manifest."""
        if listed and self.payload != "raw":
            return self.payload
        payloads = records.parts[0][records.parts[0].lengths > 0][:9]
        for name in ("protobuf", "example"):
            if name in self.payloads:
                votes = sum(_decodes(name, payloads[n : n + 1]) for n in range(len(payloads)))
                if votes and 2 * votes >= len(payloads):
                    return name
        # Many things look like an IRHeader, so all must, and a sink's own bytes never do.
        plausible = "mxnet" in self.payloads and not listed and _decodes("mxnet", records.parts[0])
        return "mxnet" if plausible else "raw"


def _decodes(name: str, payload: Spans) -> bool:
    try:
        lists = PAYLOADS[name].decode(payload)
    except (BadRecords, TooManyRecords):
        return False
    if name == "protobuf":  # An Example also parses as one, with an odd key and no tensor.
        return any(stored.kind for key, stored in lists.items() if "/" in key)
    return bool(lists) or (name == "example" and payload.to_list() == [b"\n\0"])
