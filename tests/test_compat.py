import gzip
import io
import os
import struct
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfsynth
from tfsynth import compat


def parsed(payload, name="data"):
    features = tf.train.Example.FromString(payload).features.feature
    return features["labels"].int64_list.value[0], np.frombuffer(features[name].bytes_list.value[0])


@pytest.mark.parametrize(("multipart", "seed"), [(False, None), (True, 0)])
def test_labels_cycle_and_an_odd_number_of_classes_stay_apart(multipart, seed):
    compat.build_record_file("a.rec", 6, 2000, 3, "v", multipart, seed=seed)
    compat.validate_record_file("a.rec", 2000, "v")
    labels, vectors = zip(*(parsed(p, "v") for p in tfsynth.payloads("a.rec", dialect="sagemaker")))
    assert (labels, os.listdir()) == ((0, 1, 2) * 2, ["a.rec"])
    np.testing.assert_allclose(np.mean(vectors, axis=1), [-1, 0, 1] * 2, atol=0.2)


def test_a_small_file_has_the_records_of_a_large_or_compressed_one():
    found = []
    for name in ("a.rec", "a.rec.gz"):
        compat.build_record_file(name, 11, 1001, 3, multipart=True, seed=2**63)
        payloads = tfsynth.payloads(name, dialect="sagemaker")
        found.append([np.append(*parsed(payload)) for payload in payloads])
    np.testing.assert_allclose(*found, rtol=0, atol=1e-14)
    assert Path("a.rec").stat().st_size == len(gzip.decompress(Path("a.rec.gz").read_bytes()))
    compat.build_record_file("a.rec", 0, 4, seed=0)
    assert Path("a.rec").read_bytes() == b""


def test_a_single_record_is_the_first_of_the_source():
    compat.build_single_record_file("one", 3, 1000, seed=7)
    (x,), (y,) = tfsynth.Gaussian(3, 1000, dtype="float64", seed=7).records(0, 1)
    label, vector = parsed(Path("one").read_bytes())
    assert (label, vector.tolist()) == (y, pytest.approx(x.tolist(), rel=1e-14))


def test_each_call_overwrites_with_new_samples_unless_seeded():
    found = []
    for seed in (None, None, 5, 5):
        compat.build_single_record_file("one", 4, seed=seed)
        found.append(Path("one").read_bytes())
    assert len(set(found)) == 3
    assert (parsed(found[0])[1].shape, os.listdir()) == ((4,), ["one"])


def test_validation_looks_at_every_record():
    with open("a.rec", "wb") as file:
        for length in (4, 4, 5):
            compat.write_numpy_array(file, "data", 1, np.zeros(length), multipart=True)
    with pytest.raises(ValueError, match=r"record 2 .* 5 values in 'data', not 4"):
        compat.validate_record_file("a.rec", 4)


def test_multipart_cuts_at_thirds():
    whole, parts = io.BytesIO(), io.BytesIO()
    compat.write_recordio_multipart(whole, b"abcdefgh")
    for flag, data in enumerate([b"ab", b"cd", b"efgh"], start=1):
        compat.write_recordio(parts, data, flag)
    assert whole.getvalue() == parts.getvalue()
    assert whole.getvalue()[:12] == struct.pack("<II", 0xCED7230A, 1 << 29 | 2) + b"ab\0\0"


def test_a_mindrecord_file_has_batch_size_times_steps_rows():
    schema = {"ids": {"type": "int32", "shape": [-1]}}
    compat.generate_mindrecord_file(16, 3, 4, "d/a.mindrecord", schema)
    files = tfsynth.validate("d/a.mindrecord")
    assert (files.records, files.schema["ids"].shape) == (12, (16,))
    assert sorted(os.listdir("d")) == ["a.mindrecord", "a.mindrecord.db"]
    with pytest.raises(ValueError, match="dataset_path"):
        compat.generate_mindrecord_file(data_schema=schema)


