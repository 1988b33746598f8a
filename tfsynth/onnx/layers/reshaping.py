"""Layers that move values without changing them."""

import math
from typing import Any

from keras import layers

from tfsynth.onnx.builder import Value
from tfsynth.onnx.registry import register_converter
from tfsynth.onnx.walker import Graph


@register_converter(layers.Reshape)
def _reshape(graph: Graph, layer: Any, x: Value) -> Value:
    return graph.op("Reshape", x, [0, *layer.target_shape])


@register_converter(layers.Flatten)
def _flatten(graph: Graph, layer: Any, x: Value) -> Value:
    width = -1 if None in x.shape[1:] else math.prod(x.shape[1:])  # type: ignore[arg-type]
    if layer.data_format == "channels_first" and x.rank > 2:
        x = graph.op("Transpose", x, perm=[0, *range(2, x.rank), 1])
    return graph.op("Reshape", x, [0, width])


@register_converter(layers.Permute)
def _permute(graph: Graph, layer: Any, x: Value) -> Value:
    return graph.op("Transpose", x, perm=[0, *layer.dims])


@register_converter(layers.RepeatVector)
def _repeat_vector(graph: Graph, layer: Any, x: Value) -> Value:
    return graph.op("Tile", graph.op("Unsqueeze", x, [1]), [1, layer.n, 1])


@register_converter(layers.ZeroPadding1D)
def _zero_padding(graph: Graph, layer: Any, x: Value) -> Value:
    axis = 2 if getattr(layer, "data_format", None) == "channels_first" else 1
    pads = [0] * 6
    pads[axis], pads[axis + 3] = layer.padding
    return graph.op("Pad", x, pads)


@register_converter(layers.Cropping1D)
def _cropping(graph: Graph, layer: Any, x: Value) -> Value:
    return graph.slice(x, 1, slice(layer.cropping[0], -layer.cropping[1] or None))


@register_converter(layers.UpSampling1D)
def _up_sampling(graph: Graph, layer: Any, x: Value) -> Value:
    repeated = graph.op("Tile", x, [1, 1, layer.size])
    return graph.op("Reshape", repeated, [0, -1, x.shape[2] or 0])
