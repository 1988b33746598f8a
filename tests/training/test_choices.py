"""When ``tfsynth.fit`` uses XLA, when it hands over to ``model.fit``, and what it refuses."""

import keras
import pytest
import tensorflow as tf

import tfsynth
from tests.sources.custom import Words
from tests.training.models import AnyRecords, compiled, layers, linear, regression, stack
from tfsynth.training import xla


class OwnConvolution(layers.Layer):
    def call(self, x):
        return tf.nn.conv1d(x, tf.ones([1, 2, 2]), 1, "SAME")


@pytest.mark.parametrize(
    "make_layers, expected",
    [
        (lambda: [layers.BatchNormalization()], True),
        (lambda: [layers.Dropout(0.1)], True),
        (lambda: [layers.Dense(64), layers.Dropout(0.1)], False),
        (lambda: [layers.Dense(64), layers.Dropout(0.1), layers.SimpleRNN(2)], True),
        (lambda: [layers.Conv1D(2, 3)], False),
        (lambda: [OwnConvolution()], False),
    ],
)
def test_auto_compiles_unless_the_step_convolves_or_draws_many_numbers(make_layers, expected):
    model, spec = stack(*make_layers(), shape=(8, 2)), tf.TensorSpec([32, 8, 2])
    step = tf.function(lambda x: model(x, training=True), autograph=False)
    assert xla.should_compile("auto", model, step.get_concrete_function(spec), spec) is expected


def test_auto_runs_a_step_that_xla_refuses_without_it_and_takes_each_step_once():
    def loss(y, prediction):
        return (tf.strings.to_number(tf.strings.as_string(y)) - prediction) ** 2

    model = linear(loss=loss)
    tfsynth.fit(model, regression(), verbose=0)
    assert int(model.optimizer.iterations) == 5


def test_auto_reports_an_id_beyond_the_embedding_which_xla_would_clip():
    model = stack(layers.Embedding(10, 1), dtype="int32")
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"not in \[0, 10\)"):
        tfsynth.fit(model, tfsynth.Tokens(50, 4, size=64), verbose=0)


def scoped_model():
    with tf.distribute.OneDeviceStrategy("CPU:0").scope():
        return linear()


@pytest.mark.parametrize(
    "make_model, make_data, reason",
    [
        (linear, lambda: regression().dataset(), "pass a Source"),
        (linear, lambda: regression().records(0, 40), "is a tuple"),
        (scoped_model, regression, "strategy"),
        (lambda: linear(run_eagerly=True), regression, "eagerly"),
    ],
)
def test_what_cannot_run_in_one_call_goes_to_keras_with_one_warning(make_model, make_data, reason):
    model, data = make_model(), make_data()
    with pytest.warns(UserWarning, match=reason) as caught:
        history = tfsynth.fit(model, data, epochs=2, verbose=0)
    assert [warning.filename for warning in caught if warning.category is UserWarning] == [__file__]
    assert history.epoch == [0, 1] and getattr(data, "epoch", 2) == 2


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"model": keras.Sequential()}, ValueError, "model.compile"),
        ({"model": "dense"}, TypeError, "Keras model"),
        ({"source": tfsynth.OneHot}, TypeError, "source must be"),
        ({"source": regression(size=None)}, ValueError, "Pass steps_per_epoch"),
        ({"validation_data": regression(size=None)}, ValueError, "Pass validation_steps"),
        ({"steps_per_epoch": 0}, ValueError, "at least 1"),
        ({"jit_compile": "yes"}, ValueError, "jit_compile"),
        ({"class_weight": [1, 2]}, TypeError, "must be a dict"),
        ({"source": Words(), "jit_compile": True}, ValueError, "text or ragged"),
        ({"source": tfsynth.Recall(32, 16, 3), "class_weight": {0: 2}}, ValueError, "no sample"),
    ],
)
def test_bad_arguments_are_refused(options, error, message):
    given = {"model": compiled(AnyRecords(), None), "source": regression()} | options
    with pytest.raises(error, match=message):
        tfsynth.fit(**given, verbose=0)
