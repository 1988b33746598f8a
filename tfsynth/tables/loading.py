"""Reads rows into arrays of records: all of a small table, or a window of a large one."""

import contextlib
import math
import threading
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from tfsynth import storage
from tfsynth.formats.buffers import aligned
from tfsynth.tables.backends.base import Table, within
from tfsynth.tables.changes import changed
from tfsynth.tables.encoding import Features
from tfsynth.tables.transformed import Transformed

_ATTEMPTS = 5  # over about nine seconds, in which a server can restart


class Loader:
    """Rows are numbered here without those that were dropped."""

    def __init__(self, table: Table, encoder: Features | Transformed) -> None:
        self._table, self._encoder = table, encoder

    def __len__(self) -> int:
        return len(self._table) - len(self._encoder.dropped)

    def study(self) -> None:
        """Let the encoder see the columns that it must see first."""
        encoder = self._encoder
        if isinstance(encoder, Features) and (columns := encoder.columns_to_study):
            storage.retried(lambda: encoder.study(self._table.scan(columns)), _ATTEMPTS)

    def everything(self) -> list[np.ndarray]:
        """The fields of all records, from one pass over the table."""
        return storage.retried(self._everything, _ATTEMPTS)

    def some(self, rows: np.ndarray, cancelled: threading.Event) -> list[np.ndarray]:
        """The fields of the records of these rows, which come in any order and may repeat."""
        dropped = self._encoder.dropped
        if len(dropped):
            rows = rows + (dropped - np.arange(len(dropped))).searchsorted(rows, "right")
        places = rows.argsort()
        rows = rows[places]
        distinct = rows[np.append(True, rows[1:] != rows[:-1])]

        def fetch() -> list[np.ndarray]:
            fields, start = _Fields(len(rows)), 0
            if cancelled.is_set():
                return []
            parts = self._table.take(distinct, self._encoder.columns)
            with contextlib.closing(parts):  # type: ignore[type-var]
                for part in parts:
                    if cancelled.is_set():
                        return []
                    own = distinct[start : start + len(part)]
                    start += len(part)
                    wanted = slice(rows.searchsorted(own[0]), rows.searchsorted(own[-1], "right"))
                    sources = own.searchsorted(rows[wanted])
                    encoded = self._encoder.encode(part, own)
                    fields.put(places[wanted], [array[sources] for array in encoded])
            if start != len(distinct):
                raise changed(self._table.name)
            return fields.arrays

        return storage.retried(fetch, _ATTEMPTS)

    def _everything(self) -> list[np.ndarray]:
        encoder = self._encoder
        parts: Iterable[pa.Table] = self._table.scan(encoder.columns)
        if isinstance(encoder, Features) and encoder.columns_to_study:
            parts = list(parts)
            encoder.study(parts)
        fields, start, filled = _Fields(len(self)), 0, 0
        for part in parts:
            rows = np.arange(start, start + len(part))
            gone = within(encoder.dropped, start, start + len(part))
            start += len(part)
            if len(gone):
                part, rows = part.take(np.delete(rows - rows[0], gone)), np.delete(rows, gone)
            if len(rows):
                encoded = encoder.encode(part, rows)
                fields.put(slice(filled, filled + len(rows)), encoded)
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
