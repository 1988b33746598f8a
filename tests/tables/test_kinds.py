import json
import pickle
import sqlite3
import subprocess
import sys
import uuid
from decimal import Decimal
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import tfsynth
from tests.tables.previews import preview_table
from tests.tables.streams import assert_same_stream, numbered
from tfsynth import CSV, SQL, Sample
from tfsynth.tables import is_table

FRAME = numbered(50)


def saved(path, write):
    write(path)
    return path


def parquet_folder():
    Path("parts").mkdir()
    for number in range(12):
        FRAME[number * 5 : number * 5 + 5].to_parquet(f"parts/part-{number}.parquet")
    Path("parts/_SUCCESS").touch()
    return "parts"


def database(query, **options):
    with sqlite3.connect("t.db") as connection:
        FRAME.to_sql("t", connection, index=False)
    connection.close()
    return SQL("sqlite:///t.db", query, **options)


def in_memory():
    url = f"memory://{uuid.uuid4().hex}"
    FRAME.to_parquet(f"{url}/t.parquet")
    return url


def in_ram():
    url = f"ram://{uuid.uuid4().hex}/t.csv"
    with tf.io.gfile.GFile(url, "w") as file:
        file.write(FRAME.to_csv(index=False))
    return url


KINDS = {
    "categories": lambda: FRAME.astype({"kind": "category", "row": "Int64", "odd": "boolean"}),
    "polars": lambda: pl.from_pandas(FRAME).with_columns(pl.col("kind").cast(pl.Categorical)),
    "lazy polars": lambda: pl.from_pandas(FRAME).lazy(),
    "arrow": lambda: pa.Table.from_pandas(FRAME),
    "big-endian and views": lambda: (
        FRAME.to_dict("list")
        | {"half": FRAME.half.to_numpy(">f8"), "kind": pa.array(list(FRAME.kind), pa.string_view())}
    ),
    "record batch": lambda: pa.RecordBatch.from_pandas(FRAME),
    "arrays": lambda: {name: np.array(FRAME[name].tolist()) for name in FRAME},
    "lists": lambda: FRAME.to_dict("list") | {"half": [Decimal(n) / 2 for n in range(50)]},
    "csv": lambda: Path(saved("t.csv.gz", lambda path: FRAME.to_csv(path, index=False))),
    "csv with options": lambda: CSV(
        saved("t.txt", lambda path: FRAME.to_csv(path, sep=":", index=False)), delimiter=":"
    ),
    "parquet": lambda: saved("t.parquet", lambda path: FRAME.to_parquet(path, row_group_size=7)),
    "parquet folder": parquet_folder,
    "sqlite table": lambda: database("t"),
    "sqlite query": lambda: database("SELECT * FROM t ORDER BY half DESC;", key="row"),
    "memory://": in_memory,
    "ram://": in_ram,
}


@pytest.fixture(scope="module")
def expected():
    return Sample(FRAME, holdout=0.2, size=90)


@pytest.mark.parametrize("kind", KINDS)
def test_the_same_rows_give_the_same_stream_from_every_kind_of_table(kind, expected):
    table = KINDS[kind]()
    assert is_table(table)
    assert preview_table(table, 3)["half"].to_pylist() == [0, 0.5, 1]
    for buffer in ("1MB", 1):
        source = Sample(table, holdout=0.2, pooled_holdout=True, size=90, buffer=buffer)
        assert source.fetches == (buffer == 1)
        assert_same_stream(source, expected)
    assert_same_stream(pickle.loads(pickle.dumps(source)), expected)


@pytest.mark.parametrize("kind", ["csv", "csv with options", "sqlite query"])
def test_a_table_that_has_a_name_has_a_recipe(kind, expected):
    recipe = json.dumps(Sample(KINDS[kind](), holdout=0.2, size=90).get_config())
    assert_same_stream(tfsynth.from_config(json.loads(recipe)), expected)


