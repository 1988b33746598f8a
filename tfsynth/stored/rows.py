"""Which rows of a store a source has."""

import functools
import zlib
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth.memory import aligned

_AT_ONCE = 1 << 16
_MOST_IN_RECIPE = 10_000


class Rows:
    """Row numbers, as a range or in an array. A *position* counts them from 0."""

    def __init__(self, numbers: range | np.ndarray) -> None:
        self.numbers = numbers

    def __len__(self) -> int:
        return len(self.numbers)

    def at(self, positions: np.ndarray) -> np.ndarray:
        """The rows at these positions, as int64."""
        if isinstance(self.numbers, range):
            return self.numbers.start + positions * self.numbers.step
        return self.numbers[positions].astype(np.int64, copy=False)

    def in_graph(self, positions: tf.Tensor) -> tf.Tensor:
        """``at`` with TensorFlow's operations."""
        if not isinstance(self.numbers, range):
            return tf.cast(tf.gather(self._tensor, positions), tf.int64)
        if (self.numbers.start, self.numbers.step) == (0, 1):
            return positions
        return self.numbers.start + positions * self.numbers.step

    def all(self, below: int = 2**63) -> np.ndarray:
        """Every row, in an array for numbers ``below`` a bound."""
        rows = room_for(len(self), below)
        for first in range(0, len(rows), _AT_ONCE):
            last = min(first + _AT_ONCE, len(rows))
            rows[first:last] = self.at(np.arange(first, last))
        return rows

    def digest(self) -> str:
        """Text that differs for other ``numbers``."""
        if isinstance(self.numbers, range):
            return repr(self.numbers)
        return f"{zlib.crc32(np.ascontiguousarray(self.numbers).data):08x}"

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle names only public classes, and `select` takes these.
        if isinstance(self.numbers, range):
            return self.numbers.__reduce__()  # type: ignore[return-value]
        return np.asarray, (self.numbers,)

    def __repr__(self) -> str:
        return f"<{len(self):,} rows>"

    @functools.cached_property
    def _tensor(self) -> tf.Tensor:
        return as_tensor(np.asarray(self.numbers))


class RowsWithin(Rows):
    """The rows at some positions among other rows."""

    def __init__(self, parent: Rows, positions: range | np.ndarray) -> None:
        super().__init__(positions)
        self._parent = parent

    def at(self, positions: np.ndarray) -> np.ndarray:
        return self._parent.at(super().at(positions))

    def in_graph(self, positions: tf.Tensor) -> tf.Tensor:
        return self._parent.in_graph(super().in_graph(positions))


def some_rows(rows: range | np.ndarray, positions: range | np.ndarray, below: int) -> Rows:
    """``rows[positions]``, in as little memory as may be."""
    if isinstance(rows, range) and isinstance(positions, range):
        stop = positions.stop if positions.stop >= 0 else None
        return Rows(rows[positions.start : stop : positions.step] if positions else range(0))
    if isinstance(rows, range) and rows == range(below):
        return Rows(positions)
    return Rows(RowsWithin(Rows(rows), positions).all(below))


def listed_in_recipe(numbers: np.ndarray) -> list[int]:
    """Row numbers as JSON holds them. Every manifest repeats a recipe, so it must stay small."""
    if len(numbers) > _MOST_IN_RECIPE:
        raise TypeError(
            f"This source has no recipe, because that would list {len(numbers):,} rows. Use "
            "pickle instead."
        )
    return numbers.tolist()


def room_for(count: int, below: int) -> np.ndarray:
    """A new array for numbers below a bound, with four bytes for each if they fit."""
    return shareable((count,), np.dtype(np.int32 if below < 2**31 else np.int64))


def compact(numbers: np.ndarray, below: int) -> np.ndarray:
    """A copy of the numbers, in ``room_for`` them."""
    copy = room_for(len(numbers), below)
    copy[:] = numbers
    return copy


def shareable(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """A new array, whose memory a tensor can share."""
    if dtype.kind == "O":
        return np.empty(shape, object)
    return np.ndarray(shape, dtype, aligned(int(np.prod(shape)) * dtype.itemsize))


def as_tensor(array: np.ndarray) -> tf.Tensor:
    """A tensor that lives outside any graph. It shares the memory of a ``shareable`` array."""
    is_shareable = array.flags.c_contiguous and array.flags.writeable and not array.ctypes.data % 64
    with tf.init_scope(), tf.device("/CPU:0"):
        if is_shareable and array.dtype.kind in "fiu" and array.size:
            return tf.experimental.dlpack.from_dlpack(array.__dlpack__())
        return tf.constant(array)
