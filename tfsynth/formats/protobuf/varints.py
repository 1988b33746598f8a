"""Protobuf's variable-length integers, for whole arrays."""

import itertools
from collections.abc import Iterator

import numpy as np

from tfsynth.columns.block import bounds
from tfsynth.formats.buffers import (
    Counts,
    Piece,
    Spans,
    as_bytes,
    common,
    narrowed,
    per_row,
    piece_of,
    windows,
)
from tfsynth.formats.errors import refuse
from tfsynth.memory import aligned

# A list's values are padded to one width when that costs at most this much. Equal widths make
# equal records, which are several times faster to write and to read. Every parser accepts it.
_MAX_PADDING = 1.25
_CACHED_VALUES = 1 << 16  # Each of many passes over this many runs at twice the speed of memory.
_MOST_BYTES_AT_ONCE = 1 << 19  # of varying width; decoding takes forty times their memory
_WIDEST = 10
_LONG_LIST_BYTES = 1 << 20
_LOW_BYTES = np.array([0, 0x7F, 0x7F7F, 0x7F7F7F, 0x7F7F7F7F], np.uint32)


def encode_one(number: int) -> bytes:
    out = bytearray()
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*out, number])


def encode(values: np.ndarray, counts: Counts, rows: int) -> Piece:
    """Rows of ``counts`` integers each. A row's bytes depend on that row alone."""
    if not values.size:
        return b""
    if len(values) > 2 * _CACHED_VALUES:
        return _encode_in_parts(values, counts, rows) if rows > 1 else _encode_long_row(values)
    low, high = int(values.min()), int(values.max())
    if low >= 0 and high < 0x80:
        return piece_of(values.astype(np.uint8), counts, rows)
    widest = _widest(low, high)
    unsigned = _unsigned(values, widest)
    widths = _widths(unsigned, widest)
    sum_type = np.min_scalar_type(widest * int(np.max(counts)))
    exact = per_row(np.add, widths, counts, sum_type).astype(np.int64)
    groups = _seven_bit_groups(unsigned, widest)
    # Up to four bytes, a row that needs so little padding must hold one of the widest values.
    if widest <= 4 and (widest * counts <= _MAX_PADDING * exact).all():
        return piece_of(_equally_wide(groups, widest), counts * widest, rows)
    row_widths = per_row(np.maximum, widths, counts)
    padded = row_widths.astype(np.int64) * counts
    pad = padded <= _MAX_PADDING * exact
    if pad.all() and (padded == widest * counts).all():
        return piece_of(_equally_wide(groups, widest), counts * widest, rows)
    widths = np.maximum(widths, np.repeat(row_widths * pad, counts))
    return piece_of(_cut_to_widths(groups, widths), np.where(pad, padded, exact), rows)


