"""``tfsynth.fit`` against ``model.fit``."""

from functools import partial

import keras
import pytest
import tensorflow as tf

import tfsynth
from tests.sources.table import ALL_SOURCES
from tests.training.models import (
    SPARSE,
    OwnLoss,
    OwnStep,
    assert_trains_like_keras,
    classes,
    compiled,
    layers,
    linear,
    recorder,
    regression,
    rows,
    stack,
)

SMALL = {"size": 24, "batch_size": 8}


def classifier(*hidden, **settings):
    return stack(*hidden, layers.Dense(3, "softmax"), loss=SPARSE, **settings)


def auc():
    return keras.metrics.AUC(name="auc")


def scheduled():
    rate = keras.optimizers.schedules.ExponentialDecay(0.1, 3, 0.5)
    return linear(optimizer=keras.optimizers.SGD(rate, 0.9, clipnorm=1.0, use_ema=True))


def mixed_precision():
    scaling = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.05), initial_scale=2.0**17)
    return stack(layers.Dense(4, dtype="mixed_float16"), layers.Dense(1), optimizer=scaling)


def weighted():
    parts = layers.Embedding(32, 4), layers.Dense(32, "softmax")
    return stack(*parts, shape=[16], dtype="int32", loss=SPARSE, weighted_metrics=["accuracy"])


def convolutional():
    parts = layers.Rescaling(1 / 255), layers.Conv2D(2, 3), layers.Flatten()
    return classifier(*parts, shape=(6, 5, 3))


def two_outputs():
    x = keras.Input([4])
    outputs = [layers.Dense(1, name=name)(x) for name in "ab"]
    return compiled(keras.Model(x, outputs), ["mse", "mae"], "sgd")


def two_targets():
    x, y = rows()
    return [x, [y, -y]]


def embedding_and_gru():
    parts = (
        layers.Embedding(10, 3),
        layers.GRU(3, return_sequences=True),
        layers.Dense(10, "softmax"),
    )
    return stack(*parts, shape=[None], dtype="int32", loss=SPARSE, optimizer="sgd")


class NestedLogs(keras.Sequential):
    def test_step(self, data):
        super().test_step(data)
        return {metric.name: metric.result() for metric in self.metrics}


class OwnTesting(keras.Sequential):
    def make_test_function(self, force=False):
        self.test_function = lambda iterator: {"score": 7.0}


class OwnEvaluate(keras.Sequential):
    def evaluate(self, *data, **options):
        return {"score": 7.0}


class Sampling(keras.Layer):
    def call(self, x):
        return x + tf.random.normal(tf.shape(x), seed=1)


def of_class(kind, **settings):
    return lambda: compiled(kind([layers.Dense(1)]), optimizer="sgd", **settings)


def hook(**methods):
    """Callbacks whose methods get the model in place of the logs."""

    def make():
        callback = keras.callbacks.LambdaCallback()
        for name, method in methods.items():
            act = lambda at=None, logs=None, method=method: method(callback.model, at)  # noqa: E731
            setattr(callback, name, act)
        return [callback]

    return make


def stop(model, _):
    model.stop_training = True


def warm_up(model, step):
    model.optimizer.learning_rate = 0.02 * step


def stop_testing(model, step):
    model.stop_evaluating = step == 1


