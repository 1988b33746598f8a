"""A bounded sample of record files or of a table."""

import dataclasses
from typing import Any

from tfsynth.errors import warn
from tfsynth.files import preview
from tfsynth.mock.likeness import Likeness
from tfsynth.mock.records import describe_records
from tfsynth.mock.streams import observed, observed_bytes, observed_leaf, retyped, sample_bytes
from tfsynth.schema import Field
from tfsynth.schema.kinds.observed import Observed
from tfsynth.schema.structure import name_parts
from tfsynth.tables import preview_table

_GLANCE = 16


def files_likeness(path: Any, records: int, dialect: str | None) -> Likeness:
    """Describes the first ``records`` records, or fewer if they are large."""
    wanted = min(records, _GLANCE)
    files, layout, columns = _read_columns(path, wanted, dialect)
    if not any(len(column.counts) for column in columns.values()):
        raise ValueError(f"{path} holds no records, or none with a field, to imitate.")
    held = sum(observed_bytes(column) for column in columns.values())
    affordable = min(records, sample_bytes(records) * wanted // max(held, 1))
    if affordable > wanted:
        files, layout, columns = _read_columns(path, affordable, dialect)
    # An Example does not tell text from bytes, but the readers of MindRecord do.
    if files.format != "mindrecord":
        columns = {name: retyped(column) for name, column in columns.items()}
    return Likeness(describe_records(columns), layout, files.payload)


def table_likeness(table: Any, records: int) -> Likeness:
    """Describes each column from the first ``records`` rows."""
    rows = preview_table(table, records, codes_as_text=True).flatten()
    if not rows.num_rows:
        raise ValueError("The table has no rows to imitate.")
    columns = {}
    for name, cells in zip(rows.column_names, rows.columns):
        column = _column_of_cells(name, cells)
        if column is None or name in columns:
            why = f"the type {cells.type}" if column is None else "the name of an earlier one"
            warn(f"The column {name!r} is left out: it has {why}.")
        else:
            columns[name] = column
    return Likeness(describe_records(columns))


def _read_columns(
    path: Any, records: int, dialect: str | None
) -> tuple[Any, Any, dict[str, Observed]]:
    files, data = preview(path, records=records, dialect=dialect)
    layout, leaves = name_parts(data)
    columns = {name: observed_leaf(name, leaf) for name, leaf in leaves.items()}
    for name in columns.keys() & files.schema.keys():
        if files.schema[name].type == "string":
            columns[name] = dataclasses.replace(columns[name], type="string")
    return files, layout, columns


def _column_of_cells(name: str, cells: Any) -> Observed | None:
    import pyarrow as pa
    import pyarrow.compute as pc

    from tfsynth.columns.arrow import field_of

    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), None, cells)
    try:
        stored = field_of(name, cells, Field("float64"))
    except (TypeError, ValueError):
        return None
    return observed(stored.field.type, stored.column(cells))
