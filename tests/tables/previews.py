"""A table's cells before a Sample encodes them."""

from tfsynth.tables.kinds import open_table


def preview_table(table, rows):
    """The first rows as an Arrow table, without a saved row index."""
    opened = open_table(table, keep=64 << 20, limit=rows)
    columns = opened.data_columns()
    opened.require_readable(columns)
    return opened.head(rows).select(columns)
