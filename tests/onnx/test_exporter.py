import os
import sys
from pathlib import Path

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from keras import layers as L

import tfsynth
from tests.onnx.comparison import FEATURES, assert_matches_keras, chain, operators, session
from tfsynth.onnx import VerificationError, export, register_converter


def small():
    return chain(L.SimpleRNN(2))


def with_converter(converter):
    class Negate(keras.Layer):
        def call(self, x):
            return -x

    register_converter(Negate)(converter)
    return chain(Negate(name="negate"))


def shapes(entries):
    return {x.name: [d.dim_value or None for d in x.type.tensor_type.shape.dim] for x in entries}


def test_the_file_holds_the_returned_model_in_widely_loaded_versions():
    proto = export(small(), Path("new/folder/model.onnx"))
    assert onnx.load("new/folder/model.onnx") == proto
    assert ([(x.domain, x.version) for x in proto.opset_import], proto.ir_version) == (
        [("", 17)],
        8,
    )


def test_exporting_twice_gives_the_same_bytes():
    model = chain(L.Masking(), L.Bidirectional(L.GRU(2)))
    assert export(model, verify=False) == export(model, verify=False)


def test_dict_keys_name_inputs_and_outputs():
    inputs = {"b/c": keras.Input((2,), dtype="int64"), "a": keras.Input((None, FEATURES))}
    y = L.Concatenate()([L.GRU(2)(inputs["a"]), L.Dense(1)(inputs["b/c"])])
    model = keras.Model(inputs, {"y": y, "more": {"same": y}})
    graph = assert_matches_keras(model).graph
    assert shapes(graph.input) == {"a": [None, None, FEATURES], "b/c": [None, 2]}
    assert shapes(graph.output) == {"more_same": [None, 3], "y": [None, 3]}


def test_an_input_may_be_an_output_and_a_layer_may_give_several():
    x = keras.Input((None, FEATURES), name="x")
    model = keras.Model(x, [x, *L.GRU(2, return_state=True, name="gru")(x)])
    assert list(shapes(assert_matches_keras(model).graph.output)) == ["x_1", "gru", "gru_1"]


def test_a_shared_layer_s_weights_are_stored_once():
    pair, tower = [keras.Input((None, FEATURES)) for _ in range(2)], chain(L.GRU(7))
    proto = assert_matches_keras(keras.Model(pair, L.Dot(1)([tower(x) for x in pair])))
    assert [list(x.dims) for x in proto.graph.initializer].count([1, 21, 7]) == 1


def test_a_compiled_model_with_its_own_loss_exports():
    model = small()
    model.compile("adam", lambda y, guess: y - guess)
    assert_matches_keras(model)


def test_a_sequential_model_is_not_tied_to_the_batch_that_built_it():
    model = keras.Sequential([L.SimpleRNN(2)])
    model(np.zeros((4, 5, FEATURES), "float32"))
    assert list(shapes(export(model).graph.input).values()) == [[None, 5, FEATURES]]


def test_a_signature_frees_axes():
    proto = export(chain(L.GRU(2), shape=(4, FEATURES)), input_signature=keras.Input((None, 3)))
    assert shapes(proto.graph.input) == {"x": [None, None, FEATURES]}


def test_a_signature_fixes_axes():
    proto = export(small(), input_signature=[tf.TensorSpec((1, 9, FEATURES))])
    assert shapes(proto.graph.input) == {"x": [1, 9, FEATURES]}


@pytest.mark.parametrize("as_dict", [False, True])
def test_the_softmax_trainer_s_model_exports(as_dict):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=64)
    x = {"a/b": rng.normal(labels[:, None, None], size=(64, 2, 2)).astype("float32"), "n": labels}
    features = x if as_dict else rng.integers(9, size=(64, 4))
    model = tfsynth.train_softmax((features, labels), l2=0.1).model
    run = session(export(model))
    feed = x if as_dict else {run.get_inputs()[0].name: features}
    types = {entry.name: entry.type[7:-1].replace("float", "float32") for entry in run.get_inputs()}
    (got,) = run.run(None, {name: array.astype(types[name]) for name, array in feed.items()})
    np.testing.assert_allclose(got, model.predict_on_batch(features), atol=1e-5)


@pytest.mark.parametrize(
    ("converter", "error", "message"),
    [
        (lambda g, _, x: g.op("Abs", x), VerificationError, "'negate' differs from Keras by"),
        (lambda g, _, x: g.op("Mul", x, -1.01), VerificationError, "differs from Keras"),
        (lambda g, _, x: g.op("Log", x), VerificationError, "differs from Keras by nan"),
        (lambda g, _, x: g.slice(x, 1, slice(1, None)), VerificationError, "has the shape"),
        (lambda g, _, x: g.op("Negate", x), VerificationError, "not valid ONNX"),
        (lambda g, _, x: None, TypeError, "must return the results of graph.op"),
    ],
)
def test_a_wrong_graph_raises_and_leaves_the_old_file(converter, error, message):
    Path("model.onnx").write_text("old")
    with pytest.raises(error, match=message):
        export(with_converter(converter), "model.onnx")
    assert (os.listdir(), Path("model.onnx").read_text()) == (["model.onnx"], "old")


