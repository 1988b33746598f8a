"""A bounded sample of record files or of a table."""

import dataclasses
from typing import Any

import numpy as np

from tfsynth.errors import warn
from tfsynth.files import preview
from tfsynth.mock.likeness import Likeness
from tfsynth.mock.observed import Observed
from tfsynth.mock.records import describe_records
from tfsynth.mock.streams import sample_bytes
from tfsynth.schema.structure import name_parts
from tfsynth.tables import preview_table

_GLANCE = 16


def files_likeness(path: Any, records: int, dialect: str | None) -> Likeness:
    """Describes the first ``records`` records, or fewer if they are large."""
    wanted = min(records, _GLANCE)
    files, layout, columns = _read_columns(path, wanted, dialect)
    if not any(len(column.counts) for column in columns.values()):
        raise ValueError(f"{path} holds no records, or none with a field, to imitate.")
    held = sum(column.nbytes for column in columns.values())
    affordable = min(records, sample_bytes(records) * wanted // max(held, 1))
    if affordable > wanted:
        files, layout, columns = _read_columns(path, affordable, dialect)
    # An Example does not tell text from bytes, but the readers of MindRecord do.
    schema = describe_records(columns, keep_types=files.format == "mindrecord")
    return Likeness(schema, layout, files.payload)


def table_likeness(table: Any, records: int) -> Likeness:
    """Describes each column from the first ``records`` rows."""
    rows = preview_table(table, records, codes_as_text=True).flatten()
    if not rows.num_rows:
        raise ValueError("The table has no rows to imitate.")
    columns = {}
    for name, cells in zip(rows.column_names, rows.columns):
        column = _column_of_cells(cells.combine_chunks())
        if column is None or name in columns:
            why = f"the type {cells.type}" if column is None else "the name of an earlier one"
            warn(f"The column {name!r} is left out: it has {why}.")
        else:
            columns[name] = column
    return Likeness(describe_records(columns, keep_types=True))


def _read_columns(
    path: Any, records: int, dialect: str | None
) -> tuple[Any, Any, dict[str, Observed]]:
    files, data = preview(path, records=records, dialect=dialect)
    layout, leaves = name_parts(data)
    columns = {name: Observed.of(leaf) for name, leaf in leaves.items()}
    for name in columns.keys() & files.schema.keys():
        if files.schema[name].type == "string":
            columns[name] = dataclasses.replace(columns[name], type="string")
    return files, layout, columns


def _column_of_cells(cells: Any) -> Observed | None:
    import pyarrow as pa
    import pyarrow.compute as pc

    is_list = hasattr(cells, "value_lengths") or pa.types.is_fixed_size_list(cells.type)
    items = cells.flatten() if is_list and not pa.types.is_map(cells.type) else cells
    if pa.types.is_dictionary(items.type):
        items = items.dictionary_decode()
    missing = pc.is_null(items, nan_is_null=True).to_numpy(zero_copy_only=False)
    values = _values_of_cells(items.filter(~missing))
    if values is None:
        return None
    kept = np.concatenate([[0], np.cumsum(~missing)])
    if is_list:
        sizes = pc.list_value_length(cells).fill_null(0).to_numpy()
        kept = kept[np.concatenate([[0], np.cumsum(sizes)])]
    sizes = np.diff(kept)
    if sizes.all() and not np.ptp(sizes):
        column = Observed.of(values.reshape(len(sizes), -1) if is_list else values)
    else:
        flat = Observed.of(values)
        column = Observed(flat.type, (-1,), flat.values, sizes, (sizes,))
    is_string = "string" in str(items.type)
    return dataclasses.replace(column, type="string") if is_string else column


def _values_of_cells(items: Any) -> np.ndarray | None:
    import pyarrow as pa

    kind = items.type
    if pa.types.is_null(kind):
        return np.zeros(0, np.float64)
    if pa.types.is_decimal(kind):
        items = items.cast(pa.float64())
    elif pa.types.is_temporal(kind) and not pa.types.is_interval(kind):
        items = items.view(pa.int32() if kind.bit_width == 32 else pa.int64())
    elif pa.types.is_nested(kind) or pa.types.is_interval(kind):
        return None
    values = items.to_numpy(zero_copy_only=False)
    is_text = "string" in str(kind) or "binary" in str(kind)
    return values if is_text or values.dtype.kind in "biuf" else None
