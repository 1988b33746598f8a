"""From CSV text to rows of cells. A cell is None if it is empty and has no quotes."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

_LONGEST_ROW = 1 << 26
_LINE = r"([^\r\n]*)(?:\r\n?|\n|\Z)"
_TEXT_LINE, _BYTES_LINE = re.compile(_LINE), re.compile(_LINE.encode())
_PLAIN_QUOTES = "If quotes are plain characters here, pass tfsynth.CSV(path, quotes=False)."


@dataclass(frozen=True)
class Grid:
    """``names`` has one entry for each cell of a row; those in ``unnamed`` were made up."""

    delimiter: str
    quotes: bool | None = True  # None, between tabs, is True unless the file shows otherwise
    trim: bool = True  # whether spaces around a cell without quotes are padding
    skip_lines: int = 0
    names: tuple[str, ...] = ()
    unnamed: frozenset[str] = frozenset()
    has_header: bool = False
    blank_is_row: bool = False  # as pyarrow and Polars write the null of a single column
    quotes_all_text: bool = False  # as pyarrow does, so that `""` is never a null


class Row(NamedTuple):
    before: int  # the lines above it
    through: int  # the lines up to its end
    cells: list[str | None]


class BadRow(Exception):
    """Text that is no row of the table, below ``lines`` lines of its chunk."""

    def __init__(self, lines: int, fault: str, shows_no_quoting: bool = False) -> None:
        self.lines, self.fault, self.shows_no_quoting = lines, fault, shows_no_quoting


def chunks(blocks: Iterable[bytes], grid: Grid, skip_footer: int) -> Iterator[bytes]:
    """The text below the header, in chunks that end where a row ends."""
    held, skip_lines = b"", grid.skip_lines
    for block in blocks:
        # What is held is cut only now that more follows, so that a footer stays in one chunk.
        if held and not skip_lines:
            end = _last_row_end(_without_footer(held, grid, skip_footer), grid)
            end = len(held) if not end and len(held) > _LONGEST_ROW else end  # which gives an error
            if end:
                yield held[:end]
            held = held[end:]
        held, start = held + block, 0
        while skip_lines and (end := _BYTES_LINE.match(held, start).end()) < len(held):  # type: ignore[union-attr]
            start, skip_lines = end, skip_lines - 1
        held = held[start:]
    if not skip_lines and (rest := _without_footer(held, grid, skip_footer)):
        yield rest


def count_lines(text: bytes) -> int:
    """The number of line ends, of any kind."""
    return text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n")


def parse(text: str, grid: Grid) -> Iterator[Row]:
    """Each line, or several where a cell in quotes spans them."""
    spaced, mark = grid.delimiter == " ", re.escape(grid.delimiter)
    stop, pad = (r" \t", r"[ \t]*+") if spaced else (mark, " *+")
    after = rf"(?:{pad}(?=[\r\n]|\Z)|" + (r"([ \t]+))" if spaced else f"{pad}({mark}))")
    cell = re.compile(
        rf'(?:{pad}"((?:[^"]++|"")*+)"|{pad * spaced}(?!{pad}")([^{stop}\r\n]*+)){after}'
    )
    at = lines = 0
    while at < len(text):
        line, start = _TEXT_LINE.match(text, at), at
        assert line
        if grid.quotes is False or '"' not in line[1]:
            plain = line[1].split(None if spaced else grid.delimiter)
            cells = [(each.strip() if grid.trim else each) or None for each in plain]
        else:
            cells, more = [], True
            while more:
                if not (found := cell.match(text, at)):
                    raise _bad_quote(text, at, lines)
                quoted, bare, more, at = found[1], found[2], bool(found[3]), found.end()
                if grid.quotes is None and bare and '"' in bare:
                    raise BadRow(lines, f"has a quote within a cell. {_PLAIN_QUOTES}", True)
                bare = bare.strip() if bare and grid.trim else bare
                cells.append((bare or None) if quoted is None else quoted.replace('""', '"'))
        before, at = lines, _TEXT_LINE.match(text, at).end()  # type: ignore[union-attr]
        lines += 1 if at == line.end() else len(text[start:at].encode().splitlines())
        yield Row(before, lines, cells)


def split(chunk: bytes, grid: Grid) -> pa.Table:
    """The cells of each row of the table."""
    table = _split_by_arrow(chunk, grid) if _suits_arrow(chunk, grid) else None
    if table is None:  # The careful way either copes, or says where the fault is.
        columns = list(zip(*(row.cells for row in table_rows(chunk, grid))))
        columns = columns or [()] * len(grid.names)
        table = pa.table([pa.array(cells, pa.string()) for cells in columns], names=grid.names)
    if grid.quotes is None and b'"' in chunk:
        lines = _split_by_arrow(chunk, Grid(grid.delimiter, False, names=grid.names))
        if lines is not None and len(lines) > len(table):
            row = next(row for row in table_rows(chunk, grid) if row.through > row.before + 1)
            raise BadRow(
                row.before,
                f"opens a quote that takes in the next {row.through - row.before - 1} lines, which "
                f"are whole rows too. {_PLAIN_QUOTES} If they enclose cells, pass quotes=True.",
            )
    return table


def table_rows(chunk: bytes, grid: Grid) -> Iterator[Row]:
    """The rows that ``split`` gives, slowly."""
    width = len(grid.names)
    for row in parse(chunk.decode(), grid):
        cells = row.cells
        is_blank = len(cells) < max(width, 2) and not any(cell and cell.strip() for cell in cells)
        if is_blank and (width > 1 or (cells in ([], [None]) and not grid.blank_is_row)):
            continue
        if is_blank or (grid.has_header and grid.unnamed.issuperset(grid.names[len(cells) :])):
            cells += [None] * (width - len(cells))
        if len(cells) < width or any(cells[width:]):
            raise BadRow(row.before, _ragged(cells, grid))
        if width == 1 and cells == [""] and not grid.quotes_all_text:
            cells = [None]  # as pandas writes the null of a single column
        yield row._replace(cells=cells[:width])


def _bad_quote(text: str, at: int, lines: int) -> BadRow:
    is_closed = re.compile(r'\s*"(?:[^"]++|"")*+"').match(text, at)
    fault = "has text after a closing quote" if is_closed else "opens a quote that is not closed"
    return BadRow(lines, f"{fault}. Correct the line. {_PLAIN_QUOTES}", True)


def _ragged(cells: list[str | None], grid: Grid) -> str:
    width = len(grid.names)
    count = "1 cell" if len(cells) == 1 else f"{len(cells)} cells"
    found = f"has {count}, but the table has {width} columns: "
    if len(cells) > width:
        return (
            f"{found}{(cells[width] or '')[:40]!r} comes after column {grid.names[-1][:40]!r}. A "
            f"cell that holds {grid.delimiter!r} needs quotes."
        )
    return (
        f"{found}it ends with {(cells[-1] or '')[:40]!r}, before column "
        f"{grid.names[len(cells)][:40]!r}. Correct the line; for notes below the table, pass "
        "tfsynth.CSV(path, skip_footer=LINES)."
    )


def _suits_arrow(chunk: bytes, grid: Grid) -> bool:
    """Arrow knows no runs of spaces, accepts any stray quote, and forgets which cells had them."""
    if grid.quotes is False or b'"' not in chunk:
        return grid.delimiter != " "
    inner = r'(?:[^"]|"")*'
    if grid.trim:
        inner = rf'(?:(?:[^"\s]|"")(?:{inner}(?:[^"\s]|""))?)?'
    stop = rf"\x{ord(grid.delimiter):02x}\r\n"
    cell = f'(?:"{inner}"|[^"{stop}]*)'
    is_sound = pc.match_substring_regex(pa.array([chunk]), f"^{cell}(?:[{stop}]{cell})*$")
    return grid.delimiter != " " and len(grid.names) > 1 and is_sound[0].as_py()


def _split_by_arrow(chunk: bytes, grid: Grid) -> pa.Table | None:
    has_quotes = grid.quotes is not False and b'"' in chunk
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(chunk),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(chunk) + 1, column_names=grid.names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=grid.delimiter,
                quote_char=has_quotes and '"',
                newlines_in_values=has_quotes,
                ignore_empty_lines=not grid.blank_is_row,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(grid.names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
    except pa.ArrowInvalid:
        return None
    if not grid.trim or b" " not in chunk:
        return table
    columns = []
    for cells in table.columns:
        trimmed = pc.ascii_trim_whitespace(cells)
        columns.append(pc.if_else(pc.ascii_is_space(cells), None, trimmed))
    # In a single column, a line of spaces is a blank line.
    return None if len(columns) == 1 and columns[0].null_count else pa.table(columns, grid.names)


def _last_row_end(text: bytes, grid: Grid) -> int:
    # A final \r may be the first half of \r\n.
    end = max(text.rfind(b"\n"), text.rfind(b"\r", 0, len(text) - 1)) + 1
    if grid.quotes is False or b'"' not in text or text.count(b'"', 0, end) % 2 == 0:
        return end
    # The line end is within quotes, or a quote is a sign for inches. Only parsing can tell.
    mark = re.escape(grid.delimiter.encode())
    cell = rb'(?: *+"(?:[^"]++|"")*+"|(?! *"))[^%s\r\n]*+' % mark
    whole_rows = re.compile(rb"(?:%s(?:%s%s)*+(?:\r\n?|\n))*+" % (cell, mark, cell))
    return whole_rows.match(text, 0, end).end()  # type: ignore[union-attr]


def _without_footer(text: bytes, grid: Grid, count: int) -> bytes:
    """``text`` without its last ``count`` lines that hold anything, and a spreadsheet's padding."""
    padding = f"\r\n{grid.delimiter}".encode()
    for _ in range(count):
        text = text.rstrip(padding + b' "')
        text = text[: max(text.rfind(b"\n"), text.rfind(b"\r")) + 1]
    end = len(text.rstrip(padding + b" "))
    if not grid.trim:  # Then spaces are a value, unless they are all that a longer row has.
        mark = re.escape(padding[2:])
        spaces = rb" %s|%s " % (mark, mark) if len(grid.names) > 1 else b" "
        end = max([end, *(found.end() for found in re.compile(spaces).finditer(text, end))])
    return text[: end and _BYTES_LINE.match(text, end).end()]  # type: ignore[union-attr]
