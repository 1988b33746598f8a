"""Sparse data, checked with TensorFlow's own parser."""

import numpy as np
import pytest
import scipy.sparse
import tensorflow as tf

import tfsynth
from tfsynth.files.reader.reader import first_block

Dataset = tf.data.Dataset
DENSE = np.float32([[0, 1.5, 0, 0, 0], [0, 0, 0, 0, 0], [2, 0, 0, 0, -3], [0, 0, 4, 0, 0]])
CUBE = np.arange(24).reshape(4, 2, 3) * (np.arange(24).reshape(4, 2, 3) % 5 == 0)


def tensor():
    return tf.sparse.from_dense(DENSE)


def unsorted():
    ordered = tensor()
    return tf.SparseTensor(ordered.indices[::-1], ordered.values[::-1], ordered.dense_shape)


def with_duplicates():
    return scipy.sparse.coo_matrix(
        (np.float32([4, -3, 1, 1, 1.5]), ([3, 2, 2, 2, 0], [2, 4, 0, 0, 1])), DENSE.shape
    )


MATRICES = {
    "csr": (lambda: {"x": scipy.sparse.csr_matrix(DENSE)}, True),
    "csc": (lambda: {"x": scipy.sparse.csc_array(DENSE)}, True),
    "coo with duplicates": (lambda: {"x": with_duplicates()}, True),
    "tensor": (lambda: {"x": tensor()}, True),
    "unsorted tensor": (lambda: {"x": unsorted()}, True),
    "Dataset": (lambda: Dataset.from_tensor_slices({"x": tensor()}).batch(3), True),
    "Dataset of records": (lambda: Dataset.from_tensor_slices({"x": tensor()}), False),
    "batches": (lambda: ({"x": scipy.sparse.csr_matrix(DENSE[n : n + 2])} for n in (0, 2)), True),
    "rows": (lambda: ({"x": row} for row in scipy.sparse.csr_matrix(DENSE)), False),
}


def parsed(files, spec):
    return tf.io.parse_example(list(tfsynth.payloads(files)), spec)


def stored_dense(path, name, shape):
    column = first_block(path, 99)[1][name]
    dense = np.zeros(shape, column.values.dtype)
    dense[(np.repeat(range(len(column)), column.counts()), *column.indices.T)] = column.values
    return dense


@pytest.mark.parametrize("kind", MATRICES)
def test_a_matrix_is_stored_as_sparse_feature_parses_it(kind):
    make, batched = MATRICES[kind]
    files = tfsynth.write(make(), "a.tfrecord", batched=batched)
    found = parsed(files, {"x": tf.io.SparseFeature("x_index_0", "x", tf.float32, 5)})
    np.testing.assert_array_equal(tf.sparse.to_dense(found["x"]), DENSE)
    assert files.schema["x"].shape == (5,)


@pytest.mark.parametrize(
    ("path", "options"), [("a.rec", {}), ("a.rec", {"payload": "protobuf"}), ("a.mindrecord", {})]
)
def test_records_of_several_dimensions_come_back_from_every_format(path, options):
    tfsynth.write((tf.sparse.from_dense(CUBE), np.arange(4)), path, shards=2, **options)
    np.testing.assert_array_equal(stored_dense(path, "x", CUBE.shape), CUBE)
    assert tfsynth.validate(path).records == 4
    tfsynth.convert(path, "b.tfrecord")
    np.testing.assert_array_equal(stored_dense("b.tfrecord", "x", CUBE.shape), CUBE)


def test_a_wide_matrix_takes_little_room():
    matrix = scipy.sparse.eye(10, 100_000, format="csr", dtype="float32")
    assert tfsynth.write((matrix, np.ones(10, "float32")), "a.rec", payload="protobuf").bytes < 1000


@pytest.mark.parametrize("batched", [True, False])
def test_parsed_var_len_features_are_written_as_they_were(batched):
    lists = {"ids": [[1, 2], [], [3], [], [4, 5, 6]], "tags": [[], ["a"], [], [], ["b", ""]]}
    original = tfsynth.write(lists, "a.tfrecord")
    spec = {"ids": tf.io.VarLenFeature(tf.int64), "tags": tf.io.VarLenFeature(tf.string)}
    records = tf.data.TFRecordDataset(original.paths)
    data = (records.batch(2) if batched else records).map(lambda r: tf.io.parse_example(r, spec))
    copy = tfsynth.write(data, "b.tfrecord", batched=batched)
    assert list(tfsynth.payloads(copy)) == list(tfsynth.payloads(original))


def test_a_sparse_feature_in_the_schema_names_the_keys():
    spec = {"x": tf.io.SparseFeature("at", "value", tf.float32, 5)}
    files = tfsynth.write({"x": scipy.sparse.csr_matrix(DENSE, dtype=float)}, "a.rec", schema=spec)
    np.testing.assert_array_equal(tf.sparse.to_dense(parsed(files, spec)["x"]), DENSE)
    with pytest.raises(ValueError, match=r"'x' has the shape \[4\], but .* \[5\]"):
        tfsynth.write({"x": tf.sparse.eye(4)}, "b.rec", schema=spec)


def test_a_batch_of_another_width_is_refused():
    batches = ({"x": scipy.sparse.eye(2, width, 1, dtype="float32")} for width in (4, 5))
    with pytest.raises(ValueError, match=r"record 2, field 'x' has the shape \[5\]"):
        tfsynth.write(batches, "a.rec")


def test_the_trainer_takes_a_sparse_matrix():
    x, y = scipy.sparse.csr_matrix(np.tile(DENSE, (20, 1))), np.tile([0, 1, 2, 3], 20)
    assert tfsynth.train_softmax((x, y)).accuracy == 1
