"""One large record takes little memory, and is stored as a small one is."""

import os
import tracemalloc

import numpy as np
import pytest
import tensorflow as tf

import tfsynth
from tfsynth.files.reader.reader import first_block

SIZE = 8_000_000


def peak(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("path", ["a.tfrecord", "a.tfrecord.gz", "a.rec", "a.mindrecord"])
@pytest.mark.parametrize("type", ["bool", "int8", "uint8", "int32", "float32"])
def test_a_record_takes_at_most_six_times_its_size(type, path):
    # Small numbers take the fewest bytes, and the last one gives the list varying widths.
    values = np.resize(np.arange(100).astype(type), (1, SIZE // np.dtype(type).itemsize))
    values[0, -1] = np.array(-1).astype(type)
    _, writing = peak(lambda: tfsynth.write({"x": values}, path))
    (_, block), reading = peak(lambda: first_block(path, 1))
    _, validating = peak(lambda: tfsynth.validate(path))
    assert np.array_equal(block["x"].values, values)
    assert max(writing, reading, validating) < 6 * SIZE


LONG = 700_001
LISTS = {
    "one byte each": lambda random: random.integers(0, 128, LONG),
    "padded": lambda random: random.integers(0, 32_000, LONG),
    "of all widths": lambda random: (
        random.integers(-5, 2**62, LONG) >> random.integers(0, 63, LONG)
    ),
    "wide at the end": lambda random: np.append(np.zeros(LONG, int), -(2**63)),
}


@pytest.mark.parametrize("make", LISTS.values(), ids=LISTS)
def test_long_lists_agree_with_tensorflow_in_both_directions(make):
    lists = [np.array([1, -1]), make(np.random.default_rng(0)), np.array([], int), np.array([300])]
    flat = np.concatenate(lists)
    files = tfsynth.write({"x": lists}, "ours.tfrecord")
    parsed = tf.io.parse_example(list(tfsynth.payloads(files)), files.feature_spec)["x"]
    assert np.array_equal(parsed.values, flat)
    with tf.io.TFRecordWriter("theirs.tfrecord") as writer:
        for values in lists:
            example = tf.train.Example()
            example.features.feature["x"].int64_list.value.extend(values.tolist())
            writer.write(example.SerializeToString())
    assert os.path.getsize("ours.tfrecord") <= 1.25 * os.path.getsize("theirs.tfrecord")
    tfsynth.write({"x": lists}, "a.mindrecord")
    for path in ("ours.tfrecord", "theirs.tfrecord", "a.mindrecord"):
        column = first_block(path, 9)[1]["x"]
        assert np.array_equal(column.values, flat)
        assert column.counts().tolist() == list(map(len, lists))
