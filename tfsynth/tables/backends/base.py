"""Row access, as every kind of table provides it."""

import abc
import contextlib
import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
import pyarrow as pa

from tfsynth import storage
from tfsynth.columns.arrow import Survey, flattened
from tfsynth.columns.leaves import own_columns
from tfsynth.tables.paths import File

_CELLS_PER_PART, _BYTES_PER_PART = 1 << 18, 1 << 24
_SAVED_INDEX = re.compile(r"|Unnamed: 0(\.\d+)*|__index_level_\d+__|rownames|row\.names")
TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt)\W*", re.IGNORECASE)


class Table(abc.ABC):
    """Rows in a fixed order, read in parts of bounded size.

    ``problems`` maps a column that cannot be read to the error for whoever wants to use it.
    ``index_columns`` are those that the file's own metadata marks as a saved row index.
    """

    #: The problems that are only numbers mixed with text, and one such text. They scan as text.
    mixed: Mapping[str, str] = MappingProxyType({})
    #: A warning for each column that is read exactly, but perhaps not as the user means it.
    doubts: Mapping[str, str] = MappingProxyType({})
    #: The columns that the user declared to be text.
    declared_text: Sequence[str] = ()
    #: If ``take`` reads only the groups of rows that it needs, the size of each.
    group_sizes: Sequence[int] = ()

    def __init__(
        self,
        name: str,
        schema: pa.Schema,
        problems: Mapping[str, str] | None = None,
        index_columns: Iterable[str] = (),
    ) -> None:
        self.name, self.schema = name, schema
        self.problems, self.index_columns = dict(problems or {}), set(index_columns)

    @abc.abstractmethod
    def __len__(self) -> int:
        """The number of rows."""

    @abc.abstractmethod
    def scan(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        """Every row, in order. A table that has changed since it was opened raises."""

    def take(self, rows: np.ndarray, columns: Sequence[str]) -> Iterator[pa.Table]:
        """The rows at these increasing positions."""
        return pick(self.scan(columns), rows)

    def head(self, count: int) -> pa.Table:
        """The first rows, with all columns."""
        parts, missing = [], count
        for part in self.scan(self.schema.names):
            parts.append(part.slice(0, missing))
            missing -= len(parts[-1])
            if not missing:
                break
        return join(parts) if parts else self.schema.empty_table()

    def data_columns(self) -> list[str]:
        """The names of the columns, without a saved row index."""
        return [
            field.name
            for position, field in enumerate(self.schema)
            if field.name not in self.index_columns
            and not _SAVED_INDEX.fullmatch(field.name)
            and not (position == 0 and field.name == "index" and pa.types.is_integer(field.type))
        ]

    def known_nulls(self) -> Mapping[str, bool]:
        """Whether a column has a null, for those columns of which that is known without a scan."""
        return {}

    def surveys(self) -> Mapping[str, Survey]:
        """What opening has found out about whole columns, which spares a sink a scan."""
        return {name: Survey(has_nulls) for name, has_nulls in self.known_nulls().items()}

    def declare_text(self, columns: Sequence[str]) -> None:
        """Read these columns as text, if the table's own kind has no types."""
        self.declared_text = (*self.declared_text, *columns)

    def file_rows(self) -> list[tuple[File, int]]:
        """The user's files that hold the rows, if any, each with its number of rows."""
        return []

    def version(self, columns: Sequence[str]) -> str:
        """For a table without files, text that differs if these columns do. It may cost a scan."""
        digest = hashlib.blake2b(digest_size=16)
        for part in self.scan(columns):
            plain = pa.table([_without_dictionary(cells) for cells in part.columns], names=columns)
            for batch in plain.combine_chunks().to_batches():
                digest.update(batch.serialize())
        return digest.hexdigest()

    def snapshot(self) -> dict[str, Any]:
        """Public values from which ``kinds.reopened`` gives the same rows, or an error."""
        raise NotImplementedError

    def where(self, row: int) -> str:
        """The place of a row, as the start of a message."""
        return f"{self.name}: row {row:,}"

    def require_readable(self, columns: Iterable[str]) -> None:
        """Raise the first problem among these columns."""
        for column in columns:
            if column in self.problems:
                raise ValueError(self.problems[column])


def _without_dictionary(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return cells.cast(cells.type.value_type) if pa.types.is_dictionary(cells.type) else cells


def pick(parts: Iterable[pa.Table], rows: np.ndarray) -> Iterator[pa.Table]:
    """The rows at these increasing positions of consecutive parts."""
    start = 0
    for part in parts:
        if len(wanted := within(rows, start, start + len(part))):
            yield part.take(wanted)
        start += len(part)


def within(rows: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Those of the increasing ``rows`` from ``start`` up to ``stop``, counted from ``start``."""
    return rows[rows.searchsorted(start) : rows.searchsorted(stop)] - start


def stored_columns(names: Iterable[str], columns: Sequence[str]) -> list[str]:
    """Those ``names`` that hold these columns, of which some may be the parts of structs."""
    wanted = {column[:end] for column in columns for end in _ends_of_names(column)}
    return [name for name in names if name in wanted]


def _ends_of_names(column: str) -> list[int]:
    return [match.start() for match in re.finditer("/|$", column)]


def selected(part: pa.Table, schema: pa.Schema, columns: Sequence[str]) -> pa.Table:
    """These columns of a file's rows, with structs taken apart. One that they lack is null."""
    flat = flattened(part)
    cells = dict(own_columns(part) + own_columns(flat))
    for name in set(columns) - cells.keys():
        cells[name] = pa.nulls(len(part), schema.field(name).type)
    return without_views(pa.table({name: cells[name] for name in columns}))


def arrow_stream(file: File) -> pa.NativeFile:
    return pa.OSFile(file.path) if storage.is_local(file.path) else storage.open_read(file.path)


@contextlib.contextmanager
def damage_named(file: File, kind: str) -> Iterator[None]:
    """Arrow reports a damaged file as invalid, or as an OSError without a number."""
    try:
        yield
    except (pa.ArrowInvalid, OSError) as error:
        if type(error) is not pa.ArrowInvalid and (type(error) is not OSError or error.errno):
            raise
        raise ValueError(f"{file.name} is not a whole {kind} file. {str(error)[:200]}") from error


def join(parts: Sequence[pa.Table]) -> pa.Table:
    """One table of parts whose types may differ in width."""
    return pa.concat_tables(parts, promote_options="permissive")


def as_array(column: pa.ChunkedArray) -> pa.Array:
    """A column in one piece, which is copied only if it has several."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def is_sign(cell: str) -> bool:
    """Whether text has no letter or digit, as a "?" or a "-" that marks an empty cell."""
    return not any(map(str.isalnum, cell))


def without_views(part: pa.Table) -> pa.Table:
    """Arrow cannot take rows from text that is stored as views."""
    plain = {"string_view": pa.large_string(), "binary_view": pa.large_binary()}
    for at, field in enumerate(part.schema):
        if str(field.type) in plain:
            part = part.set_column(at, field.name, part[at].cast(plain[str(field.type)]))
    return part


def rows_per_part(columns: Sequence[str], row_bytes: float = 0) -> int:
    """Enough rows to hide the cost of a call, and few enough to stay in the CPU's cache."""
    most = max(1, int(_BYTES_PER_PART / max(row_bytes, 1)))
    return min(max(256, _CELLS_PER_PART // max(4, len(columns))), most)


def require_distinct_names(name: str, columns: Iterable[str], fix: str) -> None:
    """Refuse a table in which a name does not tell which column is meant."""
    for column, count in Counter(columns).items():
        if count > 1:
            raise ValueError(f"{name} has {count} columns named {column!r}. {fix}")


def require_same_columns(name: str, schema: pa.Schema, other: str, its_schema: pa.Schema) -> None:
    """Refuse two files that are not parts of one table."""
    if odd := set(schema.names) ^ set(its_schema.names):
        raise ValueError(
            f"{name} and {other} are not parts of one table: only one has the column "
            f"{min(odd)!r}. Name the files that belong together with a glob."
        )
