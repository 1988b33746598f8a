"""The options that settle how a table is read, for every command that takes one."""

import contextlib
import copy
import dataclasses
import re
import warnings
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import click

from tfsynth.tables import CSV, SQL, TextLines, Workbook
from tfsynth.tables.paths import kind_by_suffix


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
    click.Option(["--quotes/--no-quotes"], default=None, help="CSV: whether quotes enclose cells."),
    click.Option(["--trim/--no-trim"], default=None, help="CSV: whether spaces are padding."),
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
_OTHER_OPTIONS = [
    click.Option(["--sheet"], metavar="NAME", help="Workbook: the sheet to read."),
    click.Option(["--lines"], is_flag=True, default=None, help="Read each line as one text."),
]
OPTIONS = [*_CSV_OPTIONS, *_OTHER_OPTIONS, *_SQL_OPTIONS]
CATEGORICAL_COLUMNS = list_option(
    "--categorical-columns", "One-hot encode these columns only. They may hold numbers."
)
_CALLED = {SQL: "--sql", TextLines: "--lines", Workbook: "a workbook"}
_SHARED_WITH_SINKS = ("encoding", "names")
_ARGUMENTS = [*(option.name or "" for option in OPTIONS), "label", "missing", "features", "holdout"]


def options_beside_a_sink() -> list[click.Option]:
    """``OPTIONS``, with the prefix ``--csv-`` on those that a sink also has."""
    options = [copy.copy(option) for option in OPTIONS]
    for option in options:
        if option.name in _SHARED_WITH_SINKS:
            option.name, option.opts = f"csv_{option.name}", [f"--csv-{option.name}"]
    return options


def take_beside_a_sink(values: dict[str, Any]) -> dict[str, Any]:
    """Remove the values of ``options_beside_a_sink``, and give them for ``open_table``."""
    names = (option.name or "" for option in options_beside_a_sink())
    return {name.removeprefix("csv_"): values.pop(name) for name in names}


def settle_categorical(values: dict[str, Any]) -> None:
    """Make one argument of ``--categorical`` and ``--categorical-columns``."""
    if listed := values.pop("categorical_columns", None):
        if values.get("categorical"):
            raise click.UsageError("Give --categorical or --categorical-columns, not both.")
        values["categorical"] = listed


def open_table(path: str, values: Mapping[str, Any]) -> Any:
    """What to pass to ``Sample``. ``values`` holds those of ``OPTIONS``, and may hold others."""
    given = {
        option.name: values[option.name]
        for option in OPTIONS
        if option.name and values.get(option.name) is not None
    }
    sql, key = given.pop("sql", None), given.pop("key", None)
    if sql is None and key is not None:
        raise click.UsageError("--key goes with --sql.")
    kind: Any = CSV
    if sql is not None:
        kind = SQL
    elif given.pop("lines", None):
        kind = TextLines
    elif "sheet" in given or (given and kind_by_suffix(path) == "workbook"):
        kind = Workbook
    for name in given.keys() - {field.name for field in dataclasses.fields(kind)}:
        raise click.UsageError(f"--{name.replace('_', '-')} is for CSV, not {_CALLED[kind]}.")
    try:
        if sql is not None:
            return SQL(path if "://" in path else f"sqlite:///{path}", sql, key=key)
        return path if kind is CSV and not given else kind(path, **given)
    except ValueError as error:
        raise click.UsageError(str(error)) from None


@contextlib.contextmanager
def advice_in_flags(beside_a_sink: bool = False) -> Iterator[None]:
    """Make errors and warnings say ``--decimal ','`` for ``tfsynth.CSV(path, decimal=',')``."""
    prefixed = _SHARED_WITH_SINKS if beside_a_sink else ()
    with warnings.catch_warnings():
        show: Any = warnings.showwarning
        warnings.showwarning = lambda message, *where: show(  # type: ignore[assignment]
            type(message)(_in_flags(str(message), prefixed)), *where
        )
        try:
            yield
        except ValueError as error:
            advice = _in_flags(str(error), prefixed)
            if advice == str(error):
                raise
            raise ValueError(advice) from error


def _in_flags(advice: str, prefixed: Collection[str]) -> str:
    def as_flag(option: re.Match[str]) -> str:
        name = {"categorical": "categorical_columns"}.get(option[1], option[1])
        return f"--{name.replace('_', '-')} {option[2] or ''}"

    def unwrapped(call: re.Match[str]) -> str:
        options = call[1]
        for name in prefixed:
            options = re.sub(rf"\b{name}=(?:\[(\.\.\.)\])?", rf"--csv-{name} \1", options)
        return options

    advice = advice.replace("tfsynth.TextLines(path)", "--lines")
    advice = re.sub(r"tfsynth\.(?:CSV|Workbook)\(path, \.\.\.\) with ", "", advice)
    advice = re.sub(r"tfsynth\.(?:CSV|Workbook|TextLines)\(path, ([^()]*)\)", unwrapped, advice)
    advice = re.sub(r"\b(header|categorical|quotes|trim)=True", r"--\1", advice)
    advice = re.sub(r"\b(allow_\w+)=True", lambda flag: f"--{flag[1].replace('_', '-')}", advice)
    advice = re.sub(r",? (header|quotes)=False", r" --no-\1", advice)
    advice = re.sub(r'\bfloats="(\w+)"', r"--floats \1", advice)
    advice = advice.replace("use tfsynth.convert to", "use `tfsynth convert` to")
    names = "|".join(name for name in [*_ARGUMENTS, "categorical"] if name not in prefixed)
    advice = re.sub(rf"(?<= )({names})=(?!None)(?:\[('.*?'|\.\.\.)\])?", as_flag, advice)
    return re.sub(r"(--[a-z-]+) (?=[.,] | |[.,]$)", r"\1", advice).replace(" ....", " A,B.")
