"""Reads rows into arrays of records: all of a small table, or a window of a large one."""

import contextlib
import math
import threading
from typing import Any

import numpy as np

from tfsynth import storage
from tfsynth.formats.buffers import aligned
from tfsynth.tables.backends.base import Table
from tfsynth.tables.changes import changed
from tfsynth.tables.encoding import Features, HeldOut, without_rows
from tfsynth.tables.transformed import Transformed

_ATTEMPTS = 5  # over about nine seconds, in which a server can restart


class Loader:
    """Rows are numbered here without those that were dropped."""

    def __init__(self, table: Table, encoding: Features | Transformed) -> None:
        self._table, self._encoding = table, encoding

    def __len__(self) -> int:
        return len(self._table) - len(self._encoding.dropped)

    def study(self, held_out: HeldOut) -> None:
        """Read the columns from which the classes, categories and means are learned."""
        if isinstance(encoding := self._encoding, Features):
            storage.retried(lambda: encoding.study(self._table.scan, held_out), _ATTEMPTS)

    def everything(self, held_out: HeldOut = lambda rows: np.arange(0)) -> list[np.ndarray]:
        """Study the table and give the fields of all records, from one pass over it."""
        return storage.retried(lambda: self._everything(held_out), _ATTEMPTS)

    def some(self, rows: np.ndarray, cancelled: threading.Event) -> list[np.ndarray]:
        """The fields of the records of these rows, which come in any order and may repeat."""
        if isinstance(self._encoding, Features):
            rows = self._encoding.table_rows(rows)
        places = rows.argsort()
        rows = rows[places]
        distinct = rows[np.append(True, rows[1:] != rows[:-1])]

        def fetch() -> list[np.ndarray]:
            fields, start = _Fields(len(rows)), 0
            if cancelled.is_set():
                return []
            parts = self._table.take(distinct, self._encoding.columns)
            with contextlib.closing(parts):  # type: ignore[type-var]
                for part in parts:
                    if cancelled.is_set():
                        return []
                    own = distinct[start : start + len(part)]
                    start += len(part)
                    wanted = slice(rows.searchsorted(own[0]), rows.searchsorted(own[-1], "right"))
                    sources = own.searchsorted(rows[wanted])
                    encoded = self._encoding.encode(part, own)
                    fields.put(places[wanted], [array[sources] for array in encoded])
            if start != len(distinct):
                raise changed(self._table.name)
            return fields.arrays

        return storage.retried(fetch, _ATTEMPTS)

    def _everything(self, held_out: HeldOut) -> list[np.ndarray]:
        encoding = self._encoding
        parts: Any = self._table.scan(list(dict.fromkeys(encoding.columns)))
        if isinstance(encoding, Features) and encoding.needs_study:
            parts = list(parts)
            encoding.study(lambda columns: parts, held_out)
        fields, filled = _Fields(len(self)), 0
        for part, rows in without_rows(parts, encoding.dropped):
            fields.put(slice(filled, filled + len(rows)), encoding.encode(part, rows))
            filled += len(rows)
        return fields.arrays


class _Fields:
    """Arrays that are filled part by part."""

    def __init__(self, length: int) -> None:
        self._length = length
        self.arrays: list[np.ndarray] = []

    def put(self, places: Any, parts: list[np.ndarray]) -> None:
        self.arrays = self.arrays or list(map(self._allocated, parts))
        for at, part in enumerate(parts):
            if part.dtype.kind == "S" and part.itemsize > self.arrays[at].itemsize:
                self.arrays[at] = self.arrays[at].astype(part.dtype)
            self.arrays[at][places] = part

    def _allocated(self, part: np.ndarray) -> np.ndarray:
        shape = (self._length, *part.shape[1:])
        return np.ndarray(shape, part.dtype, aligned(math.prod(shape) * part.itemsize))
