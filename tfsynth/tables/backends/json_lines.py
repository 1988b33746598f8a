"""JSON Lines files. Arrow parses them, and Python any part that Arrow refuses or would round."""

import functools
import json
import re
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from tfsynth.columns.arrow import struct_parts
from tfsynth.columns.arrow_types import is_list, nesting
from tfsynth.columns.frames import as_arrow
from tfsynth.columns.leaves import MOST_LEVELS
from tfsynth.storage.spool import Spool
from tfsynth.tables import text
from tfsynth.tables.backends.frames import odd_cell
from tfsynth.tables.backends.sequential import SequentialTable, whole_lines
from tfsynth.tables.paths import File
from tfsynth.threads import threaded_map

_EXACT_IN_FLOAT64 = 1 << 53
_NO_OBJECT = re.compile(rb"\n[ \t]*[^{\s]")
_DEPTH_FOR_ARROW = 1000  # It has no limit of its own, and would overflow the stack.
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NO_BRACKETS = bytes(range(256)).translate(None, b"[{]}")
_KEPT_BYTES = 512 << 20
_FIX = "Correct it, or pick the other columns."


class JsonLinesTable(SequentialTable):
    """A key that a line lacks is null. Text stays text, even if it looks like a date.

    With ``keeps``, the rows that opening parses wait on disk, so that one scan need not parse them.
    """

    def __init__(self, name: str, files: Sequence[File], limit: int | None, keeps: bool) -> None:
        self._kept = _Kept() if keeps and limit is None else None
        # For each column with integers that a float would round: its key, and whether it is uint64.
        self._large: dict[str, tuple[str, bool]] = {}
        super().__init__(name, files, limit)

    def _first_pass(self, file: File) -> Iterator[pa.Table]:
        for piece, part in threaded_map(lambda piece: (piece, _inferred(piece)), _pieces(file)):
            part = self._by_python(piece) if part is None else part
            for field, cells in zip(part.schema, part.columns):
                self._widen(field, piece)
                for name, leaves in _leaves(field.name, cells):
                    if pa.types.is_integer(leaves.type) and _is_large(leaves):
                        was_unsigned = self._large.get(name, ("", False))[1]
                        self._large[name] = field.name, was_unsigned or leaves.type == pa.uint64()
            if self._kept:
                self._kept.add(file, part)
            yield part

    def _by_python(self, piece: "_Piece") -> pa.Table:
        numbers, rows = piece.objects()
        columns: dict[str, Any] = {}
        for key in dict.fromkeys(key for row in rows for key in row):
            cells = [row.get(key) for row in rows]
            columns[key] = as_arrow(key, cells, nan_is_null=False)
            if columns[key] is None:
                at, fault = odd_cell(cells)
                problem = f"{piece.place(numbers[at])}, column {key!r} {fault}. {_FIX}"
                self.problems.setdefault(key, problem)
                columns[key] = pa.nulls(len(rows))
        return pa.table(columns)

    def _widen(self, field: pa.Field, piece: "_Piece") -> None:
        """Give the stored column a type that holds this part's cells too."""
        field = field.with_type(_retyped(field.name, field.type, _without_times))
        if (at := self._stored.get_field_index(field.name)) < 0:
            self._stored = self._stored.append(field)
            return
        both = [pa.schema([self._stored.field(at)]), pa.schema([field])]
        try:
            wider = pa.unify_schemas(both, promote_options="permissive")
        except pa.ArrowException:
            before, now = (str(schema.types[0])[:60] for schema in both)
            problem = f"{piece.place(0)}: from about here column {field.name!r} holds {now}"
            self.problems.setdefault(field.name, f"{problem}, and above it {before}. {_FIX}")
        else:
            self._stored = self._stored.set(at, wider.field(0))

    def _settle(self) -> None:
        def settled(name: str, leaf: pa.DataType) -> pa.DataType:
            key, is_unsigned = self._large.get(name, (None, False))
            if key is not None and pa.types.is_floating(leaf):
                problem = f"column {name!r} holds floats, and integers that a float would round"
                self.problems.setdefault(key, f"{self.name}: {problem}. {_FIX}")
            return pa.uint64() if is_unsigned else leaf

        types = {field.name: _retyped(field.name, field.type, settled) for field in self._stored}
        self._stored = pa.schema(types | dict.fromkeys(self.problems, pa.null()))

    def _parts(self, file: File, columns: Sequence[str]) -> Iterator[pa.Table]:
        fields = map(self._stored.field, columns)
        schema = pa.schema(field for field in fields if field.type != pa.null())
        if self._kept and self._kept.has(file, schema):
            return self._kept.parts(file)
        return threaded_map(functools.partial(_typed, schema), _pieces(file))


