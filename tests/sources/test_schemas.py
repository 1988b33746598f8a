import io
import json

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

import tfsynth
from tfsynth import FromSchema, Schema
from tfsynth.schema import types
from tfsynth.testing import assert_same_records

COUNT = 4000
NUMBERS = {name: {"type": name, "shape": [8]} for name in types.TYPES if name not in types.TEXT}
NUMBERS |= {
    "range": {"type": "int16", "low": -3, "high": 4},
    "top": {"type": "uint64", "low": 2**64 - 2},
    "all": {"type": "int64", "low": -(2**63), "high": 2**63},
    "negative": {"type": "int8", "high": -100},
    "coarse": {"type": "float16", "low": 1000, "high": 1002},
    "vast": {"type": "float32", "low": -3e38, "high": 3e38},
    "normal": {"type": "float32", "mean": 5, "std": 2},
    "clipped": {"type": "float64", "mean": 0, "std": 1, "low": 0},
    "bell": {"type": "int32", "mean": 170.4, "std": 10},
    "edge": {"type": "uint8", "mean": 250, "std": 20},
    "weighted": {"type": "int64", "choices": [7, -1, 3, 9, 5], "weights": [5, 0, 3, 2, 0]},
    "rows": {"type": "int32", "shape": [2], "choices": [[1, 2], [3, 4]]},
    "hot": {"type": "float32", "shape": [2, 5], "one_hot": True},
    "whole": {"type": "float32", "high": 3, "whole": True},
    "start": {"type": "int32", "high": 50},
    "end": {"type": "int32", "low": 10, "high": 40, "at_least": "start"},
}
VARYING = {
    "boxes": {"type": "float32", "shape": [-1, 4], "length": [2, 5], "present": 0.75},
    "labels": {"type": "string", "length_of": "boxes", "choices": ["cat", "dög"]},
    "corners": {"type": "int16", "length_of": "labels", "multiple": 2},
    "count": {"type": "int8", "count_of": "boxes"},
    "maybe": {"type": "int64", "present": 0.3},
    "pair": {"type": "float32", "shape": [2], "present": 0.5},
    "across": {"type": "int64", "shape": [2, -1], "length": [0, 3]},
    "frames": {"type": "float32", "shape": [3], "steps": [0, 4]},
    "events": {"type": "bytes", "length": [0, 2], "shape": [-1], "steps": "frames"},
    "text": {"type": "string", "length": [0, 40]},
    "digits": {"type": "string", "shape": [2], "nbytes": 3, "alphabet": "0123456789"},
    "phrase": {"type": "string", "choices": ["a", "bb"], "words": [0, 3]},
    "raw": {"type": "bytes", "nbytes": 24, "holds": "float64", "low": 2, "high": 3, "header": "H"},
    "octets": {"type": "bytes", "nbytes": 64},
}
IMAGES = {
    "jpeg": {"type": "bytes", "image": "jpeg", "shape": [9, 20, 3]},
    "masks": {
        "type": "bytes",
        "image": "png",
        "image_shape": [5, 4, 1],
        "high": 3,
        "length": [0, 2],
    },
}


@pytest.fixture(scope="module")
def numbers():
    return FromSchema(NUMBERS).records(0, COUNT)


@pytest.fixture(scope="module")
def varying():
    return FromSchema(VARYING).records(0, COUNT)


def lengths(ragged):
    return ragged.row_lengths().numpy()


@pytest.mark.parametrize("name", types.INTEGERS)
def test_integers_fill_the_part_of_0_to_1024_that_their_type_holds(numbers, name):
    assert numbers[name].dtype == name
    counts = np.bincount(numbers[name].ravel().astype(int))
    assert len(counts) == min(1024, np.iinfo(name).max + 1)
    assert stats.chisquare(counts).pvalue > 1e-4


@pytest.mark.parametrize("name", types.FLOATS)
def test_floats_are_uniform_and_never_rounded_up_to_one(numbers, name):
    values = numbers[name].astype(float).ravel()
    assert numbers[name].dtype.name == name
    assert 0 <= values.min() < values.max() < 1
    assert stats.kstest(values, "uniform").statistic < 0.015


def test_bools_are_fair_and_complex_numbers_have_two_parts(numbers):
    assert numbers["bool"].mean() == pytest.approx(0.5, abs=0.015)
    assert numbers["complex64"].mean() == pytest.approx(0.5 + 0.5j, abs=0.015)


