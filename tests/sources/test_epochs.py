"""Which epochs a real ``model.fit`` sees."""

import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfsynth
from tests.sources.custom import Words

pytestmark = pytest.mark.filterwarnings("error:Your input ran out of data")

SIZE = 40
both_forms = pytest.mark.parametrize(
    "form",
    [lambda source: source.dataset(fresh=source.fresh), lambda source: source],
    ids=["dataset", "sequence"],
)


class Marked(tfsynth.Source):
    """Each record's target is a draw that tells its epoch and index."""

    def generate(self, rng, index):
        mark = rng.uniform("mark", [1])
        return mark, mark


def marked(**options):
    return Marked(**{"size": SIZE, "batch_size": 8} | options)


def marks(epoch, split="train", stop=SIZE):
    rng = tfsynth.random.Random.for_records(np.arange(stop), split=split, epoch=epoch)
    return rng.uniform("mark").numpy().astype(np.float64)


def means(epochs, **options):
    return pytest.approx([marks(epoch, **options).mean() for epoch in epochs], abs=1e-6)


def reporting_model():
    """A model whose loss is the mean target, so its history shows the records that it saw."""
    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
    model.compile("sgd", lambda target, output: target + 0 * output, jit_compile=False)
    return model


@pytest.fixture(scope="module")
def fit():
    model = reporting_model()

    def run(data, epochs=3, **settings):
        settings.setdefault("shuffle", isinstance(data, tfsynth.Source))
        return model.fit(data, epochs=epochs, verbose=0, **settings).history

    run.model = model
    return run


@both_forms
@pytest.mark.parametrize("batch_size", [7, 20, 40])
def test_fit_sees_epochs_in_order_after_a_peek_and_a_second_fit_goes_on(fit, form, batch_size):
    data = form(marked(batch_size=batch_size))
    if batch_size < SIZE:
        next(iter(data))
    assert fit(data)["loss"] == means([0, 1, 2])
    assert fit(data, epochs=2)["loss"] == means([3, 4])


@both_forms
@pytest.mark.parametrize("fresh, epochs, batch_size", [(None, [0, 0, 0], 8), (True, [0, 1, 2], 20)])
def test_validation_data_repeats_unless_it_is_fresh(fit, form, fresh, epochs, batch_size):
    validation = form(marked(split="validation", fresh=fresh, batch_size=batch_size))
    history = fit(form(marked()), validation_data=validation)
    assert history["loss"] == means([0, 1, 2])
    assert history["val_loss"] == means(epochs, split="validation")


@both_forms
def test_steps_per_epoch_runs_through_an_epoch_before_the_next_begins(fit, form):
    history = fit(form(marked(batch_size=5)), epochs=4, steps_per_epoch=4, shuffle=False)
    halves = np.concatenate([marks(0), marks(1)]).reshape(4, -1).mean(1)
    assert history["loss"] == pytest.approx(halves, abs=1e-6)


@both_forms
def test_an_endless_source_goes_on_from_one_keras_epoch_to_the_next(fit, form):
    history = fit(form(marked(size=None, start=1)), steps_per_epoch=2, shuffle=False)
    expected = marks(0, stop=56)[8:].reshape(3, -1).mean(1)
    assert history["loss"] == pytest.approx(expected, abs=1e-6)


@both_forms
def test_training_resumes_at_the_epoch_given_whatever_the_global_seed(fit, form):
    keras.utils.set_random_seed(123)
    try:
        assert fit(form(marked(epoch=3)), epochs=5, initial_epoch=3)["loss"] == means([3, 4])
    finally:
        tf.random.set_seed(None)


@pytest.mark.parametrize("use_multiprocessing", [False, True])
def test_workers_and_processes_change_nothing(fit, use_multiprocessing):
    source = marked(workers=4, use_multiprocessing=use_multiprocessing, max_queue_size=3)
    source.workers = 8
    assert (source.workers, source.use_multiprocessing) == (1, False)
    assert fit(source)["loss"] == means([0, 1, 2])


