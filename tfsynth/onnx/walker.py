"""Calls layers on ONNX values as Keras calls them on tensors, masks and all."""

import dataclasses
import inspect
from typing import Any

import keras
from keras import tree

from tfsynth.onnx import containers, fallback
from tfsynth.onnx.builder import Shape, Value, is_float, needed
from tfsynth.onnx.errors import UnsupportedLayerError, combined, refusal, summary
from tfsynth.onnx.registry import LayerBuilder, converter_for, is_built_in
from tfsynth.onnx.tracing.trace import Trace
from tfsynth.onnx.tracing.translation import Translation


@dataclasses.dataclass
class State:
    """The graph's input for a state, its latest value, and a stateful layer's variable for it."""

    variable: Any
    first: Value
    latest: Value


class Graph(LayerBuilder):
    """What a converter writes to: ``op`` adds a node, and ``convert`` a whole inner layer.

    Args:
        opset: The ONNX opset to write.
        fuse_masks: Whether a recurrent layer under a mask becomes a native node, or a ``Scan``.
        fuse_simple_rnn: Whether a ``SimpleRNN`` becomes a native node, or a ``Scan``.

    Example:
        >>> graph = Graph(opset=17)
        >>> graph.convert(keras.layers.Flatten(), Value("x", "float32", (None, 2, 3))).shape
        (None, 6)
    """

    def __init__(self, opset: int, fuse_masks: bool = True, fuse_simple_rnn: bool = True) -> None:
        super().__init__(opset)
        self.fuse_masks = fuse_masks
        self.fuse_simple_rnn = fuse_simple_rnn
        self.states: dict[int | str, State] = {}
        # What verification must know of the inputs: how many ids there are, what pads them, and
        # which tokens a lookup layer takes.
        self.vocabularies: dict[str, int] = {}
        self.paddings: dict[str, float] = {}
        self.tokens: dict[str, list[Any]] = {}
        self.masked_means: set[str] = set()  # tensors that are undefined for a row of padding
        self._outermost: Any = None
        self._refusals: list[UnsupportedLayerError] = []
        self._unmasked: set[tuple[str, str]] = set()

    def convert(self, layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Write ``layer(*args, **kwargs)``, with ``Value`` objects in place of tensors.

        Args:
            layer: A Keras layer or model.
            *args: The arguments of its call. Each ``Value`` among them must have a shape.
            **kwargs: The keyword arguments of its call.

        Returns:
            The layer's outputs, as ``Value`` objects with shapes.

        Raises:
            UnsupportedLayerError: From the outermost call, with every layer that has no ONNX form.
        """
        if self._outermost is not None:
            return self._convert_or_note(layer, args, kwargs)
        self._outermost = layer
        try:
            return self._convert_or_note(layer, args, kwargs)
        finally:
            refusals, self._refusals, self._outermost = self._refusals, [], None
            if refusals:  # they come first: any later error may be only their consequence
                raise combined(refusals)

    def float_type(self, layer: Any) -> str:
        """The type that a layer computes in here: that of its weights, or else float32.

        Args:
            layer: A Keras layer.
        """
        return "float32" if layer.variable_dtype == "bfloat16" else layer.variable_dtype

    def state(self, layer: Any, variable: Any, role: str, shape: Shape | None = None) -> State:
        """The graph's input and output for a variable that a layer keeps between calls.

        Args:
            layer: The stateful layer.
            variable: Its Keras variable, or None for a new state that Keras does not keep.
            role: The end of the input's name, such as "h".
            shape: The state's shape, if it is not the variable's.

        Returns:
            An object whose ``latest`` is the state's present value. Assign the next one to it.
        """
        if id(variable) in self.states:
            return self.states[id(variable)]
        name = self.unique_name(f"{layer.name}_{role}")
        first = Value(name, self.float_type(layer), tuple(shape or variable.shape))
        key = name if variable is None else id(variable)
        return self.states.setdefault(key, State(variable, first, first))

    def is_streamed(self, x: Value) -> bool:
        """Whether a value holds only a chunk of a sequence, as it may with ``streaming=True``.

        Args:
            x: Any value of this graph, with its shape.
        """
        return False

    def sources(self, x: Value) -> set[str]:
        """The names of all tensors that a value is computed from.

        Args:
            x: Any value of this graph.
        """
        return needed(self.nodes, [x.name])[1]

    def note_tokens(self, x: Value, tokens: list[Any]) -> None:
        """Have verification draw the inputs behind a value from a list, unless they have one.

        Args:
            x: The input of a layer that takes only certain values.
            tokens: Some of those values.
        """
        self.tokens = dict.fromkeys(self.sources(x), tokens) | self.tokens

    def how_to_split(self, layer: Any) -> str:
        """Advice for an error message: the code for the model's parts before and after a layer.

        Args:
            layer: The layer that cannot be exported.
        """
        return containers.how_to_split(self._outermost, layer)

    def _convert_or_note(self, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """After a refusal the walk goes on with made-up outputs, to find the other refusals."""
        args, kwargs = tree.map_structure(self._with_present_mask, (args, kwargs))
        outer, self.scope = self.scope, f"{self.scope}/{layer.name}".lstrip("/")
        try:
            return self._convert(layer, args, kwargs)
        except UnsupportedLayerError as error:
            self._refusals.append(error)
            try:
                return self._made_up_outputs(layer, args, kwargs)
            except Exception:  # the layer's own code may raise anything
                raise error from error.__cause__
        finally:
            self.scope = outer

    def _convert(self, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if containers.is_container(layer):
            call = _bind(layer, args, kwargs)
            return containers.convert(self, layer, *call.args, **call.kwargs)
        return self._convert_layer(layer, args, kwargs)

    def _convert_layer(self, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return self._convert_natively(layer, args, kwargs)
        except UnsupportedLayerError as error:
            reason = _reason_for_declining(error)
        if containers.simulates_channel(layer):
            advice = (
                f"Export the transmitter and the receiver as two models. {self.how_to_split(layer)}"
            )
            raise refusal(layer, "it simulates the channel between two devices", advice)
        return self._convert_traced(layer, args, kwargs, reason)

    def _convert_traced(
        self, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any], reason: str
    ) -> Any:
        trace, unknown = None, []
        try:
            trace = Trace(layer, args, kwargs)
        except Exception as error:  # the layer's own code may raise anything
            obstacle = f"TensorFlow cannot trace its call: {summary(error)}"
        else:
            translation = Translation(self, trace)
            unknown = translation.unknown
            obstacle = f"its call uses TensorFlow's {', '.join(unknown)}"
            try:
                if not unknown:
                    return self._after(trace, translation.write())
            except UnsupportedLayerError as error:
                obstacle = _reason_for_declining(error)
        # In a twin, only the operation that needs tf2onnx goes there. It also needs no TensorFlow
        # tensors, and so works on the other backends of Keras.
        if (twin := containers.functional_twin(layer, args, kwargs)) is not None:
            return containers.convert(self, twin, *args)
        reason = f"{reason}, and {obstacle}"
        if trace is None:
            raise refusal(layer, reason)
        fallback.refuse_what_would_differ(trace)
        return self._after(trace, fallback.convert(self, trace, reason, unknown))

    def _after(self, trace: Trace, outputs: Any) -> Any:
        """``outputs``, once it is noted which of its inputs the traced layer left unmasked."""
        self._unmasked |= {(x.name, x.mask.name) for x in trace.unmasked if x.mask}
        return outputs

    def _with_present_mask(self, x: Any) -> Any:
        """A layer can take the mask off its input, and then later readers see none either."""
        if isinstance(x, Value) and x.mask and (x.name, x.mask.name) in self._unmasked:
            return x.with_mask(None)
        return x

    def _made_up_outputs(self, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        def made_up(y: Any) -> Value:
            dtype = keras.backend.standardize_dtype(y.dtype)
            return self.new_value("missing", dtype).with_shape(y.shape)

        try:
            return Trace(layer, args, kwargs).results(made_up)
        except Exception:  # a layer that cannot be traced may still declare its shapes
            return tree.map_structure(made_up, _output_spec(layer, args, kwargs))

    def _convert_natively(self, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        converter = converter_for(layer)
        is_layer = isinstance(layer, keras.Layer)
        if is_layer and layer.autocast:
            args, kwargs = tree.map_structure(lambda x: self._autocast(layer, x), (args, kwargs))
        call = _bind(layer, args, kwargs)
        if call.arguments.pop("training", None) and _differs_in_training(layer):
            advice = "The graph is for inference; export a model that calls it without that."
            raise refusal(layer, "it is called with training=True", advice)
        outputs = converter(self, layer, *call.args, **call.kwargs)
        flat = tree.flatten(outputs)
        if not all(isinstance(y, Value) for y in flat):
            raise TypeError(
                f"The converter of {type(layer).__name__} must return the results of graph.op or "
                f"graph.convert, got {outputs!r}."
            )
        if any(y.shape is None for y in flat):
            flat = _with_shapes(flat, layer, call)
        if is_layer and _passes_mask_on(layer):
            first = tree.flatten(next(iter(call.arguments.values())))
            given = call.arguments.get("mask")
            masks = tree.flatten(given) if given else [getattr(x, "mask", None) for x in first]
            flat[: len(masks)] = [y.with_mask(y.mask or m) for y, m in zip(flat, masks)]
        return tree.pack_sequence_as(outputs, [_with_mask_shape(y) for y in flat])

    def _autocast(self, layer: Any, x: Any) -> Any:
        if isinstance(x, Value) and is_float(x.dtype):
            return self.cast(x, self.float_type(layer))
        return x


def _is_tensor(x: Any) -> bool:
    return isinstance(x, Value) or hasattr(x, "__array__")


def _bind(layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> inspect.BoundArguments:
    """The arguments that ``layer.call`` would get, without masks that are None."""
    signature = inspect.signature(layer.call)
    known = signature.parameters
    kwargs = {key: x for key, x in kwargs.items() if key != "training" or key in known}
    call = signature.bind(*args, **kwargs)
    if not isinstance(layer, keras.Layer):
        return call
    given = call.arguments
    tensors = {name: x for name, x in given.items() if any(map(_is_tensor, tree.flatten(x)))}
    for name, x in tensors.items():
        # Keras fills in `mask` only beside a single tensor argument, so not beside `initial_state`.
        slot = "mask" if len(tensors) == 1 else f"{name}_mask"
        if slot in known and given.get(slot) is None:
            given[slot] = tree.map_structure(lambda part: getattr(part, "mask", None), x)
    for name in [name for name in given if name == "mask" or name.endswith("_mask")]:
        if all(part is None for part in tree.flatten(given[name])):
            del given[name]
    return call


def _reason_for_declining(error: UnsupportedLayerError) -> str:
    """The text of an error that names no layer. One that does is final, and is raised again."""
    if error.layer is not None:
        raise error
    return str(error)


def _output_spec(layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    def symbolic(x: Any) -> Any:
        return keras.KerasTensor(x.shape, x.dtype) if isinstance(x, Value) else x

    args, kwargs = tree.map_structure(symbolic, (args, kwargs))
    return layer.compute_output_spec(*args, **kwargs)


def _with_shapes(flat: list[Value], layer: Any, call: inspect.BoundArguments) -> list[Value]:
    specs = tree.flatten(_output_spec(layer, call.args, call.kwargs))
    if len(specs) != len(flat):
        raise TypeError(
            f"The converter of {type(layer).__name__} returned {len(flat)} values, but the layer "
            f"has {len(specs)} outputs."
        )
    return [y.with_shape(spec.shape) if y.shape is None else y for y, spec in zip(flat, specs)]


def _with_mask_shape(y: Value) -> Value:
    if y.mask is None or y.mask.shape is not None:
        return y
    return y.with_mask(y.mask.with_shape(y.shape[:-1]))


def _passes_mask_on(layer: Any) -> bool:
    """Whether the mask goes through unchanged. Otherwise it is the converter's to set."""
    return layer.supports_masking and type(layer).compute_mask is keras.Layer.compute_mask


def _differs_in_training(layer: Any) -> bool:
    if not is_built_in(type(layer).call):
        return True
    if isinstance(layer, keras.layers.BatchNormalization):
        return layer.trainable
    inner = [getattr(layer, name, None) for name in ("cell", "layer", "forward_layer")]
    inner += [getattr(layer, "backward_layer", None), *getattr(layer, "cells", ())]
    noise = ("rate", "stddev", "dropout", "recurrent_dropout")
    return (
        isinstance(layer, keras.Model)
        or any(getattr(layer, name, 0) for name in noise)
        or any(_differs_in_training(part) for part in inner if part is not None)
    )
