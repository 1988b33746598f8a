"""Parquet files, and folders of them."""

import bisect
import contextlib
import itertools
import re
import urllib.parse
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tfsynth.adapters.frames import unified
from tfsynth.columns.arrow import flattened
from tfsynth.tables.backends.base import (
    Table,
    arrow_stream,
    damage_named,
    pick,
    require_distinct_names,
    require_same_columns,
    rows_per_part,
    selected,
    stored_columns,
    within,
)
from tfsynth.tables.backends.frames import pandas_index
from tfsynth.tables.paths import File


class ParquetTable(Table):
    """The rows of these files, one after another. Folders such as ``year=2024`` are columns."""

    _exact = False
    _is_copy = False  # whether the files are ours, and only hold the rows of another table

    def __init__(self, name: str, files: Sequence[File], exact: bool = False) -> None:
        self._files, self._exact = files, exact
        self._groups: list[list[int]] = []  # the lengths of each file's row groups
        schemas = []
        for file in files:
            with _open(file, self._exact) as reader:
                schemas.append(reader.schema_arrow)
                groups = map(reader.metadata.row_group, range(reader.num_row_groups))
                self._groups.append([group.num_rows for group in groups])
            require_distinct_names(file.name, schemas[-1].names, "Rename them.")
            require_same_columns(files[0].name, schemas[0], file.name, schemas[-1])
        schema = flattened(unified(name, schemas).empty_table()).schema
        require_distinct_names(name, schema.names, "Rename them.")
        self.group_sizes = [size for sizes in self._groups for size in sizes]
        self._starts = [0, *itertools.accumulate(map(sum, self._groups))]
        self._partitions = partitions(files, schema.names, exact)
        for column, values in self._partitions.items():
            schema = schema.append(pa.field(column, values.type))
        super().__init__(name, schema, index_columns=pandas_index(schemas[0]))

    def __len__(self) -> int:
        return self._starts[-1]

    def scan(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        return self._read(None, columns)

    def take(self, rows: np.ndarray, columns: Sequence[str]) -> Iterator[pa.Table]:
        return self._read(rows, columns)

    def known_nulls(self) -> Mapping[str, bool]:
        flat = [field.name for field in self.schema if not pa.types.is_nested(field.type)]
        counts: dict[str, list[int | None]] = {name: [] for name in flat}
        for file in self._files:
            with _open(file, self._exact) as reader:
                for group in map(reader.metadata.row_group, range(reader.num_row_groups)):
                    for column in map(group.column, range(group.num_columns)):
                        count = column.statistics and column.statistics.null_count
                        counts.get(column.path_in_schema, []).append(count)
        groups = sum(map(len, self._groups))
        known = (name for name in flat if len(counts[name]) == groups and None not in counts[name])
        return {name: any(counts[name]) for name in known}

    def file_rows(self) -> list[tuple[File, int]]:
        return [] if self._is_copy else list(zip(self._files, map(sum, self._groups)))

    def snapshot(self) -> dict[str, Any]:
        files = [vars(file) for file in self._files]
        return {"table": self.name, "files": files, "state": {"_is_copy": self._is_copy}}

    def where(self, row: int) -> str:
        number = bisect.bisect_right(self._starts, row) - 1
        return f"{self._files[number].name}: row {row - self._starts[number]:,}"

    def _read(self, rows: np.ndarray | None, columns: Sequence[str]) -> Iterator[pa.Table]:
        for number, file in enumerate(self._files):
            start = self._starts[number]
            if rows is not None and not len(within(rows, start, self._starts[number + 1])):
                continue
            with _open(file, self._exact) as reader:
                stored = stored_columns(reader.schema_arrow.names, columns)
                for group, length in enumerate(self._groups[number]):
                    wanted = None if rows is None else within(rows, start, start + length)
                    start += length
                    if not (length if wanted is None else len(wanted)):
                        continue
                    row_bytes = reader.metadata.row_group(group).total_byte_size / length
                    batches = reader.iter_batches(
                        rows_per_part(columns, row_bytes), [group], stored, use_threads=False
                    )
                    parts = (self._with_partitions(batch, number, columns) for batch in batches)
                    yield from parts if wanted is None else pick(parts, wanted)

    def _with_partitions(
        self, part: pa.RecordBatch, number: int, columns: Sequence[str]
    ) -> pa.Table:
        rows = pa.Table.from_batches([part])
        for name in self._partitions.keys() & set(columns):
            rows = rows.append_column(name, pa.repeat(self._partitions[name][number], len(part)))
        return selected(rows, self.schema, columns)


@contextlib.contextmanager
def _open(file: File, exact: bool) -> Iterator[pq.ParquetFile]:
    with file.unchanged(), arrow_stream(file) as stream, damage_named(file, "Parquet"):
        # Without these two options Arrow holds a whole row group, which may be the whole file.
        options = {"pre_buffer": False, "buffer_size": 1 << 20}
        # Spark's timestamps are microseconds. As nanoseconds they would overflow after 2262.
        unit = "us" if exact else None
        yield pq.ParquetFile(stream, coerce_int96_timestamp_unit=unit, **options)


def partitions(files: Sequence[File], taken: Sequence[str], exact: bool) -> dict[str, pa.Array]:
    """For each column that folders' names hold, its value in each file."""
    found = [dict(re.findall(r"([^/=]+)=([^/]*)/", file.relative)) for file in files]
    columns = {}
    for key in dict.fromkeys(itertools.chain.from_iterable(found)):
        texts = [urllib.parse.unquote(values.get(key, "")) for values in found]
        values = pa.array([None if t in ("", "__HIVE_DEFAULT_PARTITION__") else t for t in texts])
        for kind in pa.int64(), pa.float64(), pa.bool_():
            with contextlib.suppress(pa.ArrowInvalid):
                typed = values.cast(kind)
                if not exact or _print_as(typed, values):
                    values = typed
                break
        columns[urllib.parse.unquote(key)] = values
    return {name: values for name, values in columns.items() if name not in taken}


def _print_as(values: pa.Array, texts: pa.Array) -> bool:
    """Whether the values give their texts again, as 007, +49 and 9876e543 do not."""
    pairs = zip(values.drop_null().to_pylist(), texts.drop_null().to_pylist())
    return all(text.lower() in (str(v).lower(), str(v).removesuffix(".0")) for v, text in pairs)
