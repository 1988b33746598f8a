"""Arrays and frames, which are read where they are and never copied whole."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfsynth import arguments
from tfsynth.random import records_key
from tfsynth.sources.batching import Batching
from tfsynth.sources.position import Position
from tfsynth.stored.permutation import shuffled
from tfsynth.training.feeds.feed import IndexedFeed

_BATCH_SIZE = 32  # as in Keras


class ArrayFeed(IndexedFeed):
    """The ``epoch`` of its position is the number of steps before the pass. It picks the order."""

    def __init__(
        self, arrays: Any, batch_size: int | None, steps: int | None, shuffle: bool
    ) -> None:
        self._arrays, self._shuffle, rows = arrays, shuffle, _rows(arrays)
        batch_size = batch_size or (math.ceil(rows / steps) if steps else _BATCH_SIZE)
        record_bytes = sum(array[:1].nbytes for array in tf.nest.flatten(arrays))
        super().__init__(Batching(rows, batch_size), True, record_bytes)

    def begin(self, epoch: int, steps: int | None, steps_so_far: int) -> None:
        self.position = Position(steps_so_far)

    def rewind(self) -> None:
        self.position = Position()

    def skip(self, steps: int) -> None:
        after = Position(0, self.position.skip).after(steps, self._batching, fresh=True)
        epoch = self.position.epoch + after.epoch * self._batching.count
        self.position = Position(epoch, after.skip)

    def _records(self, epoch: int, index: np.ndarray) -> Any:
        rows: slice | np.ndarray = slice(index[0], index[-1] + 1)
        if self._shuffle:
            rows = shuffled(records_key(0, "train", epoch), index, self._batching.records)
        return tf.nest.map_structure(lambda array: _taken(array, rows), self._arrays)


def dense_arrays(x: Any, y: Any, sample_weight: Any) -> Any:
    """All records as NumPy, in the structure that Keras gives a batch. None for other data."""
    x, y, sample_weight = keras.tree.lists_to_tuples((x, y, sample_weight))
    if tf.nest.is_nested(y) and sample_weight is not None and not tf.nest.is_nested(sample_weight):
        if np.shape(sample_weight)[1:] not in [(), (1,)]:
            return None
        sample_weight = tf.nest.map_structure(lambda _: sample_weight, y)
    packed = keras.utils.pack_x_y_sample_weight(x, y, sample_weight)
    leaves = tf.nest.flatten(packed)
    if not leaves or not all(map(_is_dense_array, leaves)):
        return None
    return tf.nest.map_structure(_as_numpy, packed)


def split(arrays: Any, validation_split: float) -> tuple[Any, Any]:
    """The first rows, and the last share of them."""
    share, rows = arguments.real(0, 1, validation_split=validation_split), _rows(arrays)
    at = math.floor(rows * (1.0 - share))
    if not 0 < at < rows:
        raise ValueError(
            f"validation_split={share} leaves no rows on one side of {rows:,}. Use a share nearer "
            "to 0.5."
        )
    return (
        tf.nest.map_structure(lambda array: array[:at], arrays),
        tf.nest.map_structure(lambda array: array[at:], arrays),
    )


def _rows(arrays: Any) -> int:
    lengths = [len(array) for array in tf.nest.flatten(arrays)]
    if len(set(lengths)) > 1:
        raise ValueError(f"All arrays need one row for each record, but they have {lengths} rows.")
    if not lengths[0]:
        raise ValueError("The arrays have no rows.")
    return lengths[0]


def _is_dense_array(leaf: Any) -> bool:
    if isinstance(leaf, tf.RaggedTensor) or hasattr(leaf, "requires_grad"):  # or of PyTorch
        return False
    return hasattr(leaf, "__array__") and getattr(leaf, "shape", None) != ()


def _as_numpy(leaf: Any) -> np.ndarray:
    array = np.asarray(leaf)
    if type(leaf).__name__ == "Series" and type(leaf).__module__.startswith("pandas"):
        return array[:, None]  # as in Keras
    if array.dtype == object and hasattr(leaf, "columns") and array.size:
        is_text = all(isinstance(cell, str | bytes) for cell in array[0])
        return array if is_text else _as_numbers(array)
    return array


def _as_numbers(cells: np.ndarray) -> np.ndarray:
    """The cells of a table whose columns have several types, such as floats and booleans."""
    try:
        return cells.astype(keras.config.floatx())
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The table has cells that are not numbers ({error}). Encode it with "
            "tfsynth.Sample(table, label=...), or keep its columns apart with tfsynth.Arrays."
        ) from None


def _taken(array: np.ndarray, rows: slice | np.ndarray) -> np.ndarray:
    # `take` is faster than indexing, but would first copy an array whose rows are not contiguous.
    is_quick = isinstance(rows, np.ndarray) and array.flags.c_contiguous
    part = array.take(rows, axis=0) if is_quick else array[rows]  # type: ignore[arg-type]
    is_float = "float" in array.dtype.name
    return part.astype(keras.config.floatx(), copy=False) if is_float else part
