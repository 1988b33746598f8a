"""Collects ONNX nodes and constants. It knows nothing of Keras."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

Shape = tuple[int | None, ...]

_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "IsNaN", "IsInf")
_RESULT_TYPES = dict.fromkeys(_COMPARISONS, "bool") | dict.fromkeys(("Shape", "ArgMax"), "int64")
LAST = np.iinfo(np.int64).max


@dataclasses.dataclass(frozen=True)
class Value:
    """A tensor of the ONNX graph, with the Keras mask that travels with it.

    A converter's inputs have a ``shape``, with None on dynamic axes. Results of ``graph.op`` have
    none; Keras supplies the shapes of those that the converter returns.

    Args:
        name: The tensor's name in the graph.
        dtype: Its type as Keras names it, such as "float32".
        shape: The length of each axis, or None if the shape is not known.
        mask: The boolean tensor that says which steps are real, if there is one.

    Example:
        >>> Value("x", "float32", (None, 8, 3)).rank
        3
    """

    name: str
    dtype: str
    shape: Shape = None  # type: ignore[assignment]
    mask: "Value | None" = None

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.shape)

    def with_shape(self, shape: Iterable[int | None]) -> "Value":
        """The same tensor, known to have a shape.

        Args:
            shape: The length of each axis, with None on dynamic axes.
        """
        return dataclasses.replace(self, shape=tuple(shape))

    def with_mask(self, mask: "Value | None") -> "Value":
        """The same tensor, carrying a mask to later layers.

        Args:
            mask: A boolean value, or None for no mask.
        """
        return dataclasses.replace(self, mask=mask)


def is_float(dtype: str) -> bool:
    return "float" in dtype


def element_type(dtype: str) -> int:
    if dtype == "bfloat16":
        return onnx.TensorProto.BFLOAT16
    return helper.np_dtype_to_tensor_dtype(np.dtype(object if dtype == "string" else dtype))


def declaration(value: Value) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(value.name, element_type(value.dtype), value.shape)


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [each.g for each in node.attribute if each.type == onnx.AttributeProto.GRAPH]


def needed(
    nodes: Sequence[onnx.NodeProto], names: Iterable[str]
) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that the tensors ``names`` depend on, in order, and every tensor that they read."""
    kept, read = [], set(names)
    for node in reversed(nodes):
        if not read.isdisjoint(node.output):
            kept.append(node)
            read.update(filter(None, node.input))
            for body in subgraphs(node):
                read |= needed(body.node, [output.name for output in body.output])[1]
    return kept[::-1], read


