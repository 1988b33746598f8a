"""Dense, Embedding, Masking, TimeDistributed, and the layers that do nothing at inference."""

import inspect
from typing import Any

from keras import layers

from tfsynth.onnx.builder import Value, is_float
from tfsynth.onnx.errors import refusal
from tfsynth.onnx.layers.activations import activate
from tfsynth.onnx.registry import register_converter
from tfsynth.onnx.walker import Graph


@register_converter(
    layers.ActivityRegularization,
    layers.AlphaDropout,
    layers.Dropout,
    layers.GaussianDropout,
    layers.GaussianNoise,
    layers.Identity,
    layers.SpatialDropout1D,
    layers.SpatialDropout2D,
    layers.SpatialDropout3D,
)
def _identity(graph: Graph, layer: Any, x: Any) -> Any:
    return x


@register_converter(layers.Dense)
def _dense(graph: Graph, layer: Any, x: Value) -> Value:
    y = graph.op("MatMul", graph.cast(x, graph.float_type(layer)), layer.kernel)
    if layer.bias is not None:
        y = graph.op("Add", y, layer.bias)
    return activate(graph, layer.activation, y.with_shape((*x.shape[:-1], layer.units)))


@register_converter(layers.Embedding)
def _embedding(graph: Graph, layer: Any, x: Value) -> Value:
    for name in graph.sources(x):
        graph.vocabularies[name] = min(layer.input_dim, graph.vocabularies.get(name, 2**31))
    ids = x if x.dtype in ("int32", "int64") else graph.cast(x, "int64")
    y = graph.op("Gather", graph.constant(layer.embeddings, graph.float_type(layer)), ids)
    if not layer.mask_zero:
        return y
    return y.with_mask(_differs(graph, x if is_float(x.dtype) else ids, 0))


@register_converter(layers.Masking)
def _masking(graph: Graph, layer: Any, x: Value) -> Value:
    graph.paddings.update(dict.fromkeys(graph.sources(x), layer.mask_value))
    x = graph.cast(x, graph.float_type(layer))
    mask = graph.reduce("Any", _differs(graph, x, layer.mask_value), [-1])
    return graph.op("Where", graph.op("Unsqueeze", mask, [-1]), x, 0.0).with_mask(mask)


def _differs(graph: Graph, x: Value, number: float) -> Value:
    return graph.op("Not", graph.op("Equal", x, graph.constant(number, x.dtype)))


@register_converter(layers.TimeDistributed)
def _time_distributed(graph: Graph, layer: Any, x: Value, mask: Value | None = None) -> Value:
    def steps_as_rows(z: Value) -> Value:
        shape = graph.op("Concat", [-1], graph.sizes(z, range(2, z.rank)), axis=0)
        return graph.op("Reshape", z, shape).with_shape((None, *z.shape[2:]))

    takes_mask = mask is not None and "mask" in inspect.signature(layer.layer.call).parameters
    options = {"mask": steps_as_rows(mask)} if mask and takes_mask else {}
    states = len(graph.states)
    y = graph.convert(layer.layer, steps_as_rows(x), **options)
    if len(graph.states) != states:
        raise refusal(layer, "it wraps a stateful layer", "Make that layer stateless.")
    shape = graph.op("Concat", graph.sizes(x, [0, 1]), graph.sizes(y, range(1, y.rank)), axis=0)
    return graph.op("Reshape", y, shape).with_shape((*x.shape[:2], *y.shape[1:]))
