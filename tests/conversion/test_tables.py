"""Records on their way out: ``to_table``, and ``convert`` to the files of a table."""

import csv
import datetime
import json
import os
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import tfsynth
from tfsynth.adapters import blocks

pytestmark = pytest.mark.filterwarnings("ignore:.*float64")

PLAIN = {
    "id": [2**60 + 1, None, -3],
    "price": [0.1, 1e-300, None],
    "flag": [True, False, None],
    "text": ['a,"b"\n\u2028é', "", None],
}
TABLE = pa.table(
    PLAIN
    | {
        "small": pa.array([1, 2, 3], pa.uint8()),
        "at": pa.array([1, None, 3], pa.timestamp("ns", "Europe/Berlin")),
        "day": [datetime.date(1969, 12, 31), None, datetime.date(2024, 2, 29)],
        "clock": pa.array([1, 2, None], pa.time32("ms")),
        "span": pa.array([1, 2, 3], pa.duration("us")),
        "money": [Decimal("0.10"), None, Decimal("-12.00")],
        "blob": [b"a", b"", None],
        "ones": [[1], None, [2]],
        "ids": [[1, 2], [], None],
        "even": [[1, 2], [3, 4], [5, 6]],
        "pair": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.float32(), 2)),
        "deep": [[["a"], []], [], [["b", "c"]]],
        "nothing": pa.nulls(3),
    }
)


def write_examples(records):
    """By TensorFlow's own writer, so without a manifest."""
    with tf.io.TFRecordWriter("foreign.tfrecord") as writer:
        for record in records:
            example = tf.train.Example()
            for key, values in record.items():
                feature = example.features.feature[key]
                kind = feature.bytes_list if isinstance(values[0], bytes) else feature.int64_list
                kind.value.extend(values)
            writer.write(example.SerializeToString())
    return "foreign.tfrecord"


@pytest.mark.parametrize("path", ["a.tfrecord", "a.rec"])
def test_a_table_that_goes_to_records_and_back_is_equal(path):
    files = tfsynth.write(TABLE, path, shards=2)
    assert tfsynth.to_table(files).equals(TABLE)
    assert tfsynth.to_table(tfsynth.Records(path)).equals(TABLE)
    assert tfsynth.to_table(TABLE).equals(TABLE)
    tfsynth.convert(path, "a.arrow")
    assert pa.ipc.open_file("a.arrow").read_all().equals(TABLE)
    result = tfsynth.convert(path, "a.parquet")
    assert pq.read_table("a.parquet").to_pydict().keys() == TABLE.to_pydict().keys()
    assert pq.read_table("a.parquet").cast(TABLE.schema).equals(TABLE)
    assert (result.records, result.bytes) == (3, os.path.getsize("a.parquet"))


@pytest.mark.parametrize("path", ["a.tfrecord", "a.rec"])
def test_a_null_stays_one_in_a_part_of_the_records_that_has_no_value(path):
    table = pa.table({"id": [1, 2, 3], "name": [b"a", b"", None], "ids": [[1], [], None]})
    tfsynth.write(table, path, shards=1 + (path == "a.tfrecord"))
    assert tfsynth.to_table(path).equals(table)


def test_sets_join_whether_or_not_they_were_written_from_a_table():
    tfsynth.write({"ids": np.array([[1, 2]]), "price": ["0.5"]}, "day1.tfrecord")
    tfsynth.write(pa.table({"ids": [[3, 4]], "price": [Decimal("1.5")]}), "day2.tfrecord")
    expected = {"ids": [[1, 2], [3, 4]], "price": ["0.5", "1.5"]}
    assert tfsynth.to_table("day*.tfrecord").to_pydict() == expected
    parts = [tfsynth.Records(f"day{n}.tfrecord") for n in (1, 2)]
    assert tfsynth.to_table(tfsynth.Concat(parts)).to_pydict() == expected


def test_records_come_from_an_open_file_or_a_tuple_of_paths():
    tfsynth.write({"id": [1, 2]}, "a.tfrecord")
    with open("a.tfrecord", "rb") as file:
        assert tfsynth.to_table(file).to_pydict() == {"id": [1, 2]}
    assert tfsynth.to_table(("a.tfrecord", "a.tfrecord")).to_pydict() == {"id": [1, 2, 1, 2]}


@pytest.mark.parametrize("suffix", ["tfrecord", "csv"])
def test_an_earlier_output_is_not_taken_in_by_the_glob_of_its_inputs(suffix):
    tfsynth.convert({"id": [1, 2]}, f"a.{suffix}")
    tfsynth.convert(f"*.{suffix}", f"all.{suffix}", overwrite=True)
    with pytest.raises(ValueError, match=f"also means all.{suffix}"):
        tfsynth.convert(f"*.{suffix}", f"all.{suffix}", overwrite=True)
    assert tfsynth.convert(f"al*.{suffix}", f"all.{suffix}", overwrite=True).records == 2


