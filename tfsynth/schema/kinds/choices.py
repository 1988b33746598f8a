"""Fields whose values are picked from a list."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np

from tfsynth.arguments import real
from tfsynth.schema import deferred_tf as tf
from tfsynth.schema import types
from tfsynth.schema.draft import Draft, as_list, as_pair
from tfsynth.schema.field import Field
from tfsynth.schema.kinds.base import Kind, Slot
from tfsynth.schema.kinds.distributions import has_unlike_places, python_values, rounded
from tfsynth.schema.kinds.lengths import draw_sizes
from tfsynth.schema.kinds.observed import Keys, Observed
from tfsynth.schema.kinds.range_draws import one_each
from tfsynth.schema.kinds.skew import CHANCE_STEPS

if TYPE_CHECKING:
    from tfsynth.random import Random

LONGEST_CHOICE = 64
_MOST_CHOICES = 128
_LONGEST_ROW = 8


class Choices(Kind):
    """Categories of any type. A choice that is a list fills the last axis by itself."""

    called = "a field with choices"
    keys: tuple[str, ...] = ("choices", "weights")

    def check(self, field: Draft) -> None:
        if field.type.startswith("complex"):
            field.refuse(["choices"], f"the type {field.type!r}")
        given = as_list(choices=field.choices)
        if any(isinstance(item, list | tuple) for item in given):
            field.choices = tuple(_row(field, item) for item in given)
        else:
            field.choices = tuple(types.choice(field.type, item) for item in given)
        if not field.choices:
            raise ValueError("choices is empty; list at least one value.")
        if field.weights is not None:
            field.weights = tuple(
                real(0, weights=weight) for weight in as_list(weights=field.weights)
            )
            if len(field.weights) != len(field.choices) or not any(field.weights):
                raise ValueError(
                    f"weights needs one number for each of the {len(field.choices)} choices, not "
                    f"all of them zero; got {list(field.weights)}."
                )

    def method(self, field: Field) -> Hashable | None:
        return None if has_rows(field) else "weighted" if field.weights else "even"

    def draw_together(self, fields: Sequence[Field], rng: Random, shape: list[int]) -> tf.Tensor:
        places = draw_places(rng, fields, shape)
        if fields[0].type in types.TEXT:
            width = shape[-1] if has_rows(fields[0]) else None
            return places if width is None else places[..., None] * width + tf.range(width)
        choices = [choice for field in fields for choice in field.choices or ()]
        starts = np.cumsum([0, *(len(field.choices or ()) for field in fields[:-1])])
        rank = places.shape.rank - rng.index.shape.rank
        table = np.array(choices, types.numpy_type(fields[0].type))
        return tf.gather(table, places + one_each(starts.tolist(), "int32", rank))

    def join(self, field: Field, parts: Sequence[tf.Tensor]) -> tf.Tensor:
        if field.type not in types.TEXT:
            return parts[0]
        return tf.gather(tf.constant(tf.nest.flatten(field.choices), tf.string), parts[0])

    def infer(self, column: Observed) -> Keys | None:
        values, rows = column.values, column.rows
        if column.type == "bool" and values.size:
            share = rounded(values.mean())
            return {"choices": [False, True], "weights": [rounded(1 - share), share]}
        if column.type in types.TEXT and values.size:
            is_short = max(map(len, values)) <= LONGEST_CHOICE
            return _recurring(values, column.owners) if is_short else None
        if not column.has_numbers:
            return None
        # A short list is often a shape, whose entries mean nothing apart.
        if rows is not None and column.type in types.INTEGERS and rows.shape[1] <= _LONGEST_ROW:
            found = _recurring(rows, column.owners[:: rows.shape[1]])
            if found and len(found["choices"]) <= _LONGEST_ROW:
                return found
        finite = np.isfinite(values)
        found = _recurring(values[finite], column.owners[finite])
        if not found or _cuts_a_tail(values[finite], found["choices"]):
            return None
        return None if rows is not None and has_unlike_places(rows, are_choices=True) else found


class Words(Choices):
    """Texts of several choices, joined by spaces."""

    called = "a field with words"
    keys = ("words", "choices", "weights")

    def check(self, field: Draft) -> None:
        if field.type not in types.TEXT:
            field.refuse(["words"], f"the type {field.type!r}")
        if field.choices is None:
            field.refuse(["words"], "a field without choices")
        field.words = as_pair(words=field.words)
        super().check(field)

    def method(self, field: Field) -> None:
        return None

    def draw(self, field: Field, slot: Slot) -> list[tf.Tensor]:
        counts, most = draw_sizes(slot.rng, "words", slot.shape, field.words or (1, 1))
        return [draw_places(slot.rng, [field], [*slot.shape, most]), counts]

    def join(self, field: Field, parts: Sequence[tf.Tensor]) -> tf.Tensor:
        chosen, counts = super().join(field, parts), parts[1]
        spaced = tf.where(tf.sequence_mask(counts, chosen.shape[-1]), " " + chosen, "")
        joined = tf.strings.reduce_join(spaced, -1)
        return tf.strings.substr(joined, tf.minimum(counts, 1), 0 * counts - 1)

    def infer(self, column: Observed) -> None:
        return None


def has_rows(field: Field) -> bool:
    """Whether the field has choices that are lists."""
    return bool(field.choices and isinstance(field.choices[0], tuple))


def draw_places(rng: Random, fields: Sequence[Field], shape: Sequence[int]) -> tf.Tensor:
    """Positions in each field's choices."""
    shape = shape[:-1] if has_rows(fields[0]) else shape
    counts = [len(field.choices or ()) for field in fields]
    if fields[0].weights is None:
        high = one_each(counts, "int64", len(shape))
        return rng.integers("values", shape, high=high, dtype=tf.int32)
    depth = (max(counts) - 1).bit_length()
    starts = np.full((len(fields), 2**depth), CHANCE_STEPS, np.int64)
    for row, field in zip(starts, fields):
        *totals, whole = 0, *itertools.accumulate(map(Fraction, field.weights or ()))
        row[: len(totals)] = [total * CHANCE_STEPS // whole for total in totals]
    table = tf.constant(starts.ravel())
    rows = one_each(range(0, starts.size, 2**depth), "int32", len(shape))
    chance = rng.integers("values", shape, high=CHANCE_STEPS)
    # A binary search, since XLA's searchsorted compares each value with every entry.
    place = tf.zeros(chance.shape, tf.int32)
    for bit in reversed(range(depth)):
        place += tf.cast(tf.gather(table, place + rows + 2**bit) <= chance, tf.int32) * 2**bit
    return place


def _row(field: Draft, given: Any) -> tuple[Any, ...]:
    field.refuse(["words", "tensor_shape"], "choices that are lists")
    if not isinstance(given, list | tuple) or field.shape[-1:] != (len(given),):
        raise ValueError(
            "choices that are lists must all be as long as the last dimension of the shape "
            f"{list(field.shape)}; got {given!r}."
        )
    return tuple(types.choice(field.type, item) for item in given)


def _recurring(values: np.ndarray, owners: np.ndarray) -> Keys | None:
    """``choices`` and ``weights``, if the values are a small set that recurs; else None.

    A value that only one record holds is never among the choices, however often it holds it.
    """
    axis = 0 if np.ndim(values) > 1 else None
    # A glance at the start spares most continuous data a sort of the whole sample.
    if len(np.unique(values[:4096], axis=axis)) > 2 * _MOST_CHOICES:
        return None
    found, first, codes, counts = np.unique(
        values, return_index=True, return_inverse=True, return_counts=True, axis=axis
    )
    codes = codes.ravel()
    shared = np.bincount(codes, owners != owners[first][codes], len(found)) > 0
    kept, lone = int(shared.sum()), int((~shared).sum())
    if not 0 < kept <= _MOST_CHOICES or lone > kept or counts[shared].sum() < 0.9 * len(codes):
        return None
    shares = counts[shared] / counts[shared].sum()
    weights = None if np.ptp(shares) == 0 else [rounded(share) for share in shares]
    return {"choices": python_values(found[shared]), "weights": weights}


def _cuts_a_tail(values: np.ndarray, choices: Sequence[Any]) -> bool:
    """Whether the values that do not recur are the far end of a distribution, which counts."""
    is_lone = ~np.isin(values, np.array(choices, values.dtype))
    if len(values) < 200 or is_lone.mean() <= 0.005:
        return False
    first, last = np.quantile(values[~is_lone].astype(np.float64), [0.1, 0.9])
    return bool(np.mean((values[is_lone] < first) | (values[is_lone] > last)) > 0.75)
