"""The SQLite file beside each shard, in which MindSpore looks up its rows."""

import contextlib
import errno
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfsynth.errors import CorruptRecordError
from tfsynth.formats.buffers import common
from tfsynth.formats.mindrecord.header import Header

_PLACES = (
    *("PAGE_ID_RAW", "PAGE_OFFSET_RAW", "PAGE_OFFSET_RAW_END", "ROW_GROUP_ID"),
    *("PAGE_ID_BLOB", "PAGE_OFFSET_BLOB", "PAGE_OFFSET_BLOB_END"),
)
_COUNTER_ROWS = 1024
_SQL_TYPES = {"i": "INTEGER", "f": "REAL", "s": "TEXT"}


@contextlib.contextmanager
def create(path: str, header: Header) -> Iterator[sqlite3.Connection]:
    """An empty index in an open transaction. Field names are letters, digits and ``_`` by now."""
    columns = ["ROW_ID INTEGER PRIMARY KEY", *(f"{name} INT NOT NULL" for name in _PLACES)]
    for number, name in enumerate(header.index_fields):
        type = _SQL_TYPES[header.entries.schema[name]["type"][0]]
        columns += [f"INC_{number} INT", f'"{name}_0" {type}']
    try:
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
            # The file is private until it is whole, and is synced then.
            database.executescript(
                "PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; PRAGMA temp_store=MEMORY; BEGIN"
            )
            database.execute(f"CREATE TABLE INDEXES({', '.join(columns)})")
            database.execute("CREATE TABLE SHARD_NAME(NAME TEXT NOT NULL)")
            name = header.shard_names[header.shard_number]
            database.execute("INSERT INTO SHARD_NAME VALUES (?)", [name])
            database.execute("CREATE TEMP TABLE counter(n INTEGER PRIMARY KEY)")
            database.executemany("INSERT INTO counter VALUES (?)", zip(range(_COUNTER_ROWS)))
            yield database
            database.execute("COMMIT")
    except sqlite3.OperationalError as error:
        code = errno.ENOSPC if error.sqlite_errorcode == sqlite3.SQLITE_FULL else errno.EIO
        raise OSError(code, f"Writing the index failed: {error}", path) from error


def insert(database: sqlite3.Connection, places: Sequence[Any], indexed: Sequence[Any]) -> None:
    """Add rows. A column is an array or a list, or one number for all of them."""
    count = len(places[0])
    steps = [common(np.diff(column)) if np.ndim(column) else 0 for column in places]
    if not indexed and None not in steps:
        # Equal rows lie at equal steps, and SQLite counts far faster than Python binds.
        terms = [f"{np.ravel(column)[0]} + n * {step}" for column, step in zip(places, steps)]
        for first in range(0, count, _COUNTER_ROWS):
            database.execute(
                f"INSERT INTO INDEXES SELECT {', '.join(terms)} "
                "FROM (SELECT n + ? AS n FROM counter WHERE n < ?)",
                [first, count - first],
            )
        return
    columns = [np.broadcast_to(column, count).tolist() for column in places]
    marks = ["?"] * len(places) + ["0, ?"] * len(indexed)
    database.executemany(
        f"INSERT INTO INDEXES VALUES ({', '.join(marks)})", zip(*columns, *indexed)
    )


def check(local: str, shown: str, header: Header) -> None:
    """Raise unless the index places the row groups where the header does."""
    expected = [
        (len(g.rows), g.rows.start, g.blob_page, g.blob_bytes, g.raw_page, g.raw_stop - g.raw_start)
        for g in header.groups
        if g.rows
    ]
    query = (
        "SELECT count(*), min(ROW_ID), PAGE_ID_BLOB, sum(PAGE_OFFSET_BLOB_END - PAGE_OFFSET_BLOB), "
        "PAGE_ID_RAW, sum(PAGE_OFFSET_RAW_END - PAGE_OFFSET_RAW) FROM INDEXES "
        "GROUP BY PAGE_ID_BLOB, PAGE_ID_RAW ORDER BY 2"
    )
    try:
        uri = f"{Path(local).resolve().as_uri()}?immutable=1"
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as database:
            matches = database.execute(query).fetchall() == expected
    except (sqlite3.Error, UnicodeDecodeError) as error:
        raise CorruptRecordError(f"is damaged ({error}).", shown) from None
    if not matches:
        raise CorruptRecordError("does not list the rows that its data file holds.", shown)
