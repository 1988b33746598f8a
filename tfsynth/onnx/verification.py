"""Runs an exported graph and compares it with the Keras model."""

import contextlib
import dataclasses
import itertools
import warnings
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import tree

from tfsynth.onnx.builder import Value, is_float, needed
from tfsynth.onnx.containers import declared_inputs, inner_layers
from tfsynth.onnx.errors import VerificationError, summary
from tfsynth.onnx.random_inputs import Kind, example_arrays, random_input
from tfsynth.onnx.runtimes import INSTALL, REFERENCE, Session
from tfsynth.onnx.streaming import StreamingGraph, joined
from tfsynth.onnx.walker import Graph

# An error may be this share of an output's largest value, plus a hundredth of the share.
_TOLERANCE, HALF_PRECISION_TOLERANCE = 1e-3, 5e-2
# Sizes of dynamic axes. Other lengths are tried when Keras refuses one: a wide convolution needs
# more steps, and a small table of positions fewer.
_BATCHES, _LENGTHS = (5, 2), (7, 40, 300, 2)
_SKIP = "Pass example= with a real batch, or verify=False to skip the comparison."

Feed = dict[str, np.ndarray]


@dataclasses.dataclass
class Verification:
    """The comparison of ``graph``, which ``session`` runs, with ``model``.

    Attributes:
        inputs: The graph's inputs, in the structure that the model takes.
        names: The names of the graph's outputs.
    """

    session: Session
    model: Any
    graph: Graph
    inputs: Any
    names: list[str]
    example: Any

    def run(self) -> None:
        """Raise unless the graph agrees with Keras wherever Keras's answer is a number."""
        unchecked, is_random = set(self.names), self.example is None
        if isinstance(self.graph, StreamingGraph):  # its states show only in later outputs
            unchecked = set(self.names[: len(self.names) - len(self.graph.states)])
        for kind in Kind if is_random else [Kind.WITH_EMPTY_ROW]:
            # A later layer, such as max pooling, can turn the NaN of an empty mean into any number.
            has_empty_row = kind is Kind.WITH_EMPTY_ROW and is_random
            skipped = _after_masked_mean(self.graph, unchecked) if has_empty_row else set()
            gaps = []
            with as_reference(self.model, self.graph):
                for got, wanted in self._answers(kind):
                    for name, ours, theirs in zip(self.names, got, wanted):
                        if name not in skipped:
                            self._compare(name, ours, theirs)
                            gaps.append((name, undefined(theirs)))
            if not skipped and not any(gap.any() for _, gap in gaps):
                return
            unchecked -= {name for name, gap in gaps if not gap.size or not gap.all()}
        if unchecked:
            raise VerificationError(
                f"Keras gives only NaN for output {min(unchecked)!r}, so the graph cannot be "
                f"checked, and nothing was written. Check the model's weights for NaN. {_SKIP}"
            )

    def _answers(self, kind: Kind) -> Iterator[tuple[list[np.ndarray], list[np.ndarray]]]:
        """The outputs of the graph and of Keras, for calls in a row."""
        states = list(self.graph.states.values())
        is_streaming = isinstance(self.graph, StreamingGraph)
        state = {} if is_streaming else self._with_graph_batch(present_states(self.graph))
        for feed, wanted in self._calls(kind):
            feed = self._with_graph_batch(feed)
            if isinstance(self.graph, StreamingGraph):
                got = self._in_chunks(feed, self.graph.sequences)
            else:
                got = self.session.run(feed | state)
                state = dict(zip(state, got[len(wanted) :]))
                wanted += [each.variable.numpy() for each in states]
            if len(got) != len(wanted):
                raise VerificationError(f"The graph has {len(got)} outputs, Keras {len(wanted)}.")
            yield got, list(self._with_graph_batch(dict(zip(self.names, wanted))).values())

    def _in_chunks(self, feed: Feed, sequences: set[str]) -> list[np.ndarray]:
        rows, length = feed[min(sequences)].shape[:2]
        firsts = [each.first for each in self.graph.states.values()]
        state = {x.name: np.zeros((rows, *x.shape[1:]), x.dtype) for x in firsts}  # type: ignore[type-var]
        ends, count = sorted({0, 1, length * 2 // 3, length}), len(self.names) - len(state)
        outputs = []
        for start, stop in itertools.pairwise(ends):
            chunk = {name: feed[name][:, start:stop] for name in sequences}
            got = self.session.run(feed | chunk | state)
            state = dict(zip(state, got[count:]))
            outputs.append(got[:count])
        return [joined(parts, np.diff(ends).tolist()) for parts in zip(*outputs)]

    def _variables(self) -> list[Any]:
        return [each.variable for each in self.graph.states.values() if each.variable is not None]

    def _with_graph_batch(self, arrays: Feed) -> Feed:
        """A stateful model has one batch size. A graph with another gets those rows in turn."""
        if not self._variables():
            return arrays
        own, wanted = self._variables()[0].shape[0], tree.flatten(self.inputs)[0].shape[0]
        rows = np.arange(wanted or 2 * own) % own
        return {name: x[rows] if x.shape[:1] == (own,) else x for name, x in arrays.items()}

    def _calls(self, kind: Kind) -> Iterator[tuple[Feed, list[np.ndarray]]]:
        """Feeds for the graph, each with the outputs that Keras gives."""
        rng, flat = np.random.default_rng(0), self._as_keras_takes()
        given = None if self.example is None else example_arrays(self.example, flat)
        fixed = [variable.shape[0] for variable in self._variables()]
        fixed += [x.shape[0] for x in tree.flatten(self.inputs) if x.shape and x.shape[0]]
        for call, batch in enumerate(_BATCHES):
            if isinstance(self.graph, StreamingGraph):
                for variable in self._variables():
                    variable.assign(np.zeros(variable.shape, variable.dtype))
            errors: list[Exception] = []
            for length in _LENGTHS:
                sizes = (fixed[0] if fixed else batch, length + call)
                arrays = given or [random_input(rng, self.graph, x, kind, *sizes) for x in flat]
                try:
                    wanted = predict(self.model, tree.pack_sequence_as(self.inputs, arrays))
                    break
                except Exception as error:  # the model's own code may raise anything
                    errors.append(error)
                    if given or length == _LENGTHS[-1]:
                        source = "the example" if given else "random inputs"
                        raise VerificationError(
                            f"Keras cannot run the model on {source}: {summary(errors[0])}. {_SKIP}"
                        ) from errors[0]
            yield {x.name: array for x, array in zip(flat, arrays)}, wanted

    def _as_keras_takes(self) -> list[Value]:
        """The inputs, with the lengths that the model fixes even where the graph does not."""
        flat, declared = tree.flatten(self.inputs), declared_inputs(self.model)
        results = []
        for x, tensor in zip(flat, flat if declared is None else tree.flatten(declared)):
            shape = [ours or theirs for ours, theirs in zip(x.shape, (None, *tensor.shape[1:]))]
            results.append(x.with_shape([None, *shape[1:]] if self._variables() else shape))
        return results

    def _compare(self, name: str, got: np.ndarray, wanted: np.ndarray) -> None:
        tolerance = HALF_PRECISION_TOLERANCE if uses_half_precision(self.model) else _TOLERANCE
        if not (problem := _difference(got, wanted, tolerance)):
            return
        causes = ["a converter of your own", "inputs that do not suit this model"]
        if isinstance(self.graph, StreamingGraph):
            causes.insert(0, "a custom layer that looks across time, and so cannot be streamed")
        if self.session.runtime == REFERENCE:
            causes.append(f"a fault of {REFERENCE} (to use onnxruntime, {INSTALL})")
        raise VerificationError(
            f"Output {name!r} {problem}, so nothing was written. The cause may be "
            f"{', or '.join(causes)}. {_SKIP}"
        )


@contextlib.contextmanager
def as_reference(model: Any, graph: Graph) -> Iterator[None]:
    """Run Keras on the CPU, and then put its states back.

    On a GPU, TF32 rounds products to 10 bits, and cuDNN gives zeros at padded steps.
    """
    with contextlib.ExitStack() as stack:
        for state in graph.states.values():
            if state.variable is not None:
                stack.callback(state.variable.assign, state.variable.numpy())
        for layer in inner_layers(model):
            if hasattr(layer, "use_cudnn"):  # Keras picks cuDNN whatever the device scope says
                stack.callback(setattr, layer, "use_cudnn", layer.use_cudnn)
                layer.use_cudnn = False
        stack.enter_context(keras.device("cpu:0"))
        yield


def present_states(graph: Graph) -> Feed:
    """The graph's state inputs, as the stateful layers hold them now."""
    return {s.first.name: s.variable.numpy().astype(s.first.dtype) for s in graph.states.values()}


def uses_half_precision(model: Any) -> bool:
    return any(layer.compute_dtype.endswith("16") for layer in [model, *inner_layers(model)])


def undefined(array: np.ndarray) -> np.ndarray:
    """Where ``array`` is NaN, whatever its type."""
    return np.asarray(array != array)


def _after_masked_mean(graph: Graph, names: set[str]) -> set[str]:
    return {name for name in names if needed(graph.nodes, [name])[1] & graph.masked_means}


def predict(model: Any, inputs: Any) -> list[np.ndarray]:
    # An eager call, because tracing changes some of Keras's answers.
    with warnings.catch_warnings(action="ignore"):
        outputs = model(tree.map_structure(keras.ops.convert_to_tensor, inputs), training=False)
    return [np.asarray(keras.ops.convert_to_numpy(y)) for y in tree.flatten(outputs)]


def _difference(got: np.ndarray, wanted: np.ndarray, tolerance: float) -> str | None:
    if got.shape != wanted.shape:
        return f"has the shape {got.shape} in the graph but {wanted.shape} in Keras"
    if got.dtype.kind in "OU":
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
