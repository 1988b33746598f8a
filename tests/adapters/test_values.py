import datetime
import functools
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tfsynth
from tests.files.records import rows
from tfsynth.adapters import frames


@pytest.mark.parametrize(
    ("numbers", "type"),
    [([1, -(2**63)], "int64"), ([1, 2**63 - 1], "int64"), ([1, 2**63, 2**64 - 1], "uint64")],
)
def test_python_integers_get_a_type_that_holds_them_all(numbers, type):
    files = tfsynth.write({"a": numbers}, "a.tfrecord")
    assert (files.schema["a"].type, rows(tfsynth.read(files))["a"]) == (type, numbers)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"a": [-1, 2**63]}, "neither int64 nor uint64"),
        ({"a": [2**64]}, "neither int64 nor uint64"),
        ({"a": [0.5, 2**53 + 1]}, "would round"),
        ({1: [1], "1": [2]}, "same field name"),
        (({"a": {1: [1], "1": [2]}}, [0]), "same field name"),
    ],
)
def test_what_would_change_is_refused(data, message):
    with pytest.raises(ValueError, match=message):
        tfsynth.write(data, "a.tfrecord")


LARGE = 2**60 + 1


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"id": pd.array([LARGE, None], dtype="Int64")}),
        pl.DataFrame({"id": [LARGE, None]}),
        pa.record_batch({"id": [LARGE, None]}),
    ],
)
def test_integers_beside_a_null_stay_exact_in_a_column_or_a_generator_of_frames(frame):
    for data in {"id": frame["id"]}, iter([frame]):
        files = tfsynth.write(data, "a.tfrecord", overwrite=True)
        assert rows(tfsynth.read(files)) == {"id": [[LARGE], []]}


@pytest.mark.parametrize("cut", [pa.Table.to_reader, lambda t: pl.from_arrow(t).iter_slices(9000)])
def test_the_parts_of_a_table_are_written_as_the_table_is(cut):
    cells = {
        "late": pa.array([1] * 20_000 + [None], pa.int32()),
        "at": pa.array(range(20_001), pa.timestamp("us", "UTC")),
    }
    table = pa.Table.from_batches(pa.table(cells).to_batches(5000))
    for data, folder in (table, "whole"), (cut(table), "parts"):
        tfsynth.write(data, f"{folder}/a.tfrecord")
    for name in ("a.tfrecord", "_a.tfrecord.json"):
        assert Path("whole", name).read_bytes() == Path("parts", name).read_bytes()


def test_frames_without_end_are_typed_by_the_first_ones(monkeypatch):
    monkeypatch.setattr(frames, "_SURVEYED_BYTES", 1)
    parts = pa.table({"a": [1, None], "b": [[1], [2, 3]]}).to_batches(1)
    with pytest.raises(ValueError, match=r"'a' has a null.*present"):
        tfsynth.write(parts, "a.tfrecord")
    schema = {"a": {"type": "int64", "present": 0.5}, "b": {"type": "int64", "shape": [-1]}}
    files = tfsynth.write(parts, "a.tfrecord", schema=schema)
    assert rows(tfsynth.read(files)) == {"a": [[1], []], "b": [[1], [2, 3]]}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([pd.Timestamp(0), pd.Timestamp(1577836800123456789)], [0, 1577836800123456789]),
        ([pd.Timedelta(1500, "ns")], [1500]),
        ([[pd.Timestamp(1, tz="UTC")]], [[1]]),
        ([datetime.datetime(1970, 1, 1, 0, 0, 1), None], [[10**6], []]),
    ],
)
def test_times_among_objects_keep_every_digit(cells, expected):
    column = pd.Series(cells, dtype=object)
    for data in pd.DataFrame({"v": column}), {"v": column}, {"v": cells}:
        files = tfsynth.write(data, "a.tfrecord", overwrite=True)
        assert rows(tfsynth.read(files)) == {"v": expected}


@pytest.mark.parametrize("first", [datetime.datetime(2020, 1, 1), datetime.date(2020, 1, 1)])
def test_a_number_among_dates_is_no_date(first):
    frame = pd.DataFrame({"v": pd.Series([first, 43831], dtype=object), "y": [0, 1]})
    with pytest.raises(ValueError, match="record 1, field 'v' holds date"):
        tfsynth.write(frame, "a.tfrecord")
    with pytest.raises(ValueError, match="row 1, column 'v' holds 43831"):
        tfsynth.Sample(frame)


@pytest.mark.parametrize("as_frame", [pa.table, pd.DataFrame, pl.DataFrame])
def test_a_struct_gives_a_field_for_each_of_its_parts(as_frame):
    cells = {"s": [{"a": 1, "t": {"b": "x"}}, None], "boxes": [[{"w": 1}, {"w": 2}], []]}
    files = tfsynth.write(as_frame(cells), "a.tfrecord")
    expected = {"s/a": [[1], []], "s/t/b": [[b"x"], []], "boxes/w": [[1, 2], []]}
    assert rows(tfsynth.read(files)) == expected


@pytest.mark.parametrize("wrap", [lambda inner: [inner], lambda inner: [0, inner]])
def test_lists_that_are_nested_too_deeply_are_refused(wrap):
    deep = functools.reduce(lambda inner, _: wrap(inner), range(5000), 1)
    column = np.empty(1, object)
    column[0] = deep
    for data in {"a": [deep]}, iter([{"a": [deep]}]), pd.DataFrame({"a": column}):
        with pytest.raises(ValueError, match=r"'a' (is nested more than 30 levels|holds int and)"):
            tfsynth.write(data, "a.tfrecord")


def test_a_mock_of_lists_that_are_nested_too_deeply_is_refused():
    with pytest.raises(ValueError, match="nested more than"):
        tfsynth.like({"a": [functools.reduce(lambda inner, _: [inner], range(600), 1)]})
