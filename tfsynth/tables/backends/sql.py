"""Row access for tables, views and queries in a database."""

import dataclasses
import functools
import hashlib
import json
import re
import uuid
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from tfsynth import storage
from tfsynth.arguments import suggestion
from tfsynth.columns.arrow import DECIMAL_TEXT
from tfsynth.tables.backends.base import Table, require_distinct_names, rows_per_part
from tfsynth.tables.backends.database import Database
from tfsynth.tables.backends.frames import odd_cell
from tfsynth.tables.changes import changed
from tfsynth.tables.descriptions import SQL

_QUERY = re.compile(r"\s*(\(|--|/\*|(select|with|values|table)[\s(*])", re.IGNORECASE)
ROWS_FOR_TYPES = 1000
_DUCKDB_KEY = sa.text(
    "SELECT constraint_column_names FROM duckdb_constraints() "
    "WHERE constraint_type = 'PRIMARY KEY' AND database_name = current_database() "
    "AND schema_name = coalesce(:schema, current_schema()) AND lower(table_name) = lower(:name)"
)


class SqlTable(Table):
    """Rows in the order of their key. An integer key lets ``take`` fetch only the rows wanted.

    Each pass ends by comparing a digest of the columns with that of the first pass, unless nothing
    has been written to the database in between.
    """

    _keeps_snapshot = False  # for the length of a pass
    _row_bytes = 0.0  # of text and bytes, on average
    _exact = False  # whether decimals come as their text, rather than as floats

    def __init__(self, database: Database, sql: SQL, exact: bool = False) -> None:
        self._database, self._sql, self._exact = database, sql, exact
        self._digests: dict[tuple[str, ...], tuple[Any, Any]] = {}
        self._keys: np.ndarray | range | None = None
        storage.retried(self._describe)

    def __len__(self) -> int:
        return self._count

    def scan(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        length, digest = len(self), hashlib.blake2b()
        with self._database.connect() as connection:
            version = self._version(connection)
            for part in self._exactly(length, self._all_parts(connection, columns)):
                self._note(digest, part)
                yield part
            self._compare(connection, columns, version, digest)

    def take(self, rows: np.ndarray, columns: Sequence[str]) -> Iterator[pa.Table]:
        if not self._has_integer_key:
            yield from super().take(rows, columns)
            return
        with self._database.connect() as connection:
            if not self._keeps_snapshot and tuple(columns) not in self._digests:
                self._compare(connection, columns, self._version(connection))
            known, step = self._all_keys(connection), self._keys_per_query(columns)
            for first in range(0, len(rows), step):
                some = rows[first : first + step]
                keys = some + known.start if isinstance(known, range) else known[some]
                query = self._ordered(columns).where(self._among(keys.tolist()))
                yield from self._exactly(len(some), self._parts(connection, query, columns, some))
            self._compare(connection, columns, self._version(connection))

    def head(self, count: int) -> pa.Table:
        names = self.schema.names
        with self._database.connect() as connection:
            found = connection.execute(self._ordered(names).limit(count)).all()
        return self._arrow(found, names, range(count)) if found else self.schema.empty_table()

    def version(self, columns: Sequence[str]) -> str:
        with self._database.connect() as connection:
            version = self._version(connection)
            if self._database.is_file and version:
                return str(version)
            self._compare(connection, columns, version)
        return str(self._digests[tuple(columns)][1])

    def snapshot(self) -> dict[str, Any]:
        sql = dataclasses.replace(self._sql, url=self._database.absolute_url)
        return {"table": sql, "state": {"_count": len(self), "_digests": dict(self._digests)}}

    def where(self, row: int) -> str:
        if not self._key or self._hidden_key:
            return super().where(row)
        query = self._ordered(self._key).offset(int(row)).limit(1)
        with self._database.connect() as connection:
            values = connection.execute(query).first() or ()
        key = ", ".join(f"{name} = {value!r}" for name, value in zip(self._key, values))
        return f"{super().where(row)} ({key})"

    # What is there.

    def _describe(self) -> None:
        with self._database.connect() as connection:
            primary, hidden = self._locate(connection)
            with connection.execute(self._from(sa.text("*")).limit(0)) as nothing:
                names = list(nothing.keys())
                codes = [about[1] for about in nothing.cursor.description]
            self._codes: dict[str, Any] = dict(zip(names, codes))
            require_distinct_names(self.name, names, "Rename them with AS.")
            for column in self._sql.key or ():
                if column not in names:
                    hint = suggestion(column, names)
                    raise ValueError(f"{self.name} has no column {column!r}.{hint}")
            self._is_stored = bool(primary or hidden)
            self._key = tuple(self._sql.key or primary or [n for n in hidden if n not in names])
            self._hidden_key = not (self._sql.key or primary)
            rows = connection.execute(self._select(names).limit(ROWS_FOR_TYPES)).all()
            sizes = (len(cell) for row in rows for cell in row if isinstance(cell, str | bytes))
            self._row_bytes = sum(sizes) / max(len(rows), 1)
            columns = dict(zip(names, zip(*rows) if rows else [()] * len(names)))
            schema = pa.schema(self._typed(connection, *column) for column in columns.items())
            self._key_is_primary = bool(primary) and set(self._key) == set(primary)
            if self._sql.key and not self._key_is_primary:
                self._require_unique_key(connection)
        self._has_integer_key = self._key == ("rowid",) and self._hidden_key
        if len(self._key) == 1 and not self._hidden_key:
            self._has_integer_key = pa.types.is_signed_integer(schema.field(self._key[0]).type)
        super().__init__(self.name, schema)

    def _locate(self, connection: sa.Connection) -> tuple[list[str], tuple[str, ...]]:
        """Find the table. Gives its primary key, and the system's columns that order its rows."""
        text, inspector = self._sql.table_or_query, sa.inspect(connection)
        self._table: tuple[str | None, str] | None = None
        schema, _, name = text.partition(".")
        if is_query(text, inspector):
            self.name = f"The query on {self._database.name}"
            return [], ()
        if inspector.has_table(text):
            self._table = None, text
        elif _has_schema(inspector, schema) and inspector.has_table(name, schema):
            self._table = schema, name
        else:
            hint = suggestion(text, inspector.get_table_names() + inspector.get_view_names())
            raise ValueError(f"{self._database.name} has no table {text!r}.{hint}")
        self.name = f"The table {text!r} in {self._database.name}"
        schema_name, name = self._table
        views, kind = inspector.get_view_names(schema_name), self._database.kind
        ignores_case = kind in ("sqlite", "duckdb")
        if name in views or (ignores_case and name.lower() in map(str.lower, views)):
            return [], ()
        if kind == "duckdb":  # whose dialect cannot reflect keys
            found = connection.execute(_DUCKDB_KEY, {"schema": schema_name, "name": name})
            return found.scalar() or [], ("rowid",)
        primary = inspector.get_pk_constraint(name, schema_name)["constrained_columns"]
        return primary, ("rowid",) if kind == "sqlite" else ()

    def _typed(self, connection: sa.Connection, name: str, cells: Sequence[Any]) -> pa.Field:
        """A column's type, from its first cells and from later ones where those do not tell."""
        column = column_named(name)
        if len(cells) == ROWS_FOR_TYPES and all(cell in (None, "") for cell in cells):
            later = self._from(column).where(column.is_not(None)).limit(ROWS_FOR_TYPES)
            cells = connection.execute(later).scalars().all()
        field = self._field(name, cells)
        if self._database.kind == "sqlite" and field.type == pa.int64():
            # In SQLite each cell has its own type.
            fraction = self._from(column).where(sa.func.typeof(column) == "real").limit(1)
            if len(cells) == ROWS_FOR_TYPES and connection.execute(fraction).first():
                return field.with_type(pa.float64())
        return field

    def _field(self, name: str, cells: Sequence[Any]) -> pa.Field:
        if self._exact and any(isinstance(cell, Decimal) for cell in cells):
            return pa.field(name, pa.string(), metadata=DECIMAL_TEXT)
        try:
            return pa.field(name, _array(cells, None, self._exact).type)
        except (pa.ArrowException, OverflowError):
            if all(cell is None or (isinstance(cell, int) and 0 <= cell < 2**64) for cell in cells):
                return pa.field(name, pa.uint64())
            # Reading this column will name the cell that does not fit the others.
            numbers = sum(isinstance(cell, int | float) for cell in cells)
            texts = sum(isinstance(cell, str) and cell != "" for cell in cells)
            return pa.field(name, pa.float64() if numbers >= texts and numbers else pa.string())

    def _require_unique_key(self, connection: sa.Connection) -> None:
        key = self._order()
        unfit = sa.or_(sa.func.count() > 1, *(column.is_(None) for column in key))
        query = self._from(*key).group_by(*key).having(unfit).limit(1)
        if found := connection.execute(query).first():
            raise ValueError(
                f"{self.name}: the key must tell all rows apart, but {', '.join(self._key)} = "
                f"{', '.join(map(repr, found))} does not. Name other columns, or more of them."
            )

    @functools.cached_property
    def _count(self) -> int:
        def count() -> int:
            with self._database.connect() as connection:
                return connection.execute(self._from(sa.func.count())).scalar_one()

        return storage.retried(count)

    def _all_keys(self, connection: sa.Connection) -> np.ndarray | range:
        if self._keys is None:
            key = column_named(self._key[0])
            ends = (self._from(end(key)).scalar_subquery() for end in (sa.func.min, sa.func.max))
            low, high = connection.execute(sa.select(*ends)).one()
            if low is None:
                raise changed(self.name)
            if high - low + 1 == len(self):
                self._keys = range(low, high + 1)
            else:
                parts = self._rows(connection, self._from(key).order_by(key))
                self._keys = np.concatenate([np.array([r[0] for r in rows]) for rows in parts])
        if len(self._keys) != len(self):
            raise changed(self.name)
        return self._keys

    # Changes.

    def _version(self, connection: sa.Connection) -> Any:
        """A query or a view can change without any write, through ``random()`` or the time."""
        return self._database.version(connection) if self._is_stored else None

    def _compare(
        self, connection: sa.Connection, columns: Sequence[str], version: Any, digest: Any = None
    ) -> None:
        """Raise if these columns differ from the first pass. A scan brings its own ``digest``."""
        first_version, first = self._digests.get(tuple(columns), (None, None))
        if version is not None and version == first_version:
            return
        count, value = self._digest(connection, columns, digest)
        if count != len(self) or first not in (None, value):
            raise changed(self.name)
        self._digests[tuple(columns)] = version, value

    def _digest(self, connection: sa.Connection, columns: Sequence[str], noted: Any) -> Any:
        """The number of rows and a hash of their cells, for which all of them must be read."""
        if noted is None:
            noted = hashlib.blake2b()
            for part in self._exactly(len(self), self._all_parts(connection, columns)):
                self._note(noted, part)
        return len(self), noted.digest()

    def _note(self, digest: Any, part: pa.Table) -> None:
        for column in part.columns:
            if pa.types.is_primitive(column.type) and not column.null_count:
                digest.update(column.to_numpy().tobytes())
            else:
                digest.update(repr(column.to_pylist()).encode())

    def _exactly(self, count: int, parts: Iterator[pa.Table]) -> Iterator[pa.Table]:
        for part in parts:
            count -= len(part)
            if count < 0:
                break
            yield part
        if count:
            raise changed(self.name)

    # Statements. Names are always quoted, and values are always parameters.

    def _from(self, *columns: Any) -> sa.Select[Any]:
        if self._table is None:
            query = statement(self._sql.table_or_query)
            # The line break ends a comment on the query's last line.
            return sa.select(*columns).select_from(sa.text(f"({query}\n) tfsynth_rows"))
        schema, name = (part and sa.quoted_name(part, True) for part in self._table)
        return sa.select(*columns).select_from(sa.table(name, schema=schema))  # type: ignore[arg-type]

    def _select(self, columns: Sequence[str]) -> sa.Select[Any]:
        return self._from(*map(column_named, columns))

    def _order(self) -> list[Any]:
        return [column_named(name) for name in self._key]

    def _ordered(self, columns: Sequence[str]) -> sa.Select[Any]:
        return self._select(columns).order_by(*self._order())

    def _among(self, keys: list[int]) -> Any:
        return self._order()[0].in_(sa.bindparam("keys", keys, expanding=True))

    def _keys_per_query(self, columns: Sequence[str]) -> int:
        return 900  # below the limit on parameters of every common database

    # Results.

    def _all_parts(self, connection: sa.Connection, columns: Sequence[str]) -> Iterator[pa.Table]:
        return self._parts(connection, self._ordered(columns), columns, None)

    def _parts(
        self, connection: sa.Connection, query: sa.Select[Any], columns: Sequence[str], rows: Any
    ) -> Iterator[pa.Table]:
        """The result of a query for these ``rows`` of the table; None stands for all."""
        rows, start = range(2**62) if rows is None else rows, 0
        for found in self._rows(connection, query):
            yield self._arrow(found, columns, rows[start:])
            start += len(found)

    def _rows(self, connection: sa.Connection, query: sa.Select[Any]) -> Iterator[Sequence[Any]]:
        count = rows_per_part(query.selected_columns.keys(), self._row_bytes)
        with connection.execute(query.execution_options(yield_per=count)) as result:
            yield from result.partitions()

    def _arrow(self, rows: Sequence[Any], columns: Sequence[str], positions: Any) -> pa.Table:
        arrays = []
        for name, cells in zip(columns, zip(*rows)):
            kind = self.schema.field(name).type
            try:
                arrays.append(_array(cells, kind, self._exact))
            except (pa.ArrowException, OverflowError):
                at, fault = odd_cell([None if cell == "" else cell for cell in cells], kind)
                raise ValueError(
                    f"{self.where(positions[at])}, column {name!r} {fault}. Correct it, cast it in "
                    "a query, or leave the column out."
                ) from None
        return pa.table(arrays, names=list(columns))


def is_query(text: str, inspector: sa.Inspector) -> bool:
    """Whether ``text`` is a query. Asking for a table of that name is an error in MySQL."""
    return bool(_QUERY.match(text)) and (
        text not in inspector.get_table_names() + inspector.get_view_names()
    )


def statement(query: str) -> str:
    """The user's query as ``sqlalchemy.text`` takes it."""
    return query.rstrip("; \t\r\n").replace(":", r"\:")


def column_named(name: str) -> Any:
    """A column, whose name is always quoted."""
    return sa.column(sa.quoted_name(name, True))


def _has_schema(inspector: sa.Inspector, schema: str) -> bool:
    # DuckDB lists its schemas with their database's name in front.
    return any(schema == name.rpartition(".")[2] for name in inspector.get_schema_names())


def _array(cells: Sequence[Any], kind: pa.DataType | None, exact: bool) -> pa.Array:
    first = next((cell for cell in cells if cell is not None), None)
    if isinstance(first, Decimal | dict | uuid.UUID):
        plain: Any = str
        if isinstance(first, Decimal) and not exact:
            plain = float
        elif isinstance(first, dict) and exact:
            plain = functools.partial(json.dumps, ensure_ascii=False, default=str)
        cells = [None if cell is None else plain(cell) for cell in cells]
    try:
        return pa.array(cells, kind)
    except pa.ArrowException:
        # SQLite's .import stores an empty cell as text, also among numbers.
        return pa.array([None if cell == "" else cell for cell in cells], kind)
