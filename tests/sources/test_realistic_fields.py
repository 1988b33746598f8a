"""Padding, skew, boxes and the other keys that make records resemble real ones."""

import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from scipy import stats

import tfsynth
from tfsynth import FromSchema

COUNT = 4000
PADDED = {
    "ids": {"type": "int32", "length": [2, 9], "pad": 1, "high": 4},
    "mask": {"type": "float32", "mask_of": "ids"},
    "labels": {"type": "int32", "length_of": "ids", "pad": -100, "copy_of": "ids"},
    "kinds": {"type": "int8", "length_of": "ids", "pad": 0, "high": 2},
    "segments": {"type": "int8", "length_of": "ids", "pad": -1, "segments": True},
    "picked": {"type": "int64", "shape": [3], "index_of": "ids", "low": 1},
    "count": {"type": "int32", "count_of": "ids"},
    "places": {"type": "int16", "positions": True},
    "frames": {"type": "float32", "shape": [12, 2], "length": [0, 5], "pad": float("nan")},
    "heard": {"type": "bool", "mask_of": "frames"},
    "late": {
        "type": "uint8",
        "length": [1, 4],
        "pad": 0,
        "pad_left": True,
        "positions": True,
        "low": 1,
    },
    "words": {"type": "string", "length_quantiles": [1, 1, 1, 2, 6], "pad": "<pad>"},
}
SKEWED = {
    "zipf": {"type": "int64", "shape": [50], "low": 5, "high": 1005, "zipf": 1.1},
    "vast": {"type": "uint64", "shape": [50], "high": 2**64, "zipf": 0.5},
    "real": {"type": "float32", "quantiles": [-1, 0, 0, 10, 1000], "high": 1000},
    "whole": {"type": "int64", "quantiles": [-(2**63), 2, 7, 28, 2**63 - 1]},
    "start": {"type": "float32", "quantiles": [0, 0.1, 0.2, 0.5, 0.9]},
    "end": {"type": "float32", "quantiles": [0.05, 0.2, 0.4, 0.7, 1], "at_least": "start"},
    "places": {"type": "int16", "shape": [2, 3], "low": [0, 10, -5], "high": [2, 13, -4]},
    "bells": {"type": "float32", "shape": [2], "mean": [-120, 3], "std": [2, 0.5]},
    "row": {
        "type": "float32",
        "shape": [2],
        "quantiles": [[0, 1, 9], [0, 0, 2]],
        "whole": [False, True],
    },
    "boxes": {"type": "float16", "shape": [5, 4], "boxes": True},
    "pixels": {
        "type": "int32",
        "length": [0, 8],
        "multiple": 4,
        "boxes": True,
        "high": [4, 9, 4, 9],
    },
}
ENCODED = {
    "free": {"type": "bytes", "image": "png", "image_shape": [[3, 5], [7, 9], 1]},
    "stated": {"type": "bytes", "image": "jpeg", "image_shape": ["height", 6]},
    "height": {"type": "int64", "choices": [2, 30]},
    "strings": {
        "type": "bytes",
        "holds": "string",
        "tensor_shape": [[0, 2], 2],
        "nbytes": [0, 200],
    },
    "numbers": {
        "type": "bytes",
        "holds": "int16",
        "tensor_shape": [[1, 40], 2],
        "low": [0, 7],
        "high": [1, 8],
    },
}


@pytest.fixture(scope="module")
def padded():
    return FromSchema(PADDED, seq_length=6).records(0, COUNT)


@pytest.fixture(scope="module")
def skewed():
    return FromSchema(SKEWED).records(0, COUNT)


@pytest.fixture(scope="module")
def encoded():
    return FromSchema(ENCODED).records(0, 100)


def test_padding_follows_the_real_values_and_the_mask_marks_them(padded):
    real = np.arange(9) < padded["count"][:, None]
    assert set(padded["count"]) == set(range(2, 10))
    assert np.array_equal(padded["ids"] != 1, real)
    assert np.array_equal(padded["mask"], real)
    values, counts = np.unique(padded["ids"][real], return_counts=True)
    assert values.tolist() == [0, 2, 3]
    assert stats.chisquare(counts).pvalue > 1e-3


def test_tied_fields_are_padded_alike_with_values_of_their_own(padded):
    real = padded["mask"] == 1
    assert np.array_equal(padded["labels"], np.where(real, padded["ids"], -100))
    assert (set(padded["kinds"][real]), set(padded["kinds"][~real])) == ({0, 1}, {0})
    for row, count in zip(padded["segments"].tolist(), padded["count"]):
        assert row == [0] * row.index(1) + [1] * (count - row.index(1)) + [-1] * (9 - count)
        assert row[0] == 0
    assert ((padded["picked"] >= 1) & (padded["picked"] < padded["count"][:, None])).all()
    assert padded["picked"].max() == 8


def test_a_fixed_shape_may_have_more_room_than_the_longest_record(padded):
    assert padded["frames"].shape == (COUNT, 12, 2)
    assert np.array_equal(np.isfinite(padded["frames"]).all(2), padded["heard"])
    assert set(padded["heard"].sum(1)) == set(range(6))


def test_positions_count_from_the_first_real_place(padded):
    assert (padded["places"] == np.arange(6)).all()
    expected = [[0, 0, 0, 1], [0, 0, 1, 2], [0, 1, 2, 3], [1, 2, 3, 4]]
    assert np.unique(padded["late"], axis=0).tolist() == expected


