"""Record files as the input of a sink or a table."""

import contextlib
import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tfsynth.adapters.blocks import StreamBlocks
from tfsynth.columns.block import Block, Column
from tfsynth.columns.field import Fields
from tfsynth.files.fileset import describe_conflicts
from tfsynth.files.reader.file_reader import FileReader
from tfsynth.formats.errors import BadRecords
from tfsynth.formats.layout import RAW_LAYOUT, Layout
from tfsynth.formats.registry import FORMATS
from tfsynth.schema import Schema

_CHANGES = ("names", "encoding", "schema", "floats")
_SPARSE = "+sparse"  # follows the payload in the origin of a field that was made dense


def copied(
    files: FileReader, format: str | None, options: dict[str, Any]
) -> tuple[StreamBlocks, dict[str, Any]]:
    """The records for a sink of this format or for a table, and the options left for that."""
    files.check_sizes()
    changed = any(options.get(name) is not None for name in _CHANGES)
    if options.get("schema") is not None and not files.has_layout:
        files = files.with_schema(_under_old_names(options["schema"], options.get("names")))
        options = options | {"schema": None}
    is_typed = files.has_layout
    files = files.surveyed(whole=True, omit_conflicts=True)
    layout, payloads = files.layout, FORMATS[format].payloads if format else ()
    payload, wanted = files.payload, options.get("payload")
    origin = _origin(layout)
    goes_back = origin in payloads and wanted in (None, origin) and not changed
    if payload in payloads and wanted in (None, payload) and not changed and not goes_back:
        blocks = StreamBlocks(RAW_LAYOUT, files.payload_blocks())
        blocks.payload, blocks.contents = payload, None if files.conflicts else layout
    elif files.conflicts:
        raise ValueError(
            f"{files.paths[0]}: {describe_conflicts(files.conflicts)} Pass a schema of the other "
            "fields, or convert to TFRecord or RecordIO, which copies the records as they are."
        )
    else:
        # Images stay files, since JPEG would lose more if it were encoded again.
        stored = {name: field.undecoded() for name, field in layout.fields.items()}
        if format is None and not is_typed:  # so that a table has a null for an absent feature
            stored = {n: replace(f, optional=f.shape == (-1,)) for n, f in stored.items()}
        fields = {name: field.unplanned(payload) for name, field in stored.items()}
        decoded = files.with_layout(Layout(layout.structure, stored)).blocks()
        if goes_back:
            names = {name: (f.origin or "").partition(":")[2] for name, f in fields.items()}
            options = options | {"names": names, "payload": origin}
            if origin == "mxnet":
                options.setdefault("dialect", "dmlc")
            fields, decoded = _sparse_again(fields, decoded)
        if goes_back or wanted or options.get("schema") is not None:
            fields = {name: replace(field, origin=None) for name, field in fields.items()}
        elif payload not in (None, "example", *payloads):
            kinds = dict.fromkeys(_made_dense(files), f"{payload}{_SPARSE}")
            fields = {
                n: replace(f, origin=f"{kinds.get(n, payload)}:{n}") for n, f in fields.items()
            }
        blocks = StreamBlocks(Layout(layout.structure, fields), decoded)
    blocks.records = None if files.skip else files.records
    return blocks, options


def _under_old_names(schema: Any, names: Any) -> Schema:
    old = {new: name for name, new in names.items()} if isinstance(names, dict) else {}
    return Schema({old.get(name, name): field for name, field in Schema(schema).items()})


def _origin(layout: Layout) -> str | None:
    """The kind of payload that an earlier conversion took all of these fields from."""
    origins = {re.split("[+:]", field.origin or "")[0] for field in layout.fields.values()}
    return origins.pop() if len(origins) == 1 else None


def _made_dense(files: FileReader) -> Iterator[str]:
    """The fields whose first records are sparse tensors, which reading fills up with zeros."""
    for records in itertools.islice(files.runs(quiet=True), 1):
        with contextlib.suppress(BadRecords):  # The conversion itself will report them.
            sparse = getattr(records.lists(), "sparse", {})
            for name, field in files.layout.fields.items():
                if field.key in sparse and field.shape and not field.varies:
                    values, _ = sparse[field.key]()
                    if len(values.values) < len(records) * math.prod(field.shape):
                        yield name


def _sparse_again(fields: Fields, blocks: Iterator[Block]) -> tuple[Fields, Iterator[Block]]:
    """Undo what ``_made_dense`` found."""
    sparse = {
        name: replace(field, shape=(-1,), dense_shape=field.shape)
        for name, field in fields.items()
        if (field.origin or "").partition(":")[0].endswith(_SPARSE)
    }

    def without_zeros(dense: np.ndarray) -> Column:
        records, *axes = places = np.nonzero(dense)
        splits = np.searchsorted(records, np.arange(len(dense) + 1))
        return Column(dense[places], (splits,), indices=np.stack(axes, axis=1))

    return fields | sparse, (
        block | {name: without_zeros(block[name].values) for name in sparse} for block in blocks
    )
