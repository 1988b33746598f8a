"""What wide records, many files and images cost beside plain ones."""

import functools
import os
import tempfile
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import tensorflow as tf

import tfsynth
from benchmarks.draining import drain
from benchmarks.harness import Row, race

_AUTO = tf.data.AUTOTUNE
_COLUMNS, _FILES, _RECORDS_IN_A_FILE = 200, 2000, 100
_PHOTOS, _SIZE, _BATCH = 1024, (224, 224), 64


def _photos(folder: str) -> Iterator[Row]:
    images, _ = tfsynth.Images((375, 500, 3), 10, noise=0.02).records(0, 16)
    jpegs = np.array([tf.io.encode_jpeg(image, quality=90).numpy() for image in images], object)
    data = {"image": np.resize(jpegs, _PHOTOS), "label": np.arange(_PHOTOS) % 10}
    files = tfsynth.write(data, f"{folder}/photos.tfrecord", shards=4)
    spec = {"image": tf.io.FixedLenFeature([], tf.string), "label": files.feature_spec["label"]}

    def decode(serialized: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        record = tf.io.parse_single_example(serialized, spec)
        return tf.image.resize(tf.io.decode_jpeg(record["image"], 3), _SIZE), record["label"]

    records = tf.data.TFRecordDataset(files.paths, num_parallel_reads=_AUTO).shuffle(_PHOTOS)
    tuned = records.map(decode, _AUTO, deterministic=False).batch(_BATCH).prefetch(_AUTO)
    options = {"label": "label", "shuffle": True, "decode_images": _SIZE, "batch_size": _BATCH}
    ours = tfsynth.Records(files, **options).dataset()
    seconds = race(3, ours=lambda: drain(ours), tuned=lambda: drain(tuned))
    work = "Shuffled JPEG records of 500 by 375, decoded and resized"
    note = f"{_PHOTOS / seconds['ours']:,.0f} images/s; both sides use TensorFlow's decoder"
    yield Row(work, "tuned tf.data", seconds["tuned"] / seconds["ours"], 1, 2, note=note)


def _nulls(folder: str) -> Iterator[Row]:
    def first_batch(files: tfsynth.FileSet, shuffle: bool) -> object:
        return next(iter(tfsynth.read(files, shuffle=shuffle)))

    sets = {}
    for name, first in (("plain", 0), ("nulls", None)):
        table = pa.table({f"c{n}": [first, *range(999)] for n in range(_COLUMNS)})
        sets[name] = tfsynth.write(table, f"{folder}/{name}.tfrecord")
    for shuffle in (False, True):
        sides = {
            name: functools.partial(first_batch, files, shuffle) for name, files in sets.items()
        }
        seconds = race(3, **sides)
        work = f"First batch of {_COLUMNS} columns with nulls{', shuffled' * shuffle}"
        note = "{nulls:.2f} s against {plain:.2f} s".format(**seconds)
        yield Row(
            work, "the same without nulls", seconds["plain"] / seconds["nulls"], 0.5, 1, note=note
        )


def _many_files(folder: str) -> Iterator[Row]:
    count, random = _FILES * _RECORDS_IN_A_FILE, np.random.default_rng(0)
    lengths = random.integers(16, 112, count)
    ids = tf.RaggedTensor.from_row_lengths(random.integers(0, 30_000, lengths.sum()), lengths)
    data = {
        "ids": ids,
        "x": random.random((count, 8), "float32"),
        "y": random.integers(0, 10, count),
    }
    one = tfsynth.write(data, f"{folder}/one.tfrecord", manifest=False)
    payloads = tfsynth.payloads(one)
    os.mkdir(f"{folder}/many")
    for number in range(_FILES):
        with tf.io.TFRecordWriter(f"{folder}/many/part-{number}.tfrecord") as writer:
            for _ in range(_RECORDS_IN_A_FILE):
                writer.write(next(payloads))
    seconds = race(
        3, one=lambda: tfsynth.inspect(one), many=lambda: tfsynth.inspect(f"{folder}/many")
    )
    work = f"`inspect` of {_FILES:,} files of {one.bytes / _FILES / 1e3:.0f} kB, with no manifest"
    note = "{many:.2f} s against {one:.2f} s".format(**seconds)
    yield Row(
        work, "the same records in one file", seconds["one"] / seconds["many"], 0.5, 0.9, note=note
    )


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        for group in (_photos, _nulls, _many_files):
            yield from group(folder)
