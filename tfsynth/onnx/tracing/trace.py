"""Records one call of a layer as a TensorFlow graph."""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf
from keras import tree

from tfsynth.onnx.builder import Value, is_float
from tfsynth.onnx.containers import inner_layers
from tfsynth.onnx.errors import UnsupportedLayerError


@dataclasses.dataclass(frozen=True)
class Masked:
    """A traced tensor, and the Keras mask that it had at that moment."""

    tensor: Any
    mask: Any


@dataclasses.dataclass(frozen=True, eq=False)
class InnerCall:
    """A call of an inner layer, which added the operations at ``positions`` to the graph."""

    layer: Any
    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    outputs: list[Any]
    positions: range


class Trace:
    """``layer(*args, **kwargs)`` as a function from flat tensors to flat tensors, masks among both.

    Attributes:
        inputs: The values that the function takes.
        outputs: The layer's result, with a ``Masked`` for each tensor.
        inner_calls: The calls of inner layers, in the order in which they ended.
        unmasked: The inputs whose masks the layer removed, as ``MultiHeadAttention`` does.
    """

    def __init__(self, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if isinstance(layer, keras.Layer):
            kwargs = kwargs | {"training": bool(kwargs.get("training"))}
        self.layer, self._arguments = layer, (args, kwargs)
        values = [x for x in tree.flatten(self._arguments) if isinstance(x, Value)]
        self.inputs = list({x.name: x for v in values for x in (v, v.mask) if x}.values())
        self.outputs: Any = None
        self.inner_calls: list[InnerCall] = []
        self.unmasked: list[Value] = []
        self.signature = [
            tf.TensorSpec(x.shape, x.dtype, f"input_{index}") for index, x in enumerate(self.inputs)
        ]
        self.function = tf.function(self._run, input_signature=self.signature, autograph=False)
        with warnings.catch_warnings(action="ignore"):
            self.concrete = self.function.get_concrete_function()

    def flat_outputs(self) -> list[Any]:
        """The tensors that the function returns: the layer's outputs, and then their masks."""
        flat = tree.flatten(self.outputs)
        return [y.tensor for y in flat] + [y.mask for y in flat if y.mask is not None]

    def results(self, value_of: Callable[[Any], Value]) -> Any:
        """The layer's result as values, given the value of each of ``flat_outputs``."""
        if any(y.shape.rank is None for y in self.flat_outputs()):
            raise UnsupportedLayerError("the rank of its output is unknown; set its shape")
        return as_values(self.outputs, value_of)

    def _run(self, *tensors: Any) -> list[Any]:
        named = {x.name: tensor for x, tensor in zip(self.inputs, tensors)}
        given: dict[Value, Any] = {}

        def tensor_of(x: Any) -> Any:
            if not isinstance(x, Value):
                return x
            if x not in given:
                tensor = named[x.name]
                if is_float(x.dtype) and getattr(self.layer, "autocast", False):
                    # Keras would cast a copy, and what happens to that one's mask is not seen.
                    tensor = tf.cast(tensor, self.layer.input_dtype)
                given[x] = _Carrier(named[x.mask.name])(tensor) if x.mask else tensor
            return given[x]

        args, kwargs = tree.map_structure(tensor_of, self._arguments)
        self.inner_calls = []
        with self._recording(tf.compat.v1.get_default_graph()):
            outputs = self.layer(*args, **kwargs)
        self.outputs = _with_masks(tree.map_structure(tf.convert_to_tensor, outputs))
        self.unmasked = [x for x, tensor in given.items() if x.mask and _mask_of(tensor) is None]
        return self.flat_outputs()

    @contextlib.contextmanager
    def _recording(self, body: tf.Graph) -> Iterator[None]:
        """Wrap ``call`` of each inner layer for the time of the trace. Keras has no hook for it."""
        with contextlib.ExitStack() as stack:
            for layer in inner_layers(self.layer):
                attributes = vars(layer)
                if "call" not in attributes:
                    attributes["call"] = self._recorder(layer, body)
                    stack.callback(attributes.pop, "call")
            yield

    def _recorder(self, layer: Any, body: tf.Graph) -> Callable[..., Any]:
        call = layer.call

        @functools.wraps(call)
        def recorded(*args: Any, **kwargs: Any) -> Any:
            if tf.compat.v1.get_default_graph() is not body:  # inside a loop
                return call(*args, **kwargs)
            arguments = _with_masks((args, kwargs))
            start = len(body.get_operations())
            outputs = call(*args, **kwargs)
            positions = range(start, len(body.get_operations()))
            self.inner_calls.append(InnerCall(layer, arguments, tree.flatten(outputs), positions))
            return outputs

        return recorded


def as_values(structure: Any, value_of: Callable[[Any], Value]) -> Any:
    """``structure`` with a ``Value`` in place of each ``Masked``."""

    def convert(x: Any) -> Any:
        if not isinstance(x, Masked):
            return x
        return value_of(x.tensor).with_mask(None if x.mask is None else value_of(x.mask))

    return tree.map_structure(convert, structure)


def changes_a_variable(op_type: str) -> bool:
    return op_type.startswith(("Assign", "ResourceScatter"))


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


def _mask_of(tensor: Any) -> Any:
    carrier = _Carrier()
    carrier(tensor)
    return carrier.carried


def _with_masks(structure: Any) -> Any:
    def attach(x: Any) -> Any:
        if isinstance(x, keras.Variable):
            x = tf.convert_to_tensor(x)
        return Masked(x, _mask_of(x)) if isinstance(x, tf.Tensor) else x

    return tree.map_structure(attach, structure)
