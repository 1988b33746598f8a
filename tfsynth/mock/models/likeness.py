"""The inputs and labels that a Keras model accepts."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfsynth.mock.likeness import Likeness
from tfsynth.mock.models.flow import Uses, uses_of_inputs
from tfsynth.mock.models.losses import label_field, losses_of_outputs
from tfsynth.schema import Field, Schema, types
from tfsynth.schema.structure import arrange, name_parts

_TRIAL_BATCH = 2


def model_likeness(model: keras.Model, seq_length: int, given: Schema) -> Likeness:
    """The model's ``(inputs, labels)``, or its inputs alone if it has no loss.

    The ``given`` fields are taken on trust, in place of those of the same names.
    """
    specs, typed = _input_specs(model, given)
    layout, leaves = name_parts((specs,))
    batch_size = _demanded_batch_size(model, leaves)
    trial = _Trial(model, layout[0], batch_size or _TRIAL_BATCH, seq_length)
    fields = _input_fields(trial, leaves, typed, given)
    outputs = trial.run(fields)
    if getattr(model, "loss", None) is None:
        # Keras would take a bare tuple of inputs for (x, y).
        layout = layout if isinstance(layout[0], tuple) else layout[0]
        return Likeness(Schema(fields), layout, batch_size=batch_size, for_model=True)

    layout = name_parts((specs, _as_tuples(outputs)))[0]
    names, arrays = tf.nest.flatten(layout[1]), tf.nest.flatten(outputs)
    losses = losses_of_outputs(model, outputs)
    if len(losses) != len(names):
        raise ValueError(
            f"The model has {len(names)} outputs but {len(losses)} losses; compile it with one "
            "loss, or one for each output."
        )
    declared = tf.nest.flatten(getattr(model, "outputs", None) or [None] * len(names))
    for name, array, loss, symbol in zip(names, arrays, losses, declared):
        field = given.get(name) or label_field(loss, np.asarray(array, "float32"))
        if field is None:
            raise ValueError(
                f"Cannot tell which labels the loss {getattr(loss, '__name__', loss)!s} wants for "
                f"an output of shape {tuple(array.shape[1:])}. {_advice(name)}"
            )
        fields[name] = field if name in given else _with_open_lengths(field, symbol, seq_length)
    if isinstance(model.loss, Mapping) and isinstance(layout[1], tuple):
        # A dict of losses may leave outputs out, so the labels go by the same keys.
        keys = getattr(model, "output_names", None) or model.loss
        layout = layout[0], {key: name for key, name in zip(keys, names) if key in model.loss}
    used = tf.nest.flatten(layout)
    schema = Schema({name: field for name, field in fields.items() if name in used})
    return Likeness(schema, layout, batch_size=batch_size, for_model=True)


class _Trial:
    """Calls a model on one small batch, and leaves its weights, states and seeds as they were."""

    def __init__(self, model: keras.Model, layout: Any, batch_size: int, seq_length: int) -> None:
        self.model, self.layout = model, layout
        self.batch_size, self.seq_length = batch_size, seq_length

    def uses(self, fields: dict[str, Field]) -> dict[str, Uses]:
        def call(*tensors: tf.Tensor) -> Any:
            return self.model(self._arranged(dict(zip(fields, tensors))))

        specs = [tf.TensorSpec(self._shape(f), _dtype(f)) for f in fields.values()]
        traced = tf.function(call, autograph=True).get_concrete_function(*specs)
        return dict(zip(fields, uses_of_inputs(traced, len(specs))))

    def run(self, fields: dict[str, Field]) -> Any:
        model = self.model
        inputs = self._arranged({name: self._filled(field) for name, field in fields.items()})
        try:
            if not model.built:
                model(inputs)
            weights = model.trainable_variables, model.non_trainable_variables
            values = ([variable.value for variable in group] for group in weights)
            return model.stateless_call(*values, inputs)[0]
        except Exception as error:
            raise self.refusal(fields, error) from error

    def refusal(self, fields: dict[str, Field], error: Exception) -> ValueError:
        shapes = ", ".join(f"{n}: {f.type}{self._shape(f)[1:]}" for n, f in fields.items())
        lines = re.sub(r"\x1b\[\d+m|\{\{.*?\}\}", "", str(error)).split("Arguments received")[0]
        shorter = (
            f"If it cannot take a length of {self.seq_length}, pass another seq_length. "
            if any(-1 in field.shape for field in fields.values())
            else ""
        )
        return ValueError(
            f"The model refused the inputs that were inferred for it ({shapes}). {shorter}"
            f"{_advice(next(iter(fields)))} It said: {' '.join(lines.split())[-400:]}"
        )

    def _arranged(self, tensors: dict[str, Any]) -> Any:
        inputs = arrange(self.layout, tensors)
        return list(inputs) if isinstance(inputs, tuple) else inputs

    def _shape(self, field: Field) -> list[int]:
        return [self.batch_size, *(self.seq_length if n < 0 else n for n in field.shape)]

    def _filled(self, field: Field) -> tf.Tensor:
        """The likeliest value to be refused: for an id, the greatest."""
        value: Any = 1
        if field.choices and field.words:
            count = self.seq_length if field.words[1] < 0 else field.words[1]
            value = tf.strings.join([field.choices[-1]] * max(count, 1), " ")
        elif field.choices:
            value = field.choices[-1]
        elif field.image:
            encode = tf.io.encode_png if field.image == "png" else tf.io.encode_jpeg
            value = encode(tf.zeros(field.image_shape, tf.uint8))
        elif field.type in types.TEXT:
            value = (field.alphabet or "a")[0] * max(1, (field.nbytes or (1,))[0])
        elif field.high is not None and (field.whole or field.type in types.INTEGERS):
            value = np.array(field.high, object) - 1
        elif field.low is not None:
            value = field.low
        constant = value if field.type in types.TEXT else np.array(value).astype(_numpy(field))
        return tf.broadcast_to(constant, self._shape(field))


def _input_specs(model: keras.Model, given: Schema) -> tuple[Any, bool]:
    """The inputs as specs of batches, and whether their dtypes are known rather than guessed."""
    sequential = isinstance(model, keras.Sequential)
    if sequential and not model.built and model.layers:
        first = model.layers[0]  # these two fix the input's form, so we can build the model now
        if isinstance(first, keras.layers.Embedding):
            model(keras.Input((None,), dtype="int32"))
        elif isinstance(first, keras.layers.TextVectorization):
            model(keras.Input((), dtype="string"))
    try:
        inputs = model.inputs if sequential else model.input
    except (AttributeError, ValueError):
        inputs = None
    if inputs is not None:
        inputs = inputs[0] if isinstance(inputs, list) and len(inputs) == 1 else inputs
        return tf.nest.map_structure(
            lambda x: tf.TensorSpec(x.shape, x.dtype), _as_tuples(inputs)
        ), True
    shapes = (model.get_build_config() or {}).get("input_shape")
    if not shapes and "x" in given:
        shapes = (None,)  # which only says that there is one input; the given field replaces it
    if not shapes:
        raise ValueError(
            f"The model {model.name!r} does not know its input shape yet. Start it with "
            "keras.Input(shape), or call it once on a batch. " + _advice("x")
        )
    return _specs_of_shapes(shapes), False


def _specs_of_shapes(shapes: Any) -> Any:
    if isinstance(shapes, Mapping):
        return {key: _specs_of_shapes(shape) for key, shape in shapes.items()}
    if all(isinstance(size, int | None) for size in shapes):
        return tf.TensorSpec([None, *shapes[1:]], tf.float32)
    return tuple(_specs_of_shapes(shape) for shape in shapes)


def _input_fields(
    trial: _Trial, specs: dict[str, tf.TensorSpec], typed: bool, given: Schema
) -> dict[str, Field]:
    errors = []
    # A Sequential model that was built by a call records a default dtype, not that of the batch.
    doubtful = not typed or isinstance(trial.model, keras.Sequential)
    for guess in [None, "int32", "string"] if doubtful else [None]:
        fields = {
            name: given.get(name) or Field(guess or spec.dtype, spec.shape[1:])
            for name, spec in specs.items()
        }
        if all(name in given for name in fields):
            return fields
        try:
            uses = trial.uses(fields)
        except Exception as error:
            errors.append((fields, error))
            continue
        for name in fields.keys() - given.keys():
            if not typed and uses[name].highs:
                fields[name] = fields[name].replace(type="int32")
            fields[name] = _valid_values(trial.model, name, fields[name], uses[name], specs[name])
        return fields
    raise trial.refusal(*errors[0]) from errors[0][1]


def _valid_values(model: keras.Model, name: str, field: Field, uses: Uses, spec: Any) -> Field:
    if field.type not in (*types.NUMBERS, "string"):
        return field
    if uses.vocabulary:
        if field.type == "string" and not all(map(_is_utf8, uses.vocabulary)):
            field = field.replace(type="bytes")
        if not uses.is_split:
            return field.replace(choices=uses.vocabulary)
        # No n-grams, so that every text has `seq_length` words, as labels for each word need.
        words = [word for word in uses.vocabulary if b" " not in word]
        return field.replace(choices=words or uses.vocabulary, words=-1)
    if field.type == "string":
        return field
    highs = uses.highs
    if not highs and uses.is_hidden:
        highs = [weight.shape[0] for weight in model.weights if weight.name == "embeddings"]
    whole = field.type in types.FLOATS
    if highs and min(highs) > 0:
        return field.replace(low=0, high=min(*highs, types.whole_limit(field.type)), whole=whole)
    if "mask" in f"{name} {spec.name}".lower() and not whole:
        return field.replace(low=0, high=2)
    return field


def _with_open_lengths(field: Field, symbol: Any, seq_length: int) -> Field:
    """The label with -1 wherever it follows an input's unknown length."""
    declared = getattr(symbol, "shape", ())[1:]
    if len(declared) < len(field.shape):
        return field
    shape = [-1 if d is None and n == seq_length else n for n, d in zip(field.shape, declared)]
    return field if field.one_hot and shape[-1] < 0 else field.replace(shape=shape)


