"""The inputs and labels that a Keras model accepts."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfsynth.mock.lengths import DEFAULT_LENGTH, SeqLength, default_length, with_lengths
from tfsynth.mock.likeness import Likeness
from tfsynth.mock.models.inputs import Input, input_fields, made_dense
from tfsynth.mock.models.losses import label_field, losses_of_outputs
from tfsynth.mock.models.trial import Fields, RefusedLength, Trial, advice, layers_in
from tfsynth.schema import Field, Schema
from tfsynth.schema.kinds.lengths import with_length
from tfsynth.schema.structure import name_parts

_TRIAL_BATCH = 2
_WEIGHT = "sample_weight"


def model_likeness(
    model: keras.Model, seq_length: SeqLength | None, given: Fields, usual: Sequence[int] = ()
) -> Likeness:
    """The model's ``(inputs, labels)``, or its inputs alone if it needs no labels.

    The ``given`` fields are taken on trust, in place of those of the same names. Without a
    ``seq_length``, the open axes get the first length that the model takes, trying the ``usual``
    ones first. They stay open only if that is the default length.
    """
    if seq_length is not None:
        return _likeness_at(model, seq_length, given)
    errors = []
    for length in dict.fromkeys([*usual, DEFAULT_LENGTH, *_likely_lengths(model)]):
        try:
            found = _likeness_at(model, length, given)
        except RefusedLength as error:
            errors.append(error)
            continue
        if length == DEFAULT_LENGTH:
            return found
        return dataclasses.replace(found, schema=_closed(found.schema, length))
    raise errors[0]


def _likely_lengths(model: keras.Model) -> list[int]:
    """The sizes that a table of positions may have, from the default length down, and then up."""
    sizes = {size for weight in model.weights for size in weight.shape[:-1] if 1 < size < 2**14}
    tables = {
        layer.input_dim for layer in layers_in(model) if isinstance(layer, keras.layers.Embedding)
    }
    shorter = sorted((size for size in sizes if size < DEFAULT_LENGTH), reverse=True)
    longer = sorted(size for size in sizes if size > DEFAULT_LENGTH)
    return [
        *sorted(tables & set(shorter), reverse=True)[:4],
        *shorter[:4],
        64,
        32,
        16,
        8,
        *longer[:4],
    ]


def _closed(schema: Schema, length: int) -> Schema:
    """The schema with this length for every -1 that stands for ``seq_length``."""
    fields = {name: with_length(field, length) for name, field in schema.items()}
    for name, field in fields.items():
        if not (field.length or field.length_of or field.mask_of):
            fields[name] = field.replace(shape=[length if n < 0 else n for n in field.shape])
    return Schema(fields)


def _likeness_at(model: keras.Model, seq_length: SeqLength, given: Fields) -> Likeness:
    declared, typed = _declared_inputs(model, given)
    layout, inputs = name_parts((declared,))
    shapes = with_lengths({name: each.shape[1:] for name, each in inputs.items()}, seq_length)
    inputs = {n: dataclasses.replace(i, shape=(i.shape[0], *shapes[n])) for n, i in inputs.items()}
    given = {name: made_dense(field, inputs.get(name)) for name, field in given.items()}
    batch_size = _demanded_batch_size(model, inputs)
    trial = Trial(model, layout[0], batch_size or _TRIAL_BATCH, default_length(seq_length))
    has_loss = getattr(model, "loss", None) is not None
    trains_itself = _overrides(model, "train_step") and not has_loss
    if not _overrides(model, "call") or (trains_itself and inputs.keys() <= given.keys()):
        # Only the model's own train_step knows what is done with a batch.
        fields = {n: given.get(n) or Field(i.dtype, i.shape[1:]) for n, i in inputs.items()}  # type: ignore[arg-type]
        labels = _given_part(given, "y")
    else:
        fields = input_fields(trial, inputs, typed, given)
        labels = _labels(trial, declared, fields, given)
    if labels is None:
        # Keras would take a bare tuple of inputs for (x, y).
        layout = layout if isinstance(layout[0], tuple) else layout[0]
    else:
        layout = (layout[0], labels, _WEIGHT) if _WEIGHT in given else (layout[0], labels)
    used, fields = tf.nest.flatten(layout), fields | dict(given)
    schema = Schema({name: field for name, field in fields.items() if name in used})
    return Likeness(schema, layout, batch_size=batch_size, for_model=True)


def _labels(trial: Trial, declared: Any, fields: dict[str, Field], given: Fields) -> Any:
    """The structure of the labels, or None. Their fields are added to ``fields``."""
    model, inputs = trial.model, dict(fields)
    outputs = trial.run(inputs)
    layout = name_parts((declared, _as_tuples(outputs)))[0][1]
    names, arrays = tf.nest.flatten(layout), tf.nest.flatten(outputs)
    if getattr(model, "loss", None) is not None:
        losses = losses_of_outputs(model, outputs)
    elif given.keys() >= set(names):
        return layout
    elif (labels := _given_part(given, "y")) or not _needs_labels(trial, inputs, outputs):
        return labels
    elif len(names) > 1:
        raise ValueError(f"The model's compute_loss needs labels. {advice('y')}")
    else:
        losses = [_own_loss(trial, inputs)]
    if len(losses) != len(names):
        raise ValueError(
            f"The model has {len(names)} outputs but {len(losses)} losses; compile it with one "
            "loss, or one for each output."
        )
    symbols = tf.nest.flatten(getattr(model, "outputs", None) or [None] * len(names))
    for name, array, loss, symbol in zip(names, arrays, losses, symbols):
        if name in given:
            continue
        field = label_field(loss, np.asarray(keras.ops.convert_to_numpy(array), "float32"))
        if field is None:
            raise ValueError(
                f"Cannot tell which labels the loss {getattr(loss, '__name__', loss)!s} wants for "
                f"an output of shape {tuple(array.shape[1:])}. {advice(name)}"
            )
        fields[name] = _with_open_lengths(field, symbol, trial.seq_length, inputs)
    if isinstance(getattr(model, "loss", None), Mapping) and isinstance(layout, tuple):
        # A dict of losses may leave outputs out, so the labels go by the same keys.
        keys = getattr(model, "output_names", None) or model.loss
        return {key: name for key, name in zip(keys, names) if key in model.loss}
    return layout


def _own_loss(trial: Trial, inputs: Fields) -> Any:
    def compute_loss(y: Any, y_pred: Any) -> Any:
        with keras.StatelessScope():  # in which the model's metrics do not change
            return trial.model.compute_loss(trial.inputs(inputs), y, y_pred)

    return compute_loss


def _needs_labels(trial: Trial, inputs: Fields, outputs: Any) -> bool:
    if not (_overrides(trial.model, "compute_loss") and getattr(trial.model, "compiled", False)):
        return False
    try:
        _own_loss(trial, inputs)(None, outputs)
    except Exception:  # whatever a user's method raises for labels of None
        return True
    return False


def _overrides(model: keras.Model, method: str) -> bool:
    return getattr(type(model), method) is not getattr(keras.Model, method)


def _given_part(given: Fields, part: str) -> Any:
    """The name of the given field ``x`` or ``y``, or those of ``x/0``, ``x/1`` and so on."""
    count = sum(bool(re.fullmatch(rf"{part}/\d+", name)) for name in given)
    names = tuple(f"{part}/{number}" for number in range(count))
    return part if part in given else names if names and given.keys() >= set(names) else None


def _declared_inputs(model: keras.Model, given: Fields) -> tuple[Any, bool]:
    """The inputs in their structure, and whether their dtypes are known rather than guessed."""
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
            lambda x: Input(x.shape, x.dtype, x.name, getattr(x, "ragged", False)),
            _as_tuples(inputs),
        ), True
    if shapes := (model.get_build_config() or {}).get("input_shape"):
        return _inputs_of_shapes(shapes), False
    others = {name: name for name in given if not re.fullmatch(rf"y(/\d+)?|{_WEIGHT}", name)}
    if names := _given_part(given, "x") or others:
        return tf.nest.map_structure(
            lambda name: Input((None, *[None] * len(given[name].shape))), names
        ), False
    start = (
        "Start it with keras.Input(shape), or call it once on a batch. "
        if _overrides(model, "call")
        else ""
    )
    raise ValueError(
        f"The model {model.name!r} does not know its input shape yet. {start}{advice('x')}"
    )


def _inputs_of_shapes(shapes: Any) -> Any:
    if isinstance(shapes, Mapping):
        return {key: _inputs_of_shapes(shape) for key, shape in shapes.items()}
    if all(isinstance(size, int | None) for size in shapes):
        return Input((None, *shapes[1:]))
    return tuple(_inputs_of_shapes(shape) for shape in shapes)


def _with_open_lengths(field: Field, symbol: Any, seq_length: int, inputs: Fields) -> Field:
    """The label with -1 wherever it follows an input's unknown length."""
    declared = getattr(symbol, "shape", ())[1:]
    if len(declared) < len(field.shape) or not any(-1 in each.shape for each in inputs.values()):
        return field
    shape = [-1 if d is None and n == seq_length else n for n, d in zip(field.shape, declared)]
    return field if field.one_hot and shape[-1] < 0 else field.replace(shape=shape)


def _demanded_batch_size(model: keras.Model, inputs: Mapping[str, Input]) -> int | None:
    # A Sequential model that was built by a call records that batch's size, but takes any.
    stateful = any(getattr(layer, "stateful", False) for layer in layers_in(model))
    if isinstance(model, keras.Sequential) and not stateful:
        return None
    return next((each.shape[0] for each in inputs.values() if each.shape[0]), None)


def _as_tuples(nest: Any) -> Any:
    """A model's inputs or outputs as tf.data would deliver them: with tuples for lists."""
    if isinstance(nest, Mapping):
        return {key: _as_tuples(part) for key, part in nest.items()}
    if not isinstance(nest, list | tuple):
        return nest
    parts = [_as_tuples(part) for part in nest]
    return nest._make(parts) if hasattr(nest, "_make") else tuple(parts)
