"""Tables and progress bars, for notebooks and terminals."""

import contextlib
import html
import importlib.util
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

_READING: ContextVar[Any] = ContextVar("reading", default=None)


def html_table(title: str, rows: Iterable[Sequence[object]], header: Sequence[object] = ()) -> str:
    """A captioned HTML table in which every piece of text is escaped."""

    def line(cells: Sequence[object], tag: str) -> str:
        style = 'style="text-align:left"'
        escaped = (f"<{tag} {style}>{html.escape(str(cell))}</{tag}>" for cell in cells)
        return f"<tr>{''.join(escaped)}</tr>" if cells else ""

    caption = f'<caption style="text-align:left"><b>{html.escape(title)}</b></caption>'
    body = line(header, "th") + "".join(line(row, "td") for row in rows)
    # The classes stop Jupyter from typesetting text between dollar signs.
    return f'<table class="tex2jax_ignore mathjax_ignore">{caption}{body}</table>'


def text_table(rows: Iterable[Sequence[object]], header: Sequence[object] = ()) -> str:
    """Left-aligned columns, with control characters made visible.

    >>> print(text_table([("x", "float32"), ("label", "int64")], header=("field", "type")))
    field  type
    x      float32
    label  int64
    """
    lines = [[_printable(str(cell)) for cell in row] for row in (header, *rows) if row]
    widths = [max(map(len, column)) for column in zip(*lines)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def counted(count: int, noun: str) -> str:
    """A number with its noun.

    >>> counted(1, "record"), counted(2000, "record")
    ('1 record', '2,000 records')
    """
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def progress_bar(progress: bool | None, total: int | None, title: str, unit: str) -> Any:
    """A tqdm bar on stderr. With ``progress=None`` it shows only to a person, on slow work."""
    in_notebook = "ipykernel" in sys.modules
    if in_notebook and importlib.util.find_spec("ipywidgets"):
        from tqdm.auto import tqdm
    else:
        from tqdm import tqdm
    watched = in_notebook or (sys.stderr is not None and sys.stderr.isatty())
    return tqdm(
        total=total,
        desc=title,
        unit=f" {unit}",
        unit_scale=True,
        disable=not (watched if progress is None else progress),
        delay=1.0 if progress is None else 0.0,
        leave=bool(progress),
    )


@contextlib.contextmanager
def reading_bar(progress: bool | None) -> Iterator[None]:
    """A bar for a first pass over some input, which ``count_read`` moves on."""
    with progress_bar(progress, None, "Reading", "B") as bar:
        token = _READING.set(bar)
        try:
            yield
        finally:
            _READING.reset(token)


def count_read(size: int) -> None:
    """Add so many bytes to the ``reading_bar``, if this thread has one."""
    if (bar := _READING.get()) is not None:
        bar.update(size)
