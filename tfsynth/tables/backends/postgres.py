"""What PostgreSQL does better than plain SQL: it hashes rows, and packs columns into bytes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from tfsynth.columns.arrow import DECIMAL_TEXT
from tfsynth.tables.backends.base import rows_per_part
from tfsynth.tables.backends.sql import SqlTable, column_named

# By the server's number for a type: what to cast it to, and the function and layout of its bytes.
_INTEGER, _DOUBLE = (sa.BigInteger, "int8send", ">i8"), (sa.Double, "float8send", ">f8")
_NUMERIC = 1700
_PACKED = {
    16: (sa.Boolean, "boolsend", "?"),
    20: _INTEGER,
    21: _INTEGER,
    23: _INTEGER,
    700: (sa.REAL, "float4send", ">f4"),
    701: _DOUBLE,
    _NUMERIC: _DOUBLE,
}
_TEXTS = (25, 1043)
_KINDS = sa.text(  # of a table, its partitions and the tables that inherit from it
    "WITH RECURSIVE family(id) AS (SELECT to_regclass(:name)::oid UNION "
    "SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = id) "
    "SELECT relkind::text FROM pg_class JOIN family ON oid = id"
)


class PostgresTable(SqlTable):
    """A pass sees one snapshot, and makes no Python object for each number."""

    _keeps_snapshot = True

    def _locate(self, connection: sa.Connection) -> tuple[list[str], tuple[str, ...]]:
        primary, _ = super()._locate(connection)
        if self._table is None:
            return [], ()
        quote = connection.dialect.identifier_preparer.quote_identifier
        # The quoting doubles each %, as is needed within a statement but not in a parameter.
        name = ".".join(map(quote, filter(None, self._table))).replace("%%", "%")
        kinds = set(connection.execute(_KINDS, {"name": name}).scalars())
        # A view or a foreign table has no places of rows, and changes without a local write.
        return ([], ()) if kinds & {"v", "f"} else (primary, ("tableoid", "ctid"))

    def _typed(self, connection: sa.Connection, name: str, cells: Sequence[Any]) -> pa.Field:
        code = self._codes[name]
        if code == _NUMERIC and self._exact:
            return pa.field(name, pa.string(), metadata=DECIMAL_TEXT)
        if code in _PACKED:
            return pa.field(name, pa.from_numpy_dtype(np.dtype(_PACKED[code][2]).newbyteorder("=")))
        if code in _TEXTS:
            return pa.field(name, pa.string())
        return super()._typed(connection, name, cells)

    def _digest(self, connection: sa.Connection, columns: Sequence[str], noted: Any) -> Any:
        if not self._key:  # Only the rows as they came can show that their order is the same.
            return super()._digest(connection, columns, noted)
        # Not every type can be hashed, but every type can be text.
        cells = [
            column if self._codes[name] in _PACKED else sa.cast(column, sa.Text)
            for name, column in zip(columns, map(column_named, columns))
        ]
        place = self._order()
        hashed = self._from(sa.func.hash_record_extended(sa.func.row(*place, *cells), 0).label("h"))
        query = sa.select(sa.func.count(), sa.func.sum(hashed.subquery().c.h))
        return connection.execute(query).one()

    def _note(self, digest: Any, part: pa.Table) -> None:
        if not self._key:
            super()._note(digest, part)

    def _among(self, keys: list[int]) -> Any:
        # Text is many times quicker to send than a list.
        listed = sa.literal("{" + ",".join(map(str, keys)) + "}")
        return self._order()[0] == sa.any_(sa.cast(listed, sa.ARRAY(sa.BigInteger)))

    def _keys_per_query(self, columns: Sequence[str]) -> int:
        return 4 * rows_per_part(columns, 4 * self._row_bytes)

    def _all_parts(self, connection: sa.Connection, columns: Sequence[str]) -> Iterator[pa.Table]:
        # Without an index, each page would cost a scan.
        if not (self._has_integer_key and self._key_is_primary):
            yield from super()._all_parts(connection, columns)
            return
        keys, key = self._all_keys(connection), self._order()[0]
        step = self._keys_per_query(columns)
        for first in range(0, len(keys), step):
            page = keys[first : first + step]
            query = self._ordered(columns).where(key.between(int(page[0]), int(page[-1])))
            yield from self._parts(connection, query, columns, range(first, first + len(page)))

    def _parts(
        self, connection: sa.Connection, query: sa.Select[Any], columns: Sequence[str], rows: Any
    ) -> Iterator[pa.Table]:
        part = None if rows is None else self._packed(connection, query, columns)
        if part is None:
            yield from super()._parts(connection, query, columns, rows)
        elif len(part):
            yield part

    def _packed(
        self, connection: sa.Connection, query: sa.Select[Any], columns: Sequence[str]
    ) -> pa.Table | None:
        """The result as one value for each column; None if a type or a null does not allow it."""
        codes = {self._codes[name] for name in columns}
        if not codes <= {*_PACKED, *_TEXTS} or (self._exact and _NUMERIC in codes):
            return None
        wholes: list[Any] = []
        for name, column in zip(columns, query.subquery().c):
            if self._codes[name] in _TEXTS:
                wholes.append(sa.func.array_agg(column))
            else:
                kind, send, _ = _PACKED[self._codes[name]]
                cell = getattr(sa.func, send)(sa.cast(column, kind))
                wholes.append(sa.func.string_agg(cell, sa.literal_column("''")))
        count, *values = connection.execute(sa.select(sa.func.count(), *wholes)).one()
        arrays = []
        for name, value in zip(columns, values):
            if self._codes[name] in _TEXTS:
                arrays.append(pa.array(value or [], pa.string()))
                continue
            numbers = np.frombuffer(value or b"", _PACKED[self._codes[name]][2])
            if len(numbers) < count:
                return None
            arrays.append(pa.array(numbers.astype(numbers.dtype.newbyteorder("="))))
        return pa.table(arrays, names=list(columns))
