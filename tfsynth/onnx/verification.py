"""Runs an exported graph in onnxruntime and compares it with the Keras model."""

import contextlib
import enum
import importlib.util
import os
import warnings
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import tree

from tfsynth.extras import require
from tfsynth.onnx.builder import Value, is_float, needed
from tfsynth.onnx.containers import inner_layers
from tfsynth.onnx.errors import VerificationError, summary
from tfsynth.onnx.walker import Graph

# An error may be this share of an output's largest value, plus a hundredth of the share.
_TOLERANCE, HALF_PRECISION_TOLERANCE = 1e-3, 5e-2
# Sizes of dynamic axes. Other lengths are tried when Keras refuses one: a wide convolution needs
# more steps, and a small table of positions fewer.
_BATCHES, _LENGTHS = (5, 2), (7, 40, 300, 2)
_SKIP = "Pass example= with a real batch, or verify=False to skip the comparison."


class _Inputs(enum.Enum):
    """Kinds of random input. The next is tried only if Keras gave a NaN on the one before."""

    WITH_EMPTY_ROW = enum.auto()  # a row of nothing but padding has no mean
    PADDED = enum.auto()
    POSITIVE = enum.auto()  # for logarithms and roots


def runtime(verify: bool | None) -> Any:
    """The onnxruntime module, or None if nothing is to be verified."""
    if verify is False or (verify is None and not importlib.util.find_spec("onnxruntime")):
        return None
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it is read on import
    return require("onnxruntime", "onnxruntime", "Verifying an export")


def verify(ort: Any, content: bytes, model: Any, graph: Graph, inputs: Any, example: Any) -> None:
    """Raise unless the graph agrees with Keras wherever Keras's answer is a number."""
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    session = _guarded(ort.InferenceSession, content, options, ["CPUExecutionProvider"])
    tolerance = HALF_PRECISION_TOLERANCE if uses_half_precision(model) else _TOLERANCE
    unchecked = {output.name for output in session.get_outputs()}
    for kind in _Inputs if example is None else [_Inputs.WITH_EMPTY_ROW]:
        # A later layer, such as max pooling, can turn the NaN of an empty mean into any number.
        has_empty_row = kind is _Inputs.WITH_EMPTY_ROW and example is None
        skipped = _after_masked_mean(graph, unchecked) if has_empty_row else set()
        with as_reference(model, graph) as state:
            calls = _calls(model, graph, inputs, example, kind)
            answers = _compare(session, calls, state, graph, tolerance, skipped)
        gaps = [(name, undefined(array)) for name, array in answers]
        if not skipped and not any(gap.any() for _, gap in gaps):
            return
        unchecked -= {name for name, gap in gaps if not gap.size or not gap.all()}
    if unchecked:
        raise VerificationError(
            f"Keras gives only NaN for output {min(unchecked)!r}, so the graph cannot be checked, "
            f"and nothing was written. Check the model's weights for NaN. {_SKIP}"
        )


@contextlib.contextmanager
def as_reference(model: Any, graph: Graph) -> Iterator[dict[str, np.ndarray]]:
    """Run Keras on the CPU, and then put its states back. Gives the graph's first state inputs.

    On a GPU, TF32 rounds products to 10 bits, and cuDNN gives zeros at padded steps.
    """
    states = list(graph.states.values())
    saved = [state.variable.numpy() for state in states]
    with contextlib.ExitStack() as stack:
        for state, array in zip(states, saved):
            stack.callback(state.variable.assign, array)
        for layer in inner_layers(model):
            if hasattr(layer, "use_cudnn"):  # Keras picks cuDNN whatever the device scope says
                stack.callback(setattr, layer, "use_cudnn", layer.use_cudnn)
                layer.use_cudnn = False
        stack.enter_context(keras.device("cpu:0"))
        yield {s.first.name: array.astype(s.first.dtype) for s, array in zip(states, saved)}


def uses_half_precision(model: Any) -> bool:
    return any(layer.compute_dtype.endswith("16") for layer in [model, *inner_layers(model)])


def undefined(array: np.ndarray) -> np.ndarray:
    """Where ``array`` is NaN, whatever its type."""
    return np.asarray(array != array)


def _after_masked_mean(graph: Graph, names: set[str]) -> set[str]:
    return {name for name in names if needed(graph.nodes, [name])[1] & graph.masked_means}


def _compare(
    session: Any,
    calls: Iterator[Any],
    state: dict[str, Any],
    graph: Graph,
    tolerance: float,
    skipped: set[str],
) -> list[tuple[str, np.ndarray]]:
    """Make the calls in a row, and return each answer of Keras with its output's name."""
    names, answers = [output.name for output in session.get_outputs()], []
    for feed, wanted in calls:
        got = _guarded(session.run, None, feed | state)
        state = dict(zip(state, got[len(wanted) :]))
        wanted += [kept.variable.numpy() for kept in graph.states.values()]
        if len(got) != len(wanted):
            raise VerificationError(f"The graph has {len(got)} outputs, Keras {len(wanted)}.")
        for name, ours, theirs in zip(names, got, wanted):
            if name in skipped:
                continue
            if problem := _difference(ours, theirs, tolerance):
                raise VerificationError(
                    f"Output {name!r} {problem}, so nothing was written. The cause may be a "
                    f"converter of your own, or inputs that do not suit this model. {_SKIP}"
                )
            answers.append((name, theirs))
    return answers


