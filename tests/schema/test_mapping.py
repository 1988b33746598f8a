import json
import pickle
import subprocess
import sys

import pytest
import tensorflow as tf

from tfsynth import Field, Schema

AWKWARD = {
    'quote"\n<b>é': {"type": "string", "choices": ["ü", "$a$"], "weights": [1.0, 3.0]},
    "raw": {"type": "bytes", "choices": ["text", {"hex": "ff00"}]},
    "huge": {"type": "uint64", "low": 2**64 - 2, "high": 2**64},
    "boxes": {"type": "float32", "shape": [-1, 4], "length": [1, 9], "present": 0.5},
    "labels": {"type": "int8", "shape": [-1], "length_of": "boxes"},
}


def test_a_saved_schema_is_plain_json_and_loads_equal(tmp_path):
    schema = Schema(AWKWARD)
    schema.save("new/schema.json")
    assert json.loads((tmp_path / "new/schema.json").read_bytes()) == AWKWARD
    assert Schema("new/schema.json") == Schema(schema.to_json()) == schema
    assert pickle.loads(pickle.dumps(schema)) == schema
    assert schema["raw"].choices == (b"text", b"\xff\x00")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_by_a_windows_editor_loads(tmp_path, encoding):
    text = json.dumps(AWKWARD, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    (tmp_path / "schema.json").write_text(text, encoding)
    assert Schema(tmp_path / "schema.json") == Schema(AWKWARD)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"a": {"type": "int8"},}', "not valid JSON.*line 1 column"),
        (b'{"a": "int8", "a": "bool"}', "'a' appears twice"),
        (b"\x03\0\0\0\0\0\0\0\xb0\x99", r"use like\(\)"),
        (b"", "not a JSON schema"),
        (b'\n// ours\n{"a": "int8"}', "not valid JSON.*line 2 column 1.*no comments"),
        (b'# ours\n{"a": "int8"}', "not valid JSON.*line 1 column 1"),
        *(
            pytest.param(b'{"a":' * depth + b'"int8"' + b"}" * depth, "nested more", id=str(depth))
            for depth in (400, 100_000)
        ),
        (b'{"a": {"type": "int23"}}', "Field 'a': type cannot be 'int23'"),
    ],
)
def test_a_bad_file_is_refused_with_the_reason(tmp_path, content, message):
    (tmp_path / "schema.json").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        Schema("schema.json")


@pytest.mark.parametrize(
    ("ties", "message"),
    [
        ({"a": {"length_of": "boxs"}, "boxes": {"length": [1, 2]}}, "Did you mean 'boxes'"),
        ({"a": {"length_of": "b"}, "b": {}}, "single value"),
        ({"a": {"length_of": "b"}, "b": {"steps": "a"}}, "a -> b -> a"),
        ({"a": {"at_least": "a"}}, "circle"),
        ({"a": {"mask_of": "b"}, "b": {"length": [1, 2]}}, "has no padding"),
        ({"a": {"given": "b", "cases": [{}]}, "b": {"choices": [1, 2]}}, "has 2 classes"),
        ({"a": {"choice_of": "b", "choices": [1]}, "b": {}}, "no plain choices"),
        ({"a": {"correlations": {"b": 0.5}}, "b": {"shape": [3]}}, "list of up to 3 numbers"),
    ],
)
def test_a_tie_must_lead_to_a_suitable_field(ties, message):
    with pytest.raises(ValueError, match=message):
        Schema({name: {"type": "int32"} | keys for name, keys in ties.items()})


def test_specs_that_are_nested_too_deeply_are_refused():
    specs = tf.TensorSpec([])
    for _ in range(400):
        specs = (specs,)
    with pytest.raises(ValueError, match="nested more than 64 levels"):
        Schema(specs)


def test_a_feature_spec_keeps_its_defaults():
    schema = Schema(
        {
            "tip": tf.io.FixedLenFeature([], tf.float32, float("nan")),
            "at": tf.io.FixedLenFeature([2, 1], tf.int64, [[1], [2]]),
            "raw": tf.io.FixedLenFeature([], tf.string, b"\xff"),
        }
    )
    assert (schema["at"].default, schema["raw"].default) == ((1, 2), b"\xff")
    assert Schema(schema.to_json()) == schema


def test_a_preset_is_found_by_name_unless_a_file_has_that_name():
    assert Schema("coco") == Schema.preset("coco")
    Schema({"a": "int8"}).save("coco")
    assert list(Schema("coco")) == ["a"]
    with pytest.raises(ValueError, match="Did you mean 'causal-lm'"):
        Schema.preset("causal_lm")


def test_a_schema_is_changed_only_by_making_another():
    schema = Schema({"a": "int8", "b": "bool"})
    assert (schema | {"a": "float32"}).to_dict() == {
        "a": {"type": "float32"},
        "b": {"type": "bool"},
    }
    assert schema["a"] == Field("int8")
    with pytest.raises(TypeError):
        schema["a"] = Field("bool")


def test_nested_tensor_specs_are_named_as_sinks_name_them():
    inputs = {"ids": tf.RaggedTensorSpec([None], tf.int32), "at": (tf.TensorSpec([None, 2]),)}
    assert Schema((inputs, tf.TensorSpec([], tf.string))) == {
        "ids": Field("int32", length=(1, -1)),
        "at/0": Field("float32", (-1, 2)),
        "y": Field("string"),
    }


def test_names_are_escaped_in_notebooks():
    assert "&lt;b&gt;é" in Schema(AWKWARD)._repr_html_()


def test_a_schema_needs_no_tensorflow():
    code = (
        "import sys, tfsynth; tfsynth.Schema({'a': 'int8'}); sys.exit('tensorflow' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
