"""A sample of a table. No message here quotes a cell, since a mock is made to be shared."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfsynth.columns.arrow import ArrowField, Survey
from tfsynth.columns.block import bounds
from tfsynth.columns.leaves import is_frame_of
from tfsynth.errors import warn
from tfsynth.files.reader.spread import spread
from tfsynth.mock.sample import Sample, fitting, observed
from tfsynth.schema import Field
from tfsynth.schema.kinds.observed import Observed
from tfsynth.tables.backends.base import Table, join
from tfsynth.tables.descriptions import Spark
from tfsynth.tables.kinds import open_table

_MOST_GROUPS = 64
_KEPT_BYTES = 64 << 20
_DECIMALS = Field("float64")


def table_sample(thing: Any, records: int) -> Sample:
    """Rows from all over the table, or the first ones of a Spark frame, which cannot seek."""
    is_spark = isinstance(thing, Spark) or is_frame_of("pyspark", thing)
    table = open_table(thing, keep=_KEPT_BYTES, limit=records if is_spark else None, exact=True)
    if not len(table):
        raise ValueError("The table has no rows to imitate.")
    names = table.data_columns()
    for name in names:
        if name in table.problems:
            raise ValueError(
                f"The column {name!r} cannot be read as one type. Leave it out or mend it; "
                "tfsynth.to_table(table) shows the cell at fault."
            )
        if name in table.doubts:
            warn(
                f"The column {name!r} mixes numbers and words, so it counts as text. If the words "
                "stand for no value, list them in tfsynth.CSV(path, missing_values=[...])."
            )
    rows = _thinned(table.take(_rows(table, records), names), records)
    columns = {}
    for field, cells in zip(rows.schema, rows.columns):
        try:
            columns[field.name] = _observed(field, cells)
        except (TypeError, ValueError):
            warn(f"The column {field.name!r} is left out: no record can hold its {field.type}.")
    return Sample(columns, total=len(table))


def _rows(table: Table, records: int) -> np.ndarray:
    """Rows in so few of the groups that are read as a whole that any table takes the same time."""
    if len(table.group_sizes) <= _MOST_GROUPS:
        return spread(len(table), records)
    sizes = np.array(table.group_sizes)
    starts = bounds(sizes)
    count = max(_MOST_GROUPS, 16 * records * len(sizes) // len(table))
    groups = np.unique(starts.searchsorted(spread(len(table), count), "right") - 1)
    edges = bounds(sizes[groups])
    places = spread(int(edges[-1]), records)
    which = edges.searchsorted(places, "right") - 1
    return starts[groups[which]] + places - edges[which]


def _thinned(parts: Iterable[pa.Table], records: int) -> pa.Table:
    """The rows, or every second or fourth of them and so on if they are large."""
    kept: list[pa.Table] = []
    step, seen, count, nbytes = 1, 0, 0, 0
    for part in parts:
        kept.append(part if step == 1 else part.take(np.arange(-seen % step, len(part), step)))
        seen, count, nbytes = seen + len(part), count + len(kept[-1]), nbytes + kept[-1].nbytes
        while count > fitting(records, nbytes / count, 0):
            kept = [join(kept).take(np.arange(0, count, 2))]
            step, count, nbytes = 2 * step, len(kept[0]), kept[0].nbytes
    return join(kept)


def _observed(field: pa.Field, cells: pa.ChunkedArray) -> Observed:
    if pa.types.is_floating(cells.type):  # In a table, NaN is an empty cell.
        cells = pc.if_else(np.isnan(cells.to_numpy()), None, cells)
    survey = Survey()
    survey.see(cells)
    stored = ArrowField(field, survey, _DECIMALS)
    return observed(stored.field, stored.column(cells))
