"""Where the table lies in a CSV file: its delimiter, its header, and the lines above that."""

import contextlib
import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from tfsynth.tables import text
from tfsynth.tables.backends.base import require_distinct_names
from tfsynth.tables.backends.csv.cells import MISSING_WORDS, looks_like_a_value
from tfsynth.tables.backends.csv.rows import BadRow, Grid, parse
from tfsynth.tables.descriptions import CSV
from tfsynth.tables.paths import File, kind_by_suffix

_DELIMITERS = "\t;|,"  # a tie goes to the first, since commas also occur within numbers
_ROWS_STUDIED, _BYTES_STUDIED = 100, 1 << 21
_SENTENCE = re.compile(r"\S+(\s+\S+){3}|.*\s.*[.!?]$|.*\N{IDEOGRAPHIC FULL STOP}$")


class _Row(NamedTuple):
    before: int  # the lines above it
    through: int  # the lines up to its end
    cells: list[str]  # without their spaces


def find_grid(file: File, options: CSV, exact: bool) -> Grid:
    """Detect whatever ``options`` leave open, from the start of the file."""
    lines, skipped = _first_lines(file, options), options.skip_rows or 0
    delimiter = options.delimiter
    if lines and (hint := re.fullmatch(r'"?sep=(.)"?[\s,;]*', lines[0], re.IGNORECASE)):
        delimiter, skipped = delimiter or hint[1], max(skipped, 1)
    start = "".join(lines[skipped:])
    delimiter = delimiter or _find_delimiter(start, options.quotes)
    rows = _rows(start, delimiter, options.quotes, skipped)
    if not rows:
        below = f" below line {skipped}" if skipped else ""
        raise ValueError(f"{file.name} is empty{below}.")
    header, first = _Head(file, rows, options).split()
    if header and len(header.cells) == 1 and not options.delimiter and delimiter in "\t;|":
        return find_grid(file, dataclasses.replace(options, delimiter=","), exact)  # one column
    width = len(header.cells) if first is None else _usual_width(rows[rows.index(first) :])
    given = [] if header is None else _header_cells(header, rows, width)
    if options.names is not None:
        if len(options.names) != (len(given) or width):
            raise ValueError(
                f"{file.name} has {len(given) or width} columns, but {len(options.names)} names "
                "were given."
            )
        given = list(options.names)
    given = given or [""] * width
    names = [name or f"column_{position}" for position, name in enumerate(given)]
    if header is not None and not given[0]:
        # These are pandas' names for an index that it saved.
        spare = (f"Unnamed: 0.{copy}" if copy else "Unnamed: 0" for copy in itertools.count())
        names[0] = next(name for name in spare if name not in given)
    fix = "Rename them with tfsynth.CSV(path, names=[...]), and header=False if that line is data."
    require_distinct_names(file.name, names, fix)
    top = lines[(header or first).before]
    # A file that pads its cells pads its first line too. Otherwise spaces are part of the values.
    is_padded = any(pad in re.sub('"[^"]*"', "", top) for pad in (f" {delimiter}", f"{delimiter} "))
    return Grid(
        delimiter,
        options.quotes if options.quotes is not None or delimiter in "\t|" else True,
        (is_padded or not exact) if options.trim is None else options.trim,
        first.before if header is None else header.through,
        tuple(names),
        frozenset(names).difference(given),
        header is not None,
        len(names) == 1 and exact,
        header is not None and top.startswith('"'),
    )


def _first_lines(file: File, options: CSV) -> list[str]:
    wanted, start = (options.skip_rows or 0) + 10 * _ROWS_STUDIED, b""
    lines: list[bytes] = []
    with contextlib.closing(text.blocks(file, options.encoding_of(file.path))) as blocks:  # type: ignore[type-var]
        for block in blocks:
            start += block
            lines = start.splitlines(keepends=True)
            if len(lines) > wanted or len(start) > _BYTES_STUDIED:
                lines = lines[:-1][:wanted] or lines
                break
    return [line.decode() for line in lines]


def _rows(start: str, delimiter: str, quotes: bool | None, skipped: int = 0) -> list[_Row]:
    """The first rows that hold anything. A quote that is out of place counts as a character."""
    rows: list[_Row] = []
    try:
        for before, through, found in parse(start, Grid(delimiter, quotes is not False)):
            if any(cells := [(cell or "").strip() for cell in found]):
                rows.append(_Row(before + skipped, through + skipped, cells))
            if len(rows) == _ROWS_STUDIED:
                break
    except BadRow as bad:
        if len(rows) < 20:
            rest = b"".join(start.encode().splitlines(keepends=True)[bad.lines :]).decode()
            rows += _rows(rest, delimiter, False, skipped + bad.lines)
    return rows


def _usual_width(rows: list[_Row]) -> int:
    return Counter(len(row.cells) for row in rows).most_common(1)[0][0]


