"""One recurrent cell over a time-major sequence: as a native node, or as a Scan."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import layers

from tfsynth.onnx.builder import Value, loop_body
from tfsynth.onnx.errors import UnsupportedLayerError
from tfsynth.onnx.layers.activations import activate, fused_form
from tfsynth.onnx.registry import overridden
from tfsynth.onnx.walker import Graph

# For each cell: its operator, and the positions in Keras of the gates as ONNX orders them.
_KINDS = {
    layers.LSTMCell: ("LSTM", (0, 3, 1, 2)),
    layers.GRUCell: ("GRU", (0, 1, 2)),
    layers.SimpleRNNCell: ("RNN", (0,)),
}


@dataclasses.dataclass(frozen=True)
class Cell:
    """A Keras cell in ONNX's terms. The gates lie along the last axis of each weight."""

    operator: str
    units: int
    kernel: np.ndarray
    recurrent_kernel: np.ndarray
    biases: np.ndarray  # a row for the input, and a row for the state
    activations: tuple[Any, ...]
    reset_after: bool

    @classmethod
    def of(cls, cell: Any) -> "Cell":
        base = next((base for base in _KINDS if isinstance(cell, base)), None)
        if base is None or overridden(type(cell), base):
            raise UnsupportedLayerError(f"its cell {type(cell).__name__} is not a built-in one")
        operator, order = _KINDS[base]
        columns = np.arange(len(order) * cell.units).reshape(-1, cell.units)[list(order)].ravel()
        biases = np.zeros((2, len(columns)))
        if cell.use_bias:
            rows = np.atleast_2d(np.asarray(cell.bias))
            biases[: len(rows)] = rows
        gate = getattr(cell, "recurrent_activation", cell.activation)
        count = {"LSTM": 3, "GRU": 2, "RNN": 1}[operator]
        return cls(
            operator,
            cell.units,
            np.asarray(cell.kernel)[:, columns],
            np.asarray(cell.recurrent_kernel)[:, columns],
            biases[:, columns],
            (gate, cell.activation, cell.activation)[:count],
            getattr(cell, "reset_after", False),
        )

    @property
    def roles(self) -> str:
        """A letter for each of its states."""
        return "hc" if self.operator == "LSTM" else "h"

    @property
    def fusable(self) -> bool:
        return all(map(fused_form, self.activations))

    @property
    def rests_at_zero(self) -> bool:
        """Whether a state of zeros stays so, while neither an input nor a bias reaches it."""
        form = fused_form(self.activations[-1])
        return form is not None and form[0] not in ("HardSigmoid", "Sigmoid", "Softplus")

    def with_bias_as_input(self) -> "Cell":
        """The same LSTM, for inputs with one more feature by which its bias is multiplied."""
        kernel = np.vstack([self.kernel, self.biases.sum(axis=0)])
        return dataclasses.replace(self, kernel=kernel, biases=np.zeros_like(self.biases))


def fused(graph: Graph, cell: Cell, x: Value, states: Sequence[Value]) -> tuple[Value, list[Value]]:
    """The outputs of all steps and the last states, from one forward node. No states are zeros."""
    # Where a shape is fixed, OpenVINO mixes up the axes of an input that two nodes share. So a
    # later node's is halved, which its kernel undoes exactly.
    while _feeds_a_recurrent_node(graph, x):
        x, cell = graph.op("Mul", x, 0.5), dataclasses.replace(cell, kernel=2 * cell.kernel)
    forms: list[Any] = [fused_form(function) for function in cell.activations]
    attributes: dict[str, Any] = {"activations": [name for name, _ in forms]}
    for parameter in ("alpha", "beta"):
        # Only the activations that take a parameter consume one, so there are no fillers.
        if values := [given[parameter] for _, given in forms if parameter in given]:
            attributes[f"activation_{parameter}"] = values
    if cell.operator == "GRU":
        attributes["linear_before_reset"] = int(cell.reset_after)
    y, *finals = graph.multiple(
        cell.operator,
        1 + len(cell.roles),
        x,
        cell.kernel.T[None],
        cell.recurrent_kernel.T[None],
        cell.biases.reshape(1, -1),
        None,  # no sequence_lens, which several backends ignore
        *(graph.op("Unsqueeze", state, [0]) for state in states),
        hidden_size=cell.units,
        **attributes,
    )
    return graph.op("Squeeze", y, [1]), [graph.op("Squeeze", final, [0]) for final in finals]


