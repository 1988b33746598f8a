"""Reads rows into blocks of records: all of a small table, or a window of a large one."""

import contextlib
import threading
from typing import Any

import numpy as np

from tfsynth import storage
from tfsynth.columns.block import Block, Column
from tfsynth.stored.rows import shareable
from tfsynth.tables.backends.base import Table
from tfsynth.tables.changes import changed
from tfsynth.tables.encoding import Features, Unseen, without_rows
from tfsynth.tables.transformed import Transformed

_ATTEMPTS = 5  # over about nine seconds, in which a server can restart


class Loader:
    """Rows are numbered here without those that were dropped."""

    def __init__(self, table: Table, encoding: Features | Transformed) -> None:
        self._table, self._encoding = table, encoding

    def __len__(self) -> int:
        return len(self._table) - len(self._encoding.dropped)

    def table_rows(self, rows: np.ndarray) -> np.ndarray:
        """Where these rows are in the table."""
        return self._encoding.table_rows(rows) if isinstance(self._encoding, Features) else rows

    def study(self, unseen: Unseen) -> None:
        """Read the columns from which the classes, categories and means are learned."""
        if isinstance(encoding := self._encoding, Features):
            storage.retried(lambda: encoding.study(self._table.scan, unseen), _ATTEMPTS)

    def everything(self, unseen: Unseen = lambda: np.arange(0)) -> Block:
        """Study the table and give all records, from one pass over it."""
        return storage.retried(lambda: self._everything(unseen), _ATTEMPTS)

    def some(self, rows: np.ndarray, cancelled: threading.Event) -> Block:
        """The records of these rows, which come in any order and may repeat."""
        rows = self.table_rows(rows)
        places = rows.argsort()
        rows = rows[places]
        distinct = rows[np.append(True, rows[1:] != rows[:-1])]

        def fetch() -> Block:
            block: Block = {}
            if cancelled.is_set():
                return block
            start, parts = 0, self._table.take(distinct, self._encoding.columns)
            with contextlib.closing(parts):  # type: ignore[type-var]
                for part in parts:
                    if cancelled.is_set():
                        return block
                    own = distinct[start : start + len(part)]
                    start += len(part)
                    wanted = slice(rows.searchsorted(own[0]), rows.searchsorted(own[-1], "right"))
                    sources = own.searchsorted(rows[wanted])
                    for name, array in self._encoding.encode(part, own).items():
                        _room(block, name, array, len(rows))[places[wanted]] = array[sources]
            if start != len(distinct):
                raise changed(self._table.name)
            return block

        return storage.retried(fetch, _ATTEMPTS)

    def _everything(self, unseen: Unseen) -> Block:
        encoding = self._encoding
        parts: Any = self._table.scan(list(dict.fromkeys(encoding.columns)))
        if isinstance(encoding, Features) and encoding.needs_study:
            parts = list(parts)
            encoding.study(lambda columns: parts, unseen)
        block: Block = {}
        filled = 0
        for part, rows in without_rows(parts, encoding.dropped):
            for name, array in encoding.encode(part, rows).items():
                _room(block, name, array, len(self))[filled : filled + len(rows)] = array
            filled += len(rows)
        return block


def _room(block: Block, name: str, part: np.ndarray, length: int) -> np.ndarray:
    """The array that a field's parts go into, which is made when the first one comes."""
    if name not in block:
        block[name] = Column(shareable((length, *part.shape[1:]), part.dtype))
    return block[name].values
