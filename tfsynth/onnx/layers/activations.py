"""Activation functions and activation layers."""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from tfsynth.model_files.configs import hard_sigmoid_of_keras_2
from tfsynth.onnx.builder import Value
from tfsynth.onnx.errors import UnsupportedLayerError
from tfsynth.onnx.registry import register_converter
from tfsynth.onnx.walker import Graph

# Functions that are one operator: its name and its attributes, none left to ONNX's defaults.
_OPERATORS: dict[str, tuple[str, dict[str, Any]]] = {
    "celu": ("Celu", {"alpha": 1.0}),
    "elu": ("Elu", {"alpha": 1.0}),
    "exponential": ("Exp", {}),
    "hard_sigmoid": ("HardSigmoid", {"alpha": 1 / 6, "beta": 0.5}),
    "hard_sigmoid_of_keras_2": ("HardSigmoid", {"alpha": 0.2, "beta": 0.5}),
    "leaky_relu": ("LeakyRelu", {"alpha": 0.2}),
    "log_softmax": ("LogSoftmax", {}),
    "relu": ("Relu", {}),
    "selu": ("Selu", {}),
    "sigmoid": ("Sigmoid", {}),
    "softmax": ("Softmax", {}),
    "softplus": ("Softplus", {}),
    "softsign": ("Softsign", {}),
    "tanh": ("Tanh", {}),
}
_FUSABLE = {"Elu", "HardSigmoid", "LeakyRelu", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"}


def _gelu(graph: Graph, x: Value) -> Value:
    share = graph.op("Add", graph.op("Erf", graph.op("Div", x, math.sqrt(2))), 1.0)
    return graph.op("Mul", graph.op("Mul", x, share), 0.5)


_FORMULAS: dict[str, Callable[[Graph, Value], Value]] = {
    "gelu": _gelu,
    "hard_silu": lambda g, x: g.op("Mul", x, g.op("HardSigmoid", x, alpha=1 / 6, beta=0.5)),
    "hard_tanh": lambda g, x: g.op("Clip", x, -1.0, 1.0),
    "linear": lambda g, x: x,
    "log_sigmoid": lambda g, x: g.op("Neg", g.op("Softplus", g.op("Neg", x))),
    "mish": lambda g, x: g.op("Mul", x, g.op("Tanh", g.op("Softplus", x))),
    "relu6": lambda g, x: g.op("Clip", x, 0.0, 6.0),
    "silu": lambda g, x: g.op("Mul", x, g.op("Sigmoid", x)),
    "tanh_shrink": lambda g, x: g.op("Sub", x, g.op("Tanh", x)),
}

# Functions are known by identity: a user's own `relu` may be anything.
_NAMES = {
    getattr(keras.activations, name): name
    for name in (*_OPERATORS, *_FORMULAS)
    if hasattr(keras.activations, name)
} | {
    getattr(module, name): name
    for module in (keras.ops, tf.nn)
    for name in ("elu", "relu", "selu", "sigmoid", "silu", "softmax", "softplus", "tanh")
}
_NAMES[hard_sigmoid_of_keras_2] = "hard_sigmoid_of_keras_2"


def _name(function: Any) -> str | None:
    if function is None:
        return "linear"
    return next((name for known, name in _NAMES.items() if known is function), None)


def fused_form(function: Any) -> tuple[str, dict[str, float]] | None:
    """The name and parameters by which ONNX's recurrent operators know ``function``, if they do."""
    if type(function) is layers.LeakyReLU:
        return "LeakyRelu", {"alpha": float(function.negative_slope)}
    if type(function) is layers.ELU:
        return "Elu", {"alpha": float(function.alpha)}
    name = _name(function)
    if name == "linear":
        return "Affine", {"alpha": 1.0, "beta": 0.0}
    form = _OPERATORS.get(name or "")
    return form if form and form[0] in _FUSABLE else None


def activate(graph: Graph, function: Any, x: Value) -> Value:
    """Apply a layer's ``activation``. If that is itself a layer, ``x`` must have its shape."""
    if isinstance(function, keras.Layer):
        return graph.convert(function, x)
    name = _name(function)
    if name is None:
        called = getattr(function, "__name__", function)
        raise UnsupportedLayerError(f"its activation {called!r} has no converter")
    if name in _FORMULAS:
        return _FORMULAS[name](graph, x)
    operator, attributes = _OPERATORS[name]
    return graph.op(operator, x, **attributes)


@register_converter(layers.Activation)
def _activation(graph: Graph, layer: Any, x: Value) -> Value:
    if _name(layer.activation) != "linear":
        x = graph.cast(x, graph.float_type(layer))
    return activate(graph, layer.activation, x)


@register_converter(layers.ELU)
def _elu(graph: Graph, layer: Any, x: Value) -> Value:
    return graph.op("Elu", x, alpha=float(layer.alpha))


@register_converter(layers.LeakyReLU)
def _leaky_relu(graph: Graph, layer: Any, x: Value) -> Value:
    return graph.op("LeakyRelu", x, alpha=float(layer.negative_slope))


@register_converter(layers.PReLU)
def _prelu(graph: Graph, layer: Any, x: Value) -> Value:
    return graph.op("PRelu", x, layer.alpha)


@register_converter(layers.ReLU)
def _relu(graph: Graph, layer: Any, x: Value) -> Value:
    threshold = float(layer.threshold)
    if threshold:
        y = graph.op("Where", graph.op("Greater", x, threshold), x, 0.0)
    else:
        y = graph.op("Relu", x)
    if layer.max_value is not None:
        y = graph.op("Clip", y, 0.0, float(layer.max_value))
    if layer.negative_slope:
        below = graph.op("Relu", graph.op("Sub", threshold, x))
        y = graph.op("Sub", y, graph.op("Mul", below, float(layer.negative_slope)))
    return y


@register_converter(layers.Softmax)
def _softmax(graph: Graph, layer: Any, x: Value, mask: Value | None = None) -> Value:
    axes = np.atleast_1d(layer.axis).tolist()
    if mask is not None:
        if mask.dtype != "bool":
            mask = graph.op("Greater", graph.cast(mask, "float32"), 0.5)
        x = graph.op("Where", mask, x, -3e4 if x.dtype == "float16" else -1e9)
    if len(axes) == 1:
        y = graph.op("Softmax", x, axis=axes[0])
    else:
        powers = graph.op("Exp", graph.op("Sub", x, graph.reduce("Max", x, axes, keepdims=True)))
        y = graph.op("Div", powers, graph.reduce("Sum", powers, axes, keepdims=True))
    if mask is not None and _softmax_zeroes_empty_rows():
        y = graph.op("Where", mask, y, 0.0)
    return y


def _softmax_zeroes_empty_rows() -> bool:
    """Early releases of Keras 3 give a fully masked row equal shares instead."""
    return not layers.Softmax()(tf.zeros((1, 1)), mask=tf.zeros((1, 1), "bool"))[0, 0]
