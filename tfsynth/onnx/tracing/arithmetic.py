"""Translations of the TensorFlow operations that compute new numbers."""

import functools
import string
from collections.abc import Callable
from typing import Any

import numpy as np
from keras import layers

from tfsynth.onnx.builder import Builder, Value, is_float
from tfsynth.onnx.tracing.node import Node, translates

_SAME_NAME = "Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Elu Erf Exp Floor IsInf Log "
_SAME_NAME += "LogSoftmax Mul Neg Pow Reciprocal Relu Round Selu Sigmoid Sign Sin Sinh Softmax "
_SAME_NAME += "Softplus Softsign Sqrt Sub Tan Tanh"
_ONE_NODE = {name: name for name in _SAME_NAME.split()} | {
    "AddV2": "Add",
    "IsNan": "IsNaN",
    "LogicalAnd": "And",
    "LogicalNot": "Not",
    "LogicalOr": "Or",
    "Maximum": "Max",
    "Minimum": "Min",
    "RealDiv": "Div",
    "Rint": "Round",
}
COMPARISONS = {"Equal": "Equal", "NotEqual": "Equal", "Greater": "Greater", "Less": "Less"}
COMPARISONS |= {"GreaterEqual": "GreaterOrEqual", "LessEqual": "LessOrEqual"}
_SIGN_BIT = -(2**31)


def _floor_div(graph: Builder, x: Value, y: Value) -> Value:
    if is_float(x.dtype):
        return graph.op("Floor", graph.op("Div", x, y))
    return graph.op("Div", graph.op("Sub", x, graph.op("Mod", x, y)), y)


def _floor_mod(graph: Builder, x: Value, y: Value) -> Value:
    if is_float(x.dtype):
        return graph.op("Sub", x, graph.op("Mul", _floor_div(graph, x, y), y))
    return graph.op("Mod", x, y)


def _is_negative(graph: Builder, x: Value) -> Value:
    """True for -0.0 too, whose reciprocal is negative."""
    return graph.op("Less", graph.op("Add", x, graph.op("Reciprocal", x)), 0.0)


def _atan2(graph: Builder, y: Value, x: Value) -> Value:
    angle = graph.op("Atan", graph.op("Where", graph.op("Equal", y, 0.0), y, graph.op("Div", y, x)))
    half_turn = graph.op("Where", _is_negative(graph, y), graph.constant(-np.pi, x.dtype), np.pi)
    return graph.op("Where", _is_negative(graph, x), graph.op("Add", angle, half_turn), angle)


def _expm1(graph: Builder, x: Value) -> Value:
    """``exp(x) - 1`` would round a small x away."""
    half = graph.op("Tanh", graph.op("Mul", x, 0.5))
    return graph.op("Mul", half, graph.op("Add", graph.op("Exp", x), 1.0))


def _log1p(graph: Builder, x: Value) -> Value:
    """For a small x, what the sum ``1 + x`` rounded away is added to its logarithm."""
    total = graph.op("Add", x, 1.0)
    lost = graph.op("Sub", x, graph.op("Sub", total, 1.0))
    is_small = graph.op("Less", graph.op("Abs", x), 0.5)
    return graph.op("Add", graph.op("Log", total), graph.op("Where", is_small, lost, 0.0))


_FORMULAS: dict[str, Callable[..., Value]] = {
    "AddN": lambda g, *terms: functools.reduce(functools.partial(g.op, "Add"), terms),
    "Atan2": _atan2,
    "ClipByValue": lambda g, x, low, high: g.op("Max", g.op("Min", x, high), low),
    "DivNoNan": lambda g, x, y: g.op("Where", g.op("Equal", y, 0.0), 0.0, g.op("Div", x, y)),
    "Erfc": lambda g, x: g.op("Sub", 1.0, g.op("Erf", x)),
    "Expm1": _expm1,
    "FloorDiv": _floor_div,
    "FloorMod": _floor_mod,
    "IsFinite": lambda g, x: g.op("Less", g.op("Abs", x), float("inf")),
    "Log1p": _log1p,
    "MulNoNan": lambda g, x, y: g.op("Where", g.op("Equal", y, 0.0), 0.0, g.op("Mul", x, y)),
    "Relu6": lambda g, x: g.op("Clip", x, 0.0, 6.0),
    "Rsqrt": lambda g, x: g.op("Reciprocal", g.op("Sqrt", x)),
    "Square": lambda g, x: g.op("Mul", x, x),
    "SquaredDifference": lambda g, x, y: _FORMULAS["Square"](g, g.op("Sub", x, y)),
    "TruncateMod": lambda g, x, y: g.op("Mod", x, y, fmod=1),
}


@translates(*_ONE_NODE)
def _one_node(node: Node, *inputs: Value) -> Value:
    return node.graph.op(_ONE_NODE[node.op.type], *inputs)


@translates(*_FORMULAS)
def _formula(node: Node, *inputs: Value) -> Value:
    return _FORMULAS[node.op.type](node.graph, *inputs)


@translates(*COMPARISONS)
def _comparison(node: Node, x: Value, y: Value) -> Value:
    node.require(x.dtype != "string", "text")
    return node.graph.compare(COMPARISONS[node.op.type], x, y, negate=node.op.type == "NotEqual")


