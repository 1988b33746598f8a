"""Many byte strings in one buffer: ``Spans`` reads them, and ``Rows`` builds them."""

import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfsynth.columns.block import bounds
from tfsynth.memory import aligned

_LENGTH = struct.Struct("<Q")
_GROUP = 1 << 16  # Python's integers are large, so only this many positions become such at once.
_INTEGER_TYPES = [np.iinfo(name) for name in ("u1", "i1", "u2", "i2", "u4", "i4", "i8")]


def common(values: np.ndarray) -> int | None:
    """The value that all elements share, if there is one."""
    return int(values[0]) if len(values) and (values == values[0]).all() else None


def narrowed(parts: Iterable[np.ndarray], count: int) -> np.ndarray:
    """``count`` integers that come in parts, in one array of the smallest type that holds them."""
    out, done, low, high = aligned(count), 0, 0, 0
    for part in parts:
        low, high = min(low, int(part.min(initial=0))), max(high, int(part.max(initial=0)))
        limits = next(each for each in _INTEGER_TYPES if each.min <= low and high <= each.max)
        if limits.dtype != out.dtype:
            wider = aligned(count * limits.dtype.itemsize).view(limits.dtype)
            wider[:done] = out[:done]
            out = wider
        out[done : done + len(part)] = part
        done += len(part)
    return out


def cast(values: np.ndarray, dtype: Any) -> np.ndarray:
    """``astype``, but exact for float32 subnormals, which TensorFlow's threads flush to zero."""
    with np.errstate(all="ignore"):
        out = values.astype(dtype, copy=False)
    if (values.dtype, out.dtype) == (np.float64, np.float32):
        if (tiny := np.flatnonzero((abs(values) < 2.0**-126) & (values != 0))).size:
            steps = np.rint(abs(values[tiny]) * 2.0**149).astype(np.uint32)
            out.view(np.uint32)[tiny] = steps | (values[tiny] < 0).astype(np.uint32) << 31
    elif (values.dtype, out.dtype) == (np.float32, np.float64):
        bits = values.view(np.uint32) & 0x7FFFFFFF
        if (tiny := np.flatnonzero((bits < 1 << 23) & (bits > 0))).size:
            out[tiny] = np.copysign(bits[tiny] * 2.0**-149, out[tiny])
    return out


def windows(buffer: Any, dtype: Any) -> np.ndarray:
    """A view with one item of ``dtype`` starting at every byte."""
    count = max(len(buffer) - np.dtype(dtype).itemsize + 1, 0)
    return np.ndarray(count, dtype, buffer, strides=(1,))


def as_bytes(values: np.ndarray) -> np.ndarray:
    """The little-endian bytes of an array, flat."""
    if values.dtype.byteorder == ">":
        values = values.astype(values.dtype.newbyteorder("<"))
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8)


@dataclass(frozen=True)
class Spans:
    """``data[start : start + length]`` for each start and length."""

    data: Any  # bytes, or a flat uint8 array
    starts: np.ndarray
    lengths: np.ndarray

    @classmethod
    def consecutive(cls, data: Any, lengths: np.ndarray) -> "Spans":
        return cls(data, bounds(lengths)[:-1], lengths)

    @classmethod
    def of(cls, strings: Sequence[bytes]) -> "Spans":
        lengths = np.fromiter(map(len, strings), np.int64, len(strings))
        return cls.consecutive(b"".join(strings), lengths)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, which: Any) -> "Spans":
        return Spans(self.data, self.starts[which], self.lengths[which])

    def items(self) -> np.ndarray | None:
        """One opaque item per span, if all have the same length and it is not zero."""
        width = common(self.lengths)
        if not width:
            return None
        everywhere = windows(self.data, f"V{width}")
        step = common(np.diff(self.starts)) if len(self) > 1 else 1
        if step and step > 0:
            return everywhere[self.starts[0] :: step][: len(self)]
        return everywhere[self.starts]

    def to_list(self) -> list[bytes]:
        items = self.items()
        if items is not None:
            return items.tolist()
        if groups := self._by_length():
            strings = np.full(len(self), b"", object)
            for which, source in groups:
                strings[which] = source[self.starts[which]]
            return strings.tolist()
        data, found = bytes(self.data), []
        for first in range(0, len(self), _GROUP):
            group = self[first : first + _GROUP]
            ends = (group.starts + group.lengths).tolist()
            found += [data[start:end] for start, end in zip(group.starts.tolist(), ends)]
        return found

    def joined(self) -> np.ndarray:
        """All the spans' bytes, one after another."""
        items = self.items()
        if items is not None:
            out = aligned(items.nbytes)
            out.view(items.dtype)[:] = items
            return out
        edges = bounds(self.lengths)
        out = aligned(edges[-1])
        self.copy_to(out, edges[:-1])
        return out

    def copy_to(self, out: np.ndarray, places: np.ndarray) -> None:
        """Copy each span to its place in ``out``."""
        items = self.items()
        if items is not None:
            windows(out, items.dtype)[places] = items
            return
        if groups := self._by_length():
            for group, source in groups:
                windows(out, source.dtype)[places[group]] = source[self.starts[group]]
            return
        target, data = out.data, memoryview(self.data)
        for place, start, size in zip(places.tolist(), self.starts.tolist(), self.lengths.tolist()):
            target[place : place + size] = data[start : start + size]

    def _by_length(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each length but 0, its spans and the ``windows`` of it; none if they are many."""
        small = self.lengths.astype(np.min_scalar_type(self.lengths.max(initial=0)))
        order = np.argsort(small, kind="stable")  # which for small types is a radix sort
        cuts = np.flatnonzero(np.diff(small[order])) + 1
        # One NumPy call per distinct length costs about as much as twenty copies in Python.
        groups = np.split(order, cuts) if 20 * (len(cuts) + 1) < len(self) else []
        return [(g, windows(self.data, f"V{small[g[0]]}")) for g in groups if small[g[0]]]


def follow_lengths(data: bytes, position: int, overhead: int) -> tuple[np.ndarray, int]:
    """The starts of the whole entries from ``position`` on, and the position after them.

    An entry begins with a little-endian u64, and is that long plus ``overhead``.
    """
    size, unpack = len(data), _LENGTH.unpack_from
    starts = np.empty(0, np.int64)
    if position + overhead <= size:
        # Entries are often equally long, which one comparison confirms.
        step = unpack(data, position)[0] + overhead
        if count := (size - position) // step:
            same = np.ndarray(count, "<u8", data, position, (step,)) == step - overhead
            count = count if same.all() else int(same.argmin())
            starts = np.arange(position, position + count * step, step)
            position += count * step
    more, last = [], size - overhead
    while position <= last:
        after = position + overhead + unpack(data, position)[0]
        if after > size:
            break
        more.append(position)
        position = after
    return np.concatenate([starts, np.array(more, np.int64)]), position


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
