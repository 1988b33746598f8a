"""``tfsynth.profile_input``"""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfsynth
from tests.training.models import OwnStep, compiled, layers, linear, regression, seeded, stack
from tfsynth.training import InputProfile, restored

DELAY, TICK = 0.05, 0.001
BATCH = np.ones((8, 4), "float32"), np.ones((8, 1), "float32")


class Clock:
    """Time passes only when a batch is made, and by a tick at each look."""

    now = 0.0

    def perf_counter(self):
        Clock.now += TICK
        return Clock.now


def slow_batches():
    while True:
        Clock.now += DELAY
        yield BATCH


class SlowSequence(keras.utils.Sequence):
    def __len__(self):
        return 50

    def __getitem__(self, index):
        return next(slow_batches())


def slow_dataset():
    specs = tuple(map(tf.TensorSpec.from_tensor, map(tf.constant, BATCH)))
    options = tf.data.Options()
    options.autotune.enabled = False  # so that no thread reads ahead
    dataset = tf.data.Dataset.from_generator(slow_batches, output_signature=specs)
    return dataset.take(4).with_options(options)


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr("tfsynth.training.profiling.time", Clock())
    monkeypatch.setattr("tfsynth.training.profiling._MOST_ROUNDS", 1)


@pytest.mark.parametrize("make", [slow_batches, SlowSequence])
def test_the_speed_of_the_input_alone_is_measured(clock, make):
    profile = tfsynth.profile_input(linear(), make(), steps=10)
    assert profile.input_only == pytest.approx(10 / (10 * DELAY + TICK))


def test_slow_input_is_found_to_be_the_bottleneck(clock):
    profile = tfsynth.profile_input(linear(), slow_dataset(), steps=10)
    assert profile.input_share == pytest.approx(DELAY / (DELAY + TICK))
    assert "Input is the bottleneck" in str(profile)


def test_the_model_and_the_source_are_left_as_they_were():
    def make():
        parts = layers.BatchNormalization(), layers.Dropout(0.5), layers.Dense(1)
        return stack(*parts, metrics=["mae"])

    model, twin, source = seeded(make), seeded(make), regression(skip=8)
    tfsynth.profile_input(model, source, steps=6)
    assert source.position == {"epoch": 0, "skip": 8} and int(model.optimizer.iterations) == 0
    assert not any(variable.numpy().any() for variable in model.metrics_variables)
    assert model.train_on_batch(*source[0]) == twin.train_on_batch(*source[0])
    for ours, theirs in zip(model.get_weights(), twin.get_weights()):
        np.testing.assert_array_equal(ours, theirs)


def test_variables_that_the_model_does_not_list_are_restored_after_an_error_too():
    model = compiled(OwnStep(), None)
    with pytest.raises(KeyboardInterrupt), restored(model, BATCH):
        kernel = model.dense.kernel.numpy()
        model.train_on_batch(*BATCH)
        assert int(model.inner.iterations) == 1
        raise KeyboardInterrupt
    assert int(model.inner.iterations) == 0
    np.testing.assert_array_equal(model.dense.kernel, kernel)


@pytest.mark.parametrize("data", [BATCH, [BATCH] * 2], ids=["arrays", "list"])
def test_data_that_is_shorter_than_the_steps_is_repeated(data):
    assert tfsynth.profile_input(linear(), data, steps=3).steps_per_second > 0


def test_data_without_enough_batches_is_refused():
    with pytest.raises(ValueError, match="no batches"):
        tfsynth.profile_input(linear(), tf.data.Dataset.from_tensors(BATCH).take(0))
    with pytest.raises(ValueError, match="use fewer steps"):
        tfsynth.profile_input(linear(), iter([BATCH] * 5), steps=20)


def test_a_profile_prints_and_plots_its_verdict():
    profile = InputProfile(steps_per_second=90.0, limit=100.0, input_only=1234.0)
    assert profile.input_share == pytest.approx(0.1)
    for shown in (str(profile), profile._repr_html_()):
        assert "1,234.0" in shown and "not the bottleneck: it takes 10%" in shown
    assert [bar.get_width() for bar in tfsynth.plot(profile).axes[0].patches] == [90, 100, 1234]
    assert InputProfile(101.0, 100.0, 500.0).input_share == 0