def test_a_full_disk_leaves_the_old_file(monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    Path("model.onnx").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left.*model\.onnx"):
        export(small(), "model.onnx", verify=False)
    assert (os.listdir(), Path("model.onnx").read_text()) == (["model.onnx"], "old")


@pytest.mark.parametrize("tokens", [False, True])
def test_verification_notices_an_ignored_mask(tokens):
    class FillPadding(keras.Layer):
        def call(self, x, mask=None):
            return x if mask is None else keras.ops.where(mask[..., None], x, 1.0)

    register_converter(FillPadding)(lambda graph, layer, x, mask: x)
    first = L.Embedding(5000, 2, mask_zero=True) if tokens else L.Masking(-7.0)
    with pytest.raises(VerificationError, match="differs"):
        export(chain(first, FillPadding(), shape=(None,) if tokens else (None, 2)))


@pytest.mark.parametrize(
    "last", [L.Identity, lambda: L.MaxPooling1D(2)]
)  # pooling makes NaN a number
def test_verification_skips_what_is_undefined_in_keras(last):
    layers = [L.Embedding(9, 2, mask_zero=True), L.GlobalAveragePooling1D(), L.RepeatVector(2)]
    layers += [L.GRU(2, return_sequences=True), last()]
    assert export(chain(*layers, shape=(None,), dtype="int32"), verify=True).graph.node


@pytest.mark.parametrize(
    "function",
    [
        lambda x: keras.ops.log(x) + keras.ops.sum(keras.ops.log(x)),  # NaN unless all are positive
        lambda x: x + keras.ops.sum(1 / keras.ops.sum(x * x, (1, 2))) * 0,  # NaN with an empty row
    ],
)
def test_a_wrong_graph_cannot_hide_behind_nan(function):
    class Partial(keras.Layer):
        def call(self, x):
            return function(x)

    model = chain(Partial())
    export(model, verify=True)
    register_converter(Partial)(lambda graph, layer, x: graph.op("Neg", x))
    with pytest.raises(VerificationError, match="differs from Keras"):
        export(model)
    with pytest.raises(VerificationError, match="only NaN"):
        export(model, example=np.full((1, 2, FEATURES), np.nan))


def test_verification_runs_keras_without_cudnn():
    model = chain(L.LSTM(2))
    model.layers[1].use_cudnn = True  # which makes Keras raise on a machine without a GPU
    export(model, verify=True)
    assert model.layers[1].use_cudnn is True


def test_a_simple_rnn_can_be_a_scan_beside_a_fused_gru():
    model = chain(L.SimpleRNN(2, return_sequences=True), L.GRU(2))
    found = set(operators(assert_matches_keras(model, fuse_simple_rnn=False)))
    assert found & {"RNN", "GRU", "Scan"} == {"GRU", "Scan"}


def test_verification_uses_the_example():
    model = with_converter(lambda g, _, x: g.op("Neg", g.op("Clip", x, -100.0, 100.0)))
    export(model)
    with pytest.raises(VerificationError, match="differs"):
        export(model, example=np.full((1, 2, FEATURES), 200))


def test_verification_finds_a_length_that_a_wide_convolution_accepts():
    assert export(chain(L.Conv1D(1, 20), L.GlobalMaxPooling1D()), verify=True).graph.node


def test_verification_leaves_a_model_s_state_alone():
    model = chain(L.SimpleRNN(2, stateful=True), batch=2)
    before = np.asarray(model(np.ones((2, 3, FEATURES), "float32")))
    export(model, verify=True)
    np.testing.assert_array_equal(model.layers[1].states[0], before)


def test_without_onnxruntime_the_evaluator_of_onnx_verifies(monkeypatch, recwarn):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    export(chain(L.MaxPooling1D(3, 1, "same"), L.Masking(), L.LSTM(2, "relu", "hard_sigmoid")))
    assert not [each for each in recwarn if "not verified" in str(each.message)]
    with pytest.raises(VerificationError, match="differs from Keras"):
        export(with_converter(lambda graph, _, x: graph.op("Abs", x)))


def test_a_graph_that_nothing_installed_can_run_is_called_unverified(monkeypatch):
    def convert(graph, layer, x):
        graph.domains["com.microsoft"] = 1
        return graph.op("Neg", graph.op("Gelu", x, domain="com.microsoft"))

    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.warns(UserWarning, match=r"not verified.*cannot run.*tfsynth\[onnxruntime\]"):
        export(with_converter(convert))
    with pytest.raises(VerificationError, match="Nothing was written"):
        export(with_converter(convert), verify=True)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"model": L.Dense(2)}, TypeError, "keras.Sequential"),
        ({"model": keras.Sequential([L.Dense(2)])}, ValueError, "keras.Input"),
        ({"path": "."}, IsADirectoryError, "is a folder"),
        ({"path": "nosuch://bucket/model.onnx"}, ValueError, "No driver is installed"),
        ({"path": 3}, TypeError, "path must be"),
        ({"opset": 9}, ValueError, "at least"),
        ({"verify": "no"}, TypeError, "True or False"),
        ({"input_signature": (1, 2)}, TypeError, "keras.Input"),
        ({"input_signature": keras.Input((None, 9))}, ValueError, "does not fit"),
        ({"example": (np.zeros((1, 2, FEATURES)), np.zeros(1))}, ValueError, "no labels"),
        ({"example": np.zeros((1, 2, 9))}, VerificationError, "Keras cannot run"),
    ],
)
def test_bad_arguments_are_explained(arguments, error, message):
    with pytest.raises(error, match=message):
        export(**{"model": small()} | arguments)
