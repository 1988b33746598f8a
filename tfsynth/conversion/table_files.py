"""Writes Arrow tables as Parquet, CSV, JSON Lines or Arrow files, or refuses a column by name."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import xopen

from tfsynth import storage
from tfsynth.arguments import one_of
from tfsynth.columns.arrow_types import is_text, nesting
from tfsynth.storage.pipes import is_stream

_DELIMITERS = {".tsv": "\t", ".tab": "\t", ".psv": "|"}
_FORMULAS = ("raise", "escape", "keep")
_FORMULA = r"^(\s*[=+@-]|[\t\r])"
_NUMBER = r"^[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_LINE_SEPARATORS = re.compile("[\x85\u2028\u2029]")  # at which some readers end a line


@dataclass(frozen=True)
class TableFile:
    """A format of tables with its options."""

    format: str
    compression: str | None  # a suffix, such as "gz"
    delimiter: str
    formulas: str

    @classmethod
    def at(cls, path: Any, format: str, formulas: str) -> "TableFile":
        """The options that a path's suffixes stand for."""
        name = "" if is_stream(path) else storage.split(storage.as_text(path))[1].lower()
        last = os.path.splitext(name)[1].removeprefix(".")
        compression = last if last in ("gz", "bz2", "xz", "zst", "zip") else None
        if compression == "zip" or (compression and format not in ("csv", "jsonl")):
            raise ValueError(f"{name} cannot be written as .{last}. Leave that suffix out.")
        plain = name.removesuffix(f".{compression}")
        delimiter = _DELIMITERS.get(os.path.splitext(plain)[1], ",")
        return cls(format, compression, delimiter, one_of(_FORMULAS, formulas=formulas))

    def write(self, path: str, schema: pa.Schema, parts: Iterable[pa.Table]) -> None:
        """Write a new local file."""
        if self.format in ("csv", "jsonl"):
            with self._text_file(path) as file:
                lines = self._csv(schema, parts) if self.format == "csv" else _json_lines(parts)
                file.writelines(lines)
            return
        if self.format == "arrow":
            writer = pa.ipc.new_file(path, schema)
        else:  # Trying a dictionary on measured numbers takes longer than all the rest.
            texts = [field.name for field in schema if pa.types.is_string(field.type)]
            writer = pq.ParquetWriter(path, schema, use_dictionary=texts)
        with writer:
            for part in parts:
                writer.write_table(part)

    def _text_file(self, path: str) -> IO[bytes]:
        if self.compression is None:
            return open(path, "wb")
        return xopen.xopen(path, "wb", threads=0, format=self.compression)

    def _csv(self, schema: pa.Schema, parts: Iterable[pa.Table]) -> Iterator[bytes]:
        for field in schema:
            if nesting(field.type)[0]:
                raise _refusal(field.name, "lists", "CSV")
            _require_printable(field, "CSV")
        names = [self._defused(name, pa.array([name]))[0].as_py() for name in schema.names]
        lines = self._csv_lines(schema.empty_table().rename_columns(names), header=True)
        plain = [at for at, field in enumerate(schema) if not is_text(field.type)]
        # Readers skip an empty line, and take empty cells below a table for padding. So such a
        # row gets a pair of quotes, which is a null in any column but one of text.
        marked = self.delimiter.join('""' if [at] == plain[:1] else "" for at in range(len(schema)))
        ends_empty = False
        for part in filter(len, parts):
            yield lines
            columns = map(self._csv_column, part.column_names, part.columns)
            lines = self._csv_lines(pa.table(list(columns), names=names), header=False)
            ends_empty = not any(cells[-1].is_valid for cells in part.columns)
            if len(schema) == 1 and part[0].null_count:
                if not plain:
                    raise _refusal(schema.names[0], "nulls, with no column beside them", "CSV")
                lines, ends_empty = re.sub(rb"(?m)^\n", b'""\n', lines), False
        if ends_empty and not plain:
            raise _refusal(schema.names[0], "a last row of nothing but nulls", "CSV")
        yield lines[: -len(schema)] + f"{marked}\n".encode() if ends_empty else lines

    def _csv_column(self, name: str, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        if is_text(cells.type):
            return self._defused(name, cells)
        return cells.cast(pa.float32()) if cells.type == pa.float16() else cells

    def _csv_lines(self, part: pa.Table, header: bool) -> bytes:
        options = pyarrow.csv.WriteOptions(include_header=header, delimiter=self.delimiter)
        pyarrow.csv.write_csv(part, sink := pa.BufferOutputStream(), options)
        return sink.getvalue().to_pybytes()

    def _defused(self, name: str, texts: pa.Array) -> pa.Array:
        """The texts as the option ``formulas`` wants those that a spreadsheet would run."""
        if self.formulas == "keep":
            return texts
        runs = pc.match_substring_regex(texts, _FORMULA)
        if pc.any(runs).as_py():
            runs = pc.and_not(runs, pc.match_substring_regex(texts, _NUMBER))
        if not pc.any(runs).as_py():
            return texts
        if self.formulas == "escape":
            return pc.if_else(runs, pc.binary_join_element_wise("'", texts, ""), texts)
        raise ValueError(
            f"Column {name[:60]!r} has the text {texts.filter(runs)[0].as_py()[:40]!r}, which a "
            'spreadsheet would run as a formula. Pass formulas="escape" to put a \' before such '
            'text, or formulas="keep" to write it as it is.'
        )


def _json_lines(parts: Iterable[pa.Table]) -> Iterator[bytes]:
    encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
    for part in parts:
        columns = map(_json_column, part.schema, part.columns)
        rows = (dict(zip(part.column_names, row)) for row in zip(*columns))
        lines = "".join(f"{encode(row)}\n" for row in rows)
        yield _LINE_SEPARATORS.sub(lambda found: f"\\u{ord(found[0]):04x}", lines).encode()


def _json_column(field: pa.Field, cells: pa.ChunkedArray) -> list[object]:
    _require_printable(field, "JSON")
    lists, kind = nesting(field.type)
    if pa.types.is_floating(kind):
        kind, leaves = pa.float64(), cells
        for _ in lists:
            leaves = pc.list_flatten(leaves)
        if pc.all(pc.is_finite(leaves.cast(kind))).as_py() is False:
            raise _refusal(field.name, "NaN or infinity", "JSON")
    elif pa.types.is_temporal(kind) or pa.types.is_decimal(kind):
        kind = pa.string()
    for size in reversed(lists):
        kind = pa.list_(kind, size)
    return cells.cast(kind).to_pylist()


def _require_printable(field: pa.Field, format: str) -> None:
    leaf = nesting(field.type)[1]
    if pa.types.is_duration(leaf):
        raise _refusal(field.name, "durations", format)
    if pa.types.is_binary(leaf):
        raise _refusal(field.name, 'bytes (if they are text, declare them "string")', format)


def _refusal(name: str, what: str, format: str) -> ValueError:
    return ValueError(
        f"Column {name!r} has {what}, which {format} cannot hold. Convert to Parquet, or pick the "
        "other columns with schema=."
    )
