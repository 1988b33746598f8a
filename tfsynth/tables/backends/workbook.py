"""A sheet of a workbook, read whole by calamine."""

import datetime
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from tfsynth import storage
from tfsynth.arguments import suggestion
from tfsynth.extras import require
from tfsynth.tables.backends.base import TOTAL, require_distinct_names
from tfsynth.tables.backends.frames import FrameTable
from tfsynth.tables.descriptions import Workbook
from tfsynth.tables.paths import File

_EXACT_IN_FLOAT64 = 1 << 53


class _Row(NamedTuple):
    number: int  # as the sheet shows it, from 1
    cells: list[Any]  # None where empty

    @property
    def filled(self) -> list[Any]:
        return [cell for cell in self.cells if cell is not None]


class WorkbookTable(FrameTable):
    """Each cell keeps its own type. In an ``exact`` table, a column that mixes types is text."""

    def __init__(self, name: str, files: Sequence[File], options: Workbook, exact: bool) -> None:
        if len(files) > 1:
            raise ValueError(f"{name} holds {len(files):,} workbooks. Name one of them.")
        self.name, self._file, self._options = name, files[0], options
        rows = _without_margins(_sheet_rows(files[0], options)[options.skip_rows or 0 :])
        rows = _without_margins(rows[: max(len(rows) - (options.skip_footer or 0), 0)])
        if not rows:
            raise ValueError(f"{name}: the sheet is empty.")
        header, rows = self._header_and_rest(rows)
        if options.skip_footer is None:
            self._refuse_footer(rows)
        rows = rows if exact else [row for row in rows if row.filled]
        self._numbers = [row.number for row in rows]
        used = [at for at, cell in enumerate(header) if cell or _has_values(rows, at)]
        names = [header[at] or f"column_{position}" for position, at in enumerate(used)]
        if any(header) and not header[used[0]]:
            names[0] = "Unnamed: 0"  # pandas' name for an index that it saved
        require_distinct_names(name, names, "Rename them.")
        columns = (_column([row.cells[at] for row in rows], exact) for at in used)
        super().__init__(dict(zip(names, columns)), name)

    def file_rows(self) -> list[tuple[File, int]]:
        return [(self._file, len(self))]

    def snapshot(self) -> dict[str, Any]:
        return {"table": self._options, "files": [vars(self._file)]}

    def where(self, row: int) -> str:
        return f"{self.name}: row {self._numbers[row]:,}"

    def _header_and_rest(self, rows: list[_Row]) -> tuple[list[str], list[_Row]]:
        """The rows above the first that fills most columns are titles."""
        width, is_header, titles = len(rows[0].cells), self._options.header, 0
        if self._options.skip_rows is None:
            most = max(len(row.filled) for row in rows)
            titles = next(at for at, row in enumerate(rows) if 2 * len(row.filled) > most)
            if any(len(row.filled) > 2 for row in rows[:titles]):
                raise self._unclear(rows[0], "could be a title or part of the table", "skip_rows=")
        first, *below = rows[titles:]
        if is_header is None:
            is_header = self._is_header(first, [row for row in below if row.filled], titles)
        if not is_header:
            return [""] * width, rows[titles:]
        return ["" if cell is None else _as_text(cell).strip() for cell in first.cells], below

    def _is_header(self, row: _Row, below: list[_Row], titles: int) -> bool:
        if _is_words(row.filled):
            second = next(iter(below), row)
            heads = [at for at, cell in enumerate(second.cells) if _heads_values(below[1:], at)]
            is_second_header = heads and _is_words([second.cells[at] for at in heads])
            # In a table of text, only a gap or a fuller row below it shows a title.
            is_fuller = len(second.filled) > len(row.filled) + (row.cells[0] is None)
            is_apart = second.number > row.number + 1 or is_fuller
            if is_second_header or (is_apart and _is_words(second.filled)):
                fault = f"and row {second.number} both look like a header"
                fix = f"skip_rows={second.number - 1}, header=True (or header=True for the first)"
                raise self._unclear(row, fault, fix)
            return True
        numbers = [cell for cell in row.filled if isinstance(cell, int)]
        counts = len(numbers) > 1 and all(b - a == 1 for a, b in itertools.pairwise(numbers))
        if titles or counts or any(isinstance(cell, str) for cell in row.filled):
            raise self._unclear(row, "could be the header or data", "header=True or header=False")
        return False

    def _refuse_footer(self, rows: list[_Row]) -> None:
        """A total, or a lone cell of text below a gap, is no record."""
        if len(rows) < 3:
            return
        last = rows[-1].filled
        notes = list(itertools.takewhile(lambda row: len(row.filled) < 2, reversed(rows)))
        is_note = len(notes) < len(rows) and not all(row.filled for row in notes)
        is_total = TOTAL.fullmatch(str(last[0])) and not _is_words(last)
        if is_total or (is_note and _is_words(last)):
            count = 1 if is_total else len(notes)
            fix = f"skip_footer={count} to drop it, or skip_footer=0"
            raise self._unclear(rows[-1], "could be a total or a note below the table", fix)

    def _unclear(self, row: _Row, fault: str, option: str) -> ValueError:
        return ValueError(
            f"{self.name}: row {row.number} of the workbook {fault}. Pass "
            f"tfsynth.Workbook(path, ...) with {option}."
        )


