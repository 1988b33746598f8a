import keras
import numpy as np
import pytest
import tensorflow as tf

import tfsynth
from tests.mock import checked_models
from tfsynth.testing import assert_same_records, check_model, check_source


class Centred(tfsynth.Source):
    def generate(self, rng, index):
        return index

    def fetch(self, block):
        return block - block[0]


class Sized(tfsynth.Source):
    def generate(self, rng, index):
        return index % self.batch_size


class Forgetful(tfsynth.Source):
    def __init__(self, offset=0, **options):
        super().__init__(**options)
        self.offset = offset

    def generate(self, rng, index):
        return index + self.offset

    def recipe_arguments(self):
        return {}


@pytest.mark.parametrize(
    "make, contract",
    [
        (Centred, "no other record"),
        (Sized, "must not depend on size, batch_size"),
        (lambda: Forgetful(1), "A recipe must"),
    ],
)
def test_check_source_names_the_broken_contract(make, contract):
    with pytest.raises(AssertionError, match=contract):
        check_source(make())


def test_check_source_wants_an_instance():
    with pytest.raises(TypeError, match="instance"):
        check_source(tfsynth.Bits)


@pytest.mark.parametrize(
    "a, b",
    [
        (np.zeros(2), np.zeros(2, "int64")),
        (np.zeros(2), np.zeros((2, 1))),
        (np.zeros(2), -np.zeros(2)),
        ({"x": np.zeros(2)}, {"y": np.zeros(2)}),
        (np.array([b"a"], object), np.array([b"b"], object)),
        (tf.ragged.constant([[1], [2, 3]]), tf.ragged.constant([[1, 2], [3]])),
    ],
)
def test_records_differ_by_type_shape_bits_names_and_row_lengths(a, b):
    assert_same_records(a, a)
    with pytest.raises(AssertionError, match="differ"):
        assert_same_records(a, b)


def test_a_sound_model_passes_and_is_left_as_it_was(capsys):
    model = checked_models.SOUND["many_one_hot_classes"]()
    model.optimizer.build(model.trainable_variables)
    variables = [*model.variables, *model.optimizer.variables]
    before = [variable.numpy() for variable in variables]
    check_model(model, progress=True)
    assert "chance=" in capsys.readouterr().err
    assert_same_records([variable.numpy() for variable in variables], before)


@pytest.mark.parametrize(
    "name",
    [
        "stopped_gradient",
        "no_gradient_at_all",
        "transposed_reshape",
        "ignored_input",
        "logits_for_probabilities",
        "softmax_of_a_softmax",
        "softmax_for_logits",
        "logarithm_of_zero",
        "tiny_learning_rate",
    ],
)
def test_a_faulty_model_fails_with_its_cause(name):
    make, cause = checked_models.FAULTY[name]
    with pytest.raises(AssertionError, match=cause):
        check_model(make(), steps=200)


def test_a_model_that_cannot_be_checked_is_told_why():
    model = keras.Sequential([keras.Input([2]), keras.layers.Dense(1)])
    with pytest.raises(ValueError, match=r"call model\.compile"):
        check_model(model)
    model.compile("adam")
    with pytest.raises(ValueError, match="needs a model that takes labels"):
        check_model(model)
