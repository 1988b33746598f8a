"""The public functions that give the records of files."""

import contextlib
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from tfsynth import arguments, storage
from tfsynth.columns.block import Block, block_bytes, block_length, cut_block, join_blocks
from tfsynth.files.fileset import FileSet, warn_of_conflicts
from tfsynth.files.reader.file_reader import FileReader
from tfsynth.files.tfds.folder import ALL
from tfsynth.formats.restoring import restore
from tfsynth.storage.pipes import is_stream

if TYPE_CHECKING:
    import tensorflow as tf

    from tfsynth.files.reader.records import OpenFiles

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
    split: str | None = None,
    pad: int | bool | None = None,
    decode_images: bool | tuple[int, ...] = False,
    buffer: str | int = "64MB",
    native: bool = False,
) -> "tf.data.Dataset":
    """A Dataset of the batches in TFRecord, RecordIO or MindRecord files.

    With a manifest, the batches have the structure, types and shapes that were written. Otherwise
    they are dicts.

    Args:
        path: What the sink was given, or a file, a list of files, a folder, a glob, a `FileSet`
            or a pipe.
        batch_size: The number of records in a batch.
        label: A field's name, to get `(features, label)` batches.
        schema: The fields to read, with their types and shapes. By default they come from the
            manifest, or are inferred from the first records.
        shuffle: Whether each epoch has a new order. For local, uncompressed TFRecord files it is
            an exact permutation. Other files are mixed within `buffer`.
        seed: Picks the orders.
        shard: `(index, count)`, to get only the batches `index`, `index + count` and so on.
        dialect: `"sagemaker"` or `"dmlc"`, for RecordIO records of several parts.
        on_error: `"raise"`, or `"skip"` to leave out damaged records and warn of them.
        drop_remainder: Whether to give only full batches, and equally many to each shard.
        epoch: The first epoch. An epoch ends when its last batch has been delivered.
        split: For the folder of a TFDS dataset: a split's name, `"train+test"` or `"all"`.
        pad: A length to which ragged fields are padded with zeros; a longer row is an error. True
            pads to the longest row of each batch.
        decode_images: True to decode the fields that hold JPEG or PNG files. `(height, width)`
            also resizes them, and `(height, width, channels)` also converts their colours.
        buffer: The memory for a shuffle that is not exact, in bytes or as text such as `"1GB"`.
        native: Whether to build the Dataset from TensorFlow operations alone, for TFRecord files.
            It can then be checkpointed, and sent to the tf.data service. It counts no epochs, so
            every pass gives the order of `epoch`.

    Returns:
        A `tf.data.Dataset`. It has a `len()` if the number of records is known, and `native` is
        False. Its `class_names` are those of the label, if the files list them.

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

    from tfsynth.files.reader.dataset import assembled, dataset_of
    from tfsynth.files.reader.decoder import Decoder
    from tfsynth.files.reader.native import native_dataset
    from tfsynth.files.reader.passes import Passes, warn_if_no_batch
    from tfsynth.files.reader.records import RecordsForRead
    from tfsynth.sources.batching import Batching
    from tfsynth.sources.info import described
    from tfsynth.sources.options import checked

    options: dict[str, Any] = {"batch_size": batch_size, "drop_remainder": drop_remainder}
    options = checked(options | {"seed": seed, "epoch": epoch, "shard": shard})
    shuffle, native = arguments.flag(shuffle=shuffle), arguments.flag(native=native)
    buffer, shard = arguments.byte_count(buffer=buffer), options["shard"] or (0, 1)
    if native and is_stream(path):
        raise ValueError("native=True needs files, not a pipe. Leave it out, or save the records.")
    files = FileReader(path, dialect, on_error, split=split)
    files.check_sizes()
    records: int | None
    located = _located(files, shard[1] > 1) if (shuffle or shard[1] > 1) and not native else None
    if located:
        files, records = located.reader(schema), len(located.access)
    else:
        files = files.surveyed() if schema is None else files.with_schema(schema)
        records = files.records
    decoder = Decoder(files, label, pad, decode_images, densify=False)
    batching = Batching(records or 0, options["batch_size"], options["drop_remainder"], *shard)
    most = arguments.MAX_BATCH_BYTES // max(1, decoder.layout.record_bytes)
    if min(batching.batch_size, records or batching.batch_size) > most:
        raise ValueError(f"A batch may take 8 GiB, so batch_size must be at most {most:,} here.")
    if not files.skip:
        warn_if_no_batch(batching)
    passes = Passes(decoder, batching, options["seed"] if shuffle else None, buffer)
    if native:
        dataset = native_dataset(passes, options["epoch"])
    elif located and batching.count:
        options |= {"size": records, "fresh": shuffle}
        options |= {"split": files.split.name} if files.split else {}
        dataset = RecordsForRead(
            located,
            label=label,
            schema=schema,
            shuffle=shuffle,
            pad=None if pad is True else pad,
            decode_images=decode_images,
            dialect=dialect,
            **options,
        ).dataset()
    else:
        dataset = dataset_of(passes, options["epoch"])
        if records is not None and not files.skip:
            dataset = dataset.apply(tf.data.experimental.assert_cardinality(batching.count))
    if not native:
        dataset = assembled(dataset, decoder)
    return described(dataset, decoder.info)


def _located(files: FileReader, partly: bool) -> "OpenFiles | None":
    """Random access to the files, if it is quick and notices the damage that a pass notices."""
    from tfsynth.files.reader.random_access import NotSeekableError
    from tfsynth.files.reader.records import OpenFiles

    if files.skip or not all(map(storage.is_local, files.paths)):
        return None
    with contextlib.suppress(NotSeekableError):
        return OpenFiles(files.paths, files, partly, only_checked=True)
    return None


def payloads(
    path: Any, *, dialect: str | None = None, on_error: str = "raise", split: str | None = None
) -> Iterator[bytes]:
    """The bytes of each record in TFRecord or RecordIO files, without decoding them.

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
        for format, records, _ in files.runs():
            if not format.payloads:
                raise ValueError(
                    f"{files.paths[0]} is {type(format).__name__}, whose records are not single "
                    "byte strings. Use read() instead."
                )
            yield from records.parts[0].to_list()

    return each()