def encode_each(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each integer as an item of one size, and how many of that item's bytes are in use."""
    widest = max(2, _widest(int(values.min()), int(values.max())))
    unsigned = _unsigned(values, widest)
    widths = _widths(unsigned, widest).astype(np.intp)
    groups = _seven_bit_groups(unsigned, widest)
    size = groups.shape[1]
    goes_on = np.arange(1, size + 1) < np.arange(size + 1)[:, None]
    groups |= (goes_on.view(np.uint8) << 7).take(widths, axis=0)
    return groups.view(f"V{size}")[:, 0], widths


def _widest(low: int, high: int) -> int:
    return 10 if low < 0 else max(1, -(-high.bit_length() // 7))


def _unsigned(values: np.ndarray, widest: int) -> np.ndarray:
    return values.astype(np.uint32 if widest <= 4 else np.uint64)


def _widths(unsigned: np.ndarray, widest: int) -> np.ndarray:
    widths = np.greater_equal(unsigned, 0x80).view(np.uint8)
    widths += 1
    for extra in range(2, widest):
        widths += (unsigned >= np.array(1 << 7 * extra, unsigned.dtype)).view(np.uint8)
    return widths


def _cut_to_widths(groups: np.ndarray, widths: np.ndarray) -> np.ndarray:
    first = np.arange(groups.shape[1]) < np.arange(groups.shape[1] + 1)[:, None]
    groups |= (first.view(np.uint8) << 7).take(widths - 1, axis=0)
    return groups.reshape(-1).compress(first.take(widths, axis=0).reshape(-1))


def _encode_long_row(values: np.ndarray) -> Piece:
    """One row, a part at a time, since the work takes many times the memory of its values."""
    parts = np.split(values, range(_CACHED_VALUES, len(values), _CACHED_VALUES))
    widests = [_widest(int(part.min()), int(part.max())) for part in parts]
    exact = sum(int(_widths(_unsigned(p, w), w).sum()) for p, w in zip(parts, widests))
    padded = max(widests) * len(values)
    pad = padded <= _MAX_PADDING * exact
    out, place = np.empty(padded if pad else exact, np.uint8), 0
    for part, widest in zip(parts, [max(widests)] * len(parts) if pad else widests):
        unsigned = _unsigned(part, widest)
        if pad or widest == 1:
            data = _equally_wide(_seven_bit_groups(unsigned, widest), widest)
        else:
            widths = _widths(unsigned, widest)
            data = _cut_to_widths(_seven_bit_groups(unsigned, widest), widths)
        out[place : place + len(data)] = data
        place += len(data)
    return out[None]


def _encode_in_parts(values: np.ndarray, counts: Counts, rows: int) -> Piece:
    step = min(max(1, rows * _CACHED_VALUES // len(values)), rows - 1)
    edges, lengths = bounds(np.broadcast_to(counts, rows)), np.empty(rows, np.int64)
    out = np.empty(len(values) * _widest(int(values.min()), int(values.max())), np.uint8)
    place = 0
    for first in range(0, rows, step):
        last = min(first + step, rows)
        own = counts if isinstance(counts, int) else counts[first:last]
        part = encode(values[edges[first] : edges[last]], own, last - first)
        data = part.data if isinstance(part, Spans) else np.frombuffer(part, np.uint8)
        lengths[first:last] = (
            part.lengths if isinstance(part, Spans) else len(data) // (last - first)
        )
        out[place : place + len(data)] = data
        place += len(data)
    return piece_of(out[:place], lengths, rows)


def _seven_bit_groups(unsigned: np.ndarray, widest: int) -> np.ndarray:
    """A row of bytes per value, lowest group first. ``unsigned`` is overwritten."""
    if widest <= 4:
        for group in range(1, widest):
            # Doubling the bits above a group opens a gap for its continuation bit.
            unsigned += unsigned & np.uint32(-1 << 8 * group - 1 & 0xFFFFFFFF)
        return as_bytes(unsigned).reshape(-1, 4)
    groups = np.empty((len(unsigned), widest), np.uint8)
    for group in range(widest):
        groups[:, group] = (unsigned >> np.uint64(7 * group)).astype(np.uint8) & 0x7F
    return groups


def _equally_wide(groups: np.ndarray, width: int) -> np.ndarray:
    if width > 4:
        groups[:, :-1] |= 0x80
        return groups.reshape(-1)
    words = groups.view("<u4").reshape(-1)
    words |= np.uint32(0x808080 >> 8 * (4 - width))
    if width != 3:
        return as_bytes(words.astype(f"<u{width}", copy=False))
    # Each word overlaps the next by a byte. Both give it the same value, so any order is right.
    words[:-1] |= words[1:] << np.uint32(24)
    out = np.empty(3 * len(words) + 1, np.uint8)
    windows(out, "<u4")[::3] = words
    return out[:-1]


def read(array: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The varint at each position, and the position after it."""
    byte = array.take(at, mode="clip")
    values, after = (byte & 0x7F).astype(np.int64), at + 1
    for shift in range(7, 70, 7):
        more = byte > 0x7F
        if not more.any():
            return values, after
        byte = array.take(after, mode="clip") * more
        values |= (byte & 0x7F).astype(np.int64) << shift
        after += more
    return values, np.where(byte > 0x7F, len(array) + 1, after)


def decode(spans: Spans, records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values in all spans, perhaps in a type narrower than int64, and the count in each."""
    if 0 < (longest := spans.lengths.max(initial=0)) <= _WIDEST:
        values, after = read(np.frombuffer(spans.data, np.uint8), spans.starts)
        if np.array_equal(after - spans.starts, spans.lengths):  # One value each is common.
            return values, np.ones(len(spans), np.int64)
    if longest <= _LONG_LIST_BYTES:
        return _decode_at_once(spans, records)
    groups, counts = list(_groups(spans)), np.zeros(len(spans), np.int64)

    def parts() -> Iterator[np.ndarray]:
        for which, group in groups:
            values, more = _decode_at_once(group, records[which])
            counts[which] += more
            yield values

    total = sum(np.count_nonzero(group.joined() < 0x80) for _, group in groups)
    return narrowed(parts(), int(total)), counts


def _groups(spans: Spans) -> Iterator[tuple[slice, Spans]]:
    """Short spans together, and long ones in parts that end with the last byte of an integer."""
    data, is_long = np.frombuffer(spans.data, np.uint8), spans.lengths > _MOST_BYTES_AT_ONCE
    steps = np.flatnonzero(np.diff(bounds(spans.lengths)[:-1] // _MOST_BYTES_AT_ONCE)) + 1
    cuts = np.unique([0, *np.flatnonzero(is_long), *steps, len(spans)])
    for first, last in itertools.pairwise(cuts):
        if not is_long[first]:
            yield slice(first, last), spans[first:last]
            continue
        start, end = int(spans.starts[first]), int(spans.starts[first] + spans.lengths[first])
        while start < end:
            stop = min(start + _MOST_BYTES_AT_ONCE, end)
            stop += int(np.argmax(data[stop - 1 : min(stop + 10, end)] < 0x80))
            yield slice(first, last), Spans(data, np.array([start]), np.array([stop - start]))
            start = stop


def _decode_at_once(spans: Spans, records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    data = spans.joined()
    last = data < 0x80
    count = int(np.count_nonzero(last))
    if count == len(data):
        return data.astype(np.int32), spans.lengths
    edges = bounds(spans.lengths)
    refuse(records, (spans.lengths > 0) & ~last[edges[1:] - 1], "ends inside an integer.")
    data = np.concatenate([data, np.zeros(3, np.uint8)])
    width = len(last) // count
    if width <= 4 and width * count == len(last) and last[width - 1 :: width].all():
        words = aligned(4 * count).view(np.uint32)
        np.bitwise_and(windows(data, "<u4")[::width], _LOW_BYTES[width], out=words)
        return _close_gaps(words, width), spans.lengths // width
    ends = np.flatnonzero(last) + 1
    starts = np.concatenate([[0], ends[:-1]])
    widths, counts = ends - starts, np.diff(np.searchsorted(starts, edges))
    widest = int(widths.max())
    if widest > 10:
        refuse(np.repeat(records, counts), widths > 10, "holds an integer of over 64 bits.")
    words = windows(data, "<u4").take(starts) & _LOW_BYTES.take(widths, mode="clip")
    values = _close_gaps(words, min(widest, 4))
    if widest <= 4:
        return values, counts
    values, longer = values.astype(np.int64), np.arange(count)
    for group in range(4, widest):
        longer = longer[widths[longer] > group]
        values[longer] |= (data[starts[longer] + group] & 0x7F).astype(np.int64) << 7 * group
    return values, counts


def _close_gaps(words: np.ndarray, width: int) -> np.ndarray:
    for first in range(0, len(words), _CACHED_VALUES):
        part = words[first : first + _CACHED_VALUES]
        for group in range(width - 1, 0, -1):
            above = part & np.uint32(-1 << 8 * group & 0xFFFFFFFF)
            above >>= np.uint32(1)
            part -= above
    return words.view(np.int32)


def prefix(lengths: Counts) -> Piece:
    """A length for each row."""
    if isinstance(lengths, np.ndarray):
        if (same := common(lengths)) is None:
            return encode(lengths, 1, len(lengths))
        lengths = same
    return encode_one(lengths)
