"""Whether elements are batches or single records, for the sinks and for mocks alike."""

import os

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

import tfsynth
from tests.files.records import numbered, rows

Dataset = tf.data.Dataset
TOKENS = {"ids": np.ones((10, 16), "int64"), "mask": np.ones((10, 16), "int64")}


def arrays(*lengths):
    return ({"ids": np.arange(length)} for length in lengths)


def dataset(*lengths, finish=tf.identity):
    return Dataset.from_tensor_slices(list(lengths)).map(lambda n: {"ids": finish(tf.range(n))})


BATCHES = {
    "our own Dataset": (lambda: tfsynth.bits(4, size=64), 64),
    "a static batch with labels": (
        lambda: Dataset.from_tensor_slices(numbered(10)).batch(5, drop_remainder=True),
        10,
    ),
    "a Dataset of even batches": (lambda: Dataset.from_tensor_slices(TOKENS).batch(4), 10),
    "even batches of text": (lambda: dataset(*[3] * 70, 2, finish=tf.strings.as_string), 212),
    "even arrays": (lambda: arrays(5, 5, 2), 12),
    "uneven lists with labels": (
        lambda: iter([{"x": [[1]], "y": [0]}, {"x": [[1], [2]], "y": [0, 1]}]),
        3,
    ),
    "uneven Arrow batches": (lambda: iter([pa.record_batch({"a": [1] * n}) for n in (1, 3)]), 4),
}
DOUBTFUL = {
    "a static first axis": (lambda: Dataset.from_tensor_slices(TOKENS), 10),
    "single values": (lambda: iter([{"id": 1, "ids": [1, 2]}]), 1),
    "a longer one": (lambda: arrays(2000, 3000, 7), 3),
    "one after a shorter one": (lambda: arrays(2000, 7, 7), 3),
    "a full one after a shorter one": (lambda: arrays(9, 7, 9), 3),
    "a few in a Dataset": (lambda: dataset(50, 7, 50), 3),
    "a late one in a Dataset": (lambda: dataset(*[3] * 70, 2, 1), 72),
    "a late one of text": (lambda: dataset(*[3] * 70, 4, finish=tf.strings.as_string), 71),
}


@pytest.mark.parametrize("kind", BATCHES)
def test_what_shows_that_it_is_batches_needs_no_option(kind):
    make, records = BATCHES[kind]
    assert tfsynth.write(make(), "a.tfrecord").records == records
    assert tfsynth.infer_schema(make())


@pytest.mark.parametrize("kind", DOUBTFUL)
def test_anything_else_is_refused_until_batched_is_given(kind):
    make, records = DOUBTFUL[kind]
    for consume in (lambda data: tfsynth.write(data, "a.tfrecord"), tfsynth.infer_schema):
        with pytest.raises(ValueError, match="batched=False"):
            consume(make())
    assert os.listdir() == []
    assert tfsynth.write(make(), "a.tfrecord", batched=False).records == records


def test_data_that_fits_a_schema_only_as_batches_is_batches():
    assert tfsynth.write(arrays(1, 3, 2), "a.tfrecord", schema={"ids": "int64"}).records == 6
    with pytest.raises(ValueError, match="batched="):
        tfsynth.write(arrays(1, 3), "b.tfrecord", schema={"ids": tf.io.VarLenFeature(tf.int64)})
    assert tfsynth.write(arrays(1, 3), "b.tfrecord", batched=True).records == 4


def default_collate(records):
    """PyTorch's function has this name, and a loader shows it as ``collate_fn``."""


class Loader(list):
    collate_fn = staticmethod(default_collate)


@pytest.mark.parametrize(
    ("batches", "expected"),
    [
        ([[np.eye(2, dtype="i8"), ("cat", "dog")]], ([[1, 0], [0, 1]], [b"cat", b"dog"])),
        ([[("a", "b"), ("c", "d")]], ([b"a", b"b"], [b"c", b"d"])),
        ([[np.arange(2), {"name": ["a", "b"]}]], ([0, 1], {"name": [b"a", b"b"]})),
        (
            [{"ids": list(np.arange(6).reshape(3, 2)), "y": np.arange(2)}],
            {"ids": [[0, 2, 4], [1, 3, 5]], "y": [0, 1]},
        ),
        (Loader([{"ids": list(np.arange(4).reshape(2, 2))}]), {"ids": [[0, 2], [1, 3]]}),
        ([{"ids": list(np.arange(4).reshape(2, 2))}], {"ids": [[0, 1], [2, 3]]}),
    ],
)
def test_collated_batches_give_the_records_that_were_collated(batches, expected):
    data = batches if isinstance(batches, Loader) else iter(batches)
    assert rows(tfsynth.read(tfsynth.write(data, "a.tfrecord"))) == expected
