import math

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from scipy.special import softmax
from sklearn import datasets, metrics
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import tfsynth
from tfsynth import train_softmax
from tfsynth.softmax import run, solvers


def blobs(count=300, features=4, classes=3, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=count)
    return (rng.normal(size=(count, features)) + y[:, None]).astype("float32"), y


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("one_hot", [False, True])
def test_with_a_learning_rate_it_is_plain_sgd(standardize, one_hot):
    x, y = blobs()
    targets = np.eye(3)[y]
    data = tf.data.Dataset.from_tensor_slices((x, targets if one_hot else y)).batch(7)
    result = train_softmax(data, epochs=2, learning_rate=0.3, l2=0.01, standardize=standardize)

    mean, scale = (x.mean(0), x.std(0)) if standardize else (np.zeros(4), np.ones(4))
    kernel, bias = np.zeros((4, 3)), np.zeros(3)
    for start in [*range(0, 300, 7)] * 2:
        batch = (x[start : start + 7] - mean) / scale
        error = softmax(batch @ kernel + bias, axis=1) - targets[start : start + 7]
        kernel -= 0.3 * (batch.T @ error / len(batch) + 0.01 * kernel)
        bias -= 0.3 * error.mean(0)
    got_kernel, got_bias = result.model.get_weights()
    np.testing.assert_allclose(got_kernel, kernel / scale[:, None], atol=1e-5)
    np.testing.assert_allclose(got_bias, bias - mean / scale @ kernel, atol=1e-5)
    assert result.history["step"] == list(range(1, 87))
    assert result.history["loss"][0] == pytest.approx(math.log(3))


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("load", [datasets.load_iris, datasets.load_wine])
def test_without_one_it_finds_the_optimum_of_scikit_learn(load, standardize):
    x, y = load(return_X_y=True)
    weights = np.linspace(0.5, 2, len(y))
    scale = x.std(0) if standardize else 1
    peer = LogisticRegression(C=100 / weights.sum(), solver="newton-cg", tol=1e-10, max_iter=1000)
    peer.fit(x / scale, y, sample_weight=weights)
    model = train_softmax((x, y, weights), l2=0.01, standardize=standardize).model
    np.testing.assert_allclose(model.get_weights()[0].T * scale, peer.coef_, atol=1e-3)
    np.testing.assert_allclose(model(x), peer.predict_proba(x / scale), atol=1e-3)


@pytest.mark.parametrize(
    ("dimension", "classes", "separation", "points"), [(16, 3, 0.5, 1), (64, 10, 0.25, 2)]
)
def test_one_untuned_epoch_comes_near_the_bayes_accuracy(dimension, classes, separation, points):
    source = tfsynth.Gaussian(dimension, classes, separation=separation)
    result = train_softmax(source, validation=source.replace(split="test", batch_size=1000))
    assert result.accuracy == pytest.approx(source.baseline.best, abs=points / 100)
    assert source.epoch == 0


@pytest.mark.parametrize("learning_rate", [None, 0.1])
@pytest.mark.parametrize("factor", [1e-12, 1 / 300, 1e9])
def test_the_scale_of_sample_weights_changes_nothing(factor, learning_rate):
    x, y = blobs()
    weights = np.linspace(0, 2, len(y))
    plain, scaled = (
        train_softmax((x, y, w), learning_rate=learning_rate) for w in (weights, weights * factor)
    )
    np.testing.assert_allclose(scaled.model(x), plain.model(x), atol=1e-4)
    assert scaled.loss == pytest.approx(plain.loss, abs=1e-5)
    expected = metrics.log_loss(y, plain.model(x).numpy(), sample_weight=weights)
    assert plain.loss == pytest.approx(expected, abs=1e-5)


def wide(return_X_y):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=240)
    return rng.normal(size=(240, 300)) + 0.3 * y[:, None], y


@pytest.mark.parametrize(
    "load", [datasets.load_iris, datasets.load_breast_cancer, datasets.load_digits, wide]
)
def test_the_default_penalty_is_that_of_scikit_learn_for_any_number_of_epochs(load):
    x, y = load(return_X_y=True)
    scaled = StandardScaler().fit(x[::2]).transform(x)
    peer = LogisticRegression(tol=1e-8, max_iter=1000).fit(scaled[::2], y[::2])
    expected = metrics.log_loss(y[1::2], peer.predict_proba(scaled[1::2]))
    for epochs in (1, 3):
        result = train_softmax((x[::2], y[::2]), validation=(x[1::2], y[1::2]), epochs=epochs)
        assert result.loss == pytest.approx(expected, rel=0.01)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_stream_too_long_for_memory_gets_the_exact_fit_in_any_order(monkeypatch):
    monkeypatch.setattr(run, "MEMORY_VALUES", 10_000)
    rng = np.random.default_rng(0)
    y = np.sort(rng.integers(50, size=4000))
    x = rng.normal(size=(4000, 40)) + rng.normal(size=(50, 40))[y] * 0.5
    x[2000:, 0] *= 1e5
    scaled = StandardScaler().fit_transform(x)
    peer = LogisticRegression(tol=1e-8, max_iter=1000).fit(scaled, y)
    model = train_softmax((x, y)).model
    np.testing.assert_allclose(model(x), peer.predict_proba(scaled), atol=0.01)