def test_low_is_included_and_high_is_not(numbers):
    assert set(numbers["range"].tolist()) == set(range(-3, 4))
    assert set(numbers["top"].tolist()) == {2**64 - 2, 2**64 - 1}
    assert set(numbers["negative"].tolist()) == set(range(-128, -100))
    assert set(numbers["coarse"].tolist()) == {1000, 1000.5, 1001, 1001.5}
    assert set(numbers["whole"].tolist()) == {0, 1, 2}
    assert stats.kstest(numbers["all"] / 2.0**63, "uniform", (-1, 2)).pvalue > 1e-3
    assert stats.kstest(numbers["vast"] / 3e38, "uniform", (-1, 2)).pvalue > 1e-3


def test_mean_and_std_give_a_bell_that_is_clipped_and_never_wrapped(numbers):
    assert stats.kstest(numbers["normal"], "norm", (5, 2)).pvalue > 1e-3
    assert np.mean(numbers["clipped"] == 0) == pytest.approx(0.5, abs=0.03)
    assert (numbers["bell"].mean(), numbers["bell"].std()) == pytest.approx((170.4, 10), abs=0.45)
    assert numbers["edge"].min() > 170
    assert np.mean(numbers["edge"] == 255) == pytest.approx(stats.norm.sf(4.5 / 20), abs=0.03)


def test_choices_come_as_often_as_their_weights_say(numbers):
    values, counts = np.unique(numbers["weighted"], return_counts=True)
    assert values.tolist() == [3, 7, 9]
    assert stats.chisquare(counts, np.array([0.3, 0.5, 0.2]) * COUNT).pvalue > 1e-3
    assert np.unique(numbers["rows"], axis=0).tolist() == [[1, 2], [3, 4]]
    assert np.array_equal(np.unique(numbers["hot"].reshape(-1, 5), axis=0), np.eye(5)[::-1])


def test_at_least_outranks_high(numbers):
    start, end = numbers["start"], numbers["end"]
    assert (end >= np.maximum(start, 10)).all()
    assert (end <= np.maximum(start, 39)).all()
    assert np.mean(end > start) > 0.6


def test_tied_fields_have_their_leaders_length(varying):
    boxes = lengths(varying["boxes"])
    assert varying["boxes"].shape == (COUNT, None, 4)
    assert set(boxes) == {0, 2, 3, 4, 5}
    assert np.array_equal(lengths(varying["labels"]), boxes)
    assert np.array_equal(lengths(varying["corners"]), 2 * boxes)
    assert np.array_equal(varying["count"], boxes)
    assert set(varying["labels"].flat_values.numpy()) == {b"cat", "dög".encode()}


def test_an_absent_field_is_an_empty_row(varying):
    assert set(lengths(varying["maybe"])) == {0, 1}
    assert set(lengths(varying["pair"])) == {0, 2}
    shares = [np.mean(lengths(varying[name]) > 0) for name in ("maybe", "pair", "boxes")]
    assert shares == pytest.approx([0.3, 0.5, 0.75], abs=0.025)


def test_a_later_axis_can_vary(varying):
    shapes = {np.shape(record) for record in varying["across"][:40].to_list()}
    assert shapes == {(2, 0), (2, 1), (2, 2), (2, 3)}


def test_feature_lists_have_steps_of_values(varying):
    frames, events = varying["frames"], varying["events"]
    assert frames.ragged_rank == events.ragged_rank == 2
    assert set(lengths(frames)) == set(range(5))
    assert np.array_equal(lengths(frames), lengths(events))
    assert (set(lengths(frames.values)), set(lengths(events.values))) == ({3}, {0, 1, 2})


def test_text_follows_its_length_alphabet_and_words(varying):
    assert {len(text) for text in varying["text"]} == set(range(41))
    assert all(text.decode().isalpha() for text in varying["text"] if text)
    assert all(len(text) == 3 and text.isdigit() for text in varying["digits"].ravel())
    phrases = set(varying["phrase"])
    assert len(phrases) == 1 + 2 + 4 + 8
    assert {b"", b"a", b"bb a bb"} < phrases


def test_bytes_hold_every_value_or_the_numbers_asked_for(varying):
    assert len(set(varying["octets"])) == COUNT
    assert stats.chisquare(np.bincount(list(b"".join(varying["octets"])))).pvalue > 1e-3
    assert {(value[:1], len(value)) for value in varying["raw"]} == {(b"H", 25)}
    held = np.frombuffer(b"".join(value[1:] for value in varying["raw"]), "<f8")
    assert stats.kstest(held, "uniform", (2, 1)).pvalue > 1e-3


