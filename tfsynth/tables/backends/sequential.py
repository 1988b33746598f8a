"""Files that can only be read from their start: Arrow, JSON Lines and plain text."""

import abc
import bisect
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tfsynth.adapters.frames import unified
from tfsynth.columns.arrow import Survey, flattened
from tfsynth.display import count_read
from tfsynth.tables import text
from tfsynth.tables.backends.base import (
    Table,
    arrow_stream,
    damage_named,
    require_distinct_names,
    require_same_columns,
    rows_per_part,
    selected,
    stored_columns,
)
from tfsynth.tables.backends.frames import pandas_index
from tfsynth.tables.descriptions import TextLines
from tfsynth.tables.paths import File


class SequentialTable(Table):
    """The rows of these files, one after another.

    Opening reads them once, or their first ``limit`` rows or so, for the count and the types.
    """

    def __init__(self, name: str, files: Sequence[File], limit: int | None) -> None:
        self.name, self._files, self.problems = name, files, {}
        self._starts = [0]  # the first row of each file
        self._surveys: dict[str, Survey] = defaultdict(Survey)
        self._stored = pa.schema([])  # with its structs whole
        for file in files:
            self._starts.append(len(self))
            for part in self._first_pass(file):
                self._survey(part)
                self._starts[-1] += len(part)
                if limit is not None and len(self) >= limit:
                    break
            if limit is not None and len(self) >= limit:
                break
        self._settle()
        schema = flattened(self._stored.empty_table()).schema
        require_distinct_names(name, schema.names, "Rename them.")
        super().__init__(name, schema, self.problems, pandas_index(schema))

    def __len__(self) -> int:
        return self._starts[-1]

    def scan(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        stored = stored_columns(self._stored.names, columns)
        for file in self._files[: len(self._starts) - 1]:
            for part in self._parts(file, stored):
                part = selected(part, self.schema, columns)
                step = rows_per_part(columns, part.nbytes / max(len(part), 1))
                yield from (part.slice(start, step) for start in range(0, len(part), step))

    def surveys(self) -> Mapping[str, Survey]:
        return dict(self._surveys)

    def file_rows(self) -> list[tuple[File, int]]:
        return list(zip(self._files, np.diff(self._starts).tolist()))

    def snapshot(self) -> dict[str, Any]:
        return {"table": self.name, "files": list(map(vars, self._files))}

    def where(self, row: int) -> str:
        number = bisect.bisect_right(self._starts, row) - 1
        return f"{self._files[number].name}: row {row - self._starts[number]:,}"

    @abc.abstractmethod
    def _parts(self, file: File, columns: Sequence[str]) -> Iterator[pa.Table]:
        """A file's rows, with at least these columns."""

    @abc.abstractmethod
    def _first_pass(self, file: File) -> Iterator[pa.Table]:
        """A file's rows with all columns, whose types are noted in ``_stored``."""

    def _settle(self) -> None:
        """Called when the first pass is over."""

    def _survey(self, part: pa.Table) -> None:
        """What a struct holds is left to a later pass, since parts may differ in its keys."""
        present = set(part.column_names)
        for name in self._stored.names:
            is_late = name not in self._surveys and len(self)
            if is_late or (name not in present and len(part)):
                self._surveys[name].has_nulls = True
            if name in present:
                self._surveys[name].see(part[name])


class ArrowTable(SequentialTable):
    """Arrow's file format, which is also Feather 2, and its streams, as Hugging Face saves them."""

    def _first_pass(self, file: File) -> Iterator[pa.Table]:
        for part in self._parts(file, ()):
            if not self._stored:
                flattened(part)  # which refuses what is nested too deeply
                self._stored = part.schema
            elif not part.schema.equals(self._stored, check_metadata=True):
                require_same_columns(self._files[0].name, self._stored, file.name, part.schema)
                self._stored = unified(self.name, [self._stored, part.schema])
            count_read(part.nbytes)
            yield part

    def _parts(self, file: File, columns: Sequence[str]) -> Iterator[pa.Table]:
        with file.unchanged(), arrow_stream(file) as stream, damage_named(file, "Arrow"):
            is_file = stream.read(6) == b"ARROW1"
            stream.seek(0)
            reader = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(stream)
            batches = map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader
            yield reader.schema.empty_table()
            for batch in batches:
                batch.validate(full=True)  # Wrong offsets would lead outside the buffers.
                yield pa.Table.from_batches([batch])


class LinesTable(SequentialTable):
    """Plain text, with each line in the column "text"."""

    def __init__(
        self, name: str, files: Sequence[File], limit: int | None, options: TextLines
    ) -> None:
        self._options = options
        super().__init__(name, files, limit)

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {"table": self._options}

    def _first_pass(self, file: File) -> Iterator[pa.Table]:
        self._stored = pa.schema({"text": pa.string()})
        return self._parts(file, ())

    def _parts(self, file: File, columns: Sequence[str]) -> Iterator[pa.Table]:
        fix = "Name it, as in tfsynth.TextLines(path, encoding='cp1252')."
        for lines in whole_lines(text.blocks(file, self._options.encoding, fix)):
            yield pa.table({"text": pa.array(lines.splitlines(), pa.string())})


def whole_lines(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """The same bytes, in pieces that end where a line does."""
    held: list[bytes | memoryview] = []
    for block in blocks:
        if end := block.rfind(b"\n") + 1:
            yield b"".join([*held, memoryview(block)[:end]])
            held = []
        held.append(block[end:])
    if rest := b"".join(held):
        yield rest
