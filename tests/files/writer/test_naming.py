"""The sinks' schema=, floats= and encoding=."""

import warnings

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfsynth
from tests.files.records import TARGETS, contents, numbered, rows

Dataset = tf.data.Dataset
FORMS = {
    "arrays": lambda data: data,
    "Dataset": lambda data: Dataset.from_tensor_slices(data).batch(2),
    "generator": lambda data: Dataset.from_tensor_slices(data).batch(2).as_numpy_iterator(),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("target", TARGETS)
def test_a_schema_picks_fields_and_gives_their_types(form, target):
    data = numbered(5) | {"other": np.ones(5)}
    schema = {"id": "float32", "x": {"type": "int8", "shape": [2]}}
    files = tfsynth.write(FORMS[form](data), target, schema=schema)
    assert files.schema == tfsynth.Schema(schema)
    assert rows(tfsynth.read(files)) == {"id": [*range(5)], "x": [[n, -n] for n in range(5)]}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("values", "field", "problem"),
    [
        ([1, 2, 3, 300], "uint8", "record 3, field 'a' holds 300, which uint8"),
        ([1, 2, -1], "uint64", "record 2, field 'a' holds -1"),
        ([1.0, 2.0, 2.5], "int64", "record 2, field 'a' holds 2.5"),
        ([1.0, np.nan], "int64", "record 1, field 'a' holds nan"),
        ([0, 2**24 + 1], "float32", "record 1, field 'a' holds 16777217"),
        ([0.1, 1e300], "float32", r"record 1, field 'a' holds 1e\+300"),
        ([0, 1, 2], "bool", "record 2, field 'a' holds 2"),
        (["1"], "int64", "record 0, field 'a' holds text"),
        ([[1, 2]], {"type": "int64", "shape": [3]}, r"record 0, field 'a' has the shape \[2\]"),
    ],
)
def test_a_value_that_does_not_fit_the_schema_is_named(form, values, field, problem):
    with pytest.raises(ValueError, match=problem):
        tfsynth.write(FORMS[form]({"a": np.array(values)}), "a.tfrecord", schema={"a": field})


def test_a_schema_may_use_the_old_or_the_new_names_and_must_match():
    data = np.ones(2, "int64"), np.arange(2)
    for schema in {"x": "int8", "y": "float32"}, {"a": "int8", "b": "float32"}:
        files = tfsynth.write(data, "a.rec", names=("a", "b"), schema=schema, overwrite=True)
        assert files.schema == tfsynth.Schema({"a": "int8", "b": "float32"})
    with pytest.raises(ValueError, match=r"'idd', but the data.* Did you mean 'id'"):
        tfsynth.write(numbered(2), "b.rec", schema={"idd": "int64"})


def test_a_schema_brings_back_what_a_transformation_of_a_dataset_drops():
    schema = {
        "steps": {"type": "float32", "shape": [2], "steps": [1, 4]},
        "rare": {"type": "int64", "present": 0.5},
        "ids": {"type": "int32", "shape": [-1]},
        "blob": "bytes",
        "label": "int64",
    }
    data = tfsynth.from_schema(schema, label="label", seq_length=3, size=40, fresh=False)
    files = tfsynth.write(data, "hinted/a.tfrecord")
    declared = tfsynth.write(data.prefetch(1), "declared/a.tfrecord", schema=schema)
    assert contents("declared")["a.tfrecord"] == contents("hinted")["a.tfrecord"]
    assert rows(tfsynth.read(declared)) == rows(tfsynth.read(files))
    assert (files.payload, "label" in files.schema) == ("sequence_example", True)


def test_shards_that_are_written_apart_follow_the_schema_too():
    source, schema = tfsynth.Gaussian(2, size=10), {"y": "float32"}
    tfsynth.write(source, "a.rec", shards=2, only=[1], schema=schema)
    files = tfsynth.write(source, "a.rec", shards=2, resume=True, schema=schema)
    assert files.schema["y"].type == "float32"
    assert rows(tfsynth.read(files))["y"] == source.records(0, 10)[1].tolist()


FARES = [7.25, 71.3]
INCIDENTAL = {
    "frame": lambda: pd.DataFrame({"fare": FARES, "tip": FARES}),
    "list": lambda: {"fare": FARES},
    "generator": lambda: ({"fare": [fare]} for fare in FARES),
}


@pytest.mark.parametrize("kind", INCIDENTAL)
def test_float64_stays_exact_with_one_warning_or_is_rounded_on_request(kind):
    with pytest.warns(UserWarning, match="'fare'.*floats=\"float32\"") as caught:
        exact = tfsynth.write(INCIDENTAL[kind](), "a.tfrecord")
    assert (len(caught), rows(tfsynth.read(exact))["fare"]) == (1, FARES)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        rounded = tfsynth.write(INCIDENTAL[kind](), "b.tfrecord", floats="float32")
    spec = {"fare": tf.io.FixedLenFeature([], tf.float32)}
    parsed = tf.io.parse_example(list(tfsynth.payloads(rounded)), spec)
    np.testing.assert_array_equal(parsed["fare"], np.float32(FARES))


@pytest.mark.parametrize(
    ("data", "path", "options"),
    [
        ({"fare": np.array(FARES)}, "a.tfrecord", {}),
        ({"fare": FARES}, "a.tfrecord", {"floats": "exact"}),
        ({"fare": FARES}, "a.tfrecord", {"encoding": "raw"}),
        ({"fare": FARES}, "a.tfrecord", {"schema": {"fare": "float64"}}),
        ({"fare": FARES}, "a.mindrecord", {}),
        ({"fare": FARES}, "a.rec", {"payload": "protobuf"}),
    ],
)
def test_float64_that_was_chosen_or_that_the_format_holds_gets_no_warning(data, path, options):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert rows(tfsynth.read(tfsynth.write(data, path, **options)))["fare"] == FARES


def test_the_command_line_takes_a_schema_and_floats(cli):
    arguments = ["write", "gaussian", "--dimension", 2, "--size", 4, "--dtype", "float64"]
    assert cli(*arguments, "--floats", "float32", "a.rec")[0] == 0
    assert tfsynth.inspect("a.rec").schema["x"].type == "float32"
    assert cli(*arguments, "--schema", '{"y": "int8"}', "b.rec")[0] == 0
    assert tfsynth.inspect("b.rec").schema == tfsynth.Schema({"y": "int8"})
    assert cli("write", "from-schema", '{"a": "int8"}', "--size", 4, "c.rec")[0] == 0
    assert cli("write", "like", "b.rec", "--schema", '{"y": "bool"}', "--size", 4, "d.rec")[0] == 0
    assert tfsynth.inspect("d.rec").schema["y"].type == "bool"
