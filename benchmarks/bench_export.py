"""Tables to TFRecord."""

import itertools
import tempfile
import time
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf

import tfsynth
from benchmarks.harness import Row, Scratch, peak_memory, race

ROWS, ROWS_PER_GROUP = 1_000_000, 100_000
_KINDS = {pa.int64(): "int64_list", pa.float32(): "float_list", pa.string(): "bytes_list"}


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        yield from _speed(_parquet(folder, ROWS), Scratch(folder))
        yield _memory(folder)


def _parquet(folder: str, count: int) -> str:
    """Eight columns of integers, seven of floats and five of text. Every other one has nulls."""
    rng, size = np.random.default_rng(0), ROWS_PER_GROUP
    values = [rng.integers(10**digits, size=size) for digits in (1, 2, 3, 4, 6, 9, 12, 18)]
    values += [rng.standard_normal(size, np.float32) for _ in range(7)]
    values += [np.char.add("word", rng.integers(10**n, size=size).astype(str)) for n in range(1, 6)]
    gaps = [rng.random(size) < 0.1 if at % 2 else None for at in range(len(values))]
    group = pa.table({f"c{at}": pa.array(values[at], mask=gaps[at]) for at in range(len(values))})
    with pq.ParquetWriter(path := f"{folder}/{count}.parquet", group.schema) as writer:
        for _ in range(count // size):
            writer.write_table(group)
    return path


def _usual_loop(source: str, path: str) -> None:
    """Fills a new Example for each row in place, without making Feature objects."""
    file = pq.ParquetFile(source)
    columns = [(field.name, _KINDS[field.type]) for field in file.schema_arrow]
    with tf.io.TFRecordWriter(path) as writer:
        for batch in file.iter_batches(8192):
            for row in _cells(batch):
                example = tf.train.Example()
                features = example.features.feature
                for (name, kind), cell in zip(columns, row):
                    if cell is not None:
                        getattr(features[name], kind).value.append(cell)
                writer.write(example.SerializeToString())


def _cells(batch: pa.RecordBatch) -> Iterator[tuple[object, ...]]:
    plain = (each.cast(pa.binary()) if each.type == pa.string() else each for each in batch.columns)
    return zip(*(each.to_pylist() for each in plain))


def _refilling_loop(source: str, path: str) -> None:
    """Keeps one Example and overwrites its values: the quickest loop that we found."""
    file = pq.ParquetFile(source)
    columns = [(field.name, _KINDS[field.type]) for field in file.schema_arrow]
    with tf.io.TFRecordWriter(path) as writer:
        for batch in file.iter_batches(8192):
            example = tf.train.Example()  # since a message frees its memory only as a whole
            features = example.features.feature
            lists = [getattr(features[name], kind).value for name, kind in columns]
            for values, (_, kind) in zip(lists, columns):
                values.append(b"" if kind == "bytes_list" else 0)
            for row in _cells(batch):
                for at, cell in enumerate(row):
                    if cell is None:
                        if lists[at] is not None:
                            del features[columns[at][0]]
                            lists[at] = None
                    elif lists[at] is None:
                        lists[at] = getattr(features[columns[at][0]], columns[at][1]).value
                        lists[at].append(cell)
                    else:
                        lists[at][0] = cell
                writer.write(example.SerializeToString())


def _speed(source: str, scratch: Scratch) -> Iterator[Row]:
    def first_records(path: str) -> list[tf.train.Example]:
        return list(map(tf.train.Example.FromString, itertools.islice(tfsynth.payloads(path), 999)))

    path = scratch("ours.tfrecord")
    ours = race(2, scratch.tidy, ours=lambda: tfsynth.convert(source, path))["ours"]
    for loop, name in [
        (_usual_loop, "a loop that fills a new `tf.train.Example` for each row"),
        (_refilling_loop, "a loop that overwrites the values of one Example"),
    ]:
        start = time.perf_counter()
        loop(source, scratch("peer.tfrecord"))  # once, since it is slow
        peer = time.perf_counter() - start
        assert first_records(scratch("peer.tfrecord")) == first_records(path)
        work = "1M rows of 20 mixed columns with nulls, Parquet to TFRecord"
        yield Row(
            work, name, peer / ours, target=10, goal=30, note=f"{ours:.2f} s and {peer:.1f} s"
        )


def _memory(folder: str) -> Row:
    peaks = []
    for count in (3 * ROWS // 10, 3 * ROWS):
        call = f"convert({_parquet(folder, count)!r}, '{folder}/a.tfrecord', overwrite=True)"
        peaks.append(peak_memory(f"import tfsynth; tfsynth.{call}"))
    return Row(
        "Converting 3M such rows: peak memory",
        "300,000 rows",
        peaks[1] / peaks[0],
        target=1.15,
        goal=1,
        at_most=True,
        note=f"{peaks[1] / 1e6:.0f} MB and {peaks[0] / 1e6:.0f} MB",
    )