def test_text_files_hold_the_values_for_other_readers():
    tfsynth.write(pa.table(PLAIN), "a.tfrecord")
    for path in ("a.jsonl", "a.csv", "a.tsv.gz"):
        tfsynth.convert("a.tfrecord", path)
        assert tfsynth.to_table(path).to_pydict() == PLAIN
    lines = Path("a.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == pa.table(PLAIN).to_pylist()
    frame = pd.read_csv("a.tsv.gz", sep="\t", dtype={"id": "Int64"})
    assert (frame.id[0], frame.price[0], frame.text[0]) == (2**60 + 1, 0.1, PLAIN["text"][0])


@pytest.mark.parametrize("cells", [{"a": [None, 1, None]}, {"t": ["x", None], "a": [1, None]}])
def test_a_row_of_nulls_stays_in_a_csv_file(cells):
    tfsynth.convert(pa.table(cells), "a.csv")
    assert tfsynth.to_table("a.csv").to_pydict() == cells
    assert len(pd.read_csv("a.csv")) == len(cells["a"])


@pytest.mark.parametrize(
    ("name", "path"),
    [("ids", "a.csv"), ("blob", "a.csv"), ("span", "a.csv"), ("blob", "a.jsonl"), ("x", "a.jsonl")],
)
def test_what_a_format_cannot_hold_is_refused_by_name(name, path):
    table = TABLE.append_column("x", [[0, np.nan, 1]]).select(["small", name])
    with pytest.raises(ValueError, match=f"Column '{name}' has .*cannot hold"):
        tfsynth.convert(table, path)
    assert os.listdir() == []


def test_text_that_a_spreadsheet_would_run_needs_a_decision():
    table = pa.table({"=A1": ["-1.5", "=1+1", " @x", None], "n": [-1] * 4})
    for risky in table, table.rename_columns(["a", "n"]):
        with pytest.raises(ValueError, match=r"formula.*formulas="):
            tfsynth.convert(risky, "a.csv")
    for formulas, mark in ("escape", "'"), ("keep", ""):
        tfsynth.convert(table, "a.csv", formulas=formulas, overwrite=True)
        cells = [row[0] for row in csv.reader(Path("a.csv").read_text().splitlines())]
        assert cells == [f"{mark}=A1", "-1.5", f"{mark}=1+1", f"{mark} @x", ""]


def test_files_without_a_manifest_get_the_types_that_all_their_records_show(monkeypatch):
    monkeypatch.setattr(blocks, "_MOST_BLOCK_RECORDS", 1)
    early = {"word": [b"a"], "blob": [b"a"], "age": [1], "tags": [1]}
    path = write_examples([early, early, {"word": [b"b"], "blob": [b"\xff"], "tags": [2, 3]}])
    expected = {
        "word": ["a", "a", "b"],
        "blob": [b"a", b"a", b"\xff"],
        "age": [1, 1, None],
        "tags": [[1], [1], [2, 3]],
    }
    tfsynth.convert(path, "a.parquet")
    assert pq.read_table("a.parquet").to_pydict() == tfsynth.to_table(path).to_pydict() == expected


def test_any_data_that_a_sink_takes_becomes_a_table():
    source = tfsynth.Gaussian(3, size=5)
    x, y = source.records(0, 5)
    table = tfsynth.to_table(source, names=("features", "label"))
    assert table.to_pydict() == {"features": x.tolist(), "label": y.tolist()}
    records = iter([{"a": 1}, {"a": None}])
    assert tfsynth.to_table(records, batched=False).to_pydict() == {"a": [1, None]}
    assert tfsynth.to_table({"x": tf.sparse.eye(2)})["x"].to_pylist() == [[1, 0], [0, 1]]
    assert tfsynth.to_table(TABLE.slice(0, 0)).schema.field("at") == TABLE.schema.field("at")
    with pytest.raises(ValueError, match="endless"):
        tfsynth.to_table(tf.data.Dataset.counter().batch(2))


def test_an_old_file_is_replaced_only_when_asked_and_only_by_a_whole_one():
    tfsynth.convert(pa.table({"a": ["old"]}), "a.csv")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        tfsynth.convert(pa.table({"a": ["new"]}), "a.csv")
    with pytest.raises(ValueError, match="formula"):
        tfsynth.convert(pa.table({"a": ["new"] * 70_000 + ["=1"]}), "a.csv", overwrite=True)
    tfsynth.convert("a.csv", "a.csv", names={"a": "b"}, overwrite=True)
    assert (os.listdir(), Path("a.csv").read_text()) == (["a.csv"], '"b"\n"old"\n')


def test_the_command_writes_a_table(cli):
    tfsynth.write({"a": ["=1"]}, "a.tfrecord")
    assert "--formulas escape" in cli("convert", "a.tfrecord", "a.csv")[2]
    assert "Wrote 1 record" in cli("convert", "a.tfrecord", "a.csv", "--formulas", "keep")[1]
    assert (
        "--shards does not apply" in cli("convert", "a.tfrecord", "a.parquet", "--shards", "2")[2]
    )