@pytest.mark.parametrize("length", [3, 20_000])  # one block of rows, and several
def test_mindrecord_values_are_numpy_s_draws_row_by_row(length):
    schema = {
        "z_ids": {"type": "int32", "shape": [-1]},
        "weights": {"type": "float32", "shape": [2, -1]},
        "label": {"type": "int64", "shape": [1]},
        "exact": {"type": "float64", "shape": [3]},
        "scalar": {"type": "int32"},
    }
    before = np.random.get_state()
    compat.generate_mindrecord_file(length, 2, 25, "a.mindrecord", schema)
    np.testing.assert_equal(np.random.get_state(), before)
    (got,), numpy = tfsynth.read("a.mindrecord", batch_size=50), np.random.RandomState(0)
    for row in range(50):
        for name, field in schema.items():
            shape = [length if size == -1 else size for size in field.get("shape", [])]
            drawn = numpy.randint(0, 1024, shape) if "int" in field["type"] else numpy.rand(*shape)
            wanted = np.asarray(drawn).astype(field["type"])
            np.testing.assert_array_equal(got[name].numpy()[row], wanted, strict=True)


def test_a_schema_beyond_the_script_gets_the_values_of_from_schema():
    schema = {"ids": {"type": "int32", "shape": [-1], "high": 5}, "name": {"type": "string"}}
    compat.generate_mindrecord_file(4, 1, 8, "a.mindrecord", schema)
    (got,) = tfsynth.read("a.mindrecord")
    wanted = tfsynth.FromSchema(schema, seq_length=4, size=8)[0]
    np.testing.assert_array_equal(got["ids"], wanted["ids"])


def test_the_features_make_the_example_that_write_numpy_array_writes():
    array, file = np.arange(6.0).reshape(2, 3).T, io.BytesIO()
    compat.write_numpy_array(file, "data", 7, array)
    features = {"data": compat.string_feature(array), "labels": compat.label_feature(np.int64(7))}
    (length,) = struct.unpack_from("<I", file.getvalue(), 4)
    written = tf.train.Example.FromString(file.getvalue()[8 : 8 + length])
    assert written.features == tf.train.Features(feature=features)
    with pytest.raises(TypeError, match="array of numbers"):
        compat.string_feature([None])
    with pytest.raises(TypeError, match="array of numbers"):
        compat.write_numpy_array(file, "data", 7, [None])


def test_the_generators_have_the_script_s_shapes_and_fair_values():
    bits = compat.BinaryGenerator(1e5, 3, seed=0)
    assert (len(bits), bits.x.shape, bits.x.dtype) == (100_002, (33_334, 3), tf.bool)
    assert np.mean(bits.x) == pytest.approx(0.5, abs=0.01)
    messages = compat.BinaryOneHotGenerator(1e5, 3, seed=0)
    assert (messages.size, messages.x.shape) == (100_002, (33_334, 8))
    np.testing.assert_allclose(messages.x.mean(axis=0), 1 / 8, atol=0.01)
    sequences = compat.BinaryTimeDistributedOneHotGenerator(100, 4, blocks=6)
    x, y = sequences[99]
    assert (x.shape, sequences.middle, len(list(sequences))) == ((100, 6, 4), 2, 100)
    assert (x.sum(axis=-1) == 1).all() and (y == x[:, 2]).all()


@pytest.mark.parametrize(
    "name", ["BinaryGenerator", "BinaryOneHotGenerator", "BinaryTimeDistributedOneHotGenerator"]
)
def test_a_generator_draws_anew_each_epoch_and_repeats_only_under_a_seed(name):
    first, again, *unseeded = (getattr(compat, name)(200, seed=seed) for seed in (1, 1, None, None))
    before = first[0][0]
    assert first[7][0] is before and np.array_equal(before, again.x)
    first.on_epoch_end()
    assert not np.array_equal(first.x, before)
    assert not np.array_equal(unseeded[0].x, unseeded[1].x)


def test_the_sequences_have_an_encoder_where_scikit_learn_is_installed(monkeypatch):
    sequences = compat.BinaryTimeDistributedOneHotGenerator(9, 4)
    classes = sequences.encoder.inverse_transform(sequences.y)
    assert classes[:, 0].tolist() == sequences.y.argmax(1).tolist()
    assert (sequences.encoder.transform(classes).toarray() == sequences.y).all()
    monkeypatch.setitem(sys.modules, "sklearn.preprocessing", None)
    assert not hasattr(compat.BinaryTimeDistributedOneHotGenerator(9, 4), "encoder")


def test_keras_trains_on_a_generator():
    model = keras.Sequential([keras.Input([4]), keras.layers.Dense(4, "softmax")])
    model.compile(keras.optimizers.Adam(0.1), "categorical_crossentropy")
    history = model.fit(compat.BinaryOneHotGenerator(40, seed=0), epochs=2, verbose=0)
    assert history.history["loss"][-1] < 0.2
