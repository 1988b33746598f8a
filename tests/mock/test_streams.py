import collections
import io
import wave

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfsynth
from tfsynth import Field, Like, infer_schema

COUNT = 600
rng = np.random.default_rng(0)


def inferred(values):
    return infer_schema({"a": values})["a"]


def texts(values):
    return np.array(list(values), object)


def test_a_small_set_keeps_its_values_and_frequencies():
    field = inferred(np.repeat([90, 1, 17], [100, 200, 700]))
    assert (field.choices, field.weights) == ((1, 17, 90), (0.2, 0.7, 0.1))


def test_a_range_is_uniform_unless_its_values_gather():
    flat, bell = rng.uniform(-2, 7, COUNT).astype("float32"), rng.normal(50, 3, COUNT)
    field = inferred(flat)
    assert field.std is None
    assert flat.min() < field.low < flat.min() + 0.09 < flat.max() - 0.09 < field.high < flat.max()
    assert (inferred(bell).mean, inferred(bell).std) == pytest.approx(
        (bell.mean(), bell.std()), 1e-3
    )
    assert inferred(np.arange(500.0)) == Field("float64", low=0, high=500, whole=True)


@pytest.mark.parametrize(
    "values",
    [
        np.array([np.nan, np.inf, -np.inf]),
        np.array([np.nan, 1.5, 2.5], "float16"),
        np.array([np.finfo("float32").min, np.finfo("float32").max]),
        np.array([0, 2**64 - 1], "uint64"),
        np.array([-(2**63), 2**63 - 1] * 20),
        np.array([1e-310, 2e-310]),
        np.array([2.5]),
        np.zeros((3, 0), "int8"),
        tf.constant([0.5, 3], tf.bfloat16),
        texts([b"", b""]),
    ],
    ids=lambda values: f"{values.dtype.name}{list(values.shape)}",
)
def test_extreme_values_give_a_finite_mock_of_the_same_type(values):
    mock = Like(values)[0]
    assert (mock.dtype, mock.shape[1:]) == (np.asarray(values).dtype, tuple(values.shape[1:]))
    assert mock.dtype == object or np.isfinite(mock.astype(float)).all()


def test_keep_copies_only_short_values_that_recur_across_records():
    secrets = {
        "email": texts(f"SECRET{i}@example.org" for i in range(COUNT)),
        "note": texts(f"SECRET {i % 3} " * 20 for i in range(COUNT)),
        "city": texts(["SECRET", *["Oslo", "Lima"] * COUNT][:COUNT]),
        "visits": texts([["SECRET"] * 3] + [["home"] * 3] * (COUNT - 1)),
    }
    schema = infer_schema(secrets, keep=True)
    assert "SECRET" not in schema.to_json()
    assert (schema["city"].choices, schema["visits"].choices) == (("Lima", "Oslo"), ("home",))


def test_text_stays_readable_and_numerals_stay_numerals():
    real = {
        "prose": texts(f"naïve café {i} ☕" for i in range(COUNT)),
        "id": texts(str(10_000 + i) for i in range(COUNT)),
    }
    mock = Like(real)[0]
    assert any(" " in text.decode() for text in mock["prose"])
    assert tf.strings.to_number(mock["id"], tf.int32).shape == [32]


@pytest.mark.parametrize(
    ("numbers", "holds"),
    [
        (rng.normal(size=(50, 16)), "float64"),
        (rng.integers(9, size=(50, 16)) / 2, "float64"),
        (rng.normal(size=(50, 16)).astype("float32"), "float32"),
        (
            np.eye(16, dtype="float32")[rng.integers(16, size=50)] * rng.random((50, 1), "f"),
            "float32",
        ),
        (rng.integers(-5, 30_000, (50, 16)), "int64"),
        (rng.integers(30_000, size=(50, 16), dtype="int32"), "int32"),
        (rng.integers(21, size=(50, 16), dtype="uint8"), "uint8"),
        (rng.integers(256, size=(50, 16), dtype="uint8"), None),
    ],
)
def test_raw_bytes_keep_their_size_and_the_type_that_they_hold(numbers, holds):
    field = inferred(texts(row.tobytes() for row in np.tile(numbers, 8)))
    assert (field.holds, field.nbytes) == (holds, (8 * numbers[0].nbytes,) * 2)


