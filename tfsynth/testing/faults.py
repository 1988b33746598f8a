"""Experiments that each find one kind of fault in a model, and say where it is."""

import contextlib
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfsynth.mock.models.losses import expected_outputs, losses_of_outputs
from tfsynth.mock.models.trial import call, layers_in, watched

_CUT = (
    "Look for stop_gradient, argmax, rounding, a cast to integers or NumPy code, or for "
    "activations that are always zero."
)
NO_GRADIENT = f"The gradient is cut: it reaches no weight at all. {_CUT}"
NOT_FINITE_LATER = (
    "The loss is not finite after {steps:,} steps, although it was at first. The learning rate may "
    "be too high, or a gradient may be infinite, as that of sqrt or log is at zero."
)


def not_finite_at_first(model: keras.Model, inputs: Any, training: bool) -> str:
    """Where the first NaN or infinity arises."""
    start = "The loss is not finite before any training"
    for layer, output in _layer_outputs(model, inputs, training):
        if not np.isfinite(output).all():
            return (
                f"{start}. The first NaN or infinity comes out of the layer {layer.name!r}; look "
                "there and just before it for a log, a root or a division. If the inputs have a "
                "range that the model needs, give it with schema=."
            )
    return (
        f"{start}, although the outputs are. Look in the loss for a log, a root or a division, and "
        "check that the last activation suits it."
    )


def unsuited_outputs(model: keras.Model, inputs: Any, training: bool) -> list[str]:
    """Whether a loss gets logits for probabilities, or a softmax is applied twice."""
    if getattr(model, "loss", None) is None:
        return []
    outputs = call(model, inputs, **training_option(model, training))
    steps, causes = _layer_outputs(model, inputs, training), []
    own = (values for layer, values in steps if layer is model)
    for loss, output in zip(losses_of_outputs(model, outputs), own):
        takes = expected_outputs(loss)
        if takes is None or not np.isfinite(output).all():
            continue
        alike = [(layer, values) for layer, values in steps if values.shape == output.shape]
        last = next(layer for layer, values in alike if np.array_equal(values, output))
        first = next((layer for layer, values in alike if _is_softmax_again(values, output)), None)
        if first is not None:
            causes.append(
                f"A softmax is applied twice: the layer {first.name!r} gives probabilities, and "
                f"{last.name!r} takes their softmax again. Remove one of the two."
            )
        elif takes == "logits" and (squashing := _squashing(last, output)):
            causes.append(
                f"A {squashing} is applied twice: the layer {last.name!r} gives probabilities, and "
                "the loss has from_logits=True. Remove the activation, or set from_logits=False."
            )
        elif takes == "probabilities" and not -1e-3 <= output.min() <= output.max() <= 1.001:
            causes.append(
                f"The loss takes probabilities, but the layer {last.name!r} gives logits, from "
                f"{output.min():.3g} to {output.max():.3g}. Give the loss from_logits=True, or end "
                "the model with a softmax or a sigmoid."
            )
    return causes


def mixed_rows(model: keras.Model, inputs: Any, others: Any) -> list[str]:
    """Whether a record's output changes when other records of its batch are replaced."""
    rows = tf.nest.flatten(inputs)[0].shape[0]
    if rows < 2 or any(isinstance(part, tf.RaggedTensor) for part in tf.nest.flatten(inputs)):
        return []
    kept = np.random.default_rng(0).permutation(rows) < rows // 2

    def mixture(own: Any, other: Any) -> Any:
        where = tf.where if _is_text(own) else keras.ops.where
        return where(kept.reshape(-1, *[1] * (len(own.shape) - 1)), own, other)

    def differ(first: np.ndarray, second: np.ndarray) -> bool:
        if first.shape != second.shape or first.shape[:1] != (rows,):
            return False
        return not np.allclose(first[kept], second[kept], 1e-5, 1e-4 * first.std(), equal_nan=True)

    changed = tf.nest.map_structure(mixture, inputs, others)
    before = _outputs(model, inputs)
    if not any(map(differ, before, _outputs(model, changed))):
        return []
    if any(map(differ, before, _outputs(model, inputs))):  # Its outputs are random anyway.
        return []
    steps = zip(_layer_outputs(model, inputs), _layer_outputs(model, changed))
    first = next((layer for (layer, a), (_, b) in steps if differ(a, b)), model)
    return [
        "It mixes the rows of a batch: one record's output depends on the other records. This "
        f"starts in or just before the layer {first.name!r}. Look for a reshape, a transpose, a "
        "softmax or a mean over axis 0."
    ]


def dead_inputs(model: keras.Model, inputs: Any, others: Any, names: Sequence[str]) -> list[str]:
    """The inputs that can change without any change in an output."""
    flat, dead = tf.nest.flatten(inputs), list(range(len(names)))
    # Some inputs count only in training, and batch statistics revive what moving ones flatten.
    for training in (False, True):
        before = _outputs(model, inputs, training) if dead else []
        for place in list(dead):
            changed = [*flat]
            changed[place] = _different(flat[place], tf.nest.flatten(others)[place])
            after = _outputs(model, tf.nest.pack_sequence_as(inputs, changed), training)
            if not all(map(np.array_equal, before, after)):
                dead.remove(place)
    declared = getattr(model, "inputs", None) or []
    is_listed = len(declared) == len(names) > 1 and not isinstance(inputs, Mapping)
    return [
        f"The input {names[place]!r}{f' ({declared[place].name})' if is_listed else ''} is dead: "
        "the outputs stay the same when it changes. Look for a layer that is called on the wrong "
        "tensor, a product with zero, or a softmax over one unit."
        for place in dead
    ]


