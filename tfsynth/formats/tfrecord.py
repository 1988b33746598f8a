"""TFRecord: a length, its checksum, the payload and its checksum, for each record."""

import functools
import io
import itertools
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from fastcrc.crc32 import iscsi as crc32c

from tfsynth.arguments import MAX_RECORD_BYTES
from tfsynth.formats.buffers import Rows, Spans, common, follow_lengths, number_piece, windows
from tfsynth.formats.compression import ReadBuffer
from tfsynth.formats.errors import Damage, cut_short, refuse
from tfsynth.formats.framed import Framed
from tfsynth.formats.records import RawRecords

_HEADER, _FRAME = 12, 16
_MASK_DELTA = np.uint32(0xA282EAD8)
_RESTART = np.frombuffer(bytes.fromhex("0000000000000000f62e80b0"), "V12")
_GROUP = 1024
_COPY_BELOW = 1024  # shorter payloads are faster to copy than to make views of


@dataclass(frozen=True)
class TFRecord(Framed):
    name = "tfrecord"
    suffixes = (".tfrecord", ".tfrecords", ".tfrec", ".tfr", ".record")
    payloads = ("example", "raw")
    checks_records = tensorflow_reads = True
    index_offsets = 0

    @staticmethod
    def recognises(head: bytes) -> bool:
        return _is_sound(head[:_HEADER])

    def index_columns(self, numbers: Any, offsets: Any, sizes: Any) -> tuple[str, Any, Any]:
        return "%d %d\n", offsets, sizes

    def frame_size(self, header: bytes) -> int | None:
        length = int.from_bytes(header[:8], "little")
        return length + _FRAME if _is_sound(header) and length <= MAX_RECORD_BYTES else None

    def unpack(self, seen: np.ndarray, frames: Spans) -> tuple[Spans, ...]:
        refuse(None, frames.lengths < _FRAME, "has a damaged length.")
        payloads = Spans(frames.data, frames.starts + _HEADER, frames.lengths - _FRAME)
        headers = windows(frames.data, "V12")[frames.starts].view([("size", "<i8"), ("crc", "<u4")])
        expected = _length_checksums(common(payloads.lengths) or payloads.lengths)
        damaged = (headers["size"] != payloads.lengths) | (headers["crc"] != expected)
        refuse(None, damaged, "has a damaged length.")
        stored = windows(frames.data, "<u4")[payloads.starts + payloads.lengths]
        if not _all_match(payloads, stored):
            refuse(None, _checksums(payloads) != stored, "does not match its checksum.")
        return (payloads,)

    def frame(self, payloads: Rows) -> Spans:
        sizes = payloads.lengths
        header = number_piece(sizes, "<u8"), number_piece(_length_checksums(sizes), "<u4")
        framed = Rows(payloads.count, *header, payloads, bytes(4)).build()
        inside = Spans(framed.data, framed.starts + _HEADER, payloads.each_length())
        windows(framed.data, "<u4")[inside.starts + inside.lengths] = _checksums(inside)
        return framed

    def unframe(self, buffer: ReadBuffer, damage: Damage) -> Iterator[RawRecords]:
        number = position = wanted = 0
        lost = False  # whether we are searching for a header after a damaged one
        while True:
            buffer.advance(position, wanted)
            data, position, wanted = buffer.data, 0, 0
            while True:
                if lost:
                    position, lost = _next_header(data, position)
                if lost:
                    break
                starts, position = follow_lengths(data, position, _FRAME)
                headers = np.append(starts, position) if position + _HEADER <= len(data) else starts
                sound = _sound_headers(data, headers)
                whole = len(starts) if sound.all() else int(sound.argmin())
                yield from _checked(data, starts[:whole], number, buffer.offset, damage)
                number += whole
                if not sound.all():
                    position, problem = int(headers[whole]), "has a damaged length."
                elif (size := int.from_bytes(data[position : position + 8], "little")) > (
                    MAX_RECORD_BYTES
                ) and len(headers) > whole:
                    problem = f"declares {size:,} bytes, which is over the limit of 1 GiB."
                else:
                    wanted = size + _FRAME if len(headers) > whole else 0
                    break
                damage.report(problem, number, buffer.offset + position)
                number, position, lost = number + 1, position + 1, True
            if buffer.ended:
                break
        left = len(data) - position
        if buffer.fault or (left and not lost):
            problem = "is cut short inside its header."
            if wanted:
                problem = cut_short(wanted, left)
            damage.report(buffer.fault or problem, number, buffer.offset + position)


