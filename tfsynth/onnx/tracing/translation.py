"""Writes a trace as ONNX: inner layers by their converters, and the rest operation by operation."""

import inspect
import itertools
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import tree

from tfsynth.onnx.builder import Value
from tfsynth.onnx.registry import LayerBuilder
from tfsynth.onnx.tracing import arithmetic, indexing  # noqa: F401 (they register)
from tfsynth.onnx.tracing.node import OPERATORS, Node
from tfsynth.onnx.tracing.trace import InnerCall, Masked, Trace, as_values, changes_a_variable

_VARIABLE_READS = ("ReadVariableOp", "ResourceGather")


class Translation:
    """The steps that lead from a trace's inputs to its outputs.

    Attributes:
        unknown: The types of the needed operations that have no translation.
    """

    def __init__(self, graph: LayerBuilder, trace: Trace) -> None:
        self._graph, self._trace = graph, trace
        placeholders = [tensor.name for tensor in trace.concrete.inputs]
        self._values = dict(zip(placeholders, trace.inputs))
        # Eager tensors for all that does not depend on the inputs, starting with the weights.
        self._constants = dict(
            zip(placeholders[len(trace.inputs) :], trace.concrete.captured_inputs)
        )
        self._arrays: dict[str, np.ndarray] = {}
        self._steps = [step for step in self._needed_steps() if not self._fold(step)]
        operations = [step for step in self._steps if not isinstance(step, InnerCall)]
        self.unknown = sorted({op.type for op in operations if not _is_translatable(op)})

    def write(self) -> Any:
        """Add the nodes to the graph, and return the layer's result as values."""
        for step in self._steps:
            if isinstance(step, InnerCall):
                args, kwargs = as_values(step.arguments, self._value)
                tensors, results = step.outputs, self._graph.convert(step.layer, *args, **kwargs)
            else:
                node = Node(self._graph, self._trace.layer, step, self._arrays)
                inputs = [self._value(tensor, step) for tensor in step.inputs]
                tensors, results = step.outputs, OPERATORS[step.type](node, *inputs)
            for tensor, y in zip(tensors, tree.flatten(results)):
                if tf.is_symbolic_tensor(tensor):
                    shape = y.shape if tensor.shape.rank is None else tensor.shape
                    value = self._graph.cast(y, self._dtype(tensor)).with_shape(shape)
                    self._values.setdefault(tensor.name, value.with_mask(None))
        return self._trace.results(self._value)

    def _needed_steps(self) -> list[Any]:
        """The operations and inner calls that the outputs or a variable depend on, in order."""
        operations = self._trace.concrete.graph.get_operations()
        position = {op.name: index for index, op in enumerate(operations)}
        producers: dict[str, Any] = {y.name: op for op in operations for y in op.outputs}
        owners: list[Any] = list(operations)
        for call in self._trace.inner_calls:  # an outer call ends later, and so it wins
            for index in call.positions:
                owners[index] = call
            for y in filter(tf.is_symbolic_tensor, call.outputs):
                if position[y.op.name] in call.positions:
                    producers[y.name] = call

        def producers_of(tensors: Any) -> list[Any]:
            return [producers[x.name] for x in tensors if tf.is_symbolic_tensor(x)]

        pending = producers_of(self._trace.flat_outputs())
        pending += [owner for op, owner in zip(operations, owners) if changes_a_variable(op.type)]
        order: dict[Any, float] = {}
        while pending:
            step = pending.pop()
            if step in order:
                continue
            if isinstance(step, InnerCall):
                order[step] = step.positions.start - 0.5
                masked = [x for x in tree.flatten(step.arguments) if isinstance(x, Masked)]
                pending += producers_of(part for x in masked for part in (x.tensor, x.mask))
            elif step.type != "Placeholder":
                order[step] = position[step.name]
                pending += producers_of(step.inputs)
        return sorted(order, key=order.__getitem__)

    def _fold(self, step: Any) -> bool:
        """Run ``step`` now if it is an operation on constants alone, and say whether it was."""
        if isinstance(step, InnerCall) or any(x.name not in self._constants for x in step.inputs):
            return False
        if step.type == "Const":
            outputs = tf.constant(tf.make_ndarray(step.get_attr("value")), step.outputs[0].dtype)
        elif step.op_def.is_stateful and step.type not in _VARIABLE_READS:
            return False
        else:
            outputs = _run(step, [self._constants[x.name] for x in step.inputs])
        if outputs is None:
            return False
        self._constants.update(zip((y.name for y in step.outputs), tf.nest.flatten(outputs)))
        return True

    def _value(self, tensor: Any, reader: Any = None) -> Value:
        if tf.is_symbolic_tensor(tensor):
            if tensor.name in self._values:
                return self._values[tensor.name]
            tensor = self._constants[tensor.name]
        if tensor.dtype == tf.resource:
            tensor = tf.raw_ops.ReadVariableOp(resource=tensor, dtype=reader.get_attr("dtype"))
        value = self._graph.constant(tensor.numpy(), self._dtype(tensor))
        self._arrays[value.name] = np.asarray(tensor.numpy())
        return value

    def _dtype(self, tensor: Any) -> str:
        """The tensor's type, but float32 where mixed precision has lowered it."""
        layer, name = self._trace.layer, tensor.dtype.name
        mixed = isinstance(layer, keras.Layer) and layer.compute_dtype != layer.variable_dtype
        return "float32" if name == "bfloat16" or (mixed and name == "float16") else name


def _is_translatable(op: Any) -> bool:
    tensors = [x for x in (*op.inputs, *op.outputs) if x.dtype != tf.resource]
    return op.type in OPERATORS and all(
        x.shape.rank is not None and not x.dtype.is_complex and x.dtype != tf.variant
        for x in tensors
    )


def _run(op: Any, inputs: list[Any]) -> Any:
    """The results of ``op`` on eager tensors, or None if its Python form has other attributes."""
    function = getattr(tf.raw_ops, op.type, None)
    if function is None or any(x.type_list_attr for x in op.op_def.input_arg):
        return None
    names = [name for name in inspect.signature(function).parameters if name != "name"]
    attributes = names[len(op.op_def.input_arg) :]
    if not set(attributes) <= {attribute.name for attribute in op.op_def.attr}:
        return None
    arguments, remaining = {name: op.get_attr(name) for name in attributes}, iter(inputs)
    for name, declared in zip(names, op.op_def.input_arg):
        if declared.number_attr:
            arguments[name] = list(itertools.islice(remaining, op.get_attr(declared.number_attr)))
        else:
            arguments[name] = next(remaining)
    return function(**arguments)