def cut_gradients(model: keras.Model, first_values: Sequence[np.ndarray]) -> list[str]:
    """The layers that training has not changed, although they are trainable."""
    decays = bool(getattr(model.optimizer, "weight_decay", None))
    pairs = zip(model.trainable_weights, first_values)
    moved = {id(weight) for weight, first in pairs if _has_moved(first, weight.numpy(), decays)}
    if not moved:
        return [
            f"No weight changed: either the learning rate is zero, or the gradient is cut. {_CUT}"
        ]
    still = [
        layer
        for layer in layers_in(model)
        if layer.trainable_weights and moved.isdisjoint(map(id, layer.trainable_weights))
    ]
    inner = {id(part) for layer in still for part in layers_in(layer)}
    names = [repr(layer.name) for layer in still if id(layer) not in inner]
    if not names:
        return []
    return [
        f"The gradient is cut: training does not change the weights of {', '.join(names[-8:])}. "
        f"{_CUT} If a layer is meant to stay as it is, set its trainable to False."
    ]


def may_skip_layers(model: keras.Model) -> bool:
    """Whether the model may leave trainable layers alone on purpose."""
    losses, outputs = tf.nest.flatten(getattr(model, "loss", None)), getattr(model, "outputs", ())
    lacks_loss = tf.nest.is_nested(model.loss) and sum(map(bool, losses)) < len(outputs or ())
    return lacks_loss or type(model).train_step is not keras.Model.train_step


def training_option(model: keras.Model, training: bool) -> dict[str, bool]:
    """The keyword for a call of the model, if its ``call`` has it."""
    takes_it = "training" in inspect.signature(model.call).parameters
    return {"training": training} if takes_it else {}


def as_tensor(part: Any) -> Any:
    """A part of a batch as a tensor of the Keras backend. Text is a TensorFlow tensor already."""
    return keras.ops.convert_to_tensor(part) if isinstance(part, np.ndarray) else part


def _are_probabilities(values: np.ndarray) -> bool:
    has_classes = values.ndim > 1 and values.shape[-1] > 1
    return bool(has_classes and values.min() >= 0 and np.allclose(values.sum(-1), 1, atol=0.01))


def _is_softmax_again(values: np.ndarray, output: np.ndarray) -> bool:
    """Whether the output is the softmax of these probabilities, and not merely as even as they."""
    if not _are_probabilities(values):
        return False
    again = np.exp(values) / np.exp(values).sum(-1, keepdims=True)
    return bool(np.abs(again - output).max() < 0.1 * np.abs(values - output).max())


def _squashing(layer: keras.Layer, output: np.ndarray) -> str | None:
    if _are_probabilities(output):
        return "softmax"
    return "sigmoid" if getattr(layer, "activation", None) is keras.activations.sigmoid else None


def _is_text(part: Any) -> bool:
    return tf.is_tensor(part) and part.dtype == tf.string


def _has_moved(first: np.ndarray, last: np.ndarray, decays: bool) -> bool:
    first, last = first.astype(float).ravel(), last.astype(float).ravel()
    if not decays or first.size < 2 or not first.any():
        return not np.array_equal(first, last)
    # Weight decay shrinks all of a weight alike, with or without a gradient.
    rest = last - first * (last @ first) / (first @ first)
    return bool(np.linalg.norm(rest) > 1e-5 * np.linalg.norm(first))


def _different(own: Any, other: Any) -> Any:
    """The other values, or for a constant such as a mask, its own with the second half zero."""
    if _is_text(own) or isinstance(own, tf.RaggedTensor):
        return other
    values = np.array(keras.ops.convert_to_numpy(own))
    if not np.array_equal(values, keras.ops.convert_to_numpy(other)):
        return other
    values.reshape(len(values), -1)[:, values[0].size // 2 :] = 0
    return as_tensor(values)


def _outputs(model: keras.Model, inputs: Any, training: bool = False) -> list[np.ndarray]:
    outputs = call(model, inputs, **training_option(model, training))
    return [_as_floats(output) for output in keras.tree.flatten(outputs)]


def _layer_outputs(
    model: keras.Model, inputs: Any, training: bool = False
) -> list[tuple[keras.Layer, np.ndarray]]:
    """Each layer with each of its outputs, in the order in which they are made."""
    found: list[tuple[keras.Layer, np.ndarray]] = []

    def watch(layer: keras.Layer, own: Any, *args: Any, **kwargs: Any) -> Any:
        outputs = own(*args, **kwargs)
        with contextlib.suppress(Exception):  # text, or a tensor in a loop that has no value
            found.extend((layer, _as_floats(output)) for output in keras.tree.flatten(outputs))
        return outputs

    with watched(layers_in(model), watch):
        outputs = _outputs(model, inputs, training)
    return found + [(model, output) for output in outputs]


def _as_floats(tensor: Any) -> np.ndarray:
    return np.asarray(keras.ops.convert_to_numpy(tensor), np.float64)
