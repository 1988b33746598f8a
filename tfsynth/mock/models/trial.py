"""Calls a model on small batches without changing it, on any Keras backend."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfsynth.schema import Field, types
from tfsynth.schema.structure import arrange

Fields = Mapping[str, Field]


class RefusedLength(ValueError):
    """A model refused inputs with an open axis, and may take them at another length."""


class Trial:
    """A model, with the structure of its inputs and the sizes at which it is tried."""

    def __init__(self, model: keras.Model, layout: Any, batch_size: int, seq_length: int) -> None:
        self.model, self.layout = model, layout
        self.batch_size, self.seq_length = batch_size, seq_length

    def run(self, fields: Fields) -> Any:
        """The outputs for the values of these fields that are likeliest to be refused."""
        try:
            return call(self.model, self.inputs(fields))
        except Exception as error:
            raise self.refusal(fields, error) from error

    def inputs(self, fields: Fields, values: Mapping[str, Any] | None = None) -> Any:
        """A batch for the model. ``values`` has those of some fields, to be broadcast."""
        tensors = {}
        for name, field in fields.items():
            value = values[name] if values and name in values else self._extreme(field)
            shape = self.shape(fields, name)
            if field.type in types.TEXT:
                tensors[name] = tf.broadcast_to(value, shape)
            else:
                array = np.broadcast_to(np.array(value).astype(types.numpy_type(field.type)), shape)
                tensors[name] = keras.ops.convert_to_tensor(array.copy())
        return self.arranged(tensors)

    def arranged(self, tensors: Mapping[str, Any]) -> Any:
        """Tensors by name, in the structure that the model takes."""
        inputs = arrange(self.layout, tensors)
        return list(inputs) if isinstance(inputs, tuple) else inputs

    def shape(self, fields: Fields, name: str, depth: int = 0) -> list[int]:
        """The shape of a batch, with every varying length at its greatest."""
        field = fields[name]
        shape, leader = list(field.shape), field.length_of or field.mask_of
        if -1 in shape and field.length:
            shape[shape.index(-1)] = field.length[1]
        elif -1 in shape and leader and leader in fields and depth < len(fields):
            axis = (*fields[leader].shape, -1).index(-1) % max(len(fields[leader].shape), 1)
            leading = self.shape(fields, leader, depth + 1)[1:] or [-1]
            shape[shape.index(-1)] = leading[axis] * field.multiple
        return [self.batch_size, *(self.seq_length if size < 0 else size for size in shape)]

    def refusal(self, fields: Fields, error: Exception) -> ValueError:
        """The error for a model that raised ``error`` on these inputs."""
        shapes = ", ".join(f"{n}: {f.type}{self.shape(fields, n)[1:]}" for n, f in fields.items())
        shorter = (
            f"If it cannot take a length of {self.seq_length}, pass another seq_length. "
            if any(-1 in field.shape for field in fields.values())
            else ""
        )
        return (RefusedLength if shorter else ValueError)(
            f"The model refused the inputs that were inferred for it ({shapes}). {shorter}"
            f"{advice(next(iter(fields)))} It said: {brief(error)}"
        )

    def _extreme(self, field: Field) -> Any:
        """The likeliest value to be refused: for an id, the greatest."""
        if field.choices and field.words:
            count = self.seq_length if field.words[1] < 0 else field.words[1]
            return tf.strings.join([field.choices[-1]] * max(count, 1), " ")
        if field.choices:
            return field.choices[-1]
        if field.image_shape:
            encode = tf.io.encode_png if field.image == "png" else tf.io.encode_jpeg
            sides = [32 if isinstance(n, str) else types.ends(n)[1] for n in field.image_shape]
            return encode(tf.zeros(sides, tf.uint8))
        if field.type in types.TEXT:
            return (field.alphabet or "a")[0] * max(1, (field.nbytes or (1,))[0])
        if field.high is not None and (field.whole is True or field.type in types.INTEGERS):
            return np.array(field.high, object) - 1
        return next(value for value in (field.mean, field.low, 1) if value is not None)


def call(model: keras.Model, inputs: Any, **options: Any) -> Any:
    """The model's outputs, which leave its weights, states and seeds as they were."""
    if not model.built:
        model(inputs)
    weights = model.trainable_variables, model.non_trainable_variables
    values = ([variable.value for variable in group] for group in weights)
    return model.stateless_call(*values, inputs, **options)[0]


def layers_in(root: keras.Layer) -> list[keras.Layer]:
    """Every layer inside a model or a layer, however it is nested."""
    found: dict[int, keras.Layer] = {}
    waiting = [root]
    while waiting:
        layer = waiting.pop(0)
        for part in _leaves([getattr(layer, "layers", ()), vars(layer)]):
            if isinstance(part, keras.Layer) and part is not root and id(part) not in found:
                found[id(part)] = part
                waiting.append(part)
    return list(found.values())


@contextlib.contextmanager
def watched(layers: Iterable[keras.Layer], watch: Callable[..., Any]) -> Iterator[None]:
    """Within the block, ``watch(layer, its call, *arguments)`` stands in for each layer's call."""

    def stand_in(layer: keras.Layer, own: Any) -> Callable[..., Any]:
        return lambda *args, **kwargs: watch(layer, own, *args, **kwargs)

    # Keras may have put a wrapper of its own on the instance.
    saved = [(layer, vars(layer).get("call")) for layer in layers]
    try:
        for layer, _ in saved:
            vars(layer)["call"] = stand_in(layer, layer.call)
        yield
    finally:
        for layer, before in saved:
            vars(layer).pop("call", None)
            if before is not None:
                vars(layer)["call"] = before


def advice(name: str) -> str:
    """How to describe a field that cannot be inferred."""
    example = {name: {"type": "int32", "shape": [10], "high": 5}}
    return f"Describe the field yourself, in the manner of schema={example}."


def brief(error: Exception) -> str:
    """The end of a Keras error's own text, without its colours and its list of arguments."""
    text = re.sub(r"\x1b\[\d+m|\{\{.*?\}\}", "", str(error)).split("Arguments received")[0]
    return " ".join(text.split())[-400:]


def _leaves(nest: Any, depth: int = 4) -> Iterator[Any]:
    if depth and isinstance(nest, Mapping | list | tuple | set):
        for part in nest.values() if isinstance(nest, Mapping) else nest:
            yield from _leaves(part, depth - 1)
    else:
        yield nest
