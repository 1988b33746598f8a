"""Shuffled batches from frames, CSV, Parquet and PostgreSQL. Set-up is always included."""

import tempfile
import time
from collections.abc import Iterator

import numpy as np
import pandas as pd
import psycopg
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import tensorflow as tf

import tfsynth
from benchmarks.draining import drain
from benchmarks.harness import Row, peak_memory, race
from tests.interop.postgres import running_postgres

BATCH, WIDTH = 256, 16
NAMES = [f"x{column}" for column in range(WIDTH)]


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        yield from _frame_and_csv(folder)
        yield _categorical()
        yield _parquet_memory(folder)
    with running_postgres() as url:
        yield from _postgres(url)


def _frame_and_csv(folder: str, count: int = 500_000) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.standard_normal((count, WIDTH), np.float32), columns=NAMES)
    frame["label"] = rng.integers(3, size=count)
    path = f"{folder}/table.csv"
    pyarrow.csv.write_csv(pa.Table.from_pandas(frame), path)
    batch = tf.zeros([BATCH, WIDTH]), tf.zeros([BATCH], tf.int64)

    def slices() -> None:
        arrays = frame[NAMES].to_numpy(), frame["label"].to_numpy()
        drain(tf.data.Dataset.from_tensor_slices(arrays).shuffle(count).batch(BATCH))

    def make_csv_dataset() -> None:
        # Its default buffer of 10,000 rows shuffles less than we do, and so it is quicker.
        drain(tf.data.experimental.make_csv_dataset(path, BATCH, label_name="label", num_epochs=1))

    seconds = race(
        rounds=3,
        frame=lambda: drain(tfsynth.sample(frame, batch_size=BATCH)),
        slices=slices,
        limit=lambda: drain(tf.data.Dataset.from_tensors(batch).repeat(count // BATCH)),
    )
    yield Row(
        "One shuffled epoch of a 500,000 x 16 frame",
        "`from_tensor_slices.shuffle(n).batch`",
        seconds["slices"] / seconds["frame"],
        target=5,
        goal=20,
        share_of_limit=seconds["limit"] / seconds["frame"],
        note=f"{seconds['frame']:.2f} s; the limit is iterating over one batch as often",
    )
    plain = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(NAMES, pa.float32()))
    times = race(
        rounds=2,
        csv=lambda: drain(tfsynth.sample(path, batch_size=BATCH)),
        parse=lambda: pyarrow.csv.read_csv(path, convert_options=plain),
    )
    start = time.perf_counter()
    make_csv_dataset()  # once, since it takes longer than all the rest
    peer = time.perf_counter() - start
    yield Row(
        "The same from CSV",
        "`make_csv_dataset`",
        peer / times["csv"],
        target=5,
        goal=20,
        share_of_limit=(times["parse"] + seconds["limit"]) / times["csv"],
        note=f"{times['csv']:.2f} s; the limit adds Arrow's parser, told the types",
    )


def _categorical(count: int = 500_000) -> Row:
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.standard_normal((count, 4), np.float32), columns=NAMES[:4])
    for column, values in enumerate([2, 3, 4, 5, 7, 9, 12, 16, 24, 40]):
        words = np.array([f"value {number}" for number in range(values)])
        frame[f"c{column}"] = pd.Categorical(words[rng.integers(values, size=count)])
    frame["label"] = rng.integers(3, size=count)

    def get_dummies() -> None:
        x = pd.get_dummies(frame.drop(columns="label"), dtype=np.float32).to_numpy()
        slices = tf.data.Dataset.from_tensor_slices((x, frame["label"].to_numpy()))
        drain(slices.shuffle(count).batch(BATCH))

    seconds = race(
        rounds=3,
        ours=lambda: drain(tfsynth.sample(frame, categorical=True, batch_size=BATCH)),
        peer=get_dummies,
    )
    return Row(
        "One shuffled epoch of 500,000 rows with ten categorical columns",
        "`pd.get_dummies`, then `from_tensor_slices.shuffle(n).batch`",
        seconds["peer"] / seconds["ours"],
        target=3,
        note=f"{seconds['ours']:.2f} s and {seconds['peer']:.2f} s, for 126 features",
    )


def _parquet_memory(folder: str) -> Row:
    rng = np.random.default_rng(0)
    columns = {name: rng.standard_normal(1_000_000, np.float32) for name in NAMES[:8]}
    part, peaks = pa.table(columns | {"label": rng.integers(3, size=1_000_000)}), []
    for millions in (3, 30):
        path = f"{folder}/{millions}.parquet"
        with pq.ParquetWriter(path, part.schema, use_dictionary=False) as writer:
            for _ in range(millions):
                writer.write_table(part)
        # With the default buffer the smaller table would be loaded whole, and flatter the ratio.
        draws = f"tfsynth.sample({path!r}, size=200_000, batch_size={BATCH}, buffer='64MB')"
        peaks.append(peak_memory(f"import tfsynth\nfor _ in {draws}: pass"))
    return Row(
        "200,000 draws from 30M Parquet rows: peak memory",
        "from 3M rows",
        peaks[1] / peaks[0],
        target=1.3,
        goal=1,
        at_most=True,
        note=f"{peaks[1] / 1e6:.0f} MB and {peaks[0] / 1e6:.0f} MB, TensorFlow included",
    )


def _postgres(url: str, draws: int = 100_000) -> Iterator[Row]:
    names = NAMES[:8]
    cells = ", ".join(f"random()::real AS {name}" for name in names)
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(
            f"CREATE UNLOGGED TABLE t AS SELECT id, {cells}, id % 3 AS label "
            "FROM generate_series(1, 2000000) AS id; ALTER TABLE t ADD PRIMARY KEY (id)"
        )
        connection.execute("VACUUM ANALYZE t")

    def one_query() -> None:
        query = f"SELECT {', '.join(names)}, label FROM t ORDER BY random() LIMIT {draws}"
        with psycopg.connect(url) as connection:
            found = np.array(connection.execute(query, binary=True).fetchall(), np.float32)
        arrays = found[:, :-1], found[:, -1].astype(np.int64)
        drain(tf.data.Dataset.from_tensor_slices(arrays).batch(BATCH))

    def ours(buffer: str) -> None:
        options = {"features": names, "size": draws, "batch_size": BATCH, "buffer": buffer}
        drain(tfsynth.sample(tfsynth.SQL(url, "t"), **options))

    seconds = race(
        rounds=1, peer=one_query, loaded=lambda: ours("256MB"), fetched=lambda: ours("32MB")
    )
    for way, how in [("fetched", "fetched by key"), ("loaded", "loaded whole into the buffer")]:
        yield Row(
            f"100,000 draws from 2M PostgreSQL rows, {how}",
            "one `ORDER BY random() LIMIT 100000` query",
            seconds["peer"] / seconds[way],
            note=f"{seconds[way]:.2f} s and {seconds['peer']:.2f} s",
        )
