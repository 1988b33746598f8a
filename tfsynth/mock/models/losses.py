"""Labels that are valid for a compiled loss."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfsynth.schema import Field

_KINDS = {
    "sparse": ("sparsecategoricalcrossentropy", "categoricalgeneralizedcrossentropy"),
    "one-hot": (
        *("categoricalcrossentropy", "categoricalfocalcrossentropy", "categoricalhinge"),
        "kldivergence",
    ),
    "binary": ("binarycrossentropy", "binaryfocalcrossentropy", "dice", "tversky"),
    "signs": ("hinge", "squaredhinge"),
    "counts": ("poisson",),
    "positive": ("meanabsolutepercentageerror",),
    "real": (
        *("meansquarederror", "meanabsoluteerror", "meansquaredlogarithmicerror", "huber"),
        *("logcosh", "cosinesimilarity"),
    ),
    "transcript": ("ctc",),
    "groups": ("circle",),
}


def losses_of_outputs(model: keras.Model, outputs: Any) -> list[Any]:
    """The loss of each output in flattened order, with None for an output that has none."""
    loss, names = model.loss, getattr(model, "output_names", None)
    if isinstance(loss, Mapping) and names and not isinstance(outputs, Mapping):
        return [loss.get(name) for name in names]
    return _spread(loss, outputs)


def label_field(loss: Any, output: np.ndarray) -> Field | None:
    """The label for a batch of a model's ``output``, or None if the loss gives no clue."""
    if loss is None:
        return Field("float32", output.shape[1:])
    loss = keras.losses.get(loss)
    loss = loss() if isinstance(loss, type) else loss
    kind = _kind(loss) or _kind_by_trial(loss, output)
    shape = list(output.shape[1:])
    if kind in ("sparse", "one-hot", "transcript") and not shape:
        return None
    axis = _axis(loss) % output.ndim - 1
    match kind:
        case "sparse":
            classes = shape.pop(axis)
            return Field("int64", tuple(shape), low=0, high=classes)
        case "one-hot" if axis == len(shape) - 1:
            return Field("float32", tuple(shape), one_hot=True)
        case "binary" | "signs":
            return Field("float32", tuple(shape), choices=(0 if kind == "binary" else -1, 1))
        case "counts":
            return Field("float32", tuple(shape), low=0, high=5, whole=True)
        case "positive":
            return Field("float32", tuple(shape), low=1, high=2)
        case "real":
            return Field("float32", tuple(shape))
        case "transcript":  # class 0 is the blank, and a repeated symbol takes two frames
            return Field("int64", (max(1, shape[0] // 2),), low=1, high=shape[-1])
        case "groups":
            return Field("int64", low=0, high=4)
    return None


def expected_outputs(loss: Any) -> str | None:
    """For one of Keras' cross-entropies, whether it takes "logits" or "probabilities"."""
    loss = None if loss is None else keras.losses.get(loss)
    loss = loss() if isinstance(loss, type) else loss
    own = loss if inspect.isfunction(loss) else type(loss)
    if not (
        own.__module__.startswith("keras.") and re.search("(?i)crossentropy|^kl", own.__name__)
    ):
        return None
    takes_logits = own is not loss and loss.get_config().get("from_logits")
    return "logits" if takes_logits else "probabilities"


def _spread(loss: Any, outputs: Any) -> list[Any]:
    if isinstance(outputs, Mapping) and isinstance(loss, Mapping):
        return [each for key in sorted(outputs) for each in _spread(loss.get(key), outputs[key])]
    if isinstance(loss, list | tuple) and isinstance(outputs, list | tuple):
        losses = [each for pair in zip(loss, outputs) for each in _spread(*pair)]
        if len(loss) == len(outputs):
            return losses
    if tf.nest.is_nested(loss):
        return tf.nest.flatten(loss)
    return [loss for _ in tf.nest.flatten(outputs)]


def _kind(loss: Any) -> str | None:
    for candidate in (loss, *type(loss).__mro__):
        if getattr(candidate, "__module__", "").startswith("keras."):
            name = getattr(candidate, "__name__", "").replace("_", "").lower()
            for kind, names in _KINDS.items():
                if name in names:
                    return kind
    return None


def _axis(loss: Any) -> int:
    axis = loss.get_config().get("axis") if _kind(loss) and hasattr(loss, "get_config") else None
    return axis if isinstance(axis, int) else -1


def _kind_by_trial(loss: Any, output: np.ndarray) -> str | None:
    """The first kind of label for which a user's own loss gives a finite number."""

    def accepts(labels: np.ndarray) -> bool:
        try:
            value = loss(*map(keras.ops.convert_to_tensor, (labels, output)))
            return bool(np.isfinite(keras.ops.convert_to_numpy(value)).all())
        except Exception:  # whatever a user's function raises for labels that it did not expect
            return False

    has_classes = output.ndim > 1 and output.shape[-1] > 1
    if accepts(np.full(output.shape, 0.5, "float32")):
        is_softmax = has_classes and output.min() >= 0 and np.allclose(output.sum(-1), 1, atol=1e-3)
        return "one-hot" if is_softmax else "real"
    return "sparse" if has_classes and accepts(np.ones(output.shape[:-1], "float32")) else None
