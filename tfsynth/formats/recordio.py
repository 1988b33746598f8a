"""RecordIO: parts that each have a magic number, a flag and a length, padded to four bytes.

Two dialects join the parts of a record differently. SageMaker cuts anywhere. dmlc (MXNet) cuts
where the payload holds the magic number at a multiple of four, and leaves that number out.
"""

import io
import itertools
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfsynth.arguments import MAX_RECORD_BYTES, one_of, positive
from tfsynth.formats.buffers import Rows, Spans, number_piece, piece_of, windows
from tfsynth.formats.compression import ReadBuffer
from tfsynth.formats.errors import BadRecords, Damage, cut_short
from tfsynth.formats.framed import Framed
from tfsynth.formats.records import RawRecords

DIALECTS = ("sagemaker", "dmlc")
WHOLE, FIRST, MIDDLE, LAST = range(4)
_MAGIC_WORD = 0xCED7230A
_MAGIC = struct.pack("<I", _MAGIC_WORD)
_MAGIC_PATTERN = re.compile(re.escape(_MAGIC))
_LENGTH_BITS = 29
_MAX_PART = (1 << _LENGTH_BITS) - 1


@dataclass(frozen=True)
class RecordIO(Framed):
    name = "recordio"
    suffixes = (".rec", ".recordio", ".rio", ".pbr", ".pr")
    payloads = ("example", "protobuf", "mxnet", "raw")
    index_offsets = 1

    dialect: str | None = None  # None when a file's bytes must show it
    parts: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of((None, *DIALECTS), dialect=self.dialect)
        if positive(parts=self.parts) > 1 and self.dialect == "dmlc":
            raise ValueError(
                'parts needs dialect="sagemaker": dmlc cuts a record only at a magic number.'
            )

    @staticmethod
    def recognises(head: bytes) -> bool:
        return head[:4] == _MAGIC

    def index_name(self, shard: str) -> str:
        return f"{shard.removesuffix('.rec')}.idx"

    def index_columns(self, numbers: Any, offsets: Any, sizes: Any) -> tuple[str, Any, Any]:
        return "%d\t%d\n", numbers, offsets

    def frame_size(self, header: bytes) -> int | None:
        length = int.from_bytes(header[4:8], "little")
        return 8 + (length + 3 & ~3) if header[:4] == _MAGIC and length <= _MAX_PART else None

    def unpack(self, seen: np.ndarray, frames: Spans) -> tuple[Spans, ...]:
        headers = windows(frames.data, "V8")[frames.starts].view("<u4").reshape(-1, 2)
        lengths = headers[:, 1].astype(np.int64)
        whole = (headers[:, 0] == _MAGIC_WORD) & (lengths <= _MAX_PART)
        whole &= 8 + (lengths + 3 & ~3) == frames.lengths
        payloads = Spans(frames.data, frames.starts + 8, lengths * whole)
        if whole.all():
            return (payloads,)
        each, others = payloads.to_list(), np.flatnonzero(~whole)
        for place, frame in zip(others, frames[others].to_list()):
            # A file that passed whole with no dialect is SageMaker's, or reads the same in both.
            format = replace(self, dialect=self.dialect or ("sagemaker" if seen[place] else None))
            try:
                (records,) = format.scan(io.BytesIO(frame), Damage(""))
                (each[place],) = records.parts[0].to_list()
            except ValueError:  # It is damaged, or not one record, or its dialect is unknown.
                raise BadRecords(np.array([place]), "has a damaged header.") from None
        return (Spans.of(each),)

    def frame(self, payloads: Rows) -> Spans:
        count, lengths = payloads.count, payloads.lengths
        if self.parts > 1:
            return _joined([in_parts(each, self.parts) for each in payloads.build().to_list()])
        _check_part(int(np.max(lengths)))
        padding = -lengths % 4
        zeros = np.zeros(np.broadcast_to(padding, count).sum(), np.uint8)
        header = _MAGIC, number_piece(lengths, "<u4")
        framed = Rows(count, *header, payloads, piece_of(zeros, padding, count)).build()
        if self.dialect == "dmlc" and (framed.data.view("<u4") == _MAGIC_WORD).sum() > count:
            return _joined([_parts(_between_magics(each)) for each in payloads.build().to_list()])
        return framed

    def unframe(self, buffer: ReadBuffer, damage: Damage) -> Iterator[RawRecords]:
        return _Parser(buffer, damage, self.dialect).records()


