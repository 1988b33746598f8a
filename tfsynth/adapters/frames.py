"""A pandas, Polars or Arrow table, with one field for each column."""

import contextlib
import datetime
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from tfsynth.adapters.arrays import ArrayAdapter
from tfsynth.adapters.blocks import Blocks, IndexedBlocks, block_records
from tfsynth.adapters.declared import Declare, picked
from tfsynth.columns.arrow import ArrowField
from tfsynth.columns.block import Block, Column, objects
from tfsynth.columns.casting import converted
from tfsynth.columns.field import StoredField
from tfsynth.columns.leaves import is_frame_of
from tfsynth.columns.values import values_of
from tfsynth.formats.layout import Layout
from tfsynth.schema import Field

Cut = Callable[[int, int], Column]


class FrameAdapter(ArrayAdapter):
    """Gives a sink each column in its own type, and leaves a null out of its record."""

    def blocks(self, declare: Declare | None = None) -> Blocks:
        frame = self.data
        if is_frame_of("pyarrow", frame):
            columns = list(zip(frame.schema.names, frame.columns))
        elif is_frame_of("polars", frame):
            columns = list(zip(frame.columns, frame.get_columns()))
        else:
            columns = [(str(name), cells) for name, cells in frame.items()]
        structure, declared = picked((name for name, _ in columns), declare)
        fields, cuts, size = {}, {}, 0
        for name, cells in columns:
            if name in declared:
                fields[name], cuts[name], taken = _stored(name, cells, declared[name])
                size += taken

        def fetch(start: int, stop: int) -> Block:
            return {name: cut(start, stop) for name, cut in cuts.items()}

        step = block_records(size / max(len(frame), 1))
        blocks = IndexedBlocks(Layout(structure, fields), len(frame), fetch, step)
        blocks.incidental_floats = True
        return blocks


def _stored(name: str, cells: Any, declared: Field | None) -> tuple[StoredField, Cut, int]:
    """A column's field, a function that gives some of its rows, and about how many bytes it has."""
    if hasattr(type(cells), "to_arrow"):
        cells = _from_polars(name, cells)
    array = cells if isinstance(cells, pa.Array | pa.ChunkedArray) else _as_arrow(name, cells)
    if array is None:
        if cells.dtype == object:
            items = (None if gap else cell for cell, gap in zip(cells, cells.isna()))
            cells = objects(list(items))
        values = values_of(name, cells)
        column = converted(name, values, values.field, 0, guessed=True)
        return values.field, column.cut, column.nbytes
    stored = ArrowField(pa.field(name, array.type), None, declared)
    stored.survey(array)
    return stored.field, functools.partial(_cut, stored, array), array.get_total_buffer_size()


def _cut(stored: ArrowField, cells: Any, start: int, stop: int) -> Column:
    return stored.column(cells[start:stop])


def _from_polars(name: str, series: Any) -> pa.ChunkedArray:
    if not series.dtype.is_object():  # of which Arrow would get the addresses
        with contextlib.suppress(pa.ArrowException):
            return series.to_frame().to_arrow().column(0)
    raise TypeError(
        f"Column {name!r} is {series.dtype}, which a record cannot hold. Cast it to another type, "
        "or pick the other columns with schema=."
    )


def _as_arrow(name: str, series: Any) -> pa.Array | pa.ChunkedArray | None:
    """None for what only NumPy holds, such as complex numbers or a matrix in each cell."""
    if hasattr(series, "sparse"):
        series = series.sparse.to_dense()
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biufcS":
        return None  # in which NaN is a value
    if hasattr(series, "cat") and dtype.categories.dtype.name.startswith(("interval", "period")):
        series = series.cat.rename_categories(str)
    try:
        if dtype.name != "object":
            return pa.array(series)
        # NaN marks an empty cell, but within a list it is a value.
        array = pa.array(series.to_numpy(), mask=series.isna().to_numpy(), from_pandas=False)
    except (pa.ArrowException, OverflowError, TypeError, ValueError):
        return None
    if _was_coerced(series, array.type):
        raise TypeError(f"Column {name!r} mixes kinds of dates or times. Give it one type.")
    return array


def _was_coerced(series: Any, kind: pa.DataType) -> bool:
    """Whether Arrow dropped the time or the zone of some cells, to make them like the first."""
    if pa.types.is_date(kind):
        return any(isinstance(cell, datetime.datetime) for cell in series.dropna())
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        zoned = {getattr(cell, "tzinfo", None) is not None for cell in series.dropna()}
        return len(zoned) > 1 or (True in zoned and pa.types.is_time(kind))
    return False
