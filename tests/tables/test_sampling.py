from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf
from sklearn import datasets, linear_model, preprocessing

import tfsynth
from tests.tables.streams import assert_same_stream, joined, numbered, row_numbers
from tfsynth import Sample
from tfsynth.testing import check_source

FRAME = numbered(50)
BOTH_WAYS = pytest.mark.parametrize("buffer", ["1MB", 1])


def test_a_fetched_table_keeps_the_contracts_of_a_source():
    FRAME.to_parquet("t.parquet")
    check_source(Sample("t.parquet", holdout=0.2, one_hot=True, buffer=1))


def test_an_epoch_is_every_row_once_and_the_next_is_another_order():
    dataset = tfsynth.sample(FRAME, batch_size=16)
    first, second = (list(dataset.as_numpy_iterator()) for _ in range(2))
    assert [len(y) for _, y in first] == [16, 16, 16, 2]
    x, y = joined(first)
    rows = x[:, 0].astype(int)
    assert sorted(rows) == list(range(50)) and rows.tolist() != joined(second)[0][:, 0].tolist()
    assert (x.dtype, y.dtype) == (np.float32, np.int64)
    np.testing.assert_array_equal(x, FRAME.iloc[rows, :3].to_numpy(float))
    assert np.array(Sample(FRAME).class_names)[y].tolist() == FRAME.kind[rows].tolist()


def test_a_table_that_fits_needs_no_python_in_its_graph():
    dataset = tfsynth.sample(FRAME, fresh=False)
    tf.data.Dataset.save(dataset, "saved")
    iterator = iter(dataset)
    next(iterator)
    checkpoint = tf.train.Checkpoint(iterator=iterator)
    path, rest = checkpoint.write("position"), next(iterator)
    checkpoint.read(path)
    np.testing.assert_array_equal(next(iterator)[0], rest[0])


def test_a_holdout_shares_no_row_whatever_the_seed():
    train = Sample(FRAME, holdout=0.2)
    aside = set(row_numbers(train.replace(split="validation")))
    assert (train.size, len(aside)) == (40, 10)
    assert set(row_numbers(train.replace(split="test", seed=4))) == aside
    drawn = row_numbers(train.replace(seed=9, epoch=3, replacement=True, size=2000))
    assert set(drawn) == set(range(50)) - aside
    assert set(row_numbers(train.replace(split="test", task_seed=1))) != aside


@pytest.mark.parametrize(
    ("options", "features", "labels"),
    [
        ({"label": "row", "features": ["odd", 1]}, ["odd", "half"], np.int64),
        ({"label": 1, "features": "row"}, ["row"], np.float32),
        ({"label": "-2", "features": ["row"]}, ["row"], np.int64),
    ],
)
def test_columns_are_chosen_by_name_or_position(options, features, labels):
    source = Sample(FRAME, **options)
    assert (source.feature_names, source.class_names) == (features, None)
    assert source[0][1].dtype == labels


def test_columns_left_out_are_reported_where_the_call_is():
    frame = FRAME.assign(day=pd.Timestamp("2024-01-01"))
    with pytest.warns(UserWarning, match=r"left out 'kind' \(text\), 'day' \(dates") as caught:
        dataset = tfsynth.sample(frame, label=None)
    assert caught[0].filename == __file__
    assert dataset.element_spec == tf.TensorSpec([None, 3])


@BOTH_WAYS
def test_one_hot_columns_stand_for_the_sorted_values(buffer):
    table = {"x": [8, 4, 6, 4], "cylinders": [8.0, 4.0, 6.0, 4.0]}
    source = Sample(table, one_hot=True, buffer=buffer)
    x, y = source[0]
    assert source.class_names == [4, 6, 8] and y.dtype == np.float32
    np.testing.assert_array_equal(y @ [4, 6, 8], x[:, 0])


def test_a_matrix_is_several_features():
    matrix = np.arange(24.0).reshape(4, 2, 3)
    for cells in (matrix, matrix.tolist()):
        x, y = Sample({"x": cells, "y": np.arange(4)})[0]
        np.testing.assert_array_equal(x, matrix.reshape(4, 6)[y])


