"""Any table as the input of a sink, read a part at a time."""

import os
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from tfsynth.adapters.base import Adapter
from tfsynth.adapters.blocks import Blocks, StreamBlocks
from tfsynth.adapters.declared import Declare, picked
from tfsynth.adapters.frames import table_blocks
from tfsynth.adapters.kinds import adapt
from tfsynth.adapters.shuffle import shuffled
from tfsynth.columns.arrow import Survey
from tfsynth.columns.leaves import is_frame_of
from tfsynth.errors import warn
from tfsynth.tables.backends.parquet import ParquetTable
from tfsynth.tables.descriptions import CSV, SQL, Spark
from tfsynth.tables.kinds import open_table
from tfsynth.threads import prefetch

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")  # which a pandas frame does not write either


class TableAdapter(Adapter):
    """A table with one field for each column. With a ``seed``, the rows are shuffled.

    A shuffle of many rows makes temporary files in ``folder``.
    """

    def __init__(self, table: Any, seed: int | None = None, folder: str | None = None) -> None:
        super().__init__(table, "source")
        self._seed, self._folder = seed, folder

    def blocks(self, declare: Declare | None = None) -> Blocks:
        is_stored = isinstance(self.data, str | os.PathLike | CSV | SQL | Spark)
        if is_stored or is_frame_of("pyspark", self.data):
            blocks = self._streamed(declare)
        else:
            blocks = adapt(self.data, self.name).blocks(declare)
        if self._seed is None:
            return blocks
        mixed = StreamBlocks(
            blocks.layout, shuffled(blocks.read(0, None), self._seed, self._folder)
        )
        mixed.records, mixed.declared = blocks.records, blocks.declared
        mixed.incidental_floats = blocks.incidental_floats
        return mixed

    def _streamed(self, declare: Declare | None) -> Blocks:
        table = open_table(self.data, exact=True)
        names = (name for name in table.schema.names if not _UNNAMED_INDEX.fullmatch(name))
        schema = pa.schema(map(table.schema.field, names), table.schema.metadata)
        wanted = picked(schema.names, declare)[1]
        table.require_readable(wanted)
        for name in wanted.keys() & table.doubts.keys():
            warn(table.doubts[name])

        def scan(columns: list[str]) -> Iterator[pa.Table]:
            # A database's connection must stay in its thread, and CSV has threads of its own.
            parts = table.scan(columns)
            return prefetch(parts) if isinstance(table, ParquetTable) else parts

        surveys = {name: Survey(has_nulls) for name, has_nulls in table.known_nulls().items()}
        blocks = table_blocks(table.name, schema, scan, surveys, declare)
        blocks.records = len(table)
        return blocks
