"""Callbacks, epochs and resuming under ``tfsynth.fit``."""

import itertools
import subprocess
import sys
import textwrap
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfsynth
from tests.examples import ROOT
from tests.sources.test_epochs import marked, marks, means, reporting_model
from tests.training.models import (
    assert_same_weights,
    assert_trains_like_keras,
    layers,
    linear,
    regression,
    seeded,
    stack,
)
from tfsynth.training import restored
from tfsynth.training.passes import Pace

callbacks = keras.callbacks
fit = partial(tfsynth.fit, verbose=0, jit_compile=False)


@pytest.fixture(scope="module")
def model():
    """Its loss is the mean target, so its history shows which records it saw."""
    return reporting_model()


class Crash(callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        if epoch == 2:
            raise InterruptedError


class Fetching(tfsynth.Regression):
    def fetch(self, block):
        return block


def test_a_fresh_source_goes_on_from_the_later_of_its_own_epoch_and_the_initial_one(model):
    source = marked()
    assert fit(model, source, epochs=2).history["loss"] == means([0, 1])
    assert fit(model, source).history["loss"] == means([2])
    assert fit(model, source, epochs=6, initial_epoch=5).history["loss"] == means([5])
    assert source.epoch == 6


def test_another_finite_source_repeats_its_epoch(model):
    source = marked(fresh=False, epoch=1)
    assert fit(model, source, epochs=5, initial_epoch=3).history["loss"] == means([1, 1])
    assert source.epoch == 1


def test_an_endless_source_goes_on_after_the_steps_of_earlier_epochs(model):
    history = fit(model, marked(size=None, start=1), epochs=3, initial_epoch=1, steps_per_epoch=2)
    expected = marks(0, stop=56)[24:].reshape(2, -1).mean(1)
    assert history.history["loss"] == pytest.approx(expected, abs=1e-6)


def test_steps_per_epoch_runs_through_an_epoch_and_warns_if_it_does_not_divide_it(model):
    with pytest.warns(UserWarning, match="ran out of data after 2 of 3 steps"):
        loss = fit(model, marked(), epochs=4, initial_epoch=1, steps_per_epoch=3).history["loss"]
    expected = [marks(0)[24:].mean(), marks(1)[:24].mean(), marks(1)[24:].mean()]
    assert loss == pytest.approx(expected, abs=1e-6)


def test_validation_takes_sources_datasets_and_arrays(model):
    def losses(data, **options):
        return fit(model, marked(), epochs=3, validation_data=data, **options).history["val_loss"]

    held_out = marked(split="test")
    for data in (held_out, held_out.dataset(), held_out.records(0, 40)):
        assert losses(data, validation_freq=[1, 3]) == means([0, 0], split="test")
    assert losses(held_out.replace(fresh=True)) == means([0, 1, 2], split="test")
    assert losses(held_out, validation_steps=2) == means([0] * 3, split="test", stop=16)
    assert len(losses(held_out, validation_freq=2)) == 1


@pytest.mark.filterwarnings("ignore:tfsynth.fit uses model.fit")
@pytest.mark.parametrize(
    "make_source, steps",
    [
        (regression, None),
        (partial(regression, size=None), 3),
        (partial(Fetching, 4, size=64), None),
    ],
    ids=["fresh", "endless", "through model.fit"],
)
def test_backup_and_restore_ends_with_the_weights_of_an_unbroken_run(make_source, steps):
    def run(*more):
        model = seeded(partial(linear, optimizer="adam"))
        hooks = [callbacks.BackupAndRestore("backup"), *more]
        return model, fit(model, make_source(), epochs=4, steps_per_epoch=steps, callbacks=hooks)

    unbroken, _ = run()
    with pytest.raises(InterruptedError):
        run(Crash())
    resumed, history = run()
    assert history.epoch == [2, 3]
    assert_same_weights(resumed, unbroken)


def test_callbacks_that_steer_the_training_act_as_in_keras():
    def steering():
        return [
            callbacks.ReduceLROnPlateau(patience=1, factor=0.5, min_delta=10),
            callbacks.EarlyStopping(patience=3, min_delta=10, restore_best_weights=True),
            callbacks.ModelCheckpoint("epoch-{epoch}.keras"),
        ]

    held_out = partial(regression, split="test")
    model = assert_trains_like_keras(
        linear,
        regression,
        jit_compile=False,
        epochs=9,
        callbacks=steering,
        validation_data=held_out,
    )
    assert model.history.epoch == [0, 1, 2, 3] and float(model.optimizer.learning_rate) < 0.01
    assert_same_weights(keras.models.load_model("epoch-1.keras"), model)


def test_tensorboard_gets_the_losses(model):
    history = fit(model, marked(), epochs=2, callbacks=[callbacks.TensorBoard("logs")])
    events = map(tf.compat.v1.Event.FromString, _records(Path("logs/train").glob("events*")))
    values = [value for event in events for value in event.summary.value]
    losses = [tf.make_ndarray(value.tensor) for value in values if value.tag == "epoch_loss"]
    np.testing.assert_allclose(losses, history.history["loss"])


def _records(paths):
    return tf.data.TFRecordDataset(list(map(str, paths))).as_numpy_iterator()


def test_terminate_on_nan_stops_within_one_call():
    model = linear(optimizer=keras.optimizers.SGD(1e6))
    fit(model, regression(size=8000), epochs=3, callbacks=[callbacks.TerminateOnNaN()])
    assert int(model.optimizer.iterations) == 100


@pytest.mark.parametrize(
    "steps_per_execution, expected", [(1, [0, 99, 100, 129]), (64, [0, 63, 64, 127, 128, 129])]
)
def test_batch_hooks_get_the_first_and_last_step_of_each_call(steps_per_execution, expected):
    seen, model = [], linear(steps_per_execution=steps_per_execution)
    note = lambda batch, logs: seen.append(batch)  # noqa: E731
    hook = callbacks.LambdaCallback(on_train_batch_begin=note, on_train_batch_end=note)
    fit(model, regression(size=130 * 8), callbacks=[hook])
    assert seen == expected and hook.model is model and hook.params["steps"] == 130


@pytest.mark.parametrize(
    "per_call, per_step, longest",
    [(0.001, 1e-5, 0.21), (0.15, 0.001, 1), (3.0, 0.001, 16)],
    ids=["quick", "slow generation", "very slow generation"],
)
def test_calls_spend_most_of_their_time_on_steps(model, per_call, per_step, longest):
    pace = Pace(model, [callbacks.ProgbarLogger()])
    for compiling in [9.0] + [0.0] * 10:
        pace.record(pace.steps, compiling + per_call + per_step * pace.steps)
    assert 3 * per_call < per_step * pace.steps < longest - per_call


def test_the_time_of_compiling_does_not_make_the_calls_of_a_slow_model_long(model):
    pace = Pace(model, [])
    for compiling in (60.0, 0.0, 0.0):
        pace.record(pace.steps, compiling + 1.0 * pace.steps)
        assert pace.steps <= 5


def test_weights_and_history_do_not_depend_on_the_clock(monkeypatch):
    model = stack(layers.Dropout(0.5), layers.Dense(1), optimizer="sgd")
    source, results = regression(size=403), []
    for tick in (1e-6, 100.0):
        clock = SimpleNamespace(perf_counter=itertools.count(0, tick).__next__)
        monkeypatch.setattr("tfsynth.training.passes.time", clock)
        with restored(model, source[0]):
            history = fit(model, source.replace(), epochs=2, jit_compile=True).history
            results.append((history, [weight.tolist() for weight in model.get_weights()]))
    assert results[0] == results[1]


def test_the_progress_bar_counts_steps_and_shows_the_metrics(model, capsys):
    fit(model, marked(), validation_data=marked(split="test"), verbose="auto")
    shown = capsys.readouterr().out
    assert "5/5" in shown and f"val_loss: {marks(0, 'test').mean():.4f}" in shown


def test_the_step_is_traced_again_only_after_compile():
    traces = []

    def loss(y, prediction):
        traces.append(1)
        return (y - prediction) ** 2

    model = linear(loss=loss)
    tfsynth.fit(model, regression(), verbose=0)
    traces.clear()
    for source in (regression(), regression(seed=1, size=80)):
        tfsynth.fit(model, source, verbose=0)
    assert not traces
    model.compile(keras.optimizers.SGD(0.0), loss)
    before = model.get_weights()[0]
    fit(model, regression())
    np.testing.assert_array_equal(model.get_weights()[0], before)


def test_a_trained_model_can_be_freed():
    # In a process of its own, so that no other test's use of Keras' global state can hold it.
    script = """
        import gc, weakref
        from tests.training.models import linear, regression, tfsynth

        model = linear()
        tfsynth.fit(model, regression(), verbose=0)
        reference = weakref.ref(model)
        del model
        gc.collect()
        assert reference() is None
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], cwd=ROOT, check=True)
