import json
import math
import pickle

import keras
import numpy as np
import pytest
from keras import layers

import tfsynth
from tests.mock import zoo
from tfsynth import Field, Like, infer_schema
from tfsynth.testing import assert_same_records


@pytest.mark.parametrize("name", zoo.MODELS)
def test_a_model_fits_its_mock_with_a_finite_loss(name):
    model = zoo.compiled(name)
    model.run_eagerly = name not in ("text", "transformer", "stateful")  # which is quicker
    history = model.fit(
        tfsynth.like(model, seq_length=12, size=4, fresh=False), shuffle=False, verbose=0
    )
    assert math.isfinite(history.history["loss"][0])


@pytest.mark.parametrize(
    ("name", "highs"),
    [
        ("nested_embeddings", {"x/0": 70_000, "x/1": 12}),
        ("transformer", {"ids": 300, "y": 300}),
        ("float_ids_per_step", {"x": 5000, "y": 9}),
        ("subclassed", {"x": 40, "y": 6}),
        ("categories", {"x": 6}),
        ("own_loss", {"y": 11}),
    ],
)
def test_ids_and_classes_span_the_tables_that_they_index(name, highs):
    schema = infer_schema(zoo.compiled(name), seq_length=12)
    assert {n: (schema[n].low, schema[n].high) for n in highs} == {n: (0, highs[n]) for n in highs}


def test_an_id_with_an_offset_stays_inside_its_table():
    ids = keras.Input((2,), dtype="int32")
    model = keras.Model(ids, layers.Embedding(30, 2)(ids + np.array([0, 20], "int32")))
    assert infer_schema(model)["x"].high == 10


def test_lookups_get_their_vocabularies():
    schema = infer_schema(zoo.compiled("lookups"))
    assert (schema["x/0"].choices, schema["x/1"].choices) == (("red", "grün", "blue"), (404, 7, -3))
    sentences = Like(zoo.compiled("text")).records(0, 9)[0]
    assert set(b" ".join(sentences).split()) == {b"the", b"cat", b"sat"}


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("binary", {"y": Field("float32", (1,), choices=(0, 1))}),
        ("hinge", {"y": Field("float32", (1,), choices=(-1, 1))}),
        ("one_hot_images", {"y": Field("float32", (7,), one_hot=True)}),
        ("float_ids_per_step", {"y": Field("int64", (-1,), 0, 9)}),
        ("strided_segmentation", {"y": Field("int64", (64, 64), 0, 4)}),
        ("listed_losses", {"y/0": Field("int64", (), 0, 5), "y/1": Field("float32", (1,))}),
        (
            "named_losses",
            {"y/0": Field("float32", (1,)), "y/1": Field("float32", (5,), one_hot=True)},
        ),
    ],
)
def test_each_output_gets_the_labels_of_its_loss(name, labels):
    schema = infer_schema(zoo.compiled(name))
    assert {key: schema[key] for key in schema if key != "x"} == labels


def test_the_class_form_feeds_text_to_keras_too():
    model = zoo.compiled("text")
    assert math.isfinite(model.evaluate(Like(model, size=4), verbose=0))


def test_an_uncompiled_model_gets_inputs_that_predict_takes():
    single, several = zoo.regression()[0], zoo.nested_embeddings()[0]
    assert Like(single, size=3)[0].shape == (3, 5)
    assert several.predict(Like(several, size=3), verbose=0).shape == (3, 1)


def test_inference_leaves_a_models_state_alone():
    model = zoo.compiled("stateful")
    before = [variable.numpy() for variable in model.variables]
    infer_schema(model)
    assert_same_records([variable.numpy() for variable in model.variables], before)


def test_a_mock_is_copied_without_its_model():
    model = zoo.compiled("nested_embeddings")
    model.save("model.keras")
    source = Like(model, size=3)
    assert infer_schema("model.keras") == source.schema
    assert len(pickle.dumps(source)) < 2000
    copy = tfsynth.from_config(json.loads(json.dumps(source.get_config())))
    assert_same_records(copy[0], source[0])


def test_a_model_without_an_input_shape_is_told_how_to_get_one():
    for model in (keras.Sequential([layers.Dense(2)]), zoo.Tagger()):
        with pytest.raises(ValueError, match=r"keras.Input\(shape\), or call it once"):
            Like(model)
    given = {"x": {"type": "int32", "shape": [3], "high": 40}}
    assert Like(zoo.Tagger(), schema=given).element_spec.shape == (32, 3)


def test_the_default_length_fits_a_table_of_positions_and_a_given_one_must():
    model = zoo.compiled("transformer")
    assert {part.shape[1] for part in keras.tree.flatten(Like(model).element_spec[0])} == {20}
    with pytest.raises(ValueError, match="length of 128, pass another seq_length"):
        Like(model, seq_length=128)


def test_labels_that_cannot_be_inferred_can_be_described():
    def last_of_nine(labels, outputs):
        return (labels[:, 8] - outputs[:, 0]) ** 2

    model = zoo.regression()[0]
    model.compile(loss=last_of_nine)
    with pytest.raises(ValueError, match=r"last_of_nine.*schema=\{'y'"):
        Like(model)
    assert Like(model, schema={"y": {"type": "float32", "shape": [9]}})[0][1].shape == (32, 9)
    with pytest.raises(ValueError, match="Did you mean 'x'"):
        Like(model, schema={"xx": "int8", "y": "int8"})


