"""Compares an export with Keras, independently of the exporter's own verification."""

import warnings

import keras
import numpy as np
import onnx
import onnxruntime
from keras import tree

import tfsynth

FEATURES, UNITS, VOCABULARY = 3, 4, 11
# Rows that are whole, padded on the right, padded on the left, full of holes, and empty.
REAL = np.array([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0], [0, 0, 1, 1, 1], [0, 1, 0, 1, 0], [0] * 5], bool)


def chain(*layers, shape=(None, FEATURES), dtype="float32", batch=None):
    x = y = keras.Input(shape, batch, dtype, name="x")
    with warnings.catch_warnings(action="ignore"):
        for layer in layers:
            y = layer(y)
    return keras.Model(x, y)


def randomize(model, rng):
    """Default weights hide mistakes: biases are zero and scales are one."""
    for weight in model.weights:
        positive = weight.name in ("moving_variance", "gamma")
        weight.assign(
            rng.uniform(0.5 if positive else -0.7, 0.7, weight.shape).astype(weight.dtype)
        )


def batch_for(tensor, rng, rows, steps):
    shape = [size or (steps if axis else rows) for axis, size in enumerate(tensor.shape)]
    array = (
        rng.normal(size=shape) if "float" in tensor.dtype else rng.integers(1, VOCABULARY, shape)
    )
    if len(shape) > 2 or (len(shape) == 2 and "float" not in tensor.dtype):
        stretched = REAL[np.arange(shape[0]) % 5][:, np.arange(shape[1]) * 5 // shape[1]]
        array[~stretched] = 0
    return array.astype(tensor.dtype)


def session(proto):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(proto.SerializeToString(), options)


def operators(proto):
    """The operator of every node, in subgraphs too."""
    found, graphs = [], [proto.graph]
    while graphs:
        for node in graphs.pop().node:
            found.append(node.op_type)
            graphs += [a.g for a in node.attribute if a.type == onnx.AttributeProto.GRAPH]
    return found


def is_fused(proto):
    found = set(operators(proto))
    return bool(found & {"LSTM", "GRU", "RNN"}) and not found & {"Loop", "Scan"}


def assert_matches_keras(model, *, inputs=None, sizes=((5, 5),), tolerance=1e-4, **options):
    """Export ``model`` with random weights, and compare one call for each ``(rows, steps)``."""
    rng = np.random.default_rng(0)
    randomize(model, rng)
    proto = tfsynth.onnx.export(model, verify=False, **options)
    if inputs is None:
        inputs = model.input if isinstance(model, keras.Function) else model.inputs[0]
    run, flat = session(proto), tree.flatten(inputs)
    declared = run.get_inputs()
    state = {x.name: np.zeros(x.shape, "float32") for x in declared[len(flat) :]}
    for rows, steps in sizes:
        arrays = [batch_for(tensor, rng, rows, steps) for tensor in flat]
        with warnings.catch_warnings(action="ignore"):
            tensors = [keras.ops.convert_to_tensor(array) for array in arrays]
            wanted = tree.flatten(model(tree.pack_sequence_as(inputs, tensors)))
        got = run.run(None, {x.name: array for x, array in zip(declared, arrays)} | state)
        assert len(got) == len(wanted) + len(state)
        state = dict(zip(state, got[len(wanted) :]))
        for ours, theirs in zip(got, map(np.asarray, wanted)):
            assert ours.shape == theirs.shape
            assert ours.dtype == theirs.dtype or theirs.dtype.name == "bfloat16"
            np.testing.assert_allclose(ours, theirs.astype(ours.dtype), tolerance, tolerance)
    return proto
