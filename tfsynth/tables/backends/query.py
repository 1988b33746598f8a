"""Queries without a key, in databases that do not keep the order of a subquery."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from tfsynth.tables.backends.base import Table, require_distinct_names, rows_per_part
from tfsynth.tables.backends.sql import ROWS_FOR_TYPES, SqlTable, statement


class QueryTable(SqlTable):
    """Runs the user's query as it is, and picks the columns here.

    Within a subquery MariaDB ignores ``ORDER BY``, and SQL Server refuses it.
    """

    def head(self, count: int) -> pa.Table:
        return Table.head(self, count)

    def _describe(self) -> None:
        self._key, self._hidden_key, self._has_integer_key = (), True, False
        self._is_stored, count = False, 0
        self.name = f"The query on {self._database.name}"
        with self._database.connect() as connection, self._run(connection) as result:
            names = list(result.keys())
            require_distinct_names(self.name, names, "Rename them with AS.")
            filled: list[list[Any]] = [[] for _ in names]
            for rows in result.partitions(rows_per_part(names)):
                count += len(rows)
                for at, cells in enumerate(filled):
                    if len(cells) < ROWS_FOR_TYPES:
                        cells += [row[at] for row in rows if row[at] is not None]
        vars(self)["_count"] = count
        fields = [self._field(name, cells) for name, cells in zip(names, filled)]
        Table.__init__(self, self.name, pa.schema(fields))

    def _all_parts(self, connection: sa.Connection, columns: Sequence[str]) -> Iterator[pa.Table]:
        start = 0
        with self._run(connection) as result:
            for rows in result.columns(*columns).partitions(rows_per_part(columns)):
                yield self._arrow(rows, columns, range(start, start + len(rows)))
                start += len(rows)

    def _run(self, connection: sa.Connection) -> sa.CursorResult[Any]:
        query = sa.text(statement(self._sql.table_or_query))
        return connection.execute(query.execution_options(stream_results=True))
