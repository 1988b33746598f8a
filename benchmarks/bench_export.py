"""Tables to TFRecord, and back."""

import itertools
import json
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator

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
        yield from _from_parquet(_parquet(folder, ROWS), Scratch(folder))
        yield _from_json_lines(_parquet(folder, ROWS // 2), Scratch(folder))
        yield _to_parquet(_parquet(folder, ROWS // 2), Scratch(folder))
        yield from _memory(folder)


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
    file = pq.ParquetFile(source)
    _refill(file.schema_arrow, map(_cells, file.iter_batches(8192)), path)


def _refill(schema: pa.Schema, parts: Iterable[Iterable[Iterable[object]]], path: str) -> None:
    """Keeps one Example and overwrites its values: the quickest loop that we found."""
    columns = [(field.name, _KINDS[field.type]) for field in schema]
    with tf.io.TFRecordWriter(path) as writer:
        for part in parts:
            example = tf.train.Example()  # since a message frees its memory only as a whole
            features = example.features.feature
            lists = [getattr(features[name], kind).value for name, kind in columns]
            for values, (_, kind) in zip(lists, columns):
                values.append(b"" if kind == "bytes_list" else 0)
            for row in part:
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


def _json_loop(source: str, schema: pa.Schema, path: str) -> None:
    """It is told the types, which we have to find in a pass of our own."""
    texts = [field.name for field in schema if field.type == pa.string()]

    def cells(line: bytes) -> Iterable[object]:
        row = json.loads(line)
        for name in texts:
            if row[name] is not None:
                row[name] = row[name].encode()
        return row.values()

    with open(source, "rb") as file:
        parts = iter(lambda: file.readlines(4 << 20), [])
        _refill(schema, (map(cells, lines) for lines in parts), path)


def _parsing_loop(source: str, schema: pa.Schema, path: str) -> None:
    """Parses into one Example, and gathers each column in a list."""
    columns = [(field.name, _KINDS[field.type]) for field in schema]
    example = tf.train.Example()
    with pq.ParquetWriter(path, schema) as writer:
        for batch in tf.data.TFRecordDataset(source).batch(32_768).as_numpy_iterator():
            cells: list[list[object]] = [[] for _ in columns]
            for payload in batch:
                example.ParseFromString(payload)
                features = example.features.feature
                for (name, kind), column in zip(columns, cells):
                    # Asking first is several times faster than the map's own `get`.
                    is_there = name in features
                    column.append(getattr(features[name], kind).value[0] if is_there else None)
            writer.write_table(pa.table(list(map(pa.array, cells, schema.types)), schema=schema))
            example = tf.train.Example()


def _once(loop: Callable[..., None], *arguments: object) -> float:
    """The seconds of a peer, which is too slow to repeat."""
    start = time.perf_counter()
    loop(*arguments)
    return time.perf_counter() - start


def _first_records(path: str) -> list[tf.train.Example]:
    return list(map(tf.train.Example.FromString, itertools.islice(tfsynth.payloads(path), 999)))


def _from_parquet(source: str, scratch: Scratch) -> Iterator[Row]:
    path = scratch("ours.tfrecord")
    ours = race(2, scratch.tidy, ours=lambda: tfsynth.convert(source, path))["ours"]
    for loop, name, target, goal in [
        (_usual_loop, "a loop that fills a new `tf.train.Example` for each row", 10, 30),
        (_refilling_loop, "a loop that overwrites the values of one Example", 5, 15),
    ]:
        peer = _once(loop, source, scratch("peer.tfrecord"))
        assert _first_records(scratch("peer.tfrecord")) == _first_records(path)
        work = "1M rows of 20 mixed columns with nulls, Parquet to TFRecord"
        yield Row(work, name, peer / ours, target, goal, note=f"{ours:.2f} s and {peer:.1f} s")


def _from_json_lines(parquet: str, scratch: Scratch) -> Row:
    source, path = _converted(parquet, ".jsonl"), scratch("ours.tfrecord")
    seconds = race(2, scratch.tidy, ours=lambda: tfsynth.convert(source, path, floats="float32"))
    peer = _once(_json_loop, source, pq.read_schema(parquet), scratch("peer.tfrecord"))
    assert _first_records(scratch("peer.tfrecord")) == _first_records(path)
    work, against = "500,000 such rows, JSON Lines to TFRecord", "`json.loads` and one Example"
    note = f"{seconds['ours']:.2f} s and {peer:.1f} s"
    return Row(work, against, peer / seconds["ours"], 3, 10, note=note)


def _to_parquet(parquet: str, scratch: Scratch) -> Row:
    source, path = _converted(parquet, ".tfrecord"), scratch("ours.parquet")
    ours = race(2, scratch.tidy, ours=lambda: tfsynth.convert(source, path))["ours"]
    peer = _once(_parsing_loop, source, pq.read_schema(parquet), scratch("peer.parquet"))
    assert pq.read_table(path).equals(pq.read_table(scratch("peer.parquet")))
    work, against = "500,000 such rows, TFRecord to Parquet", "a protobuf loop into pyarrow"
    return Row(work, against, peer / ours, 5, 20, note=f"{ours:.2f} s and {peer:.1f} s")


def _converted(parquet: str, suffix: str) -> str:
    if suffix == ".parquet":
        return parquet
    return tfsynth.convert(parquet, parquet + suffix, overwrite=True).paths[0]


def _memory(folder: str) -> Iterator[Row]:
    tables = [_parquet(folder, count) for count in (ROWS // 5, 2 * ROWS)]
    for old, new in (".parquet", ".tfrecord"), (".jsonl", ".tfrecord"), (".tfrecord", ".parquet"):
        calls = (
            f"{_converted(table, old)!r}, '{folder}/a{new}', overwrite=True" for table in tables
        )
        few, many = (peak_memory(f"import tfsynth; tfsynth.convert({call})") for call in calls)
        work = f"Converting 2M such rows from `{old}` to `{new}`: peak memory"
        note = f"{many / 1e6:.0f} MB and {few / 1e6:.0f} MB"
        yield Row(work, "200,000 rows", many / few, 1.15, 1, at_most=True, note=note)
