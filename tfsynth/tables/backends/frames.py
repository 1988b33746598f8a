"""Tables in memory: pandas, Polars, Arrow and dicts of arrays."""

import contextlib
import reprlib
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tfsynth.columns.arrow import Cells
from tfsynth.columns.frames import arrow_columns
from tfsynth.columns.leaves import is_frame_of, rank_of
from tfsynth.tables.backends.base import Table, require_distinct_names, rows_per_part, without_views
from tfsynth.tables.changes import changed


class FrameTable(Table):
    """The columns of a frame, shared with it where Arrow can do so."""

    def __init__(self, frame: Any, name: str = "The table") -> None:
        self.name = name
        problems: dict[str, str] = {}
        self.mixed: dict[str, str] = {}
        columns = arrow_columns(_with_matrices(frame) if isinstance(frame, Mapping) else frame)
        require_distinct_names(self.name, (name for name, _ in columns), "Rename them.")
        for name, cells in columns:
            if len(cells) != len(columns[0][1]):
                raise ValueError(
                    f"Columns must be equally long, but {columns[0][0]!r} has "
                    f"{len(columns[0][1]):,} rows and {name!r} has {len(cells):,}."
                )
        rows = {
            name: cells if isinstance(cells, Cells) else self._unreadable(name, cells, problems)
            for name, cells in columns
        }
        self._rows, self._digests = without_views(pa.table(rows)), dict[str, int]()
        index = pandas_index(frame.schema) if is_frame_of("pyarrow", frame) else ()
        super().__init__(self.name, self._rows.schema, problems, index)

    def __len__(self) -> int:
        return len(self._rows)

    def version(self, columns: Sequence[str]) -> str:
        return f"crc32 {zlib.crc32(repr(list(map(self._digest, columns))).encode()):08x}"

    def snapshot(self) -> dict[str, Any]:
        return {
            "table": self._rows,
            "state": {"problems": self.problems, "mixed": dict(self.mixed)},
        }

    def _digest(self, name: str) -> int:
        digest = 0
        for chunk in self._rows[name].chunks:
            for buffer in filter(None, chunk.buffers()):
                digest = zlib.crc32(buffer, digest)
        return digest

    def scan(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        for name in columns:
            digest = self._digest(name)
            if self._digests.setdefault(name, digest) != digest:
                raise changed(self.name)
        chosen, step = self._rows.select(columns), rows_per_part(columns)
        return (chosen.slice(start, step) for start in range(0, len(chosen), step))

    def _unreadable(self, name: str, column: Any, problems: dict[str, str]) -> pa.Array:
        """Note why a column has no type. Numbers among text can still be categories."""
        cells = list(column)
        row, fault = odd_cell(cells)
        problems[name] = (
            f"{self.where(row)}, column {name!r} {fault}. Give the column one type, or leave "
            "it out by listing the features."
        )
        kinds = list(map(_kind, cells))
        if set(kinds) - {None} != {"number", "text"}:
            return pa.nulls(len(cells))
        self.mixed[name] = cells[kinds.index("text")]
        return pa.array([kind and str(cell) for cell, kind in zip(cells, kinds)])


def pandas_index(schema: pa.Schema) -> list[str]:
    """The columns in which pandas saved a frame's index."""
    saved = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in saved if isinstance(name, str)]


def odd_cell(values: Sequence[Any], expected: pa.DataType | None = None) -> tuple[int, str]:
    """The position of the first cell that is unlike most others, and what is wrong with it."""
    kinds = [_kind(value) for value in values]
    usual = Counter(filter(None, kinds)).most_common(1)[0][0]
    if expected is not None and expected in (pa.int64(), pa.float64(), pa.string()):
        usual = "text" if expected == pa.string() else "number"
    for row, kind in enumerate(kinds):
        if kind not in (None, usual):
            return row, f"holds {reprlib.repr(values[row])} among {usual} values"
    return kinds.index(usual), f"holds {usual} values that fit no column type"


def _kind(value: Any) -> str | None:
    if value is None or (isinstance(value, float) and np.isnan(value)):
        return None
    if isinstance(value, int | float | np.number) and not isinstance(value, bool):
        return "number"
    return "text" if isinstance(value, str) else type(value).__name__


def _with_matrices(columns: Mapping[Any, Any]) -> dict[Any, Any]:
    """The columns, where each that has equally long rows of numbers is a matrix."""
    found = {}
    for name, cells in columns.items():
        if isinstance(cells, str | bytes | Mapping) or not hasattr(cells, "__len__"):
            raise TypeError(
                f"Column {name!r} must be an array of cells, got {reprlib.repr(cells)}."
            )
        if isinstance(cells, list | tuple) and rank_of(cells) > 1:
            with contextlib.suppress(ValueError):  # rows of different lengths
                cells = np.asarray(cells)
        if len(getattr(cells, "shape", ())) > 2:
            cells = np.reshape(cells, (len(cells), -1))
        found[name] = cells
    return found
