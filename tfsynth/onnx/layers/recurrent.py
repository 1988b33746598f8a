"""Recurrent layers: direction, masks, and states in and out.

Each direction is its own forward node, with time reversed by Slice, because that is the form
that the most backends run correctly.
"""

from typing import Any

from keras import layers, tree

from tfsynth.onnx.builder import Value
from tfsynth.onnx.errors import UnsupportedLayerError
from tfsynth.onnx.layers.cells import Cell, fused, scanned
from tfsynth.onnx.registry import overridden, register_converter
from tfsynth.onnx.walker import Graph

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
    roles = [role for cell in cells for role in cell.roles]
    variables = tree.flatten(layer.states) if layer.stateful else []
    kept = [graph.state(layer, variable, role) for variable, role in zip(variables, roles)]
    initial = [state.latest for state in kept]
    if initial_state is not None:
        initial = [_as_state(graph, state, x.dtype) for state in tree.flatten(initial_state)]

    steps = graph.op("Transpose", x, perm=[1, 0, 2])
    if layer.go_backwards:
        steps, mask = graph.slice(steps, 0, _BACKWARDS), mask and graph.slice(mask, 0, _BACKWARDS)
    finals: list[Value] = []
    for cell in cells:
        own = initial[len(finals) : len(finals) + len(cell.roles)]
        steps, last = _run(graph, cell, steps, own, mask, graph.sizes(x, [0]))
        finals += [state.with_shape((x.shape[0], cell.units)) for state in last]
    for state, final in zip(kept, finals):
        state.latest = final

    y = _output(graph, layer, steps, last[0], mask)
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


def _step_mask(graph: Graph, mask: Value) -> Value:
    """The mask as booleans, time-major."""
    if mask.rank == 3 and mask.shape[-1] == 1:
        mask = graph.op("Squeeze", mask, [-1])
    elif mask.rank != 2:
        raise UnsupportedLayerError(f"its mask has {mask.rank} axes, not 2")
    return graph.op("Transpose", graph.cast(mask, "bool"), perm=[1, 0])


def _as_state(graph: Graph, state: Any, dtype: str) -> Value:
    return graph.cast(state, dtype) if isinstance(state, Value) else graph.constant(state, dtype)


def _run(
    graph: Graph, cell: Cell, x: Value, states: list[Value], mask: Value | None, batch: Value
) -> tuple[Value, list[Value]]:
    """The cell's output after each step, which a masked step repeats, and its last states."""
    # The native operators are defined for float64, but backends do not implement that.
    wanted = graph.fuse_simple_rnn or cell.operator != "RNN"
    if wanted and cell.fusable and x.dtype != "float64":
        if mask is None:
            return fused(graph, cell, x, states)
        if graph.fuse_masks:
            return _fused_over_real_steps(graph, cell, x, states, mask)
    if not states:
        shape = graph.op("Concat", batch, [cell.units], axis=0)
        states = [graph.op("Expand", graph.constant(0, x.dtype), shape)] * len(cell.roles)
    return scanned(graph, cell, x, states, mask)


def _fused_over_real_steps(
    graph: Graph, cell: Cell, x: Value, states: list[Value], mask: Value
) -> tuple[Value, list[Value]]:
    """``sequence_lens`` knows only padding at the end, so move the real steps to the front."""
    real = graph.cast(mask, "int64")
    seen = graph.op("CumSum", real, 0)
    lengths = graph.reduce("Sum", real, [0])
    # Real steps sort by their rank among the real ones, and the padding after them all.
    length = graph.sizes(mask, [0])
    keys = graph.op("Where", mask, seen, graph.op("Add", length, 1))
    _, order = graph.multiple("TopK", 2, keys, length, axis=0, largest=0)
    # A row of length 0 is undefined in ONNX: it runs one step here, whose results are dropped.
    at_least_one = graph.cast(graph.op("Max", lengths, 1), "int32")
    y, finals = fused(graph, cell, _pick_steps(graph, x, order), states, at_least_one)
    ran = graph.op("Unsqueeze", graph.op("Greater", lengths, 0), [-1])
    starts: Any = states or [0.0] * len(finals)
    finals = [graph.op("Where", ran, final, start) for final, start in zip(finals, starts)]
    return _pick_steps(graph, y, graph.op("Max", graph.op("Sub", seen, 1), 0)), finals


def _pick_steps(graph: Graph, x: Value, steps: Value) -> Value:
    """``x[steps[t, b], b]`` for every step t and row b."""
    batch = graph.op("Gather", graph.op("Shape", steps), 1)
    rows = graph.op("Add", graph.op("Mul", steps, batch), graph.op("Range", 0, batch, 1))
    return graph.op("Gather", graph.op("Flatten", x, axis=2), rows)


def _output(graph: Graph, layer: Any, steps: Value, last: Value, mask: Value | None) -> Value:
    """What the layer returns. It is zero before a row's first real step, whatever the state."""
    y = steps if layer.return_sequences else last
    if mask is not None:
        if not layer.zero_output_for_mask:
            mask = graph.op("Greater", graph.op("CumSum", graph.cast(mask, "int64"), 0), 0)
        if not layer.return_sequences:
            mask = graph.op("Gather", mask, -1)
        y = graph.op("Where", graph.op("Unsqueeze", mask, [-1]), y, 0.0)
    return graph.op("Transpose", y, perm=[1, 0, 2]) if layer.return_sequences else y
