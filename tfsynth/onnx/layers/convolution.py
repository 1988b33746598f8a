"""Convolution and pooling, over one, two or three axes."""

from typing import Any

import numpy as np
from keras import layers

from tfsynth.onnx import formulas
from tfsynth.onnx.builder import Value
from tfsynth.onnx.layers.activations import activate
from tfsynth.onnx.registry import register_converter
from tfsynth.onnx.walker import Graph

_MAX_POOLS = (layers.MaxPooling1D, layers.MaxPooling2D, layers.MaxPooling3D)
_AVERAGE_POOLS = (layers.AveragePooling1D, layers.AveragePooling2D, layers.AveragePooling3D)


@register_converter(layers.Conv1D, layers.Conv2D, layers.Conv3D)
def _convolution(graph: Graph, layer: Any, x: Value) -> Value:
    kernel = np.moveaxis(np.asarray(layer.kernel), (-1, -2), (0, 1))
    spans = [(size - 1) * rate + 1 for size, rate in zip(layer.kernel_size, layer.dilation_rate)]
    y, pads = _padded(graph, layer, _channels_first(graph, layer, x), spans, 0.0)
    y = graph.op(
        "Conv",
        y,
        kernel,
        layer.bias if layer.use_bias else None,
        kernel_shape=list(layer.kernel_size),
        strides=list(layer.strides),
        dilations=list(layer.dilation_rate),
        group=layer.groups,
        pads=pads,
    )
    y = _channels_back(graph, layer, y, x.rank).with_shape(layer.compute_output_shape(x.shape))
    return activate(graph, layer.activation, y)


@register_converter(*_MAX_POOLS, *_AVERAGE_POOLS)
def _pooling(graph: Graph, layer: Any, x: Value) -> Value:
    def pool(operator: str, z: Value, fill: float) -> Value:
        z, pads = _padded(graph, layer, z, layer.pool_size, fill)
        window, strides = list(layer.pool_size), list(layer.strides)
        return graph.op(operator, z, kernel_shape=window, strides=strides, pads=pads)

    z = _channels_first(graph, layer, x)
    if isinstance(layer, _MAX_POOLS):
        return _channels_back(graph, layer, pool("MaxPool", z, -np.inf), x.rank)
    y = pool("AveragePool", z, 0.0)
    if _pads_at_run_time(layer, z):  # the padding was averaged in, which Keras does not do
        ones = graph.op("Expand", graph.constant(1, x.dtype), graph.op("Shape", z))
        y = graph.op("Div", y, pool("AveragePool", ones.with_shape(z.shape), 0.0))
    return _channels_back(graph, layer, y, x.rank)


@register_converter(layers.GlobalMaxPooling1D, layers.GlobalMaxPooling2D, layers.GlobalMaxPooling3D)
def _global_max(graph: Graph, layer: Any, x: Value) -> Value:
    return formulas.reduction(graph, "Max", x, _spatial_axes(layer, x), layer.keepdims)


@register_converter(
    layers.GlobalAveragePooling1D, layers.GlobalAveragePooling2D, layers.GlobalAveragePooling3D
)
def _global_average(graph: Graph, layer: Any, x: Value, mask: Value | None = None) -> Value:
    axes, x = _spatial_axes(layer, x), graph.cast(x, graph.float_type(layer))
    if mask is None:
        return graph.reduce("Mean", x, axes, layer.keepdims)
    mask = graph.op("Unsqueeze", graph.cast(mask, "bool"), [3 - axes[0]])
    total = graph.reduce("Sum", graph.op("Where", mask, x, 0.0), axes, layer.keepdims)
    count = graph.reduce("Sum", graph.cast(mask, x.dtype), axes, layer.keepdims)
    mean = graph.op("Div", total, count)
    graph.masked_means.add(mean.name)
    return mean


def _spatial_axes(layer: Any, x: Value) -> list[int]:
    first = 1 if layer.data_format == "channels_last" else 2
    return list(range(first, first + x.rank - 2))


def _channels_first(graph: Graph, layer: Any, x: Value) -> Value:
    x = graph.cast(x, graph.float_type(layer))
    if layer.data_format == "channels_first":
        return x
    order = [0, x.rank - 1, *range(1, x.rank - 1)]
    return graph.op("Transpose", x, perm=order).with_shape(x.shape[axis] for axis in order)


def _channels_back(graph: Graph, layer: Any, y: Value, rank: int) -> Value:
    if layer.data_format == "channels_first":
        return y
    return graph.op("Transpose", y, perm=[0, *range(2, rank), 1])


def _pads_at_run_time(layer: Any, x: Value) -> bool:
    return layer.padding == "same" and any(
        size is None and stride > 1 for size, stride in zip(x.shape[2:], layer.strides)
    )


def _padded(graph: Graph, layer: Any, x: Value, spans: Any, fill: float) -> tuple[Value, list[int]]:
    """The input and ``pads`` attribute of a node with windows ``spans`` wide.

    Backends disagree about ``auto_pad`` with dilation or with strides wider than the window, so
    the amounts are always spelled out.
    """
    spans, strides, none = np.array(spans), np.array(layer.strides), [0] * len(spans)
    if layer.padding == "valid":
        return x, none + none
    if layer.padding == "causal":
        return x, (spans - 1).tolist() + none
    if not _pads_at_run_time(layer, x):
        sizes = np.array([size or 1 for size in x.shape[2:]])
        amounts = np.maximum(spans - 1 - (sizes - 1) % strides, 0)
        return x, (amounts // 2).tolist() + (amounts - amounts // 2).tolist()
    last = graph.op("Sub", graph.sizes(x, range(2, x.rank)), 1)
    total = graph.op("Sub", (spans - 1).tolist(), graph.op("Mod", last, strides.tolist()))
    total = graph.op("Max", total, 0)
    before = graph.op("Div", total, 2)
    pads = graph.op("Concat", [0, 0], before, [0, 0], graph.op("Sub", total, before), axis=0)
    return graph.op("Pad", x, pads, fill), none + none
