"""The formats that ``convert`` writes: those of the sinks, and those of tables."""

import os
from typing import Any

from tfsynth import arguments, storage
from tfsynth.files.writer import sinks
from tfsynth.formats import registry
from tfsynth.tables.paths import kind_by_suffix

#: The name of each as ``format=``, and as a kind of table.
TABLE_FORMATS = {"parquet": "Parquet", "csv": "CSV", "jsonl": "JSON Lines", "arrow": "Arrow"}
_TABLE_OPTIONS = ("schema", "names", "floats", "overwrite", "progress")


def format_for(path: Any, format: str | None) -> str:
    """The format that was asked for, or else the one that the path's suffix shows."""
    if format is not None:
        return arguments.one_of([*registry.FORMATS, *TABLE_FORMATS], format=format)
    is_path = isinstance(path, str | os.PathLike)
    kind = kind_by_suffix(storage.as_text(path)) if is_path else None
    for name, its_kind in TABLE_FORMATS.items():
        if kind == its_kind:
            return name
    try:
        return sinks.format_for(path, None)
    except ValueError as error:
        suffixes = ", ".join(f".{name}" for name in TABLE_FORMATS)
        raise ValueError(f"{error} For a table, end it with one of {suffixes}.") from None


def options_of(format: str) -> list[str]:
    """The names of the options that go with a format."""
    if format in TABLE_FORMATS:
        return [*_TABLE_OPTIONS, *["formulas"] * (format == "csv")]
    return sinks.options_of(format)
