"""Finds the converter of a Keras layer or operation."""

import abc
from collections.abc import Callable
from typing import Any

import keras

from tfsynth.onnx.builder import Builder
from tfsynth.onnx.errors import UnsupportedLayerError

Converter = Callable[..., Any]

_LAYERS: dict[type, Converter] = {}
# Keras does not export the classes behind `keras.ops`, so they are known by name.
OPERATIONS: dict[str, Converter] = {}
# A subclass that overrides only these computes what its parent does.
_HARMLESS = {"__init__", "__repr__", "build", "compute_output_shape", "from_config", "get_config"}


class LayerBuilder(Builder, abc.ABC):
    """A graph to which whole layers can be added, as the parts of the walker need it."""

    @abc.abstractmethod
    def convert(self, layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Write ``layer(*args, **kwargs)``, with ``Value`` objects in place of tensors."""


def register_converter(*classes: type) -> Callable[[Converter], Converter]:
    """Decorate ``convert(graph, layer, inputs, ...)``, which writes layers of ``classes`` as ONNX.

    It gets the arguments of the layer's ``call`` as ``Value`` objects, without ``training``, and
    with ``mask`` only when there is one. It returns ``Value`` objects as ``call`` returns tensors.
    It replaces any earlier converter, and serves subclasses that do not change the computation.

    Args:
        *classes: The Keras layer classes that the function converts.

    Returns:
        The decorator.

    Example:
        >>> class Double(keras.layers.Layer):
        ...     def call(self, x):
        ...         return 2 * x
        >>> @register_converter(Double)
        ... def convert_double(graph, layer, x):
        ...     return graph.op("Mul", x, 2.0)
    """
    if not classes or not all(
        isinstance(each, type) and issubclass(each, keras.Operation) for each in classes
    ):
        raise TypeError(
            "register_converter takes Keras layer classes, as in @register_converter(MyLayer); "
            f"got {', '.join(map(repr, classes)) or 'none'}."
        )

    def register(converter: Converter) -> Converter:
        _LAYERS.update(dict.fromkeys(classes, converter))
        return converter

    return register


def converter_for(operation: Any) -> Converter:
    """The converter of ``operation``; the error says why there is none."""
    kind = type(operation)
    if is_built_in(kind) and not isinstance(operation, keras.Layer) and kind.__name__ in OPERATIONS:
        return OPERATIONS[kind.__name__]
    if getattr(operation, "quantization_mode", None):
        raise UnsupportedLayerError("it is quantized")
    for base in kind.__mro__:
        if base in _LAYERS:
            if changed := overridden(kind, base):
                raise UnsupportedLayerError(f"it overrides {base.__name__}.{changed[0]}")
            return _LAYERS[base]
    raise UnsupportedLayerError("it has no converter")


def is_built_in(thing: Any) -> bool:
    return thing.__module__.startswith("keras.")


def overridden(kind: type, base: type) -> list[str]:
    """The methods and properties by which the subclass ``kind`` may compute something else."""
    return [
        name
        for parent in kind.__mro__
        if parent not in base.__mro__
        for name, member in vars(parent).items()
        if (callable(member) or isinstance(member, property))
        and name not in _HARMLESS
        and hasattr(base, name)
    ]
