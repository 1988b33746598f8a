"""Models and sources to train both ways."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfsynth

layers = keras.layers
SPARSE = "sparse_categorical_crossentropy"


def compiled(model, loss="mse", optimizer="adam", **settings):
    model.compile(optimizer, loss, jit_compile=False, **settings)
    return model


def stack(*parts, shape=(4,), dtype="float32", **settings):
    return compiled(keras.Sequential([keras.Input(shape, dtype=dtype), *parts]), **settings)


def linear(**settings):
    return stack(layers.Dense(1), **{"optimizer": "sgd"} | settings)


def regression(**options):
    return tfsynth.Regression(4, **{"size": 40, "batch_size": 8} | options)


def classes(**options):
    return tfsynth.Gaussian(4, 3, **{"size": 40, "batch_size": 8} | options)


class OwnStep(keras.Model):
    """Has a second optimizer, and logs a value that is no metric."""

    def __init__(self):
        super().__init__()
        self.dense, self.inner = layers.Dense(1), keras.optimizers.Adam(0.05)

    def call(self, x):
        return self.dense(x)

    def train_step(self, data):
        x, y = data[:2]
        with tf.GradientTape() as tape:
            error = tf.reduce_mean((self(x) - y) ** 2)
        self.inner.apply(tape.gradient(error, self.dense.weights), self.dense.weights)
        return {"error": error}


class OwnLoss(keras.Sequential):
    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        return tf.reduce_mean(tf.abs(y_pred - x[:, :1]))


class Batches(keras.utils.Sequence):
    """Its records depend on how often Keras has told it of an epoch."""

    def __init__(self, count=5, **settings):
        super().__init__(**settings)
        self.count, self.calls = count, 0

    @property
    def num_batches(self):
        return self.count

    def __getitem__(self, index):
        return rows(3 if index + 1 == self.count else 8, seed=index + 100 * self.calls)

    def on_epoch_end(self):
        self.calls += 1


class AnyRecords(keras.Model):
    """Learns one weight from every field, in a way that depends on the order of the records."""

    def __init__(self):
        super().__init__()
        self.weight = self.add_weight(shape=(), initializer="zeros")

    def train_step(self, data):
        for field in tf.nest.flatten(data, expand_composites=True):
            if field is None:
                continue
            if field.dtype == tf.string:
                field = tf.strings.to_hash_bucket_fast(field, 100)
            values = tf.cast(tf.reshape(field, [-1]), tf.float32)
            place = tf.cast(tf.range(tf.size(values)) % 7 + 1, tf.float32)
            self.weight.assign(0.9 * self.weight + tf.reduce_mean(values * place))
        return {"weight": self.weight + 0}


def recorder():
    return compiled(AnyRecords(), None)


def seeded(make):
    """The same model each time, without a global TensorFlow seed that would outlive the test."""
    keras.utils.set_random_seed(0)
    tf.random.set_seed(None)
    return make()


def assert_same_weights(actual, expected, tolerance=1e-5):
    assert len(actual.weights) == len(expected.weights) > 0
    for ours, theirs in zip(actual.get_weights(), expected.get_weights()):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def rows(count=43, seed=0):
    """Features in float64, as users have them, and a target."""
    x = np.random.default_rng(seed).normal(size=(count, 4))
    return x, x @ [[1.0], [2.0], [-1.0], [0.5]]


def as_keras_takes(data):
    return data.dataset(fresh=data.fresh) if isinstance(data, tfsynth.Source) else data


def assert_trains_like_keras(make_model, make_data, tolerance=1e-5, jit_compile="auto", **options):
    """Callable options are called for each side, so that the sides share no state.

    ``make_data`` gives ``x``, or a list ``[x, y]``.
    """

    def arguments():
        data = make_data()
        settings = {k: v() if callable(v) else v for k, v in options.items()}
        usual = {"epochs": 2, "verbose": 0, "shuffle": False}
        return data if isinstance(data, list) else [data], usual | settings

    theirs, (data, settings) = seeded(make_model), arguments()
    settings = {name: as_keras_takes(value) for name, value in settings.items()}
    expected = theirs.fit(*map(as_keras_takes, data), **settings)
    ours, (data, settings) = seeded(make_model), arguments()
    actual = tfsynth.fit(ours, *data, jit_compile=jit_compile, **settings)
    assert ours.train_function is None, "model.fit trained it"
    assert_same_weights(ours, theirs, tolerance)
    assert actual is ours.history and actual.epoch == expected.epoch
    assert actual.params == expected.params
    assert actual.history.keys() == expected.history.keys()
    for name, values in expected.history.items():
        assert actual.history[name] == pytest.approx(values, rel=tolerance, abs=tolerance), name
    return ours
