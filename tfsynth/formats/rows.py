"""Builds the bytes of many records at once, column by column."""

from typing import Any

import numpy as np

from tfsynth.formats.spans import Spans, as_bytes, bounds, common, windows

# The same bytes in every row, a uint8 matrix with a row each, or a span each.
Piece = bytes | np.ndarray | Spans
Counts = int | np.ndarray  # one number for all rows, or one each


def piece_of(data: np.ndarray, lengths: Counts, count: int) -> Piece:
    """Flat bytes cut into ``count`` consecutive rows."""
    if isinstance(lengths, np.ndarray):
        if (width := common(lengths)) is None:
            return Spans.consecutive(data, lengths.astype(np.int64, copy=False))
        lengths = width
    return data.reshape(count, lengths)


def number_piece(numbers: Any, dtype: str) -> Piece:
    """One number for all rows, or one each, in the byte order of ``dtype``."""
    array = np.asarray(numbers).astype(dtype)
    return array.view(np.uint8).reshape(-1, array.itemsize) if array.ndim else array.tobytes()


def array_piece(values: np.ndarray, counts: Counts, count: int) -> Piece:
    """The little-endian bytes of ``counts`` values per row."""
    return piece_of(as_bytes(values), counts * values.itemsize, count)


class Rows:
    """``count`` byte strings, each the concatenation of its part of every piece."""

    def __init__(self, count: int, *parts: "Piece | Rows") -> None:
        self.count = count
        self.pieces: list[Piece] = []
        self.lengths: Counts = 0
        for part in parts:
            self.lengths = self.lengths + _lengths(part)
            more = part.pieces if isinstance(part, Rows) else [part]
            if more and self.pieces and type(more[0]) is type(self.pieces[-1]) is bytes:
                self.pieces[-1] += more[0]
                more = more[1:]
            self.pieces += more
        if isinstance(self.lengths, np.ndarray) and (width := common(self.lengths)) is not None:
            self.lengths = width

    def each_length(self) -> np.ndarray:
        return np.broadcast_to(np.int64(0) + self.lengths, self.count)

    def build(self) -> Spans:
        """The rows, one after another in a new buffer."""
        edges = bounds(self.each_length())
        out = np.empty(edges[-1], np.uint8)
        built = Spans(out, edges[:-1], self.each_length())
        column: Counts = 0
        for piece in self.pieces if len(out) else []:
            items = _items(piece)
            if items is None:
                if isinstance(piece, Spans):
                    piece.copy_to(out, built.starts + column)
            elif isinstance(self.lengths, int) and isinstance(column, int):
                np.ndarray(self.count, items.dtype, out, column, (self.lengths,))[:] = items
            else:
                windows(out, items.dtype)[built.starts + column] = items
            column = column + (_lengths(piece) if items is None else items.itemsize)
        return built

    def grouped(self, counts: Counts, count: int) -> "Rows":
        """``count`` rows, each made of the next ``counts`` of these."""
        if isinstance(counts, int):
            if counts == 1:
                return self
            counts = np.full(count, counts)
        built = self.build()
        return Rows(
            count, piece_of(built.data, np.diff(bounds(built.lengths)[bounds(counts)]), count)
        )

    def only(self, wanted: np.ndarray) -> "Rows":
        """The same rows, but empty where not ``wanted``."""
        if wanted.all():
            return self
        built = self.build()
        return Rows(self.count, Spans(built.data, built.starts, built.lengths * wanted))


def _lengths(part: Piece | Rows) -> Counts:
    if isinstance(part, bytes):
        return len(part)
    return part.shape[1] if isinstance(part, np.ndarray) else part.lengths


def _items(piece: Piece) -> np.ndarray | None:
    if isinstance(piece, Spans):
        return piece.items()
    if not (width := _lengths(piece)):
        return None
    if isinstance(piece, bytes):
        return np.frombuffer(piece, f"V{width}")
    return np.ascontiguousarray(piece).view(f"V{width}")[:, 0]


def per_row(reduce: np.ufunc, values: np.ndarray, counts: Counts, dtype: Any = None) -> np.ndarray:
    """Reduce each row of ``counts`` values; an empty row gives 0. There must be some values."""
    if isinstance(counts, int):
        return reduce.reduce(values.reshape(-1, counts), axis=1, dtype=dtype)
    out = np.zeros(len(counts), dtype or values.dtype)
    out[counts > 0] = reduce.reduceat(values, bounds(counts)[:-1][counts > 0], dtype=dtype)
    return out
