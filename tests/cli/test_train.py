import contextlib
import errno
import json
import sqlite3
from pathlib import Path

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from sklearn import compose, datasets, impute, linear_model, pipeline, preprocessing

import tfsynth
from tests.tables.streams import passengers


@pytest.fixture
def iris():
    data = datasets.load_iris(as_frame=True)
    frame = data.data.set_axis(["a", "b", "c", "d"], axis=1)
    frame = frame.assign(note="seen", kind=data.target_names[data.target])
    frame.to_csv("iris.csv", index=False)
    return frame


@pytest.fixture
def train(cli):
    def run(*arguments):
        status, out, err = cli("train", *arguments, "--json")
        assert status == 0, err
        return json.loads(out)

    return run


def test_it_prints_the_scores_and_saves_models_that_take_raw_features(cli, iris):
    status, out, _ = cli("train", "iris.csv", "--save", "out/m.keras", "--onnx", "out/m.onnx")
    assert status == 0
    assert all(text in out for text in ("note (text)", "accuracy", "33.33%", "virginica"))
    x = iris.iloc[:, :4].to_numpy("float32")
    chances = keras.saving.load_model("out/m.keras")(x).numpy()
    assert (np.unique(iris.kind)[chances.argmax(axis=1)] == iris.kind).mean() > 0.97
    session = onnxruntime.InferenceSession("out/m.onnx")
    (exported,) = session.run(None, {session.get_inputs()[0].name: x})
    np.testing.assert_allclose(exported, chances, atol=1e-4)


@pytest.mark.parametrize("old", ["m.keras", "m.onnx", "m.encoder.json"])
def test_an_old_file_is_replaced_only_on_request(cli, iris, old):
    Path(old).write_bytes(b"old")
    status, out, err = cli("train", "iris.csv", "--save", "m.keras", "--onnx", "m.onnx")
    assert (status, out) == (1, "") and f"{old} exists. Pass --overwrite" in err
    assert [path.read_bytes() for path in Path().glob("m.*")] == [b"old"]


