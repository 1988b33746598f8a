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
    rows,
    seeded,
    stack,
)
from tfsynth.training import restored
from tfsynth.training.pace import Pace

callbacks = keras.callbacks
fit = partial(tfsynth.fit, verbose=0, jit_compile=False)


@pytest.fixture(scope="module")
def model():
    """Its loss is the mean target, so its history shows which records it saw."""
    return reporting_model()


def test_a_fresh_source_goes_on_from_the_later_of_its_own_epoch_and_the_initial_one(model):
    source = marked()
    assert fit(model, source, epochs=2).history["loss"] == means([0, 1])
    assert fit(model, source).history["loss"] == means([2])
    assert fit(model, source, epochs=6, initial_epoch=5).history["loss"] == means([5])
    assert source.epoch == 6


@pytest.mark.parametrize("size", [40, None])
def test_repeated_calls_go_on_where_the_last_stopped(model, size):
    source = marked(size=size)
    losses = [fit(model, source, steps_per_epoch=2).history["loss"][0] for _ in range(2)]
    assert losses == pytest.approx(marks(0)[:32].reshape(2, -1).mean(1), abs=1e-6)
    assert source.position == {"epoch": 0, "skip": 32}
    moved = source.replace(**source.position, batch_size=4)
    loss = fit(model, moved, steps_per_epoch=2).history["loss"]
    assert loss == pytest.approx([marks(0)[32:].mean()], abs=1e-6)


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
    assert losses(held_out.replace(fresh=True)) == means([0, 0, 0], split="test")
    assert losses(held_out, validation_steps=2) == means([0] * 3, split="test", stop=16)
    assert len(losses(held_out, validation_freq=2)) == 1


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


def test_keras_own_callbacks_get_many_steps_in_a_call_and_save_at_the_same_steps():
    def train(fit, folder):
        saver = callbacks.ModelCheckpoint(
            f"{folder}/{{epoch}}-{{batch}}.weights.h5", save_freq=7, save_weights_only=True
        )
        hooks = [saver, callbacks.TerminateOnNaN()]
        fit(
            seeded(linear),
            *rows(),
            batch_size=4,
            epochs=2,
            shuffle=False,
            verbose=0,
            callbacks=hooks,
        )
        return sorted(path.name for path in Path(folder).iterdir())

    saved = train(tfsynth.fit, "ours")
    assert saved == train(keras.Model.fit, "theirs") and len(saved) == 3
    ours, theirs = linear(), linear()
    for name in saved:
        ours.load_weights(f"ours/{name}")
        theirs.load_weights(f"theirs/{name}")
        assert_same_weights(ours, theirs)
    own = [callbacks.TensorBoard(), callbacks.BackupAndRestore("b", 9), callbacks.EarlyStopping()]
    assert not Pace(ours, callbacks.CallbackList(own, add_progbar=True), "train").fixed
    assert Pace(ours, callbacks.CallbackList([callbacks.TensorBoard(update_freq=5)]), "train").fixed


@pytest.mark.parametrize(
    "steps_per_execution, expected", [(1, [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]), (3, [0, 2, 3, 4])]
)
def test_batch_hooks_get_the_first_and_last_step_of_each_execution(steps_per_execution, expected):
    seen, model = [], linear(steps_per_execution=steps_per_execution)
    note = lambda batch, logs: seen.append(batch)  # noqa: E731
    hook = callbacks.LambdaCallback(on_train_batch_begin=note, on_train_batch_end=note)
    fit(model, regression(size=35), callbacks=[hook])
    assert seen == expected and hook.model is model and hook.params["steps"] == 5


@pytest.mark.parametrize("per_step, expected", [(1e-3, 199), (1.0, 1)])
def test_a_call_takes_a_fifth_of_a_second_or_one_step(model, per_step, expected):
    pace = Pace(model, callbacks.CallbackList(), "train")
    for compiling in [9.0] + [0.0] * 5:
        steps = pace.next_call(1)
        pace.record(steps, compiling + 0.0005 + per_step * steps)
    assert pace.next_call(1) == expected


def test_weights_and_history_do_not_depend_on_the_clock(monkeypatch):
    model = stack(layers.Dropout(0.5), layers.Dense(1), optimizer="sgd")
    source, results = regression(size=403), []
    for tick in (1e-6, 100.0):
        clock = SimpleNamespace(perf_counter=itertools.count(0, tick).__next__)
        monkeypatch.setattr("tfsynth.training.rounds.time", clock)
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
