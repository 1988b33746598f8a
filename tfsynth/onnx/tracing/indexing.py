"""Translations of the TensorFlow operations that pick, move or repeat values."""

import numpy as np

from tfsynth.onnx import formulas
from tfsynth.onnx.builder import LAST, Builder, Value, is_float
from tfsynth.onnx.tracing.node import Node, translates


@translates("Cast", "CheckNumerics", "EnsureShape", "Identity", "IdentityN", "StopGradient")
def _unchanged(node: Node, *inputs: Value) -> tuple[Value, ...]:
    return inputs


@translates("Shape", "Size")
def _measure(node: Node, x: Value) -> Value:
    return node.graph.op(node.op.type, x, dtype="int64")


@translates("Reshape")
def _reshape(node: Node, x: Value, shape: Value) -> Value:
    return node.graph.op("Reshape", x, _vector(node, shape), allowzero=1)


@translates("ExpandDims")
def _expand_dims(node: Node, x: Value, axis: Value) -> Value:
    return node.graph.op("Unsqueeze", x, node.static(axis).ravel().tolist())


@translates("Squeeze")
def _squeeze(node: Node, x: Value) -> Value:
    axes = node.attribute("squeeze_dims") or [i for i, size in enumerate(x.shape) if size == 1]
    return node.graph.op("Squeeze", x, axes) if axes else x


@translates("Transpose")
def _transpose(node: Node, x: Value, order: Value) -> Value:
    return node.graph.op("Transpose", x, perm=(node.static(order) % x.rank).tolist())


@translates("ConcatV2")
def _concatenate(node: Node, *inputs: Value) -> Value:
    return node.graph.op("Concat", *inputs[:-1], axis=int(node.static(inputs[-1])))


@translates("Pack")
def _stack(node: Node, *inputs: Value) -> Value:
    axis = node.attribute("axis")
    parts = [node.graph.op("Unsqueeze", x, [axis]) for x in inputs]
    return node.graph.op("Concat", *parts, axis=axis)


@translates("Unpack")
def _unstack(node: Node, x: Value) -> list[Value]:
    axis = node.attribute("axis")
    return [node.graph.op("Gather", x, i, axis=axis) for i in range(node.attribute("num"))]


@translates("Split")
def _split_evenly(node: Node, axis: Value, x: Value) -> list[Value]:
    graph, count, along = node.graph, node.attribute("num_split"), int(node.static(axis))
    sizes = graph.op("Div", graph.sizes(x, [along] * count), count)
    return graph.multiple("Split", count, x, sizes, axis=along)


@translates("SplitV")
def _split(node: Node, x: Value, sizes: Value, axis: Value) -> list[Value]:
    graph, along, sizes = node.graph, int(node.static(axis)), node.int64(sizes)
    given = graph.reduce("Sum", graph.op("Max", sizes, 0), [0])
    rest = graph.op("Sub", graph.sizes(x, [along]), given)
    sizes = graph.op("Where", graph.op("Less", sizes, 0), rest, sizes)
    return graph.multiple("Split", node.attribute("num_split"), x, sizes, axis=along)


@translates("Slice")
def _slice(node: Node, x: Value, begin: Value, size: Value) -> Value:
    graph, begin, size = node.graph, node.int64(begin), node.int64(size)
    end = graph.op("Where", graph.op("Less", size, 0), LAST, graph.op("Add", begin, size))
    return graph.op("Slice", x, begin, end)


@translates("StridedSlice")
def _index(node: Node, x: Value, begin: Value, end: Value, strides: Value) -> Value:
    graph, steps, y, axis = node.graph, node.static(strides).tolist(), x, 0
    kinds = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    masks = {kind: node.attribute(f"{kind}_mask") for kind in kinds}

    def bound(bounds: Value, index: int) -> Value | int:
        if bounds.name in node.arrays:
            return int(node.static(bounds)[index])
        return graph.op("Gather", node.int64(bounds), index)

    for index, step in enumerate(steps):
        flags = {kind for kind in kinds if masks[kind] >> index & 1}
        if "ellipsis" in flags:
            axis += x.rank - (len(steps) - 1 - masks["new_axis"].bit_count())
        elif "new_axis" in flags:
            y, axis = graph.op("Unsqueeze", y, [axis]), axis + 1
        elif "shrink_axis" in flags:
            y = graph.op("Gather", y, bound(begin, index), axis=axis)
        else:
            start = None if "begin" in flags else bound(begin, index)
            stop = None if "end" in flags else bound(end, index)
            if flags != {"begin", "end"} or step != 1:
                y = graph.slice(y, axis, slice(start, stop, step))
            axis += 1
    return y


@translates("ReverseV2")
def _reverse(node: Node, x: Value, axes: Value) -> Value:
    for axis in node.static(axes).tolist():
        x = node.graph.slice(x, axis, slice(None, None, -1))
    return x


