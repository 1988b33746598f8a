"""From a table's columns to whatever the user's function makes of them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfsynth.extras import require
from tfsynth.tables.backends.base import Table


class Transformed:
    """Hands all columns to the user's function, as a pandas frame."""

    encoder, dropped = None, np.zeros(0, np.int64)

    def __init__(self, table: Table, transform: Callable[[Any], Any]) -> None:
        if not callable(transform):
            raise TypeError(f"transform must be a function of a pandas frame, got {transform!r}.")
        require("pandas", "tables", "A transform")
        self._transform, self.columns = transform, table.data_columns()
        table.require_readable(self.columns)
        self.structure: Any = None  # with each field's shape and type as text
        first = table.head(64).select(self.columns)
        self._example = [field[:1] for field in self.encode(first, np.arange(len(first)))]
        self.record_bytes = max(1, sum(field.nbytes for field in self._example))

    def example(self) -> list[np.ndarray]:
        """The fields of one record, for their types and shapes."""
        return self._example

    def encode(self, part: pa.Table, rows: np.ndarray) -> list[np.ndarray]:
        """The transform's result as arrays: floats are float32, and text is bytes."""
        frame = part.to_pandas(ignore_metadata=True)
        frame.index = rows
        made = _as_arrays(self._transform(frame), len(rows))
        structure = tf.nest.map_structure(_describe, made)
        if self.structure not in (None, structure):
            raise ValueError(
                f"transform gave {self.structure} for some rows and {structure} for others. It "
                "sees a part of the table at a time, so fix its types and categories beforehand."
            )
        self.structure = structure
        return tf.nest.flatten(made)


def _describe(field: np.ndarray) -> str:
    return f"{'text' if field.dtype.kind == 'S' else field.dtype}{list(field.shape[1:])}"


def _as_arrays(made: Any, length: int) -> Any:
    if isinstance(made, tuple):
        return tuple(_as_arrays(field, length) for field in made)
    if isinstance(made, dict):
        return {name: _as_arrays(field, length) for name, field in made.items()}
    if isinstance(made, list) and any(hasattr(field, "iloc") for field in made):
        raise TypeError("transform must return a tuple (x, y), not a list.")
    array = np.asarray(made)
    if array.shape[:1] != (length,):
        got = "None" if made is None else f"an array of shape {array.shape}"
        raise ValueError(
            f"transform must return (x, y) with one row for each of the frame's {length:,}, but "
            f"gave {got}. Filter the table before sampling it."
        )
    if array.dtype.kind in "OU":
        cells = array.ravel().tolist()
        if all(isinstance(cell, str | bytes) for cell in cells):
            encoded = [cell.encode() if isinstance(cell, str) else cell for cell in cells]
            return np.array(encoded, bytes).reshape(array.shape)
    if array.dtype.kind in "biuS":
        return array.astype(array.dtype.newbyteorder("="), copy=False)
    try:
        return array.astype(np.float32, casting="unsafe")
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"Each array from transform must be all numbers or all text: {error}"
        ) from None
