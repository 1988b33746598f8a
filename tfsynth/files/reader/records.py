"""Record files as a source."""

import functools
import os
from collections.abc import Container
from typing import Any, Unpack

import numpy as np
import tensorflow as tf

from tfsynth import arguments, storage
from tfsynth.adapters.blocks import Blocks, IndexedBlocks, block_records
from tfsynth.columns.block import Block, Column, join_blocks, objects, take_block
from tfsynth.files.fileset import FileSet
from tfsynth.files.reader.dataset import as_batch, called_by_tensorflow
from tfsynth.files.reader.decoder import Decoder
from tfsynth.files.reader.file_reader import FileReader
from tfsynth.files.reader.random_access import NotSeekableError, RandomAccess
from tfsynth.formats.base import Format, RawRecords
from tfsynth.formats.errors import BadRecords, TooManyRecords
from tfsynth.formats.layout import RAW_LAYOUT, Layout, sparse_fields
from tfsynth.random import Random
from tfsynth.schema import Schema
from tfsynth.sources.construction import check_keywords
from tfsynth.sources.kernel import MAX_BLOCK_RECORDS
from tfsynth.sources.options import Options, checked
from tfsynth.sources.source import Batch, Source
from tfsynth.storage.pipes import is_stream
from tfsynth.stored.order import Order, checked_holdout

_FETCH_BYTES = 8 << 20  # A fetch has a fixed cost of about a millisecond.
_SMALL_SET_BYTES = 4 << 20


