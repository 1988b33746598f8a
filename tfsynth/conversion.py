"""Copies record files, tables and folders of images into a set of record files."""

import contextlib
import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tfsynth import arguments
from tfsynth.adapters.blocks import StreamBlocks
from tfsynth.adapters.image_folder import ImageFolder, is_image_folder
from tfsynth.adapters.shuffle import random_order, shuffled
from tfsynth.columns.block import Block, Column
from tfsynth.extras import require
from tfsynth.files.fileset import FileSet, describe_conflicts
from tfsynth.files.reader.file_reader import FileReader
from tfsynth.files.writer.sinks import format_for, options_of, write
from tfsynth.formats.errors import BadRecords
from tfsynth.formats.fields import Fields
from tfsynth.formats.layout import RAW_LAYOUT, Layout
from tfsynth.formats.registry import FORMATS
from tfsynth.schema import Schema
from tfsynth.storage.spool import folder_near
from tfsynth.tables import is_table

_CHANGES = ("names", "encoding", "schema", "floats")
_SPARSE = "+sparse"  # follows the payload in the origin of a field that was made dense


def convert(
    source: Any,
    path: Any,
    *,
    format: str | None = None,
    source_dialect: str | None = None,
    on_error: str = "raise",
    split: str | None = None,
    shuffle: bool = False,
    seed: int = 0,
    **options: Any,
) -> FileSet:
    """Write the records of files, the rows of a table or a folder of images to record files.

    Between TFRecord and RecordIO each payload is copied byte for byte, unless an option asks for
    a change. Images are never encoded a second time.

    Args:
        source: Record files as ``read`` takes them, a table as ``sample`` takes it, or a folder
            with a subfolder of JPEG and PNG files for each class.
        path: Where to write, as for ``write``.
        format: "tfrecord", "recordio" or "mindrecord". By default the suffix of ``path`` says.
        source_dialect: "sagemaker" or "dmlc", for RecordIO files whose bytes do not tell.
        on_error: "raise", or "skip" to leave out damaged records and images with a warning.
        split: For the folder of a TFDS dataset, the split to convert.
        shuffle: Whether to write the records in a random order.
        seed: Picks that order.
        **options: The options of ``write``, such as ``shards``, ``names`` and ``schema``.

    Returns:
        The ``FileSet`` that was written.

    Raises:
        CorruptRecordError: If a record file is damaged.
        ValueError: If an image is damaged, or the target format cannot hold a field.

    >>> import tfsynth
    >>> _ = tfsynth.write(tfsynth.Gaussian(4, size=10), "train.tfrecord")
    >>> tfsynth.convert("train.tfrecord", "train.mindrecord", shuffle=True).records
    10
    """
    format = format_for(path, format)
    arguments.known_keywords("convert", options, options_of(format))
    skip = arguments.one_of(("raise", "skip"), on_error=on_error) == "skip"
    shuffle, seed = arguments.flag(shuffle=shuffle), arguments.integer(0, 2**64 - 1, seed=seed)
    is_images = is_image_folder(source)
    for option, value in {"split": split, "source_dialect": source_dialect}.items():
        if value is not None and (is_images or is_table(source)):
            kind = "a folder of images" if is_images else "a table"
            raise ValueError(f"{option} applies only to record files, not to {kind}. Leave it out.")
    if is_images:
        folder = ImageFolder(source, skip)
        if shuffle:
            folder.files = [folder.files[i] for i in random_order(len(folder.files), seed)]
        blocks = StreamBlocks(folder.layout, folder.blocks())
        blocks.records = None if skip else len(folder.files)
        return write(blocks, path, format=format, **options)
    if is_table(source):
        require("pyarrow", "tables", "Converting a table")
        from tfsynth.tables.export import TableAdapter

        rows = TableAdapter(source, seed if shuffle else None, folder_near(path))
        return write(rows, path, format=format, **options)
    if isinstance(source, list) and source and is_table(source[0]):
        raise ValueError(
            'Name the files of a table with one pattern in quotes, as in "data/*.csv".'
        )
    files = FileReader(
        source, source_dialect, on_error, dialect_option="source_dialect", split=split
    )
    blocks, options = _from_records(files, format, options)
    if shuffle:
        blocks = _shuffled(blocks, seed, folder_near(path))
    return write(blocks, path, format=format, **options)


def _shuffled(blocks: StreamBlocks, seed: int, folder: str | None) -> StreamBlocks:
    mixed = StreamBlocks(blocks.layout, shuffled(blocks.read(0, None), seed, folder))
    mixed.records, mixed.payload, mixed.contents = blocks.records, blocks.payload, blocks.contents
    return mixed


def _from_records(
    files: FileReader, format: str, options: dict[str, Any]
) -> tuple[StreamBlocks, dict[str, Any]]:
    """The records for a sink, and the options that are left for it."""
    files.check_sizes()
    changed = any(options.get(name) is not None for name in _CHANGES)
    if options.get("schema") is not None and not files.has_layout:
        files = files.with_schema(_under_old_names(options["schema"], options.get("names")))
        options = options | {"schema": None}
    files = files.surveyed(whole=True, omit_conflicts=True)
    layout, payloads = files.layout, FORMATS[format].payloads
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
