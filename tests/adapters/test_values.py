import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tfsynth
from tests.files.records import rows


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
