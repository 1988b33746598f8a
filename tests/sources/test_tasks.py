"""Each baseline, from three sides: an oracle, the trivial predictor, and a small model."""

import math
import tracemalloc

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from scipy import stats
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import NearestCentroid

import tfsynth
from tfsynth import Adding, Copying, Images, Recall, Regression, Tokens

CROSS_ENTROPY = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def trained(source, model, loss=CROSS_ENTROPY, steps=300, rate=0.02):
    """The source's metric on its test split, after some steps of Adam."""
    model.compile(keras.optimizers.Adam(rate), loss, weighted_metrics=["accuracy"])
    data = source.records(0, 64 * steps)
    model.fit(*data[:2], sample_weight=(*data, None)[2], batch_size=64, verbose=0)
    scores = model.test_on_batch(*source.replace(split="test").records(0, 2000), return_dict=True)
    return scores["accuracy" if source.baseline.metric == "accuracy" else "loss"]


def is_uniform(values, low, high):
    counts = np.bincount(np.ravel(values) - low, minlength=high - low)
    return len(counts) == high - low and stats.chisquare(counts).pvalue > 1e-4


@pytest.fixture(autouse=True)
def _seed_keras():
    keras.utils.set_random_seed(0)
    yield
    tf.random.set_seed(None)


def test_regression_baselines():
    source = Regression(12, 3, noise=0.3)
    x, y = source.replace(split="test", seed=5).records(0, 40_000)
    assert stats.kstest(x.ravel(), "norm").pvalue > 1e-4
    assert np.mean(y**2) == pytest.approx(source.baseline.chance, rel=0.02)
    assert np.mean((x @ source.weights - y) ** 2) == pytest.approx(source.baseline.best, rel=0.02)
    fitted = LinearRegression().fit(*source.records(0, 10_000))
    np.testing.assert_allclose(fitted.coef_.T, source.weights, atol=0.015)
    assert np.mean((fitted.predict(x) - y) ** 2) == pytest.approx(source.baseline.best, rel=0.02)


@pytest.mark.parametrize("shape", [(77, 1), (301, 5)])
def test_regression_targets_are_bit_equal_wherever_they_stand_in_a_block(shape):
    source = Regression(*shape)
    np.testing.assert_array_equal(source.records(0, 3000)[1][13:], source.records(13, 3000)[1])


@pytest.mark.filterwarnings("ignore:self.within_class_std_dev_")
def test_images_baselines():
    source = Images((16, 16, 3))
    x, y = source.records(0, 2000)
    test_x, test_y = source.replace(split="test", seed=5).records(0, 2000)
    assert is_uniform(test_y, 0, 10) and source.baseline.chance == 0.1
    oracle = NearestCentroid().fit(x.reshape(2000, -1) / 255, y)
    assert oracle.score(test_x.reshape(2000, -1) / 255, test_y) == source.baseline.best == 1
    features = [layers.Rescaling(1 / 128, -1), layers.Conv2D(16, 3, 2, activation="relu")]
    model = keras.Sequential([*features, layers.GlobalAveragePooling2D(), layers.Dense(10)])
    assert trained(source, model, steps=150) > 0.9


def test_images_claim_no_best_score_where_classes_overlap():
    assert Images((2, 2)).baseline.best is None
    assert Images(noise=3).baseline.best is None
    assert Images((8, 8), 5000).baseline.best is None


def test_an_image_is_a_smooth_pattern_plus_independent_noise_of_the_stated_size():
    source = Images((30, 21), noise=0.05)
    clean, y = source.replace(noise=0).records(0, 500)
    assert len(np.unique(clean, axis=0)) == 10 and (clean[y == 3] == clean[y == 3][0]).all()
    assert all(abs(np.diff(clean.astype(int), axis=a)).mean() < clean.std() / 2 for a in (1, 2))
    noise = (source.records(0, 500)[0] - clean.astype(float)) / 255
    assert (noise.mean(), noise.std()) == pytest.approx((0, 0.05), abs=5e-4)
    assert abs(np.corrcoef(noise.reshape(500, -1).T) - np.eye(630)).max() < 0.27


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_float_images_are_the_same_pictures_from_0_to_1(dtype):
    floats, whole = (Images((5, 7, 2), dtype=kind)[0][0] for kind in (dtype, "uint8"))
    assert floats.dtype == dtype and (floats.min(), floats.max()) == (0, 1)
    np.testing.assert_array_equal(np.round(floats.astype(float) * 255), whole)


