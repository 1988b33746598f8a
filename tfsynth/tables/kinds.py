"""Tells tables from other things, and opens each kind."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tfsynth import storage
from tfsynth.columns.leaves import is_frame, is_frame_of, is_hugging_face
from tfsynth.extras import require
from tfsynth.formats import registry
from tfsynth.tables.descriptions import CSV, SQL, Spark, TextLines, Workbook, is_stored
from tfsynth.tables.file_kinds import kind_of
from tfsynth.tables.paths import File, find_files, kind_by_suffix, require_one_split, table_paths

if TYPE_CHECKING:
    from tfsynth.tables.backends.base import Table

_DATABASES = ("sqlite", "postgres", "mysql", "mariadb", "mssql", "duckdb")


def is_table(thing: object) -> bool:
    """Whether ``thing`` is a frame, a dict of arrays, or names the rows of files or a database.

    A path counts by its suffix or else by its content.

    Args:
        thing: Any object or path.

    Returns:
        True if `Sample` would take it as its table.

    Example:
        >>> is_table("cars.CSV"), is_table({"x": [1, 2]}), is_table({"x": {"type": "int32"}})
        (True, True, False)
    """
    if isinstance(thing, CSV | Workbook | TextLines | SQL | Spark):
        return True
    if isinstance(thing, Mapping):
        return bool(thing) and all(map(_is_column, thing.values()))
    if not isinstance(thing, str | os.PathLike):
        return is_frame(thing) or is_frame_of("pyspark", thing) or _is_sized_dataset(thing)
    path = storage.as_text(thing)
    if kind_by_suffix(path) or registry.by_name(path):
        return kind_by_suffix(path) is not None
    if storage.is_local(path) and os.path.exists(path) and not os.path.isdir(path):
        return os.path.isfile(path) and _holds_a_table(path)
    if storage.is_folder(path) and any(map(registry.by_name, storage.list_folder(path))):
        return False
    first = next(table_paths(path), None)
    return first is not None and (bool(kind_by_suffix(first)) or _holds_a_table(first))


def open_table(
    thing: Any,
    *,
    keep: int = 0,
    limit: int | None = None,
    text_columns: Sequence[str] = (),
    exact: bool = False,
) -> "Table":
    """Row access. With ``limit``, only so many rows will be asked for.

    A kind that has to read its rows to open them may ``keep`` so many bytes for the first scan.
    One that has to guess types takes the ``text_columns`` for text, if it has them. With ``exact``,
    a column that no type of numbers holds exactly is text.
    """
    require("pyarrow", "tables", "Reading a table")
    from tfsynth.tables.backends.base import Table

    if isinstance(thing, Table):
        return thing
    if isinstance(thing, Spark) or is_frame_of("pyspark", thing):
        from tfsynth.tables.backends.spark import SparkTable

        return SparkTable(thing if isinstance(thing, Spark) else Spark(thing), limit, exact)
    if isinstance(thing, SQL):
        return _open_database(thing, exact)
    if is_stored(thing):
        return _open_files(thing, keep, limit, text_columns, exact)
    if isinstance(thing, Mapping) or is_frame(thing):
        from tfsynth.tables.backends.frames import FrameTable

        return FrameTable(thing)
    if _is_sized_dataset(thing):
        from tfsynth.tables.backends.hugging_face import HuggingFaceTable

        return HuggingFaceTable(thing)
    raise TypeError(
        "table must be a pandas, Polars or Spark frame, an Arrow table, a dict of arrays such as "
        "{'x': x, 'y': y}, the path of a table's files, or a tfsynth.SQL; got "
        f"{type(thing).__name__}."
    )


def reopened(snapshot: Mapping[str, Any], keep: int) -> "Table":
    """The table that ``Table.snapshot`` described."""
    thing, texts = snapshot["table"], snapshot.get("text_columns", ())
    if "files" in snapshot:
        files = [File(**each) for each in snapshot["files"]]
        for file in files:
            file.check()
        table = _open_files(thing, keep, None, texts, False, files)
    else:
        table = open_table(thing)
    vars(table).update(snapshot.get("state", {}))
    return table


def _open_database(sql: SQL, exact: bool) -> "Table":
    sqlalchemy = require("sqlalchemy", "sql", "Reading from a database")
    from tfsynth.tables.backends.database import Database
    from tfsynth.tables.backends.postgres import PostgresTable
    from tfsynth.tables.backends.query import QueryTable
    from tfsynth.tables.backends.sql import SqlTable, is_query

    database = Database(sql.url)
    if database.kind == "postgresql":
        return PostgresTable(database, sql, exact)
    if sql.key is None and database.kind not in ("sqlite", "duckdb"):
        with database.connect() as connection:
            if is_query(sql.table_or_query, sqlalchemy.inspect(connection)):
                return QueryTable(database, sql, exact)
    return SqlTable(database, sql, exact)


def _open_files(
    thing: Any,
    keep: int,
    limit: int | None,
    text_columns: Sequence[str],
    exact: bool,
    files: Sequence[File] = (),
) -> "Table":
    path = storage.as_text(thing if isinstance(thing, str | os.PathLike) else thing.path)
    if path.startswith(_DATABASES) and "://" in path:
        raise ValueError("That URL is a database. Pass tfsynth.SQL(url, table_or_query).")
    others: list[str] = []
    if not files:
        require_one_split(path, files := find_files(path, others))
    table = _table_of(thing, files, keep, limit, text_columns, exact)
    _refuse_rows_left_out(table, files, others)
    return table


def _refuse_rows_left_out(table: "Table", files: Sequence[File], others: list[str]) -> None:
    """A table of another kind may describe these files or repeat one, but must not add rows."""
    stems = {storage.split(file.path)[1].partition(".")[0] for file in files}
    for other in others:
        if storage.split(other)[1].partition(".")[0] in stems:
            continue
        try:
            names = open_table(other, limit=1).schema.names
        except ValueError:
            continue
        if set(names) == set(table.schema.names):
            raise ValueError(
                f"{storage.redacted(other)} has the columns of {files[0].name}, but is another "
                "kind of file. Convert them to one kind, or name those of one with a glob."
            )


def _table_of(
    thing: Any,
    files: Sequence[File],
    keep: int,
    limit: int | None,
    text_columns: Sequence[str],
    exact: bool,
) -> "Table":
    from tfsynth.tables.backends.csv.table import CsvTable
    from tfsynth.tables.backends.json_lines import JsonLinesTable
    from tfsynth.tables.backends.parquet import ParquetTable
    from tfsynth.tables.backends.sequential import ArrowTable, LinesTable
    from tfsynth.tables.backends.workbook import WorkbookTable

    is_path = isinstance(thing, str | os.PathLike)
    path = storage.as_text(thing if is_path else thing.path)
    name = storage.redacted(path)
    if isinstance(thing, TextLines):
        return LinesTable(name, files, limit, thing)
    kind, *others = dict.fromkeys(kind_of(file, isinstance(thing, CSV)) for file in files)
    if others:
        raise ValueError(
            f"{name} holds both {kind} and {others[0]} files. Name those of one kind with a glob."
        )
    if not is_path and kind != (given := "CSV" if isinstance(thing, CSV) else "workbook"):
        raise ValueError(f"{name} is a {kind} file, so it takes no {given} options. Pass the path.")
    if kind == "CSV":
        options = CSV(path) if is_path else thing
        return CsvTable(name, files, options, keep, limit, text_columns, exact)
    if kind == "workbook":
        return WorkbookTable(name, files, Workbook(path) if is_path else thing, exact)
    if kind == "Parquet":
        return ParquetTable(name, files, exact)
    if kind == "Arrow":
        return ArrowTable(name, files, limit)
    return JsonLinesTable(name, files, limit, keeps=exact)


def _holds_a_table(path: str) -> bool:
    try:
        kind_of(File(path, path, "", storage.stamp(path)))
    except (ValueError, ModuleNotFoundError):  # Without the extra, only record files can be read.
        return False
    return True


def _is_sized_dataset(thing: object) -> bool:
    return is_hugging_face(thing) and hasattr(thing, "__len__")


def _is_column(values: Any) -> bool:
    if isinstance(values, list | tuple):
        return True
    return hasattr(values, "__array__") and len(getattr(values, "shape", (0,))) > 0