class Records(Source):
    """The records of TFRecord, RecordIO or MindRecord files, with random access.

    The files need no manifest and no index, but they must not be compressed, and must not change
    while they are in use. `size` defaults to the number of records. TFRecord's checksums are
    verified for each record; the other two formats have none, so check those with `validate`.

    Args:
        path: What the sink was given, or a file, a list of files, a folder, a glob or a `FileSet`.
            In the folder of a TFDS dataset, the option `split` picks the split.
        label: A field's name, to get `(features, label)` batches.
        schema: The fields to read, with their types and shapes. By default they come from the
            manifest, or are inferred from the first records.
        shuffle: Whether each epoch is a new, exact permutation of all the records.
        holdout: The share of the records that only splits other than `"train"` give.
        task_seed: Picks the records that `holdout` sets aside.
        pad: A length to which ragged fields are padded with zeros. A longer row is an error.
        decode_images: True to decode the fields that hold JPEG or PNG files. `(height, width)`
            also resizes them, and `(height, width, channels)` also converts their colours.
        dialect: `"sagemaker"` or `"dmlc"`, for RecordIO records of several parts.
        **options: The options of every `Source`.

    Attributes:
        paths: The files.
        schema: The fields of a batch. A sparse field is made dense.
        class_names: What the label's numbers stand for, or None if the files do not say.

    Raises:
        ValueError: If the files are empty or compressed, or `path` is a pipe.
        CorruptRecordError: If a file is damaged, or changes while it is in use.

    Example:
        >>> import tfsynth
        >>> _ = tfsynth.write({"id": np.arange(100)}, "ids.tfrecord", shards=4)
        >>> source = Records("ids.tfrecord", shuffle=True, holdout=0.2, batch_size=10)
        >>> len(source), len(source.replace(split="test")), source[7]["id"].shape
        (8, 2, (10,))
    """

    compiled = False  # `generate` has next to nothing to do.
    is_stored = True
    _densify = True

    def __init__(
        self,
        path: Any,
        *,
        label: str | None = None,
        schema: Any = None,
        shuffle: bool = False,
        holdout: float = 0.0,
        task_seed: int = 0,
        pad: int | None = None,
        decode_images: bool | tuple[int, ...] = False,
        dialect: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        # Opening the files may take long, so all that can be checked without them comes first.
        check_keywords(type(self), options)
        settings = checked(options)
        self.shuffle = arguments.flag(shuffle=shuffle)
        self.holdout = arguments.real(0, 1, holdout=holdout)
        self.task_seed = arguments.integer(0, 2**64 - 1, task_seed=task_seed)
        if pad is True:
            raise ValueError(
                "Records needs a length for pad, such as pad=128, since a record must not depend "
                "on its batch. read() takes pad=True."
            )
        self._schema = schema if schema is None or sparse_fields(schema) else Schema(schema)
        if isinstance(path, FileSet) and path._split:
            path, own = path._split
            settings["split"] = options.setdefault("split", own)
        split = settings["split"]
        self._files = OpenFiles.of(path, dialect, bool(settings["shard"]), split, self.holdout)
        self._access, files = self._files.access, self._files.reader(self._schema)
        total = len(self._access)
        if not total:
            raise ValueError(f"{files.paths[0]} holds no records.")
        self._decoder = Decoder(files, label, pad, decode_images, self._densify)
        self._order = Order.of_split(
            total, self.holdout, "train" if files.split else split, False, self.task_seed
        )
        options.setdefault("size", self._order.count)
        super().__init__(**options)

        self.paths, self.info = files.paths, self._decoder.info
        record_bytes = max(self._access.bytes // total, self._decoder.record_bytes)
        fitting = min(max(_FETCH_BYTES // record_bytes, 1), MAX_BLOCK_RECORDS, 2 * total)
        self.block_records = 1 << fitting.bit_length() - 1
        with tf.init_scope():
            self.fetch_example = self.fetch(np.zeros((2, 1), np.int64))

    def generate(self, rng: Random, index: tf.Tensor) -> Batch:
        """The key of the epoch's order, and each record's place in that order."""
        return tf.fill(index.shape, tf.bitcast(rng.key, tf.int64)), tf.identity(index)

    def fetch(self, block: Batch) -> Batch:
        """The records at these places."""
        (keys, index), decoder = block, self._decoder
        parts: list[Block] = []
        with called_by_tensorflow():
            if len(index):
                key = keys.view(np.uint64)[0]
                parts += decoder.finished(self._stored(decoder, key, index))
            return as_batch(decoder.layout, join_blocks(parts or [decoder.nothing()]))

    def _stored(self, decoder: Decoder, key: np.uint64, index: np.ndarray) -> Block:
        rows = self._order.numpy_rows(key if self.shuffle else None, index)
        decoding = decoder.files.decoding
        try:
            format, records, files = self._access.together(rows)
            return decoder.stored(decoding(format), records, files)
        except (BadRecords, TooManyRecords, ValueError):
            pass  # The slow way can say in which file the fault is, or finds that there is none.
        ascending, places = np.unique(rows, return_inverse=True)
        runs = self._access.by_file(ascending)
        blocks = decoder.blocks((decoding(f), run, damage) for f, run, damage in runs)
        return take_block(join_blocks(list(blocks)), places)

    def own_arguments(self) -> dict[str, Any]:
        """The arguments for a copy, which shares the open files."""
        return super().own_arguments() | {"path": self._files, "schema": self._schema}

    def _settable_options(self) -> dict[str, Any]:
        # The split may have come with a FileSet, which a copy is not given.
        split = {"split": self.split} if self._decoder.files.split else {}
        return super()._settable_options() | split

    def recipe_arguments(self) -> dict[str, Any]:
        """The arguments as JSON holds them."""
        if sparse_fields(self._schema):
            raise TypeError("A schema with sparse features has no recipe. Use pickle instead.")
        schema = None if self._schema is None else self._schema.to_dict()
        return self.own_arguments() | {"path": self._files.given, "schema": schema}


class RecordsForRead(Records):
    """Leaves sparse fields in parts, which ``read`` joins into sparse tensors."""

    _densify = False


def stored_blocks(source: Records, payloads: Container[str | None]) -> Blocks:
    """The source's records for a sink, with all that the files hold, which a batch may not show.

    Unless the source changes them, records of one of these kinds of payload are copied as they are.
    """
    given, files = source.own_arguments(), source._files.reader(source._schema)
    pad, decode_images = given.get("pad"), given.get("decode_images", False)
    payload = files.payload
    is_copy = payload in payloads and source._schema is None and not (pad or decode_images)
    kind = _PayloadDecoder if is_copy else Decoder
    decoder = kind(files, given.get("label"), pad, decode_images, densify=False)
    structure, batching = decoder.files.layout.structure, source.batching
    key = Random.for_records([0], seed=source.seed, split=source.split, epoch=source.epoch).key

    def fetch(start: int, stop: int) -> Block:
        batch, place = np.divmod(np.arange(start, stop), batching.batch_size)
        stored = source._stored(decoder, key.numpy(), batching.first_record(batch) + place)
        return join_blocks(list(decoder.finished(stored)))

    fields = {
        name: (field if field.dense_shape else decoder.layout.fields[name]).unplanned(payload)
        for name, field in files.layout.fields.items()
    }
    records = source.size and (batching.count - 1) * batching.batch_size + batching.last_length
    step = block_records(max(source._access.bytes / len(source._access), decoder.record_bytes))
    blocks = IndexedBlocks(
        RAW_LAYOUT if is_copy else Layout(structure, fields), records, fetch, step
    )
    blocks.source = source
    blocks.inputs = source._access.bytes, *(s.info and s.info.crc32c for s in files.shards)
    if is_copy:
        blocks.payload, blocks.contents = payload, Layout(structure, files.layout.fields)
    return blocks


class _PayloadDecoder(Decoder):
    """Gives the records' own bytes, once they are known to fit the fields."""

    def stored(self, format: Format, records: RawRecords, file: int | np.ndarray) -> Block:
        self.files.block(format, records)
        return {"payload": Column(objects(records.parts[0].to_list()))}


def _check_holdout(files: FileReader, split: str, holdout: float) -> None:
    if not files.split:
        checked_holdout(holdout, split)
    elif holdout:
        raise ValueError(
            f"{files.split.folder} is a TFDS dataset, which has splits of its own. Leave holdout "
            "out, and pick one with split."
        )


class OpenFiles:
    """Files whose records have been located. The copies of a source share them."""

    def __init__(
        self, given: Any, files: FileReader, partly: bool, only_checked: bool = False
    ) -> None:
        self.given, self._files, self._partly = given, files, partly
        self.access = RandomAccess(files, partly, only_checked)
        is_one = isinstance(given, str)
        self._absolute = storage.absolute(given) if is_one else self.access.absolute_paths

    @classmethod
    def of(
        cls, path: Any, dialect: str | None, partly: bool, split: str, holdout: float
    ) -> "OpenFiles":
        """Open a user's path, unless it is open already."""
        if isinstance(path, cls):
            files = path._files
            _check_holdout(files, split, holdout)
            if files.dialect == dialect and (not files.split or files.split.name == split):
                return path
            return cls.of(path._absolute, dialect, partly, split, holdout)
        if is_stream(path):
            raise NotSeekableError(
                "Records needs random access, which a pipe does not give. Use read(), or save the "
                "records first: tfsynth convert - saved.tfrecord"
            )
        files = FileReader(path, dialect, default_split=split)
        _check_holdout(files, split, holdout)
        files.check_sizes()
        is_one = isinstance(path, str | os.PathLike)
        return cls(storage.as_text(path) if is_one else files.paths, files, partly)

    def reader(self, schema: Any) -> FileReader:
        """A reader that has a layout."""
        return self._surveyed if schema is None else self._files.with_schema(schema)

    @functools.cached_property
    def _surveyed(self) -> FileReader:
        # Equally long records are nearly always alike, so a worker need not read much of others'.
        access = self.access
        alike = self._partly and access.bytes > _SMALL_SET_BYTES and access.offsets.equally_long
        return self._files.surveyed(records=1 if alike else None)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self._absolute), (self._absolute,)

    def __repr__(self) -> str:
        return repr(self.given)
