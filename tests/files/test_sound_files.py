"""A sound file is never called corrupt, whatever it holds."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfsynth
from tests.files.records import numbered, rows
from tfsynth import CorruptRecordError
from tfsynth.files.reader.file_reader import FileReader
from tfsynth.schema.types import TEXT, TYPES, numpy_type


def example(**features):
    message = tf.train.Example()
    for key, values in features.items():
        kind = {bytes: "bytes", float: "float", int: "int64"}[type(values[0])]
        getattr(message.features.feature[key], f"{kind}_list").value.extend(values)
    return message.SerializeToString()


def part(number, body):
    return bytes([number << 3 | 2, len(body)]) + body


def save(payloads, path="a.tfrecord"):
    with tf.io.TFRecordWriter(path) as writer:
        for payload in payloads:
            writer.write(payload)
    return path


def read(path, schema=None, **options):
    return rows(tfsynth.read(path, schema=schema, **options))


def error_of(path, schema, **options):
    with pytest.raises(tf.errors.OpError) as raised:
        read(path, schema, **options)
    assert "CorruptRecordError" not in raised.value.message
    return raised.value.message


DOCUMENT, QUERY = example(doc=[b"secret"]), example(query=[b"secret"])
OTHER_MESSAGES = {
    "a ranking list": part(1, DOCUMENT) * 2 + part(2, QUERY),
    "a ranking list without context": part(1, DOCUMENT),
    "an Example in an Example's place": part(1, part(1, part(1, b"secret"))),
    "a map of texts": part(1, part(1, part(1, b"secret") + part(2, part(4, b"text")))),
    "further fields": example(secret=[1]) + part(7, b"more"),
    "a tensor": b"\x08\x07\x12\x00" + part(8, b"secret"),
}


@pytest.mark.parametrize("path", ["a.tfrecord", "a.rec"])
@pytest.mark.parametrize("payload", OTHER_MESSAGES.values(), ids=OTHER_MESSAGES)
def test_other_messages_are_payloads(payload, path):
    tfsynth.write([payload] * 3, path)
    files = tfsynth.validate(path)
    assert (list(files.schema), files.payload, files.records) == (["payload"], "raw", 3)


def test_an_example_whose_writer_left_an_empty_feature_out_is_still_one():
    payload = example(n=[1]) + part(1, part(1, part(1, b"empty")))
    assert list(tfsynth.inspect(save([payload])).schema) == ["empty", "n"]


def test_other_messages_after_examples_make_all_records_payloads():
    payloads = [example(n=[1])] * 20 + [OTHER_MESSAGES["a ranking list"]]
    assert read(save(payloads)) == {"payload": payloads}


def test_a_schema_reads_examples_with_further_fields_as_tensorflow_does():
    assert read(save([OTHER_MESSAGES["further fields"]]), {"secret": "int64"}) == {"secret": [1]}
    assert "is not an Example" in error_of(save([b"plain"]), {"secret": "int64"})


@pytest.fixture(params=["in one run", "in two files"])
def two_types(request):
    records = [example(label=[n], score=[b""] if n > 1 else [0.5]) for n in range(4)]
    if request.param == "in one run":
        return save(records)
    return [save(records[:2], "a.tfrecord"), save(records[2:], "b.tfrecord")]


def test_a_key_of_two_types_is_reported_and_the_others_read(two_types):
    with pytest.warns(UserWarning, match="'score' is bytes in some records and float32 in others"):
        files = tfsynth.inspect(two_types)
    assert (files.records, files.conflicts) == (4, {"score": ("bytes", "float32")})
    assert tfsynth.validate(two_types).records == 4
    assert read(two_types, files.schema, on_error="skip") == {"label": [0, 1, 2, 3]}
    tfsynth.convert(two_types, "copy.rec")
    assert list(tfsynth.payloads("copy.rec")) == list(tfsynth.payloads(two_types))


def test_a_key_of_two_types_is_never_dropped_unasked(two_types):
    tfsynth.convert(two_types, "copy.rec")
    for call in (
        lambda: tfsynth.read(two_types),
        lambda: tfsynth.read("copy.rec"),
        lambda: tfsynth.convert(two_types, "a.mindrecord"),
    ):
        with pytest.raises(ValueError, match=r"'score' is bytes .* Pass a schema") as raised:
            call()
        assert not isinstance(raised.value, CorruptRecordError)


def test_a_record_that_differs_from_the_schema_is_an_error_and_is_not_skipped():
    path = save([example(x=[1, 2]), example(x=[3]), example(x=[4, 5])])
    schema = {"x": {"type": "int64", "shape": [2]}}
    message = error_of(path, schema, on_error="skip")
    assert "a.tfrecord: record 1 at byte 31 has 1 value in 'x', not 2." in message
    with pytest.raises(ValueError, match="record 1 at byte 31"):
        tfsynth.validate(path, schema=schema)


@pytest.mark.parametrize("path", ["a.tfrecord", "listed.tfrecord"])
def test_an_absent_feature_has_its_default_value_as_in_tensorflow(path):
    tips, pairs = [[], [1.5], [], [2.5]], [[b"a", b"b"], [], [], [b"c", b"d"]]
    tfsynth.write({"tip": [np.float32(each) for each in tips], "pair": pairs}, "listed.tfrecord")
    payloads = [example(tip=t) if t else b"" for t in tips]
    payloads = [each + (example(pair=p) if p else b"") for each, p in zip(payloads, pairs)]
    save(payloads)
    spec = {
        "tip": tf.io.FixedLenFeature([], tf.float32, default_value=-1.0),
        "pair": tf.io.FixedLenFeature([2], tf.string, default_value=["x", "y"]),
    }
    if path == "a.tfrecord":
        spec["never"] = tf.io.FixedLenFeature([2, 1], tf.int64, default_value=[[7], [8]])
    assert read(path, spec) == rows([tf.io.parse_example(payloads, spec)])
    assert tfsynth.validate(path, schema=spec).records == 4


@pytest.mark.parametrize("preset", ["bert", "coco"])
def test_a_mock_with_padding_or_boxes_keeps_to_its_schema(preset):
    schema = tfsynth.Schema.preset(preset)
    tfsynth.write(tfsynth.FromSchema(schema, size=3), "a.tfrecord")
    assert tfsynth.validate("a.tfrecord", schema=schema).records == 3


def test_each_place_is_held_to_its_own_range():
    tfsynth.write({"x": np.array([[0, 5], [1, 6], [5, 5]])}, "a.tfrecord")
    schema = {"x": {"type": "int64", "shape": [2], "low": [0, 5], "high": [2, 7]}}
    with pytest.raises(ValueError, match=r"record 2 .* not below \(2, 7\)"):
        tfsynth.validate("a.tfrecord", schema=schema)


@pytest.mark.parametrize(
    ("type", "shape"), [("float32", ()), ("uint8", (4,)), *((type, (2, 3)) for type in TYPES)]
)
def test_a_serialized_tensor_reads_by_its_type_and_shape(type, shape):
    values = np.arange(2 * np.prod(shape, dtype=int)).reshape(2, *shape)
    values = values.astype("S2") if type in TEXT else values.astype(numpy_type(type))
    path = save([example(x=[tf.io.serialize_tensor(each).numpy()]) for each in values])
    files = FileReader(path)
    (block,) = files.with_schema({"x": {"type": type, "shape": shape}}).blocks()
    assert block["x"].values.tolist() == values.tolist()


def test_serialized_tensors_may_vary_or_be_absent_and_may_have_a_manifest():
    matrices = [np.ones([2, 3], "int32"), np.ones([0, 2], "int32"), np.ones([1, 1], "int32")]
    strings = [tf.io.serialize_tensor(each).numpy() for each in matrices]
    schema = {"x": {"type": "int32", "shape": [-1, -1]}}
    expected = [each.tolist() for each in matrices]
    path = save([*(example(x=[each]) for each in strings), example(y=[1])])
    assert read(path, schema)["x"] == [*expected, []]
    tfsynth.write({"x": np.array(strings, object)}, "listed.tfrecord")
    assert read("listed.tfrecord", schema)["x"] == expected
    assert read("listed.tfrecord")["x"] == strings


@pytest.mark.parametrize("wanted", [("int32", [2, 3]), ("float32", [3, 2]), ("float32", [-1])])
def test_a_serialized_tensor_of_another_type_or_shape_is_named(wanted):
    path = save([example(x=[tf.io.serialize_tensor(tf.ones([2, 3])).numpy()])])
    schema = {"x": dict(zip(["type", "shape"], wanted))}
    assert "has a serialized float32[2, 3] tensor in 'x'" in error_of(path, schema)


def test_a_list_of_strings_stays_one_even_if_they_are_tensors():
    string = tf.io.serialize_tensor(["a", "b"]).numpy()
    path = save([example(x=[string]), example(y=[1])])
    for schema in ({"x": tf.io.VarLenFeature(tf.string)}, tfsynth.inspect(path).schema):
        assert read(path, schema)["x"] == [[string], []]
    assert read(path, {"x": {"type": "string", "shape": [-1]}})["x"] == [[b"a", b"b"], []]


def test_errors_advise_only_options_that_the_call_has():
    tfsynth.write(numbered(3), "a.tfrecord")
    Path("a.tfrecord").write_bytes(Path("a.tfrecord").read_bytes()[:-3])
    for call, advised in (
        (tfsynth.read, True),
        (tfsynth.validate, False),
        (tfsynth.inspect, False),
    ):
        with pytest.raises(CorruptRecordError) as raised:
            call("a.tfrecord")
        assert ("on_error" in str(raised.value)) == advised
    tfsynth.write([bytes(24)], "a.rec", parts=3, manifest=False)
    with pytest.raises(ValueError, match='Pass source_dialect="dmlc"'):
        tfsynth.convert("a.rec", "b.tfrecord")


@pytest.mark.parametrize(
    ("write", "kind"),
    [
        (lambda file: file.write("größe,b\n1,2\n".encode("cp1252")), "a CSV file"),
        (lambda file: file.write("a,b\n1,2\n".encode("utf-16")), "a CSV file"),
        (lambda file: file.write(gzip.compress(b"a,b\n" + b"1,2\n" * 9999)), "a CSV file"),
        (lambda file: file.write(b'{"a": 1}\n'), "JSON"),
        (lambda file: pd.DataFrame({"a": [1]}).to_parquet(file), "Parquet"),
        (lambda file: np.save(file, [1]), "NumPy"),
        (lambda file: np.savez(file, [1]), "ZIP"),
    ],
)
@pytest.mark.parametrize("name", ["data", "data.tfrecord"])
def test_another_kind_of_file_is_named(write, kind, name):
    with open(name, "wb") as file:
        write(file)
    with pytest.raises(ValueError, match=f"^{name} is not a record file. It is .*{kind}") as raised:
        tfsynth.read(name, on_error="skip")
    assert not isinstance(raised.value, CorruptRecordError)
