"""Mocks of files that other projects wrote."""

import numpy as np
import pytest
import tensorflow as tf

import tfsynth
from tfsynth import Like
from tfsynth.files import preview

ONE_FLOAT = tf.io.FixedLenFeature([], tf.float32)
MEASURES = ("body_mass_g", "culmen_depth_mm", "culmen_length_mm", "flipper_length_mm")
PARSERS = {
    "torchdata_example.tfrecord": (
        {
            "x_byte": tf.io.FixedLenFeature([], tf.string),
            "x_float": tf.io.FixedLenFeature([10], tf.float32),
            "x_int": tf.io.FixedLenFeature([10], tf.int64),
        },
        None,
    ),
    "tfx_penguin-00000-of-00001.gz": (
        dict.fromkeys(MEASURES, ONE_FLOAT) | {"species": tf.io.FixedLenFeature([], tf.int64)},
        None,
    ),
    "tfx_sequence_eval.gz": (
        {"f": tf.io.RaggedFeature(tf.float32), "i": tf.io.RaggedFeature(tf.int64)},
        {"s": tf.io.FixedLenSequenceFeature([], tf.string)},
    ),
}


@pytest.mark.parametrize("name", PARSERS)
def test_tensorflow_parses_the_mock_as_it_does_the_original(outside_data, name):
    def parsed(path):
        context, lists, _ = tf.io.parse_sequence_example(
            list(tfsynth.payloads(path)), *PARSERS[name]
        )
        return context | lists

    path = outside_data / "tfrecord" / name
    real, source = parsed(path), Like(path, size=500)
    for target in ("mock.tfrecord", "mock.rec"):
        tfsynth.write(source, target)
        for key, mock in parsed(target).items():
            assert mock.shape[1:] == real[key].shape[1:]
            if isinstance(mock, tf.RaggedTensor):
                shares = [np.mean(each.row_lengths()) for each in (mock, real[key])]
                assert shares[0] == pytest.approx(shares[1], abs=0.05)
            elif mock.dtype != tf.string:
                assert np.min(real[key]) <= np.min(mock) <= np.max(mock) <= np.max(real[key])


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("tfrecord/sagemaker_100.tfrecords", "mock.tfrecord"),
        ("recordio/dmlc_sample.rec", "mock.rec"),
        ("recordio/mlio_split_records.pr", "mock.rec"),
        ("recordio/xgboost_rectangular_sparse.pbr", "mock.rec"),
        ("generated/mxnet_magic.rec", "mock.rec"),
        ("mindrecord/aclImdb.mindrecord0", "mock.mindrecord"),
        ("generated/all_types.mindrecord", "mock.mindrecord"),
        ("generated/scalars.mindrecord0", "mock.mindrecord"),
        ("generated/tokens.mindrecord", "mock.mindrecord"),
    ],
)
def test_the_mock_has_the_payload_and_fields_of_the_original(outside_data, name, target):
    paths, options = [outside_data / name], {"dialect": "dmlc"} if "magic" in name else {}
    tfsynth.write(Like(paths, size=100, **options), target, manifest=False)
    real, mock = preview(paths, **options)[0], preview(target)[0]
    assert (mock.format, mock.payload, mock.schema) == (real.format, real.payload, real.schema)
