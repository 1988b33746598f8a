"""Exports a Keras model, and records what Keras answers for one batch."""

from typing import Any

import keras
import numpy as np
import onnx

from tfsynth.onnx import verification
from tfsynth.onnx.exporter import checked_bytes, convert_model, graph_inputs
from tfsynth.onnx.random_inputs import example_arrays
from tfsynth.onnx.walker import Graph


def record(
    graph: Graph, model: Any, batch: Any
) -> tuple[onnx.ModelProto, dict[str, np.ndarray], list[np.ndarray]]:
    """The ONNX model, an array for each of its inputs, and one for each of its outputs."""
    inputs = graph_inputs(graph, model, None, batch)
    proto = convert_model(graph, model, inputs)
    checked_bytes(proto)
    arrays = example_arrays(batch, keras.tree.flatten(inputs))
    feed = {info.name: _as_declared(x, info) for x, info in zip(arrays, proto.graph.input)}
    feed |= verification.present_states(graph)
    with verification.as_reference(model, graph):
        outputs = verification.predict(model, keras.tree.pack_sequence_as(inputs, arrays))
        outputs += [state.variable.numpy() for state in graph.states.values()]
    if any(verification.undefined(y).any() for y in outputs):
        raise ValueError("Keras gives NaN for the inputs of this case. Use other inputs.")
    expected = [_as_declared(y, info) for y, info in zip(outputs, proto.graph.output, strict=True)]
    return proto, feed, expected


def _as_declared(array: np.ndarray, info: onnx.ValueInfoProto) -> np.ndarray:
    """``array`` in the type that the graph declares. TensorFlow's bytes become text."""
    dtype = onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
    if dtype.kind != "O":
        return array.astype(dtype)
    texts = [x.decode() if isinstance(x, bytes) else str(x) for x in array.flat]
    return np.array(texts, object).reshape(array.shape)
