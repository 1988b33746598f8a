"""The options of the commands that write files."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from typing import Any

import click

from tfsynth.cli.reader_options import DIALECT, description
from tfsynth.display import counted
from tfsynth.extras import require

FORMATS = ("tfrecord", "recordio", "mindrecord", "arrayrecord")


def _pairs(texts: tuple[str, ...]) -> Any:
    """``a=b,c=d`` as a dict, and ``a,b`` as a list; the option may also be repeated."""
    if len(texts) == 1 and texts[0].startswith("{"):
        try:
            return json.loads(texts[0])
        except json.JSONDecodeError as error:
            raise click.BadParameter(f"{texts[0]!r} is not valid JSON: {error}.") from None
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


def _note_json(context: click.Context, option: click.Parameter, wanted: bool) -> None:
    context.meta["json"] = wanted


def _flag(name: str, help: str) -> click.Option:
    return click.Option([name], is_flag=True, default=None, help=help)


def _option(name: str, help: str, **keys: Any) -> click.Option:
    return click.Option([name], help=help, **keys)


_COUNT = click.IntRange(1)
_LIST: dict[str, Any] = {"multiple": True, "metavar": "A,B,..."}
OPTIONS = [
    _option(
        "--format",
        "The file format. By default the path's suffix decides.",
        type=click.Choice(FORMATS),
    ),
    _option("--shards", "The number of files.", type=_COUNT),
    _option("--shard-size", "The approximate size of each file, such as 256MB.", metavar="SIZE"),
    _option(
        "--shard-name",
        "A template for the files' names, such as '{stem}{suffix}-{index:05d}-of-{count:05d}'.",
        metavar="TEMPLATE",
    ),
    _option(
        "--schema", "The fields to write and their types, as JSON or a JSON file.", metavar="JSON"
    ),
    _option(
        "--names", "Names for the fields in order, or OLD=NEW pairs.", callback=_names, **_LIST
    ),
    _option(
        "--encoding",
        "How to store fields: raw, jpeg, png or float32. Give one for all, or NAME=ENCODING pairs.",
        callback=_encoding,
        **_LIST,
    ),
    _option(
        "--floats",
        "float32 rounds float64 fields, as most parsers expect. By default they stay exact.",
        type=click.Choice(["float32", "exact"]),
    ),
    _flag("--overwrite", "Replace the files of an earlier write to this path."),
    _flag("--manifest/--no-manifest", "Write the manifest _NAME.json. On by default."),
    _flag("--progress/--no-progress", "Show a progress bar. On by default in a terminal."),
    _option(
        "--compression",
        "TFRecord: how to compress. A suffix such as .gz implies it.",
        type=click.Choice(["gzip", "zlib"], case_sensitive=False),
    ),
    _flag("--index", "TFRecord and RecordIO: also write .idx files."),
    _option(
        "--payload",
        "What a record holds: an Example, SageMaker's protobuf, MXNet's IRHeader, or plain bytes.",
        type=click.Choice(["example", "protobuf", "mxnet", "raw"]),
    ),
    _option("--dialect", "RecordIO: the dialect to write. Choose dmlc for MXNet.", type=DIALECT),
    _option("--parts", "RecordIO: cut each record into this many parts.", type=_COUNT),
    _option("--index-fields", "MindRecord: the fields to index.", callback=_names, **_LIST),
    _option("--version", "MindRecord: the format's version.", type=click.Choice(["3.0", "2.0"])),
    _option(
        "--page-size",
        "MindRecord: the size of a page. By default the data decides.",
        metavar="SIZE",
    ),
    click.Option(
        ["--json"],
        is_flag=True,
        callback=_note_json,
        expose_value=False,
        help="Describe what was written as JSON.",
    ),
]
PARALLEL_OPTIONS = [
    _option("--workers", "The number of threads that write shards.", type=_COUNT),
    _option("--only", "Write only these shards, such as 3 or 0-7.", callback=_only, **_LIST),
    _flag("--resume", "Write the missing shards, and then the manifest."),
    _option(
        "--spark", "Write each shard in a task of this Spark master or sc:// URL.", metavar="MASTER"
    ),
]


def take(values: dict[str, Any], path: str, tables: bool = False) -> dict[str, Any]:
    """Move the sink's options out of ``values``, and refuse those of another format."""
    from tfsynth import storage
    from tfsynth.conversion import targets
    from tfsynth.files.writer import sinks

    formats: Any = targets if tables else sinks
    names = [option.name or "" for option in OPTIONS + PARALLEL_OPTIONS] + ["formulas"]
    given = {name: value for name in names if (value := values.pop(name, None)) is not None}
    try:
        format = formats.format_for(path, given.pop("format", None))
    except ValueError:
        raise click.UsageError(
            f"The suffix of {storage.redacted(path)!r} does not show a format. End it with "
            ".tfrecord, .rec, .mindrecord or .array_record, or pass --format."
        ) from None
    for name in given:
        if name not in formats.options_of(format):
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
    existing, builder = sql.SparkSession.getActiveSession(), sql.SparkSession.builder
    try:
        builder = builder.remote(master) if master.startswith("sc://") else builder.master(master)
        session = existing or builder.getOrCreate()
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
    if click.get_current_context().meta["json"]:
        click.echo(json.dumps(description(files) | {"finished": not partial}), err=path == "-")
        return
    from tfsynth import storage

    count, path = len(files.paths), storage.redacted(path)
    where = f"{count:,} shards of {path}" if count > 1 else "".join(files.paths) or path
    message = f"Wrote {counted(files.records, 'record')} ({files.bytes:,} bytes) to {where}."
    if partial:
        message += " Run again with --resume in place of --only to finish the set."
    if files.paths or sys.stderr.isatty():
        click.echo(message, err=not files.paths)
