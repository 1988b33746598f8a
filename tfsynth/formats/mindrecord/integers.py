"""Version 3.0's integer arrays: a count, a 2-bit width code per value, and the values."""

from collections.abc import Iterator

import numpy as np

from tfsynth.columns.block import bounds
from tfsynth.formats.buffers import (
    Counts,
    Rows,
    Spans,
    array_piece,
    as_bytes,
    common,
    narrowed,
    number_piece,
    per_row,
    piece_of,
    windows,
)
from tfsynth.formats.errors import refuse

_SHIFTS = np.array([6, 4, 2, 0], np.uint8)
_VALUES_AT_ONCE = 1 << 16


def encode(values: np.ndarray, counts: Counts, rows: int) -> Rows:
    """Each row in the narrowest width that holds all of its values."""
    each = np.zeros(rows, np.int64) + counts
    codes = np.zeros(rows, np.uint8)
    if values.size:
        largest = per_row(np.maximum, values, counts).astype(np.int64)
        if values.min() < 0:
            largest = np.maximum(largest, ~per_row(np.minimum, values, counts).astype(np.int64))
        for bits in (7, 15, 31):
            codes += largest >> bits > 0
    sizes = each + 3 >> 2
    code_bytes = np.repeat(codes * np.uint8(0x55), sizes)
    unused = (2 * (-each % 4)).astype(np.uint8)[each > 0]
    code_bytes[bounds(sizes)[1:][each > 0] - 1] &= np.uint8(0xFF) << unused
    if (code := common(codes)) is not None:
        body = array_piece(values.astype(f"<i{1 << code}", copy=False), counts, rows)
    elif each.max() > _VALUES_AT_ONCE:
        arrays = zip(np.split(values, bounds(each)[1:-1]), codes.tolist())
        data = np.concatenate([as_bytes(row.astype(f"<i{1 << code}")) for row, code in arrays])
        body = piece_of(data, each << codes, rows)
    else:
        widest = 1 << int(codes.max())
        used = np.arange(widest) < np.repeat(1 << codes, each)[:, None]
        body = piece_of(as_bytes(values.astype(f"<i{widest}"))[used.ravel()], each << codes, rows)
    return Rows(rows, number_piece(counts, ">u4"), piece_of(code_bytes, sizes, rows), body)


def decode(key: str, arrays: Spans, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    """The values of all arrays, perhaps in a narrower type, and how many each has."""
    problem = f"has a damaged integer array in {key!r}."
    refuse(None, (arrays.lengths > 0) & (arrays.lengths < 4), problem)
    counts = np.zeros(len(arrays), np.int64)
    counts[arrays.lengths > 0] = windows(arrays.data, ">u4")[arrays.starts[arrays.lengths > 0]]
    sizes = counts + 3 >> 2
    body = Spans(arrays.data, arrays.starts + 4 + sizes, np.maximum(arrays.lengths - 4, 0) - sizes)
    refuse(None, body.lengths < counts, problem)
    packed = Spans(arrays.data, arrays.starts + 4, sizes).joined()
    if not len(packed):
        refuse(None, body.lengths != 0, problem)
        return np.empty(0, dtype), counts
    code = int(packed[0] >> 6)
    expected = np.full(len(packed), code * 0x55, np.uint8)
    ends, unused = bounds(sizes)[1:][counts > 0] - 1, (2 * (-counts % 4))[counts > 0]
    expected[ends] &= (0xFF << unused).astype(np.uint8)
    if np.array_equal(packed, expected):
        refuse(None, body.lengths != counts << code, problem)
        values = body.joined().view(f"<i{1 << code}")
        return (values.astype(dtype, copy=False) if code == 3 else values), counts
    codes = (packed[:, None] >> _SHIFTS & 3).ravel()
    codes = Spans(codes, 4 * bounds(sizes)[:-1], counts).joined()
    widths = np.left_shift(1, codes, out=codes)
    refuse(None, _row_sums(widths, counts) != body.lengths, problem)
    return narrowed(_of_any_widths(body.joined(), widths, dtype), len(widths)), counts


def _row_sums(widths: np.ndarray, counts: np.ndarray) -> np.ndarray:
    if counts.max() <= _VALUES_AT_ONCE:
        return per_row(np.add, widths, counts, np.int64)
    return np.array([row.sum(dtype=np.int64) for row in np.split(widths, bounds(counts)[1:-1])])


def _of_any_widths(data: np.ndarray, widths: np.ndarray, dtype: str) -> Iterator[np.ndarray]:
    """A part at a time, since the work takes forty bytes for each value."""
    start = 0
    for first in range(0, len(widths), _VALUES_AT_ONCE):
        own = widths[first : first + _VALUES_AT_ONCE].astype(np.int64)
        places = bounds(own)
        part = np.append(data[start : start + places[-1]], np.zeros(7, np.uint8))
        spare = 64 - 8 * own
        yield (windows(part, "<i8")[places[:-1]] << spare >> spare).astype(dtype, copy=False)
        start += places[-1]
