"""``read(native=True)``: a Dataset of TensorFlow operations alone."""

import contextlib
import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfsynth import storage
from tfsynth.files.reader import parsing, scan
from tfsynth.files.reader.decoder import too_long
from tfsynth.files.reader.file_reader import FileReader
from tfsynth.files.reader.images import split_images
from tfsynth.files.reader.passes import Passes
from tfsynth.files.reader.shuffle import epoch_random
from tfsynth.formats import tensors
from tfsynth.formats.errors import BadRecords
from tfsynth.formats.fields import Fields, Lists, StoredField
from tfsynth.formats.layout import Layout
from tfsynth.schema.structure import arrange
from tfsynth.schema.types import TEXT
from tfsynth.threads import usable_cores

Dataset: TypeAlias = tf.data.Dataset

_PARSED_BYTES, _MOST_PARSED_RECORDS = 2 << 20, 2048  # One call parses several batches.
_READ_BYTES = 256 << 10
_OPEN_FILE_BYTES = 2 * _READ_BYTES  # TensorFlow has two buffers for a compressed file.
_FEWEST_FILES, _MOST_FILES = 8, 192
_MOST_THREADS = 8

_plain = tf.autograph.experimental.do_not_convert


def native_dataset(passes: Passes, epoch: int) -> Dataset:
    """The batches of one epoch, on every pass."""
    decoder, batching = passes.decoder, passes.batching
    table = _file_table(decoder.files)
    fields, record_bytes = _first_look(decoder.files)
    is_raw = all(field.key == "payload" for field in fields.values())
    payload = getattr(decoder.files.format, "payload", "") if is_raw else "example"

    def parse(serialized: tf.Tensor) -> Any:
        values = parsing.parse(fields, payload, serialized)
        values |= {name: image.in_graph(values[name]) for name, image in decoder.images.items()}
        for name, shape in decoder.padded.items():
            values[name] = parsing.pad(values[name], shape, too_long(name, shape))
        return arrange(decoder.files.layout.structure, values)

    # AUTOTUNE would begin each pass with one thread.
    length, threads = batching.batch_size, min(usable_cores(), _MOST_THREADS)
    fitting = min(_PARSED_BYTES // max(record_bytes, decoder.record_bytes), _MOST_PARSED_RECORDS)
    together = max(1, fitting // length) * length
    with tf.device("/CPU:0"):
        if passes.seed is None:
            blocks = Dataset.from_tensor_slices(table).flat_map(_file_reader(together))
        else:
            random = epoch_random(passes.seed, epoch)
            blocks = _shuffled(table, record_bytes, passes.buffer, random).batch(together)
        if batching.shards > 1:
            own = slice(batching.shard * length, (batching.shard + 1) * length)
            steps = blocks.rebatch(batching.shards * length, batching.drop_remainder)
            blocks = steps.map(_plain(lambda step: step[own]))
        is_dense = not any(field.ragged_rank for field in decoder.layout.fields.values())
        if is_dense and not decoder.images:
            parsed = blocks.map(_plain(parse), threads, deterministic=True)
            return parsed.rebatch(length, batching.drop_remainder).prefetch(2)
        batches = blocks.rebatch(length, batching.drop_remainder)
        return batches.map(_plain(parse), threads, deterministic=True)


@_plain
def parse_batch(layout: Layout, payload: str, serialized: Any) -> Any:
    """A vector of records, or a single one, in the layout's structure."""
    serialized = tf.convert_to_tensor(serialized, tf.string)
    if (serialized.shape.rank or 0) > 1:
        raise ValueError(f"serialized must be one string or a vector; got {serialized.shape}.")
    stored, images = split_images(layout.fields, ())
    values = parsing.parse(stored, payload, tf.reshape(serialized, [-1]))
    values |= {name: image.in_graph(values[name]) for name, image in images.items()}
    if serialized.shape.rank == 0:
        values = {name: _only_record(batch) for name, batch in values.items()}
    return arrange(layout.structure, values)


def _only_record(batch: Any) -> Any:
    if isinstance(batch, tf.SparseTensor):
        return tf.SparseTensor(batch.indices[:, 1:], batch.values, batch.dense_shape[1:])
    return batch[0]


def _file_table(files: FileReader) -> tuple[np.ndarray, ...]:
    """Each file's path, its compression, and its number of records or -1."""
    if files.skip:
        raise ValueError('native=True cannot skip damaged records; leave out on_error="skip".')
    rows = []
    for shard in map(files.placed, files.shards):
        format = scan.format_of(shard, files.dialect)
        if not format.tensorflow_reads:
            raise ValueError(
                f"{shard.path} is {type(format).__name__}, which TensorFlow cannot read. Leave out "
                f"native=True, or convert it: tfsynth convert {shard.path} copy.tfrecord"
            )
        scheme = shard.path.partition("://")[0]
        if not storage.is_local(shard.path) and scheme not in tf.io.gfile.get_registered_schemes():
            raise ValueError(
                f"TensorFlow cannot open {scheme}://. Leave out native=True, or download the files."
            )
        compression = (getattr(format, "compression", None) or "").upper()
        records = -1 if shard.records is None else shard.records
        rows.append((storage.absolute(shard.path), compression, records))
    return tuple(np.array(column, type) for column, type in zip(zip(*rows), (object, object, int)))


def _first_look(files: FileReader) -> tuple[Fields, int]:
    """The fields with the encodings that a schema leaves open, and the bytes of a record."""
    fields, record_bytes = files.layout.fields, 1
    found: Mapping[str, Lists] = {}
    for format, records, _ in itertools.islice(files.runs(quiet=True), 1):
        record_bytes += int(records.parts[0].lengths.mean())
        if not all(field.encoding for field in fields.values()):
            with contextlib.suppress(BadRecords):  # TensorFlow will say what is wrong.
                lists = format.decode(records)
                found = {f.key: lists[f.key] for f in fields.values() if f.key in lists}
    return {
        name: replace(field, encoding=field.encoding or _encoding(field, found.get(field.key)))
        for name, field in fields.items()
    }, record_bytes


def _encoding(field: StoredField, stored: Lists | None) -> str:
    is_text = field.type in TEXT
    if stored and stored.kind == "bytes":
        is_one_text = is_text and field.shape in ((), (1,))
        found = None if is_one_text else tensors.parse(stored.values)
        if found and (found.type == "string" or not is_text):
            return parsing.TENSOR
        return "bytes" if is_text else "raw"
    return "bytes" if is_text else "float32" if "float" in field.type else "int64"


def _file_reader(block_records: int) -> Any:
    """A function from a row of the table to that file's records, in blocks."""

    def blocks_of(path: tf.Tensor, compression: tf.Tensor, listed: tf.Tensor) -> Dataset:
        # TensorFlow takes a file that is cut at a header, or in a gzip stream, for a shorter one.
        def count(seen: tf.Tensor, block: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            size = tf.size(block, tf.int64)
            right = (size > 0) | (listed < 0) | (seen == listed)
            message = path, "ends after", seen, "records, but its manifest lists", listed
            return seen + size, parsing.require(block, right, *message)

        # The class TFRecordDataset wraps this in a flat_map, which slows down every record.
        reader = tf.raw_ops.TFRecordDataset(
            filenames=path, compression_type=compression, buffer_size=_READ_BYTES
        )
        records = tf.data.experimental.from_variant(reader, tf.TensorSpec([], tf.string))
        blocks = records.batch(block_records)
        end = Dataset.from_tensors(tf.zeros([0], tf.string))
        return blocks.concatenate(end).scan(np.int64(0), _plain(count))

    return _plain(blocks_of)


def _shuffled(
    table: tuple[np.ndarray, ...], record_bytes: int, buffer: int, random: np.random.RandomState
) -> Dataset:
    """Single records, from several files in turn and through a buffer."""
    order = random.permutation(len(table[0]))
    at_once = min(max(buffer // _OPEN_FILE_BYTES, _FEWEST_FILES), _MOST_FILES, len(order))
    capacity = max(buffer // record_bytes, 2)
    files = Dataset.from_tensor_slices(tuple(column[order] for column in table))
    reader = _file_reader(min(max(capacity // at_once // 4, 1), 256))
    records = files.interleave(reader, at_once).unbatch()
    # `Dataset.shuffle` mixes the global seed in, and workers whose seeds differ would overlap.
    seed, seed2 = random.randint(1, 2**62, 2, np.int64)
    shuffled = tf.raw_ops.ShuffleDataset(
        input_dataset=tf.data.experimental.to_variant(records),
        buffer_size=capacity,
        seed=seed,
        seed2=seed2,
        reshuffle_each_iteration=False,
        output_types=[tf.string],
        output_shapes=[[]],
    )
    return tf.data.experimental.from_variant(shuffled, records.element_spec)
