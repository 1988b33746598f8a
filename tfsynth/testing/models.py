"""``check_model``: does this model learn at all?"""

import dataclasses
import math
import warnings
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfsynth import arguments
from tfsynth.display import progress_bar
from tfsynth.mock import Like
from tfsynth.mock.inference import check_inferred, given_fields
from tfsynth.mock.lengths import SeqLength, default_length
from tfsynth.mock.models.likeness import model_likeness
from tfsynth.mock.models.trial import Trial, brief, layers_in
from tfsynth.schema import Field, Schema, types
from tfsynth.schema.kinds.ranges import ranges_of
from tfsynth.sources.fields.scores import is_id
from tfsynth.testing import faults
from tfsynth.training import fit, restored

_LENGTHS = (16, 32)
_MOST_IDS, _MOST_CLASSES = 16, 4
_ROUND_STEPS = 100
_TEST_BATCHES, _TEST_RECORDS = 16, 512
# A gain must be this share of the loss by chance, and this many of its own standard errors.
_LEAST_GAIN, _LEAST_ERRORS = 0.02, 4


def check_model(
    model: keras.Model,
    *,
    schema: Any = None,
    seq_length: SeqLength | None = None,
    steps: int = 6000,
    seed: int = 0,
    progress: bool | None = None,
) -> None:
    """Require that a compiled model learns an easy task that is made to fit it.

    The model trains on `like(model, learnable=True)`, with few ids and classes, until its loss on
    new records is clearly below that of any constant answer. Then its weights, optimizer, metrics
    and seeds are put back.

    Args:
        model: A compiled Keras model that takes labels.
        schema: Fields that replace or add to the inferred ones, as for `like`.
        seq_length: The length of open axes, as for `like`. By default 16, or another that the
            model takes.
        steps: The most training steps. It stops as soon as the model has learned.
        seed: Picks the task and the records.
        progress: Whether to show a progress bar. None shows it to a person, on slow work.

    Raises:
        AssertionError: If the model does not learn, or has a fault that learning can hide. The
            message names the likely cause: a cut gradient, a layer that mixes the rows of a
            batch, a dead input, a loss that is not finite, logits where the loss takes
            probabilities, or a softmax that is applied twice.
        ValueError: If the model is not compiled, or no inputs or labels can be made for it.

    Example:
        >>> model = keras.Sequential([keras.Input([8]), keras.layers.Dense(3, "softmax")])
        >>> model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
        >>> check_model(model)
    """
    if not isinstance(model, keras.Model):
        raise TypeError(f"check_model takes a compiled keras.Model, got {type(model).__name__}.")
    if getattr(model, "optimizer", None) is None:
        raise ValueError("The model has no optimizer; call model.compile(optimizer, loss) first.")
    rounds = math.ceil(arguments.positive(steps=steps) / _ROUND_STEPS)
    source = _easy_source(model, schema, seq_length, seed)
    with warnings.catch_warnings(), progress_bar(progress, steps, "Checking", "steps") as bar:
        judge = _Judge(model, source, bar)
        # The judge reports these itself.
        warnings.filterwarnings("ignore", "Gradients do not exist|.*from_logits")
        try:
            with restored(model, source[0]):
                judge.begin()
                options: Any = {"epochs": rounds, "steps_per_epoch": min(steps, _ROUND_STEPS)}
                if not judge.causes:
                    fit(model, source, callbacks=[judge], verbose=0, jit_compile=False, **options)
        except ValueError as error:
            if "No gradients provided" not in str(error):
                raise
            judge.causes.append(f"{faults.NO_GRADIENT} Keras said: {brief(error)}")
    if judge.causes or not judge.has_learned:
        raise AssertionError(f"The model {model.name!r} fails the check. {judge.report()}")


class _EasyLike(Like, self_contained=True):
    streaks = True
    block_records = 128  # since only a few batches are needed at a time


