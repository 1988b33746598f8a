import io
import os
import struct
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfsynth
from tfsynth import compat


def parsed(payload, name="data"):
    features = tf.train.Example.FromString(payload).features.feature
    return features["labels"].int64_list.value[0], np.frombuffer(features[name].bytes_list.value[0])


@pytest.mark.parametrize("multipart", [False, True])
def test_labels_cycle_and_an_odd_number_of_classes_stay_apart(multipart):
    compat.build_record_file("a.rec", 6, 2000, 3, "v", multipart, seed=0)
    compat.validate_record_file("a.rec", 2000, "v")
    labels, vectors = zip(*(parsed(p, "v") for p in tfsynth.payloads("a.rec", dialect="sagemaker")))
    assert (labels, os.listdir()) == ((0, 1, 2) * 2, ["a.rec"])
    np.testing.assert_allclose(np.mean(vectors, axis=1), [-1, 0, 1] * 2, atol=0.1)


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
    with pytest.raises(tfsynth.CorruptRecordError, match=r"record 2 .* 5 values in 'data', not 4"):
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
