"""The graph of ``export(streaming=True)``, which takes a sequence in chunks.

Time is axis 1, and is dynamic from the inputs on. Recurrent layers get a state in and out. Every
other layer that sees the sequence must give the same answers in chunks, which is tried in Keras.
"""

import itertools
import warnings
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, tree

from tfsynth.onnx.builder import Value, is_float
from tfsynth.onnx.containers import inner_layers
from tfsynth.onnx.errors import UnsupportedLayerError, refusal, summary
from tfsynth.onnx.walker import Graph

_TRIAL_ROWS, _TRIAL_CHUNKS = 3, (33, 30, 1)
_CONVOLUTIONS = (
    layers.Conv1D,
    layers.Conv2D,
    layers.Conv3D,
    layers.SeparableConv1D,
    layers.DepthwiseConv1D,
)


class StreamingGraph(Graph):
    """A graph whose recurrent layers go on where the last call stopped."""

    def __init__(self, opset: int, fuse_masks: bool, fuse_simple_rnn: bool) -> None:
        super().__init__(opset, fuse_masks, fuse_simple_rnn)
        self.sequences: set[str] = set()  # the inputs that come in chunks
        self._within_a_step = False

    def is_streamed(self, x: Value) -> bool:
        return self._follows_the_stream(x) and x.shape[1:2] == (None,)

    def _follows_the_stream(self, x: Value) -> bool:
        return not self._within_a_step and not self.sequences.isdisjoint(self.sources(x))

    def _convert_layer(self, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        values = [x for x in tree.flatten((args, kwargs)) if isinstance(x, Value)]
        streamed = {x.name for x in values if self.is_streamed(x)}
        if streamed and (reason := _known_obstacle(layer, args, kwargs)):
            raise _cannot_stream(layer, reason)
        if any(x.name not in streamed and self._follows_the_stream(x) for x in values) and streamed:
            raise _cannot_stream(layer, "it joins each step with a result of the whole sequence")
        if streamed and _is_recurrent(layer):
            before = [state.latest for state in self.states.values()]
            outputs = super()._convert_layer(layer, args, kwargs)
            is_whole = not self._refusals  # or else an inner layer is named already
            if is_whole and before == [state.latest for state in self.states.values()]:
                raise _cannot_stream(layer, "only the built-in cells can be given a state")
            return outputs
        if streamed and (reason := _obstacle_in_a_trial(layer, args, kwargs, streamed)):
            raise _cannot_stream(layer, reason)
        outer, self._within_a_step = self._within_a_step, True
        try:
            return super()._convert_layer(layer, args, kwargs)
        finally:
            self._within_a_step = outer


def joined(parts: Sequence[np.ndarray], lengths: Sequence[int]) -> np.ndarray:
    """One output for a whole sequence, from those for its chunks: all steps, or the latest."""
    if [part.shape[1:2] for part in parts] == [(length,) for length in lengths]:
        return np.concatenate(parts, axis=1)
    return parts[-1]


def _cannot_stream(layer: Any, reason: str) -> UnsupportedLayerError:
    advice = "Export the model without streaming=True, or only its part before this layer."
    return refusal(layer, f"it cannot take a sequence in chunks, as {reason}", advice)


def _is_recurrent(layer: Any) -> bool:
    if isinstance(layer, layers.TimeDistributed):
        return False
    return any(isinstance(part, layers.RNN) for part in (layer, *inner_layers(layer)))


def _known_obstacle(layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    if isinstance(layer, layers.Bidirectional) or getattr(layer, "go_backwards", False):
        return "it reads time backwards"
    if isinstance(layer, layers.RNN):
        state = args[1] if len(args) > 1 else kwargs.get("initial_state")
        return None if state is None else "each chunk would begin at its initial_state"
    # A dilated one may reach further than any trial.
    if isinstance(layer, _CONVOLUTIONS) and layer.kernel_size[0] > 1:
        return "its window spans several steps"
    if isinstance(layer, layers.TextVectorization):
        return "it reads a whole text"
    return None


def _obstacle_in_a_trial(
    layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any], streamed: set[str]
) -> str | None:
    if isinstance(layer, layers.TimeDistributed):
        return None
    rng, length = np.random.default_rng(0), sum(_TRIAL_CHUNKS)
    values = [x for x in tree.flatten((args, kwargs)) if isinstance(x, Value)]

    def drawn(x: Value) -> np.ndarray:
        shape = [size or (length if axis else _TRIAL_ROWS) for axis, size in enumerate(x.shape)]
        array = rng.uniform(0.1, 1, shape) if is_float(x.dtype) else rng.integers(2, size=shape)
        return array.astype(str if x.dtype == "string" else x.dtype)

    def answers(start: int, stop: int) -> list[np.ndarray]:
        def part(x: Any) -> Any:
            if not isinstance(x, Value):
                return x
            array = arrays[x.name]
            return keras.ops.convert_to_tensor(
                array[:, start:stop] if x.name in streamed else array
            )

        positional, named = tree.map_structure(part, (args, kwargs))
        # The scope keeps a layer from changing its variables.
        with (
            warnings.catch_warnings(action="ignore"),
            keras.StatelessScope(),
            keras.device("cpu:0"),
        ):
            outputs = tree.flatten(layer(*positional, **named))
        return [np.asarray(keras.ops.convert_to_numpy(y)) for y in outputs]

    arrays, ends = {x.name: drawn(x) for x in values}, np.cumsum([0, *_TRIAL_CHUNKS])
    whole = None
    try:
        whole = answers(0, length)
        chunks = [answers(start, stop) for start, stop in itertools.pairwise(ends)]
    except Exception as error:  # the layer's own code may raise anything
        if whole is None and not all(is_float(x.dtype) for x in values):
            return None  # it may not know these ids, so verification has to tell
        return f"it needs a certain length ({summary(error)})"
    if all(_agree(y, joined(parts, _TRIAL_CHUNKS)) for y, *parts in zip(whole, *chunks)):
        return None
    return "it looks across time"


def _agree(whole: np.ndarray, chunked: np.ndarray) -> bool:
    if whole.shape != chunked.shape or not is_float(whole.dtype.name):
        return np.array_equal(whole, chunked)
    tolerance = 5e-2 if whole.itemsize == 2 else 1e-4
    whole, chunked = whole.astype("float64"), chunked.astype("float64")
    scale = np.abs(whole).max(initial=0, where=np.isfinite(whole))
    return np.allclose(whole, chunked, rtol=0, atol=tolerance * scale, equal_nan=True)
