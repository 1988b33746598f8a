"""A table's encoded rows as a store."""

import functools
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth import storage
from tfsynth.columns.arrow import from_arrow
from tfsynth.columns.block import Block, Column, bounds
from tfsynth.files.reader.discovery import Finder
from tfsynth.sources.info import Info, Input
from tfsynth.stored.holdout import Holdout, StoredFile
from tfsynth.stored.memory import MemoryStore, memory_input
from tfsynth.stored.store import Store, with_unit
from tfsynth.tables import columns
from tfsynth.tables.backends.base import Table, join
from tfsynth.tables.encoding import Features
from tfsynth.tables.loading import Loader
from tfsynth.tables.transformed import Transformed

_SORTING_BYTES = 32  # for each record of the window that is being taken
_LEAST_WINDOW_BYTES, _LEAST_WINDOW_RECORDS = 1 << 20, 1 << 14


class TableStore(Store):
    """Holds the encoded rows if they fit in ``buffer``, and else takes them from the table.

    Rows are numbered without those that were dropped. The encoding learns from the rows
    ``learn_from``, or else from all but the holdout.
    """

    def __init__(
        self,
        table: Table,
        encoding: Features | Transformed,
        buffer: int,
        holdout: Holdout,
        learn_from: np.ndarray | None,
    ) -> None:
        self._table, self._encoding, self._loader = table, encoding, Loader(table, encoding)

        def unseen() -> np.ndarray:
            if learn_from is not None:
                return np.setdiff1d(np.arange(len(self._loader)), learn_from)
            has_holdout = holdout.share and len(self._loader)
            return np.sort(self.rows_of("test", holdout).all()) if has_holdout else np.arange(0)

        block = None
        if len(table) * encoding.record_bytes <= buffer:
            block = self._loader.everything(unseen)
        else:
            self._loader.study(unseen)
        self.count = len(self._loader)
        if not self.count:
            raise ValueError(
                f"{table.name} has no row without an empty cell. List the features that are "
                "filled, or pass missing='mean'."
            )
        self.layout, self.learns = encoding.layout, encoding.learns
        self.info = self._described(block)
        self._held = None if block is None else MemoryStore(self.layout, block, self.info)
        self.runs_in_graph = self._held is not None and self._held.runs_in_graph
        if self._held is None:  # Two windows fit in the buffer.
            least = min(_LEAST_WINDOW_BYTES // encoding.record_bytes, _LEAST_WINDOW_RECORDS)
            fitting = buffer // (2 * encoding.record_bytes + _SORTING_BYTES)
            self.ahead_records = max(1, least, fitting)

    def take(self, rows: np.ndarray) -> Block:
        return self.take_ahead(rows, threading.Event())

    def take_ahead(self, rows: np.ndarray, closed: threading.Event) -> Block:
        return self._loader.some(rows, closed) if self._held is None else self._held.take(rows)

    def finished(self, block: Block) -> Block:
        return self._encoding.finished(block)

    def batch(self, block: Block) -> Any:
        return self._encoding.batch({name: column.values for name, column in block.items()})

    def gather(self, rows: tf.Tensor) -> Any:
        assert self._held is not None
        return self._encoding.batch(self._encoding.finished_in_graph(self._held.gathered(rows)))

    @property
    def taken_bytes(self) -> float:
        return self._encoding.record_bytes

    @functools.cached_property
    def record_bytes(self) -> float:
        return max(self.layout.record_bytes, self.taken_bytes)

    @functools.cached_property
    def files(self) -> Sequence[StoredFile]:
        found = self._table.file_rows()
        if not found:
            return [StoredFile(None, len(self._loader), owner=self._table)]
        counts = np.diff(self._file_starts - self._encoding.dropped.searchsorted(self._file_starts))
        finder = Finder()
        return [
            StoredFile(file.path, count, finder.unit(file.path) if len(found) > 1 else None)
            for (file, _), count in zip(found, counts.tolist())
        ]

    def locate(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = self._loader.table_rows(rows)
        which = self._file_starts.searchsorted(rows, "right") - 1
        return which, rows - self._file_starts[which]

    @property
    def label(self) -> str | None:
        encoder = self._encoding.encoder
        return super().label if encoder is None else encoder.label

    def column(self, name: str, rows: np.ndarray) -> Column:
        table, is_transformed = self._table, self._encoding.encoder is None
        if name in self.layout.fields and (is_transformed or name not in table.schema.names):
            return super().column(name, rows)
        name = columns.find(table, name, "a column")
        if name not in table.mixed:
            table.require_readable([name])
        cells = storage.retried(lambda: join(list(table.scan([name])))[name])
        field, column = from_arrow(name, cells)
        return with_unit(column.take(self._loader.table_rows(rows)), field.unit)

    @functools.cached_property
    def _file_starts(self) -> np.ndarray:
        counts = [count for _, count in self._table.file_rows()]
        return bounds(np.array(counts or [len(self._table)]))

    def _described(self, block: Block | None) -> Info:
        table, encoder = self._table, self._encoding.encoder
        inputs = [Input(storage.redacted(f.path), str(f.stamp)) for f, _ in table.file_rows()]
        if not inputs:
            version = (
                memory_input(block).version if block else table.version(self._encoding.columns)
            )
            inputs = [Input(table.name, version)]
        classes = {"y": encoder.class_names} if encoder and encoder.class_names else {}
        names = {"x": tuple(encoder.feature_names)} if encoder else {}
        return Info(
            classes=classes, label="y", inputs=tuple(inputs), encoder=encoder, columns=names
        )
