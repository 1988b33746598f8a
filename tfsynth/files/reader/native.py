"""``read(native=True)``: a Dataset of TensorFlow operations alone."""

import contextlib
import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfsynth import storage
from tfsynth.files.reader import scan
from tfsynth.files.reader.file_reader import FileReader
from tfsynth.files.reader.passes import Passes
from tfsynth.files.reader.shuffle import epoch_random
from tfsynth.formats import graph
from tfsynth.formats.encodings import detected
from tfsynth.formats.errors import BadRecords
from tfsynth.formats.fields import Lists
from tfsynth.formats.layout import Layout
from tfsynth.formats.parsing import parse_batch
from tfsynth.sources.batching import Batching
from tfsynth.threads import usable_cores

Dataset: TypeAlias = tf.data.Dataset

_PARSED_BYTES, _MOST_PARSED_RECORDS = 2 << 20, 2048  # One call parses several batches.
_READ_BYTES = 256 << 10
_OPEN_FILE_BYTES = 2 * _READ_BYTES  # TensorFlow has two buffers for a compressed file.
_FEWEST_FILES, _MOST_FILES = 8, 192
_MOST_THREADS = 8

_plain, to_variant = tf.autograph.experimental.do_not_convert, tf.data.experimental.to_variant


def native_dataset(passes: Passes) -> Dataset:
    """The batches. With a shuffle, TensorFlow draws a new order for each iterator."""
    decoder, batching = passes.decoder, passes.batching
    table = _file_table(decoder.files)
    layout, record_bytes = _first_look(decoder.files)
    is_raw = all(field.key == "payload" for field in layout.fields.values())
    payload = decoder.files.format.payload if is_raw else "example"

    def parse(serialized: tf.Tensor) -> Any:
        return decoder.in_graph(parse_batch(layout, payload, serialized))

    # AUTOTUNE would begin each pass with one thread.
    length, threads = batching.batch_size, min(usable_cores(), _MOST_THREADS)
    fitting = min(_PARSED_BYTES // max(record_bytes, decoder.record_bytes), _MOST_PARSED_RECORDS)
    together = max(1, fitting // length) * length
    with tf.device("/CPU:0"):
        if passes.seed is None:
            blocks = Dataset.from_tensor_slices(table).flat_map(_file_reader(table, together))
            blocks = _share(blocks, batching)
        else:
            random = epoch_random(passes.seed, passes.epoch)
            records = _shuffled(table, record_bytes, passes.buffer, random, batching)
            blocks = records.batch(together)
        is_dense = not any(field.ragged_rank for field in decoder.layout.fields.values())
        if is_dense and not decoder.images:
            parsed = blocks.map(_plain(parse), threads, deterministic=True)
            return parsed.rebatch(length, batching.drop_remainder).prefetch(2)
        batches = blocks.rebatch(length, batching.drop_remainder)
        return batches.map(_plain(parse), threads, deterministic=True)


def _file_table(files: FileReader) -> tuple[np.ndarray, ...]:
    """Each file's path, its compression, the records to skip, to read and to expect, or -1."""
    if files.skip:
        raise ValueError('native=True cannot skip damaged records; leave out on_error="skip".')
    rows = []
    for shard in files.shards:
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
        skipped, read, expected = 0, -1, -1 if shard.records is None else shard.records
        if shard.rows is not None and len(shard.rows) < expected:
            skipped, read, expected = shard.rows.start, len(shard.rows), len(shard.rows)
        compression = (format.compression or "").upper()
        rows.append((storage.revealed(shard.location), compression, skipped, read, expected))
    types = object, object, int, int, int
    return tuple(np.array(column, type) for column, type in zip(zip(*rows), types))


def _first_look(files: FileReader) -> tuple[Layout, int]:
    """The fields with the encodings that a schema leaves open, and the bytes of a record."""
    fields, record_bytes = files.layout.fields, 1
    found: Mapping[str, Lists] = {}
    for records in itertools.islice(files.runs(quiet=True), 1):
        record_bytes += records.nbytes // len(records)
        if not all(field.encoding for field in fields.values()):
            with contextlib.suppress(BadRecords):  # TensorFlow will say what is wrong.
                lists = records.lists()
                found = {f.key: lists[f.key] for f in fields.values() if f.key in lists}
    settled = {
        name: replace(field, encoding=field.encoding or detected(field, found.get(field.key)))
        for name, field in fields.items()
    }
    return Layout.flat(settled), record_bytes


def _file_reader(table: tuple[np.ndarray, ...], block_records: int) -> Any:
    """A function from a row of the table to that file's records, in blocks."""

    def blocks_of(path: Any, compression: Any, skipped: Any, read: Any, listed: Any) -> Dataset:
        # TensorFlow takes a file that is cut at a header, or in a gzip stream, for a shorter one.
        def count(seen: tf.Tensor, block: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            size = tf.size(block, tf.int64)
            right = (size > 0) | (listed < 0) | (seen == listed)
            message = path, "ends after", seen, "records, but its manifest lists", listed
            return seen + size, graph.require(block, right, *message)

        # The class TFRecordDataset wraps this in a flat_map, which slows down every record.
        reader = tf.raw_ops.TFRecordDataset(
            filenames=path, compression_type=compression, buffer_size=_READ_BYTES
        )
        records = tf.data.experimental.from_variant(reader, tf.TensorSpec([], tf.string))
        if (table[3] >= 0).any():
            records = records.skip(skipped).take(read)
        blocks = records.batch(block_records)
        end = Dataset.from_tensors(tf.zeros([0], tf.string))
        return blocks.concatenate(end).scan(np.int64(0), _plain(count))

    return _plain(blocks_of)


def _share(blocks: Dataset, batching: Batching) -> Dataset:
    """The blocks of this worker's records."""
    if batching.shards == 1:
        return blocks
    length = batching.batch_size
    own = slice(batching.shard * length, (batching.shard + 1) * length)
    steps = blocks.rebatch(batching.shards * length, batching.drop_remainder)
    return steps.map(_plain(lambda step: step[own]))


def _shuffled(
    table: tuple[np.ndarray, ...],
    record_bytes: int,
    buffer: int,
    random: np.random.RandomState,
    batching: Batching,
) -> Dataset:
    """This worker's single records, from several files in turn and through a buffer."""
    count = len(table[0])
    at_once = min(max(buffer // _OPEN_FILE_BYTES, _FEWEST_FILES), _MOST_FILES, count)
    capacity = max(buffer // record_bytes, 2)
    # Workers may have begun different numbers of passes, so their shares must not depend on it.
    files = _shuffle(Dataset.from_tensor_slices(table), count, random, anew=batching.shards == 1)
    reader = _file_reader(table, min(max(capacity // at_once // 4, 1), 256))
    blocks = _share(_interleave(files, reader, at_once), batching)
    return _shuffle(blocks.unbatch(), capacity, random, anew=True)


def _interleave(files: Dataset, reader: Any, at_once: int) -> Dataset:
    """``Dataset.interleave`` has two forms, and neither will do behind a shuffle.

    The plain one gives every file to every worker of the tf.data service. The parallel one opens
    three times as many files as it is asked to.
    """
    as_variant = tf.function(lambda *row: to_variant(reader(*row)), autograph=False)
    function = as_variant.get_concrete_function(*files.element_spec)
    blocks = tf.raw_ops.ParallelInterleaveDatasetV4(
        input_dataset=to_variant(files),
        other_arguments=function.captured_inputs,
        cycle_length=at_once,
        block_length=1,
        buffer_output_elements=1,
        prefetch_input_elements=0,
        num_parallel_calls=1,
        f=function,
        output_types=[tf.string],
        output_shapes=[[None]],
        deterministic="true",
    )
    return graph.dataset_of(blocks, tf.TensorSpec([None], tf.string), (files, function))


def _shuffle(dataset: Dataset, capacity: int, random: np.random.RandomState, anew: bool) -> Dataset:
    """``Dataset.shuffle`` mixes the global seed in, so workers whose seeds differ would overlap."""
    specs = tf.nest.flatten(dataset.element_spec)
    seed, seed2 = random.randint(1, 2**62, 2, np.int64)
    shuffled = tf.raw_ops.ShuffleDatasetV3(
        input_dataset=to_variant(dataset),
        buffer_size=capacity,
        seed=seed,
        seed2=seed2,
        seed_generator=tf.raw_ops.DummySeedGenerator(),
        reshuffle_each_iteration=anew,
        output_types=[spec.dtype for spec in specs],
        output_shapes=[spec.shape for spec in specs],
    )
    return graph.dataset_of(shuffled, dataset.element_spec, dataset)
