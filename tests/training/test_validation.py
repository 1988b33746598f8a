"""Validation data whose score would mislead, in ``tfsynth.fit`` and ``train_softmax``."""

import pandas as pd
import pytest

import tfsynth
from tests.training.models import SPARSE, classes, layers, linear, rows, stack

pytestmark = pytest.mark.filterwarnings("ignore:Your input ran out")


def by_fit(data, validation, steps=None):
    model = stack(layers.Dense(3, "softmax"), loss=SPARSE)
    options = {"steps_per_epoch": steps, "validation_data": validation, "validation_steps": steps}
    tfsynth.fit(model, data, epochs=2, verbose=0, **options)


def by_softmax(data, validation, steps=None):
    tfsynth.train_softmax(data, validation=validation, epochs=2, steps=steps)


both = pytest.mark.parametrize("train", [by_fit, by_softmax])


@both
def test_the_records_of_the_training_cannot_validate(train):
    source = classes()
    same = [source, source.dataset(), classes(size=7, batch_size=3), classes(epoch=1)]
    for validation in same:
        with pytest.raises(ValueError, match='split="validation"'):
            train(source, validation)
    with pytest.raises(ValueError, match="very records"):
        train(classes(size=None), classes(size=None, start=3), steps=2)


def test_other_records_of_the_same_split_can_validate():
    by_softmax(classes(), classes(seed=1))
    by_softmax(classes(), classes(epoch=2))
    by_softmax(classes(), classes(separation=9.0))
    by_softmax(classes(shard=(0, 2)), classes(shard=(1, 2)))
    by_softmax(classes(size=None), classes(size=None, start=4), steps=2)
    by_softmax(classes(size=None, start=5), classes(), steps=2)


def table(labels, columns="abcd", **options):
    features = dict(zip(columns, rows(len(labels))[0].T))
    return tfsynth.Sample(features | {"y": list(labels)}, **options)


@both
def test_other_classes_or_columns_are_refused(train):
    data = table("pqr")
    with pytest.raises(ValueError, match=r"class names .* \['q', 'r'\].*encoder="):
        train(data, table("qr"))
    with pytest.raises(ValueError, match=r"has 'a' where validation\w* has 'b'.*encoder="):
        train(data, table("pqr", "bacd"))
    train(data, table("qr", "bacd", encoder=data.encoder))
    train(data, table("pq"))


def test_a_table_that_fills_its_gaps_with_its_own_means_is_refused():
    def sample(values, **options):
        return tfsynth.Sample({"a": values, "kind": list("pqp")}, **options)

    data = sample([1.0, None, 3.0], missing="mean")
    with pytest.raises(ValueError, match="means of its own rows"):
        tfsynth.train_softmax(data, validation=sample([7.0, None, 9.0], missing="mean"))
    tfsynth.train_softmax(data, validation=sample([7.0, None, 9.0], encoder=data.encoder))


def test_a_frame_with_its_columns_in_another_order_is_refused():
    x, y = rows()
    frame = pd.DataFrame(x, columns=list("abcd"))
    with pytest.raises(ValueError, match="Column 2 is 'c' in the training data, but 'd'"):
        tfsynth.fit(linear(), frame, y, validation_data=(frame[list("abdc")], y))


def test_other_columns_are_refused_in_windows_and_behind_a_map():
    frame = pd.DataFrame(rows()[0], columns=list("abcd"))
    windows = [tfsynth.Windows(frame[list(order)], 2) for order in ("abcd", "bacd")]
    scaled = [table("pqr", order).map(lambda rng, x, y: (x / 2, y)) for order in ("abcd", "bacd")]
    for pair in (windows, scaled):
        for use in (lambda pair: by_fit(*pair), tfsynth.Mixture):
            with pytest.raises(ValueError, match=r"has 'a' where .* has 'b'"):
                use(pair)
    assert tfsynth.Concat([windows[0], tfsynth.Windows(frame.values, 2)]).info.columns == {}
