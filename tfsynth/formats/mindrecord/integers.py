"""Version 3.0's integer arrays: a count, a 2-bit width code per value, and the values."""

import numpy as np

from tfsynth.formats.buffers import (
    Counts,
    Rows,
    Spans,
    array_piece,
    as_bytes,
    bounds,
    common,
    number_piece,
    per_row,
    piece_of,
    windows,
)
from tfsynth.formats.errors import refuse

_SHIFTS = np.array([6, 4, 2, 0], np.uint8)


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
    else:
        widest = 1 << int(codes.max())
        used = np.arange(widest) < np.repeat(1 << codes, each)[:, None]
        body = piece_of(as_bytes(values.astype(f"<i{widest}"))[used.ravel()], each << codes, rows)
    return Rows(rows, number_piece(counts, ">u4"), piece_of(code_bytes, sizes, rows), body)


def decode(key: str, arrays: Spans, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    """The values of all arrays, and how many each has."""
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
        return body.joined().view(f"<i{1 << code}").astype(dtype, copy=False), counts
    all_codes = (packed[:, None] >> _SHIFTS & 3).ravel()
    widths = 1 << Spans(all_codes, 4 * bounds(sizes)[:-1], counts).joined().astype(np.int64)
    places = bounds(widths)
    refuse(None, np.diff(places[bounds(counts)]) != body.lengths, problem)
    words = windows(np.append(body.joined(), np.zeros(7, np.uint8)), "<i8")[places[:-1]]
    spare = 64 - 8 * widths
    return (words << spare >> spare).astype(dtype, copy=False), counts