def test_several_runs_give_as_good_a_model_though_a_spread_grows(monkeypatch):
    data, held_out = blobs(30_000, 8), blobs(10_000, 8, seed=1)
    noise = np.random.default_rng(2).normal(size=30_000)
    data[0][:, 0] = noise * np.where(np.arange(30_000) < 10_000, 1, 1e4)
    held_out[0][:, 0] = noise[:10_000] * 1e4
    whole = train_softmax(data, validation=held_out)
    monkeypatch.setattr(run, "RUN_VALUES", 40_000)
    assert train_softmax(data, validation=held_out).loss == pytest.approx(whole.loss, abs=2e-3)
    with pytest.raises(ValueError, match="spread grows"):
        train_softmax(data, learning_rate=0.01)


def test_runs_too_short_for_so_many_features_get_a_warning(monkeypatch):
    monkeypatch.setattr(run, "RUN_VALUES", 100_000)
    with pytest.warns(UserWarning, match="few for 200 features"):
        train_softmax(blobs(3000, 200))


@pytest.mark.parametrize("fresh", [False, True])
def test_a_source_gives_the_epochs_of_its_dataset(fresh):
    source = tfsynth.Gaussian(3, size=100, epoch=4, fresh=fresh)
    ours, its = (train_softmax(d, epochs=3, learning_rate=0.1) for d in (source, source.dataset()))
    assert (ours.history, ours.loss, source.epoch) == (its.history, its.loss, 4)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("learning_rate", [None, 0.01])
@pytest.mark.parametrize("classes", [2, 200])
def test_sorted_classes_are_refused_where_order_matters(monkeypatch, classes, learning_rate):
    monkeypatch.setattr(run, "RUN_VALUES", 4000)
    monkeypatch.setattr(solvers, "_MOST_STEPS", 3)
    x, y = blobs(2000, 2, classes)
    train_softmax((x, y), classes=classes, learning_rate=learning_rate)
    with pytest.raises(ValueError, match="Shuffle"):
        train_softmax((x[y.argsort()], np.sort(y)), classes=classes, learning_rate=learning_rate)


def shares_total(x):
    shares = abs(x) / abs(x).sum(axis=1, keepdims=True)
    return np.column_stack([x, shares.sum(axis=1)])


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "change",
    [shares_total, lambda x: shares_total(np.float32(x)), lambda x: x * 3600 + 1.7e9],
    ids=["constant in float64", "constant in float32", "unix times"],
)
def test_awkward_columns_give_a_sound_model_when_saved_and_in_onnx(change):
    x, y = blobs(2000)
    awkward = change(x.astype(float))
    result = train_softmax((awkward, y))
    assert result.accuracy == pytest.approx(train_softmax((x, y)).accuracy, abs=0.01)
    result.model.save("model.keras")
    probabilities = keras.models.load_model("model.keras")(awkward).numpy()
    assert result.accuracy == (probabilities.argmax(1) == y).mean()
    assert result.loss == pytest.approx(metrics.log_loss(y, probabilities), abs=1e-4)
    session = onnxruntime.InferenceSession(tfsynth.onnx.export(result.model).SerializeToString())
    (answers,) = session.run(None, {session.get_inputs()[0].name: np.float32(awkward)})
    np.testing.assert_allclose(answers, probabilities, atol=1e-4)


def test_a_column_that_float32_cannot_hold_is_refused():
    x, y = blobs(2000)
    x = x * [1, 60, 1, 1] + [0, 1.7e9, 0, 0]
    with pytest.raises(ValueError, match="column 1 varies too little around 17000"):
        train_softmax((x, y))


def test_scores_are_those_of_the_returned_model():
    x, y = blobs(seed=1)
    result = train_softmax(blobs(), validation=(x, y))
    probabilities = result.model(x).numpy()
    predicted = probabilities.argmax(1)
    assert result.evaluated_on == "validation"
    assert result.accuracy == metrics.accuracy_score(y, predicted)
    assert result.loss == pytest.approx(metrics.log_loss(y, probabilities), abs=1e-5)
    assert result.majority == np.bincount(y).max() / len(y)
    np.testing.assert_array_equal(result.confusion, metrics.confusion_matrix(y, predicted))


