"""From a chunk of CSV text to columns of text."""

import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tfsynth.tables.backends.csv import text
from tfsynth.tables.backends.csv.grid import Grid


class BadRecord(Exception):
    """A record that is no row of the table, below ``lines`` lines of its chunk."""

    def __init__(self, lines: int, fault: str) -> None:
        self.lines, self.fault = lines, fault


def split(chunk: bytes, grid: Grid) -> pa.Table:
    """The cells of each row that has any. They may keep their spaces."""
    if _suits_arrow(chunk, grid.delimiter):
        try:
            return _without_empty_rows(_split_fast(chunk, grid))
        except pa.ArrowInvalid:
            pass  # The careful way either copes, or says where the fault is.
    columns = list(zip(*(cells for _, cells in numbered_rows(chunk, grid))))
    columns = columns or [()] * len(grid.names)
    return pa.table([pa.array(cells, pa.string()) for cells in columns], names=grid.names)


def numbered_rows(chunk: bytes, grid: Grid) -> Iterator[tuple[int, list[str]]]:
    """The rows that ``split`` gives, slowly, each with the number of lines above it."""
    width, end = len(grid.names), "\0end"
    # An open quote swallows the rest of the text, and so this last record too.
    for before, _, cells in text.records(f"{chunk.decode()}\n{end}", grid.delimiter):
        if cells == [end]:
            return
        if cells and (cells[-1].endswith(end) or cells[-1] == text.UNCLOSED):
            raise BadRecord(before, "opens a quote that is not closed. Close it, or remove it.")
        if not any(cells):
            continue
        if grid.has_header and grid.unnamed.issuperset(grid.names[len(cells) :]):
            cells += [""] * (width - len(cells))
        if len(cells) < width or any(cells[width:]):
            raise BadRecord(before, _ragged(cells, grid))
        yield before, cells[:width]


def _ragged(cells: list[str], grid: Grid) -> str:
    width = len(grid.names)
    count = "1 cell" if len(cells) == 1 else f"{len(cells)} cells"
    found = f"has {count}, but the table has {width} columns: "
    if len(cells) > width:
        return (
            f"{found}{cells[width]!r} comes after column {grid.names[-1]!r}. A cell that "
            f"holds {grid.delimiter!r} needs quotes."
        )
    return (
        f"{found}it ends with {cells[-1][:40]!r}, before column {grid.names[len(cells)]!r}. "
        "Correct the line; for notes below the table, pass tfsynth.CSV(path, skip_footer=LINES)."
    )


def _suits_arrow(chunk: bytes, delimiter: str) -> bool:
    """Arrow accepts an unclosed quote, and knows neither runs of spaces nor a quote after one."""
    if delimiter == " ":
        return False
    if b'"' not in chunk:
        return True
    after_space = re.compile(rb'(?:^|[\r\n%s]) +"' % re.escape(delimiter.encode()))
    return chunk.count(b'"') % 2 == 0 and not (b' "' in chunk and after_space.search(chunk))


def _split_fast(chunk: bytes, grid: Grid) -> pa.Table:
    return pyarrow.csv.read_csv(
        pa.BufferReader(chunk),
        read_options=pyarrow.csv.ReadOptions(
            use_threads=False, block_size=len(chunk) + 1, column_names=grid.names
        ),
        parse_options=pyarrow.csv.ParseOptions(
            delimiter=grid.delimiter, newlines_in_values=b'"' in chunk
        ),
        convert_options=pyarrow.csv.ConvertOptions(
            check_utf8=False, column_types=dict.fromkeys(grid.names, pa.string())
        ),
    )


def _without_empty_rows(rows: pa.Table) -> pa.Table:
    empty = None
    for column in rows.columns:
        blank = pc.or_(pc.equal(pc.binary_length(column), 0), pc.utf8_is_space(column))
        empty = blank if empty is None else pc.and_(empty, blank)
        if not pc.any(empty).as_py():
            return rows
    return rows.filter(pc.invert(empty))
