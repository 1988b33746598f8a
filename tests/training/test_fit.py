"""``tfsynth.fit`` against ``model.fit``."""

from functools import partial

import keras
import pytest

import tfsynth
from tests.sources.table import ALL_SOURCES
from tests.training.models import (
    SPARSE,
    AnyRecords,
    OwnLoss,
    OwnStep,
    assert_trains_like_keras,
    classes,
    compiled,
    layers,
    linear,
    regression,
    stack,
)

pytestmark = pytest.mark.filterwarnings("error:tfsynth.fit uses model.fit")
SMALL = {"size": 24, "batch_size": 8}


def classifier(*hidden, **settings):
    return stack(*hidden, layers.Dense(3, "softmax"), loss=SPARSE, **settings)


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
    "a schedule, clipping and averaged weights": (scheduled, regression, {"jit_compile": True}),
    "mixed precision": (mixed_precision, regression, {"tolerance": 5e-3}),
    "sample weights": (weighted, partial(tfsynth.Recall, 32, 16, 3, **SMALL), {}),
    "class weights": (classifier, classes, {"class_weight": {0: 3.0, 2: 0.5}}),
    "recurrent": (
        lambda: stack(layers.LSTM(3), layers.Dense(1), shape=(7, 2), optimizer="sgd"),
        partial(tfsynth.Adding, 7, **SMALL),
        {},
    ),
    "convolutional": (convolutional, partial(tfsynth.Images, (6, 5, 3), 3, **SMALL), {}),
    "its own train_step, unbuilt": (lambda: compiled(OwnStep(), None), regression, {}),
    "its own compute_loss": (lambda: compiled(OwnLoss([layers.Dense(1)]), None), regression, {}),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gets_the_weights_and_history_of_keras(name):
    make_model, make_source, options = MODELS[name]
    assert_trains_like_keras(make_model, make_source, **options)


@pytest.mark.parametrize("name", ALL_SOURCES)
@pytest.mark.filterwarnings("ignore:tfsynth.fit uses model.fit.*fetches")
def test_a_source_gives_the_batches_of_its_dataset(name):
    make_source = partial(ALL_SOURCES[name], **SMALL)
    assert_trains_like_keras(lambda: compiled(AnyRecords(), None), make_source, jit_compile=False)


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
    assert_trains_like_keras(lambda: compiled(AnyRecords(), None), partial(regression, **options))
