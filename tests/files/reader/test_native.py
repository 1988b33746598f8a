"""read(native=True) and FileSet.parse. Other processes are in tests/interop."""

import gc
import os

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

import tfsynth
from tests.files.records import numbered, rows
from tfsynth.testing import assert_same_records

TYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
TYPES += ["float16", ml_dtypes.bfloat16, "float32", "float64", "complex64"]
_VALUES = np.arange(42).reshape(7, 2, 3) % 5
_IMAGES = [np.full((2 + n, 3 + n % 2, 3), n, np.uint8) for n in range(7)]
_TYPED = {np.dtype(type).name: _VALUES.astype(type) for type in TYPES}
_RAGGED = {
    "r": [[n] * (n % 3) for n in range(7)],
    "d": [[0.1 * n] * (n % 3) for n in range(7)],
    "pairs": tf.ragged.constant([[[n, -n]] * (n % 3) for n in range(7)], ragged_rank=1),
    "deep": tf.ragged.constant([[[1] * k for k in range(n % 4)] for n in range(7)]),
    "words": [["a", "é"][: n % 3] for n in range(7)],
}
_STEPS = {
    "frames": {"type": "float32", "shape": [2], "steps": [0, 3]},
    "tokens": {"type": "int32", "length": [0, 3], "steps": [1, 2]},
    "maybe": {"type": "float64", "present": 0.5},
}
CASES = {
    "types": lambda: ((_TYPED, np.array(["a"] * 7)), {}),
    "raw": lambda: (_TYPED | {"r": _RAGGED["r"]}, {"encoding": "raw"}),
    "ragged": lambda: (_RAGGED, {"compression": "gzip"}),
    "inferred": lambda: (_RAGGED, {"manifest": False}),
    "sequences": lambda: (tfsynth.FromSchema(_STEPS, size=7), {}),
    "inferred sequences": lambda: (tfsynth.FromSchema(_STEPS, size=7), {"manifest": False}),
    "images": lambda: (
        {"grey": _TYPED["uint8"], "any": tf.ragged.constant(_IMAGES, tf.uint8, ragged_rank=2)},
        {"encoding": "png"},
    ),
    "payload": lambda: (_TYPED["float32"], {"payload": "raw"}),
}


def assert_same_batches(actual, expected):
    assert actual.element_spec == expected.element_spec
    for pair in zip(actual, expected, strict=True):
        assert_same_records(*pair)


@pytest.mark.parametrize("case", CASES)
def test_native_and_parse_give_the_batches_of_read(case):
    data, options = CASES[case]()
    files = tfsynth.write(data, "a.tfrecord", shards=2, floats="exact", **options)
    expected = tfsynth.read(files, batch_size=3)
    assert_same_batches(tfsynth.read(files, batch_size=3, native=True), expected)
    strings = list(tfsynth.payloads(files))
    assert_same_records(tfsynth.inspect(files).parse(strings[:3]), next(iter(expected)))


def test_a_schema_gives_defaults_raw_bytes_and_serialized_tensors():
    tensors = [tf.io.serialize_tensor(np.ones((n, 2), "int32")).numpy() for n in range(3)]
    data = {"t": tensors, "raw": np.ones((3, 2)), "tip": [[], [1.5], []], "n": [1, 2, 300]}
    data["tip"] = tf.ragged.constant(data["tip"])
    tfsynth.write(data, "a.tfrecord", manifest=False)
    schema = {
        "t": {"type": "int32", "shape": [-1, 2]},
        "raw": {"type": "float64", "shape": [2]},
        "tip": tf.io.FixedLenFeature([], tf.float32, default_value=-1.0),
    }
    native = tfsynth.read("a.tfrecord", schema=schema, native=True)
    assert_same_batches(native, tfsynth.read("a.tfrecord", schema=schema))
    assert rows(native)["tip"] == [-1, 1.5, -1]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"uint8 cannot hold in n"):
        list(tfsynth.read("a.tfrecord", schema={"n": "uint8"}, native=True))