class Builder:
    """An ONNX graph under construction."""

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.domains = {"": opset}
        self.scope = ""
        self._names: dict[str, int] = {}
        self._constants: dict[tuple[str, Shape, bytes], Value] = {}

    def unique_name(self, wanted: str) -> str:
        """``wanted``, with a number after it if it is taken.

        Args:
            wanted: A name for a tensor or a subgraph.
        """
        name = wanted
        while name in self._names:
            self._names[wanted] += 1
            name = f"{wanted}_{self._names[wanted]}"
        self._names[name] = 0
        return name

    def new_value(self, role: str, dtype: str) -> Value:
        """A tensor that nothing produces yet, named after the present layer.

        Args:
            role: The last part of its name.
            dtype: Its type.
        """
        return Value(self.unique_name(f"{self.scope}/{role}"), dtype)

    def constant(self, array: Any, dtype: str | None = None) -> Value:
        """A constant tensor. Equal constants are stored once.

        Args:
            array: A number, a text, an array or a Keras variable.
            dtype: The type to cast numbers to, if any.
        """
        array = np.asarray(array)
        if array.dtype.kind in "OSU":
            array, dtype = array.astype(object), "string"
            content = repr(array.tolist()).encode()
        else:
            array = np.asarray(array, dtype, order="C")
            dtype, content = array.dtype.name, array.tobytes()
        key = (dtype, array.shape, hashlib.sha256(content).digest())
        if key not in self._constants:
            value = self.new_value("constant", dtype).with_shape(array.shape)
            self.initializers.append(numpy_helper.from_array(array, value.name))
            self._constants[key] = value
        return self._constants[key]

    def op(self, op_type: str, *inputs: Any, dtype: str | None = None, **attributes: Any) -> Value:
        """Add a node with one output, and return that.

        Args:
            op_type: The ONNX operator, such as "MatMul".
            *inputs: Each is a ``Value``, None (left out), or anything that ``constant`` takes.
                Constant floats take the type of the float ``Value`` beside them. Python integers
                are int64.
            dtype: The output's type, if it is not the first input's.
            **attributes: The node's attributes.
        """
        return self.multiple(op_type, 1, *inputs, dtype=dtype, **attributes)[0]

    def multiple(
        self, op_type: str, count: int, *inputs: Any, dtype: str | None = None, **attributes: Any
    ) -> list[Value]:
        """Add a node with several outputs, and return them.

        Args:
            op_type: The ONNX operator, such as "Split".
            count: The number of outputs.
            *inputs: As for ``op``.
            dtype: The outputs' type, if it is not the first input's.
            **attributes: The node's attributes.
        """
        floats = [x.dtype for x in inputs if isinstance(x, Value) and is_float(x.dtype)]
        operands = [self._operand(x, floats[0] if floats else "float32") for x in inputs]
        while operands and operands[-1] is None:
            operands.pop()
        first_data = 1 if op_type == "Where" else 0  # after the condition
        dtype = dtype or _RESULT_TYPES.get(op_type) or operands[first_data].dtype
        outputs = [self.new_value(op_type, dtype) for _ in range(count)]
        reads, writes = [x.name if x else "" for x in operands], [y.name for y in outputs]
        self.nodes.append(helper.make_node(op_type, reads, writes, writes[0], **attributes))
        return outputs

    def cast(self, x: Value, dtype: str) -> Value:
        """A value in another type, with its shape and mask.

        Args:
            x: The value.
            dtype: The new type.
        """
        if x.dtype == dtype:
            return x
        return dataclasses.replace(
            x, name=self.op("Cast", x, to=element_type(dtype)).name, dtype=dtype
        )

    def compare(self, op_type: str, x: Value, y: Value, negate: bool = False) -> Value:
        """Compare two values of one type.

        Args:
            op_type: The ONNX operator, such as "Less".
            x: The left side.
            y: The right side.
            negate: Give the opposite result.
        """
        if not is_float(x.dtype) and x.dtype != "int32":  # backends compare few other types
            x, y = self.cast(x, "int64"), self.cast(y, "int64")
        result = self.op(op_type, x, y)
        return self.op("Not", result) if negate else result

    def reduce(self, kind: str, x: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
        """A reduction, written as the opset needs it.

        Args:
            kind: "Sum", "Prod", "Mean", "Max", "Min" or "Any".
            x: The value to reduce.
            axes: The axes to reduce over.
            keepdims: Keep those axes, with length 1.
        """
        if kind == "Any":
            most = self.reduce("Max", self.cast(x, "int32"), axes, keepdims)
            return self.op("Greater", most, np.int32(0))
        if kind == "Sum" or self.opset >= 18:
            return self.op(f"Reduce{kind}", x, list(axes), keepdims=int(keepdims))
        return self.op(f"Reduce{kind}", x, axes=list(axes), keepdims=int(keepdims))

    def slice(self, x: Value, axis: int, part: slice) -> Value:
        """``x[part]`` along one axis.

        Args:
            x: The value to slice.
            axis: The axis.
            part: A slice of Python integers. Its start and stop may be int64 scalar values.
        """
        step = part.step or 1
        first, last = (0, LAST) if step > 0 else (-1, -LAST)

        def vector(bound: Any, default: int) -> Any:
            if isinstance(bound, Value):
                return self.op("Unsqueeze", bound, [0])
            return [default if bound is None else bound]

        start, stop = vector(part.start, first), vector(part.stop, last)
        if step < 0 and (isinstance(start, Value) or start[0] < -1):
            # Going back from before the first element gives nothing; ONNX would give that element.
            is_before = self.op("Less", self.op("Add", self.sizes(x, [axis]), start), 0)
            stop = self.op("Where", is_before, 0, stop)
        return self.op("Slice", x, start, stop, [axis], [step])

    def sizes(self, x: Value, axes: Iterable[int]) -> Value:
        """The lengths of some axes, as an int64 vector.

        Args:
            x: The value to measure.
            axes: The axes.
        """
        axes = list(axes)
        if x.shape is not None and all(x.shape[axis] is not None for axis in axes):
            return self.constant([x.shape[axis] for axis in axes], "int64")
        return self.op("Gather", self.op("Shape", x), axes)

    @contextlib.contextmanager
    def subgraph(self) -> Iterator[list[onnx.NodeProto]]:
        """Divert new nodes into a list, for the body of a Scan, Loop or If."""
        outer, self.nodes = self.nodes, []
        try:
            yield self.nodes
        finally:
            self.nodes = outer

    def _operand(self, x: Any, float_type: str) -> Any:
        if x is None or isinstance(x, Value):
            return x
        array = np.asarray(x)
        if is_float(array.dtype.name):
            return self.constant(array, float_type)
        return self.constant(array, "int64" if type(x) in (int, list, tuple) else None)


def loop_body(
    graph: Builder, nodes: list[onnx.NodeProto], inputs: list[Value], outputs: list[Value]
) -> onnx.GraphProto:
    """The nodes that ``graph.subgraph`` collected, as the body of a Scan or a Loop."""
    name = graph.unique_name(f"{graph.scope}/body")
    return helper.make_graph(nodes, name, [*map(declaration, inputs)], [*map(declaration, outputs)])
