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


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        yield _speed(_parquet(folder, ROWS), Scratch(folder))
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


def _protobuf_loop(source: str, path: str) -> None:
    """Fills one Example in place, which is several times quicker than making Feature objects."""
    file = pq.ParquetFile(source)
    kinds = {pa.int64(): "int64_list", pa.float32(): "float_list", pa.string(): "bytes_list"}
    columns = [(field.name, kinds[field.type]) for field in file.schema_arrow]
    with tf.io.TFRecordWriter(path) as writer:
        for batch in file.iter_batches(8192):
            cells = (
                each.cast(pa.binary()) if each.type == pa.string() else each
                for each in batch.columns
            )
            example = tf.train.Example()  # since a message frees its memory only as a whole
            features = example.features.feature
            lists = [getattr(features[name], kind).value for name, kind in columns]
            for values, (_, kind) in zip(lists, columns):
                values.append(b"" if kind == "bytes_list" else 0)
            for row in zip(*(each.to_pylist() for each in cells)):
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


def _speed(source: str, scratch: Scratch) -> Row:
    ours = race(3, scratch.tidy, ours=lambda: tfsynth.convert(source, scratch("a.tfrecord")))[
        "ours"
    ]
    start = time.perf_counter()
    _protobuf_loop(source, scratch("b.tfrecord"))  # once, since it is slow
    peer = time.perf_counter() - start
    written = []
    for name in ("a.tfrecord", "b.tfrecord"):
        first = itertools.islice(tfsynth.payloads(scratch(name)), 1000)
        written.append(list(map(tf.train.Example.FromString, first)))
    assert written[0] == written[1]
    return Row(
        "1M rows of 20 mixed columns with nulls, Parquet to TFRecord",
        "a loop that refills one `tf.train.Example`",
        peer / ours,
        target=10,
        goal=30,
        note=f"{ours:.2f} s and {peer:.1f} s",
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
