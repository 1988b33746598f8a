"""``export``: from a Keras model to a checked, verified and saved ONNX model."""

import os
import warnings
from typing import Any

import keras
import onnx
from keras import tree
from onnx import helper

import tfsynth
from tfsynth import model_files, storage
from tfsynth.arguments import flag, integer
from tfsynth.onnx import layers, signature  # noqa: F401 (layers registers)
from tfsynth.onnx.builder import Value, declaration, is_float, needed
from tfsynth.onnx.errors import UnverifiedWarning, VerificationError
from tfsynth.onnx.runtimes import REFERENCE, CannotRunError, Session, best_runtime
from tfsynth.onnx.streaming import StreamingGraph
from tfsynth.onnx.verification import Verification
from tfsynth.onnx.walker import Graph
from tfsynth.storage import atomic

_LOWEST_OPSET = 15


def export(
    model: keras.Model | str | os.PathLike[str],
    path: str | os.PathLike[str] | None = None,
    *,
    opset: int = 17,
    streaming: bool = False,
    verify: bool | None = None,
    fuse_masks: bool = True,
    fuse_simple_rnn: bool = True,
    input_signature: Any = None,
    example: Any = None,
) -> onnx.ModelProto:
    """Convert a Keras model to ONNX, with its recurrent layers as native nodes.

    The graph computes what ``model.predict`` does.

    Args:
        model: A Sequential, Functional or subclassed Keras model that has its weights. Or the
            path or URL of a .keras or .h5 file from Keras 2 or 3, which is loaded in safe mode.
        path: The path or URL to save to, if any. A failed export leaves an old file as it was.
        opset: The ONNX opset, from 15 up. A ``TextVectorization`` that splits text needs 20.
        streaming: Give each recurrent layer inputs and outputs for its state, so that the graph
            takes a sequence in chunks of any length. The states start at zero.
        verify: Compare the graph's outputs with those of Keras on the CPU: in onnxruntime, or
            without it in ``onnx.reference``. If the latter cannot run the graph, None warns and
            True raises. False skips the comparison.
        fuse_masks: False writes masked recurrent layers as ``Scan``, with no sorting of steps.
        fuse_simple_rnn: False writes ``SimpleRNN`` as ``Scan``, which onnxruntime runs faster on
            large batches.
        input_signature: A ``keras.Input`` or ``tf.TensorSpec`` for each input. It fixes or frees
            axes, and describes a subclassed model.
        example: A batch of inputs to verify with, in place of random ones.

    Returns:
        The ONNX model.

    Raises:
        UnsupportedLayerError: Some layers have no ONNX form, or cannot be streamed. The message
            lists them all.
        VerificationError: The graph differs from Keras, or could not be compared with it.

    Example:
        >>> model = keras.Sequential([keras.Input((None, 3), name="x"), keras.layers.GRU(4)])
        >>> [node.op_type for node in export(model, "model.onnx").graph.node]
        ['Transpose', 'GRU', 'Squeeze', 'Identity']
    """
    target = None if path is None else atomic.file_path(path)
    if isinstance(model, str | os.PathLike):
        if target is not None and _is_same_file(storage.as_text(model), target):
            raise ValueError(f"{target} is the model itself; name another file to write.")
        model = model_files.load(model, with_loss=False)
    verify = None if verify is None else flag(verify=verify)
    graph = new_graph(opset, fuse_masks, fuse_simple_rnn, streaming)
    inputs = asked = graph_inputs(graph, model, input_signature, example)
    if isinstance(graph, StreamingGraph):
        inputs, graph.sequences = signature.for_streaming(model, asked, input_signature is None)
    proto = convert_model(graph, model, inputs)
    content = checked_bytes(proto)
    if verify is not False:
        runtime, names = best_runtime(), [y.name for y in proto.graph.output]
        try:
            Verification(Session(runtime, content), model, graph, inputs, names, example).run()
        except CannotRunError as error:
            if verify or runtime != REFERENCE:
                raise VerificationError(f"Nothing was written. {error}") from error.__cause__
            warnings.warn(f"The export is not verified. {error}", UnverifiedWarning, stacklevel=2)
    if streaming and input_signature is not None:  # it may fix the length of a chunk
        for entry, x in zip(proto.graph.input, tree.flatten(asked)):
            entry.CopyFrom(declaration(_with_named_axes(x)))
        content = checked_bytes(proto)
    if target is not None:
        atomic.save(target, content)
    return proto