def test_lengths_follow_their_quantiles(padded):
    lengths = (padded["words"] != b"<pad>").sum(1)
    assert (lengths.min(), np.median(lengths), np.quantile(lengths, 0.75), lengths.max()) == (
        1,
        1,
        2,
        6,
    )


def test_zipf_is_the_power_law(skewed):
    counts = np.bincount(skewed["zipf"].ravel() - 5)
    expected = stats.zipfian.pmf(np.arange(1, 1001), 1.1, 1000) * counts.sum()
    assert stats.chisquare(counts, expected).pvalue > 1e-3
    assert stats.kstest(np.sqrt(skewed["vast"].ravel() / 2.0**64), "uniform").pvalue > 1e-3


def test_quantiles_are_met_by_floats_and_by_integers_of_any_size(skewed):
    real, whole = skewed["real"], skewed["whole"]
    shares = [np.mean(real < 0), np.mean(real == 0), np.mean(real > 10), np.mean(real > 505)]
    assert shares == pytest.approx([0.25, 0.25, 0.25, 0.125], abs=0.02)
    shares = [
        np.mean(whole < -(2**62)),
        np.mean(whole < 2),
        np.mean(whole > 28),
        np.mean(whole == 4),
    ]
    assert shares == pytest.approx([0.125, 0.25, 0.25, 0.05], abs=0.02)


def test_an_end_stays_above_its_start_and_keeps_its_quartiles(skewed):
    assert (skewed["end"] > skewed["start"]).all()
    assert np.quantile(skewed["end"], [0.25, 0.5, 0.75]) == pytest.approx([0.2, 0.4, 0.7], 0.05)


def test_each_place_has_its_own_range(skewed):
    assert [set(skewed["places"][..., i].ravel()) for i in range(3)] == [{0, 1}, {10, 11, 12}, {-5}]
    for values, moments in zip(skewed["bells"].T, [(-120, 2), (3, 0.5)]):
        assert stats.kstest(values, "norm", moments).pvalue > 1e-3
    assert np.mean(skewed["row"][:, 0] < 1) == pytest.approx(0.5, abs=0.025)
    assert set(skewed["row"][:, 1]) == {0, 1, 2}


def test_every_box_has_an_extent(skewed):
    pixels = skewed["pixels"].flat_values.numpy().reshape(-1, 4)
    for boxes in (skewed["boxes"].reshape(-1, 4), pixels):
        assert (boxes[:, :2] < boxes[:, 2:]).all()
    assert (pixels.min(), pixels.max(0).tolist()) == (0, [2, 7, 3, 8])
    assert 0 <= skewed["boxes"].min() < skewed["boxes"].max() < 1


def test_images_vary_in_size_and_agree_with_the_field_that_states_it(encoded):
    def sizes(name):
        return [Image.open(io.BytesIO(data)).size for data in encoded[name]]

    assert set(sizes("free")) == {(w, h) for w in (7, 8, 9) for h in (3, 4, 5)}
    assert sizes("stated") == [(6, height) for height in encoded["height"]]


def test_tensorflow_parses_serialized_tensors(encoded):
    strings = [tf.io.parse_tensor(data, tf.string).numpy() for data in encoded["strings"]]
    assert {each.shape for each in strings} == {(0, 2), (1, 2), (2, 2)}
    assert max(len(text) for each in strings for text in each.ravel()) > 128
    numbers = np.concatenate([tf.io.parse_tensor(data, tf.int16) for data in encoded["numbers"]])
    assert np.unique(numbers, axis=0).tolist() == [[0, 7]]


def test_skewed_columns_get_the_same_values_together_as_alone():
    table = {
        f"c{n}": {"type": "float32", "quantiles": [0, n, 9], "whole": n % 2 == 0} for n in range(4)
    }
    together, alone = FromSchema(table)[0], FromSchema({"c1": table["c1"]})[0]
    assert np.array_equal(together["c1"], alone["c1"])
    assert (together["c2"] % 1 == 0).all()


def test_a_preset_is_written_from_the_command_line_at_any_length(cli):
    status, _, error = cli(
        "write", "from-schema", "bert", "--seq-length", 16, "--size", 50, "a.tfrecord"
    )
    assert status == 0, error
    assert tfsynth.validate("a.tfrecord", schema="bert").records == 50
    batch = next(iter(tfsynth.read("a.tfrecord")))
    assert batch["input_ids"].shape == (32, 16)
    assert np.array_equal(batch["input_mask"], batch["input_ids"] != 0)


def test_a_causal_models_labels_are_its_ids_without_the_padding():
    batch = FromSchema("causal-lm", seq_length=8)[0]
    assert np.array_equal(batch["attention_mask"], batch["input_ids"] != 50256)
    assert np.array_equal(
        batch["labels"], np.where(batch["attention_mask"], batch["input_ids"], -100)
    )


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"a": {"type": "int8", "shape": [200], "positions": True}}, "cannot count up to 200"),
        (
            {"a": PADDED["ids"], "b": {"type": "int8", "shape": [8], "mask_of": "a"}},
            r"starts with \[9\]",
        ),
        (
            {"a": PADDED["ids"], "b": {"type": "int8", "shape": [8], "length_of": "a", "pad": 0}},
            "9 does not fit",
        ),
        ({"stated": ENCODED["stated"], "height": "int32"}, "a low of 1 or more"),
        ({"a": {"type": "int8", "shape": [4], "boxes": True, "high": 1}}, "two different values"),
    ],
)
def test_an_impossible_request_is_refused_at_the_call(schema, message):
    with pytest.raises(ValueError, match=message):
        FromSchema(schema)