def test_features_of_any_scale_need_no_tuning():
    x, y = blobs()
    awkward = np.column_stack([x * [1e-6, 1, 1e3, 1e9] + [0, 2000, 0, 0], np.full(300, 0.1)])
    assert train_softmax((awkward, y)).loss == pytest.approx(train_softmax((x, y)).loss, abs=1e-3)


@pytest.mark.filterwarnings("ignore:When providing")
def test_a_model_of_dict_features_takes_the_dict_saves_and_exports():
    x, y = blobs(features=6)
    fields = {"z/values": x[:, :4].reshape(-1, 2, 2), "a b": x[:, 4], "flag": x[:, 5:] > 1}
    result = train_softmax((fields, y))
    result.model.save("model.keras")
    predicted = keras.models.load_model("model.keras").predict(fields, verbose=0).argmax(1)
    assert (predicted == y).mean() == result.accuracy > 0.8
    session = onnxruntime.InferenceSession(tfsynth.onnx.export(result.model).SerializeToString())
    (answers,) = session.run(None, {key: np.float32(field) for key, field in fields.items()})
    np.testing.assert_array_equal(answers.argmax(1), predicted)


class Batches(keras.utils.Sequence):
    def __len__(self):
        return 10

    def __getitem__(self, index):
        return tuple(part[30 * index : 30 * index + 30] for part in blobs())


def test_every_kind_of_stream_gives_the_same_model():
    x, y = blobs()
    listed = [Batches()[index] for index in range(10)]
    expected = train_softmax((x, y)).loss
    for data in [Batches(), listed, (x.tolist(), y[:, None].astype("float32"))]:
        assert train_softmax(data).loss == pytest.approx(expected)
    assert train_softmax(iter(listed), validation=listed).loss == pytest.approx(expected)


def test_steps_run_over_the_end_of_a_pass_and_the_history_stays_short():
    result = train_softmax(blobs(), steps=1201, epochs=2, learning_rate=0.1)
    assert result.history["step"][-1] == 2402
    assert 500 <= len(result.history["loss"]) == len(result.history["step"]) <= 1000
    assert result.history["loss"][-2] == pytest.approx(result.loss, abs=0.15)
    assert (result.evaluated_on, result.confusion.sum()) == ("training", 300)


def test_endless_data_is_scored_on_as_many_further_steps():
    endless = tf.data.Dataset.from_tensor_slices(blobs()).repeat().batch(10)
    for data in [endless, endless.filter(lambda x, y: True), iter(endless)]:
        assert train_softmax(data, steps=12).confusion.sum() == 120


def test_class_names_are_shown_as_text():
    data = Batches()
    data.class_names = ["<b>", "two", "three"]
    result = train_softmax(data)
    assert "&lt;b&gt;" in result._repr_html_()
    assert str(result).splitlines()[-1].split() == ["three", *map(str, result.confusion[2])]


X, Y = blobs(40)
SINGLES = tf.data.Dataset.from_tensor_slices((X, Y))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ((X, Y), {"classes": 2}, "label 2, outside the classes 0 to 1. Pass classes=3"),
        ((X, Y), {"validation": (X, Y + 1)}, "validation has the label 3"),
        ((X, Y), {"validation": (X[:, :2], Y)}, "same features"),
        ((X, np.eye(3)[Y]), {"classes": 4}, "width 3"),
        ((X, Y - 1), {}, "label -1"),
        ((X, Y + 0.5), {}, "whole numbers"),
        ((X, Y * 10**9), {}, "at most 32,768 classes"),
        ((X, X), {}, "one-hot"),
        ((X, Y.astype(str)), {}, "label is not a real number"),
        ((X, Y[:5]), {}, "equally long"),
        ((X, Y, -Y), {}, "not negative"),
        ((X, Y, 0 * Y), {}, "weights of 0"),
        ((X * np.float64(1e40), Y), {}, "not a finite float32"),
        ((X * [1, np.nan, 1, 1], Y), {}, "nan in feature column 1"),
        ((X * 1e30, Y), {"learning_rate": 1e300, "standardize": False}, "not finite at step 2"),
        ((X, Y), {"learning_rate": 0}, "learning_rate must be above 0"),
        (SINGLES, {}, r"dataset.batch\(32\)"),
        (SINGLES.batch(4).repeat(), {}, "endless; pass steps="),
        (SINGLES.batch(4).take(0), {"steps": 3}, "no batches"),
        (iter([(X, Y)]), {}, "only once"),
        ([{"x": X, "y": Y}], {}, "label="),
        ([({"ids": tf.ragged.constant([[1], []])}, [0, 1])], {}, "'ids' is ragged"),
        ("train.tfrecord", {}, r"tfsynth.read\(path\)"),
    ],
)
def test_bad_input_is_named(data, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        train_softmax(data, **options)