def _table_width(rows: list[_Row]) -> int:
    """The width that holds most cells, so that many short title lines do not outvote a table."""
    counts = Counter(len(row.cells) for row in rows)
    repeated = [width for width, count in counts.items() if count > 1 or len(rows) < 3]
    return max(repeated or counts, key=lambda width: counts[width] * min(width, 3))


class _Fit(NamedTuple):
    """How well a delimiter splits a file's first rows."""

    regular: float = 0  # the share of rows that have the usual width
    values: float = 0  # the share of their cells that are numbers
    width: int = 1

    @property
    def score(self) -> float:
        return self.regular + self.values


def _fit(start: str, delimiter: str, quotes: bool | None) -> _Fit:
    rows = _rows(start, delimiter, quotes)
    if not rows or (width := _table_width(rows)) == 1:
        return _Fit()
    regular = [row.cells[:50] for row in rows if len(row.cells) == width]
    cells = [cell for row in regular for cell in row if cell]
    # Between spaces, quotes show a cell as surely as a number does.
    quoted = set(re.findall(r'(?<!\S)"([^"]*)"(?!\S)', start)) if delimiter == " " else ()
    values = sum(looks_like_a_value(cell) or cell in quoted for cell in cells)
    return _Fit(len(regular) / len(rows), values / max(1, len(cells)), width)


def _find_delimiter(start: str, quotes: bool | None) -> str:
    """The one that gives rows of equal width, and numbers in their cells."""
    outside = (
        start if quotes is False else re.sub(r'(?m)(^|[\t;|,])"(?:[^"]++|"")*+"', r"\1", start)
    )
    fits = {each: _fit(start, each, quotes) for each in _DELIMITERS if each in outside}
    best = max(fits, key=lambda delimiter: fits[delimiter].score, default=",")
    fit = fits.get(best, _Fit())
    if (fit.score and best != "\t") or not re.search(r"\S[ \t]|[ \t]\S", outside):
        return best
    spaces = _fit(start, " ", quotes)
    if spaces.values < 0.5:
        return best
    # A tab may be only a part of the padding. A cell between tabs may also be a list of numbers.
    padded = fit.regular < 1 or not fit.values or re.search("  | \t|\t ", start)
    is_evener = (spaces.regular, spaces.width) > (fit.regular, fit.width)
    return " " if not fit.score or (padded and is_evener and spaces.values > fit.values) else best


def _header_cells(header: _Row, rows: list[_Row], width: int) -> list[str]:
    """The header's names, lined up with the rows below it."""
    below = [row.cells for row in rows if row.before >= header.through and len(row.cells) == width]
    if len(header.cells) == width - 1 and len(below) > 1:
        # Either each row ends in a delimiter, or it starts with its name, as R writes it.
        if not any(cells[-1] for cells in below):
            return [*header.cells, ""]
        names = [cells[0] for cells in below]
        counting = names == [str(number + 1) for number in range(len(names))]
        if counting or (len(set(names)) == len(names) and not any(map(looks_like_a_value, names))):
            return ["", *header.cells]
    if len(header.cells) > width and not any(header.cells[width:]):
        return header.cells[:width]
    return header.cells