def test_your_own_call_ends_an_epoch_and_a_loop_does_not():
    source = marked()
    list(source)
    assert source.epoch == 0
    source.on_epoch_end()
    np.testing.assert_array_equal(source[0][0][:, 0], marks(1, stop=8))


@pytest.mark.parametrize("fresh", [None, True])
def test_predict_and_evaluate_never_move_a_source(fit, fresh):
    source = marked(fresh=fresh)
    model = fit.model
    look = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: model.predict(source, verbose=0))
    model.predict(source, verbose=0)
    model.evaluate(source, verbose=0)
    assert source.position == {"epoch": 0, "skip": 0}
    assert fit(source, epochs=2, callbacks=[look])["loss"] == means([0, 1])


def test_a_training_source_moves_only_once_if_it_validates_too(fit):
    source = marked()
    assert fit(source, epochs=2, validation_data=source)["loss"] == means([0, 1])


def test_a_default_dataset_gives_the_same_records_in_every_epoch(fit):
    assert fit(marked(epoch=2).dataset(), epochs=2)["loss"] == means([2, 2])


def test_calls_of_fit_that_take_few_steps_never_repeat_records(fit):
    finite, endless = marked(), marked(size=None)
    for call in range(2):
        one_step = {"epochs": 1, "steps_per_epoch": 1, "shuffle": False}
        assert fit(finite, **one_step)["loss"] == means([call], stop=8)
        expected = marks(0)[8 * call : 8 * call + 8].mean()
        assert fit(endless, **one_step)["loss"] == pytest.approx([expected])
    assert endless.position == {"epoch": 0, "skip": 16}


def test_epochs_advance_when_each_process_reads_only_its_share(fit):
    class SecondOfTwo(keras.distribution.DataParallel):
        num_data_shards = num_model_replicas = 2
        data_shard_id = 1
        auto_shard_dataset = True

        def __init__(self):
            """There are no devices to lay out."""

    source = marked()
    keras.distribution.set_distribution(SecondOfTwo())
    try:
        losses = fit(source, epochs=2, shuffle=False)["loss"]
    finally:
        keras.distribution.set_distribution(None)
    shards = hasattr(keras.distribution.DataParallel, "num_data_shards")  # Keras 3.5 does not.
    own = slice(1, None, 2) if shards else slice(None)
    assert losses == pytest.approx([marks(n).reshape(5, 8)[own].mean() for n in (0, 1)])


def test_model_fit_refuses_a_sequence_that_begins_inside_an_epoch(fit):
    warnings.filterwarnings("ignore", "Your input ran out of data")  # Keras 3.5 wants a len().
    source = marked(skip=12)
    with pytest.raises(ValueError, match=r"skip=12.*tfsynth\.fit.*dataset\(\)"):
        fit(source)
    expected = [marks(0)[12:].mean(), marks(1).mean()]
    assert fit(source.dataset(), epochs=2)["loss"] == pytest.approx(expected)


def test_text_and_ragged_fields_reach_a_model_as_from_the_dataset():
    class Counter(keras.Model):
        def call(self, record):
            lengths = tf.cast(record["digits"].row_lengths(), tf.float32)
            return tf.stack([lengths, tf.strings.to_number(record["length"])], 1)

    source = Words(size=20, batch_size=8)
    found = Counter().predict(source, verbose=0)
    expected = source.records(0, 20)["length"].astype(float)
    np.testing.assert_array_equal(found, np.stack([expected, expected], 1))
    assert source[0]["length"].dtype == object


def test_a_pass_that_stops_one_batch_short_repeats_its_epoch():
    dataset = marked(fresh=True).dataset()

    def first_mark(data):
        return [float(x[0, 0]) for x, _ in data][0]  # noqa: RUF015

    seen = [first_mark(data) for data in (dataset.take(4), dataset.take(4), dataset, dataset)]
    assert seen == [marks(epoch)[0] for epoch in (0, 0, 0, 1)]
