"""Converts one layer through tf2onnx, and inlines the result."""

import contextlib
import logging
import warnings
from collections.abc import Iterator
from typing import Any

import keras
import onnx
import tensorflow as tf
from keras import tree
from onnx import helper, version_converter

from tfsynth.extras import require
from tfsynth.onnx.builder import Builder, Value, declaration, subgraphs
from tfsynth.onnx.errors import UnsupportedLayerError, refusal, summary

_HIGHEST_OPSET = 18  # that tf2onnx writes


def convert(
    graph: Builder, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any], reason: str
) -> Any:
    """Write ``layer(*args, **kwargs)``, which no converter took for ``reason``."""
    try:
        with _silence():
            tf2onnx = require("tf2onnx", "tf2onnx", "Converting it as it is")
    except ModuleNotFoundError as error:
        refused = refusal(layer, reason)
        raise UnsupportedLayerError(f"{refused} {error}", refused.layer) from None
    if isinstance(layer, keras.Layer):
        kwargs = kwargs | {"training": bool(kwargs.get("training"))}
    call = _Call(layer, args, kwargs)
    signature = [
        tf.TensorSpec(x.shape, x.dtype, f"input_{index}") for index, x in enumerate(call.inputs)
    ]
    try:
        with _silence():
            function = tf.function(call.run, input_signature=signature)
            _refuse_state(function.get_concrete_function())
            opset = min(graph.opset, _HIGHEST_OPSET)
            model, _ = tf2onnx.convert.from_function(function, signature, opset=opset)
        _replace_erfc(model.graph)
        for output, spec in zip(model.graph.output, function.get_concrete_function().outputs):
            if not output.type.tensor_type.HasField("shape"):  # which the checker demands
                output.CopyFrom(declaration(Value(output.name, spec.dtype.name, tuple(spec.shape))))
        onnx.checker.check_model(model)
        if opset != graph.opset:
            model = version_converter.convert_version(model, graph.opset)
    except Exception as error:  # tf2onnx and the user's `call` may raise anything
        reason = f"{reason}, and tf2onnx cannot convert it: {summary(error)}"
        raise refusal(layer, reason) from error
    return call.results(_inline(graph, model, dict(zip([s.name for s in signature], call.inputs))))


class _Carrier(keras.Layer):
    """Attaches a mask to a tensor, or reads one off it, by the public means: as a layer."""

    def __init__(self, mask: Any = None) -> None:
        super().__init__(autocast=False, name="mask_carrier")
        self.carried = mask

    def call(self, x: Any, mask: Any = None) -> Any:
        if mask is not None:
            self.carried = mask
        return tf.identity(x)

    def compute_mask(self, inputs: Any, previous_mask: Any) -> Any:
        return self.carried


class _Call:
    """A layer's call as a function from flat tensors to flat tensors, with masks among both."""

    def __init__(self, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.layer, self.arguments = layer, (args, kwargs)
        values = [x for x in tree.flatten(self.arguments) if isinstance(x, Value)]
        self.inputs = list({x.name: x for v in values for x in (v, v.mask) if x}.values())
        self.outputs: Any = None
        self.masks: list[Any] = []

    def run(self, *tensors: Any) -> list[Any]:
        named = {x.name: tensor for x, tensor in zip(self.inputs, tensors)}

        def tensor_of(x: Any) -> Any:
            if not isinstance(x, Value):
                return x
            return _Carrier(named[x.mask.name])(named[x.name]) if x.mask else named[x.name]

        def mask_of(y: Any) -> Any:
            carrier = _Carrier()
            carrier(y)
            return carrier.carried

        args, kwargs = tree.map_structure(tensor_of, self.arguments)
        self.outputs = tree.map_structure(tf.convert_to_tensor, self.layer(*args, **kwargs))
        self.masks = [mask_of(y) for y in tree.flatten(self.outputs)]
        return [y for y in tree.flatten(self.outputs) + self.masks if y is not None]

    def results(self, names: list[str]) -> Any:
        remaining = iter(names)

        def value_of(y: Any) -> Any:
            if y is None:
                return None
            if y.shape.rank is None:
                raise refusal(self.layer, "the rank of its output is unknown; set its shape")
            return Value(next(remaining), y.dtype.name, tuple(y.shape))

        flat = [value_of(y) for y in tree.flatten(self.outputs)]
        flat = [y.with_mask(value_of(mask)) for y, mask in zip(flat, self.masks)]
        return tree.pack_sequence_as(self.outputs, flat)


def _refuse_state(function: Any) -> None:
    """tf2onnx freezes variables, so a layer that updates one would be right only once."""
    definition = function.graph.as_graph_def()
    bodies = [definition.node, *(inner.node_def for inner in definition.library.function)]
    for node in (node for body in bodies for node in body):
        if node.op.startswith(("Assign", "ResourceScatter")):
            raise ValueError("it changes a variable (a state or a random seed) on every call")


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
