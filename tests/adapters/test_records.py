"""Generators of single records, with and without a schema."""

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

import tfsynth
from tests.files.records import rows
from tfsynth.adapters import iterables


def written(records, **options):
    options.setdefault("floats", "exact")
    return tfsynth.write(iter(records), "a.tfrecord", batched=False, **options)


def features(files):
    """Each record as protobuf's own parser sees it."""
    return [
        {key: list(getattr(each, each.WhichOneof("kind")).value) for key, each in found.items()}
        for found in (
            tf.train.Example.FromString(p).features.feature for p in tfsynth.payloads(files)
        )
    ]


@pytest.fixture(params=["together", "apart"])
def grouping(request, monkeypatch):
    """What is stored must not depend on which records are converted together."""
    if request.param == "apart":
        monkeypatch.setattr(iterables, "_GROUP_RECORDS", 1)


@pytest.mark.usefixtures("grouping")
@pytest.mark.parametrize(
    ("records", "stored"),
    [
        ([{"a": [1, 2]}, {"a": []}], [{"a": [1, 2]}, {"a": []}]),
        ([{"a": []}, {"a": None}, {"a": ["x"]}], [{"a": []}, {}, {"a": [b"x"]}]),
        ([{"a": None}, {"a": 1}], [{}, {"a": [1]}]),
        ([{"a": 1}, {"a": 2, "b": "é"}], [{"a": [1]}, {"a": [2], "b": ["é".encode()]}]),
        ([{"a": None, "b": 1}, {"a": {"c": 2}}], [{"b": [1]}, {"a/c": [2]}]),
        ([{"a": []}, {"a": [[1, 2], [3, 4]]}], [{"a": []}, {"a": [1, 2, 3, 4]}]),
        ([{"a": tf.constant(3)}, {"a": tf.constant(4)}], [{"a": [3]}, {"a": [4]}]),
    ],
)
def test_none_and_a_missing_key_are_absent_and_an_empty_list_is_empty(records, stored):
    files = written(records)
    assert features(files) == stored
    tf.io.parse_example(list(tfsynth.payloads(files)), files.feature_spec)
    assert tfsynth.validate(files).records == len(records)


@pytest.mark.usefixtures("grouping")
@pytest.mark.parametrize(
    ("values", "type"),
    [([2.5, 1], "float64"), ([1, 2.5], "float64"), ([1, 2**63], "uint64"), ([True, 7], "int64")],
)
def test_numbers_of_several_types_get_one_that_holds_them(values, type):
    files = written({"a": value} for value in values)
    assert (files.schema["a"].type, rows(tfsynth.read(files))["a"]) == (type, values)


@pytest.mark.usefixtures("grouping")
@pytest.mark.parametrize(
    "options", [{}, {"encoding": "png"}, {"schema": {"image": {"type": "bytes", "image": "png"}}}]
)
def test_images_may_vary_in_size(options):
    rng = np.random.default_rng(0)
    images = [rng.integers(256, size=(*size, 3), dtype="uint8") for size in [(4, 5), (6, 2)]]
    files = written(({"image": image} for image in images), **options)
    assert rows(tfsynth.read(files))["image"] == [image.tolist() for image in images]
    assert features(files)[0]["image"][0] == images[0].flat[0] or options


def test_a_record_that_is_filled_again_is_copied():
    def records():
        record = {"id": 0, "list": [0], "array": np.zeros(2, "int64")}
        for number in range(3):
            record["id"] = record["list"][0] = record["array"][:] = number
            yield record

    expected = [{"id": [n], "list": [n], "array": [n, n]} for n in range(3)]
    assert features(written(records())) == expected


@pytest.mark.parametrize(
    ("late", "problem"),
    [
        ({"a": 2.5}, "'a' holds 2.5, which int64 cannot hold"),
        ({"a": "two"}, "'a' holds int and str"),
        ({"a": None}, "'a' is absent"),
        ({"a": [1, 2]}, "'a' holds int and list"),
        ({"a": 1, "b": 1}, "'b' is new"),
    ],
)
def test_a_later_record_that_cannot_fit_is_named(late, problem, monkeypatch):
    monkeypatch.setattr(iterables, "_LOOKAHEAD_RECORDS", 1000)
    with pytest.raises(ValueError, match=f"record 1,234, field {problem}.*schema="):
        written([{"a": 1}] * 1234 + [late] + [{"a": 1}] * 5)


def test_records_of_different_structures_are_refused():
    with pytest.raises(ValueError, match="differ in structure: 'a'"):
        written([{"a": 1}, {"a": {"b": 2}}])


def test_with_a_schema_nothing_is_guessed(monkeypatch):
    monkeypatch.setattr(iterables, "_GROUP_RECORDS", 2)
    monkeypatch.setattr(iterables, "_LOOKAHEAD_RECORDS", 1)
    schema = {
        "score": "float32",
        "tags": tf.io.VarLenFeature(tf.string),
        "boxes": {"type": "float32", "shape": [-1, 4]},
        "age": {"type": "int32", "present": 0.5},
    }
    early = {"score": 1, "boxes": [], "junk": object()}
    late = {"score": 0.5, "tags": ["a"], "boxes": [[1, 2, 3, 4]], "age": 7}
    files = written([early, early, late], schema=schema)
    assert features(files)[1:] == [
        {"score": [1.0], "boxes": []},
        {"score": [0.5], "tags": [b"a"], "boxes": [1.0, 2.0, 3.0, 4.0], "age": [7]},
    ]
    assert rows(tfsynth.read(files))["age"] == [[], [], [7]]


def test_a_feature_with_a_default_may_be_absent():
    spec = {"a": tf.io.FixedLenFeature([], tf.int64, default_value=-1)}
    files = written([{"a": 1}, {}], schema=spec)
    assert features(files) == [{"a": [1]}, {}]
    assert rows(tfsynth.read(files, schema=spec)) == {"a": [1, -1]}


def test_no_records_with_a_schema_are_an_empty_set_of_those_fields():
    files = written([], schema={"a": "int8"})
    assert (files.records, files.schema) == (0, tfsynth.Schema({"a": "int8"}))


def test_a_generator_of_records_can_be_imitated():
    schema = tfsynth.infer_schema(
        ({"id": n, "ids": [5] * (1 + n % 3)} for n in range(50)), batched=False
    )
    assert (schema["id"].high, schema["ids"].length) == (50, (1, 3))


def test_a_tuple_that_a_schema_declares_as_a_list_is_not_lost():
    with pytest.raises(ValueError, match=r"'box/0', 'box/1'.*as a list"):
        written([{"box": (1, 2)}], schema={"box": {"type": "int64", "shape": [-1]}})


def test_a_list_of_arrow_batches_is_one_table():
    batches = pa.table({"a": [1, 2], "b": [3, 4]}).to_batches(1)
    assert features(tfsynth.write(batches, "a.tfrecord")) == [
        {"a": [1], "b": [3]},
        {"a": [2], "b": [4]},
    ]


def test_a_table_may_lack_a_value_that_has_a_default():
    schema = {"a": tf.io.FixedLenFeature([], tf.int64, -1)}
    files = tfsynth.write(pa.table({"a": [3, None]}), "a.tfrecord", schema=schema)
    assert features(files) == [{"a": [3]}, {}]