def test_a_number_that_is_one_column_s_name_and_another_s_position_is_refused():
    frame = pd.DataFrame(np.eye(3), columns=[1, 2, 3])
    with pytest.raises(ValueError, match="could be a position"):
        Sample(frame, label=1)
    assert Sample(frame, label="1", features=frame.columns[1:].astype(str)).label == "1"


@BOTH_WAYS
def test_an_empty_cell_is_an_error_unless_it_is_dropped_or_filled(buffer):
    holed = FRAME.copy()
    holed.loc[[3, 4, 49], "half"] = [np.nan, np.nan, np.inf]
    with pytest.raises(ValueError, match="row 3, column 'half' has no value"):
        Sample(holed, buffer=buffer)[0]
    filled = holed.fillna(-1).replace(np.inf, -1)
    assert_same_stream(Sample(holed, missing=-1, buffer=buffer), Sample(filled))
    holed.loc[[0, 3], "kind"] = [None, "only in a dropped row"]
    with pytest.raises(ValueError, match="row 0, column 'kind' has no value"):
        Sample(holed, missing=0, buffer=buffer)[0]
    dropped = Sample(holed, missing="drop", buffer=buffer)
    assert_same_stream(dropped, Sample(FRAME.drop([0, 3, 4, 49])))


def test_an_empty_cell_of_a_csv_file_is_named_by_its_line():
    Path("t.csv").write_text("Title\n\na,b\n1,2\n\n,3\n")
    with pytest.raises(ValueError, match=r"t\.csv: line 6, column 'a' has no value"):
        Sample("t.csv")


def test_a_stray_word_matters_only_in_a_column_that_is_used():
    frame = pd.DataFrame({"a": [1, "two", 3], "b": [1, 2, 3], "y": [0, 1, 0]})
    frame.to_csv("t.csv", index=False)
    for table, place in [(frame, "row 1"), ("t.csv", "line 3")]:
        with pytest.raises(ValueError, match=f"{place}, column 'a'.* 'two'"):
            Sample(table)
        assert Sample(table, features=["b"]).rows == 3


@BOTH_WAYS
def test_a_transform_makes_the_records(buffer):
    def transform(frame):
        return {"size": frame[["row", "half"]] * 2, "word": frame.kind}, frame.odd

    x, y = next(iter(tfsynth.sample(FRAME, transform=transform, buffer=buffer, batch_size=50)))
    rows = row_numbers(Sample(FRAME))
    assert (x["size"].dtype, y.dtype) == (tf.float32, tf.bool)
    np.testing.assert_array_equal(x["size"], np.stack([2 * rows, rows], axis=1))
    assert [word.decode() for word in x["word"].numpy()] == FRAME.kind[rows].tolist()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"label": "hlaf"}, ValueError, "no column 'hlaf'. Did you mean 'half'"),
        ({"label": 4}, ValueError, "4 columns, so none at position 4"),
        ({"label": ["row", "half"]}, TypeError, "name or position"),
        ({"features": ["kind"], "label": "row"}, ValueError, "'kind' is text"),
        ({"features": ["kind"]}, ValueError, "both the label and a feature"),
        ({"features": {"row", "half"}}, TypeError, "no order"),
        ({"features": []}, ValueError, "features is empty"),
        ({"label": "half", "one_hot": True}, ValueError, "fractions"),
        ({"label": None, "one_hot": True}, ValueError, "needs a label"),
        ({"split": "validation"}, ValueError, "Pass the same holdout"),
        ({"holdout": 0.001}, ValueError, "sets aside 0 of 50"),
        ({"holdout": 20}, ValueError, "at most 1"),
        ({"missing": "skip"}, ValueError, "'raise', 'drop' or a number"),
        ({"buffer": "much"}, ValueError, "such as '256MB'"),
        ({"holdouts": 0.2}, TypeError, "Did you mean 'holdout'"),
        ({"transform": len, "label": "row"}, ValueError, "transform replaces"),
        ({"transform": "len"}, TypeError, "must be a function"),
        ({"transform": lambda frame: frame[frame.odd].half}, ValueError, "one row for each"),
    ],
)
def test_wrong_arguments_are_refused_at_the_call(options, error, message):
    with pytest.raises(error, match=message):
        Sample(FRAME, **options)


def test_a_transform_whose_width_depends_on_the_rows_is_refused():
    table = {"kind": ["a"] * 100 + ["b"]}
    with pytest.raises(ValueError, match="fix its types and categories"):
        Sample(table, transform=lambda frame: pd.get_dummies(frame.kind))


