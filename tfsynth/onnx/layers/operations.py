"""The commonest of ``keras.ops``: those behind Python's operators, and those that compute masks."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from tfsynth.onnx import formulas
from tfsynth.onnx.builder import Value, is_float
from tfsynth.onnx.errors import UnsupportedLayerError
from tfsynth.onnx.layers.merging import promoted
from tfsynth.onnx.registry import OPERATIONS, Converter
from tfsynth.onnx.tracing.arithmetic import COMPARISONS
from tfsynth.onnx.walker import Graph

_ARITHMETIC = {"Add": "Add", "Subtract": "Sub", "Multiply": "Mul", "Matmul": "MatMul"}
_ARITHMETIC |= {"Maximum": "Max", "Minimum": "Min", "Divide": "Div", "TrueDivide": "Div"}
_LOGIC = {"LogicalAnd": "And", "LogicalOr": "Or", "LogicalNot": "Not"}
_FUNCTIONS = {name: name for name in ("Exp", "Log", "Relu", "Sigmoid", "Sqrt", "Tanh")}
_FUNCTIONS |= {"Absolute": "Abs", "Abs": "Abs", "Negative": "Neg"}


def _converts(*names: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        OPERATIONS.update(dict.fromkeys(names, converter))
        return converter

    return register


def _operands(graph: Graph, inputs: Sequence[Any]) -> list[Value]:
    """Values of one type. As in Keras, a Python number takes the type of the tensor beside it."""
    beside = next(x.dtype for x in inputs if isinstance(x, Value))

    def value_of(x: Any) -> Value:
        if isinstance(x, Value):
            return x
        if type(x) in (int, float):
            return graph.constant(x, keras.backend.result_type(beside, type(x)))
        return graph.constant(x, keras.backend.result_type(beside, np.asarray(x).dtype))

    return promoted(graph, [value_of(x) for x in inputs])


def _as_float(graph: Graph, x: Value) -> Value:
    return x if is_float(x.dtype) else graph.cast(x, keras.config.floatx())


def _refuse_booleans(x: Value) -> None:
    if x.dtype == "bool":
        raise UnsupportedLayerError("it does arithmetic on booleans")


@_converts(*_ARITHMETIC)
def _arithmetic(graph: Graph, operation: Any, *inputs: Any) -> Value:
    operator, operands = _ARITHMETIC[type(operation).__name__], _operands(graph, inputs)
    _refuse_booleans(operands[0])
    if operator == "Div":
        operands = [_as_float(graph, x) for x in operands]
    return graph.op(operator, *operands)


@_converts(*COMPARISONS)
def _comparison(graph: Graph, operation: Any, *inputs: Any) -> Value:
    name, (x, y) = type(operation).__name__, _operands(graph, inputs)
    return graph.compare(COMPARISONS[name], x, y, negate=name == "NotEqual")


@_converts(*_LOGIC)
def _logic(graph: Graph, operation: Any, *inputs: Any) -> Value:
    operands = [graph.cast(x, "bool") for x in _operands(graph, inputs)]
    return graph.op(_LOGIC[type(operation).__name__], *operands)


@_converts(*_FUNCTIONS)
def _function(graph: Graph, operation: Any, x: Value) -> Value:
    operator = _FUNCTIONS[type(operation).__name__]
    if operator == "Sigmoid":
        return formulas.sigmoid(graph, _as_float(graph, x))
    return graph.op(operator, x if operator in ("Abs", "Neg", "Relu") else _as_float(graph, x))


@_converts("Any", "Max", "Mean", "Min", "Sum")
def _reduction(graph: Graph, operation: Any, x: Value) -> Value:
    kind = type(operation).__name__
    if getattr(operation, "initial", None) is not None:
        raise UnsupportedLayerError("it has an initial value")
    axes = range(x.rank) if operation.axis is None else np.atleast_1d(operation.axis).tolist()
    if kind == "Any":
        x = graph.cast(x, "bool")
    elif kind == "Mean":
        x = _as_float(graph, x)
    elif not is_float(x.dtype) and x.dtype not in ("int32", "int64"):
        x = graph.cast(x, "int32")
    return formulas.reduction(graph, kind, x, axes, operation.keepdims)


@_converts("Cast")
def _cast(graph: Graph, operation: Any, x: Value) -> Value:
    # A cast to the same type returns the very tensor, and so keeps its mask.
    dtype = "float32" if operation.dtype == "bfloat16" else operation.dtype
    return x if x.dtype == dtype else graph.cast(x, dtype).with_mask(None)


@_converts("Concatenate")
def _concatenate(graph: Graph, operation: Any, inputs: Sequence[Any]) -> Value:
    if operation.axis is None:
        raise UnsupportedLayerError("it has no axis")
    return graph.op("Concat", *_operands(graph, inputs), axis=operation.axis)


@_converts("Stack")
def _stack(graph: Graph, operation: Any, inputs: Sequence[Any]) -> Value:
    parts = [graph.op("Unsqueeze", x, [operation.axis]) for x in _operands(graph, inputs)]
    return graph.op("Concat", *parts, axis=operation.axis)


@_converts("ExpandDims")
def _expand_dims(graph: Graph, operation: Any, x: Value) -> Value:
    return graph.op("Unsqueeze", x, np.atleast_1d(operation.axis).tolist())


@_converts("Squeeze")
def _squeeze(graph: Graph, operation: Any, x: Value) -> Value:
    if operation.axis is None:
        return graph.op("Squeeze", x, [axis for axis, size in enumerate(x.shape) if size == 1])
    return graph.op("Squeeze", x, np.atleast_1d(operation.axis).tolist())


@_converts("Reshape")
def _reshape(graph: Graph, operation: Any, x: Value) -> Value:
    return graph.op("Reshape", x, _sizes(operation.newshape))


@_converts("BroadcastTo")
def _broadcast_to(graph: Graph, operation: Any, x: Value) -> Value:
    return graph.op("Expand", x, _sizes(operation.shape))


def _sizes(shape: Any) -> list[int]:
    sizes = np.atleast_1d(shape).tolist()
    if not all(isinstance(size, int) for size in sizes):
        raise UnsupportedLayerError(f"its shape {shape} is not a list of numbers")
    return sizes


@_converts("Transpose")
def _transpose(graph: Graph, operation: Any, x: Value) -> Value:
    order = operation.axes or range(x.rank - 1, -1, -1)
    return graph.op("Transpose", x, perm=[axis % x.rank for axis in order])


@_converts("OnesLike", "ZerosLike")
def _filled_like(graph: Graph, operation: Any, x: Value, dtype: str | None = None) -> Value:
    dtype = dtype or getattr(operation, "dtype", None) or x.dtype
    fill = graph.constant(type(operation).__name__ == "OnesLike", dtype)
    return graph.op("Expand", fill, graph.op("Shape", x))


@_converts("GetItem")
def _get_item(graph: Graph, operation: Any, x: Value, key: Any) -> Value:
    key = list(key) if isinstance(key, tuple) else [key]
    if not isinstance(x, Value) or not all(map(_is_plain_index, key)):
        raise UnsupportedLayerError("its index is not made of numbers and slices")
    axis, skipped = 0, x.rank - sum(part not in (None, ...) for part in key)
    for part in key:
        if part is ...:
            axis += skipped
        elif isinstance(part, int):
            x = graph.op("Gather", x, part, axis=axis)
        else:
            if part is None:
                x = graph.op("Unsqueeze", x, [axis])
            elif part != slice(None):
                x = graph.slice(x, axis, part)
            axis += 1
    return x.with_mask(None)


def _is_plain_index(part: Any) -> bool:
    bounds = (part.start, part.stop, part.step) if isinstance(part, slice) else (part,)
    return all(bound is None or bound is ... or type(bound) is int for bound in bounds)
