"""``tfsynth.fit`` after ``BackupAndRestore``."""

from functools import partial

import keras
import pytest
import tensorflow as tf

import tfsynth
from tests.training.models import assert_same_weights, linear, regression, rows, seeded

X, Y = (part.astype("float32") for part in rows())


class Crash(keras.callbacks.Callback):
    """Interrupts the training after this many steps."""

    def __init__(self, steps):
        super().__init__()
        self.steps = steps

    def on_train_batch_begin(self, batch, logs=None):
        if int(self.model.optimizer.iterations) == self.steps:
            raise InterruptedError


def records(**options):
    tfsynth.write((X, Y), "a.tfrecord", overwrite=True)
    return [tfsynth.Records("a.tfrecord", shuffle=True, batch_size=8, **options)]


def train(model, data, *callbacks, **options):
    decay = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)
    return tfsynth.fit(model, *data, epochs=4, verbose=0, callbacks=[decay, *callbacks], **options)


DATA = {
    "shuffled arrays": (lambda: [X, Y], {"batch_size": 8}),
    "a synthetic source": (lambda: [regression(size=43, epoch=2)], {}),
    "rounds of a source": (lambda: [regression(size=96, skip=48)], {"steps_per_epoch": 6}),
    "a source that does not move": (
        lambda: [regression(size=96, fresh=False)],
        {"steps_per_epoch": 6},
    ),
    "shuffled records": (records, {}),
    "endless records": (partial(records, size=None), {"steps_per_epoch": 6}),
    "their Dataset": (lambda: [records()[0].dataset()], {}),
    "rounds of a source's Dataset": (
        lambda: [regression(size=96, fresh=True).dataset()],
        {"steps_per_epoch": 6},
    ),
    "an endless Dataset": (lambda: [regression(size=None).dataset()], {"steps_per_epoch": 6}),
    "a Dataset": (lambda: [tf.data.Dataset.from_tensor_slices((X, Y)).batch(8)], {}),
}


@pytest.mark.parametrize("name", DATA)
def test_a_run_that_breaks_again_and_again_ends_with_the_weights_of_an_unbroken_one(name):
    make_data, options = DATA[name]
    model = seeded(linear)
    start = [variable.numpy() for variable in [*model.weights, *model.optimizer.variables]]
    train(model, make_data(), **options)
    expected = model.get_weights()
    for variable, value in zip([*model.weights, *model.optimizer.variables], start):
        variable.assign(value)

    # Epochs have 6 steps. The first breaks are in one epoch, and the third follows an epoch's end.
    data = make_data()
    for steps in (9, 11, 13):
        with pytest.raises(InterruptedError):
            train(model, data, keras.callbacks.BackupAndRestore("b", 2), Crash(steps), **options)
    train(model, make_data(), keras.callbacks.BackupAndRestore("b", 2), **options)
    assert int(model.optimizer.iterations) == 24
    assert [w.tolist() for w in model.get_weights()] == [w.tolist() for w in expected]


@pytest.mark.parametrize("settings", [{}, {"run_eagerly": True}], ids=["our loop", "model.fit"])
@pytest.mark.parametrize("size, steps", [(40, None), (None, 5)])
def test_a_new_model_goes_on_from_the_backup_of_an_epoch(settings, size, steps):
    def run(*callbacks):
        model = seeded(partial(linear, optimizer="adam", **settings))
        backup = keras.callbacks.BackupAndRestore("backup")
        data = [regression(size=size)]
        return model, train(model, data, backup, *callbacks, steps_per_epoch=steps)

    unbroken, _ = run()
    with pytest.raises(InterruptedError):
        run(Crash(12))
    resumed, history = run()
    assert history.epoch == [2, 3]
    assert_same_weights(resumed, unbroken)