@pytest.mark.parametrize("options", [{}, {"shard": (0, 2)}, {"native": True}])
def test_sparse_fields_come_back_sparse(options):
    cube = _VALUES * (_VALUES == 3)
    files = tfsynth.write({"x": tf.sparse.from_dense(cube), "r": _RAGGED["r"]}, "a.tfrecord")
    (batch,) = dataset = tfsynth.read(files, batch_size=7, pad=True, **options)
    assert dataset.element_spec["x"].shape[1:] == [2, 3]
    assert batch["r"].shape == (7, 2)
    strings = list(tfsynth.payloads(files))
    parsed = tf.io.parse_example(strings, files.feature_spec)
    for found in (batch, files.parse(strings), parsed):
        np.testing.assert_array_equal(tf.sparse.to_dense(found["x"]), cube)
    np.testing.assert_array_equal(tfsynth.Records(files)[0]["x"], cube)
    np.testing.assert_array_equal(tfsynth.files.preview(files)[1]["x"], cube)
    os.remove("_a.tfrecord.json")
    spec = {"z": files.feature_spec["x"]}
    (batch,) = tfsynth.read("a.tfrecord", schema=spec, batch_size=7, **options)
    assert list(batch) == ["z"]
    np.testing.assert_array_equal(tf.sparse.to_dense(batch["z"]), cube)


def test_parse_works_inside_a_users_own_interleave_and_on_single_records():
    files = tfsynth.write((numbered(12)["x"], np.arange(12, dtype="int8")), "a.tfrecord", shards=3)
    dataset = tf.data.Dataset.from_tensor_slices(files.paths).interleave(
        lambda path: tf.data.TFRecordDataset(path).batch(2).map(files.parse), 3
    )
    assert rows(dataset)[1] == [0, 1, 4, 5, 8, 9, 2, 3, 6, 7, 10, 11]
    single = tf.data.TFRecordDataset(files.paths).map(files.parse)
    assert single.element_spec == (tf.TensorSpec([2], tf.float32), tf.TensorSpec([], tf.int8))


def test_shuffled_workers_never_overlap_even_if_one_has_begun_more_passes():
    files = tfsynth.write(numbered(101), "a.tfrecord", shards=5)
    options = {"native": True, "shuffle": True, "batch_size": 4}
    first, second = (tfsynth.read(files, shard=(n, 2), **options) for n in range(2))
    earlier, later = rows(first)["id"], rows(first)["id"]
    assert earlier != later
    assert sorted(later + rows(second)["id"]) == list(range(101))


def test_a_shuffled_iterator_resumes_from_a_checkpoint():
    tfsynth.write(
        numbered(300) | {"r": [[1] * (n % 3) for n in range(300)]}, "a.tfrecord", shards=5
    )
    options = {"native": True, "shuffle": True, "batch_size": 7, "buffer": 4000}
    iterator = iter(tfsynth.read("a.tfrecord", **options))
    seen = rows(next(iterator) for _ in range(9))["id"]
    saved = tf.train.Checkpoint(iterator=iterator).write("input")
    restored = iter(tfsynth.read("a.tfrecord", **options))
    gc.collect()
    tf.train.Checkpoint(iterator=restored).read(saved).assert_consumed()
    rest = rows(restored)["id"]
    assert rest == rows(iterator)["id"]
    assert sorted(seen + rest) == list(range(300))


def test_a_shard_that_is_cut_or_removed_later_is_named():
    paths = tfsynth.write(numbered(20), "a.tfrecord", shards=2).paths
    dataset = tfsynth.read("a.tfrecord", native=True)
    os.truncate(paths[1], os.path.getsize(paths[1]) // 2 + 3)
    with pytest.raises(tf.errors.OpError, match=rf"{paths[1]}.*ends after.*5.*lists.*10"):
        list(dataset)
    with pytest.raises(tfsynth.CorruptRecordError, match=paths[1]):
        tfsynth.read("a.tfrecord", native=True)
    os.remove(paths[1])
    with pytest.raises(tf.errors.NotFoundError, match=paths[1]):
        list(dataset)


def test_what_tensorflow_cannot_do_is_refused_at_the_call(tmp_path):
    files = tfsynth.write(numbered(2), "a.mindrecord")
    with pytest.raises(ValueError, match=r"tfsynth convert a\.mindrecord"):
        tfsynth.read(files, native=True)
    with pytest.raises(ValueError, match="parse takes Examples"):
        files.parse([b""])
    files = tfsynth.write(numbered(2), f"memory://{tmp_path.name}/a.tfrecord")
    with pytest.raises(ValueError, match="cannot open memory://"):
        tfsynth.read(files, native=True)
    with pytest.raises(ValueError, match="cannot skip"):
        tfsynth.read(files, native=True, on_error="skip")