def test_inputs_have_the_statistics_that_normalization_expects():
    normalize = layers.Normalization(mean=[-119.6, 35.6, 28.6], variance=[4.0, 4.41, 144.0])
    place, age = keras.Input([2]), keras.Input([1], dtype="int32")
    joined = layers.Concatenate()([place, keras.ops.cast(age, "float32")])
    model = keras.Model([place, age], zoo.stack((3,), normalize, layers.Dense(1))(joined))
    model.compile("sgd", "mse")
    schema = infer_schema(model)
    assert schema["x/0"] == Field("float32", (2,), mean=(-119.6, 35.6), std=(2, 2.1))
    assert schema["x/1"] == Field("int32", (1,), mean=28.6, std=12)
    assert model.fit(Like(model, size=640), shuffle=False, verbose=0).history["loss"][0] < 3


@pytest.mark.parametrize(
    ("first", "low", "high"),
    [
        (lambda: [layers.Rescaling(1 / 255), layers.Normalization(mean=0.5, variance=0.1)], 0, 255),
        (lambda: [layers.Resizing(3, 3), layers.Rescaling(1 / 127.5, -1)], 0, 255),
        (lambda: [layers.Rescaling([0.5, 0.1], [0, -5])], (0, 40), (2, 60)),
        (lambda: [layers.Discretization([20.0, 30.0, 60.0])], 0, 80),
    ],
)
def test_inputs_have_the_range_that_the_first_layer_expects(first, low, high):
    field = infer_schema(zoo.stack((5, 5, 2), *first(), layers.Dense(1)))["x"]
    assert (field.low, field.high, field.mean) == (low, high, None)


def test_what_a_model_masks_is_padding():
    ids = infer_schema(zoo.compiled("float_ids_per_step"))["x"]
    frames = infer_schema(zoo.stack((9, 2), layers.Masking(-1), layers.SimpleRNN(1)))["x"]
    assert [(field.length, field.pad) for field in (ids, frames)] == [((1, -1), 0), ((1, 9), -1)]


def test_mask_inputs_mark_the_padding_of_their_own_sequences():
    names = ["decoder_mask", "encoder_ids", "encoder_mask", "decoder_ids", "position_ids"]
    inputs = [keras.Input([None], dtype="int32", name=name) for name in names]
    outputs = [x if "mask" in x.name else layers.Embedding(50, 2)(x) for x in inputs]
    model = keras.Model(inputs, [layers.Identity()(x) for x in outputs])
    decoder_mask, encoder, encoder_mask, decoder, places = Like(model, seq_length=(5, 7, 7, 5, 3))[
        0
    ][0]
    assert (encoder.shape, decoder.shape, places[0].tolist()) == ((32, 7), (32, 5), [0, 1, 2])
    assert np.array_equal(encoder_mask, encoder > 0) and np.array_equal(decoder_mask, decoder > 0)
    assert 0.3 < encoder_mask.mean() < 0.8


def test_each_open_axis_can_have_its_own_length():
    model = zoo.compiled("strided_segmentation")
    for lengths in ((4, 10), {"x": [4, 10]}):
        x, y = Like(model, seq_length=lengths).element_spec
        assert (x.shape, y.shape) == ((32, 4, 10, 1), (32, 2, 5))
    with pytest.raises(ValueError, match=r"3 lengths.*x: \[-1, -1, 1\]"):
        Like(model, seq_length=(4, 10, 2))


def test_a_ragged_field_is_padded_for_a_model_and_its_mask_follows():
    model = zoo.compiled("transformer")
    given = {"ids": {"type": "int32", "length": [3, 9], "low": 1, "high": 50}}
    x, y = Like(model, schema=given)[0]
    assert x["ids"].shape == y.shape == (32, 9)
    assert np.array_equal(x["padding_mask"], x["ids"] > 0)
    assert x["padding_mask"].sum(1).min() == 3


def test_a_model_with_only_a_train_step_gets_the_fields_that_it_is_given():
    class OwnStep(keras.Model):
        def train_step(self, data):
            return {"sum": keras.ops.sum(data[0]) * data[1][0]}

    model = OwnStep()
    model.compile()
    with pytest.raises(ValueError, match="Describe the field yourself"):
        Like(model)
    ones = {"type": "float32", "choices": [1]}
    source = Like(model, schema={"x": ones | {"shape": [2]}, "y": ones}, size=32)
    assert model.fit(source, shuffle=False, verbose=0).history["sum"] == [64]
    assert list(Like(model, schema={"image": ones})[0]) == ["image"]


def test_the_labels_of_compute_loss_are_found_by_trial_or_given():
    class OwnLoss(zoo.Tagger):
        def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
            return zoo.SPARSE(from_logits=True)(y, y_pred)

    model = OwnLoss()
    model(np.zeros((1, 7), "int32"))
    model.compile()
    assert infer_schema(model)["y"] == Field("int64", (7,), 0, 6)
    given = {"y": {"type": "int8", "shape": [7], "high": 2}, "sample_weight": "float32"}
    assert [part.dtype for part in Like(model, schema=given)[0]] == ["int32", "int8", "float32"]
