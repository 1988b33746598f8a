"""``tfsynth.fit`` on arrays, tables, Datasets, Sequences and generators."""

import itertools
import tracemalloc
from functools import partial

import keras
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf

import tfsynth
from tests.training.models import (
    Batches,
    assert_trains_like_keras,
    compiled,
    linear,
    recorder,
    rows,
)

fit = partial(tfsynth.fit, verbose=0)
Dataset = tf.data.Dataset
X, Y = rows()


def sliced(count=43):
    return Dataset.from_tensor_slices(rows(count))


def generated(lengths=(8, 8, 3, 8, 8, 5, 8)):
    for at, length in enumerate(lengths):
        yield rows(length, seed=at)


def frame():
    table = pd.DataFrame(X).assign(flag=X[:, 0] > 0)
    return [table, pd.Series(Y[:, 0])]


def sentences():
    return Dataset.range(1, 20).map(lambda n: (tf.range(n), n))


def uneven():
    return Dataset.range(9).map(lambda n: (tf.zeros([1 + n // 4, 2]), tf.range(1 + n // 3) > 0))


DATA = {
    "arrays": (lambda: [X, Y], {"batch_size": 8, "sample_weight": Y[:, 0] ** 2}),
    "arrays in as many steps": (lambda: [X, Y], {"steps_per_epoch": 4}),
    "arrays in rounds": (lambda: [X, Y], {"batch_size": 5, "steps_per_epoch": 4, "epochs": 4}),
    "more arrays than a stack": (lambda: list(rows(1100)), {"batch_size": 1, "epochs": 1}),
    "tensors and text in a dict": (
        lambda: [{"a": tf.constant(X), "b": Y.astype(str).astype(object)[:, 0]}, Y],
        {},
    ),
    "a pandas frame": (frame, {"batch_size": 8}),
    "a Dataset": (lambda: sliced(300).batch(2).concatenate(sliced().batch(8)), {}),
    "a Dataset that a seed shuffles": (
        lambda: sliced().shuffle(50, seed=1).batch(8),
        {"epochs": 3},
    ),
    "a Dataset of unknown length": (lambda: sliced().batch(8).filter(lambda x, y: True), {}),
    "a Dataset whose fields have lengths of their own": (uneven, {}),
    "an endless Dataset": (lambda: sliced().repeat().batch(2), {"steps_per_epoch": 70}),
    "a Dataset in rounds": (lambda: sliced().batch(8), {"steps_per_epoch": 4, "epochs": 4}),
    "padded batches": (lambda: sentences().padded_batch(2), {}),
    "ragged batches": (lambda: sentences().ragged_batch(4), {}),
    "a Sequence": (Batches, {}),
    "an endless Sequence": (partial(Batches, None), {"steps_per_epoch": 3, "epochs": 1}),
    "a generator": (generated, {"epochs": 1}),
    "a generator in rounds": (generated, {"steps_per_epoch": 3}),
}


@pytest.mark.parametrize("name", DATA)
@pytest.mark.filterwarnings("ignore:Your input ran out")
def test_data_gives_the_batches_of_keras(name):
    make_data, options = DATA[name]
    assert_trains_like_keras(recorder, make_data, jit_compile=False, **options)


VALIDATION = {
    "a share": {"validation_split": 0.3, "sample_weight": Y[:, 0] ** 2},
    "arrays": {"validation_data": (*rows(9, 1), np.arange(9)), "validation_batch_size": 4},
    "some steps of a Dataset": {"validation_data": sliced().batch(4), "validation_steps": 3},
    "a Sequence": {"validation_data": lambda: Batches()},
}


@pytest.mark.parametrize("name", VALIDATION)
def test_validation_data_gives_the_scores_of_keras(name):
    assert_trains_like_keras(linear, lambda: [X, Y], **VALIDATION[name])


class Log(keras.Model):
    """Notes the first feature of each record that it is trained on."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def train_step(self, data):
        tf.numpy_function(lambda ids: self.seen.extend(ids.tolist()), [data[0][:, 0]], [])
        self.optimizer.iterations.assign_add(1)
        return {}


def test_arrays_are_shuffled_anew_in_each_epoch_and_call_by_the_optimizers_count():
    ids = np.arange(50)[:, None]
    at_once, in_turn = compiled(Log(), None), compiled(Log(), None)
    fit(at_once, ids, ids, batch_size=8, epochs=2)
    for _ in range(2):
        fit(in_turn, ids, ids, batch_size=8)
    first, second = at_once.seen[:50], at_once.seen[50:]
    assert sorted(first) == sorted(second) == list(range(50))
    assert sorted(first) != first != second and in_turn.seen == at_once.seen


def test_the_batches_of_a_sequence_are_shuffled_as_in_keras():
    class Numbered(Batches):
        def __getitem__(self, index):
            return (np.array([[index]]),)

    model = compiled(Log(), None)
    fit(model, Numbered(20), epochs=2)
    assert sorted(model.seen[:20]) == list(range(20)) != model.seen[:20] != model.seen[20:]


def test_a_tuple_is_x_and_y_if_the_loss_needs_labels_and_a_table_is_a_matrix():
    table = pa.table(dict(zip("abcd", X.T)))
    model = linear(optimizer=keras.optimizers.SGD(0.0))
    expected = model.evaluate(X, Y, verbose=0)
    assert fit(model, (table, Y)).history["loss"] == pytest.approx([expected])


def test_a_generator_may_use_its_arrays_again():
    def reusing():
        buffer = np.zeros((1, 1))
        for buffer[0, 0] in range(5):
            yield (buffer,)

    model = compiled(Log(), None)
    fit(model, reusing())
    assert model.seen == [0, 1, 2, 3, 4]


def test_an_iterator_is_not_read_past_the_last_step():
    def stop_at_two(step, logs):
        model.stop_training = step == 1

    model, numbers = recorder(), itertools.count()
    batches = ((np.array([[number]]),) for number in numbers)
    fit(model, batches, epochs=2, steps_per_epoch=3)
    assert next(numbers) == 6
    fit(model, batches, callbacks=[keras.callbacks.LambdaCallback(on_train_batch_end=stop_at_two)])
    assert next(numbers) == 9
    dataset = Dataset.from_generator(lambda: batches, output_signature=(tf.TensorSpec([1, 1]),))
    fit(model, dataset, steps_per_epoch=70)
    assert next(numbers) == 80


def test_an_iterator_that_is_used_up_ends_the_training_and_cannot_validate_again():
    model = linear()
    with pytest.warns(UserWarning, match="lasts for one epoch"):
        assert fit(model, generated(), epochs=3).epoch == [0]
    with pytest.raises(ValueError, match="validation_data gave no batches"):
        fit(model, X, Y, epochs=2, validation_data=generated())


class Broken(Exception):
    pass


class BrokenSource(tfsynth.Regression):
    def fetch(self, block):
        if len(block[0]) > 1:
            raise Broken
        return block


def test_an_error_in_the_data_comes_as_itself_after_the_steps_before_it():
    def breaking():
        yield from generated([8] * 3)
        raise Broken

    model = linear()
    with pytest.raises(Broken):
        fit(model, breaking())
    assert int(model.optimizer.iterations) == 3
    with pytest.raises(Broken):
        fit(model, BrokenSource(4))


def test_an_error_inside_a_dataset_comes_as_itself():
    _namesake = type("LookupError", (Exception,), {})

    def breaking():
        yield X[:8], Y[:8]
        raise LookupError("no such\nday")

    with pytest.raises(Broken):
        fit(linear(), BrokenSource(4).dataset())
    with pytest.raises(LookupError, match=r"^no such\nday$"):
        signature = sliced().batch(8).element_spec
        fit(linear(), Dataset.from_generator(breaking, output_signature=signature))
    tfsynth.write(rows(64), "a.tfrecord")
    data = tfsynth.read("a.tfrecord").map(lambda x, y: (x, y))
    with open("a.tfrecord", "r+b") as file:
        file.seek(-9, 2)
        file.write(b"spoil")
    with pytest.raises(tfsynth.CorruptRecordError) as raised:
        fit(linear(), data)
    assert raised.value.path.endswith("a.tfrecord")


def test_arrays_are_not_copied_whole():
    model = recorder()
    x = np.broadcast_to(np.zeros(100), (500_000, 100))  # 400 MB, if it were copied
    fit(model, x[:2000], batch_size=1000)
    tracemalloc.start()
    try:
        fit(model, x, batch_size=1000, steps_per_epoch=50)
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


def test_shuffle_is_refused_for_stored_rows_that_stay_in_order_behind_a_map_or_a_mixture():
    source = tfsynth.Arrays((X, Y))
    for data in (source, source.map(lambda rng, x, y: (x, y)), tfsynth.Mixture([source])):
        with pytest.raises(ValueError, match="keeps its own order"):
            fit(linear(), data, shuffle=True)
