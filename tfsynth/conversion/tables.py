"""Records as an Arrow table, in memory or in a file."""

import contextlib
import dataclasses
import itertools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import pyarrow as pa

from tfsynth import storage
from tfsynth.columns.block import Block, Column
from tfsynth.columns.export import as_shown, to_arrow
from tfsynth.columns.field import Fields
from tfsynth.conversion.table_files import TableFile
from tfsynth.display import progress_bar
from tfsynth.files.fileset import FileSet
from tfsynth.files.writer.naming import FieldOptions
from tfsynth.files.writer.plan import Plan, plan_for
from tfsynth.formats.base import Format
from tfsynth.storage import atomic
from tfsynth.storage.pipes import is_stream, open_pipe
from tfsynth.threads import prefetch

Result = TypeVar("Result")


@dataclass(frozen=True)
class _Columns(Format):
    """Stores each field as it is, so that a sink's plan applies only the user's options."""

    def plan(self, fields: Fields, structure: Any, preview: Any) -> Fields:
        return {name: dataclasses.replace(field, key=name) for name, field in fields.items()}


class _Widened(Exception):
    """A later block needs a wider type than the earlier ones were given."""


def as_table(data: Any, options: FieldOptions) -> pa.Table:
    """All the records of whatever a sink takes."""
    plan = _plan(data, options)
    blocks = list(_blocks(plan))
    return _in_one_schema(dict(plan.final_layout().fields), lambda: blocks, pa.concat_tables)


def save_table(
    opened: Callable[[], tuple[Any, FieldOptions]],
    path: Any,
    file: TableFile,
    progress: bool | None,
) -> FileSet:
    """Write what ``opened`` gives, which it may be asked for again."""
    plans = [_plan(*opened())]
    layout, records = plans[0].final_layout(), plans[0].blocks.records

    def blocks() -> Iterator[Block]:
        return _blocks(plans.pop() if plans else _plan(*opened()))

    def write(parts: Iterator[pa.Table]) -> int:
        first, count = next(parts), 0
        with progress_bar(progress, records, "Writing", "records") as bar:

            def counted() -> Iterator[pa.Table]:
                nonlocal count
                for part in itertools.chain([first], prefetch(parts)):
                    yield part
                    count += len(part)
                    bar.update(len(part))

            file.write(local, first.schema, counted())
        return count

    with _saving(path) as local:
        count = _in_one_schema(dict(layout.fields), blocks, write)
        size = os.path.getsize(local)
    paths = [] if is_stream(path) else [storage.as_text(path)]
    return FileSet(paths, file.format, count, size, layout.schema, None, None, layout)


@contextlib.contextmanager
def _saving(path: Any) -> Iterator[str]:
    if not is_stream(path):
        with atomic.saving(path) as local:
            yield local
        return
    with atomic.draft(tempfile.gettempdir()) as local:
        yield local
        with open(local, "rb") as finished, open_pipe(path) as pipe:
            shutil.copyfileobj(finished, pipe)


def _plan(data: Any, options: FieldOptions) -> Plan:
    plan = plan_for(data, _Columns(), None, options.checked())
    if plan.blocks.endless:
        raise ValueError("The data is endless, so no table can hold it. Give it a size.")
    return plan


def _blocks(plan: Plan) -> Iterator[Block]:
    return plan.encoder.prepared(plan.blocks.read(0, None), 0)


def _in_one_schema(
    fields: Fields,
    blocks: Callable[[], Iterable[Block]],
    use: Callable[[Iterator[pa.Table]], Result],
) -> Result:
    """``use`` of the blocks as tables of the same types.

    Records do not always say whether a field is text or bytes, a list or a single value. The first
    block is believed, which spares a pass, and all starts again if a later one disagrees.
    """
    while True:
        with contextlib.suppress(_Widened):
            return use(_tables(fields, blocks()))


def _tables(fields: Fields, blocks: Iterable[Block]) -> Iterator[pa.Table]:
    """At least one. The ``fields`` are changed to say what the blocks have shown."""
    schema = None
    for block in blocks:
        part = _table(fields, block)
        for name, kind in zip(part.column_names, part.schema.types):
            fields[name] = as_shown(fields[name], kind)
        if part.schema != (schema := schema or part.schema):
            raise _Widened
        yield part
    if schema is None:
        yield _table(fields, {name: Column.empty(field) for name, field in fields.items()})


def _table(fields: Fields, block: Block) -> pa.Table:
    return pa.table({name: to_arrow(name, block[name], field) for name, field in fields.items()})
