"""Filters and balanced batches beside tf.data, and the memory of a view."""

import os
import tempfile
import tracemalloc
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

import tfsynth
from benchmarks.draining import drain
from benchmarks.harness import Row, race

RECORDS, WIDTH, BATCH = 100_000, 32, 256
SPEC = {
    "x": tf.io.FixedLenFeature([WIDTH], tf.float32),
    "y": tf.io.FixedLenFeature([], tf.int64),
}


def _written(folder: str, name: str, share: float) -> list[str]:
    """A set in which this share of the records has the class 1."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(RECORDS, WIDTH)).astype(np.float32)
    y = (rng.random(RECORDS) < share).astype(np.int64)
    return list(tfsynth.write((x, y), os.path.join(folder, name), shards=4).paths)


def _parsed(paths: list[str]) -> tf.data.Dataset:
    """Large batches, in which parsing is quickest."""
    serialized = tf.data.TFRecordDataset(paths).batch(4096)
    return serialized.map(lambda batch: tf.io.parse_example(batch, SPEC), tf.data.AUTOTUNE)


def _filter(folder: str) -> Iterator[Row]:
    paths = _written(folder, "tenth.tfrecord", 0.1)
    source = tfsynth.Records(paths, batch_size=BATCH)
    ours = source.filter(lambda x, y: y == 1).dataset()
    filtered = _parsed(paths).unbatch().filter(lambda record: record["y"] == 1).batch(BATCH)
    masked = _parsed(paths).map(
        lambda batch: {name: field[batch["y"] == 1] for name, field in batch.items()}
    )
    masked = masked.rebatch(BATCH)
    seconds = race(
        ours=lambda: drain(ours),
        filtered=lambda: drain(filtered),
        masked=lambda: drain(masked),
        call=lambda: source.filter(lambda x, y: y == 1),
        rounds=3,
    )
    work = "An epoch of a filter that keeps 10% of a set"
    yield Row(
        work,
        "`TFRecordDataset` with parse and `filter`",
        seconds["filtered"] / seconds["ours"],
        target=5,
        goal=20,
        note=f"{seconds['ours'] * 1e3:.0f} ms, after {seconds['call'] * 1e3:.0f} ms for the call",
    )
    yield Row(work, "the same with a mask on whole batches", seconds["masked"] / seconds["ours"])


def _balance(folder: str) -> Row:
    paths = _written(folder, "rare.tfrecord", 0.01)
    ours = tfsynth.Records(paths, shuffle=True, batch_size=BATCH).balance().dataset()
    records = _parsed(paths).unbatch().repeat()
    resampled = records.rejection_resample(
        lambda record: record["y"], [0.5, 0.5], initial_dist=[0.99, 0.01], seed=0
    )
    taken = 4 * BATCH  # A whole epoch would take it minutes.
    theirs = resampled.take(taken).batch(BATCH)
    seconds = race(ours=lambda: drain(ours), theirs=lambda: drain(theirs), rounds=2)
    return Row(
        "Balanced batches from classes of 99 to 1",
        "tf.data's `rejection_resample`",
        (RECORDS / seconds["ours"]) / (taken / seconds["theirs"]),
        target=10,
        goal=50,
        note=f"{RECORDS / seconds['ours']:,.0f} records/s",
    )


def _memory() -> Row:
    rows = 10_000_000
    source, mask = tfsynth.Arrays(np.zeros(rows + 1, np.int8)), np.arange(rows + 1) > 0
    tracemalloc.start()
    view = source.select(mask).replace(shuffle=True)
    next(iter(view.dataset()))
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return Row(
        "Peak memory of a view of 10 million rows",
        "8 bytes a row",
        peak / (8 * rows),
        target=1.2,
        at_most=True,
        note=f"It holds {held / rows:.1f} bytes a row",
    )


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        yield from _filter(folder)
        yield _balance(folder)
    yield _memory()
