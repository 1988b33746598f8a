"""Writing, reading and validating TFRecord and RecordIO files."""

import functools
import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tfsynth
from benchmarks.draining import drain
from benchmarks.harness import Row, Scratch, race

_RANDOM = np.random.default_rng(0)


def _floats(count: int, width: int) -> dict[str, np.ndarray]:
    return {"x": _RANDOM.random((count, width), "float32"), "y": _RANDOM.integers(0, 10, count)}


def _in_memory(arrays: dict[str, np.ndarray], batch_size: int) -> tf.data.Dataset:
    dataset = tf.data.Dataset.from_tensor_slices(arrays).batch(batch_size).cache()
    drain(dataset)
    return dataset


def _plain_write(data: bytes, path: str) -> None:
    """The least that a durable write can do: each piece is synced while the next is written."""
    piece = memoryview(data)[: 4 << 20]
    with open(path, "wb", buffering=0) as file, ThreadPoolExecutor(1) as disk:
        for _ in range(0, len(data), len(piece)):
            file.write(piece)
            disk.submit(os.fsync, file.fileno())


def _tuned_writer(dataset: tf.data.Dataset, path: str) -> None:
    """One Example, filled in place from ``tolist``."""
    example, lists = tf.train.Example(), {}
    for name, spec in dataset.element_spec.items():
        feature = example.features.feature[name]
        lists[name] = (feature.float_list if spec.dtype.is_floating else feature.int64_list).value
    with tf.io.TFRecordWriter(path) as writer:
        for batch in dataset.as_numpy_iterator():
            for record in zip(
                *(batch[name].reshape(len(batch[name]), -1).tolist() for name in lists)
            ):
                for values, row in zip(lists.values(), record):
                    del values[:]
                    values.extend(row)
                writer.write(example.SerializeToString())


def _tutorial_writer(arrays: dict[str, np.ndarray], path: str) -> None:
    with tf.io.TFRecordWriter(path) as writer:
        for x, y in zip(arrays["x"], arrays["y"]):
            features = {
                "x": tf.train.Feature(float_list=tf.train.FloatList(value=x)),
                "y": tf.train.Feature(int64_list=tf.train.Int64List(value=[y])),
            }
            writer.write(
                tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString()
            )


def _writing(
    out: Scratch, work: str, arrays: dict[str, np.ndarray], target: float, goal: float
) -> Row:
    dataset, count = _in_memory(arrays, 256), len(next(iter(arrays.values())))
    out.tidy()
    data = Path(tfsynth.write(dataset, out("ours.tfrecord")).paths[0]).read_bytes()
    _tuned_writer(dataset, out("peer"))
    size = len(data) / os.path.getsize(out("peer"))
    seconds = race(
        3,
        out.tidy,
        ours=lambda: tfsynth.write(dataset, out("ours.tfrecord")),
        peer=lambda: _tuned_writer(dataset, out("peer")),
        plain=lambda: _plain_write(data, out("plain")),
    )
    note = f"{count / seconds['ours']:,.0f} records/s; {size:.2f}x the size; limit: write and sync"
    ratio, share = seconds["peer"] / seconds["ours"], seconds["plain"] / seconds["ours"]
    return Row(
        work, "`TFRecordWriter`, tuned protobuf loop", ratio, target, goal, False, share, note
    )


def _from_datasets(out: Scratch, arrays: dict[str, np.ndarray]) -> Iterator[Row]:
    datasets = {f"of_{size}": _in_memory(arrays, size) for size in (8, 256, 1024)}
    out.tidy()
    data = Path(tfsynth.write(arrays, out("ours.tfrecord")).paths[0]).read_bytes()
    writes = {
        name: functools.partial(tfsynth.write, dataset, out("ours.tfrecord"))
        for name, dataset in datasets.items()
    }
    tenth = {name: array[: len(array) // 10] for name, array in arrays.items()}
    seconds = race(
        7,
        out.tidy,
        plain=lambda: _plain_write(data, out("plain")),
        tutorial=lambda: _tutorial_writer(tenth, out("peer")),
        **writes,
    )
    ratio = 10 * seconds["tutorial"] / seconds["of_1024"]
    yield Row("Write float32[784] + label", "the tutorial's writer", ratio)
    ratio, note = (
        seconds["plain"] / seconds["of_256"],
        f"{len(data) / seconds['of_256'] / 1e6:,.0f} MB/s",
    )
    yield Row(
        "Write float32[784] from a Dataset", "a plain write and fsync", ratio, 0.6, 0.9, note=note
    )
    ratio = seconds["of_1024"] / seconds["of_8"]
    yield Row("Write from batches of 8", "batches of 1,024", ratio, 0.8, 1)


def _tuned_reader(files: Any, batch_size: int = 256) -> tf.data.Dataset:
    spec = files.feature_spec
    records = tf.data.TFRecordDataset(files.paths, buffer_size=4 << 20).batch(batch_size)
    return records.map(lambda b: tf.io.parse_example(b, spec), tf.data.AUTOTUNE).prefetch(
        tf.data.AUTOTUNE
    )


def _reading(folder: str, kind: str, arrays: dict[str, np.ndarray]) -> Iterator[Row]:
    files = tfsynth.write(arrays, os.path.join(folder, "read.tfrecord"), overwrite=True)
    ours, theirs = tfsynth.read(files, batch_size=256), _tuned_reader(files)
    seconds = race(
        read=lambda: drain(ours),
        peer=lambda: drain(theirs),
        validate=lambda: tfsynth.validate(files),
    )
    against = "`TFRecordDataset.batch.map(parse_example)`"
    for work, target, goal in (("read", 0.9, 1.5), ("validate", 1, 2)):
        note = f"{files.records / seconds[work]:,.0f} records/s"
        yield Row(
            f"`{work}` {kind}", against, seconds["peer"] / seconds[work], target, goal, note=note
        )


def _recordio(out: Scratch, arrays: dict[str, np.ndarray]) -> Iterator[Row]:
    names = {"tfrecord": "a.tfrecord", "recordio": "a.rec"}
    writes = race(
        5, out.tidy, **{k: lambda n=n: tfsynth.write(arrays, out(n)) for k, n in names.items()}
    )
    out.tidy()
    written = {kind: tfsynth.write(arrays, out(name)) for kind, name in names.items()}
    datasets = {kind: tfsynth.read(files, batch_size=256) for kind, files in written.items()}
    reads = race(**{kind: lambda d=dataset: drain(d) for kind, dataset in datasets.items()})
    for work, seconds, target in (("Write", writes, 0.9), ("Read", reads, 0.6)):
        yield Row(
            f"{work} RecordIO, float32[784] + label",
            "our TFRecord",
            seconds["tfrecord"] / seconds["recordio"],
            target,
            1,
        )


def rows() -> Iterator[Row]:
    wide, narrow = _floats(60_000, 784), _floats(600_000, 32)
    tokens = {"ids": _RANDOM.integers(0, 32_000, (60_000, 512), "int32")}
    with tempfile.TemporaryDirectory() as folder:
        out = Scratch(folder)
        yield _writing(out, "Write float32[784] + label", wide, 10, 30)
        yield _writing(out, "Write float32[32] + label", narrow, 8, 20)
        yield _writing(out, "Write 512 token ids", tokens, 10, 30)
        yield from _from_datasets(out, wide)
        for kind, arrays in (
            ("float32[784]", wide),
            ("float32[32]", narrow),
            ("512 token ids", tokens),
        ):
            yield from _reading(folder, kind, arrays)
        yield from _recordio(out, wide)
