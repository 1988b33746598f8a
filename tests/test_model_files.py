"""Loading model files. tests/interop/test_old_models.py has files that old versions wrote."""

import json
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
from keras import layers as L

import tfsynth
from tfsynth import model_files

X = np.linspace(-3, 3, 30, dtype="float32").reshape(2, 5, 3)


def chain(*layers):
    return keras.Sequential([keras.Input((5, 3)), *layers])


def rewritten(model, change, version="2.2.4"):
    """An .h5 file of ``model``, after ``change`` has edited the entry of its first layer."""
    model.save("old.h5")
    with h5py.File("old.h5", "r+") as file:
        config = json.loads(file.attrs["model_config"])
        change(config["config"]["layers"][1])
        file.attrs["model_config"], file.attrs["keras_version"] = json.dumps(config), version
    return "old.h5"


@pytest.mark.parametrize("name", ["model.keras", "model.h5", "model.hdf5"])
def test_a_model_with_masks_operations_and_a_channel_comes_back(name):
    x = keras.Input((5, 3))
    y = L.GRU(2, return_sequences=True)(L.SpatialDropout1D(0.5)(L.Masking(-3.0)(x)))
    model = keras.Model(x, tfsynth.channels.ISI([1.0, 0.5])(L.Add()([y, y]) + 1))
    model.save(name)
    assert model_files.is_model_file(Path(name))
    np.testing.assert_array_equal(model_files.load(name)(X), model(X))


def test_the_content_decides_the_format_and_not_the_name():
    model = chain(L.Dense(2))
    model.save("model.h5")
    np.testing.assert_array_equal(model_files.load(Path("model.h5").rename("a.keras"))(X), model(X))


@pytest.mark.parametrize("version", ["2.15.0", "3.3.3"])
def test_old_arguments_and_initializers_are_translated(version):
    old = {"time_major": False, "recurrent_initializer": {"class_name": "OrthogonalInitializer"}}
    model = chain(L.LSTM(2))
    path = rewritten(model, lambda entry: entry["config"].update(old), version)
    np.testing.assert_array_equal(model_files.load(path)(X), model(X))


def test_the_hard_sigmoid_of_keras_2_keeps_its_slope_and_stays_fused():
    path = rewritten(chain(L.Activation("hard_sigmoid")), lambda entry: None)
    np.testing.assert_allclose(model_files.load(path)(X), np.clip(X / 5 + 0.5, 0, 1), atol=1e-6)
    path = rewritten(chain(L.LSTM(2, recurrent_activation="hard_sigmoid")), lambda entry: None)
    (node,) = (node for node in tfsynth.onnx.export(path).graph.node if node.op_type == "LSTM")
    (alpha,) = (each.floats for each in node.attribute if each.name == "activation_alpha")
    assert alpha == pytest.approx([0.2])


@pytest.mark.parametrize("version", ["3.4.1", "2.15.0"])
def test_a_recurrent_layer_passes_its_mask_on_as_it_did_when_saved(version):
    model = chain(L.Masking(), L.GRU(2, return_sequences=True), L.GRU(2))
    loaded = model_files.load(rewritten(model, lambda entry: None, version))
    padded = X * np.float32([1, 1, 1, 0, 0])[:, None]
    unpadded = model.layers[2](model.layers[1](X[:, :3]))
    np.testing.assert_allclose(loaded(padded), unpadded, atol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda entry: entry["config"].update(time_major=True), r"\(GRU\) has time_major=True"),
        (lambda entry: entry.update(class_name="CuDNNGRU"), r"\(CuDNNGRU\) has no equal"),
        (lambda entry: entry.update(class_name="Mine"), r"\(Mine\) is a custom class"),
    ],
)
def test_what_has_no_equal_is_refused_by_name(change, message):
    with pytest.raises(ValueError, match=f"Layer 'first' {message}"):
        model_files.load(rewritten(chain(L.GRU(2, name="first")), change))


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_code_in_a_file_is_not_run(name):
    chain(L.Lambda(lambda x: x + 1, name="mine")).save(name)
    with pytest.raises(ValueError, match=r"'mine' \(Lambda\) is Python code"):
        model_files.load(name)


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_a_custom_layer_loads_where_its_class_is_given(name):
    class Twice(keras.Layer):
        def call(self, x):
            return 2 * x

    chain(Twice()).save(name)
    with keras.saving.custom_object_scope({"Twice": Twice}):
        np.testing.assert_array_equal(model_files.load(name)(X), 2 * X)


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_the_losses_come_back(name):
    x = keras.Input((3,))
    model = keras.Model(x, [L.Dense(2, name="a")(x), L.Dense(2, name="b")(x)])
    model.compile(loss={"a": keras.losses.BinaryCrossentropy(from_logits=True), "b": "mse"})
    model.save(name)
    loss = model_files.load(name).loss
    assert (loss["a"].get_config(), loss["b"]) == (model.loss["a"].get_config(), "mse")


def test_weights_go_to_the_layers_of_their_names():
    model = chain(L.Dense(3, name="a"), L.Dense(3, name="b"))
    model.save("model.h5")
    with h5py.File("model.h5", "r+") as file:
        file["model_weights"].attrs["layer_names"] = ["b", "a"]
    np.testing.assert_array_equal(model_files.load("model.h5")(X), model(X))


def test_other_files_are_called_what_they_are():
    model = chain(L.Dense(1))
    model.save_weights("a.weights.h5")
    model.save("a.h5")
    Path("cut.h5").write_bytes(Path("a.h5").read_bytes()[:3000])
    with h5py.File("data.h5", "w") as file:
        file["x"] = X
    Path("folder").mkdir()
    messages = {
        "a.weights.h5": "weights alone",
        "cut.h5": "truncated",
        "data.h5": "no Keras model",
        "folder": "SavedModel",
    }
    for name, message in messages.items():
        with pytest.raises(ValueError, match=message):
            model_files.load(name)
    assert [model_files.is_model_file(name) for name in messages] == [True, True, False, False]