def _feeds_a_recurrent_node(graph: Graph, x: Value) -> bool:
    """Whether ``x`` does, or a tensor that is computed in the same way."""
    operators = [operator for operator, _ in _KINDS.values()]
    readers = [node for node in graph.nodes if node.op_type in operators]
    first_of: dict[Any, str] = {}  # for each computation, the first tensor that it gave
    twins: dict[str, str] = {}
    for node in graph.nodes if readers else ():
        inputs = tuple(twins.get(name, name) for name in node.input)
        attributes = tuple(each.SerializeToString() for each in node.attribute)
        for place, name in enumerate(node.output):
            twins[name] = first_of.setdefault((node.op_type, inputs, attributes, place), name)
    return any(twins.get(node.input[0]) == twins[x.name] for node in readers)


def scanned(
    graph: Graph, cell: Cell, x: Value, states: Sequence[Value], mask: Value | None
) -> tuple[Value, list[Value]]:
    """The same from a Scan. Where the time-major ``mask`` is false, the states stay as they are."""
    # The inputs of all steps are projected at once, outside the loop.
    scans = [graph.op("Add", graph.op("MatMul", x, cell.kernel), cell.biases[0])]
    if mask is not None:
        scans.append(graph.op("Unsqueeze", mask, [-1]))
    with graph.subgraph() as nodes:
        before = [graph.new_value(role, x.dtype) for role in cell.roles]
        slices = [graph.new_value("step", scan.dtype) for scan in scans]
        after = _STEPS[cell.operator](_Step(graph, cell), slices[0], *before)
        if mask is not None:
            after = [graph.op("Where", slices[1], new, old) for new, old in zip(after, before)]
        results = [graph.op("Identity", y) for y in (*after, after[0])]
    body = loop_body(graph, nodes, before + slices, results)
    *finals, y = graph.multiple(
        "Scan", len(results), *states, *scans, body=body, num_scan_inputs=len(scans)
    )
    return y, finals


@dataclasses.dataclass(frozen=True)
class _Step:
    """The arithmetic of one step. ``x`` is the projected input; each returns the new states."""

    graph: Graph
    cell: Cell

    def lstm(self, x: Value, h: Value, c: Value) -> list[Value]:
        op, kernel = self.graph.op, self.cell.recurrent_kernel
        i, o, f, candidate = self._split(op("Add", x, op("MatMul", h, kernel)), 4)
        kept = op("Mul", self._gate(f), c)
        c = op("Add", kept, op("Mul", self._gate(i), self._activate(candidate)))
        return [op("Mul", self._gate(o), self._activate(c)), c]

    def gru(self, x: Value, h: Value) -> list[Value]:
        op, kernel, gates = self.graph.op, self.cell.recurrent_kernel, 2 * self.cell.units
        x_z, x_r, x_h = self._split(x, 3)
        if self.cell.reset_after:
            h_z, h_r, h_h = self._split(op("Add", op("MatMul", h, kernel), self.cell.biases[1]), 3)
            h_h = op("Mul", self._gate(op("Add", x_r, h_r)), h_h)
        else:
            h_z, h_r = self._split(op("MatMul", h, kernel[:, :gates]), 2)
            h_h = op("MatMul", op("Mul", self._gate(op("Add", x_r, h_r)), h), kernel[:, gates:])
        z, candidate = self._gate(op("Add", x_z, h_z)), self._activate(op("Add", x_h, h_h))
        return [op("Add", op("Mul", z, h), op("Mul", op("Sub", 1.0, z), candidate))]

    def rnn(self, x: Value, h: Value) -> list[Value]:
        # With fixed shapes, OpenVINO gets MatMul and Add wrong here from the second step on.
        return [self._activate(self.graph.op("Gemm", h, self.cell.recurrent_kernel, x))]

    def _split(self, x: Value, count: int) -> list[Value]:
        return self.graph.multiple("Split", count, x, [self.cell.units] * count, axis=1)

    def _gate(self, x: Value) -> Value:
        return self._activate(x, 0)

    def _activate(self, x: Value, which: int = -1) -> Value:
        function = self.cell.activations[which]
        return activate(self.graph, function, x.with_shape((None, self.cell.units)))


_STEPS: dict[str, Any] = {"LSTM": _Step.lstm, "GRU": _Step.gru, "RNN": _Step.rnn}
