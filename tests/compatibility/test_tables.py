"""Recipes of version 1 over tables that the same call would read differently today."""

import pickle

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfsynth


def as_version_1(table, **arguments):
    arguments = {"table": table, "shuffle": False, **arguments}
    source = tfsynth.from_config({"source": "Sample", "arguments": arguments, "options": {}})
    return source, tfsynth.from_config(source.get_config()), pickle.loads(pickle.dumps(source))


def test_structs_give_no_features():
    columns = {"about": [{"a": 7, "b": 8}] * 2, "x": [1, 2], "kind": ["u", "v"], "y": [0, 1]}
    pq.write_table(pa.table(columns), "t.parquet")
    for source in as_version_1("t.parquet", categorical=["kind"]):
        assert source.records(0, 2)[0].tolist() == [[1, 1, 0], [2, 0, 1]]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_folder_gives_all_its_splits(suffix):
    tfsynth.convert({"x": [1], "y": [0]}, f"d/test.{suffix}")
    tfsynth.convert({"x": [2], "y": [1]}, f"d/train/a.{suffix}")
    for source in as_version_1("d"):
        assert source.records(0, 2)[0].tolist() == [[1], [2]]