def _checked(
    data: bytes, starts: np.ndarray, first: int, offset: int, damage: Damage
) -> Iterator[RawRecords]:
    payloads = Spans(data, starts + _HEADER, windows(data, "<i8")[starts])
    records = RawRecords((payloads,), first + np.arange(len(starts)), starts + offset)
    stored = windows(data, "<u4")[payloads.starts + payloads.lengths]
    if len(starts) and _all_match(payloads, stored):
        yield records
        return
    intact, done = _checksums(payloads) == stored, 0
    for bad in np.flatnonzero(~intact):
        if bad > done:
            yield records[done:bad]
        damage.report("does not match its checksum.", records.numbers[bad], records.offsets[bad])
        done = int(bad) + 1
    if done < len(records):
        yield records[done:]


def _all_match(payloads: Spans, stored: np.ndarray) -> bool:
    """Checks consecutive records with one call, by overwriting their frames.

    A payload followed by its own CRC always has the same CRC, and ``_RESTART`` takes that back to
    the CRC of nothing. So the whole run sums to that constant only if every record does.
    """
    ends, rotated = payloads.starts + payloads.lengths, stored - _MASK_DELTA
    windows(payloads.data, "<u4")[ends] = rotated << np.uint32(15) | rotated >> np.uint32(17)
    windows(payloads.data, _RESTART.dtype)[payloads.starts - _HEADER] = _RESTART
    run = np.frombuffer(payloads.data, np.uint8)[payloads.starts[0] : ends[-1] + 4]
    return crc32c(run.data) == crc32c(bytes(4))


def _next_header(data: bytes, position: int) -> tuple[int, bool]:
    """The next sound header and False, or where to go on searching and True."""
    last = len(data) - _HEADER
    while position <= last:
        stop = min(position + (1 << 16), last + 1)
        places = position + np.flatnonzero(windows(data, "<u8")[position:stop] <= MAX_RECORD_BYTES)
        if (sound := _sound_headers(data, places)).any():
            return int(places[sound.argmax()]), False
        position = stop
    return position, True


def _is_sound(header: bytes) -> bool:
    crc = crc32c(header[:8])
    masked = ((crc >> 15 | crc << 17) + int(_MASK_DELTA)) & 0xFFFFFFFF
    return header[8:] == masked.to_bytes(4, "little")


def _sound_headers(data: bytes, starts: np.ndarray) -> np.ndarray:
    return _length_checksums(windows(data, "<u8")[starts]) == windows(data, "<u4")[starts + 8]


def _checksums(payloads: Spans) -> np.ndarray:
    items, crcs = payloads.items(), []
    short = not len(payloads) or payloads.lengths.mean() < _COPY_BELOW
    each: Any
    # In small groups, the objects stay in the cache and Python keeps their memory.
    for first in range(0, len(payloads), _GROUP):
        group = slice(first, first + _GROUP)
        if items is not None:
            each = items[group].tolist() if short else items[group, None].view(np.uint8)
        else:
            each = _pieces(payloads[group], short)
        sums = list(map(crc32c, each))
        crcs.append(struct.pack(f"{len(sums)}I", *sums))  # several times faster than NumPy
    return _masked(np.frombuffer(b"".join(crcs), np.uint32))


def _pieces(spans: Spans, short: bool) -> Iterator[Any]:
    """The bytes of each span. Reading them in turn is twice as fast as slicing."""
    array = np.frombuffer(spans.data, np.uint8)
    edges = np.stack([spans.starts, spans.starts + spans.lengths], axis=1).ravel()
    if short and (steps := np.diff(edges)).min() >= 0:
        stream = io.BytesIO(array[edges[0] : edges[-1]].data)
        return itertools.islice(map(stream.read, steps.tolist()), 0, None, 2)
    return (array[start:stop] for start, stop in edges.reshape(-1, 2).tolist())


def _length_checksums(lengths: Any) -> np.ndarray:
    """A CRC is affine, so that of eight bytes is the XOR of a table entry for each."""
    octets = np.array(lengths, "<u8", ndmin=1).view(np.uint8).reshape(-1, 8)
    crcs = _table(0).take(octets[:, 0]) ^ np.uint32(crc32c(bytes(8)))
    for place in range(1, (int(octets.view("<u8").max(initial=0)).bit_length() + 7) // 8):
        crcs ^= _table(place).take(octets[:, place])
    return _masked(crcs).reshape(np.shape(lengths))


@functools.cache
def _table(place: int) -> np.ndarray:
    crcs = [crc32c((byte << 8 * place).to_bytes(8, "little")) for byte in range(256)]
    return np.array(crcs, np.uint32) ^ np.uint32(crcs[0])


def _masked(crcs: np.ndarray) -> np.ndarray:
    return (crcs >> np.uint32(15) | crcs << np.uint32(17)) + _MASK_DELTA