def first_block(path: Any, records: int, dialect: str | None = None) -> tuple[FileReader, Any]:
    """The files, and up to ``records`` of their first records as one block."""
    files = FileReader(path, dialect, default_split=ALL)
    files = files.surveyed(records=records, omit_conflicts=True)
    warn_of_conflicts(files.conflicts)
    return files, first_records(files, records)


def first_records(files: FileReader, count: int, most_bytes: float = math.inf) -> Block:
    """Up to ``count`` records as one block, or fewer if they take more than ``most_bytes``."""
    blocks = [restore(files.layout.fields, {}, 0)]
    for _, block in files.decoded(files.runs(quiet=True), files.block):
        blocks.append(cut_block(block, 0, count))
        count, most_bytes = count - block_length(blocks[-1]), most_bytes - block_bytes(blocks[-1])
        if count <= 0 or most_bytes <= 0:
            break
    return join_blocks(blocks)


def preview(path: Any, *, records: int = 1000, dialect: str | None = None) -> tuple[FileSet, Any]:
    """The files, and their first records as one batch. With no manifest, only those count."""
    from tfsynth.files.reader.dataset import as_batch
    from tfsynth.files.reader.decoder import densified

    files, block = first_block(path, arguments.positive(records=records), dialect)
    found = files.described(files.records or block_length(block))
    shapes = {n: f.dense_shape or () for n, f in files.layout.fields.items() if f.has_indices}
    if shapes:  # Sparse fields are shown dense, which takes far more room.
        fitting = _MOST_DENSE_VALUES // sum(map(math.prod, shapes.values()))
        block = cut_block(block, 0, min(max(1, fitting), block_length(block)))
        block |= {name: densified(block[name], shape) for name, shape in shapes.items()}
    return found, as_batch(files.layout, block)