def _guarded(function: Any, *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise VerificationError(
            f"onnxruntime cannot run the graph, so nothing was written: {summary(error)}. "
            "If the opset is too new, lower it. For another backend, pass verify=False."
        ) from error


def _calls(
    model: Any, graph: Graph, inputs: Any, example: Any, kind: _Inputs
) -> Iterator[tuple[Any, list[Any]]]:
    """Feeds for the graph, each with the outputs that Keras gives."""
    rng, flat = np.random.default_rng(0), tree.flatten(inputs)
    given = None if example is None else example_arrays(example, flat)
    fixed = [x.shape[0] for x in flat if x.shape and x.shape[0] is not None]
    fixed += [state.first.shape[0] for state in graph.states.values()]
    for call, batch in enumerate(_BATCHES):
        errors: list[Exception] = []
        for length in _LENGTHS:
            sizes = (fixed[0] if fixed else batch, length + call)
            arrays = given or [_random_input(rng, graph, x, kind, *sizes) for x in flat]
            try:
                wanted = predict(model, tree.pack_sequence_as(inputs, arrays))
                break
            except Exception as error:  # the model's own code may raise anything
                errors.append(error)
                if given or length == _LENGTHS[-1]:
                    source = "the example" if given else "random inputs"
                    raise VerificationError(
                        f"Keras cannot run the model on {source}: {summary(errors[0])}. {_SKIP}"
                    ) from errors[0]
        yield {x.name: array for x, array in zip(flat, arrays)}, wanted


def predict(model: Any, inputs: Any) -> list[np.ndarray]:
    # An eager call, because tracing changes some of Keras's answers.
    with warnings.catch_warnings(action="ignore"):
        outputs = model(tree.map_structure(keras.ops.convert_to_tensor, inputs), training=False)
    return [np.asarray(keras.ops.convert_to_numpy(y)) for y in tree.flatten(outputs)]


def example_arrays(example: Any, inputs: list[Value]) -> list[np.ndarray]:
    if isinstance(example, dict) and all(x.name in example for x in inputs):
        example = [example[x.name] for x in inputs]
    arrays = tree.flatten(example)
    if len(arrays) != len(inputs):
        names = ", ".join(x.name for x in inputs)
        raise ValueError(f"example must hold one array for each input ({names}), and no labels.")
    return [np.asarray(array).astype(_numpy_type(x)) for array, x in zip(arrays, inputs)]


def _numpy_type(x: Value) -> Any:
    return object if x.dtype == "string" else x.dtype


def _random_input(
    rng: Any, graph: Graph, x: Value, kind: _Inputs, batch: int, length: int
) -> np.ndarray:
    shape = [size or (length if axis else batch) for axis, size in enumerate(x.shape)]
    tokens = graph.tokens.get(x.name, [])
    if x.dtype == "string":
        texts = [token for token in tokens if isinstance(token, str)] or ["a", "the", "of it"]
        return rng.choice(np.array(texts, object), shape)
    if numbers := [token for token in tokens if isinstance(token, int)]:
        return rng.choice(numbers, shape).astype(x.dtype)
    if x.name in graph.vocabularies:
        array = rng.integers(graph.vocabularies[x.name], size=shape)
    elif not is_float(x.dtype):
        array = rng.integers(2, size=shape)
    elif kind is _Inputs.POSITIVE:
        return rng.uniform(0.1, 1, shape).astype(x.dtype)
    else:
        array = rng.normal(size=shape)
    if x.rank > 1 and (x.name in graph.vocabularies or x.name in graph.paddings or x.rank > 2):
        # Rows padded in the middle, on the left, on the right, nowhere and everywhere.
        steps = np.arange(shape[1]) / shape[1]
        rows = [np.arange(shape[1]) % 3 == 1, steps < 0.3, steps > 0.6, steps < 0]
        if kind is _Inputs.WITH_EMPTY_ROW:
            rows.append(steps >= 0)
        padded = np.array(rows)[np.arange(shape[0]) % len(rows)] & (shape[1] > 1)
        array[padded] = np.nan_to_num(graph.paddings.get(x.name, 0))
    return array.astype(x.dtype)


def _difference(got: np.ndarray, wanted: np.ndarray, tolerance: float) -> str | None:
    if got.shape != wanted.shape:
        return f"has the shape {got.shape} in onnxruntime but {wanted.shape} in Keras"
    if got.dtype == object:
        texts = [x.decode() if isinstance(x, bytes) else x for x in wanted.flat]
        return None if texts == list(got.flat) else "holds other text than in Keras"
    allowed = 0.0
    if is_float(got.dtype.name):
        sizes = np.abs(wanted.astype("float64"))
        allowed = tolerance * (sizes.max(initial=0, where=np.isfinite(sizes)) + 0.01)
    got, wanted = got.astype("float64"), wanted.astype("float64")
    close = np.isclose(got, wanted, rtol=0, atol=allowed) | undefined(wanted)
    if close.all():
        return None
    return f"differs from Keras by {np.abs(got[~close] - wanted[~close]).max():.3g}"
