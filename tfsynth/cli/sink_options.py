"""The options of the commands that write files."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from typing import Any

import click

from tfsynth.extras import require

FORMATS = ("tfrecord", "recordio", "mindrecord")
DIALECT = click.Choice(["sagemaker", "dmlc"])


def _pairs(texts: tuple[str, ...]) -> Any:
    """``a=b,c=d`` as a dict, and ``a,b`` as a list; the option may also be repeated."""
    if len(texts) == 1 and texts[0].startswith("{"):
        return json.loads(texts[0])
    items = texts[0].split(",") if len(texts) == 1 else texts
    if all("=" in item for item in items):
        return dict(item.rsplit("=", 1) for item in items) or None
    return list(items)


def _names(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> Any:
    return _pairs(texts)


def _encoding(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> Any:
    found = _pairs(texts)
    return found[0] if isinstance(found, list) and len(found) == 1 else found


def _only(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> Any:
    numbers: list[int] = []
    for item in ",".join(texts).split(",") if texts else []:
        first, dash, last = item.strip().partition("-")
        if not first.isdecimal() or (dash and not (last.isdecimal() and int(last) >= int(first))):
            raise click.BadParameter(f"{item!r} is not a shard's number or a range such as 0-3.")
        numbers += range(int(first), int(last or first) + 1)
    return numbers or None


def _flag(name: str, help: str) -> click.Option:
    return click.Option([name], is_flag=True, default=None, help=help)


_COUNT = click.IntRange(1)
_LIST: dict[str, Any] = {"multiple": True, "metavar": "A,B,..."}
OPTIONS = [
    click.Option(["--format"], type=click.Choice(FORMATS), help="By default from the suffix."),
    click.Option(["--shards"], type=_COUNT, help="The number of files."),
    click.Option(["--shard-size"], metavar="SIZE", help="Such as 256MB; picks the number."),
    click.Option(["--names"], callback=_names, help="Field names, or OLD=NEW.", **_LIST),
    click.Option(["--encoding"], callback=_encoding, help="raw, or NAME=raw|jpeg|png.", **_LIST),
    _flag("--overwrite", "Replace an existing set."),
    _flag("--manifest/--no-manifest", "Write _NAME.json, as by default."),
    _flag("--progress/--no-progress", "By default shown on a terminal."),
    click.Option(["--compression"], type=click.Choice(["gzip", "zlib"], False), help="TFRecord."),
    _flag("--index", "TFRecord, RecordIO: write .idx files."),
    click.Option(["--payload"], type=click.Choice(["example", "protobuf", "mxnet", "raw"])),
    click.Option(["--dialect"], type=DIALECT, help="RecordIO: dmlc for MXNet."),
    click.Option(["--parts"], type=_COUNT, help="RecordIO: parts per record."),
    click.Option(["--index-fields"], callback=_names, help="MindRecord: to index.", **_LIST),
    click.Option(["--version"], type=click.Choice(["3.0", "2.0"]), help="MindRecord."),
    click.Option(["--page-size"], metavar="SIZE", help="MindRecord: by default from the data."),
]
PARALLEL_OPTIONS = [
    click.Option(["--workers"], type=_COUNT, help="Threads that write shards."),
    click.Option(["--only"], callback=_only, help="Write just these shards: 3, or 0-7.", **_LIST),
    _flag("--resume", "Write the missing shards, and then the manifest."),
    click.Option(["--spark"], metavar="MASTER", help="Write each shard in a Spark task."),
]


def take(values: dict[str, Any], path: str) -> dict[str, Any]:
    """Move the sink's options out of ``values``, and refuse those of another format."""
    from tfsynth.files.writer.sinks import SINKS, format_for

    names = [option.name or "" for option in OPTIONS + PARALLEL_OPTIONS]
    given = {name: value for name in names if (value := values.pop(name, None)) is not None}
    try:
        format = format_for(path, given.pop("format", None))
    except ValueError:
        raise click.UsageError(
            f"The suffix of {path!r} does not show a format. End it with .tfrecord, .rec or "
            ".mindrecord, or pass --format."
        ) from None
    for name in given:
        if name not in SINKS[format].__kwdefaults__:
            raise click.UsageError(f"--{name.replace('_', '-')} does not apply to {format}.")
    return given | {"format": format}


@contextlib.contextmanager
def spark_session(master: str | None) -> Iterator[Any]:
    if master is None:
        yield None
        return
    sql = require("pyspark.sql", "spark", "--spark")
    if master.startswith("local"):  # whose workers would otherwise run whichever Python is on PATH
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    existing = sql.SparkSession.getActiveSession()
    try:
        session = existing or sql.SparkSession.builder.master(master).getOrCreate()
    except Exception as error:  # Java's, which are of no class that we could name
        reason = " ".join(str(error).splitlines()[:2])
        raise RuntimeError(
            f"Spark did not start on {master!r}; it needs Java 17. {reason}"
        ) from error
    try:
        yield session
    finally:
        if not existing:
            session.stop()


def report(files: Any, path: str, partial: bool = False) -> None:
    """Say what was written; on stderr if the records themselves went to stdout."""
    count = len(files.paths)
    where = f"{count:,} shards of {path}" if count > 1 else "".join(files.paths) or path
    rest = " Run again with --resume in place of --only to finish the set." * partial
    message = f"Wrote {files.records:,} records ({files.bytes:,} bytes) to {where}.{rest}"
    if files.paths or sys.stderr.isatty():
        click.echo(message, err=not files.paths)