def test_a_frame_has_no_recipe(expected):
    with pytest.raises(TypeError, match=r"no recipe.*DataFrame"):
        expected.get_config()
    assert repr(expected) == "Sample(table=<DataFrame of 50 rows>, holdout=0.2, size=90)"


@pytest.mark.parametrize("index", [pd.Index(np.arange(50) ** 2), pd.Index(range(7, 57), name="id")])
def test_a_saved_index_is_reported_and_is_neither_feature_nor_label(index, expected):
    FRAME.set_axis(index).to_parquet("t.parquet", index=True)
    with pytest.warns(UserWarning, match="a saved row index"):
        assert_same_stream(Sample("t.parquet", holdout=0.2, size=90), expected)


def test_partition_folders_are_columns():
    pq.write_to_dataset(pa.Table.from_pandas(FRAME), "set", partition_cols=["odd", "kind"])
    ours = preview_table("set", 99).sort_by("row")
    assert ours.to_pydict() == FRAME.to_dict("list")
    assert Sample("set", features=["odd"], buffer=1).records(0, 50)[0].sum() == 25


@pytest.mark.parametrize("path", ["t.csv", "t.parquet", "memory://changing/t.csv"])
def test_a_file_that_changed_is_an_error(path):
    def write(frame):
        with fsspec.open(path, "wb") as file:
            (frame.to_csv if "csv" in path else frame.to_parquet)(file, index=False)

    write(FRAME)
    source = Sample(path, buffer=1)
    write(FRAME[::-1])
    with pytest.raises(RuntimeError, match="has changed since it was opened"):
        source[0]


def test_an_array_that_changed_in_place_is_an_error():
    table = {"x": np.arange(9.0), "y": np.arange(9)}
    source = Sample(table, holdout=0.3)
    table["x"][:] = table["x"][::-1].copy()
    with pytest.raises(RuntimeError, match="has changed since it was opened"):
        source.replace(split="test")


def test_tables_that_cannot_be_opened_say_why():
    FRAME.to_parquet("cars.parquet")
    Path("cut.parquet").write_bytes(Path("cars.parquet").read_bytes()[:-20])
    Path("delta/_delta_log").mkdir(parents=True)
    Path("empty").mkdir()
    for table, error, message in [
        ("cats.parquet", FileNotFoundError, "Did you mean 'cars.parquet'"),
        ("empty", FileNotFoundError, "no CSV or Parquet file in empty"),
        ("cut.parquet", ValueError, "cut.parquet is not a whole Parquet file"),
        ("delta", ValueError, "is a Delta table"),
        (CSV("cars.parquet"), ValueError, "takes no CSV options"),
        ("sqlite:///t.db", ValueError, r"Pass tfsynth\.SQL"),
        (np.zeros((3, 2)), TypeError, "a dict of arrays"),
        ({"a": [1, 2], "b": [1]}, ValueError, "'a' has 2 rows and 'b' has 1"),
        ({"a": 1}, TypeError, "must be an array"),
        (FRAME[:0], ValueError, "has no rows"),
        (FRAME[["row", "row"]], ValueError, "2 columns named 'row'"),
    ]:
        with pytest.raises(error, match=message):
            Sample(table)


def test_other_things_are_no_tables():
    Path("data").mkdir()
    Path("data/train.tfrecord").write_bytes(b"\1\0\0")
    Path("data/labels.csv").write_text("a\n1\n")
    others = ["data", "data/train.tfrecord", "data/*.tfrecord", "absent", {}, [1], np.zeros(2)]
    assert not any(map(is_table, [*others, {"x": tf.TensorSpec([2])}, {"x": {"type": "int32"}}]))


def test_naming_a_table_imports_nothing_heavy():
    code = (
        "import sys, tfsynth, tfsynth.cli.train; tfsynth.CSV('a.csv');"
        "assert not {'pyarrow', 'tensorflow', 'sqlalchemy', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ModuleNotFoundError, match=r"tfsynth\[tables\]"):
        Sample(FRAME)
