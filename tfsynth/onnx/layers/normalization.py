"""Layers that shift and scale."""

from typing import Any

import keras
import numpy as np
from keras import layers

from tfsynth.onnx.builder import Value
from tfsynth.onnx.errors import UnsupportedLayerError
from tfsynth.onnx.registry import register_converter
from tfsynth.onnx.walker import Graph


@register_converter(layers.BatchNormalization)
def _batch(graph: Graph, layer: Any, x: Value, mask: Value | None = None) -> Value:
    scale = 1 / np.sqrt(np.asarray(layer.moving_variance).astype("float64") + layer.epsilon)
    if layer.scale:
        scale *= np.asarray(layer.gamma)
    offset = -scale * np.asarray(layer.moving_mean)
    if layer.center:
        offset += np.asarray(layer.beta)
    return _affine(graph, graph.cast(x, graph.float_type(layer)), x, _axes(layer, x), scale, offset)


@register_converter(layers.LayerNormalization)
def _layer(graph: Graph, layer: Any, x: Value) -> Value:
    axes, x = _axes(layer, x), graph.cast(x, graph.float_type(layer))
    if layer.rms_scaling:  # which, despite its name, divides by the standard deviation
        deviation = _root_mean_square(graph, _centered(graph, x, axes), axes, layer.epsilon)
        return _affine(graph, graph.op("Div", x, deviation), x, axes, layer.gamma, None)
    if graph.opset >= 17 and axes == [x.rank - 1]:
        gamma = np.ones(x.shape[-1] or 1) if layer.gamma is None else layer.gamma
        return graph.op("LayerNormalization", x, gamma, layer.beta, epsilon=float(layer.epsilon))
    return _affine(
        graph, _standardized(graph, x, axes, layer.epsilon), x, axes, layer.gamma, layer.beta
    )


@register_converter(layers.GroupNormalization)
def _group(graph: Graph, layer: Any, x: Value) -> Value:
    (axis,) = _axes(layer, x)
    if axis != x.rank - 1:
        raise UnsupportedLayerError("its groups are not on the last axis")
    groups = graph.op("Reshape", x, [0, -1, layer.groups, x.shape[-1] // layer.groups])  # type: ignore[operator]
    groups = _standardized(graph, groups, [1, 3], layer.epsilon)
    y = graph.op("Reshape", groups, graph.op("Shape", x))
    return _affine(graph, y, x, [axis], layer.gamma, layer.beta)


@register_converter(layers.UnitNormalization)
def _unit(graph: Graph, layer: Any, x: Value) -> Value:
    return unit_length(graph, graph.cast(x, graph.float_type(layer)), _axes(layer, x), 1e-12)


@register_converter(layers.Normalization)
def _adapted(graph: Graph, layer: Any, x: Value) -> Value:
    x, mean = graph.cast(x, graph.float_type(layer)), np.asarray(layer.mean)
    deviation = np.maximum(np.sqrt(np.asarray(layer.variance)), keras.config.epsilon())
    if layer.invert:
        return graph.op("Add", graph.op("Mul", x, deviation), mean)
    return graph.op("Div", graph.op("Sub", x, mean), deviation)


@register_converter(layers.Rescaling)
def _rescaling(graph: Graph, layer: Any, x: Value) -> Value:
    scale, offset = np.asarray(layer.scale, "float64"), np.asarray(layer.offset, "float64")
    if scale.ndim and keras.config.image_data_format() == "channels_first":
        raise UnsupportedLayerError("it scales each channel of a channels_first image")
    return graph.op("Add", graph.op("Mul", graph.cast(x, graph.float_type(layer)), scale), offset)


def _rms(graph: Graph, layer: Any, x: Value) -> Value:
    y = graph.op("Div", x, _root_mean_square(graph, x, _axes(layer, x), layer.epsilon))
    return graph.op("Mul", y, layer.scale)


if hasattr(layers, "RMSNormalization"):
    register_converter(layers.RMSNormalization)(_rms)


def unit_length(graph: Graph, x: Value, axes: list[int], epsilon: float) -> Value:
    """``x`` divided by its Euclidean norm over ``axes``, or by ``epsilon`` if that is larger."""
    squares = graph.reduce("Sum", graph.op("Mul", x, x), axes, keepdims=True)
    return graph.op("Div", x, graph.op("Max", graph.op("Sqrt", squares), epsilon))


def _axes(layer: Any, x: Value) -> list[int]:
    return sorted(axis % x.rank for axis in np.atleast_1d(layer.axis).tolist())


def _centered(graph: Graph, x: Value, axes: list[int]) -> Value:
    return graph.op("Sub", x, graph.reduce("Mean", x, axes, keepdims=True))


def _root_mean_square(graph: Graph, x: Value, axes: list[int], epsilon: float) -> Value:
    mean = graph.reduce("Mean", graph.op("Mul", x, x), axes, keepdims=True)
    return graph.op("Sqrt", graph.op("Add", mean, float(epsilon)))


def _standardized(graph: Graph, x: Value, axes: list[int], epsilon: float) -> Value:
    centered = _centered(graph, x, axes)
    return graph.op("Div", centered, _root_mean_square(graph, centered, axes, epsilon))


def _affine(graph: Graph, y: Value, like: Value, axes: list[int], scale: Any, offset: Any) -> Value:
    """Scale and shift ``y``, which has the shape of ``like``, by weights that span ``axes``."""
    shape: Any = [like.shape[axis] if axis in axes else 1 for axis in range(axes[0], like.rank)]
    for operator, weight in (("Mul", scale), ("Add", offset)):
        if weight is not None:
            y = graph.op(operator, y, np.asarray(weight).reshape(shape))
    return y
