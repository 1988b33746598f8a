"""Translations of the TensorFlow operations that compute new numbers."""

import functools
import string
from collections.abc import Callable
from typing import Any

import numpy as np
from keras import layers

from tfsynth.onnx import formulas
from tfsynth.onnx.builder import Value, is_float
from tfsynth.onnx.errors import refusal
from tfsynth.onnx.tracing.node import Node, translates

_SAME_NAME = "Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Elu Erf Exp Floor IsInf Log "
_SAME_NAME += "LogSoftmax Mul Neg Reciprocal Relu Round Selu Sign Sin Sinh Softmax "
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
_LONGEST_PRODUCT = 64

_FORMULAS: dict[str, Callable[..., Value]] = {
    "AddN": lambda g, *terms: functools.reduce(functools.partial(g.op, "Add"), terms),
    "Atan2": formulas.atan2,
    "ClipByValue": lambda g, x, low, high: g.op("Max", g.op("Min", x, high), low),
    "DivNoNan": lambda g, x, y: g.op("Where", g.op("Equal", y, 0.0), 0.0, g.op("Div", x, y)),
    "Erfc": formulas.erfc,
    "Expm1": formulas.expm1,
    "FloorDiv": formulas.floor_div,
    "FloorMod": formulas.floor_mod,
    "IsFinite": lambda g, x: g.op("Less", g.op("Abs", x), float("inf")),
    "Log1p": formulas.log1p,
    "MulNoNan": lambda g, x, y: g.op("Where", g.op("Equal", y, 0.0), 0.0, g.op("Mul", x, y)),
    "Pow": formulas.power,
    "Relu6": lambda g, x: g.op("Clip", x, 0.0, 6.0),
    "Rsqrt": lambda g, x: g.op("Reciprocal", g.op("Sqrt", x)),
    "Sigmoid": formulas.sigmoid,
    "Square": lambda g, x: g.op("Mul", x, x),
    "SquaredDifference": lambda g, x, y: _FORMULAS["Square"](g, g.op("Sub", x, y)),
    "TruncateMod": formulas.truncated_mod,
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
    return node.graph.op("Where", formulas.is_negative(node.graph, x), _SIGN_BIT, 0)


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
    if node.op.type == "Prod" and not is_float(x.dtype):
        return _integer_product(node, x, listed, keep)
    return formulas.reduction(graph, node.op.type, x, listed, keep)


def _integer_product(node: Node, x: Value, axes: list[int], keep: bool) -> Value:
    """The factors are multiplied one by one, because onnxruntime would round them to float64."""
    graph, y = node.graph, x
    for axis in axes:
        size = x.shape[axis]
        if not size or size > _LONGEST_PRODUCT:
            reason = "a product of integers is exact only over a short axis of fixed length"
            raise refusal(node.layer, reason, "Cast them to a float type, or fix that length.")
        factors = graph.multiple("Split", size, y, [1] * size, axis=axis)
        y = functools.reduce(functools.partial(graph.op, "Mul"), factors)
    return y if keep else graph.op("Squeeze", y, axes)


@translates("ArgMax", "ArgMin")
def _position_of_extreme(node: Node, x: Value, axis: Value) -> Value:
    graph, along, is_max = node.graph, int(node.static(axis)), node.op.type == "ArgMax"
    if not is_float(x.dtype):  # onnxruntime long had no ArgMax of int64
        _, first = graph.multiple("TopK", 2, node.int64(x), [1], axis=along, largest=int(is_max))
        return graph.op("Squeeze", first, [along])
    numbers = graph.op("Where", graph.op("IsNaN", x), -np.inf if is_max else np.inf, x)
    return graph.op(node.op.type, numbers, axis=along, keepdims=0, dtype="int64")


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