def _is_same_file(path: str, other: str) -> bool:
    return path == other or (
        all(map(os.path.exists, (path, other))) and os.path.samefile(path, other)
    )


def new_graph(
    opset: int, fuse_masks: bool, fuse_simple_rnn: bool, streaming: bool = False
) -> Graph:
    opset = integer(_LOWEST_OPSET, onnx.defs.onnx_opset_version(), opset=opset)
    kind = StreamingGraph if flag(streaming=streaming) else Graph
    return kind(opset, flag(fuse_masks=fuse_masks), flag(fuse_simple_rnn=fuse_simple_rnn))


def graph_inputs(graph: Graph, model: Any, input_signature: Any, example: Any) -> Any:
    """The values of the graph's inputs, in the structure that ``model`` takes."""
    if not isinstance(model, keras.Model):
        raise TypeError(
            f"model must be a Keras 3 model, got {type(model).__name__}. Save a model of "
            "Keras 2 as an .h5 file first, and put a single layer in a keras.Sequential."
        )
    inputs = signature.graph_inputs(graph, model, input_signature, example)
    if not model.built and not isinstance(model, keras.Function):
        raise ValueError(
            f"Model {model.name!r} has no weights yet. Build it, train it or call it once first."
        )
    return inputs


def convert_model(graph: Graph, model: Any, inputs: Any) -> onnx.ModelProto:
    outputs = graph.convert(model, inputs)
    results = list(
        zip(signature.output_names(model, outputs), _as_keras_gives(graph, model, outputs))
    )
    for state in graph.states.values():
        results.append((f"next_{state.first.name}", state.latest.with_shape(state.first.shape)))
    finals = [Value(graph.unique_name(name), y.dtype, y.shape) for name, y in results]
    for (_, y), final in zip(results, finals):
        graph.nodes.append(helper.make_node("Identity", [y.name], [final.name], final.name))
    nodes, read = needed(graph.nodes, [final.name for final in finals])
    starts = tree.flatten(inputs) + [state.first for state in graph.states.values()]
    body = helper.make_graph(
        nodes,
        model.name,
        [declaration(_with_named_axes(x)) for x in starts],
        [declaration(final) for final in finals],
        [tensor for tensor in graph.initializers if tensor.name in read],
    )
    # tf2onnx imports domains that it does not use; some backends refuse a domain on sight.
    domains = {""} | {node.domain for node in nodes}
    imports = [helper.make_opsetid(*pair) for pair in graph.domains.items() if pair[0] in domains]
    return helper.make_model(
        body,
        opset_imports=imports,
        ir_version=helper.find_min_ir_version_for(imports[:1]),
        producer_name="tfsynth",
        producer_version=tfsynth.__version__,
    )


def _as_keras_gives(graph: Graph, model: Any, outputs: Any) -> list[Value]:
    """Mixed precision is computed in float32, but its float16 outputs keep their type."""
    flat = tree.flatten(outputs)
    declared = getattr(model, "outputs", None) or [None] * len(flat)
    return [
        graph.cast(y, "float16")
        if is_float(y.dtype) and getattr(x, "dtype", "") == "float16"
        else y
        for y, x in zip(flat, declared)
    ]


def _with_named_axes(x: Value) -> Value:
    names = ["batch", *(f"{x.name}_axis_{axis}" for axis in range(1, x.rank))]
    shape: list[Any] = [name if size is None else size for name, size in zip(names, x.shape)]
    return x.with_shape(shape)


def checked_bytes(proto: onnx.ModelProto) -> bytes:
    if sum(len(tensor.raw_data) for tensor in proto.graph.initializer) >= 2**31 - 2**20:
        raise ValueError("The model's weights exceed 2 GiB, the most that one ONNX file can hold.")
    content = proto.SerializeToString()
    try:
        onnx.checker.check_model(content, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise VerificationError(
            "The graph is not valid ONNX, so nothing was written. Check the converter of the "
            f"layer that onnx.checker names: {str(error).strip()}"
        ) from error
    return content