HELD_OUT = {"validation_data": partial(regression, split="test")}
MODELS = {
    "metrics and a short last batch": (
        lambda: classifier(layers.Dense(5), metrics=["accuracy"]),
        partial(classes, size=43),
        {"validation_data": partial(classes, split="test", size=16)},
    ),
    "dropout, noise and batch normalization": (
        lambda: classifier(layers.BatchNormalization(), layers.Dropout(0.3), tfsynth.AWGN(5.0)),
        classes,
        {"jit_compile": False},
    ),
    "AUC under XLA": (
        lambda: stack(layers.Dense(1, "sigmoid"), loss="binary_crossentropy", metrics=[auc()]),
        partial(tfsynth.Gaussian, 4, **SMALL),
        {"jit_compile": True},
    ),
    "a schedule, clipping and averaged weights": (scheduled, regression, {"jit_compile": True}),
    "mixed precision": (mixed_precision, regression, {"tolerance": 5e-3}),
    "sample weights": (weighted, partial(tfsynth.Recall, 32, 16, 3, **SMALL), {}),
    "class weights": (classifier, classes, {"class_weight": {0: 3.0, 2: 0.5}}),
    "an embedding and a GRU, under XLA": (
        embedding_and_gru,
        partial(tfsynth.Copying, 2, symbols=2, **SMALL),
        {"jit_compile": True},
    ),
    "recurrent": (
        lambda: stack(layers.LSTM(3), layers.Dense(1), shape=(7, 2), optimizer="sgd"),
        partial(tfsynth.Adding, 7, **SMALL),
        {},
    ),
    "convolutional": (convolutional, partial(tfsynth.Images, (6, 5, 3), 3, **SMALL), {}),
    "its own train_step, unbuilt": (lambda: compiled(OwnStep(), None), regression, {}),
    "two outputs, one weight and a short batch": (
        two_outputs,
        two_targets,
        {"sample_weight": rows()[1][:, 0] ** 2, "batch_size": 8},
    ),
    "nested logs of test_step": (of_class(NestedLogs, metrics=["mae"]), regression, HELD_OUT),
    "its own make_test_function": (of_class(OwnTesting), regression, HELD_OUT),
    "its own evaluate": (of_class(OwnEvaluate), regression, HELD_OUT),
    "a seeded tf.random in a long job": (
        lambda: stack(Sampling(), layers.Dense(1), optimizer="sgd"),
        partial(regression, size=500, batch_size=1),
        {"epochs": 1},
    ),
    "a warm-up at every step": (linear, regression, {"callbacks": hook(on_batch_begin=warm_up)}),
    "a stop before the first step": (linear, regression, {"callbacks": hook(on_train_begin=stop)}),
    "a stop inside a validation": (
        linear,
        regression,
        HELD_OUT | {"callbacks": hook(on_test_batch_end=stop_testing)},
    ),
    "steps that are no whole executions": (
        partial(linear, steps_per_execution=4),
        partial(regression, size=None),
        {"steps_per_epoch": 6, "callbacks": hook(on_train_batch_begin=warm_up)},
    ),
    "a loss that stops being finite": (
        lambda: linear(optimizer=keras.optimizers.SGD(1e6)),
        regression,
        {"callbacks": lambda: [keras.callbacks.TerminateOnNaN()], "tolerance": 1e-3},
    ),
    "no epochs left": (linear, regression, {"initial_epoch": 2}),
    "its own compute_loss": (lambda: compiled(OwnLoss([layers.Dense(1)]), None), regression, {}),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gets_the_weights_and_history_of_keras(name):
    make_model, make_source, options = MODELS[name]
    assert_trains_like_keras(make_model, make_source, **options)


@pytest.mark.skipif(not hasattr(keras.config, "set_max_epochs"), reason="Keras has no limits yet")
@pytest.mark.filterwarnings("ignore:Limiting")
def test_the_limits_of_keras_hold_for_training_and_validation():
    keras.config.set_max_epochs(1)
    keras.config.set_max_steps_per_epoch(2)
    try:
        model = assert_trains_like_keras(linear, regression, **HELD_OUT)
    finally:
        keras.config.set_max_epochs(None)
        keras.config.set_max_steps_per_epoch(None)
    assert int(model.optimizer.iterations) == 2


@pytest.mark.parametrize("name", ALL_SOURCES)
def test_a_source_gives_the_batches_of_its_dataset(name):
    make_source = partial(ALL_SOURCES[name], **SMALL)
    assert_trains_like_keras(recorder, make_source, jit_compile=False)


@pytest.mark.parametrize(
    "options",
    [
        {"size": 5},
        {"size": 45, "shard": (1, 2)},
        {"size": 45, "drop_remainder": True, "fresh": False, "epoch": 4},
        {"size": 50_001, "batch_size": 3000},
    ],
    ids=str,
)
def test_options_give_the_batches_of_the_dataset(options):
    assert_trains_like_keras(recorder, partial(regression, **options))
