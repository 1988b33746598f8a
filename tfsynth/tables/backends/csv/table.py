"""Row access for CSV files."""

import bisect
import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfsynth.arguments import suggestion
from tfsynth.tables import text
from tfsynth.tables.backends.base import TOTAL, Table, as_array, is_sign, within
from tfsynth.tables.backends.csv import cells, rows
from tfsynth.tables.backends.csv.grid import find_grid
from tfsynth.tables.changes import changed
from tfsynth.tables.descriptions import CSV
from tfsynth.tables.paths import File
from tfsynth.threads import threaded_map


class _Chunk(NamedTuple):
    number: int  # over all files
    file: int
    text: bytes


class _NotQuoted(ValueError):
    """A file between tabs has shown that its quotes are plain characters."""


class CsvTable(Table):
    """The rows of these files, one after another.

    Opening reads them once, or their first ``limit`` rows or so, to count the rows and settle the
    columns' types. Up to ``keep`` bytes of that work are saved for the first scan. An ``exact``
    table keeps every character: a column that numbers would not hold as it is spelled is text.
    """

    _tallies: dict[str, cells.Tally]
    _kept: list[dict[str, pa.Array]] | None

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
        self.name, self._files, self._options, self._exact = name, files, options, exact
        self._grids = [find_grid(file, options, exact) for file in files]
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
        try:
            last_rows = self._survey(keep, limit)
        except _NotQuoted as first:
            self._grids = [dataclasses.replace(each, quotes=False) for each in self._grids]
            try:
                last_rows = self._survey(keep, limit)
            except ValueError:
                raise ValueError(first) from None
        self.declared_text = ()
        self.declare_text([*(options.text_columns or ()), *text_columns])
        for span, first_cell in last_rows:
            if options.skip_footer is None and TOTAL.fullmatch(first_cell):
                self._refuse_totals(span, first_cell)

    def declare_text(self, columns: Sequence[str]) -> None:
        """Settle each column's type, with these as text too."""
        self.declared_text = (*self.declared_text, *columns)
        grid, options = self._grids[0], self._options
        verdicts = {
            name: cells.Verdict(cells.TEXT)
            if name in self.declared_text
            else cells.decide(name, tally, options, grid.delimiter, self._exact)
            for name, tally in self._tallies.items()
        }
        self.decimal_marks = {
            verdict.reading.decimal
            for name, verdict in verdicts.items()
            if pa.types.is_floating(verdict.reading.type) and cells.shows_mark(self._tallies[name])
        }
        if "," in self.decimal_marks and options.decimal is options.thousands is None:
            # Another column never picks a value, but it can show that a default is in doubt.
            for name, tally in self._tallies.items():
                if verdicts[name].reading.type == pa.float64() and not cells.shows_mark(tally):
                    verdicts[name] = cells.unclear(tally, ".") or verdicts[name]
        self._readings = {name: verdict.reading for name, verdict in verdicts.items()}
        problems, doubts, mixed = {}, {}, {}
        for name, (_, row, fault, word) in verdicts.items():
            if word is not None and self._exact:
                if cells.shows_mark(self._tallies[name]) or word == name or is_sign(word):
                    doubts[name] = (
                        f"{self.where(row)}, column {name!r}: {word[:60]!r} is not a number, so "
                        "the whole column is stored as text. If it stands for no value, pass "
                        f"tfsynth.CSV(path, missing_values=[{word[:60]!r}])."
                    )
            elif fault:
                units = " If that line holds units, pass skip_rows= to skip it, and names=."
                problems[name] = f"{self.where(row)}, column {name!r}: {fault}"
                problems[name] += units if word is not None and row == 0 else ""
                if word is not None:
                    mixed[name] = word
        self.doubts, self.mixed = doubts, mixed
        fields = [(column, self._readings[column].type) for column in grid.names]
        # A delimiter at the end of each line makes no column.
        while fields and fields[-1][0] in grid.unnamed and fields[-1][1] == pa.null():
            fields.pop()
        super().__init__(self.name, pa.schema(fields), problems)

    def __len__(self) -> int:
        return self._starts[-1]

    def file_rows(self) -> list[tuple[File, int]]:
        return list(zip(self._files, self._counts))

    def snapshot(self) -> dict[str, Any]:
        files = [vars(file) for file in self._files]
        return {"table": self._options, "files": files, "text_columns": self.declared_text}

    def scan(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        kept, self._kept = self._kept, None
        if kept and all(self._serves(part[name], name) for part in kept for name in columns):
            return (self._convert(part, columns) for part in kept)
        return self._read(None, columns)

    def take(self, rows: np.ndarray, columns: Sequence[str]) -> Iterator[pa.Table]:
        self._kept = None
        return self._read(rows, columns)

    def known_nulls(self) -> Mapping[str, bool]:
        if not self._exact:
            return {}
        return {
            name: ("null" if self._readings[name] == cells.TEXT else "no value") in tally.traits
            for name, tally in self._tallies.items()
        }

    def where(self, row: int) -> str:
        number = bisect.bisect_right(self._starts, row) - 1
        chunk = next(itertools.islice(self._chunks(), number, None))
        found = rows.table_rows(chunk.text, self._grids[chunk.file])
        before = next(itertools.islice(found, row - self._starts[number], None)).before
        return self._place(chunk, before)

    def _survey(self, keep: int, limit: int | None) -> list[tuple[range, str]]:
        """Count the rows and tally the cells. Gives each whole file's rows, and its last word."""

        def study(chunk: _Chunk) -> tuple[int, dict[str, pa.Array], dict[str, Any]]:
            part = _arrays(self._split(chunk))
            found = {name: cells.survey(part[name], self._options, self._exact) for name in part}
            return chunk.file, part, found

        self._starts = [0]  # the first row of each chunk
        self._kept = []
        self._tallies = {name: cells.Tally() for name in self._grids[0].names}
        self._counts = [0] * len(self._files)
        first_rows: dict[int, int] = {}
        last_rows = {}
        for file, part, found in threaded_map(study, self._chunks()):
            for name, (tally, _) in found.items():
                self._tallies[name].add(tally, len(self))
            first_rows.setdefault(file, len(self))
            self._starts.append(len(self) + len(next(iter(part.values()))))
            self._counts[file] = len(self) - first_rows[file]
            if self._starts[-1] > self._starts[-2]:
                last = "".join([cell for each in part.values() if (cell := each[-1].as_py())][:1])
                last_rows[file] = range(first_rows[file], len(self)), last.strip()
            part |= {name: values for name, (_, values) in found.items() if values is not None}
            keep -= sum(array.nbytes for array in part.values())
            if keep < 0 or self._kept is None:
                self._kept = None
            else:
                self._kept.append(part)
            if limit is not None and len(self) > limit:
                return []
        return list(last_rows.values())

    def _refuse_totals(self, span: range, word: str) -> None:
        """Refuse a last row that is called a total, and holds the sum of the numbers above it."""
        names = [
            name for name, own in self._readings.items() if own.type in (pa.int64(), pa.float64())
        ]
        sums, last = np.zeros(len(names)), np.zeros(len(names))
        for part in self._read(np.asarray(span), names) if names else ():
            numbers = [
                pc.fill_null(column.cast(pa.float64(), safe=False), 0) for column in part.columns
            ]
            sums += [pc.sum(column).as_py() for column in numbers]
            last = np.array([column[-1].as_py() for column in numbers])
        if (np.isclose(sums - last, last, rtol=0.005, atol=0) & (last != 0)).any():
            raise ValueError(
                f"{self.where(span[-1])} starts with {word!r} and holds the sum of the rows above. "
                "Pass tfsynth.CSV(path, skip_footer=1) to drop it, or skip_footer=0 to keep it."
            )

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
        return (part for part in threaded_map(read, surveyed) if part is not None)

    def _serves(self, array: pa.Array, name: str) -> bool:
        """Whether what the survey kept is right for the type that the column turned out to have."""
        reading = self._readings[name]
        if array.type == pa.float64():
            return reading == cells.Reading(pa.float64(), ".")
        return array.type == pa.string() or reading.type not in (pa.string(), pa.null())

    def _convert(self, part: dict[str, pa.Array], columns: Sequence[str]) -> pa.Table:
        def values(array: pa.Array, reading: cells.Reading) -> pa.Array:
            if array.type != pa.string():
                array = array.cast(reading.type, safe=False)
            else:
                array = reading.convert(array, self._options)
            if self._exact and array.type == pa.float64() and pc.is_nan(array).true_count:
                return pc.if_else(pc.is_nan(array), None, array)  # NaN is a word for no value
            is_lenient_text = reading == cells.TEXT and not self._exact
            return cells.without(array, [""]) if is_lenient_text else array

        return pa.table({name: values(part[name], self._readings[name]) for name in columns})

    def _chunks(self) -> Iterator[_Chunk]:
        numbers = itertools.count()
        for at, (file, grid) in enumerate(zip(self._files, self._grids)):
            blocks = text.blocks(file, self._options.encoding_of(file.path))
            for chunk in rows.chunks(blocks, grid, self._options.skip_footer or 0):
                yield _Chunk(next(numbers), at, chunk)

    def _split(self, chunk: _Chunk) -> pa.Table:
        grid = self._grids[chunk.file]
        try:
            return rows.split(chunk.text, grid)
        except rows.BadRow as bad:
            kind = _NotQuoted if bad.shows_no_quoting and grid.quotes is None else ValueError
            raise kind(f"{self._place(chunk, bad.lines)} {bad.fault}") from None

    def _place(self, chunk: _Chunk, lines: int) -> str:
        """Lines are counted only when an error needs them."""
        above = itertools.islice(self._chunks(), chunk.number)
        lines += sum(rows.count_lines(other.text) for other in above if other.file == chunk.file)
        line = self._grids[chunk.file].skip_lines + lines + 1
        return f"{self._files[chunk.file].name}: line {line:,}"


def _arrays(part: pa.Table) -> dict[str, pa.Array]:
    return dict(zip(part.column_names, map(as_array, part.columns)))
