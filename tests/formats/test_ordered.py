"""The short cut for many Examples, against protobuf's own parser."""

import numpy as np
import pytest
import tensorflow as tf

import tfsynth
from tfsynth.formats.buffers import Spans
from tfsynth.formats.protobuf.ordered import features_by_key

KEYS = ["a", "ab", "image/class/label", "image/class/text", "k" * 130, "rare"]


def payloads(order):
    """Protobuf joins messages that follow each other, so each entry can be made by itself."""
    rng, found = np.random.default_rng(0), []
    for number in range(600):
        entries = b""
        for key in order(rng):
            if number == 500 if key == "rare" else rng.random() < 0.8:
                count = 2 if key == "rare" else rng.choice([0, 1, 1, 40])
                values = rng.integers(-(1 << 30), 1 << 40, count)
                feature = tf.train.Feature(int64_list=tf.train.Int64List(value=values))
                entries += tf.train.Features(feature={key: feature}).SerializeToString()
        found.append(tf.train.BytesList(value=[entries]).SerializeToString())
    return found


@pytest.mark.parametrize(
    ("order", "is_short"),
    [
        (lambda rng: KEYS, True),
        (lambda rng: KEYS[::-1], True),
        (lambda rng: rng.permutation(KEYS).tolist(), False),
        (lambda rng: [*KEYS, "a"], False),
    ],
)
def test_features_in_any_order_have_the_values_that_protobuf_finds(order, is_short):
    records = payloads(order)
    assert (features_by_key(Spans.of(records)) is not None) == is_short
    parsed = [tf.train.Example.FromString(record).features.feature for record in records]
    expected = {
        key: [list(each[key].int64_list.value) if key in each else None for each in parsed]
        for key in KEYS
    }
    files = tfsynth.write(records, "a.tfrecord", manifest=False)
    assert tfsynth.to_table(files.paths).to_pydict() == expected


def test_a_record_that_is_cut_within_an_entry_is_left_to_the_general_parser():
    (whole,) = tfsynth.payloads(tfsynth.write({"a": [300]}, "a.tfrecord"))
    for size in range(1, len(whole) - 2):
        cut = bytes([whole[0], size]) + whole[2 : 2 + size]
        assert features_by_key(Spans.of([whole] * 600 + [cut])) is None
