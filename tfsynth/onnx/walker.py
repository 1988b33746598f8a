"""Calls layers on ONNX values as Keras calls them on tensors, masks and all."""

import dataclasses
import inspect
from typing import Any

import keras
from keras import tree

from tfsynth.onnx import containers, fallback
from tfsynth.onnx.builder import Builder, Value, is_float, needed
from tfsynth.onnx.errors import UnsupportedLayerError, refusal
from tfsynth.onnx.registry import converter_for, is_built_in


@dataclasses.dataclass
class State:
    """A variable of a stateful layer, with the graph's input for it and its latest value."""

    variable: Any
    first: Value
    latest: Value


class Graph(Builder):
    """What a converter writes to: ``op`` adds a node, and ``convert`` a whole inner layer.

    >>> graph = Graph(opset=17)
    >>> graph.convert(keras.layers.Flatten(), Value("x", "float32", (None, 2, 3))).shape
    (None, 6)
    """

    def __init__(self, opset: int, fuse_masks: bool = True) -> None:
        super().__init__(opset)
        self.fuse_masks = fuse_masks
        self.states: dict[int, State] = {}
        # What verification must know of the inputs: how many ids there are, and what pads them.
        self.vocabularies: dict[str, int] = {}
        self.paddings: dict[str, float] = {}

    def convert(self, layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Write ``layer(*args, **kwargs)``, with ``Value`` objects in place of tensors."""
        outer, self.scope = self.scope, f"{self.scope}/{layer.name}".lstrip("/")
        try:
            if containers.is_container(layer):
                call = _bind(layer, args, kwargs)
                return containers.convert(self, layer, *call.args, **call.kwargs)
            try:
                return self._convert_natively(layer, args, kwargs)
            except UnsupportedLayerError as error:
                if error.layer is not None:
                    raise
                reason = str(error)
            traced = containers.trace(layer, args, kwargs)
            if traced is not None:
                return containers.convert(self, traced, *args)
            return fallback.convert(self, layer, args, kwargs, reason)
        finally:
            self.scope = outer

    def float_type(self, layer: Any) -> str:
        """The type that ``layer`` computes in here: that of its weights, or else float32."""
        return "float32" if layer.variable_dtype == "bfloat16" else layer.variable_dtype

    def state(self, layer: Any, variable: Any, role: str) -> State:
        """The graph's input and output for a variable that ``layer`` keeps between calls."""
        if id(variable) not in self.states:
            name = self.unique_name(f"{layer.name}_{role}")
            first = Value(name, self.float_type(layer), tuple(variable.shape))
            self.states[id(variable)] = State(variable, first, first)
        return self.states[id(variable)]

    def sources(self, x: Value) -> set[str]:
        """The names of all tensors that ``x`` is computed from."""
        return needed(self.nodes, [x.name])[1]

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


def _with_shapes(flat: list[Value], layer: Any, call: inspect.BoundArguments) -> list[Value]:
    def symbolic(x: Any) -> Any:
        return keras.KerasTensor(x.shape, x.dtype) if isinstance(x, Value) else x

    args, kwargs = tree.map_structure(symbolic, (call.args, call.kwargs))
    specs = tree.flatten(layer.compute_output_spec(*args, **kwargs))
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
