"""Between Arrow and pandas, Polars, NumPy and Python's own values."""

import contextlib
import datetime
import itertools
import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tfsynth.columns.arrow import Cells, struct_parts
from tfsynth.columns.block import bounds, objects
from tfsynth.columns.leaves import MOST_LEVELS, Misfit, is_frame_of, own_columns, too_deep

_TIMES = (datetime.datetime, datetime.date, datetime.time, datetime.timedelta)


def arrow_columns(frame: Any) -> list[tuple[str, Any]]:
    """The columns of a frame or a dict by name, as Arrow's, with each struct taken apart.

    One that Arrow cannot hold exactly, such as complex numbers or text among numbers, stays as is.
    """
    if is_frame_of("polars", frame) and hasattr(type(frame), "collect"):
        frame = frame.collect()
    columns = []
    for name, given in own_columns(frame):
        cells = as_arrow(str(name), given)
        columns += [(str(name), given)] if cells is None else struct_parts(str(name), cells)
    return columns


def as_arrow(name: str, cells: Any, nan_is_null: bool = True) -> Cells | None:
    """One column of any library, or None if Arrow has no type that holds it exactly.

    NaN is a value among NumPy's floats and within a list. Among objects, ``nan_is_null`` says.
    """
    if isinstance(cells, Cells):
        return cells
    if hasattr(type(cells), "to_arrow"):
        return _from_polars(name, cells)
    with contextlib.suppress(pa.ArrowException, OverflowError, UnicodeError, Misfit):
        if hasattr(cells, "sparse"):
            cells = cells.sparse.to_dense()
        if hasattr(cells, "isna") and not isinstance(cells.dtype, np.dtype):
            return _from_pandas(cells)
        array = objects(cells) if isinstance(cells, list | tuple) else np.asarray(cells)
        if array.dtype == object and array.ndim == 1:
            array = np.where(_gaps(array), objects([None]), array) if nan_is_null else array
            return _from_objects(name, array.tolist(), 0)
        return _from_array(name, array, 0)
    return None


def to_pandas(table: pa.Table) -> Any:
    """A pandas frame. Integers beside a null get a nullable type, since floats would round."""
    import pandas as pd

    frame = table.to_pandas(ignore_metadata=True)
    for at, cells in enumerate(table.columns):
        if pa.types.is_integer(cells.type) and cells.null_count:
            gaps = cells.is_null().to_numpy()
            frame.isetitem(at, pd.arrays.IntegerArray(np.array(cells.fill_null(0)), gaps))
    return frame


def _from_polars(name: str, series: Any) -> pa.ChunkedArray:
    if not series.dtype.is_object():  # of which Arrow would get the addresses
        with contextlib.suppress(pa.ArrowException):
            return series.to_frame().to_arrow().column(0)
    raise TypeError(
        f"Column {name!r} is {series.dtype}, which a record cannot hold. Cast it to another type, "
        "or pick the other columns with schema=."
    )


def _from_pandas(series: Any) -> Cells:
    kind = getattr(series.dtype, "categories", series).dtype.name
    if hasattr(series, "cat") and kind.startswith(("interval", "period")):
        series = series.cat.rename_categories(str)
    return pa.array(series)


def _gaps(cells: np.ndarray) -> np.ndarray:
    if pandas := sys.modules.get("pandas"):  # which has NA and NaT too
        return pandas.isna(cells)
    return np.array([isinstance(cell, float | np.floating) and math.isnan(cell) for cell in cells])


def _from_array(name: str, array: np.ndarray, level: int) -> pa.Array:
    flat = array.reshape(-1)
    if flat.dtype.kind in "OSUT":  # Arrow would cut fixed-width text at a zero byte.
        cells = _from_objects(name, flat.tolist(), level)
    else:
        flat = flat.astype(flat.dtype.newbyteorder("="), copy=False)
        cells = pa.array(flat, from_pandas=flat.dtype.kind in "mM")
    for size in reversed(array.shape[1:]):
        if not size:
            raise Misfit
        cells = pa.FixedSizeListArray.from_arrays(cells, size)
    return cells


def _from_objects(name: str, items: list[Any], level: int) -> pa.Array:
    """Arrow's inference has no limit of depth, and forces cells into the first one's type."""
    if level > MOST_LEVELS:
        raise too_deep(name)
    kinds = set(map(type, items)) - {type(None)}
    if not any(issubclass(kind, (list, tuple, np.ndarray, Mapping, *_TIMES)) for kind in kinds):
        return _from_scalars(items, kinds)
    present = [item for item in items if item is not None]
    if any(issubclass(kind, _TIMES) for kind in kinds):
        return pa.array(items, _time_type(present))
    mask = pa.array([item is None for item in items]) if len(present) < len(items) else None
    if all(issubclass(kind, Mapping) for kind in kinds):
        keys = list(dict.fromkeys(itertools.chain.from_iterable(present)))
        parts = [
            _from_objects(name, [(i or {}).get(key) for i in items], level + 1) for key in keys
        ]
        if not keys:
            return pa.array(items, pa.struct([]))
        return pa.StructArray.from_arrays(parts, list(map(str, keys)), mask=mask)
    if not all(isinstance(row, list | tuple) or getattr(row, "ndim", 0) for row in present):
        raise Misfit
    offsets = bounds(np.array([0 if row is None else len(row) for row in items]))
    return pa.LargeListArray.from_arrays(offsets, _from_rows(name, present, level + 1), mask=mask)


def _from_scalars(items: list[Any], kinds: set[type]) -> pa.Array:
    if bool in kinds and float in kinds:
        raise Misfit
    is_unsigned = kinds == {int} and max(filter(None, items), default=0) >= 1 << 63
    return pa.array(items, pa.uint64() if is_unsigned else None)


def _from_rows(name: str, rows: list[Any], level: int) -> pa.Array:
    """The items of all the rows."""
    rows = [row for row in rows if len(row)] or rows
    arrays = all(isinstance(row, np.ndarray) for row in rows)
    if arrays and len({(row.dtype, row.shape[1:]) for row in rows}) == 1:
        return _from_array(name, np.concatenate(rows), level)
    return _from_objects(name, list(itertools.chain.from_iterable(rows)), level)


def _time_type(cells: list[Any]) -> pa.DataType:
    """The type of dates, times or durations, which keeps the nanoseconds that pandas has."""
    kinds = {
        (next((kind for kind in _TIMES if isinstance(cell, kind)), None), _is_zoned(cell))
        for cell in cells
    }
    if len(kinds) > 1 or (datetime.time, True) in kinds:
        raise Misfit
    kind = pa.infer_type(cells[:1])
    if not any(getattr(cell, "nanosecond", getattr(cell, "nanoseconds", 0)) for cell in cells):
        return kind
    return pa.timestamp("ns", kind.tz) if pa.types.is_timestamp(kind) else pa.duration("ns")


def _is_zoned(cell: Any) -> bool:
    return getattr(cell, "tzinfo", None) is not None
