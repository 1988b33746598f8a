"""Any table as the input of a sink, read a part at a time."""

import os
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from tfsynth.adapters.base import Adapter
from tfsynth.adapters.blocks import Blocks, StreamBlocks
from tfsynth.adapters.declared import Declare, picked
from tfsynth.adapters.kinds import adapt
from tfsynth.adapters.shuffle import shuffled
from tfsynth.columns.arrow import ArrowField
from tfsynth.columns.block import Block
from tfsynth.columns.leaves import is_frame_of
from tfsynth.errors import warn
from tfsynth.formats.layout import Layout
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
        structure, declared = picked(names, declare)
        table.require_readable(declared)
        for name in declared:
            if name in table.doubts:
                warn(table.doubts[name])
        nulls = table.known_nulls()
        fields = {
            name: ArrowField(table.schema.field(name), nulls.get(name), entry)
            for name, entry in declared.items()
        }

        def cells(part: pa.Table, name: str) -> Any:
            try:  # The files of one table may differ in a column's type.
                kind = table.schema.field(name).type
                return part[name] if part[name].type == kind else part[name].cast(kind)
            except pa.ArrowException as error:
                raise ValueError(f"{table.name}: column {name!r} changes type. {error}") from None

        if unknown := [name for name, field in fields.items() if field.needs_survey]:
            for part in table.scan(unknown):
                for name in unknown:
                    fields[name].survey(cells(part, name))

        def generate() -> Iterator[Block]:
            parts = table.scan(list(fields))
            # A database's connection must stay in its thread, and CSV has threads of its own.
            for part in prefetch(parts) if isinstance(table, ParquetTable) else parts:
                yield {name: field.column(cells(part, name)) for name, field in fields.items()}

        blocks = StreamBlocks(
            Layout(structure, {n: f.field for n, f in fields.items()}), generate()
        )
        blocks.records, blocks.incidental_floats = len(table), True
        return blocks
