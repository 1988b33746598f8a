"""Layers that merge tensors, and with them their masks."""

import functools
import string
from collections.abc import Sequence
from typing import Any

import keras
from keras import layers

from tfsynth.onnx.builder import Value
from tfsynth.onnx.layers.normalization import unit_length
from tfsynth.onnx.registry import register_converter
from tfsynth.onnx.walker import Graph


@register_converter(layers.Add, layers.Average, layers.Subtract)
def _linear(graph: Graph, layer: Any, inputs: Sequence[Value]) -> Value:
    operator = "Sub" if isinstance(layer, layers.Subtract) else "Add"
    y = _fold(graph, operator, _aligned(graph, inputs))
    if isinstance(layer, layers.Average):
        y = graph.op("Div", graph.cast(y, graph.float_type(layer)), float(len(inputs)))
    return y.with_mask(_either_mask(graph, inputs))


@register_converter(layers.Multiply)
def _multiply(graph: Graph, layer: Any, inputs: Sequence[Value]) -> Value:
    # A masked factor counts as 1, and a product of masked factors alone as 0.
    factors = [_where_real(graph, x, x, 1) for x in _aligned(graph, inputs)]
    y = _fold(graph, "Mul", factors).with_mask(_either_mask(graph, inputs))
    return _where_real(graph, y, y, 0).with_mask(y.mask)


@register_converter(layers.Maximum, layers.Minimum)
def _extreme(graph: Graph, layer: Any, inputs: Sequence[Value]) -> Value:
    y, *others = _aligned(graph, inputs)
    for x in others:  # where one side is masked, the other is taken
        other = _where_real(graph, x, x, y)
        operator = "Max" if isinstance(layer, layers.Maximum) else "Min"
        merged = graph.op(operator, _where_real(graph, y, y, other), other)
        y = merged.with_mask(_either_mask(graph, [y, x]))
    return y.with_mask(_either_mask(graph, inputs))


@register_converter(layers.Concatenate)
def _concatenate(graph: Graph, layer: Any, inputs: Sequence[Value]) -> Value:
    y = graph.op("Concat", *promoted(graph, inputs), axis=layer.axis)
    if not any(x.mask for x in inputs):
        return y
    masks = [_real_steps(graph, x) for x in inputs]
    axis = layer.axis % inputs[0].rank
    if axis == inputs[0].rank - 1:
        return y.with_mask(_fold(graph, "Or", masks))
    return y.with_mask(graph.op("Concat", *masks, axis=axis))


@register_converter(layers.Dot)
def _dot(graph: Graph, layer: Any, inputs: Sequence[Value]) -> Value:
    axes = [layer.axes] * 2 if isinstance(layer.axes, int) else layer.axes
    letters, terms, operands = iter(string.ascii_lowercase[2:]), [], []
    for x, axis in zip(promoted(graph, inputs), axes):
        axis %= x.rank
        terms.append("a" + "".join("b" if i == axis else next(letters) for i in range(1, x.rank)))
        epsilon = keras.config.epsilon()
        operands.append(unit_length(graph, x, [axis], epsilon) if layer.normalize else x)
    kept = "".join(term[1:] for term in terms).replace("b", "")
    y = graph.op("Einsum", *operands, equation=f"{','.join(terms)}->a{kept}")
    return y if kept else graph.op("Unsqueeze", y, [1])


def promoted(graph: Graph, inputs: Sequence[Value]) -> list[Value]:
    """The inputs in the one type that Keras would compute in."""
    types = {x.dtype for x in inputs}
    dtype = keras.backend.result_type(*types) if len(types) > 1 else inputs[0].dtype
    return [graph.cast(x, dtype) for x in inputs]


def _aligned(graph: Graph, inputs: Sequence[Value]) -> list[Value]:
    """The inputs at one rank. New axes go after the batch, and cost an input its mask."""
    rank = max(x.rank for x in inputs)
    return [
        x if x.rank == rank else graph.op("Unsqueeze", x, list(range(1, 1 + rank - x.rank)))
        for x in promoted(graph, inputs)
    ]


def _fold(graph: Graph, operator: str, inputs: Sequence[Value]) -> Value:
    return functools.reduce(functools.partial(graph.op, operator), inputs)


def _either_mask(graph: Graph, inputs: Sequence[Value]) -> Value | None:
    masks = [graph.cast(x.mask, "bool") for x in inputs if x.mask]
    return _fold(graph, "Or", masks) if len(masks) == len(inputs) else None


def _where_real(graph: Graph, masked: Value, x: Value, otherwise: Value | int) -> Value:
    if masked.mask is None:
        return x
    if isinstance(otherwise, int):
        otherwise = graph.constant(otherwise, x.dtype)
    real = graph.op("Unsqueeze", graph.cast(masked.mask, "bool"), [-1])
    return graph.op("Where", real, x, otherwise)


def _real_steps(graph: Graph, x: Value) -> Value:
    """A mask over all axes of ``x`` but the last."""
    if x.mask and x.mask.rank == x.rank:
        return graph.reduce("Any", x.mask, [-1])
    mask = graph.cast(x.mask, "bool") if x.mask else True
    return graph.op("Expand", mask, graph.sizes(x, range(x.rank - 1)))
