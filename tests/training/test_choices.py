"""When ``tfsynth.fit`` uses XLA, when it hands over to ``model.fit``, and what it refuses."""

from functools import partial

import keras
import numpy as np
import pytest
import scipy.sparse
import tensorflow as tf

import tfsynth
from tests.sources.custom import Words
from tests.training.models import (
    SPARSE,
    Batches,
    assert_same_weights,
    layers,
    linear,
    recorder,
    regression,
    rows,
    seeded,
    stack,
)
from tfsynth.training import xla
from tfsynth.training.steps import STEPS_WORTH_COMPILING

fit = partial(tfsynth.fit, verbose=0)


def own(function):
    return layers.Lambda(function, output_shape=lambda shape: shape)


def checked(x):
    tf.debugging.assert_non_negative(x)
    return x


def looked_up_in_a_loop(x):
    return tf.map_fn(lambda row: tf.gather(row, tf.cast(row[:, 0], tf.int32)), x)


@pytest.mark.parametrize(
    "make_layers, expected",
    [
        (lambda: [layers.BatchNormalization()], True),
        (lambda: [layers.Dropout(0.1)], True),
        (lambda: [layers.Dense(64), layers.Dropout(0.1)], False),
        (lambda: [layers.Dense(64), layers.Dropout(0.1), layers.SimpleRNN(2)], True),
        (lambda: [layers.Conv1D(2, 3)], False),
        (lambda: [layers.Embedding(10, 2)], True),
        (lambda: [own(tf.cumsum)], True),
        (lambda: [layers.Dense(64), own(tf.cumsum)], False),
        (lambda: [own(checked)], False),
        (lambda: [own(looked_up_in_a_loop)], False),
        (lambda: [own(lambda x: x + tf.random.normal([]))], False),
        (lambda: [own(lambda x: tf.strings.to_number(tf.strings.as_string(x)))], False),
    ],
)
def test_auto_compiles_unless_that_is_slower_or_changes_a_result(make_layers, expected):
    model, spec = stack(*make_layers(), shape=(8, 2)), tf.TensorSpec([32, 8, 2])
    step = tf.function(lambda x: model(x, training=True), autograph=False)
    assert xla.is_better(model, step.get_concrete_function(spec)) is expected


def test_auto_follows_supports_jit_of_a_layer_at_any_depth():
    inner = layers.Dense(1)
    model = stack(layers.TimeDistributed(inner), shape=(2, 2))
    assert xla.is_allowed(model)
    inner.supports_jit = False
    assert not xla.is_allowed(model) and model.jit_compile is False


@pytest.mark.parametrize("wrong, message", [("x", r"not in \[0, 4\)"), ("y", r"range of \[0, 2\)")])
def test_an_id_or_label_out_of_range_is_an_error_at_its_own_step(wrong, message):
    def make():
        parts = layers.Embedding(4, 2), layers.Dense(2, "softmax")
        return stack(*parts, shape=[], dtype="int32", loss=SPARSE, optimizer="sgd")

    data = {"x": np.arange(STEPS_WORTH_COMPILING) % 4, "y": np.arange(STEPS_WORTH_COMPILING) % 2}
    model, sound = seeded(make), seeded(make)
    fit(sound, data["x"][:300], data["y"][:300], batch_size=1, shuffle=False)
    data[wrong][300] = 9
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        fit(model, data["x"], data["y"], batch_size=1, shuffle=False)
    assert_same_weights(model, sound)


def test_a_step_that_xla_refuses_runs_without_it_and_takes_each_step_once(monkeypatch):
    def loss(y, prediction):
        return (tf.strings.to_number(tf.strings.as_string(y)) - prediction) ** 2

    monkeypatch.setattr(xla, "is_better", lambda model, step: True)
    model = linear(loss=loss)
    fit(model, *rows(STEPS_WORTH_COMPILING), batch_size=1)
    assert int(model.optimizer.iterations) == STEPS_WORTH_COMPILING


def test_auto_compiles_once_a_model_has_enough_steps_and_never_for_a_new_length():
    traces = []

    class Noting(layers.Layer):
        def call(self, x):
            traces.append(x.shape[1])
            return x

    def batches(lengths):
        return ((np.ones((1, n, 1), "float32"), np.ones((1, 1), "float32")) for n in lengths)

    model = stack(Noting(), layers.GlobalAveragePooling1D(), layers.Dense(1), shape=(None, 1))
    fit(model, batches([2] * 10))
    traces.clear()
    fit(model, batches([2] * 10))
    assert traces == []
    fit(model, batches([2] * STEPS_WORTH_COMPILING + list(range(3, 30))))
    assert traces == [2, None]


def scoped_model():
    with tf.distribute.OneDeviceStrategy("CPU:0").scope():
        return linear()


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("make_model", [scoped_model, partial(linear, run_eagerly=True)])
def test_a_model_that_only_keras_can_train_gets_the_same_records_and_no_warning(make_model):
    models, sources = [seeded(make_model), seeded(linear)], [regression(), regression()]
    for model, source in zip(models, sources):
        fit(model, source, steps_per_epoch=2, validation_data=rows())
        fit(model, source, steps_per_epoch=1, epochs=5)
    assert_same_weights(*models)
    assert [source.position for source in sources] == [{"epoch": 1, "skip": 16}] * 2


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "data, options",
    [
        ([Batches(workers=2)], {}),
        ([scipy.sparse.csr_matrix(rows()[0]), rows()[1]], {"validation_split": 0.2}),
    ],
    ids=["workers", "sparse"],
)
def test_data_that_only_keras_can_read_goes_there_with_no_warning(data, options):
    history = fit(linear(), *data, epochs=2, **options)
    assert history.epoch == [0, 1] and ("val_loss" in history.history) == bool(options)


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"model": keras.Sequential()}, ValueError, "model.compile"),
        ({"model": "dense"}, TypeError, "Keras model"),
        ({"source": tfsynth.OneHot}, TypeError, "source must be"),
        ({"source": regression(size=None)}, ValueError, "Pass steps_per_epoch"),
        (
            {"validation_data": regression(size=None, split="test")},
            ValueError,
            "Pass validation_steps",
        ),
        ({"source": "train.tfrecord"}, TypeError, r"tfsynth.Records\(path\)"),
        ({"source": [[1.0]], "y": [2.0]}, TypeError, "plain values"),
        ({"y": np.ones(40)}, ValueError, "are for arrays"),
        ({"validation_split": 0.2}, ValueError, "validation_split is for arrays"),
        ({"batch_size": 4}, ValueError, r"replace\(batch_size=4\)"),
        ({"source": np.ones(4), "y": np.ones(5)}, ValueError, r"\[4, 5\] rows"),
        ({"source": np.ones(0)}, ValueError, "no rows"),
        ({"source": np.ones(1), "validation_split": 0.2}, ValueError, "no rows on one side"),
        ({"source": iter([])}, ValueError, "no batches"),
        ({"source": iter([([1.0], [2.0])])}, TypeError, "holds a float"),
        ({"steps_per_epoch": 0}, ValueError, "at least 1"),
        ({"jit_compile": "yes"}, ValueError, "jit_compile"),
        ({"class_weight": [1, 2]}, TypeError, "must be a dict"),
        ({"source": Words(), "jit_compile": True}, ValueError, "text or ragged"),
        ({"source": tfsynth.Recall(32, 16, 3), "class_weight": {0: 2}}, ValueError, "no sample"),
    ],
)
def test_bad_arguments_are_refused(options, error, message):
    given = {"model": recorder(), "source": regression()} | options
    with pytest.raises(error, match=message):
        tfsynth.fit(**given, verbose=0)
