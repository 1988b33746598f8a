"""Record files as a table, so that their text fields can be encoded as a table's columns are."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from tfsynth.columns.block import Column
from tfsynth.columns.export import as_shown, to_arrow
from tfsynth.columns.field import Fields
from tfsynth.columns.values import values_of
from tfsynth.tables.backends.base import Table


class RecordsTable(Table):
    """The rows of a Dataset whose batches are dicts of fields, the same on every pass.

    A ragged field with at most one value in each record is a column with empty cells. Opening
    reads the records once, to find that out, to count them, and to tell text from bytes.
    """

    def __init__(self, name: str, dataset: Any) -> None:
        self._dataset, self._length = dataset, 0
        self._fields: Fields = {}
        types = {}
        for batch in dataset:
            for field in batch:
                cells = self._cells(field, batch[field])
                self._fields[field] = as_shown(self._fields[field], cells.type)
                types[field] = cells.type
            self._length += len(cells)
        super().__init__(name, pa.schema(types))

    def __len__(self) -> int:
        return self._length

    def scan(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        for batch in self._dataset:
            yield pa.table({name: self._cells(name, batch[name]) for name in columns})

    def _cells(self, name: str, leaf: Any) -> pa.Array:
        values = values_of(name, leaf)
        column, field = values.column, values.field
        if not column.splits and math.prod(field.shape) == 1:
            column = Column(column.values.reshape(-1))
        field = dataclasses.replace(field, optional=bool(column.splits))
        return to_arrow(name, column, self._fields.setdefault(name, field))
