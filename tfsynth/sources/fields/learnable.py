"""Labels that are a hidden function of the other fields.

Each input is standardised, averaged over the positions that the label does not have, and weighted.
The sum is a score, and the score's rank takes the place of the random word that the label would be
drawn from. So the label keeps its distribution, and dense, convolutional, recurrent and embedding
models can all learn it. Past the standardising, all is integer arithmetic.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth.random import Random, label_number
from tfsynth.schema import Field, Schema, types
from tfsynth.schema.kinds import kind_of, ties
from tfsynth.schema.kinds.base import Slot
from tfsynth.schema.kinds.choices import draw_places, has_rows, weight_rows
from tfsynth.schema.kinds.ranges import ordered, ranges_of
from tfsynth.schema.mapping import apart_from
from tfsynth.sources.baseline import Baseline
from tfsynth.sources.fields.sampler import Drawing, GivenWords
from tfsynth.sources.fields.scores import (
    PIECES,
    has_channels,
    is_id,
    is_input,
    pooled,
    rank_words,
    shared_axes,
    standard,
    weighted,
)

_MOST_INPUTS = 16
_MOST_SCORES = 8  # A wider label repeats them, so that a narrow model can learn it too.
_UNIT = 64  # what one standard deviation of an input becomes
_MOST_ROWS = 1 << 16  # of a sample of scores


@dataclass(frozen=True)
class HiddenFunction:
    """Which fields are the labels of which. ``knots`` has the quantiles of each label's scores."""

    schema: Schema
    inputs: tuple[str, ...]
    labels: tuple[str, ...]
    task_seed: int
    # Whether half the positions of an input repeat its first, so that averages vary widely.
    streaks: bool = False
    knots: dict[str, list[list[int]]] = dataclasses.field(default_factory=dict)
    baseline: Baseline | None = None