def test_images_written_as_jpeg_pass_an_imagenet_parser():
    source = Images((40, 48, 3), 1000, noise=0, size=6)
    names = ("image/encoded", "image/class/label")
    tfsynth.write(source, "train.tfrecord", names=names, encoding={"x": "jpeg"})
    spec = dict(zip(names, [tf.io.FixedLenFeature([], kind) for kind in (tf.string, tf.int64)]))
    parsed = tf.io.parse_example(list(tf.data.TFRecordDataset("train.tfrecord")), spec)
    x, y = source[0]
    np.testing.assert_array_equal(parsed["image/class/label"], y)
    decoded = np.array([tf.io.decode_jpeg(image) for image in parsed["image/encoded"]], float)
    assert abs(decoded - x).mean() < x.std() / 4


def test_tokens_baselines():
    source = Tokens(30, 20, branching=3)
    ids, following = source.records(0, 5000)
    np.testing.assert_array_equal(ids[:, 1:], following[:, :-1])
    assert all(is_uniform(following[:, step], 0, 30) for step in (0, 7, 19))
    assert source.baseline.chance == pytest.approx(math.log(30))

    counts = np.zeros((30, 30))
    np.add.at(counts, (ids, following), 1)
    seen = np.nonzero(counts)[1].reshape(30, 3)
    np.testing.assert_array_equal(seen, np.sort(source.successors(np.arange(30))))
    bigrams = counts / counts.sum(axis=1, keepdims=True)
    loss = -np.log(bigrams[source.replace(split="test", seed=5).records(0, 5000)]).mean()
    assert loss == pytest.approx(source.baseline.best, abs=0.002)
    model = keras.Sequential([layers.Embedding(30, 30)])
    assert 0 < trained(source, model, rate=0.1) - source.baseline.best < 0.05