def test_serialized_tensors_arrays_and_sound_still_parse():
    def saved(write, value):
        write(file := io.BytesIO(), value)
        return file.getvalue()

    def write_sound(file, samples):
        with wave.open(file, "wb") as sound:
            sound.setparams((1, 2, 8000, 0, "NONE", ""))
            sound.writeframes(samples.astype("<i2").tobytes())

    arrays = rng.uniform(100, 200, (20, 3, 4))
    real = {
        "tensor": texts(tf.io.serialize_tensor(array).numpy() for array in arrays),
        "npy": texts(saved(np.save, array) for array in arrays),
        "wav": texts(saved(write_sound, array) for array in arrays),
    }
    mock = {name: values[0] for name, values in Like(real)[0].items()}
    for array in tf.io.parse_tensor(mock["tensor"], tf.float64), np.load(io.BytesIO(mock["npy"])):
        assert array.shape == (3, 4)
        assert 100 <= np.min(array) < np.max(array) < 200
    assert tf.audio.decode_wav(mock["wav"]).audio.shape == (12, 1)


def test_integers_that_state_a_size_still_state_it():
    height, width = rng.integers(2, 5, (2, 60))
    real = {
        "height": height,
        "width": width,
        "raw": texts(rng.bytes(h * w * 3) for h, w in zip(height, width)),
        "shape": np.tile([28, 28, 1], (60, 1)),
    }
    mock = Like(real)[0]
    assert [len(raw) for raw in mock["raw"]] == list(mock["height"] * mock["width"] * 3)
    assert (mock["shape"] == [28, 28, 1]).all()


def test_a_dataset_is_imitated_in_its_own_structure():
    Pair = collections.namedtuple("Pair", "left right")
    x = {
        "pair": Pair(rng.random((40, 3), "f"), rng.random(40) < 0.5),
        "ids": tf.ragged.range(range(40)),
    }
    real = tf.data.Dataset.from_tensor_slices((x, np.eye(4, dtype="int8")[[0, 1, 2, 3] * 10]))
    expected = real.ragged_batch(8).element_spec
    for dataset, batched in (real, False), (real.ragged_batch(8), None):
        mock = tfsynth.like(dataset, size=33, batched=batched)
        assert mock.element_spec == expected
    assert (next(iter(mock))[1].numpy().sum(axis=1) == 1).all()


def test_single_records_of_varying_length_become_ragged_and_tied():
    real = tf.data.Dataset.range(2, 9).map(lambda n: (tf.range(n), tf.ones([n, 2])))
    schema = infer_schema(real, batched=False)
    assert (schema["x"].length, schema["y"].shape, schema["y"].length_of) == ((2, 8), (-1, 2), "x")


def test_padded_batches_keep_their_greatest_length():
    real = tf.data.Dataset.range(1, 8).map(tf.range).padded_batch(3)
    assert infer_schema(real)["x"].shape == (7,)


def test_sparse_features_count_as_ragged_ones():
    real = tf.data.Dataset.from_tensors({"a": tf.ragged.range([1, 3, 2]).to_sparse()})
    assert infer_schema(real, batched=True)["a"].length == (1, 3)


def test_endless_data_is_sampled_and_a_source_stays_at_its_epoch():
    class Endless(keras.utils.Sequence):
        num_batches = None

        def __getitem__(self, index):
            return [np.arange(index * 10, index * 10 + 10)], np.zeros(10)

    assert infer_schema(Endless(), records=1000)["x/0"].high == 1000
    assert infer_schema(tf.data.Dataset.counter(), records=50, batched=False)["x"].high == 50
    source = tfsynth.OneHot(5, size=10)
    assert infer_schema(source)["y"] == Field("float32", (5,), one_hot=True)
    assert source.epoch == 0


def test_a_feature_spec_gives_records_that_it_parses():
    spec = {
        "size": tf.io.FixedLenFeature([2], tf.int64),
        "tags": tf.io.VarLenFeature(tf.string),
        "points": tf.io.FixedLenSequenceFeature([2], tf.float32, allow_missing=True),
        "grid": tf.io.SparseFeature("at", "value", tf.float32, 10),
    }
    tfsynth.write(Like(spec, seq_length=4, size=30), "mock.tfrecord")
    parsed = tf.io.parse_example(list(tfsynth.payloads("mock.tfrecord")), spec)
    assert parsed["points"].shape == (30, 4, 2)
    assert parsed["grid"].indices.numpy()[:, 1].max() == 9


@pytest.mark.parametrize(
    ("thing", "message"),
    [
        (lambda: 7, "got int"),
        (lambda: keras.layers.Dense(2), "Wrap a layer"),
        (lambda: tf.data.Dataset.range(0), "empty"),
        (lambda: (np.zeros(3), np.zeros(4)), "equally long"),
        (lambda: tf.data.Dataset.range(4).window(2), "flat_map"),
        (lambda: texts([b"\n\x0c\n\n\n\x01a\x12\x05\x1a\x03\n\x01\x07"]), "Pass the path"),
    ],
)
def test_what_cannot_be_imitated_is_refused_with_what_to_pass(thing, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Like(thing())