class LearnableDrawing(Drawing):
    """A drawing whose labels come from their hidden function."""

    def __init__(
        self, schema: Schema, seq_length: int, rng: Random, hidden: HiddenFunction
    ) -> None:
        super().__init__(schema, seq_length, rng, alone=hidden.labels)
        self._hidden = hidden

    def stream(self, name: str) -> Random:
        rng = super().stream(name)
        if name not in self._hidden.labels:
            return rng
        return GivenWords(rng.key, rng.index, given=self._words(name))

    def draw(self, name: str, rng: Random, field: Field) -> list[tf.Tensor]:
        if name in self._hidden.labels:
            return super().draw(name, rng, ordered(field))
        first, *others = super().draw(name, rng, field)
        if self._hidden.streaks and name in self._hidden.inputs and field.pad is None:
            rank = first.shape.rank - 1 - has_channels(field)
            repeats = rng.bits("streaks", first.shape[1 : rank + 1])
            repeats = repeats[(..., *[None] * has_channels(field))]
            first = tf.where(repeats, first[(slice(None), *[slice(1)] * rank)], first)
        return [first, *others]

    def scores(self, label: str) -> tuple[tf.Tensor, tf.Tensor]:
        """Int64 ``[records, *positions, scores]``, and the positions that are not padding."""
        shape, field = self._word_shape(label), self.schema[label]
        signals = {name: self._signal(name) for name in self._hidden.inputs}
        shared = {
            n: shared_axes(values.shape[1:-1], shape, field) for n, (values, _) in signals.items()
        }
        axes = max(shared.values())
        count = min(math.prod(shape[axes:]), _MOST_SCORES)
        total, known = 0, tf.constant(axes == 0)
        for name, (values, real) in signals.items():
            key = f"{self._hidden.task_seed}/{label}/{name}"
            means, present = pooled(values, real, shape[: shared[name]], key)
            score = weighted(means, key, count)
            total += score[(..., *[None] * (axes - shared[name]), slice(None))]
            if axes and shared[name] == axes:
                known |= present
        return total, tf.broadcast_to(known, tf.shape(total)[:-1])

    def _word_shape(self, label: str) -> list[int]:
        field, shape = self.schema[label], self.extent(label).shape
        return shape[:-1] if field.one_hot or has_rows(field) else shape

    def _words(self, label: str) -> tf.Tensor:
        scores, known = self.scores(label)
        words = rank_words(scores, self._hidden.knots[label])
        # On padding there is nothing to go by, and the labels spread evenly over the positions.
        count = math.prod(known.shape[1:])
        even = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        words = tf.where(known[..., None], words, even.reshape(*known.shape[1:], 1))
        width = math.prod(self._word_shape(label)[known.shape.rank - 1 :])
        return tf.gather(words, np.arange(width) % words.shape[-1], axis=-1)

    def _signal(self, name: str) -> tuple[tf.Tensor, tf.Tensor]:
        """An input as int64 ``[records, *positions, channels]``, and which positions are real."""
        field, parts = self.schema[name], self.values(name)
        values = parts[0] if has_channels(field) else parts[0][..., None]
        real = self.real(name) if self.extent(name).lengths else tf.constant([True])
        real = real[(..., *[None] * (values.shape.rank - real.shape.rank))]
        if field.words:
            real &= tf.sequence_mask(parts[1], values.shape[-2])[..., None]
        values = tf.where(real, values, tf.zeros_like(values))
        exact = tf.float64 if values.dtype.size > 4 or values.dtype == tf.int32 else tf.float32
        middle, scale = (
            np.array(each, exact.as_numpy_dtype) for each in standard(field, values.shape[-1])
        )
        units = tf.clip_by_value(
            (tf.cast(values, exact) - middle) * (_UNIT / scale), -4 * _UNIT, 4 * _UNIT
        )
        signal = tf.cast(tf.round(units), tf.int64)
        if is_id(field) and (field.shape or field.type in types.TEXT):
            # An id counts by its size, which a dense layer sees, and by a hidden meaning.
            meanings = Random.for_task(self._hidden.task_seed).at(tf.cast(values, tf.int64))
            spread = _UNIT if field.choices and len(field.choices) <= 2 else 2 * _UNIT
            signal += meanings.integers(name, low=-spread // 2, high=spread // 2)
        return tf.where(real, signal, tf.zeros_like(signal)), tf.broadcast_to(
            real[..., 0], values.shape[:-1]
        )


def without_dependence(schema: Schema, labels: Sequence[str]) -> Schema:
    """The schema with labels that follow no field, and on which no input depends."""
    return Schema(
        {
            name: apart_from(schema if name in labels else labels, field)
            if name in labels or not field.choice_of
            else field
            for name, field in schema.items()
        }
    )


@functools.lru_cache(32)
def hidden_function(
    schema: Schema,
    seq_length: int,
    inputs: tuple[str, ...],
    labels: tuple[str, ...],
    task_seed: int,
    streaks: bool,
) -> HiddenFunction:
    """The function from these inputs to these labels, with its baseline for the first label."""
    for label in labels:
        _check_label(label, schema[label])
    usable = [name for name in inputs if is_input(schema[name])]
    if not usable:
        raise ValueError(
            "learnable=True needs an input to learn from: numbers, an image, or text with choices. "
            f"None of {list(inputs)} is one."
        )
    picked = sorted(usable, key=lambda name: label_number(f"{task_seed}/{name}"))[:_MOST_INPUTS]
    hidden = HiddenFunction(schema, tuple(picked), labels, task_seed, streaks)
    with tf.init_scope(), tf.device("/CPU:0"):
        samples = _sample_scores(schema, seq_length, hidden)
        ranks = np.linspace(0, 1, PIECES + 1)
        knots = {
            n: np.quantile(s, ranks, 0, method="nearest").T.tolist() for n, s in samples.items()
        }
        baseline = _baseline(
            schema[labels[0]], rank_words(tf.constant(samples[labels[0]]), knots[labels[0]])
        )
    return dataclasses.replace(hidden, knots=knots, baseline=baseline)


def _check_label(name: str, field: Field) -> None:
    is_drawn = field.type in (*types.NUMBERS, "bool") or (field.choices and not field.words)
    patterns = [key for key, _ in ties(field) if key not in ("length_of", "steps")]
    patterns += [
        key
        for key in ("positions", "segments", "boxes", "tensor_shape", "unique")
        if getattr(field, key)
    ]
    if patterns or not is_drawn:
        what = f"has {patterns[0]}" if patterns else f"has the type {field.type!r}"
        raise ValueError(
            f"learnable=True needs a label of numbers or of choices, but {name!r} {what}."
        )


def _sample_scores(
    schema: Schema, seq_length: int, hidden: HiddenFunction
) -> dict[str, np.ndarray]:
    """Each label's scores in records of a stream that no seed or split of a source has."""

    def scores(index: tf.Tensor) -> dict[str, Any]:
        rng = Random.for_task(hidden.task_seed).fold("scores").at(index)
        drawing = LearnableDrawing(schema, seq_length, rng, hidden)
        drawing.draw_together()
        sizes.append(sum(math.prod(drawing.values(name)[0].shape[1:]) for name in hidden.inputs))
        return {label: drawing.scores(label) for label in hidden.labels}

    sizes: list[int] = []
    tf.function(scores, autograph=False).get_concrete_function(tf.TensorSpec([1], tf.int64))
    records = min(max(2**23 // sizes[0], 512), 32_768)
    block = min(max(2**20 // sizes[0], 1), records)
    function = tf.function(scores, jit_compile=True, autograph=False)
    compiled = function.get_concrete_function(tf.TensorSpec([block], tf.int64))
    found: dict[str, list[np.ndarray]] = {label: [] for label in hidden.labels}
    for start in range(0, records, block):
        for label, (values, known) in compiled(
            tf.range(start, start + block, dtype=tf.int64)
        ).items():
            rows = values.numpy()[known.numpy()]
            most = max(1, _MOST_ROWS * block // records)
            if len(rows) > most:  # in steps of a prime, so that every position has its turn
                rows = rows[np.arange(most) * 2_654_435_761 % len(rows)]
            found[label].append(rows)
    return {label: np.concatenate(parts) for label, parts in found.items()}


def _baseline(label: Field, words: tf.Tensor) -> Baseline:
    """The score of the best constant, on labels drawn from a sample of words."""
    field, count = ordered(label), words.shape[0]
    width = max(len(ranges_of(field)), len(weight_rows(field)))
    width = width if width > 1 or field.per_place else words.shape[1]
    words = tf.gather(words, np.arange(width) % words.shape[1], axis=1)
    rng = GivenWords(words, tf.zeros([count], tf.uint64), given=words)
    is_row = field.one_hot or has_rows(field)
    slot = Slot("", rng, [width, 1] if is_row else [width], Drawing(Schema({}), 1, rng))
    if field.one_hot or field.choices:
        values = draw_places([field], slot)
    else:
        values = kind_of(field).draw_together([field], slot)
    columns = values.numpy().T
    is_amount = label.quantiles or ranges_of(label)[0].is_normal
    is_integer = label.type in types.INTEGERS and not is_amount
    if is_integer or label.one_hot or label.choices or label.type == "bool":
        shares = [np.unique(column, return_counts=True)[1].max() / count for column in columns]
        return Baseline("accuracy", round(float(np.mean(shares)), 4), 1.0)
    return Baseline("mse", float(f"{columns.astype(np.float64).var(1).mean():.4g}"), 0.0)
