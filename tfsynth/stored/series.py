"""The rows of a table as series of float32 channels."""

import re
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from tfsynth import arguments
from tfsynth.columns.block import Column
from tfsynth.stored.keys import Keys
from tfsynth.stored.rows import shareable
from tfsynth.stored.source import StoredSource

Columns: TypeAlias = Iterable[str | int] | str | int | None

_SAVED_INDEX = re.compile(r"Unnamed: 0(\.\d+)*")
_ISO_DATE = re.compile(rb"\d{4}-\d\d-\d\d([T ]\d\d:.*)?")


class Series:
    """One series after another, in the order in which the table first shows them."""

    def __init__(
        self, table: StoredSource, inputs: Columns, targets: Columns, by: str | int | None
    ) -> None:
        self.origin, self._columns = table.info.inputs, _columns(table)
        # A lone field is an array, whose channels have only numbers.
        self.has_names = len(table.store.layout.fields) > 1
        self.by = None if by is None else self._find(by, "by")
        self.order, self.lengths = np.arange(table.rows), np.array([table.rows])
        self.keys: Column | None = None  # one for each series
        if self.by is not None:
            codes = Keys.of(self._columns[self.by]).codes
            first_rows = np.unique(codes, return_index=True)[1][codes]
            self.order = np.argsort(first_rows, kind="stable")
            first_rows, self.lengths = np.unique(first_rows, return_counts=True)
            self.keys = self._columns[self.by].take(first_rows)
        self.starts = np.cumsum(self.lengths) - self.lengths
        self._check_order()
        self.names = self._chosen(inputs, "inputs"), self._chosen(targets, "targets")
        self.inputs = self.targets = self._matrix(self.names[0])
        if self.names[1] != self.names[0]:
            self.targets = self._matrix(self.names[1])
        del self._columns

    def _check_order(self) -> None:
        """If the table has columns of times, one of them must go forward in each series."""
        faults = {}
        for name, column in self._columns.items():
            if name == self.by or not _holds_times(column):
                continue
            times = column.values[self.order]
            # Within a day, a local clock may be set back.
            days = times.astype("S10" if times.dtype == object else "datetime64[D]")
            goes_back = np.append(False, days[1:] < days[:-1])
            goes_back[self.starts] = False
            lasts = self.starts + self.lengths - 1
            goes_back[lasts] |= times[lasts] < times[self.starts]
            if not goes_back.any():
                return
            faults[name] = self.order[goes_back.argmax()]
        for name, row in faults.items():
            raise ValueError(
                f"The column {name!r} goes back in time at row {row:,}. Sort the rows by it, pass "
                "by= if the table holds several series, or drop the column if it is not their time."
            )

    def _find(self, column: str | int, option: str) -> str:
        names = list(self._columns)
        if str(column) in names:
            return str(column)
        if isinstance(column, int | np.integer) and -len(names) <= column < len(names):
            return names[column]
        near = arguments.suggestion(str(column), names)
        raise ValueError(f"{option}: there is no column {column!r}.{near}")

    def _chosen(self, columns: Columns, option: str) -> list[str]:
        if columns is None:
            usable = (n for n, column in self._columns.items() if _holds_numbers(column))
            names = [n for n in usable if n != self.by and not _SAVED_INDEX.fullmatch(n)]
        else:
            listed = [columns] if isinstance(columns, str | int | np.integer) else columns
            names = [self._find(column, option) for column in listed]
        if not names:
            raise ValueError(f"{option} has no column of numbers. Name at least one.")
        return names

    def _matrix(self, names: list[str]) -> np.ndarray:
        matrix = shareable((len(self.order), len(names)), np.dtype(np.float32))
        for place, name in enumerate(names):
            column = self._columns[name]
            if not _holds_numbers(column):
                raise ValueError(f"The column {name!r} has not one number a row. Leave it out.")
            values = np.full(len(column), np.nan, np.float32)
            with np.errstate(over="ignore"):
                values[column.counts() > 0 if column.splits else ...] = column.values
            if len(bad := np.flatnonzero(~np.isfinite(values))):
                raise ValueError(
                    f"Row {bad[0]:,} of the column {name!r} is empty, or no finite float32. Fill "
                    "it first, as with frame.ffill(), or choose columns with inputs= and targets=."
                )
            matrix[:, place] = values[self.order]
        return matrix


def _columns(table: StoredSource) -> dict[str, Column]:
    """Each field, and each channel of a vector, by name. Those of a lone array are numbered."""
    rows, fields, columns = table.listed_rows().all(), table.store.layout.fields, {}
    for name, field in fields.items():
        column = table.store.column(name, rows)
        if len(fields) == 1 and len(field.shape) > 1:
            raise ValueError(
                f"data must have the shape [time, channels], got {[table.rows, *field.shape]}. "
                "Join several series in one table, and pass the column that names them as by=."
            )
        if column.splits or column.values.ndim != 2:
            columns[name] = column
            continue
        for place, values in enumerate(column.values.T):
            columns[f"{name}[{place}]" if len(fields) > 1 else str(place)] = Column(values)
    return columns


def _holds_numbers(column: Column) -> bool:
    is_scalar = column.values.ndim == 1 and (not column.splits or column.counts().max() <= 1)
    return is_scalar and column.indices is None and column.values.dtype.kind in "biufV"


def _holds_times(column: Column) -> bool:
    if column.splits or column.values.ndim != 1:
        return False
    if column.values.dtype == object:  # as a CSV file gives them
        return all(map(_ISO_DATE.fullmatch, column.values))
    return column.values.dtype.kind == "M"
