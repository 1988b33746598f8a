"""``tfsynth inspect PATH``"""

import itertools
import json
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

import tfsynth
from tfsynth.cli import reader_options, source_options
from tfsynth.display import text_table

if TYPE_CHECKING:
    from tfsynth.files.reader.file_reader import FileReader

_SAMPLE_BYTES = 256 << 20
_LINE = 100
_CLASSES_SHOWN = 12


_KEEP = source_options.some_or_all(
    "keep", bool | list[str], "With --schema: the fields whose real categories it may hold, or all."
)


@click.command(short_help="Show the counts, fields and values of record files.", params=[_KEEP])
@reader_options.paths
@click.option(
    "--head",
    type=click.IntRange(0),
    default=0,
    is_flag=False,
    flag_value=5,
    metavar="[N]",
    help="Also show the first N records, or 5 without a number.",
)
@click.option("--schema", is_flag=True, help="Print only a schema, for `write from-schema`.")
@click.option("--label", help="With --schema: the field whose classes are described one by one.")
@reader_options.split
@reader_options.dialect
@reader_options.as_json
def command(
    paths: tuple[str, ...],
    head: int,
    schema: bool,
    keep: Any,
    label: str | None,
    split: str | None,
    dialect: str | None,
    as_json: bool,
) -> None:
    """Show the counts, fields and values of record files, and code that parses them.

    PATH is a file, the path that shards were written to, a glob in quotes, or a folder. For a
    folder with several sets of files or TFDS splits, each one is shown.
    """
    from tfsynth.files.reader.file_reader import FileReader
    from tfsynth.files.reader.validation import sets_at

    path = reader_options.one_or_list(paths)
    if schema:
        given: dict[str, Any] = {"dialect": dialect} if dialect else {}
        return click.echo(
            tfsynth.infer_schema(path, label=label, keep=keep or (), **given).to_json()
        )
    if keep or label:
        raise click.UsageError("--keep and --label go with --schema.")
    if split or len(sets := sets_at(path)) < 2:
        report = _Report.of(FileReader(path, dialect, split=split), head)
        return click.echo(json.dumps(report.to_json()) if as_json else report.to_text())
    found: dict[str, Any] = {}
    for name, (own_path, own_split) in sets.items():
        try:
            report = _Report.of(FileReader(own_path, dialect, split=own_split), head)
            found[name], text = report.to_json(), report.to_text()
        except (ValueError, OSError) as error:  # One bad set must not hide the others.
            found[name], text = {"error": str(error)}, f"Error: {error}"
        if not as_json:
            click.echo(f"{text_table([[f'== {name} ==']])}\n{text}\n")
    if as_json:
        click.echo(json.dumps({"sets": found}))
    if failed := [name for name, each in found.items() if "error" in each]:
        raise ValueError(f"These sets cannot be read: {', '.join(failed)}.")


