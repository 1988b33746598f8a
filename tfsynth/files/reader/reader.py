"""The public functions that give the records of files."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from tfsynth import arguments
from tfsynth.columns.block import Block, block_length, cut_block
from tfsynth.files.fileset import FileSet, warn_of_conflicts
from tfsynth.files.reader.file_reader import FileReader
from tfsynth.files.reader.indexed import IndexedFiles
from tfsynth.files.reader.spread import Spread
from tfsynth.files.tfds.folder import ALL
from tfsynth.formats.errors import MAX_DENSE_BYTES
from tfsynth.formats.payloads.kinds import PAYLOADS
from tfsynth.formats.records import NotSeekableError
from tfsynth.storage.pipes import is_stream

if TYPE_CHECKING:
    import tensorflow as tf

_MOST_DENSE_VALUES = 1 << 24


def read(
    path: Any,
    *,
    batch_size: int = 32,
    label: str | None = None,
    schema: Any = None,
    shuffle: bool = False,
    seed: int = 0,
    shard: tuple[int, int] | None = None,
    dialect: str | None = None,
    on_error: str = "raise",
    drop_remainder: bool = False,
    epoch: int = 0,
    skip: int = 0,
    split: str | None = None,
    pad: int | bool | Mapping[str, int | bool] | None = None,
    truncate: bool = False,
    decode_images: bool | tuple[int, ...] = False,
    verify: bool = True,
    buffer: str | int = "64MB",
    native: bool = False,
) -> "tf.data.Dataset":
    """A Dataset of the batches in TFRecord, RecordIO, MindRecord or ArrayRecord files.

    With a manifest, the batches have the structure, types and shapes that were written. Otherwise
    they are dicts.

    Args:
        path: What the sink was given, or a file, a list of files, a folder, a glob, a `FileSet`
            or a pipe.
        batch_size: The number of records in a batch.
        label: A field's name, to get `(features, label)` batches.
        schema: The fields to read, with their types and shapes. By default they come from the
            manifest, or are inferred from the first records.
        shuffle: Whether each epoch has a new order. For local files that can seek it is an
            exact permutation. Other files are mixed within `buffer`.
        seed: Picks the orders.
        shard: `(index, count)`, to get only the batches `index`, `index + count` and so on.
        dialect: `"sagemaker"` or `"dmlc"`, for RecordIO records of several parts.
        on_error: `"raise"`, or `"skip"` to leave out damaged records and warn of them.
        drop_remainder: Whether to give only full batches, and equally many to each shard.
        epoch: The first epoch. An epoch ends when its last batch has been delivered.
        skip: The records of the first epoch that are done already, counted over all workers.
        split: For the folder of a TFDS dataset: a split's name, `"train+test"` or `"all"`.
        pad: A length to which ragged fields are padded, True for the longest row of each batch, or
            a dict of those for some fields. The padding is the value that `schema` declares, or
            else zero.
        truncate: Whether a row that is longer than `pad` is cut. Otherwise it is an error.
        decode_images: True to decode the fields that hold image files. `(height, width)` also
            resizes them, and `(height, width, channels)` also converts their colours.
        verify: Whether to check each RecordIO or MindRecord file against its manifest before it
            gives a record. The records of the other formats have checksums of their own.
        buffer: The memory for a shuffle that is not exact, in bytes or as text such as `"1GB"`.
        native: Whether to build the Dataset from TensorFlow operations alone, for TFRecord files.
            It can then be checkpointed, and sent to the tf.data service. It takes no `skip`.

    Returns:
        A `tf.data.Dataset`. It has a `len()` if the number of records is known, unless `native` or
        `skip` is given. Its `class_names` are those of the label, if the files list them.

    Raises:
        FileNotFoundError: If there are no such files, or a shard is missing.
        CorruptRecordError: If a file is damaged. During a pass, this arrives as a
            `tf.errors.OpError` with the same message.

    Example:
        >>> import tfsynth
        >>> _ = tfsynth.write(tfsynth.Gaussian(4, size=100), "train.tfrecord")
        >>> x, y = next(iter(tfsynth.read("train.tfrecord", batch_size=10, shuffle=True)))
        >>> x.shape, y.dtype
        (TensorShape([10, 4]), tf.int64)
    """
    import tensorflow as tf

    from tfsynth.files.reader.dataset import dataset_of
    from tfsynth.files.reader.decoder import Decoder
    from tfsynth.files.reader.native import native_dataset
    from tfsynth.files.reader.passes import Passes, check_share
    from tfsynth.files.reader.store import RecordStore
    from tfsynth.sources.batching import Batching
    from tfsynth.sources.info import described
    from tfsynth.sources.options import checked

    options: dict[str, Any] = {"batch_size": batch_size, "drop_remainder": drop_remainder}
    options = checked(
        options | {"size": None, "seed": seed, "epoch": epoch, "skip": skip, "shard": shard}
    )
    shuffle, native = arguments.flag(shuffle=shuffle), arguments.flag(native=native)
    buffer, verify = arguments.byte_count(buffer=buffer), arguments.flag(verify=verify)
    shard, skip = options["shard"] or (0, 1), options["skip"]
    if native and is_stream(path):
        raise ValueError("native=True needs files, not a pipe. Leave it out, or save the records.")
    if native and skip:
        raise ValueError(
            "native=True takes no skip. Leave native out, or resume its iterator from a "
            "tf.train.Checkpoint."
        )
    files = FileReader(path, dialect, on_error, split=split)
    files.check_sizes()
    indexed = None
    # From start to end, one stream is quicker; and at a URL each record would be a request.
    jumps = (shuffle or skip or shard[1] > 1) and not (native or files.skip)
    if jumps and all(each.is_local for each in files.shards):
        with contextlib.suppress(NotSeekableError):
            indexed = IndexedFiles(files, whole=shard[1] == 1)
            if verify:
                files.verify()
    files = files.surveyed() if schema is None else files.with_schema(schema)
    records = len(indexed) if indexed else None if files.skip else files.records
    decoder = Decoder(files, label, pad, truncate, decode_images)
    batch_size = options["batch_size"]
    batching = Batching(
        records or 0, batch_size, options["drop_remainder"], shard[0], shard[1], skip
    )
    decoder.check_batch(min(batch_size, files.records or records or batch_size), densify=False)
    if records is not None:
        check_share(batching)
    store = RecordStore(indexed, decoder, None, densify=False) if indexed else None
    order = options["seed"] if shuffle else None
    passes = Passes(decoder, store, batching, order, options["epoch"], buffer, verify)
    dataset = native_dataset(passes) if native else dataset_of(passes)
    if records is not None and not (native or skip):
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(batching.count))

    spread = Spread(decoder.files)

    def spread_sample(count: int) -> "tf.data.Dataset":
        runs, whole = spread.runs(count)[0], Batching(0, batch_size, False, 0, 1, 0)
        return dataset_of(Passes(decoder, None, whole, None, 0, buffer, False, only=runs))

    vars(dataset)["spread_sample"] = spread_sample  # which a mock is inferred from
    return described(dataset, decoder.info)


def payloads(
    path: Any, *, dialect: str | None = None, on_error: str = "raise", split: str | None = None
) -> Iterator[bytes]:
    """The bytes of each record in TFRecord, RecordIO or ArrayRecord files, undecoded.

    Args:
        path: What `read` takes. A pipe or a binary file object is read as it flows.
        dialect: `"sagemaker"` or `"dmlc"`, for RecordIO records of several parts.
        on_error: `"raise"`, or `"skip"` to leave out damaged records and warn of them.
        split: For the folder of a TFDS dataset, the split.

    Returns:
        An iterator of `bytes`, in the order of the files.

    Raises:
        CorruptRecordError: If a file is damaged.

    Example:
        >>> import tfsynth
        >>> _ = tfsynth.write([b"ab", b""], "raw.rec")
        >>> list(tfsynth.payloads("raw.rec"))
        [b'ab', b'']
    """
    files = FileReader(path, dialect, on_error, once=True, split=split)

    def each() -> Iterator[bytes]:
        for records in files.runs():
            if records.codec not in PAYLOADS.values():
                raise ValueError(
                    f"The records of {files.paths[records.files[0]]} are not single byte strings. "
                    "Use read() instead."
                )
            yield from records.parts[0].to_list()

    return each()


def first_block(path: Any, records: int, dialect: str | None = None) -> tuple[FileReader, Block]:
    """The files, and up to ``records`` of their first records as one block."""
    files = FileReader(path, dialect, default_split=ALL)
    files = files.surveyed(records=records, omit_conflicts=True)
    warn_of_conflicts(files.conflicts)
    return files, files.first(records)


def preview(path: Any, *, records: int = 1000, dialect: str | None = None) -> tuple[FileSet, Any]:
    """The files, and their first records as one batch. With no manifest, only those count."""
    from tfsynth.stored.batches import as_batch, densified

    files, block = first_block(path, arguments.positive(records=records), dialect)
    found = files.described(files.records or block_length(block))
    shapes = {n: f.dense_shape or () for n, f in files.layout.fields.items() if f.has_indices}
    if shapes:  # Sparse fields are shown dense, which takes far more room.
        values = sum(map(math.prod, shapes.values()))
        if 8 * values > MAX_DENSE_BYTES:
            raise ValueError(
                f"The sparse fields of {files.paths[0]} have {values:,} places in a record, which "
                "is over the limit of 2 GiB when dense. Use read(), which keeps them sparse."
            )
        fitting = _MOST_DENSE_VALUES // values
        block = cut_block(block, 0, min(max(1, fitting), block_length(block)))
        block |= {name: densified(block[name], shape) for name, shape in shapes.items()}
    return found, as_batch(files.layout, block)