def _sheet_rows(file: File, options: Workbook) -> list[_Row]:
    calamine = require("python_calamine", "tables", "Reading a workbook")
    with file.unchanged(), storage.open_read(file.path) as stream:
        try:
            book = calamine.CalamineWorkbook.from_filelike(stream)
            rows = _sheet(book, _sheet_name(file, book, options.sheet)).to_python(False)
        except calamine.CalamineError as error:
            raise ValueError(f"{file.name} is no workbook that can be read: {error}.") from None
    return [_Row(at + 1, list(map(_value, cells))) for at, cells in enumerate(rows)]


def _sheet(book: Any, name: str) -> Any:
    return book.get_sheet_by_name(name, load_merged_cells=False)


def _sheet_name(file: File, book: Any, sheet: str | int | None) -> str:
    names = book.sheet_names
    if isinstance(sheet, int) and sheet < len(names):
        return names[sheet]
    if sheet in names:
        return str(sheet)
    if sheet is not None:
        raise ValueError(f"{file.name} has no sheet {sheet!r}.{suggestion(sheet, names)}")
    shown = [about.name for about in book.sheets_metadata if str(about.visible).endswith("Visible")]
    if len(shown) > 1:
        shown = [name for name in shown if _sheet(book, name).height]
    if len(shown) > 1:
        raise ValueError(
            f"The workbook {file.name} has the sheets {', '.join(map(repr, shown[:10]))}. Pick "
            f"one, as in tfsynth.Workbook(path, sheet={shown[0]!r})."
        )
    return [*shown, *names][0]


def _value(cell: Any) -> Any:
    """A sheet has only floats, and gives an error such as #N/A as an empty cell."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < _EXACT_IN_FLOAT64:
        return int(cell)
    return None if cell == "" else cell


def _without_margins(rows: list[_Row]) -> list[_Row]:
    filled = [at for at, row in enumerate(rows) if row.filled]
    return rows[filled[0] : filled[-1] + 1] if filled else []


def _has_values(rows: list[_Row], at: int) -> bool:
    return any(row.cells[at] is not None for row in rows)


def _is_words(cells: list[Any]) -> bool:
    return all(isinstance(cell, str) for cell in cells)


def _heads_values(rows: list[_Row], at: int) -> bool:
    """Whether a column of these rows has values, and no text."""
    return _has_values(rows, at) and not any(isinstance(row.cells[at], str) for row in rows)


def _column(cells: list[Any], exact: bool) -> list[Any]:
    kinds = set(map(type, cells)) - {type(None)}
    if kinds == {datetime.date, datetime.datetime}:  # A time of midnight comes as a date.
        return [cell and datetime.datetime.fromisoformat(cell.isoformat()) for cell in cells]
    if exact and len(kinds) > 1 and kinds != {int, float}:
        return [None if cell is None else _as_text(cell) for cell in cells]
    return cells


def _as_text(cell: Any) -> str:
    return cell.isoformat() if hasattr(cell, "isoformat") else str(cell)
