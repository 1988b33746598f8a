"""Row access for CSV files."""

import bisect
import dataclasses
import itertools
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfsynth.arguments import suggestion
from tfsynth.tables.backends.base import Table, as_array, within
from tfsynth.tables.backends.csv import cells, rows, text
from tfsynth.tables.backends.csv.exact import Traits, is_text, looks_like_damaged_numbers
from tfsynth.tables.backends.csv.grid import find_grid
from tfsynth.tables.changes import changed
from tfsynth.tables.descriptions import CSV
from tfsynth.tables.paths import File
from tfsynth.threads import usable_cores

_Result = TypeVar("_Result")
_THREADS = min(4, usable_cores())
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt)\W*", re.IGNORECASE)


class _Chunk(NamedTuple):
    number: int  # over all files
    file: int
    text: bytes


class CsvTable(Table):
    """The rows of these files, one after another.

    Opening reads them once, or their first ``limit`` rows or so, to count the rows and settle the
    columns' types. Up to ``keep`` bytes of that work are saved for the first scan.
    """

    _nulls: Mapping[str, bool] = MappingProxyType({})

    def __init__(
        self,
        name: str,
        files: Sequence[File],
        options: CSV,
        keep: int,
        limit: int | None,
        text_columns: Sequence[str],
        exact: bool,
    ) -> None:
        self.name, self._files, self._options = name, files, options
        self.declared_text = (*(options.text_columns or ()), *text_columns)
        self._grids = [find_grid(file, options) for file in files]
        grid = self._grids[0]
        for file, other in zip(files, self._grids):
            if set(other.names) != set(grid.names):
                raise ValueError(
                    f"{files[0].name} and {file.name} are not parts of one table: their columns "
                    "differ. Name one file, or those that belong together with a glob."
                )
        for column in options.text_columns or ():
            if column not in grid.names:
                hint = suggestion(column, grid.names)
                raise ValueError(f"{name} has no column {column!r}.{hint}")
        self._starts = [0]  # the first row of each chunk
        self._kept: list[dict[str, pa.Array]] | None = []
        traits = {column: Traits() for column in grid.names if exact}
        tallies = self._survey(keep, limit, traits)
        options = dataclasses.replace(options, text_columns=self.declared_text)
        self._readings, problems = cells.decide(tallies, options, grid.delimiter, self.where)
        firsts = {column: tallies[column].first for column in problems}
        texts = {c: first.get("word") or first.get("with unit") for c, first in firsts.items()}
        self.mixed = {column: found[1] for column, found in texts.items() if found}
        if exact:
            self._read_exactly(tallies, traits, problems)
        fields = [(column, self._readings[column].type) for column in grid.names]
        # A delimiter at the end of each line makes no column.
        while fields and fields[-1][0] in grid.unnamed and fields[-1][1] == pa.null():
            fields.pop()
        super().__init__(name, pa.schema(fields), problems)

    def __len__(self) -> int:
        return self._starts[-1]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept": None}

    def scan(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        kept, self._kept = self._kept, None
        if kept and all(self._serves(part[name], name) for part in kept for name in columns):
            return (self._convert(part, columns) for part in kept)
        return self._read(None, columns)

    def take(self, rows: np.ndarray, columns: Sequence[str]) -> Iterator[pa.Table]:
        self._kept = None
        return self._read(rows, columns)

    def known_nulls(self) -> Mapping[str, bool]:
        return self._nulls

    def where(self, row: int) -> str:
        number = bisect.bisect_right(self._starts, row) - 1
        chunk = next(itertools.islice(self._chunks(), number, None))
        numbered = rows.numbered_rows(chunk.text, self._grids[chunk.file])
        lines, _ = next(itertools.islice(numbered, row - self._starts[number], None))
        return self._place(chunk, lines)

    def _read_exactly(
        self, tallies: dict[str, cells.Tally], traits: dict[str, Traits], problems: dict[str, str]
    ) -> None:
        """Read as text each column that numbers would not hold as it is."""
        self._readings = {name: traits[name].reading(self._readings[name]) for name in traits}
        self._nulls = {name: traits[name].has_nulls(self._readings[name]) for name in traits}
        doubts = {}
        for name in [name for name in problems if is_text(tallies[name])]:
            del problems[name]
            if looks_like_damaged_numbers(name, tallies[name]):
                row, word = tallies[name].first["word"]
                doubts[name] = (
                    f"{self.where(row)}, column {name!r}: {word[:60]!r} is not a number, so the "
                    "whole column is stored as text. If it stands for no value, pass "
                    f"tfsynth.CSV(path, missing_values=[{word[:60]!r}])."
                )
        self.doubts = doubts

    def _survey(
        self, keep: int, limit: int | None, traits: dict[str, Traits]
    ) -> dict[str, cells.Tally]:
        def study(chunk: _Chunk) -> tuple[int, dict[str, pa.Array], dict[str, Any]]:
            part = _arrays(self._split(chunk))
            found = {name: cells.survey(part[name], self._options) for name in part}
            for name, seen in traits.items():
                seen.note(part[name], self._options)
            return chunk.file, part, found

        tallies = {name: cells.Tally() for name in self._grids[0].names}
        last_rows = {}
        for file, part, found in self._each(study, self._chunks()):
            for name, (tally, _) in found.items():
                tallies[name].add(tally, len(self))
            self._starts.append(len(self) + len(next(iter(part.values()))))
            if self._starts[-1] > self._starts[-2]:
                last_rows[file] = len(self) - 1, [array[-1].as_py() for array in part.values()]
            part |= {name: values for name, (_, values) in found.items() if values is not None}
            keep -= sum(array.nbytes for array in part.values())
            if keep < 0 or self._kept is None:
                self._kept = None
            else:
                self._kept.append(part)
            if limit is not None and len(self) > limit:
                return tallies
        for row, last in last_rows.values():
            first = next(filter(None, map(str.strip, last)))
            if self._options.skip_footer is None and _TOTAL.fullmatch(first):
                raise ValueError(
                    f"{self.where(row)} starts with {first!r} and looks like a row of totals. Pass "
                    "tfsynth.CSV(path, skip_footer=1) to leave it out, or skip_footer=0 to keep it."
                )
        return tallies

    def _read(self, wanted: np.ndarray | None, columns: Sequence[str]) -> Iterator[pa.Table]:
        def read(chunk: _Chunk) -> pa.Table | None:
            start, stop = self._starts[chunk.number : chunk.number + 2]
            chosen = None if wanted is None else within(wanted, start, stop)
            if chosen is not None and not len(chosen):
                return None
            part = self._split(chunk).select(columns)
            if len(part) != stop - start:
                raise changed(self.name)
            return self._convert(_arrays(part if chosen is None else part.take(chosen)), columns)

        surveyed = (chunk for chunk in self._chunks() if chunk.number + 1 < len(self._starts))
        return (part for part in self._each(read, surveyed) if part is not None)

    def _serves(self, array: pa.Array, name: str) -> bool:
        """Whether what the survey kept is right for the type that the column turned out to have."""
        reading = self._readings[name]
        if array.type == pa.float64():
            return reading == cells.Reading(pa.float64(), ".")
        return array.type == pa.string() or reading.type not in (pa.string(), pa.null())

    def _convert(self, part: dict[str, pa.Array], columns: Sequence[str]) -> pa.Table:
        def values(array: pa.Array, reading: cells.Reading) -> pa.Array:
            if array.type == pa.string():
                return reading.convert(array, self._options)
            return array.cast(reading.type, safe=False)

        found = {name: values(part[name], self._readings[name]) for name in columns}
        for name, array in found.items():
            if self._nulls.get(name) and array.type == pa.float64():  # NaN is a word for no value
                found[name] = pc.if_else(pc.is_nan(array), None, array)
        return pa.table(found)

    def _chunks(self) -> Iterator[_Chunk]:
        numbers = itertools.count()
        encoding, footer = self._options.encoding, self._options.skip_footer or 0
        for at, (file, grid) in enumerate(zip(self._files, self._grids)):
            for chunk in text.chunks(file, encoding, grid.delimiter, grid.skip_lines, footer):
                yield _Chunk(next(numbers), at, chunk)

    def _split(self, chunk: _Chunk) -> pa.Table:
        try:
            return rows.split(chunk.text, self._grids[chunk.file])
        except rows.BadRecord as bad:
            raise ValueError(f"{self._place(chunk, bad.lines)} {bad.fault}") from None

    def _place(self, chunk: _Chunk, lines: int) -> str:
        """Lines are counted only when an error needs them."""
        above = itertools.islice(self._chunks(), chunk.number)
        lines += sum(text.count_lines(other.text) for other in above if other.file == chunk.file)
        line = self._grids[chunk.file].skip_lines + lines + 1
        return f"{self._files[chunk.file].name}: line {line:,}"

    @staticmethod
    def _each(work: Callable[[_Chunk], _Result], chunks: Iterator[_Chunk]) -> Iterator[_Result]:
        """``map`` on a few threads, reading only a few chunks ahead."""
        with ThreadPoolExecutor(_THREADS) as pool:
            running: deque[Future[_Result]] = deque()
            for chunk in chunks:
                running.append(pool.submit(work, chunk))
                if len(running) > _THREADS:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()


def _arrays(part: pa.Table) -> dict[str, pa.Array]:
    return dict(zip(part.column_names, map(as_array, part.columns)))