@translates("Bitcast")
def _bits(node: Node, x: Value) -> Value:
    """Only the sign bit is right. Keras reads that one, with BitwiseAnd, in argmax and argmin."""
    readers = {reader.type for reader in node.op.outputs[0].consumers()}
    is_sign_test = (x.dtype, node.attribute("type").name) == ("float32", "int32")
    node.require(is_sign_test and readers == {"BitwiseAnd"}, "more than the sign bit")
    return node.graph.op("Where", _is_negative(node.graph, x), _SIGN_BIT, 0)


@translates("BitwiseAnd")
def _bitwise_and(node: Node, x: Value, mask: Value) -> Value:
    is_sign_test = x.dtype == "int32" and np.array_equal(node.static(mask), _SIGN_BIT)
    node.require(is_sign_test, "more than the sign bit")
    return node.graph.op("Where", node.graph.op("Less", node.int64(x), 0), _SIGN_BIT, 0)


@translates("LeakyRelu")
def _leaky_relu(node: Node, x: Value) -> Value:
    return node.graph.op("LeakyRelu", x, alpha=node.attribute("alpha"))


@translates("BiasAdd")
def _bias_add(node: Node, x: Value, bias: Value) -> Value:
    if node.attribute("data_format") == "NCHW" and x.rank > 2:
        bias = node.graph.op("Unsqueeze", bias, list(range(1, x.rank - 1)))
    return node.graph.op("Add", x, bias)


@translates("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def _matmul(node: Node, *inputs: Value) -> Value:
    flags = ("transpose_a", "transpose_b") if node.op.type == "MatMul" else ("adj_x", "adj_y")
    node.require(not any(x.dtype.endswith("int8") for x in inputs), "8-bit integers")
    operands = [
        node.graph.op("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
        if node.attribute(transposed)
        else x
        for x, transposed in zip(inputs, flags)
    ]
    return node.graph.op("MatMul", *operands)


@translates("Einsum")
def _einsum(node: Node, *inputs: Value) -> Value:
    equation = node.attribute("equation")
    letters = dict.fromkeys(filter(str.isalpha, equation))
    lower_case = str.maketrans("".join(letters), string.ascii_lowercase[: len(letters)])
    return node.graph.op("Einsum", *inputs, equation=equation.translate(lower_case))


@translates("All", "Any", "Max", "Mean", "Min", "Prod", "Sum")
def _reduction(node: Node, x: Value, axes: Value) -> Value:
    graph, keep = node.graph, node.attribute("keep_dims")
    listed = node.static(axes).ravel().tolist()
    if not listed:
        return x
    if node.op.type == "All":
        return graph.op("Not", graph.reduce("Any", graph.op("Not", x), listed, keep))
    return graph.reduce(node.op.type, x, listed, keep)


@translates("ArgMax", "ArgMin")
def _position_of_extreme(node: Node, x: Value, axis: Value) -> Value:
    x = x if is_float(x.dtype) else node.graph.cast(x, "float64")
    return node.graph.op(node.op.type, x, axis=int(node.static(axis)), keepdims=0, dtype="int64")


@translates("Cumsum")
def _cumsum(node: Node, x: Value, axis: Value) -> Value:
    options = {name: int(node.attribute(name)) for name in ("exclusive", "reverse")}
    return node.graph.op("CumSum", x, axis, dtype=x.dtype, **options)


@translates("TopKV2")
def _top_k(node: Node, x: Value, k: Value) -> list[Value]:
    count = node.graph.op("Reshape", node.int64(k), [1])
    values, indices = node.graph.multiple("TopK", 2, x, count)
    return [values, Value(indices.name, "int64")]


@translates("Conv2D", "Conv3D", "DepthwiseConv2dNative")
def _convolution(node: Node, x: Value, weights: Value) -> Value:
    kernel = node.static(weights)
    if node.op.type == "DepthwiseConv2dNative":
        kernel = kernel.reshape(*kernel.shape[:2], 1, -1)
    options = _window_options(node, x)
    node.require(x.shape[-1] is not None, "an unknown number of channels")
    layer = getattr(layers, f"Conv{x.rank - 2}D")(
        kernel.shape[-1],
        kernel.shape[:-2],
        dilation_rate=node.attribute("dilations")[1:-1],
        groups=x.shape[-1] // kernel.shape[-2],
        use_bias=False,
        kernel_initializer="zeros",
        **options,
    )
    layer.build(x.shape)
    layer.set_weights([kernel])
    return node.graph.convert(layer, x)


@translates("AvgPool", "AvgPool3D", "MaxPool", "MaxPool3D")
def _pooling(node: Node, x: Value) -> Value:
    kind = "Max" if node.op.type.startswith("Max") else "Average"
    first, *window, last = node.attribute("ksize")
    node.require(first == last == 1, "a window over the batch or the channels")
    layer = getattr(layers, f"{kind}Pooling{x.rank - 2}D")(window, **_window_options(node, x))
    return node.graph.convert(layer, x)


def _window_options(node: Node, x: Value) -> dict[str, Any]:
    """The arguments of the Keras layer that does the same, and already has a converter."""
    node.require(node.attribute("data_format").endswith("C"), "the channels first")
    node.require(node.attribute("padding") != "EXPLICIT", "explicit padding")
    return {
        "strides": node.attribute("strides")[1:-1],
        "padding": node.attribute("padding").lower(),
        "data_format": "channels_last",
        "dtype": x.dtype,
        "name": node.op.type,
    }
