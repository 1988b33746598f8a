"""Recurrent layers: direction, masks, and states in and out.

Each direction is its own forward node, with time reversed by Slice, because that is the form
that the most backends run correctly.
"""

import dataclasses
from typing import Any

from keras import layers, tree

from tfsynth.onnx.builder import Value
from tfsynth.onnx.errors import UnsupportedLayerError
from tfsynth.onnx.layers.cells import Cell, fused, scanned
from tfsynth.onnx.registry import overridden, register_converter
from tfsynth.onnx.walker import Graph, State

_BACKWARDS = slice(None, None, -1)


@register_converter(layers.RNN, layers.LSTM, layers.GRU, layers.SimpleRNN)
def _recurrent(
    graph: Graph, layer: Any, x: Value, initial_state: Any = None, mask: Any = None
) -> Any:
    cells = _cells(layer.cell)
    if x.rank != 3:
        raise UnsupportedLayerError(f"its input has {x.rank} axes, not 3")
    given = tree.flatten(mask)[0]
    mask = given and _step_mask(graph, given)
    x = graph.cast(x, graph.float_type(layer))
    is_streamed = graph.is_streamed(x)
    kept = _kept_states(graph, layer, cells, x) if layer.stateful or is_streamed else []
    initial = [state.latest for state in kept]
    if initial_state is not None:
        initial = [_as_state(graph, state, x.dtype) for state in tree.flatten(initial_state)]

    steps = graph.op("Transpose", x, perm=[1, 0, 2])
    if layer.go_backwards:
        steps, mask = graph.slice(steps, 0, _BACKWARDS), mask and graph.slice(mask, 0, _BACKWARDS)
    finals: list[Value] = []
    for cell in cells:
        own = initial[len(finals) : len(finals) + len(cell.roles)]
        run = _Run(graph, cell, own, graph.sizes(x, [0]), is_single_row=x.shape[0] == 1)
        steps, last = run.over(steps, mask, gives_state=layer.return_state, keeps_state=bool(kept))
        finals += [state.with_shape((x.shape[0], cell.units)) for state in last]
    for state, final in zip(kept, finals):
        state.latest = final

    y = _output(graph, layer, steps, last[0], mask, is_streamed)
    leading = x.shape[:2] if layer.return_sequences else x.shape[:1]
    y = y.with_shape((*leading, cells[-1].units))
    if layer.return_sequences and layer.supports_masking:
        y = y.with_mask(given)
    return (y, *finals) if layer.return_state else y


@register_converter(layers.Bidirectional)
def _bidirectional(
    graph: Graph, layer: Any, x: Value, initial_state: Any = None, mask: Any = None
) -> Any:
    half = len(initial_state or ()) // 2
    starts = (initial_state[:half], initial_state[half:]) if half else (None, None)
    (y, *states), (other, *other_states) = (
        tree.flatten(graph.convert(inner, x, initial_state=start, mask=mask))
        for inner, start in zip((layer.forward_layer, layer.backward_layer), starts)
    )
    if layer.return_sequences:
        other = graph.slice(other, 1, _BACKWARDS).with_shape(other.shape)
    if layer.merge_mode is None:
        outputs = [y, other]
    elif layer.merge_mode == "concat":
        width = y.shape[-1] + other.shape[-1]
        outputs = [graph.op("Concat", y, other, axis=-1).with_shape((*y.shape[:-1], width))]
    else:
        merged = graph.op("Mul" if layer.merge_mode == "mul" else "Add", y, other)
        merged = graph.op("Mul", merged, 0.5) if layer.merge_mode == "ave" else merged
        outputs = [merged.with_shape((*y.shape[:-1], max(y.shape[-1], other.shape[-1])))]
    if layer.return_sequences and layer.supports_masking:
        outputs = [output.with_mask(tree.flatten(mask)[0]) for output in outputs]
    outputs += states + other_states
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _cells(cell: Any) -> list[Cell]:
    stack = layers.StackedRNNCells
    if isinstance(cell, stack) and not overridden(type(cell), stack):
        return [part for inner in cell.cells for part in _cells(inner)]
    return [Cell.of(cell)]


def _kept_states(graph: Graph, layer: Any, cells: list[Cell], x: Value) -> list[State]:
    """The graph's inputs and outputs for the layer's states, with the batch size of ``x``."""
    parts = [(role, (x.shape[0], cell.units)) for cell in cells for role in cell.roles]
    variables = tree.flatten(layer.states) if layer.stateful else [None] * len(parts)
    return [graph.state(layer, variable, *part) for variable, part in zip(variables, parts)]


def _step_mask(graph: Graph, mask: Value) -> Value:
    """The mask as booleans, time-major."""
    if mask.rank == 3 and mask.shape[-1] == 1:
        mask = graph.op("Squeeze", mask, [-1])
    elif mask.rank != 2:
        raise UnsupportedLayerError(f"its mask has {mask.rank} axes, not 2")
    return graph.op("Transpose", graph.cast(mask, "bool"), perm=[1, 0])


def _as_state(graph: Graph, state: Any, dtype: str) -> Value:
    return graph.cast(state, dtype) if isinstance(state, Value) else graph.constant(state, dtype)