@translates("Roll")
def _roll(node: Node, x: Value, shifts: Value, axes: Value) -> Value:
    graph = node.graph
    for shift, axis in zip(node.static(shifts).flat, node.static(axes).flat):
        size = graph.op("Gather", graph.op("Shape", x), int(axis))
        places = graph.op("Sub", graph.op("Range", 0, size, 1, dtype="int64"), int(shift))
        order = graph.op("Mod", places, graph.op("Max", size, 1))
        x = graph.op("Gather", x, order, axis=int(axis))
    return x


@translates("GatherV2", "ResourceGather")
def _gather(node: Node, x: Value, indices: Value, axis: Value | None = None) -> Value:
    graph, batch_axes = node.graph, node.attribute("batch_dims")
    batch_axes += indices.rank if batch_axes < 0 else 0
    along = batch_axes if axis is None else int(node.static(axis)) % x.rank
    if batch_axes == 0:
        return graph.op("Gather", x, node.int64(indices), axis=along)
    node.require(along == batch_axes, "an axis that does not follow its batch axes")
    indices = graph.op("Unsqueeze", node.int64(indices), [-1])
    return graph.op("GatherND", x, indices, batch_dims=batch_axes)


@translates("GatherNd")
def _gather_nd(node: Node, x: Value, indices: Value) -> Value:
    return node.graph.op("GatherND", x, node.int64(indices))


@translates("TensorScatterUpdate")
def _scatter_update(node: Node, x: Value, indices: Value, updates: Value) -> Value:
    return node.graph.op("ScatterND", x, node.int64(indices), updates)


@translates("SelectV2", "Select")
def _select(node: Node, condition: Value, x: Value, y: Value) -> Value:
    if node.op.type == "Select" and 0 < condition.rank < x.rank:  # one condition for each row
        condition = node.graph.op("Unsqueeze", condition, list(range(1, x.rank)))
    return node.graph.op("Where", condition, _widened(node.graph, x), _widened(node.graph, y))


@translates("OneHot")
def _one_hot(node: Node, indices: Value, depth: Value, on: Value, off: Value) -> Value:
    graph, axis = node.graph, node.attribute("axis") % (indices.rank + 1)
    classes = graph.op("Range", 0, node.int64(depth), 1)
    classes = graph.op("Reshape", classes, [-1] + [1] * (indices.rank - axis))
    hot = graph.op("Equal", graph.op("Unsqueeze", node.int64(indices), [axis]), classes)
    return graph.op("Where", hot, _widened(graph, on), _widened(graph, off))


@translates("MatrixBandPart")
def _band(node: Node, x: Value, below: Value, above: Value) -> Value:
    x = _widened(node.graph, x)
    if (count := int(node.static(below))) >= 0:
        x = node.graph.op("Trilu", x, -count, upper=1)
    if (count := int(node.static(above))) >= 0:
        x = node.graph.op("Trilu", x, count, upper=0)
    return x


@translates("Pad", "PadV2", "MirrorPad")
def _pad(node: Node, x: Value, amounts: Value, fill: Value | None = None) -> Value:
    graph, mode = node.graph, node.attribute("mode") if node.op.type == "MirrorPad" else "constant"
    node.require(mode != "SYMMETRIC", "symmetric padding")
    pads = graph.op("Reshape", graph.op("Transpose", node.int64(amounts)), [-1])
    return graph.op(
        "Pad", _widened(graph, x), pads, fill and _widened(graph, fill), mode=mode.lower()
    )


@translates("Tile")
def _tile(node: Node, x: Value, repeats: Value) -> Value:
    return node.graph.op("Tile", x, node.int64(repeats))


@translates("BroadcastTo")
def _broadcast(node: Node, x: Value, shape: Value) -> Value:
    return node.graph.op("Expand", x, node.int64(shape))


@translates("BroadcastArgs")
def _broadcast_shapes(node: Node, first: Value, second: Value) -> Value:
    graph = node.graph
    ones = graph.op("Expand", np.True_, node.int64(first))
    return graph.op("Shape", graph.op("Expand", ones, node.int64(second)))


@translates("Fill")
def _fill(node: Node, shape: Value, x: Value) -> Value:
    return node.graph.op("Expand", x, _vector(node, shape))


@translates("OnesLike", "ZerosLike")
def _filled_like(node: Node, x: Value) -> Value:
    fill = node.graph.constant(node.op.type == "OnesLike", x.dtype)
    return node.graph.op("Expand", fill, node.graph.op("Shape", x))


@translates("Range")
def _range(node: Node, start: Value, stop: Value, step: Value) -> Value:
    if is_float(start.dtype):
        return formulas.float_range(node.graph, start, stop, step)
    return node.graph.op("Range", start, stop, step)


def _vector(node: Node, shape: Value) -> Value:
    """TensorFlow takes a single number for a shape of one axis."""
    sizes = node.int64(shape)
    return sizes if shape.rank else node.graph.op("Unsqueeze", sizes, [0])


def _widened(graph: Builder, x: Value) -> Value:
    """Booleans and integers as int64, since backends implement few of their other types."""
    return x if is_float(x.dtype) or x.dtype == "string" else graph.cast(x, "int64")