@BOTH_WAYS
def test_keras_fits_it_and_a_sink_writes_it(buffer):
    source = Sample(FRAME, buffer=buffer, batch_size=8)
    tfsynth.write_tfrecord(source, "t.tfrecord", shards=3)
    written = joined(tfsynth.read("t.tfrecord").as_numpy_iterator())
    np.testing.assert_array_equal(written[0], source.records(0, 50)[0])
    model = keras.Sequential([keras.Input([3]), keras.layers.Dense(3, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy")
    assert np.isfinite(model.fit(source, epochs=2, verbose=0).history["loss"]).all()
    assert source.epoch == 2


def test_the_reference_job_on_mtcars(outside_data):
    path = outside_data / "tables" / "mtcars.csv"
    with pytest.warns(UserWarning, match="manufacturer"):
        cars = Sample(path, label="am", one_hot=True, replacement=True, batch_size=5)
    assert len(cars.feature_names) == 10
    every_row = cars.replace(replacement=False)
    result = tfsynth.train_softmax(cars, validation=every_row, steps=200, learning_rate=0.5)
    assert result.accuracy >= 31 / 32 and result.majority == 19 / 32
    with pytest.raises(ValueError, match="Did you mean 'qsec'"):
        Sample(path, label="qesc")


@pytest.mark.parametrize("load", [datasets.load_iris, datasets.load_wine])
def test_the_weights_agree_with_scikit_learn(load):
    frame = load(as_frame=True).frame
    kernel, _ = tfsynth.train_softmax(Sample(frame), l2=1 / len(frame)).model.get_weights()
    scaler = preprocessing.StandardScaler()
    peer = linear_model.LogisticRegression(C=1, tol=1e-10, max_iter=1000)
    peer.fit(scaler.fit_transform(frame.iloc[:, :-1]), frame.target)
    np.testing.assert_allclose(kernel * scaler.scale_[:, None], peer.coef_.T, atol=2e-3)


@pytest.mark.parametrize("buffer", ["1MB", 1])
def test_a_transform_may_give_big_endian_integers(buffer):
    def transform(frame):
        return frame.a.to_numpy().astype(">i4"), frame.a

    x, y = next(iter(tfsynth.sample({"a": [1, 2, 300]}, transform=transform, buffer=buffer)))
    assert x.numpy().tolist() == y.numpy().tolist() and sorted(x.numpy()) == [1, 2, 300]


@BOTH_WAYS
def test_running_functions_eagerly_changes_no_record(buffer):
    expected = Sample(FRAME, holdout=0.2).records(0, 40)
    tf.config.run_functions_eagerly(True)
    try:
        found = joined(Sample(FRAME, holdout=0.2, buffer=buffer).dataset().as_numpy_iterator())
    finally:
        tf.config.run_functions_eagerly(False)
    np.testing.assert_array_equal(found[0], expected[0])


def test_without_shuffling_the_rows_come_in_the_order_of_the_table():
    for buffer in ("1MB", 1):
        source = Sample({"row": np.arange(5)}, label=None, shuffle=False, size=7, buffer=buffer)
        assert source.replace(epoch=3)[0][:, 0].tolist() == [0, 1, 2, 3, 4, 0, 1]
    with pytest.raises(ValueError, match="needs shuffle=True"):
        source.replace(replacement=True)


def test_a_transform_sees_integers_beside_a_null_exactly():
    table = pa.table({"id": [2**60 + 1, None], "count": [3, None]})

    def transform(frame):
        return frame.id.fillna(-1), frame[["id"]].fillna(0), frame[["count"]]

    ids, matrix, counts = Sample(table, transform=transform, shuffle=False)[0]
    assert ids.tolist() == [2**60 + 1, -1] and matrix.tolist() == [[2**60 + 1], [0]]
    np.testing.assert_array_equal(counts, np.float32([[3], [np.nan]]))
    with pytest.raises(ValueError, match="rounds its integers"):
        Sample(table, transform=lambda frame: frame.id)


def test_a_transform_that_mixes_rows_is_refused():
    with pytest.raises(ValueError, match="another result when it comes with other rows"):
        Sample({"x": np.arange(9.0)}, transform=lambda frame: frame - frame.mean())