def test_a_failed_save_leaves_the_old_model(cli, iris, monkeypatch):
    def full_disk(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("m.keras").write_bytes(b"old")
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", full_disk)
        assert cli("train", "iris.csv", "--save", "m.keras", "--overwrite")[0] == 1
    assert Path("m.keras").read_bytes() == b"old"
    assert cli("train", "iris.csv", "--save", "m.keras", "--overwrite")[0] == 0
    assert keras.saving.load_model("m.keras").output_shape == (None, 3)


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_holdout_of_record_files_is_not_trained_on(train, compression):
    # Each record has a feature of its own, so only those that were trained on can be known.
    labels = np.random.default_rng(0).integers(4, size=200)
    fields = {"own": np.eye(200, dtype="float32"), "leak": labels, "y": labels}
    path = tfsynth.write(fields, "t.tfrecord", compression=compression).paths[0]
    options = [path, "--label", "y", "--features", "own"]
    result = train(*options, "--holdout", 0.25)
    assert (result["records"], result["evaluated_on"]) == (50, "validation")
    assert result["accuracy"] < 0.5 < 0.99 < train(*options)["accuracy"]


def test_a_holdout_is_scored_alike_from_csv_and_sql(train, iris):
    options = ["--label", "kind", "--features", "c,d", "--holdout", 0.2]
    result = train("iris.csv", *options)
    assert (result["records"], result["evaluated_on"]) == (30, "validation")
    assert result["features"] == ["c", "d"] and result["accuracy"] > 0.85
    assert np.trace(result["confusion"]) / 30 == pytest.approx(result["accuracy"])
    with contextlib.closing(sqlite3.connect("iris.db")) as connection:
        iris.to_sql("flowers", connection, index=False)
    assert train("iris.db", "--sql", "flowers", *options) == result


def test_draws_with_replacement_are_scored_on_each_row_once(train, iris):
    result = train("iris.csv", "--replacement", "--steps", 50, "--learning-rate", 0.5)
    assert np.sum(result["confusion"], axis=1).tolist() == [50, 50, 50]
    assert result["evaluated_on"] == "training"


def test_another_table_validates_if_training_has_its_classes(cli, train, iris):
    iris[::10].iloc[:, ::-1].to_parquet("some.parquet")
    assert train("iris.csv", "--validation", "some.parquet")["accuracy"] > 0.9
    iris[60:].to_parquet("two.parquet")
    result = train("iris.csv", "--validation", "two.parquet")
    assert np.sum(result["confusion"], axis=1).tolist() == [0, 40, 50]
    status, _, err = cli("train", "two.parquet", "--validation", "iris.csv")
    assert status == 1 and "line 2 has the class 'setosa'" in err and "--holdout" in err


def test_a_typical_public_table_trains_as_in_scikit_learn(cli, train):
    frame, other = passengers(900), passengers(300, seed=1)
    other.loc[0, "port"] = "only here"
    frame.to_csv("t.csv", index=False)
    other.to_csv("v.csv", index=False)
    status, _, err = cli("train", "t.csv", "--label", "fate")
    assert status == 1 and "column 'ticket'" in err and "--categorical" in err
    options = ["--label", "fate", "--categorical", "--missing", "mean", "--validation", "v.csv"]
    result = train("t.csv", *options, "--save", "m.keras")
    assert list(result["left_out"]) == ["PassengerId", "name", "ticket"]
    steps = compose.make_column_transformer(
        (impute.SimpleImputer(), ["age"]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["sex", "port"]),
    )
    peer = pipeline.make_pipeline(
        steps, preprocessing.StandardScaler(), linear_model.LogisticRegression()
    ).fit(frame, frame.fate)
    assert result["accuracy"] == pytest.approx(peer.score(other, other.fate), abs=0.011)
    encoder = tfsynth.TableEncoder.load("m.encoder.json")
    chances = keras.saving.load_model("m.keras")(encoder.encode(other.drop(columns="fate")))
    guesses = np.array(encoder.class_names)[np.argmax(chances, axis=1)]
    assert (guesses == other.fate).mean() == pytest.approx(result["accuracy"])


def test_warnings_and_errors_about_text_name_flags(cli, iris):
    assert "Pass --categorical to one-hot encode" in cli("train", "iris.csv")[2]
    iris[["note", "kind"]].to_csv("text.csv", index=False)
    assert "Pass --categorical to encode text" in cli("train", "text.csv")[2]
    assert "--categorical-columns 'note'" in cli("train", "iris.csv", "--features", "note")[2]


@pytest.mark.parametrize("manifest", [True, False])
def test_record_files_may_have_text_and_gaps(train, manifest):
    colours = np.array(["red", "green", "blue", "grey"])[np.arange(200) % 4]
    sizes = tf.ragged.constant([[1.0], [], [2.0], [3.0], []] * 40)
    fields = {"colour": colours, "size": sizes, "ok": np.where(colours < "gs", "yes", "no")}
    tfsynth.write(fields, "t.tfrecord", manifest=manifest)
    result = train("t.tfrecord", "--label", "ok", "--missing", "mean", "--validation", "t.tfrecord")
    assert (result["accuracy"], result["class_names"]) == (1.0, ["no", "yes"])
    assert result["features"][0] == "colour=blue" and result["features"][-1] == "size"


def test_an_unclear_file_names_the_flag_that_settles_it(cli, train):
    Path("t.txt").write_text("x;y\n1,234;4\n2,345;4\n?;6\n7,123;6\n")
    status, _, err = cli("train", "t.txt", "--missing-values", "?")
    assert status == 1 and "Pass --decimal ',' or --thousands ','." in err
    assert "--missing-values '?'" in cli("train", "t.txt", "--decimal", ",")[2]
    settled = ["t.txt", "--decimal", ",", "--missing-values", "?"]
    assert "line 4, column 'x' has no value. Pass --missing 'drop'" in cli("train", *settled)[2]
    assert train(*settled, "--missing", "drop")["class_names"] == [4, 6]


def test_record_files_are_trained_on(cli, train):
    source = tfsynth.Gaussian(4, 3, separation=2, size=600)
    tfsynth.write_tfrecord(source, "train.tfrecord", shards=2)
    tfsynth.write_recordio(source.replace(split="test", size=300), "test.rec")
    result = train("train.tfrecord", "--validation", "test.rec")
    assert result["records"] == 300
    assert result["accuracy"] == pytest.approx(source.baseline.best, abs=0.04)
    x, y = source.records(0, 600)
    tfsynth.write_tfrecord({"x": x, "id": np.arange(600), "c": y}, "bare.tfrecord", manifest=False)
    status, _, err = cli("train", "bare.tfrecord")
    assert status == 2 and "--label" in err
    result = train("bare.tfrecord", "--label", "c", "--features", "x")
    assert result["features"] == ["x"] and result["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("arguments", "expected", "message"),
    [
        (["iris.csv", "--label", "knid"], 1, "Did you mean 'kind'?"),
        (["iris.csv", "--label", "a"], 1, "fractions"),
        (["iris.csv", "--label", "note"], 1, "1 different value"),
        (["iirs.csv"], 1, "Did you mean 'iris.csv'?"),
        (["iris.csv", "--save", "m.h5"], 2, "must end in .keras"),
        (["iris.csv", "--missing", "skip"], 2, "raise, drop or a number"),
        (["iris.csv", "--key", "a"], 2, "--key goes with --sql"),
        (["iris.csv", "--delimiter", "ab"], 2, "one ASCII character"),
        (["a.tfrecord", "--replacement"], 2, "only for tables"),
    ],
)
def test_mistakes_are_messages(cli, iris, arguments, expected, message):
    status, out, err = cli("train", *arguments)
    assert (status, out) == (expected, "") and message in err