@dataclasses.dataclass(frozen=True)
class _Run:
    """A cell that begins at ``states``, or at zeros if there are none.

    Each method gives the output after each step, which a masked step repeats, and the last states.
    """

    graph: Graph
    cell: Cell
    states: list[Value]
    batch: Value
    is_single_row: bool

    def over(
        self, x: Value, mask: Value | None, gives_state: bool, keeps_state: bool
    ) -> tuple[Value, list[Value]]:
        graph, cell = self.graph, self.cell
        wanted = graph.fuse_simple_rnn or cell.operator != "RNN"
        wanted &= graph.fuse_masks or mask is None
        # The native operators are defined for float64, but backends do not implement that.
        if not wanted or not cell.fusable or x.dtype == "float64":
            return self._scanned(x, mask)
        if mask is None:
            return fused(graph, cell, x, self.states)
        if cell.operator != "LSTM" or self.is_single_row:
            return self._padding_last(x, mask)
        # A native node gives an LSTM's cell state only after its very last step.
        if keeps_state:
            return self._scanned(x, mask)
        if gives_state and not self.states and cell.rests_at_zero:
            return self._padding_first(x, mask)
        y, (h, _) = self._padding_last(x, mask)
        return y, [h, self._scanned(x, mask)[1][1]]  # the Scan is dropped unless something reads it

    def _scanned(self, x: Value, mask: Value | None) -> tuple[Value, list[Value]]:
        graph, cell = self.graph, self.cell
        shape = graph.op("Concat", self.batch, [cell.units], axis=0)
        zeros = [graph.op("Expand", graph.constant(0, x.dtype), shape)] * len(cell.roles)
        return scanned(graph, cell, x, self.states or zeros, mask)

    def _padding_last(self, x: Value, mask: Value) -> tuple[Value, list[Value]]:
        """Move the real steps to the front, and ignore the outputs after them.

        An LSTM's cell state is right only for the longest rows.
        """
        op = self.graph.op
        seen, lengths, longest = self._counts(mask)
        keys = op("Where", mask, seen, op("Add", longest, 1))
        _, order = self.graph.multiple("TopK", 2, keys, longest, axis=0, largest=0)
        steps, finals = fused(self.graph, self.cell, _pick_steps(self.graph, x, order), self.states)

        def after(count: Value) -> Value:
            return _pick_steps(self.graph, steps, op("Max", op("Sub", count, 1), 0))

        def if_any(count: Value, y: Value, start: Any) -> Value:
            return op("Where", op("Unsqueeze", op("Greater", count, 0), [-1]), y, start)

        # Without states, `_output` makes zeros of the steps before the first real one.
        y = if_any(seen, after(seen), self.states[0]) if self.states else after(seen)
        finals[0] = after(lengths)
        starts: Any = self.states or [0.0] * len(finals)
        return y, [if_any(lengths, final, start) for final, start in zip(finals, starts)]

    def _padding_first(self, x: Value, mask: Value) -> tuple[Value, list[Value]]:
        """Move the real steps to the end. Until then no input or bias moves the state from zero."""
        graph, op = self.graph, self.graph.op
        seen, lengths, longest = self._counts(mask)
        _, latest = graph.multiple("TopK", 2, op("Where", mask, seen, 0), longest, axis=0)
        real = op("Unsqueeze", mask, [-1])
        x = op("Concat", op("Where", real, x, 0.0), graph.cast(real, x.dtype), axis=-1)
        x = _pick_steps(graph, x, graph.slice(latest, 0, _BACKWARDS))
        steps, finals = fused(graph, self.cell.with_bias_as_input(), x, [])
        places = op("Add", seen, op("Sub", op("Sub", longest, lengths), 1))
        return _pick_steps(graph, steps, op("Max", places, 0)), finals

    def _counts(self, mask: Value) -> tuple[Value, Value, Value]:
        """The real steps so far, those of each row, and the most of any row (at least 1)."""
        graph = self.graph
        seen = graph.op("CumSum", graph.cast(mask, "int64"), 0)
        lengths = graph.op("Gather", seen, -1)
        return seen, lengths, graph.op("Max", graph.reduce("Max", lengths, [0], keepdims=True), 1)


def _pick_steps(graph: Graph, x: Value, steps: Value) -> Value:
    """``x[steps[..., b], b]`` for every row b."""
    batch = graph.op("Gather", graph.op("Shape", steps), -1)
    rows = graph.op("Add", graph.op("Mul", steps, batch), graph.op("Range", 0, batch, 1))
    return graph.op("Gather", graph.op("Flatten", x, axis=2), rows)


def _output(
    graph: Graph, layer: Any, steps: Value, last: Value, mask: Value | None, is_streamed: bool
) -> Value:
    """What the layer returns. It is zero before a row's first real step, whatever the state.

    In a stream that step may lie in an earlier chunk, and until it comes the state is zero too.
    """
    y = steps if layer.return_sequences else last
    if mask is not None and (layer.zero_output_for_mask or not is_streamed):
        if not layer.zero_output_for_mask:
            mask = graph.op("Greater", graph.op("CumSum", graph.cast(mask, "int64"), 0), 0)
        if not layer.return_sequences:
            mask = graph.op("Gather", mask, -1)
        y = graph.op("Where", graph.op("Unsqueeze", mask, [-1]), y, 0.0)
    return graph.op("Transpose", y, perm=[1, 0, 2]) if layer.return_sequences else y
