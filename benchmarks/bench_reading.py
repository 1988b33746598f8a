"""Reading for training: the exact shuffle, the native reader, shards and mixing."""

import functools
import gc
import itertools
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import grain
import numpy as np
import tensorflow as tf
from array_record.python.array_record_module import ArrayRecordWriter

import tfsynth
from benchmarks.draining import drain, stepping
from benchmarks.harness import Row, race
from tfsynth.storage import gather

_RANDOM = np.random.default_rng(0)
_BATCH, _SHARDS, _GRAIN_BATCHES = 256, 8, 40
_AUTO = tf.data.AUTOTUNE
_TUNED = "`TFRecordDataset.batch.map(parse_example)`"


def _tuned(files: Any, shuffle: bool) -> tf.data.Dataset:
    spec, records = files.feature_spec, tf.data.TFRecordDataset(files.paths, buffer_size=4 << 20)
    batches = (records.shuffle(20_000) if shuffle else records).batch(_BATCH)
    return batches.map(lambda batch: tf.io.parse_example(batch, spec), _AUTO).prefetch(_AUTO)


def _grain(files: Any, path: str) -> Callable[[], object]:
    """Takes the next batches from Grain. Its threads only slow it down on cached files."""
    writer = ArrayRecordWriter(path, "group_size:1,uncompressed")
    for payload in tfsynth.payloads(files):
        writer.write(payload)
    writer.close()
    parse = tf.function(functools.partial(tf.io.parse_example, features=files.feature_spec))
    records = grain.MapDataset.source(grain.sources.ArrayRecordDataSource(path))
    batches = records.shuffle(seed=0).repeat().batch(_BATCH, batch_fn=tf.constant).map(parse)
    iterator = iter(batches.to_iter_dataset(grain.ReadOptions(0, 0)))
    return lambda: list(itertools.islice(iterator, _GRAIN_BATCHES))


def _speed(files: Any, kind: str, targets: list[tuple[float, float]]) -> Iterator[Row]:
    datasets = {
        "records": tfsynth.Records(files, shuffle=True, batch_size=_BATCH).dataset(),
        "native": tfsynth.read(files, native=True, batch_size=_BATCH),
        "shuffled": _tuned(files, shuffle=True),
        "plain": _tuned(files, shuffle=False),
    }
    counted = tf.data.experimental.assert_cardinality(-(-files.records // _BATCH))
    sides = {name: stepping(dataset.apply(counted)) for name, dataset in datasets.items()}
    seconds = race(5, grain=_grain(files, f"{files.paths[0]}.array_record"), **sides)
    seconds["grain"] *= files.records / (_GRAIN_BATCHES * _BATCH)
    pairs = [
        ("`Records(shuffle=True)`", "records", f"{_TUNED} with `shuffle(20000)`", "shuffled"),
        ("`Records(shuffle=True)`", "records", "Grain over ArrayRecord, shuffled", "grain"),
        ("`read(native=True)`", "native", _TUNED, "plain"),
    ]
    for (work, ours, against, theirs), (target, goal) in zip(pairs, targets):
        rates = [files.records / seconds[side] for side in (ours, theirs)]
        note = "{:,.0f} against {:,.0f} records/s".format(*rates)
        yield Row(f"{work}, {kind}", against, rates[0] / rates[1], target, goal, note=note)


def _evict(files: Any) -> None:
    for path in files.paths:
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _cold(files: Any, kind: str) -> Row:
    """One epoch from the call on. A new source each time, since mapped pages cannot be evicted."""
    seconds = race(
        1,
        lambda: (gc.collect(), _evict(files)),
        ours=lambda: drain(tfsynth.Records(files, shuffle=True, batch_size=_BATCH).dataset()),
        peer=lambda: drain(_tuned(files, shuffle=True)),
    )
    work, against = f"`Records(shuffle=True)`, {kind}, cold cache", "tf.data with `shuffle(20000)`"
    note = f"{files.records / seconds['ours']:,.0f} records/s in the first epoch, with opening"
    return Row(work, against, seconds["peer"] / seconds["ours"], note=note)


def _bytes_read() -> int:
    return int(Path("/proc/self/io").read_text().split()[1])


def _share(files: Any, kind: str) -> Row:
    """Linux does not count what is copied from a memory map, so here every piece is read."""
    gather._CAN_MAP, before = False, _bytes_read()
    drain(tfsynth.read(files, batch_size=_BATCH, shard=(3, 16), shuffle=True))
    gather._CAN_MAP, share = True, (_bytes_read() - before) / files.bytes
    work = f"Bytes read by worker 3 of 16, shuffled, {kind}"
    return Row(work, "the set's size", share, 0.15, 0.0625, at_most=True, note=f"{share:.2%}")


def _varying(folder: str) -> Iterator[Row]:
    count = 1_000_000
    lengths = _RANDOM.integers(16, 112, count)
    data = {"x": tf.RaggedTensor.from_row_lengths(np.ones(lengths.sum(), "float32"), lengths)}
    files = tfsynth.write(data, f"{folder}/varying.tfrecord", shards=_SHARDS, index=True)
    yield _share(files, "varying lengths and an index")
    seconds = race(1, indexed=lambda: tfsynth.Records(files))
    for path in files.paths:
        os.remove(f"{path}.idx")
    seconds |= race(1, ours=lambda: tfsynth.Records(files))
    start = time.perf_counter()
    drain(tf.data.TFRecordDataset(files.paths, buffer_size=4 << 20).batch(4096))
    ratio = (time.perf_counter() - start) / seconds["ours"]
    note = f"{seconds['ours']:.2f} s; {seconds['indexed']:.2f} s with an index"
    work = "Open a million records of varying length"
    yield Row(work, "counting them with `TFRecordDataset`", ratio, note=note)


def _mixing(folder: str) -> Iterator[Row]:
    """100 shards of one class each, and 64 MB of memory on both sides."""
    data = {"x": np.zeros((50_000, 784), "float32"), "y": np.arange(50_000) // 500}

    def classes(dataset: tf.data.Dataset) -> float:
        return float(np.mean([len(np.unique(batch["y"])) for batch in dataset.take(200)]))

    for kind, name, compression in (("plain", "a.tfrecord", ""), ("gzip", "a.tfrecord.gz", "GZIP")):
        files = tfsynth.write(data, f"{folder}/{kind}/{name}", shards=100)
        reader = functools.partial(tf.data.TFRecordDataset, compression_type=compression)
        mixed = tf.data.Dataset.from_tensor_slices(files.paths).interleave(reader, 100)
        peer = classes(mixed.shuffle(20_000, 0).batch(64).map(files.parse))
        ours = classes(tfsynth.read(files, shuffle=True, batch_size=64))
        work = f"Classes in a batch of 64 from 100 sorted shards, {kind}"
        note = f"{ours:.1f} against {peer:.1f}"
        yield Row(work, "`interleave(100).shuffle(20000)`", ours / peer, 0.9, note=note)


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        for width, count, targets in (
            (784, 150_000, [(3, 8), (3, 10), (0.9, 1.2)]),
            (32, 800_000, [(6, 20), (15, 40), (1.5, 2)]),
        ):
            kind = f"float32[{width}]"
            data = {"x": _RANDOM.random((count, width), "float32")}
            data["y"] = _RANDOM.integers(0, 10, count)
            files = tfsynth.write(data, f"{folder}/{width}.tfrecord", shards=_SHARDS)
            yield _cold(files, kind)
            yield from _speed(files, kind, targets)
            yield _share(files, kind)
        yield from _varying(folder)
        yield from _mixing(folder)
