"""From a table's columns to whatever the user's function makes of them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tfsynth.adapters.structure import named_leaves
from tfsynth.columns.block import Block, Column, objects
from tfsynth.columns.field import StoredField
from tfsynth.columns.frames import to_pandas
from tfsynth.extras import require
from tfsynth.formats.layout import Layout
from tfsynth.schema.structure import arrange, name_parts
from tfsynth.sources import trial
from tfsynth.tables.backends.base import Table

_EXACT_INTEGERS = 2**24  # in float32


class Transformed:
    """Hands all columns to the user's function, as a pandas frame."""

    encoder, dropped, learns = None, np.zeros(0, np.int64), False

    def __init__(self, table: Table, transform: Callable[[Any], Any]) -> None:
        if not callable(transform):
            raise TypeError(f"transform must be a function of a pandas frame, got {transform!r}.")
        require("pandas", "tables", "A transform")
        self._transform, self.columns = transform, table.data_columns()
        table.require_readable(self.columns)
        first = table.head(64).select(self.columns)
        rows = np.arange(len(first))
        made = self._made(first, rows)
        fix = "Take randomness out of it; source.map() gives an rng."
        trial.check_rows("transform", lambda at: self._made(first[at], rows[at]), len(first), fix)
        self.layout, arrays = _laid_out(made)
        self.record_bytes = max(1, sum(Column(a).nbytes for a in arrays.values()) // len(first))
        # A layout has only text for keys, and a dict for a named tuple.
        structure, leaves = name_parts(made)
        self._structure = arrange(structure, dict(zip(leaves, arrays)))

    def encode(self, part: pa.Table, rows: np.ndarray) -> dict[str, np.ndarray]:
        """The transform's result as arrays: floats are float32, and text is bytes."""
        layout, arrays = _laid_out(self._made(part, rows))
        if layout != self.layout:
            raise ValueError(
                f"transform gave {_describe(self.layout)} for some rows and {_describe(layout)} "
                "for others. It sees a part of the table at a time, so fix its types and "
                "categories beforehand."
            )
        return arrays

    def finished(self, block: Block) -> Block:
        """The block itself."""
        return block

    def finished_in_graph(self, fields: dict[str, Any]) -> dict[str, Any]:
        """The tensors themselves."""
        return fields

    def batch(self, fields: Mapping[str, Any]) -> Any:
        """The fields in the structure that the transform gave."""
        return arrange(self._structure, fields)

    def _made(self, part: pa.Table, rows: np.ndarray) -> Any:
        frame = to_pandas(part)
        frame.index = rows
        return _as_arrays(self._transform(frame), len(rows))


def _laid_out(made: Any) -> tuple[Layout, dict[str, np.ndarray]]:
    structure, arrays = named_leaves(made)
    fields = {
        name: StoredField("string" if array.dtype == object else array.dtype.name, array.shape[1:])
        for name, array in arrays.items()
    }
    return Layout(structure, fields), arrays


def _describe(layout: Layout) -> Any:
    words = {name: f"{field.type}{list(field.shape)}" for name, field in layout.fields.items()}
    return arrange(layout.structure, words)


def _as_arrays(made: Any, length: int) -> Any:
    if isinstance(made, tuple):
        return tuple(_as_arrays(field, length) for field in made)
    if isinstance(made, dict):
        return {name: _as_arrays(field, length) for name, field in made.items()}
    if isinstance(made, list) and any(hasattr(field, "iloc") for field in made):
        raise TypeError("transform must return a tuple (x, y), not a list.")
    array = np.asarray(_with_plain_integers(made) if hasattr(made, "iloc") else made)
    if array.shape[:1] != (length,):
        got = "None" if made is None else f"an array of shape {array.shape}"
        raise ValueError(
            f"transform must return (x, y) with one row for each of the frame's {length:,}, but "
            f"gave {got}. Filter the table before sampling it."
        )
    if array.dtype.kind in "biu":
        return array.astype(array.dtype.newbyteorder("="), copy=False)
    if array.dtype.kind in "OUS":
        cells = array.ravel().tolist()
        if all(isinstance(cell, str | bytes) for cell in cells):
            encoded = [cell.encode() if isinstance(cell, str) else cell for cell in cells]
            return objects(encoded).reshape(array.shape)
        import pandas as pd

        array = np.where(pd.isna(array), np.nan, array)
        if all(type(cell) is int for cell in cells):  # as `.values` of nullable integers gives
            return np.array(cells).reshape(array.shape)
    try:
        return array.astype(np.float32, casting="unsafe")
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"Each array from transform must be all numbers or all text: {error}"
        ) from None


def _with_plain_integers(made: Any) -> Any:
    """A Series or a frame with NumPy's types for pandas' nullable integers."""
    if made.ndim == 2:
        plain = made.copy(deep=False)
        for at, dtype in enumerate(made.dtypes):
            if not isinstance(dtype, np.dtype):
                plain.isetitem(at, _with_plain_integers(made.iloc[:, at]))
        return plain
    if made.dtype.kind not in "iu" or isinstance(made.dtype, np.dtype):
        return made
    if not made.hasnans:
        return made.astype(made.dtype.numpy_dtype)
    if (made.dropna().abs() > _EXACT_INTEGERS).any():
        raise ValueError(
            f"transform gave {made.name!r} with empty cells, so it would be float32, which rounds "
            "its integers. Fill those cells in the transform, as with .fillna(-1)."
        )
    return made.astype(np.float64)
