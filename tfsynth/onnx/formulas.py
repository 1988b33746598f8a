"""TensorFlow's arithmetic, where one ONNX node would differ on edge values or in far tails."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from tfsynth.onnx.builder import Builder, Value, is_float

_HALF_OF_INT64 = 2**32


def floor_div(graph: Builder, x: Value, y: Value) -> Value:
    quotient = graph.op("Div", x, y)
    if is_float(x.dtype):
        return graph.op("Floor", quotient)
    rest = truncated_mod(graph, x, y)
    return graph.op("Sub", quotient, graph.cast(_has_other_sign(graph, rest, y), x.dtype))


def floor_mod(graph: Builder, x: Value, y: Value) -> Value:
    if not is_float(x.dtype):
        return graph.op("Mod", x, y)
    rest = truncated_mod(graph, x, y)
    return graph.op("Where", _has_other_sign(graph, rest, y), graph.op("Add", rest, y), rest)


def truncated_mod(graph: Builder, x: Value, y: Value) -> Value:
    if is_float(x.dtype):
        return graph.op("Mod", x, y, fmod=1)
    return graph.op("Sub", x, graph.op("Mul", graph.op("Div", x, y), y))  # fmod may round them


def _has_other_sign(graph: Builder, rest: Value, divisor: Value) -> Value:
    zero = graph.constant(0, rest.dtype)
    negative = [graph.compare("Less", x, zero) for x in (rest, divisor)]
    is_not_zero = graph.compare("Equal", rest, zero, negate=True)
    return graph.op("And", is_not_zero, graph.op("Xor", *negative))


def power(graph: Builder, x: Value, exponent: Value) -> Value:
    """Integers are squared and multiplied, because onnxruntime's Pow rounds them to float64."""
    op = graph.op
    if is_float(x.dtype):
        return op("Pow", x, exponent)
    x, exponent = graph.cast(x, "int64"), graph.cast(exponent, "int64")
    # Only 0, 1 and -1 have higher powers that fit, and those depend on the parity alone.
    exponent = op("Min", exponent, op("Add", op("Mod", exponent, 2), 62))
    y = graph.constant(1, "int64")
    for _ in range(6):
        y = op("Where", op("Equal", op("Mod", exponent, 2), 1), op("Mul", y, x), y)
        x, exponent = op("Mul", x, x), op("Div", exponent, 2)
    return y


def is_negative(graph: Builder, x: Value) -> Value:
    """True for -0.0 too, whose reciprocal is negative."""
    return graph.op("Less", graph.op("Add", x, graph.op("Reciprocal", x)), 0.0)


def atan2(graph: Builder, y: Value, x: Value) -> Value:
    op = graph.op
    # Two zeros and two infinities have no quotient, but their signs give one.
    is_diagonal = op("Equal", op("Abs", x), op("Abs", y))
    slope = op("Where", is_diagonal, op("Mul", op("Sign", y), op("Sign", x)), op("Div", y, x))
    angle = op("Atan", slope)
    half_turn = op("Where", is_negative(graph, y), graph.constant(-np.pi, x.dtype), np.pi)
    return op("Where", is_negative(graph, x), op("Add", angle, half_turn), angle)


def expm1(graph: Builder, x: Value) -> Value:
    """``exp(x) - 1`` would round a small x away."""
    half = graph.op("Tanh", graph.op("Mul", x, 0.5))
    return graph.op("Mul", half, graph.op("Add", graph.op("Exp", x), 1.0))


def log1p(graph: Builder, x: Value) -> Value:
    """For a small x, what the sum ``1 + x`` rounded away is added to its logarithm."""
    total = graph.op("Add", x, 1.0)
    lost = graph.op("Sub", x, graph.op("Sub", total, 1.0))
    is_small = graph.op("Less", graph.op("Abs", x), 0.5)
    return graph.op("Add", graph.op("Log", total), graph.op("Where", is_small, lost, 0.0))


def sigmoid(graph: Builder, x: Value) -> Value:
    """onnxruntime's Sigmoid is off by 1e-7, which is all of a small result."""
    return graph.op("Reciprocal", graph.op("Add", graph.op("Exp", graph.op("Neg", x)), 1.0))


def erfc(graph: Builder, x: Value) -> Value:
    """``1 - erf(x)`` would round the tail away. This is ``t exp(p(t) - x^2)``, t = 2/(2 + |x|)."""
    op, x = graph.op, graph.cast(x, "float64" if x.dtype == "float64" else "float32")
    t = op("Div", 2.0, op("Add", op("Abs", x), 2.0))
    centered = op("Sub", t, 0.5)
    highest, *others = _erfc_coefficients(22 if x.dtype == "float64" else 8)
    p = graph.constant(highest, x.dtype)
    for coefficient in others:
        p = op("Add", op("Mul", p, centered), coefficient)
    tail = op("Mul", t, op("Exp", op("Sub", p, op("Mul", x, x))))
    return op("Where", op("Less", x, 0.0), op("Sub", 2.0, tail), tail)


@functools.cache
def _erfc_coefficients(degree: int) -> list[float]:
    """The polynomial p in ``t - 0.5``, fitted up to where float64 underflows."""
    t = np.linspace(2 / 28, 1, 400)
    x = 2 / t - 2
    exponents = np.log([math.erfc(each) for each in x] / t) + x * x
    fitted = np.polynomial.Chebyshev.fit(t - 0.5, exponents, degree)
    return fitted.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist()


def float_range(graph: Builder, start: Value, stop: Value, step: Value) -> Value:
    """onnxruntime's Range adds up its steps, and their rounding errors with them."""
    op = graph.op
    count = graph.cast(op("Ceil", op("Div", op("Sub", stop, start), step)), "int64")
    return op("Add", start, op("Mul", graph.cast(op("Range", 0, count, 1), start.dtype), step))


def reduction(graph: Builder, kind: str, x: Value, axes: Sequence[int], keepdims: bool) -> Value:
    """``graph.reduce``, with TensorFlow's answers for NaN, large integers and empty axes."""
    op, is_real = graph.op, is_float(x.dtype)
    if kind in ("Max", "Min") and is_real:
        total = graph.reduce("Sum", op("Abs", x), axes, keepdims)  # NaN only if a term is
        return op("Where", op("IsNaN", total), total, graph.reduce(kind, x, axes, keepdims))
    if kind == "Sum" and not is_real:
        return graph.cast(_integer_sum(graph, x, axes, keepdims), x.dtype)
    if kind == "Mean" and not is_real:
        count = op("Max", graph.reduce("Prod", graph.sizes(x, axes), [0]), 1)
        return graph.cast(op("Div", _integer_sum(graph, x, axes, keepdims), count), x.dtype)
    y = graph.reduce(kind, x, axes, keepdims)
    if kind == "Mean" and not all(x.shape[axis] for axis in axes):
        return op("Where", op("Equal", op("Size", x, dtype="int64"), 0), math.nan, y)
    return y


def _integer_sum(graph: Builder, x: Value, axes: Sequence[int], keepdims: bool) -> Value:
    """onnxruntime adds integers in float64, so the halves of an int64 are added apart."""
    op = graph.op
    if not x.dtype.endswith("64"):
        return graph.reduce("Sum", graph.cast(x, "int64"), axes, keepdims)
    x = graph.cast(x, "int64")
    low = op("Mod", x, _HALF_OF_INT64)
    high = op("Div", op("Sub", x, low), _HALF_OF_INT64)
    low, high = (graph.reduce("Sum", half, axes, keepdims) for half in (low, high))
    return op("Add", op("Mul", high, _HALF_OF_INT64), low)