class _Judge(keras.callbacks.Callback):
    """Looks for faults, and stops the training once it finds one or the model has learned."""

    def __init__(self, model: keras.Model, source: Like, bar: Any) -> None:
        super().__init__()
        self._bar = bar
        self.set_model(model)
        self.causes: list[str] = []
        self.has_learned = False
        self._doubts: list[str] = []  # which count only if the model does not learn
        self._names = tf.nest.flatten(source.own_arguments()["thing"]["layout"][0])
        test = source.replace(split="test")
        count = max(_TEST_BATCHES, min(_TEST_RECORDS // source.batch_size, 128))
        self._batches = [tf.nest.map_structure(faults.as_tensor, test[i]) for i in range(count)]
        # Moving averages lag far behind the weights in a short training.
        layers = layers_in(model)
        self._training = any(isinstance(each, keras.layers.BatchNormalization) for each in layers)
        in_graph = keras.backend.backend() == "tensorflow" and not model.run_eagerly
        self._score = tf.function(self._losses) if in_graph else self._losses

    def begin(self) -> None:
        """Note how the model is before it trains."""
        self._weights = [weight.numpy() for weight in self.model.trainable_weights]
        self._first, self._chance = self._scores()
        self._steps = 0
        if not self._weights:
            self.causes.append("It has no trainable weights; set trainable=True on its layers.")
        elif causes := faults.unsuited_outputs(self.model, self._batches[0][0], self._training):
            self.causes += causes
        elif not np.isfinite(self._first).all():
            batch = self._batches[int(np.isfinite(self._first).argmin())]
            self.causes.append(faults.not_finite_at_first(self.model, batch[0], self._training))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        model, inputs = self.model, self._batches[0][0]
        self._steps += self.params["steps"]
        self._last, self._chance = self._scores()
        self._bar.set_postfix(loss=self._last.mean(), chance=self._chance.mean(), refresh=False)
        self._bar.update(self.params["steps"])
        losses = [*self._last, float((logs or {}).get("loss", 0))]
        weights = (weight.numpy().astype(float) for weight in model.trainable_weights)
        if not (np.isfinite(losses).all() and all(np.isfinite(each).all() for each in weights)):
            self.causes.append(faults.NOT_FINITE_LATER.format(steps=self._steps))
        elif epoch == 0:
            # Outputs that are logits may have looked like probabilities while they were small.
            self.causes += faults.unsuited_outputs(model, inputs, self._training)
            self.causes += faults.mixed_rows(model, inputs, self._batches[1][0])
            self.causes += faults.dead_inputs(model, inputs, self._batches[1][0], self._names)
            cut = faults.cut_gradients(model, self._weights)
            (self._doubts if faults.may_skip_layers(model) else self.causes).extend(cut)
        self.has_learned = _is_clearly_below(self._last, self._chance, self._chance)
        self.has_learned &= _is_clearly_below(self._last, self._first, self._chance)
        model.stop_training = self.has_learned or bool(self.causes)

    def report(self) -> str:
        """What is wrong, with the likely causes."""
        if self.causes:
            return " ".join(self.causes)
        advice = " ".join(self._doubts) or (
            "The learning rate may be too high or too low, or the last activation may not suit "
            "the loss. If the model only learns slowly, pass more steps."
        )
        return (
            f"It did not beat chance: in {self._steps:,} steps its loss went from "
            f"{self._first.mean():.4g} to {self._last.mean():.4g}, and a constant answer has "
            f"{self._chance.mean():.4g}. {advice}"
        )

    def _scores(self) -> tuple[np.ndarray, np.ndarray]:
        """The model's loss on each test batch, and that of the best constant answer."""
        rows = []
        for batch in self._batches:
            rows.append(list(map(float, self._score(*batch))))
            self._bar.update(0)
        own, *constants = np.array(rows).T
        return own, min(constants, key=lambda losses: np.nan_to_num(losses.mean(), nan=np.inf))

    def _losses(self, x: Any, y: Any, sample_weight: Any = None) -> list[Any]:
        """Without penalties, the loss of the outputs, of their mean, of the labels' and of zero."""
        model, ops = self.model, keras.ops
        outputs = model(x, **faults.training_option(model, self._training))
        flat, labels = keras.tree.flatten(outputs), keras.tree.flatten(y)
        if len(labels) != len(flat):
            labels = flat

        def mean(values: Any, like: Any) -> Any:
            values = values if tuple(values.shape) == tuple(like.shape) else like
            return ops.zeros_like(like) + ops.mean(ops.cast(values, like.dtype), 0, keepdims=True)

        answers = [flat, map(mean, flat, flat), map(mean, labels, flat), map(ops.zeros_like, flat)]
        penalty = sum(ops.sum(ops.cast(loss, "float32")) for loss in model.losses)
        packed = (keras.tree.pack_sequence_as(outputs, list(answer)) for answer in answers)
        losses = (model.compute_loss(x, y, answer, sample_weight) for answer in packed)
        return [ops.mean(ops.cast(loss, "float32")) - penalty for loss in losses]


def _is_clearly_below(losses: np.ndarray, others: np.ndarray, chance: np.ndarray) -> bool:
    gains = others - losses
    error = gains.std(ddof=1) / math.sqrt(len(gains))
    return bool(gains.mean() > max(_LEAST_GAIN * abs(chance.mean()), _LEAST_ERRORS * error))


def _easy_source(model: keras.Model, schema: Any, seq_length: SeqLength | None, seed: int) -> Like:
    given, length = given_fields(schema), default_length(seq_length)
    likeness = model_likeness(model, seq_length, given, _LENGTHS)
    check_inferred(given, likeness)
    if not isinstance(likeness.layout, tuple) or len(likeness.layout) < 2:
        raise ValueError(
            "check_model needs a model that takes labels. Compile it with a loss, or describe the "
            "labels that it computes its own loss from, as in schema={'y': 'float32'}."
        )
    labels, fields = tf.nest.flatten(likeness.layout[1]), likeness.schema
    trial = Trial(model, None, 1, length)
    easy = {
        name: _easier(field, trial.shape(fields, name)[1:], name in labels)
        for name, field in fields.items()
    }
    likeness = dataclasses.replace(likeness, schema=Schema(easy))
    options: Any = {"task_seed": seed, "seed": seed, "size": None}
    return _EasyLike(likeness, seq_length=length, learnable=True, **options)


def _easier(field: Field, shape: list[int], is_label: bool) -> Field:
    """The field without padding, and with so few ids or classes that each is seen often."""
    if field.ragged:
        return field
    if field.mask_of:
        return Field(field.type, tuple(shape), choices=(1,))
    pad, most = field.pad, _MOST_CLASSES if is_label else _MOST_IDS
    varying = ["length", "length_of", "length_quantiles", "pad", "pad_left", "multiple"]
    if pad is not None:
        field = field.replace(shape=shape, **dict.fromkeys(varying))
    if field.one_hot and is_label and shape[-1] > most:
        rows = np.eye(most, shape[-1], dtype=int).tolist()
        return field.replace(shape=shape, one_hot=False, choices=rows)
    if field.choices and not field.weights:
        return field.replace(choices=field.choices[:most])
    is_range = field.type in types.NUMBERS and field.high is not None and not field.at_least
    if not (is_range and is_id(field)):
        return field
    low, high = ranges_of(field)[0].bounds
    ids = sorted({low + (high - 1 - low) * n // (most - 1) for n in range(most)})
    # Where an id is masked as padding, a record could end up with no steps at all.
    ids = [each for each in ids if each != pad or len(ids) <= 2]
    return Field(field.type, field.shape, choices=tuple(ids))
