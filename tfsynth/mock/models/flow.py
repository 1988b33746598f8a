"""Follows a model's inputs through its traced graph, to see which values they may hold.

The TensorFlow graph, unlike the list of Keras layers, is the same for functional, nested and
subclassed models, and shows which of a custom layer's tables an input really indexes.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

# Operations whose first output holds values of their first input, moved or recast.
_MOVES = {
    *("Identity", "StopGradient", "EnsureShape", "Cast", "Floor", "Round", "Reshape", "Squeeze"),
    *("ExpandDims", "Transpose", "Slice", "StridedSlice", "Tile", "BroadcastTo", "Pad", "PadV2"),
    *("ReverseV2", "Roll", "Unpack", "SplitV", "GatherV2", "GatherNd", "Unique", "Maximum"),
    *("StringLower", "StringUpper", "StringStrip", "StaticRegexReplace", "StringNGrams"),
}
_JOINS = {"Pack", "ConcatV2", "Split", "RaggedTensorToTensor"}
_SELECTS = {"Select", "SelectV2"}
_SPLITS = {"StringSplit", "StringSplitV2"}
_CALLS = {"PartitionedCall", "StatefulPartitionedCall", "While", "StatelessWhile", "If"}
_CALLS |= {"StatelessIf", "TensorListFromTensor"}


@dataclass
class Uses:
    """What a model does with one input."""

    highs: list[int] = field(default_factory=list)  # the sizes of the tables that it indexes
    vocabulary: list[Any] = field(default_factory=list)  # the keys that it is looked up among
    is_split: bool = False  # into words, before it is looked up
    is_hidden: bool = False  # inside a loop or an inner function, where we cannot follow
    pad: float | None = None  # the value that a layer masks
    expected: dict[str, np.ndarray] = field(default_factory=dict)  # keys of a range, by place

    def expect(self, **keys: np.ndarray) -> None:
        """Note a mean and a deviation, or a range, for the places that have none yet (NaN)."""
        if not self.expected:
            self.expected = keys
        elif self.expected.keys() == keys.keys():
            self.expected = {k: np.where(np.isnan(v), keys[k], v) for k, v in self.expected.items()}


def uses_of_inputs(traced: Any, count: int) -> list[Uses]:
    """The uses of the first ``count`` inputs of a concrete function."""
    names = (tensor.name for tensor in traced.inputs[count:])
    captured = dict(zip(names, traced.captured_inputs))
    return [_follow(tensor, captured) for tensor in traced.inputs[:count]]


def _follow(start: tf.Tensor, captured: dict[str, tf.Tensor]) -> Uses:
    uses, seen, waiting = Uses(), set(), [(start, 0)]
    while waiting:
        tensor, shift = waiting.pop()
        if tensor.name in seen:
            continue
        seen.add(tensor.name)
        for op in tensor.consumers():
            for position in (i for i, operand in enumerate(op.inputs) if operand is tensor):
                if (size := _indexed_size(op, position)) is not None:
                    uses.highs.append(size - shift)
                elif op.type == "LookupTableFindV2" and op.inputs[0].name in captured:
                    keys = _keys(captured[op.inputs[0].name], op)
                    uses.vocabulary = _common(uses.vocabulary, keys)
                uses.is_split |= op.type in _SPLITS
                uses.is_hidden |= op.type in _CALLS
                waiting += [(out, shift + more) for out, more in _carried(op, position)]
    return uses


def _carried(op: tf.Operation, position: int) -> Iterator[tuple[tf.Tensor, int]]:
    """The outputs that still hold an operand's values, and the most that was added to them."""
    if (op.type in _MOVES and position == 0) or op.type in _JOINS:
        yield from ((output, 0) for output in op.outputs)
    elif op.type in _SELECTS and position > 0:
        yield op.outputs[0], 0
    elif op.type in _SPLITS and position == 0:
        yield op.outputs[1], 0
    elif op.type in ("AddV2", "BiasAdd"):
        # Keras wraps negative indices with where(i < 0, i + size, i), which shifts no valid id.
        wraps = all(user.type in _SELECTS for user in op.outputs[0].consumers())
        added = tf.get_static_value(op.inputs[1 - position])
        if added is not None and not wraps and np.size(added) and np.isfinite(added).all():
            yield op.outputs[0], int(np.max(added))


def _indexed_size(op: tf.Operation, position: int) -> int | None:
    """The number of things that ``op`` picks among, if the operand does the picking."""
    size = None
    if op.type == "GatherV2" and position == 1:
        axis = tf.get_static_value(op.inputs[2])
        if axis is not None and op.inputs[0].shape.rank:
            size = op.inputs[0].shape[int(axis)]
    elif op.type == "ResourceGather" and position == 1:
        with op.graph.as_default():
            size = tf.raw_ops.ReadVariableOp(resource=op.inputs[0], dtype=op.outputs[0].dtype)
        size = size.shape[0] if size.shape.rank else None
    elif op.type == "OneHot" and position == 0:
        size = tf.get_static_value(op.inputs[1])
    elif op.type in ("Bincount", "DenseBincount") and position == 0:
        bins = op.inputs[1]
        bounds = bins.op.inputs if bins.op.type == "Minimum" else [bins]
        size = next((n for n in map(tf.get_static_value, bounds) if n is not None), None)
    return None if size is None else int(size)


def _keys(table: tf.Tensor, find: tf.Operation) -> list[Any]:
    keys, values = tf.raw_ops.LookupTableExportV2(
        table_handle=table, Tkeys=find.inputs[1].dtype, Tvalues=find.outputs[0].dtype
    )
    # A hash table's own order changes from one process to the next.
    return [key for _, key in sorted(zip(values.numpy().tolist(), keys.numpy().tolist()))]


def _common(known: list[Any], keys: list[Any]) -> list[Any]:
    if not known:
        return keys
    others = set(keys)
    return [key for key in known if key in others] or known