@dataclass(frozen=True)
class _Report:
    files: Any  # the FileSet
    fields: dict[str, Any]  # as they are stored
    ranges: dict[str, dict[str, Any]]
    facts: dict[str, dict[str, Any]]
    seen: int  # the records that ranges and facts come from
    head: list[dict[str, Any]]

    @classmethod
    def of(cls, reader: "FileReader", head: int) -> "_Report":
        from tfsynth.columns.block import block_bytes
        from tfsynth.files.reader.statistics import FieldStatistics
        from tfsynth.formats import images

        reader.check_sizes()
        reader = reader.surveyed(whole=True, omit_conflicts=True)
        fields, seen, size = reader.layout.fields, 0, 0
        statistics = {name: FieldStatistics() for name in fields}
        first: list[dict[str, Any]] = []

        def decode(records: Any) -> Any:
            return reader.block(records), records.lists()

        for records, (block, lists) in reader.decoded(reader.runs(), decode):
            for row in range(min(head - len(first), len(records))):
                first.append({name: _plain(block[name].cut(row, row + 1))[0] for name in block})
            for name, field in fields.items():
                if field.encoding in images.KINDS and field.key in lists:
                    statistics[name].add_images(lists[field.key].values)
                varies = -1 in field.undecoded().shape
                statistics[name].add(block[name], field.shape.index(-1) if varies else None)
            seen, size = seen + len(records), size + block_bytes(block)
            if size > _SAMPLE_BYTES and len(first) >= head:
                break
        ranges = {
            name: {"of": "bytes" if each.is_text else "value", **vars(each.values)}
            for name, each in statistics.items()
            if each.values
        }
        facts = {name: each.to_json() for name, each in statistics.items()}
        return cls(reader.described(reader.records or 0), fields, ranges, facts, seen, first)

    def _code(self) -> str | None:
        from tfsynth.cli.parsing_code import parsing_code

        return parsing_code(self.files, self.fields, self.facts)

    def to_json(self) -> dict[str, Any]:
        more = {"ranges": self.ranges, "statistics": self.facts, "ranges_from_records": self.seen}
        more |= {"head": self.head, "feature_spec": self._code()}
        return _finite(reader_options.description(self.files) | more)

    def to_text(self) -> str:
        from tfsynth.files.fileset import summary

        rows: list[tuple[object, ...]] = []
        for name, field in self.fields.items():
            lines = (
                [_span(known) + (" bytes" if known["of"] == "bytes" else "")]
                if (known := self.ranges.get(name))
                else []
            )
            first, *others = [*lines, *_sentences(self.facts[name], field.class_names)] or [""]
            rows += [(name, field.type, list(field.shape), first)]
            rows += [("", "", "", line) for line in others]
        whole = self.seen == self.files.records
        values = "values" if whole else f"values in the first {self.seen:,} records"
        parts = [
            text_table(summary(self.files)),
            text_table(rows, ("field", "type", "shape", values)),
        ]
        for number, record in enumerate(self.head):
            shown = [(f"  {name}", _shortened(repr(value))) for name, value in record.items()]
            parts.append(f"record {number}\n{text_table(shown)}")
        return "\n\n".join(filter(None, [*parts, self._code()]))


def _sentences(facts: dict[str, Any], class_names: tuple[str, ...] | None) -> list[str]:
    lines = []
    if "lengths" in facts:
        lines.append(f"length {_span(facts['lengths'])}")
    if facts.get("absent"):
        lines.append(f"absent or empty in {facts['absent']:,} of the records")
    if "nan" in facts:
        lines.append(f"{facts['nan']:,} NaN")
    if "classes" in facts:
        lines.append(_classes(facts["classes"], dict(enumerate(class_names or ()))))
    if images := facts.get("images"):
        lines.append(
            "images: " + ", ".join(f"{n:,} {kind}" for kind, n in images["formats"].items())
        )
        sides = [f"{side} {_span(known)}" for side, known in images.items() if side != "formats"]
        lines += [", ".join(sides)] if sides else []
    if tensor := facts.get("tensor"):
        lines.append(f"serialized tensors; read them with the schema {json.dumps(tensor)}")
    return lines


def _classes(counts: dict[Any, int], names: dict[int, str]) -> str:
    shown = list(counts)
    if len(shown) > _CLASSES_SHOWN:
        shown = sorted(shown, key=lambda value: -counts[value])[:5]
    listed = ", ".join(f"{names.get(value, value)!r}: {counts[value]:,}" for value in shown)
    rest = f", ... (the rarest: {min(counts.values()):,})" if len(shown) < len(counts) else ""
    return f"{len(counts):,} {'class' if len(counts) == 1 else 'classes'}: {listed}{rest}"


def _span(known: dict[str, Any]) -> str:
    ends = dict.fromkeys((known["min"], known["max"]))
    return " to ".join(f"{end:.6g}" if isinstance(end, float) else str(end) for end in ends)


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
