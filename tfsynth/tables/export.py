"""Any table as the input of a sink, read a part at a time."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tfsynth import storage
from tfsynth.adapters.base import Adapter
from tfsynth.adapters.blocks import Blocks
from tfsynth.adapters.declared import Declare, picked
from tfsynth.adapters.frames import table_blocks
from tfsynth.adapters.kinds import adapt
from tfsynth.adapters.shuffle import shuffled_blocks
from tfsynth.columns.leaves import is_frame_of
from tfsynth.display import reading_bar
from tfsynth.errors import warn
from tfsynth.schema.types import TEXT
from tfsynth.tables.backends.base import Table
from tfsynth.tables.backends.parquet import ParquetTable, partitions
from tfsynth.tables.descriptions import Spark, is_stored
from tfsynth.tables.kinds import open_table
from tfsynth.threads import prefetch

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")  # which a pandas frame does not write either


class TableAdapter(Adapter):
    """A table with one field for each column. With a ``seed``, the rows are shuffled.

    A shuffle of many rows makes temporary files in ``scratch``.
    """

    def __init__(
        self,
        table: Any,
        seed: int | None = None,
        scratch: str | None = None,
        progress: bool | None = None,
    ) -> None:
        super().__init__(table, "source")
        self._seed, self._scratch, self._progress = seed, scratch, progress

    def blocks(self, declare: Declare | None = None) -> Blocks:
        if (
            is_stored(self.data)
            or isinstance(self.data, Spark)
            or is_frame_of("pyspark", self.data)
        ):
            with reading_bar(self._progress):
                blocks = self._streamed(declare)
        else:
            blocks = adapt(self.data, self.name).blocks(declare)
        return blocks if self._seed is None else shuffled_blocks(blocks, self._seed, self._scratch)

    def _streamed(self, declare: Declare | None) -> Blocks:
        table = open_table(self.data, exact=True)
        files = [file for file, _ in table.file_rows()]
        if files:
            self.folder = storage.split(files[0].path)[0]
        in_folders = partitions(files, table.schema.names, exact=True)
        names = [name for name in table.schema.names if not _UNNAMED_INDEX.fullmatch(name)]
        wanted = picked([*names, *in_folders], declare)[1]
        if texts := [name for name, field in wanted.items() if field and field.type in TEXT]:
            table.declare_text(texts)
        schema = pa.schema(map(table.schema.field, names), table.schema.metadata)
        for name, values in in_folders.items():
            schema = schema.append(pa.field(name, values.type))
        table.require_readable(wanted)
        for name in wanted.keys() & table.doubts.keys():
            warn(table.doubts[name])

        def scan(columns: list[str]) -> Iterator[pa.Table]:
            if in_folders.keys() & set(columns):
                return _with_folders(table, columns, in_folders)
            # A database's connection must stay in its thread, and CSV has threads of its own.
            parts = table.scan(columns)
            return prefetch(parts) if isinstance(table, ParquetTable) else parts

        blocks = table_blocks(table.name, schema, scan, table.surveys(), declare)
        blocks.records = len(table)
        return blocks


def _with_folders(
    table: Table, columns: list[str], in_folders: dict[str, pa.Array]
) -> Iterator[pa.Table]:
    """The rows, with the columns that folders such as ``year=2024`` hold for each file."""
    ends, start = np.cumsum([count for _, count in table.file_rows()]), 0
    own = [name for name in columns if name not in in_folders]
    for part in table.scan(own or table.schema.names[:1]):
        files = ends.searchsorted(start + np.arange(len(part)), "right")
        start += len(part)
        for name, values in in_folders.items():
            part = part.append_column(name, values.take(files))
        yield part