class _Kept:
    """Parsed parts in a spool, for as long as they fit there."""

    def __init__(self) -> None:
        self._spool, self._size = Spool(None), 0
        weakref.finalize(self, self._spool.close)
        self._places: dict[str, list[int]] = defaultdict(list)
        self._columns: dict[str, set[pa.Field]] = defaultdict(set)

    def add(self, file: File, part: pa.Table) -> None:
        # A pickle would lose the rows of a part that has no columns.
        self._size += part.nbytes if part.num_columns else _KEPT_BYTES + 1
        if self._size <= _KEPT_BYTES:
            self._places[file.path].append(self._spool.add(part))
            self._columns[file.path].update(part.schema)

    def has(self, file: File, schema: pa.Schema) -> bool:
        """Whether all of a file's parts are here, and need no other types to fit the schema."""
        types = dict(zip(schema.names, schema.types))
        fit = (types.get(each.name, each.type) == each.type for each in self._columns[file.path])
        return self._size <= _KEPT_BYTES and all(fit)

    def parts(self, file: File) -> Iterator[pa.Table]:
        return map(self._spool.get, self._places[file.path])


class _Piece:
    """Some whole lines of a file, below so many others."""

    def __init__(self, file: File, above: int, content: bytes) -> None:
        self._file, self._above, self.content = file, above, content

    def place(self, line: int) -> str:
        return f"{self._file.name}: line {self._above + line + 1:,}"

    def objects(self) -> tuple[list[int], list[dict[str, Any]]]:
        """The numbers of the lines that are not blank, and what they hold."""
        lines = {at: line for at, line in enumerate(self.content.split(b"\n")) if line.strip()}
        return list(lines), [self._object(at, line) for at, line in lines.items()]

    def by_arrow(self, schema: pa.Schema | None) -> pa.Table:
        others = "infer" if schema is None else "ignore"
        return pyarrow.json.read_json(
            pa.BufferReader(self.content),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(self.content) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior=others),
        )

    def _object(self, at: int, line: bytes) -> dict[str, Any]:
        try:
            row = json.loads(line)
        except json.JSONDecodeError as error:
            fault = f"is not valid JSON: {error.msg}, at character {error.pos + 1:,}"
        except RecursionError:
            fault = f"is nested more than {MOST_LEVELS} levels deep"
        else:
            if isinstance(row, dict):
                return row
            fault = "is no JSON object"
        raise ValueError(f"{self.place(at)} {fault}. JSON Lines has one object on each line.")


def _pieces(file: File) -> Iterator[_Piece]:
    above = 0
    for content in whole_lines(text.blocks(file, None, "JSON is always UTF-8; save it as that.")):
        if not content.isspace():
            yield _Piece(file, above, content)
        above += int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n")))


def _inferred(piece: _Piece) -> pa.Table | None:
    """The rows in the types that Arrow finds, or None if it finds none that is surely exact."""
    content = piece.content
    if _NO_OBJECT.search(content) or content[:1] != b"{" or _depth(content) > _DEPTH_FOR_ARROW:
        return None
    try:
        part = piece.by_arrow(None)
        part.validate()
    except pa.ArrowException:
        return None
    for name, cells in zip(part.column_names, part.columns):
        for _, leaves in _leaves(name, cells):
            if pa.types.is_floating(leaves.type) and _is_large(leaves):
                return None
    return part


def _typed(schema: pa.Schema, piece: _Piece) -> pa.Table:
    try:
        return piece.by_arrow(schema)
    except pa.ArrowException:  # such as for NaN, which Python writes though JSON has none
        rows = piece.objects()[1]
    try:
        return pa.Table.from_struct_array(pa.array(rows, pa.struct(schema)))
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        problem = f"a value below this line does not fit its column: {str(error)[:100]}"
        raise ValueError(f"{piece.place(0)}: {problem}") from None


def _depth(content: bytes) -> int:
    """About how deeply the brackets are nested. Those within strings count too."""
    steps = np.frombuffer(content.translate(_STEPS, _NO_BRACKETS), np.int8)
    return int(steps.cumsum().max(initial=0))


def _leaves(key: str, cells: pa.ChunkedArray) -> Iterator[tuple[str, pa.ChunkedArray]]:
    """The single values of each column that a key gives."""
    for name, part in struct_parts(key, cells):
        for _ in nesting(part.type)[0]:
            part = pc.list_flatten(part)
        yield name, part


def _is_large(numbers: pa.ChunkedArray) -> bool:
    ends = pc.min_max(numbers).as_py().values()
    return any(abs(end or 0) >= _EXACT_IN_FLOAT64 for end in ends)


def _retyped(
    name: str, kind: pa.DataType, change: Callable[[str, pa.DataType], pa.DataType]
) -> pa.DataType:
    """The type with each leaf changed, and with lists of the one kind that Arrow parses."""
    if is_list(kind):
        return pa.list_(_retyped(name, kind.value_type, change))
    if pa.types.is_struct(kind):
        return pa.struct({f.name: _retyped(f"{name}/{f.name}", f.type, change) for f in kind})
    return change(name, kind)


def _without_times(name: str, leaf: pa.DataType) -> pa.DataType:
    return pa.string() if pa.types.is_timestamp(leaf) else leaf
