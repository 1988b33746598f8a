"""Converts one layer through tf2onnx, and inlines the result."""

import contextlib
import itertools
import logging
import warnings
from collections.abc import Iterator
from typing import Any

import onnx
import tensorflow as tf
from onnx import helper, version_converter

from tfsynth.extras import require
from tfsynth.onnx.builder import Builder, Value, declaration, subgraphs
from tfsynth.onnx.errors import UnsupportedLayerError, refusal, summary
from tfsynth.onnx.tracing.node import OPERATORS
from tfsynth.onnx.tracing.trace import Trace, changes_a_variable

_HIGHEST_OPSET = 18  # that tf2onnx writes
# The TensorFlow operations that tf2onnx translates and we do not. It is advised only for these.
_NAMES = """
AdjustContrastv2 AdjustHue AdjustSaturation BatchToSpaceND Bincount CombinedNonMaxSuppression
ComplexAbs Conv2DBackpropInput Conv3DBackpropInputV2 CropAndResize CTCGreedyDecoder Cumprod
DenseBincount DepthToSpace DynamicPartition DynamicStitch ExtractImagePatches FusedBatchNormV3
If LeftShift LRN MatrixDeterminant MatrixDiagPartV3 MatrixDiagV3 MatrixSetDiagV3
NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5 ResizeArea ResizeBicubic
ResizeBilinear ResizeNearestNeighbor ReverseSequence RFFT RFFT2D RightShift ScatterNd
SpaceToBatchND SpaceToDepth StatelessIf StatelessWhile TensorListFromTensor TensorListGetItem
TensorListReserve TensorListSetItem TensorListStack TensorScatterAdd Unique
Where While
"""
ONLY_IN_TF2ONNX = frozenset(_NAMES.split())


def convert(graph: Builder, trace: Trace, reason: str, operations: list[str]) -> Any:
    """Write a traced layer that we cannot, for ``reason``, which names its ``operations``."""
    layer = trace.layer
    try:
        with _silence():
            tf2onnx = require("tf2onnx", "tf2onnx", "Exporting it unchanged")
    except ModuleNotFoundError as error:
        refused = refusal(layer, reason)
        if set(operations) <= ONLY_IN_TF2ONNX | OPERATORS.keys():
            refused = UnsupportedLayerError(f"{refused} {error}", refused.layer)
        raise refused from None
    try:
        with _silence():
            opset = min(graph.opset, _HIGHEST_OPSET)
            model, _ = tf2onnx.convert.from_function(trace.function, trace.signature, opset=opset)
        _replace_erfc(model.graph)
        for output, spec in zip(model.graph.output, trace.concrete.outputs):
            if not output.type.tensor_type.HasField("shape"):  # which the checker demands
                output.CopyFrom(declaration(Value(output.name, spec.dtype.name, tuple(spec.shape))))
        onnx.checker.check_model(model)
        if opset != graph.opset:
            model = version_converter.convert_version(model, graph.opset)
        inputs = {spec.name: x for spec, x in zip(trace.signature, trace.inputs)}
        names = dict(zip((y.name for y in trace.flat_outputs()), _inline(graph, model, inputs)))
        return trace.results(lambda y: Value(names[y.name], y.dtype.name, tuple(y.shape)))
    except Exception as error:  # tf2onnx may raise anything
        reason = f"{reason}; tf2onnx cannot convert it either: {summary(error)}"
        raise refusal(layer, reason) from error


def refuse_what_would_differ(trace: Trace) -> None:
    """Raise for a layer whose translation by tf2onnx could pass verification and yet be wrong."""
    definition = trace.concrete.graph.as_graph_def()
    bodies = [definition.node, *(inner.node_def for inner in definition.library.function)]
    for node in itertools.chain(*bodies):
        if changes_a_variable(node.op):  # variables become constants
            reason = "it changes a variable (a state or a random seed) on every call"
            raise refusal(trace.layer, reason)
        if node.op == "FloorMod" and tf.as_dtype(node.attr["T"].type).is_floating:
            reason = "it needs tf2onnx, whose remainder of floats is not exact"
            raise refusal(trace.layer, reason, "Take the remainder in a layer of its own.")


def _replace_erfc(body: onnx.GraphProto) -> None:
    """tf2onnx leaves TensorFlow's Erfc, which gelu uses and ONNX lacks, in the graph."""
    nodes = []
    for node in body.node:
        for inner in subgraphs(node):
            _replace_erfc(inner)
        if node.op_type != "Erfc":
            nodes.append(node)
            continue
        (x,), (y,) = node.input, node.output
        nodes += [
            helper.make_node("Constant", [], [f"{y}/float"], value_float=1.0),
            helper.make_node("CastLike", [f"{y}/float", x], [f"{y}/one"]),
            helper.make_node("Erf", [x], [f"{y}/erf"]),
            helper.make_node("Sub", [f"{y}/one", f"{y}/erf"], [y]),
        ]
    if len(nodes) != len(body.node):
        body.ClearField("node")
        body.node.extend(nodes)


def _inline(graph: Builder, model: onnx.ModelProto, inputs: dict[str, Value]) -> list[str]:
    """Add the nodes of ``model`` to ``graph`` under new names, and return its outputs' names."""
    names = {"": ""} | {name: x.name for name, x in inputs.items()}

    def renamed(name: str) -> str:
        if name not in names:
            names[name] = graph.unique_name(f"{graph.scope}/{name}")
        return names[name]

    def rename(body: onnx.GraphProto) -> None:
        for entry in (*body.input, *body.output, *body.initializer, *body.value_info):
            entry.name = renamed(entry.name)
        for node in body.node:
            node.input[:] = map(renamed, list(node.input))
            node.output[:] = map(renamed, list(node.output))
            node.name = node.output[0]
            for inner in subgraphs(node):
                rename(inner)

    rename(model.graph)
    graph.nodes.extend(model.graph.node)
    graph.initializers.extend(model.graph.initializer)
    for entry in model.opset_import:
        graph.domains.setdefault(entry.domain, entry.version)
    return [output.name for output in model.graph.output]


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    """Hide the libraries' running commentary; a failure reaches the user as our error."""
    loggers = [logging.getLogger(name) for name in ("tf2onnx", "tensorflow")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.CRITICAL)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in zip(loggers, levels):
            logger.setLevel(level)