def test_tokens_need_no_table_of_all_successors():
    tracemalloc.start()
    source = Tokens(200_000, 4, branching=200_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * 200_000 and source[0][0].max() < 200_000


def test_adding_baselines():
    source = Adding(7)
    x, y = source.records(0, 50_000)
    rows, steps = np.nonzero(x[..., 1])
    assert (np.bincount(rows) == 2).all() and set(np.unique(x[..., 1])) == {0, 1}
    assert is_uniform(steps[::2], 0, 3) and is_uniform(steps[1::2], 3, 7)
    assert stats.kstest(x[..., 0].ravel(), "uniform").pvalue > 1e-4
    oracle = x[rows, steps, 0].reshape(-1, 2).sum(axis=1, keepdims=True)
    assert np.mean((oracle - y) ** 2) == source.baseline.best
    without_flags = LinearRegression().fit(x[..., 0], y).predict(x[..., 0])
    assert np.mean((without_flags - y) ** 2) == pytest.approx(source.baseline.chance, rel=0.02)
    model = keras.Sequential([layers.GRU(8), layers.Dense(1)])
    assert trained(source, model, "mse") < source.baseline.chance / 5


def test_copying_baselines():
    source = Copying(30)
    x, y = source.records(0, 3000)
    assert is_uniform(x[:, :10], 1, 9) and (x[:, 10:] == [0] * 29 + [9] + [0] * 10).all()
    oracle = np.hstack([np.zeros((3000, 40), int), x[:, :10]])
    assert (oracle == y).all() and source.baseline.best == 0
    without_memory = np.mean([stats.entropy(np.bincount(step)) for step in y.T])
    assert without_memory == pytest.approx(source.baseline.chance, rel=0.002)
    assert source.baseline.chance == pytest.approx(10 * math.log(8) / 50)

    short = Copying(2, symbols=2, alphabet=3)
    model = keras.Sequential([layers.Embedding(5, 8), layers.GRU(24, return_sequences=True)])
    model.add(layers.Dense(5))
    assert trained(short, model) < short.baseline.chance / 2


@pytest.mark.parametrize(("vocab_size", "length", "pairs"), [(21, 20, 4), (10, 12, 4), (4, 3, 1)])
def test_recall_asks_for_each_key_once(vocab_size, length, pairs):
    x, y, weight = Recall(vocab_size, length, pairs).records(0, 500)
    for ids, answers, asked in zip(x, y, weight == 1):
        shown = dict(ids[: 2 * pairs].reshape(pairs, 2))
        assert len(shown) == pairs and sorted(ids[asked]) == sorted(shown)
        assert 0 < min(shown) <= max(shown) < vocab_size // 2 <= min(shown.values())
        assert [shown[key] for key in ids[asked]] == list(answers[asked])
        assert np.count_nonzero(ids) == 3 * pairs and not answers[~asked].any()
    assert weight.sum() == 500 * pairs and not weight[:, : 2 * pairs].any()


@pytest.mark.parametrize(("vocab_size", "pairs"), [(16, 3), (4, 1), (202, 100), (2**31 - 1, 40)])
def test_recall_by_chance_is_the_score_of_the_most_frequent_value(vocab_size, pairs):
    values = np.random.default_rng(0).integers(-(-vocab_size // 2), size=(5000, pairs))
    expected = stats.mode(values, axis=1).count.mean() / pairs
    assert Recall(vocab_size, 3 * pairs, pairs).baseline.chance == pytest.approx(expected, rel=0.02)


def test_recall_baselines():
    source = Recall(13, 9, 2)
    x, y, weight = source.records(0, 10_000)
    assert is_uniform(x[:, 2], 1, 6) and is_uniform(y[weight == 1], 6, 13)
    assert is_uniform(np.nonzero(x[:, 4:] == x[:, :1])[1], 0, 5)
    assert source.baseline.chance == pytest.approx(1 / 2 + 1 / 14)

    ids = keras.Input([9], dtype="int32")
    own = layers.Embedding(13, 16)(ids)
    paired = layers.Conv1D(32, 2, padding="causal")(own)
    model = keras.Model(ids, layers.Dense(13)(layers.MultiHeadAttention(1, 16)(own, paired)))
    assert trained(source, model) > 0.9 * source.baseline.best


@pytest.mark.parametrize(
    "hidden",
    [
        lambda **seeds: Regression(5, **seeds).weights,
        lambda **seeds: Tokens(50, **seeds).successors(np.arange(50)),
        lambda **seeds: Images((8, 8), 1, noise=0, **seeds)[0][0],
    ],
)
def test_only_task_seed_changes_the_task(hidden):
    assert (hidden() == hidden(seed=1, split="test", epoch=2)).all()
    assert (hidden() != hidden(task_seed=1)).mean() > 0.8


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tfsynth.regression(4, noise=-1), "noise must be at least 0"),
        (lambda: tfsynth.regression(10**6, 10**6), r"dimension \* targets must be at most"),
        (lambda: tfsynth.images(32), r"shape must be \(height, width, channels\)"),
        (lambda: tfsynth.images((32, None, 3)), "each axis of shape"),
        (lambda: tfsynth.images((10**5, 10**5, 3)), "a smaller shape"),
        (lambda: tfsynth.images(classes=10**9), "use fewer classes"),
        (lambda: tfsynth.images(dtype="int8"), "Did you mean 'uint8'"),
        (lambda: tfsynth.images(task_seed=-1), "task_seed must be at least 0"),
        (lambda: tfsynth.tokens(4), "branching of at most 4"),
        (lambda: tfsynth.tokens(10**12), "vocab_size must be at most"),
        (lambda: tfsynth.adding(1), "length must be at least 2"),
        (lambda: tfsynth.copying(0), "delay must be at least 1"),
        (lambda: tfsynth.recall(8, 64, 4), "vocab_size of at least 10"),
        (lambda: tfsynth.recall(64, 11, 4), "seq_length of at least 12"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