def part(data: bytes, flag: int = WHOLE) -> bytes:
    return b"".join(_framed(data, flag))


def _framed(data: Any, flag: int) -> tuple[bytes, ...]:
    _check_part(len(data))
    return _MAGIC, struct.pack("<I", flag << _LENGTH_BITS | len(data)), data, bytes(-len(data) % 4)


def in_parts(data: bytes, count: int) -> bytes:
    """A SageMaker record of equal parts, the last of which takes the remainder."""
    cuts = [number * (len(data) // count) for number in range(count)]
    view = memoryview(data)
    return _parts([view[start:stop] for start, stop in zip(cuts, [*cuts[1:], len(data)])])


def _parts(pieces: list[memoryview]) -> bytes:
    flags = [WHOLE] if len(pieces) == 1 else [FIRST, *[MIDDLE] * (len(pieces) - 2), LAST]
    return b"".join(itertools.chain.from_iterable(map(_framed, pieces, flags)))


def _joined(records: list[bytes]) -> Spans:
    spans = Spans.of(records)
    return Spans(np.frombuffer(spans.data, np.uint8), spans.starts, spans.lengths)


def _check_part(length: int) -> None:
    if length > _MAX_PART:
        raise ValueError(
            f"A RecordIO part holds under 512 MiB, and one would be {length:,} bytes. "
            'Pass more parts= with dialect="sagemaker", or make the records smaller.'
        )


def _magic_places(data: bytes) -> np.ndarray:
    return np.flatnonzero(np.frombuffer(data, "<u4", len(data) // 4) == _MAGIC_WORD) * 4


def _between_magics(data: bytes) -> list[memoryview]:
    places, view = _magic_places(data).tolist(), memoryview(data)
    return [view[start + 4 : stop] for start, stop in zip([-4, *places], [*places, len(data)])]


class _Fault(Exception):
    """The record at the parser's position is damaged."""


class _Incomplete(Exception):
    """The record goes on beyond the buffer. The argument is where it ends at the earliest."""


class _Parser:
    def __init__(self, buffer: ReadBuffer, damage: Damage, dialect: str | None) -> None:
        self.buffer, self.damage, self.dialect = buffer, damage, dialect
        self.number = self.position = 0
        self.lost = False  # whether we are searching for a record after a damaged one

    def records(self) -> Iterator[RawRecords]:
        buffer, wanted = self.buffer, 0
        while not buffer.ended:
            buffer.advance(self.position, wanted)
            self.position = wanted = 0
            if not self.lost:
                yield from self._whole_records()
            while self._find_record():
                found, stop = self._any_records()
                if found:
                    yield self._assemble(found)
                if isinstance(stop, _Fault):
                    self.damage.report(str(stop), self.number, buffer.offset + self.position)
                    buffer.fault = None if str(stop) == buffer.fault else buffer.fault
                    self.number, self.position, self.lost = self.number + 1, self.position + 1, True
                elif stop:
                    # Doubling keeps a record of very many parts from being parsed very often.
                    wanted = max(stop.args[0], 2 * len(buffer.data) - self.position) - self.position
                    break
        if buffer.fault:
            self.damage.report(buffer.fault, self.number, buffer.offset + self.position)

    def _find_record(self) -> bool:
        data = self.buffer.data
        while self.lost:
            found = _MAGIC_PATTERN.search(data, self.position)
            place = found.start() if found else -1
            if place < 0 or place + 8 > len(data):
                self.position = place if place >= 0 else max(self.position, len(data) - 3)
                return False
            self.lost = data[place + 7] >> 5 not in (WHOLE, FIRST)
            self.position = place + self.lost
        return self.position < len(data)

    def _whole_records(self) -> Iterator[RawRecords]:
        """The usual case, at once: records of one part, each leading straight to the next."""
        data = self.buffer.data
        places = _magic_places(data)
        if len(places) > 1 and places[0] == 0:
            starts = places[:-1]
            lengths = np.frombuffer(data, "<u4", len(data) // 4)[starts // 4 + 1].astype(np.int64)
            plain = (lengths <= _MAX_PART) & (starts + 8 + (lengths + 3 & ~3) == places[1:])
            if count := len(plain) if plain.all() else int(plain.argmin()):
                starts, numbers = starts[:count], self.number + np.arange(count)
                self.number, self.position = self.number + count, int(places[count])
                payloads = Spans(data, starts + 8, lengths[:count])
                yield RawRecords((payloads,), numbers, starts + self.buffer.offset)

    def _any_records(self) -> tuple[list[tuple[int, list[bytes]]], Exception | None]:
        found = []
        try:
            while self.position < len(self.buffer.data):
                pieces, after = self._one_record()
                found.append((self.position, pieces))
                self.position = after
        except (_Fault, _Incomplete) as stop:
            return found, stop
        return found, None

    def _one_record(self) -> tuple[list[bytes], int]:
        data, at = self.buffer.data, self.position
        pieces: list[bytes] = []
        while True:
            if not _MAGIC.startswith(data[at : at + 4]):
                raise _Fault("has a part that does not start with RecordIO's magic number.")
            self._need(at + 8, "inside a header" if at < len(data) else "after one of its parts")
            flag, length = divmod(struct.unpack_from("<I", data, at + 4)[0], 1 << _LENGTH_BITS)
            if flag not in ((MIDDLE, LAST) if pieces else (WHOLE, FIRST)):
                raise _Fault(f"has a part with the flag {flag} out of order.")
            after = at + 8 + (length + 3 & ~3)
            if after - self.position > MAX_RECORD_BYTES:
                raise _Fault("is over the limit of 1 GiB.")
            self._need(after)
            pieces.append(data[at + 8 : at + 8 + length])
            if flag in (WHOLE, LAST):
                self._check_successor(after)
                return pieces, after
            if length % 4 and self.dialect == "dmlc":
                raise _Fault(
                    "has parts that only SageMaker makes. "
                    f'Pass {self.damage.dialect_option}="sagemaker".'
                )
            at = after

    def _need(self, end: int, where: str = "") -> None:
        buffer = self.buffer
        if end <= len(buffer.data):
            return
        if not buffer.ended:
            raise _Incomplete(end)
        sizes = end - self.position, len(buffer.data) - self.position
        raise _Fault(buffer.fault or (f"is cut short {where}." if where else cut_short(*sizes)))

    def _check_successor(self, after: int) -> None:
        """With no checksum, the only proof of a length is that a record or the end follows."""
        data, ended = self.buffer.data, self.buffer.ended
        if not ended:
            self._need(after + 8)
        word = data[after : after + 4]
        if _MAGIC.startswith(word) or sum(a == b for a, b in zip(word, _MAGIC)) == 3:
            return
        # If the next header's length leads on correctly, only its magic number is damaged.
        length = int.from_bytes(data[after + 4 : after + 8], "little") & _MAX_PART
        later = after + 8 + (length + 3 & ~3)
        if not (length and (data[later : later + 4] == _MAGIC or later == len(data))):
            raise _Fault("is not followed by a record: its length or what follows is damaged.")

    def _assemble(self, found: list[tuple[int, list[bytes]]]) -> RawRecords:
        offsets = np.array([position for position, _ in found]) + self.buffer.offset
        numbers = self.number + np.arange(len(found))
        cut = [n for n, (_, pieces) in enumerate(found) if len(pieces) > 1]
        if self.dialect is None and cut:
            if not any(_proves_sagemaker(pieces) for _, pieces in found):
                option = self.damage.dialect_option
                raise ValueError(
                    f"{self.damage.path}: record {numbers[cut[0]]:,} at byte {offsets[cut[0]]:,} "
                    "has several parts. MXNet and SageMaker join parts differently, and the file "
                    f'does not show which wrote it. Pass {option}="dmlc" (MXNet) or '
                    f'{option}="sagemaker".'
                )
            self.dialect = "sagemaker"
        self.number += len(found)
        glue = _MAGIC if self.dialect == "dmlc" else b""
        return RawRecords((Spans.of([glue.join(pieces) for _, pieces in found]),), numbers, offsets)


def _proves_sagemaker(pieces: list[bytes]) -> bool:
    uneven = any(len(piece) % 4 for piece in pieces[:-1])
    return uneven or any(len(_magic_places(piece)) for piece in pieces)