class _Head:
    """Tells title lines, the header and the first row of data apart."""

    def __init__(self, file: File, rows: list[_Row], options: CSV) -> None:
        self._name, self._rows, self._options = file.name, rows, options
        self._is_named_csv = kind_by_suffix(file.path) == "CSV"
        self._width = _table_width(rows)
        self._empty = {"", *(options.missing_values or MISSING_WORDS)}
        regular = [row.cells for row in rows if len(row.cells) == self._width]
        self._columns = list(zip(*regular[len(regular) // 2 :]))
        self._used = [at for at, cells in enumerate(self._columns) if any(cells)]
        self._numeric = [at for at in self._used if self._share(self._columns[at]) > 0.5]

    def split(self) -> tuple[Any, Any]:
        """The header and the first row of data; either may be None."""
        rows, declared = self._rows, self._options.header
        if declared is None and self._options.names is not None and not self._numeric:
            declared = False
        above = self._titles() if self._options.skip_rows is None else 0
        # In a table of text, only a gap or a row of the table's width sets a title apart.
        last = rows[max(above - 1, 0)]
        is_close = last.through == rows[above].before and len(last.cells) != self._width
        if declared is None:
            declared = self._is_header(rows[above], rows[above + 1 :])
            is_unclear = not declared or (is_close and not self._numeric)
            if above and is_unclear and self._options.names is None:
                raise self._error(
                    rows[above - 1],
                    f"is either a title, or a header that does not fit the {self._width} cells of "
                    "the rows below it",
                    f"skip_rows={rows[above].before}{'' if declared else ', header=False'}",
                    "Correct the header, name the delimiter, or, if it is a title,",
                )
        if not declared:
            return None, rows[above]
        return rows[above], next(iter(rows[above + 1 :]), None)

    def _titles(self) -> int:
        """The number of rows above the table."""
        rows = self._rows
        data = next((at for at, row in enumerate(rows) if self._is_data(row)), None)
        if data is None:
            full = (at for at, row in enumerate(rows) if self._could_be_header(row))
            return next(full, 0)
        headers = [at for at in range(data) if self._could_be_header(rows[at])]
        exact = [at for at in headers if len(rows[at].cells) == self._width] or headers[-1:]
        complete = [at for at in exact if all(rows[at].cells[1 : self._used[-1] + 1])]
        if len(complete) > 1 and self._options.header is not False:
            upper, lower = (rows[at] for at in complete[-2:])
            raise self._error(
                upper,
                f"and line {lower.before + 1} both look like a header",
                f"skip_rows={lower.before}",
                "To use the second one's names (or others, with names=[...]),",
            )
        if exact and self._options.header is not False:
            return (complete or exact)[0]
        # A row with numbers in it is a damaged row, which must be reported and not skipped.
        return next(at for at in range(data + 1) if at == data or self._is_damaged(rows[at]))

    def _share(self, cells: Sequence[str]) -> float:
        filled = [cell for cell in cells if cell not in self._empty]
        return sum(map(looks_like_a_value, filled)) / max(1, len(filled))

    def _numeric_cells(self, row: _Row) -> list[str]:
        return [row.cells[at] for at in self._numeric if at < len(row.cells)]

    def _is_data(self, row: _Row) -> bool:
        filled = sum(map(bool, row.cells))
        return (
            len(row.cells) == self._width
            and self._share(self._numeric_cells(row)) >= 0.5
            and (filled > 2 or filled > len(self._used) / 2 or not row.cells[0].endswith(":"))
        )

    def _is_damaged(self, row: _Row) -> bool:
        return self._share(row.cells) > 0.5 and sum(map(bool, row.cells)) > 1

    def _could_be_header(self, row: _Row) -> bool:
        filled = sum(map(bool, row.cells))
        if abs(len(row.cells) - self._width) > 1 or self._is_damaged(row):
            return False
        if self._numeric and self._empty.issuperset(self._numeric_cells(row)):
            return False
        return filled > len(self._used) / 2 or (not row.cells[0] and filled == len(self._used) - 1)

    def _is_header(self, row: _Row, below: list[_Row]) -> bool:
        is_header = (
            self._heads_numbers(row, below) if self._numeric else self._heads_text(row, below)
        )
        if is_header is None:
            raise self._error(
                row,
                "could be the header or a row of data",
                "header=True",
                f"Pass header=False for data or skip_rows={row.through} for a title; for a header,",
            )
        return is_header

    def _heads_text(self, row: _Row, below: list[_Row]) -> bool | None:
        """Names are taken for names, unless they are like the cells below them."""
        columns = list(zip(*(other.cells for other in below if len(other.cells) == len(row.cells))))
        for name, cells in zip(row.cells, columns):
            is_prose = _SENTENCE.match(name) and any(map(_SENTENCE.match, cells))
            if is_prose or (len(name) > 1 and cells.count(name) > 1):
                return None
        return True if len(row.cells) > 1 or self._is_named_csv else None

    def _heads_numbers(self, row: _Row, below: list[_Row]) -> bool | None:
        cells = self._numeric_cells(row)
        numbers = [cell for cell in cells if looks_like_a_value(cell)]
        words = [cell for cell in cells if cell not in self._empty and cell not in numbers]
        if not numbers:
            return bool(words) or not self._is_data(row)
        whole = [int(cell) for cell in numbers if re.fullmatch(r"[0-9]{1,9}", cell)]
        steps = {b - a for a, b in itertools.pairwise(whole)} if len(whole) == len(numbers) else {0}
        # pandas numbers its columns from 0, and statistical offices name theirs by years.
        numbered = steps == {1} and len(whole) > 2 and whole[0] == 0
        others = [cell for other in below for cell in self._numeric_cells(other)]
        years = all(map(_is_year, numbers)) and sum(map(_is_year, others)) < len(others) / 2
        fractions = any(re.search(r"\d[.,]\d", cell) for other in below for cell in other.cells)
        if len(words) > len(numbers) or (numbered and fractions):
            return True
        if years and not words and len(steps) == 1 and 0 < abs(min(steps)) <= 10:
            return True
        return None if words or numbered or years or (steps == {1} and fractions) else False

    def _error(self, row: _Row, fault: str, option: str, when: str) -> ValueError:
        return ValueError(
            f"{self._name}: line {row.before + 1} {fault}. {when} pass tfsynth.CSV(path, {option})."
        )


def _is_year(cell: str) -> bool:
    return re.fullmatch("(18|19|20)[0-9]{2}", cell) is not None
