"""Tables in memory: pandas, Polars, Arrow and dicts of arrays."""

import contextlib
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tfsynth.columns.leaves import is_frame_of
from tfsynth.tables.backends.base import Table, require_distinct_names, rows_per_part, without_views
from tfsynth.tables.changes import changed

_NAME = "The table"


class FrameTable(Table):
    """The columns of a frame, shared with it where Arrow can do so."""

    def __init__(self, frame: Any) -> None:
        problems: dict[str, str] = {}
        self.mixed: dict[str, str] = {}
        if is_frame_of("polars", frame):
            frame = (frame.collect() if hasattr(frame, "collect") else frame).to_arrow()
        if isinstance(frame, Mapping) or is_frame_of("pandas", frame):
            frame = _from_columns(frame, problems, self.mixed)
        rows = frame if isinstance(frame, pa.Table) else pa.Table.from_batches([frame])
        self._rows, self._digests = without_views(rows), dict[str, int]()
        require_distinct_names(_NAME, self._rows.column_names, "Rename them.")
        super().__init__(_NAME, self._rows.schema, problems, pandas_index(self._rows.schema))

    def __len__(self) -> int:
        return len(self._rows)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_digests": {}}  # A copy's buffers may be cut differently.

    def scan(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        for name in columns:
            digest = 0
            for chunk in self._rows[name].chunks:
                for buffer in filter(None, chunk.buffers()):
                    digest = zlib.crc32(buffer, digest)
            if self._digests.setdefault(name, digest) != digest:
                raise changed(self.name)
        chosen, step = self._rows.select(columns), rows_per_part(columns)
        return (chosen.slice(start, step) for start in range(0, len(chosen), step))


def pandas_index(schema: pa.Schema) -> list[str]:
    """The columns in which pandas saved a frame's index."""
    saved = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in saved if isinstance(name, str)]


def odd_cell(values: Sequence[Any], expected: pa.DataType | None = None) -> tuple[int, str]:
    """The position of the first cell that is unlike most others, and what is wrong with it."""
    kinds = [_kind(value) for value in values]
    usual = Counter(filter(None, kinds)).most_common(1)[0][0]
    if expected is not None and expected in (pa.int64(), pa.float64(), pa.string()):
        usual = "text" if expected == pa.string() else "number"
    for row, kind in enumerate(kinds):
        if kind not in (None, usual):
            return row, f"holds {values[row]!r} among {usual} values"
    return kinds.index(usual), f"holds {usual} values that fit no column type"


def _kind(value: Any) -> str | None:
    if value is None or (isinstance(value, float) and np.isnan(value)):
        return None
    if isinstance(value, int | float | np.number) and not isinstance(value, bool):
        return "number"
    return "text" if isinstance(value, str) else type(value).__name__


def _from_columns(frame: Any, problems: dict[str, str], mixed: dict[str, str]) -> pa.Table:
    names: list[str] = []
    arrays: list[Any] = []
    for key, values in frame.items():
        name = str(key)
        # Starting to iterate over a categorical Series would decode all of it.
        has_cells = hasattr(values, "iloc") or np.iterable(values)
        if isinstance(values, str | bytes | Mapping) or not has_cells:
            raise TypeError(f"Column {name!r} must be an array of cells, got {values!r}.")
        try:
            array = _array(values)
        except (pa.ArrowException, OverflowError, TypeError, ValueError):
            cells = list(values)
            row, fault = odd_cell(cells)
            problems[name] = (
                f"{_NAME}: row {row:,}, column {name!r} {fault}. Give the column one type, or "
                "leave it out by listing the features."
            )
            array, kinds = pa.nulls(len(cells)), list(map(_kind, cells))
            if set(kinds) - {None} == {"number", "text"}:
                mixed[name] = cells[kinds.index("text")]
                array = pa.array([kind and str(cell) for cell, kind in zip(cells, kinds)])
        if arrays and len(array) != len(arrays[0]):
            raise ValueError(
                f"Columns must be equally long, but {names[0]!r} has {len(arrays[0]):,} rows "
                f"and {name!r} has {len(array):,}."
            )
        names.append(name)
        arrays.append(array)
    return pa.Table.from_arrays(arrays, names)


def _array(values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if hasattr(values, "sparse"):
        values = values.sparse.to_dense()
    elif not isinstance(values, list | tuple | np.ndarray) and not hasattr(values, "iloc"):
        values = np.asarray(values)
    elif isinstance(values, list | tuple) and values and np.ndim(values[0]):
        with contextlib.suppress(ValueError):  # rows of different lengths
            values = np.asarray(values)
    if isinstance(getattr(values, "dtype", None), np.dtype) and not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    if getattr(values, "ndim", 1) > 1:
        width = int(np.prod(values.shape[1:]))
        return pa.FixedSizeListArray.from_arrays(pa.array(np.ravel(values)), width)
    # NaN marks an empty cell in pandas, but looking for it among floats would only cost a pass.
    dtype = getattr(values, "dtype", None)
    return pa.array(values, from_pandas=not (isinstance(dtype, np.dtype) and dtype.kind == "f"))
