"""The options that settle how a table is read, for every command that takes one."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

import click

from tfsynth.tables import CSV, SQL


def _listed(context: click.Context, option: click.Parameter, texts: Any) -> list[str] | None:
    """``--names a,b`` is ``--names a --names b``. When repeated, a value may hold commas."""
    if len(texts) == 1:
        return [text.strip() for text in texts[0].split(",")]
    return list(texts) or None


def list_option(name: str, help: str) -> click.Option:
    """An option whose values are separated by commas, or given one by one."""
    return click.Option([name], multiple=True, callback=_listed, metavar="A,B,...", help=help)


_CSV_OPTIONS = [
    click.Option(["--delimiter"], metavar="CHAR", help="CSV: what separates cells ('tab' too)."),
    click.Option(["--decimal"], type=click.Choice([".", ","]), help="CSV: the decimal mark."),
    click.Option(["--thousands"], metavar="CHAR", help="CSV: the mark between thousands."),
    click.Option(["--encoding"], metavar="NAME", help="CSV: the text encoding."),
    click.Option(["--header/--no-header"], default=None, help="CSV: whether a row holds names."),
    list_option("--names", "CSV: names for the columns."),
    click.Option(["--skip-rows"], type=click.IntRange(0), help="CSV: lines above the table."),
    click.Option(["--skip-footer"], type=click.IntRange(0), help="CSV: lines below the table."),
    list_option("--missing-values", "CSV: words that stand for an empty cell."),
    list_option("--text-columns", "CSV: columns that are text even if they look like numbers."),
]
_SQL_OPTIONS = [
    click.Option(["--sql"], metavar="TABLE|QUERY", help="What to read; the path is a database."),
    list_option("--key", "SQL: the columns that order the rows and tell them apart."),
]
OPTIONS = [*_CSV_OPTIONS, *_SQL_OPTIONS]


def open_table(path: str, values: Mapping[str, Any]) -> str | CSV | SQL:
    """What to pass to ``Sample``. ``values`` holds those of ``OPTIONS``, and may hold others."""
    given = {
        option.name: values[option.name]
        for option in OPTIONS
        if option.name and values.get(option.name) is not None
    }
    sql, key = given.pop("sql", None), given.pop("key", None)
    if sql is None and key is not None:
        raise click.UsageError("--key goes with --sql.")
    if sql is not None and given:
        raise click.UsageError(f"--{next(iter(given)).replace('_', '-')} is for CSV, not --sql.")
    try:
        if sql is not None:
            return SQL(path if "://" in path else f"sqlite:///{path}", sql, key=key)
        return CSV(path, **given) if given else path
    except ValueError as error:
        raise click.UsageError(str(error)) from None


@contextlib.contextmanager
def errors_in_flags() -> Iterator[None]:
    """Make errors that advise ``tfsynth.CSV(path, decimal=',')`` say ``--decimal ','``."""
    try:
        yield
    except ValueError as error:
        advice = re.sub(r"tfsynth\.CSV\(path, \.\.\.\) with ", "", str(error))
        advice = re.sub(r"tfsynth\.CSV\(path, ([^()]*)\)", r"\1", advice)
        advice = advice.replace("header=True", "--header")
        advice = re.sub(r",? header=False", " --no-header", advice)
        names = "|".join([*(option.name or "" for option in OPTIONS), "label", "missing"])
        advice = re.sub(rf"(?<= )({names})=(?!None)(?:\[('.*?'|\.\.\.)\])?", _as_flag, advice)
        if advice == str(error):
            raise
        raise ValueError(re.sub(r"(--[a-z-]+) (?=[.,] | |[.,]$)", r"\1", advice)) from error


def _as_flag(option: re.Match[str]) -> str:
    return f"--{option[1].replace('_', '-')} {option[2] or ''}"