def test_images_open_in_pillow():
    from PIL import Image

    batch = FromSchema(IMAGES).records(0, 20)
    jpegs = [Image.open(io.BytesIO(data)) for data in batch["jpeg"]]
    masks = [Image.open(io.BytesIO(data)) for data in batch["masks"].flat_values.numpy()]
    assert {(image.format, image.size, image.mode) for image in jpegs} == {("JPEG", (20, 9), "RGB")}
    assert {(image.format, image.size, image.mode) for image in masks} == {("PNG", (4, 5), "L")}
    assert np.unique(masks).tolist() == [0, 1, 2]
    assert len(set(batch["jpeg"])) == 20


def test_fewer_fields_have_the_same_values_in_the_dataset_form(varying):
    names = ("text", "across", "frames")
    schema = {"new": "int8"} | {name: VARYING[name] for name in names}
    last = list(tfsynth.from_schema(schema, size=7, batch_size=4))[-1]
    assert_same_records([last[name] for name in names], [varying[name][4:7] for name in names])


def test_fields_that_are_drawn_together_get_the_values_that_they_get_alone():
    def columns(n):
        return {
            f"real{n}": {"type": "float64", "low": n / 7, "high": 3 + n},
            f"normal{n}": {"type": "float64", "mean": n / 3, "std": 0.3 + n},
            f"single{n}": {"type": "float32", "mean": n / 3, "std": 0.3 + n},
            f"integer{n}": {"type": "int64", "low": -n, "high": 10 ** (3 * n + 1)},
            f"bell{n}": {"type": "int16", "mean": n, "std": 5 + n},
            f"code{n}": {"type": "int8", "choices": range(n, 2 * n + 2), "present": 0.5 + n / 20},
            f"kind{n}": {"type": "string", "choices": [*"abcdefg"[n:]], "weights": range(n, 7)},
        }

    together = FromSchema({k: v for n in range(5) for k, v in columns(n).items()}).records(0, 500)
    alone = FromSchema(columns(2)).records(0, 500)
    assert_same_records({name: together[name] for name in alone}, alone)
    assert abs(np.corrcoef(together["real0"], together["real1"])[0, 1]) < 0.15


def test_minus_one_is_seq_length_and_a_label_stands_apart():
    schema = {
        "ids": {"type": "int32", "shape": [-1]},
        "mask": {"type": "int32", "length_of": "ids"},
        "y": "float32",
    }
    dataset = tfsynth.from_schema(schema, seq_length=5, label="-1", size=8, batch_size=4)
    ids = tf.TensorSpec([4, 5], tf.int32)
    assert dataset.element_spec == ({"ids": ids, "mask": ids}, tf.TensorSpec([4]))
    first = next(iter(dataset))[0]
    assert not np.array_equal(first["ids"], first["mask"])


def test_a_recipe_outlives_the_schema_file(tmp_path):
    Schema({"a": {"type": "bytes", "choices": [b"\xff", b"a"]}}).save("schema.json")
    source = FromSchema("schema.json")
    (tmp_path / "schema.json").unlink()
    copy = tfsynth.from_config(json.loads(json.dumps(source.get_config())))
    assert_same_records(copy[0], source[0])


@pytest.mark.parametrize(
    ("schema", "options", "message"),
    [
        ({}, {}, "no fields"),
        ({"text": "string", "label": "int8"}, {"label": "lable"}, "Did you mean 'label'"),
        ({"y": "int8"}, {"label": "y"}, "no other field"),
        ({"a": {"type": "float64", "shape": [10**6, 10**6]}}, {}, "'a'.*1 GiB"),
        ({"a": {"type": "bytes", "nbytes": 10**10}}, {}, "'a'.*1 GiB"),
        ({"a": {"type": "bytes", "nbytes": 7, "holds": "int32"}}, {}, "multiple of 4"),
        ({"a": {"type": "float16", "high": 5000, "whole": True}}, {}, "cannot hold exactly"),
        ({"a": "int8", "b": {"type": "int16", "at_least": "a"}}, {}, "same type"),
    ],
)
def test_an_impossible_request_is_refused_at_the_call(schema, options, message):
    with pytest.raises(ValueError, match=message):
        FromSchema(schema, **options)
