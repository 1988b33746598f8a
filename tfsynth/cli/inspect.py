"""``tfsynth inspect PATH``"""

import itertools
import json
import math
from typing import Any

import click

import tfsynth
from tfsynth.cli import reader_options
from tfsynth.display import text_table

_RANGE_BYTES = 256 << 20
_LINE = 100


@click.command()
@reader_options.paths
@click.option(
    "--head", type=click.IntRange(0), default=0, is_flag=False, flag_value=5, help="Show N records."
)
@click.option("--schema", is_flag=True, help="Print only a schema from which to write a mock.")
@reader_options.dialect
@reader_options.as_json
def command(
    paths: tuple[str, ...], head: int, schema: bool, dialect: str | None, as_json: bool
) -> None:
    """Show the counts, fields and value ranges of record files."""
    from tfsynth.files.fileset import summary
    from tfsynth.files.reader.file_reader import FileReader

    path = reader_options.one_or_list(paths)
    if schema:
        given: dict[str, Any] = {"dialect": dialect} if dialect else {}
        return click.echo(tfsynth.infer_schema(path, **given).to_json())
    reader = FileReader(path, dialect).surveyed(whole=True)
    reader.check_sizes()
    files = reader.described(reader.records or 0)
    ranges, seen, first = _look(reader, head)
    if as_json:
        extra = {"ranges": ranges, "ranges_from_records": seen, "head": first}
        content = reader_options.description(files) | extra | {"feature_spec": _feature_spec(files)}
        return click.echo(json.dumps(_finite(content)))
    rows = [
        (
            name,
            field.type,
            [-1] * bool(field.steps) + list(field.shape),
            _range_text(ranges.get(name)),
        )
        for name, field in files.schema.items()
    ]
    values = "values" if seen == files.records else f"values in the first {seen:,} records"
    parts = [text_table(summary(files)), text_table(rows, ("field", "type", "shape", values))]
    for number, record in enumerate(first):
        lines = [(f"  {name}", _shortened(repr(value))) for name, value in record.items()]
        parts.append(f"record {number}\n{text_table(lines)}")
    click.echo("\n\n".join(filter(None, [*parts, _feature_spec(files)])))


def _look(files: Any, head: int) -> tuple[dict[str, dict[str, Any]], int, list[dict[str, Any]]]:
    """The fields' ranges, the number of records they come from, and the first records."""
    import numpy as np

    ranges: dict[str, dict[str, Any]] = {}
    first: list[dict[str, Any]] = []
    seen = size = 0
    for records, block in files.decoded(files.runs(), files.block):
        for row in range(min(head - len(first), len(records))):
            first.append(
                {name: _plain(column.cut(row, row + 1))[0] for name, column in block.items()}
            )
        for name, column in block.items():
            values, unit = column.values.ravel(), "value"
            size += column.nbytes
            if values.dtype == object:
                values, unit = np.fromiter(map(len, values), int), "bytes"
            elif values.dtype.kind in "fV":
                values = values.astype(float)[~np.isnan(values)]
            if values.size and values.dtype.kind != "c":
                low, high = values.min().item(), values.max().item()
                known = ranges.setdefault(name, {"of": unit, "min": low, "max": high})
                known.update(min=min(low, known["min"]), max=max(high, known["max"]))
        seen += len(records)
        if size > _RANGE_BYTES and len(first) >= head:
            break
    return ranges, seen, first


def _plain(column: Any) -> list[Any]:
    values = column.values
    rows = _readable(values.astype(float).tolist() if values.dtype.kind == "V" else values.tolist())
    for edges in reversed(column.splits):
        rows = [rows[start:stop] for start, stop in itertools.pairwise(edges)]
    return rows


def _readable(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_readable, value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value) if isinstance(value, complex) else value


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become text."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _shortened(text: str) -> str:
    return text if len(text) <= _LINE else f"{text[: _LINE - 4]} ..."


def _range_text(known: dict[str, Any] | None) -> str:
    if known is None:
        return ""
    ends = (
        f"{end:.6g}" if isinstance(end, float) else str(end) for end in (known["min"], known["max"])
    )
    return " to ".join(ends) + " bytes" * (known["of"] == "bytes")


def _feature_spec(files: Any) -> str | None:
    """Python to paste, for files of Examples."""
    from tfsynth.files.fileset import features

    if files.payload not in ("example", "sequence_example"):
        return None
    kinds = [
        ("feature_spec", "FixedLenFeature"),
        ("sequence_feature_spec", "FixedLenSequenceFeature"),
    ]
    lines = []
    for feature_lists, (variable, fixed) in enumerate(kinds[: 1 + (files.payload != "example")]):
        lines.append(f"{variable} = {{")
        for key, (shape, type) in features(files, bool(feature_lists)).items():
            call = "RaggedFeature(" if shape is None else f"{fixed}({list(shape)}, "
            lines.append(f"    {key!r}: tf.io.{call}tf.{type}),")
        lines.append("}")
    return "\n".join(lines)