def _demanded_batch_size(model: keras.Model, specs: dict[str, tf.TensorSpec]) -> int | None:
    # A Sequential model that was built by a call records that batch's size, but takes any.
    stateful = any(getattr(layer, "stateful", False) for layer in _layers(model))
    if isinstance(model, keras.Sequential) and not stateful:
        return None
    return next((spec.shape[0] for spec in specs.values() if spec.shape[0]), None)


def _layers(model: keras.Layer) -> Iterator[keras.Layer]:
    for layer in getattr(model, "layers", ()):
        yield layer
        yield from _layers(layer)


def _advice(name: str) -> str:
    example = {name: {"type": "int32", "shape": [10], "high": 5}}
    return f"Describe the field yourself, in the manner of schema={example}."


def _dtype(field: Field) -> tf.DType:
    return tf.string if field.type in types.TEXT else tf.as_dtype(field.type)


def _numpy(field: Field) -> np.dtype:
    return types.numpy_type(field.type)


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="replace").encode() == data


def _as_tuples(nest: Any) -> Any:
    """A model's inputs or outputs as tf.data would deliver them: with tuples for lists."""
    if isinstance(nest, Mapping):
        return {key: _as_tuples(part) for key, part in nest.items()}
    if not isinstance(nest, list | tuple):
        return nest
    parts = [_as_tuples(part) for part in nest]
    return nest._make(parts) if hasattr(nest, "_make") else tuple(parts)
