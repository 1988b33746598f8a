"""Fields whose values are picked from a list."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from tfsynth.arguments import real
from tfsynth.schema import deferred_tf as tf
from tfsynth.schema import types
from tfsynth.schema.draft import Draft, as_list, as_pair
from tfsynth.schema.field import Field
from tfsynth.schema.kinds.base import Kind, Slot
from tfsynth.schema.kinds.cases import table_rows
from tfsynth.schema.kinds.correlations import width_of
from tfsynth.schema.kinds.distributions import has_unlike_places
from tfsynth.schema.kinds.lengths import draw_sizes
from tfsynth.schema.kinds.observed import Categories, Keys, Observed, shares
from tfsynth.schema.kinds.range_draws import one_each
from tfsynth.schema.kinds.skew import CHANCE_STEPS
from tfsynth.schema.kinds.stand_ins import stand_ins

# The most distinct numbers that are categories: at all, where they need stand-ins that are not
# whole, and where the places of an array have other ranges.
MOST_NUMBERS, _MOST_FRACTIONS, _MOST_FLAGS = 128, 12, 4
_LONGEST_ROW = 8


class Choices(Kind):
    """Categories of any type. A choice that is a list fills the last axis by itself."""

    called = "a field with choices"
    keys: tuple[str, ...] = ("choices", "weights")
    case_keys: tuple[str, ...] = ("weights",)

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
        check_weights(field)

    def method(self, field: Field) -> Hashable | None:
        return None if has_rows(field) else "weighted" if field.weights or field.given else "even"

    def draw_together(self, fields: Sequence[Field], slot: Slot) -> tf.Tensor:
        places, rng, shape = draw_places(fields, slot), slot.rng, slot.shape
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
        if rows := _recurring_rows(column):
            return rows
        found = column.categories
        if not found or (column.has_numbers and _are_amounts(column, found)):
            return None
        if column.rows is not None and has_unlike_places(column.rows, are_choices=False):
            weights = _weights(found.codes.reshape(column.rows.shape), len(found.values))
            return {"choices": found.shown, "weights": weights}
        return found.keys()

    def levels(self, field: Field, column: Observed) -> np.ndarray:
        found, listed = column.categories, {each: at for at, each in enumerate(field.choices or ())}
        if found is None:
            return np.full(len(column.values), -1)
        places = [listed.get(types.choice(field.type, shown), -1) for shown in found.shown]
        return np.array([*places, -1])[found.codes]

    def infer_cases(self, field: Field, column: Observed, groups: list[np.ndarray]) -> list[Keys]:
        return weights_by_group(field, self.levels(field, column), groups)


class Words(Choices):
    """Texts of several choices, joined by spaces."""

    called = "a field with words"
    keys, case_keys = ("words", "choices", "weights"), ()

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
        return [draw_places([field], slot._replace(shape=[*slot.shape, most])), counts]

    def join(self, field: Field, parts: Sequence[tf.Tensor]) -> tf.Tensor:
        chosen, counts = super().join(field, parts), parts[1]
        spaced = tf.where(tf.sequence_mask(counts, chosen.shape[-1]), " " + chosen, "")
        joined = tf.strings.reduce_join(spaced, -1)
        return tf.strings.substr(joined, tf.minimum(counts, 1), 0 * counts - 1)

    def infer(self, column: Observed) -> None:
        return None


def has_rows(field: Field | Draft) -> bool:
    """Whether the field has choices that are lists."""
    return bool(field.choices and isinstance(field.choices[0], tuple))


def choice_count(field: Field | Draft) -> int:
    """The number of a field's choices, or of the classes of a one-hot field."""
    return field.shape[-1] if field.one_hot else len(field.choices or ())


def check_weights(field: Draft) -> None:
    """Check the weights: one list, or one for each place of the last axis."""
    if field.weights is None:
        return
    given, count = as_list(weights=field.weights), choice_count(field)
    by_place = types.is_per_place("weights", given)
    is_axis = not (field.one_hot or field.words or has_rows(field))
    if by_place and not (is_axis and field.shape[-1:] == (len(given),)):
        raise ValueError("weights as lists need one list for each place of the last axis.")
    rows = [
        tuple(real(0, weights=weight) for weight in as_list(weights=row))
        for row in (given if by_place else [given])
    ]
    for row in (row for row in rows if len(row) != count or not any(row)):
        raise ValueError(
            f"weights needs one number for each of the {count} choices, not all of them zero; "
            f"got {list(row)}."
        )
    field.weights = tuple(rows) if by_place else rows[0]


def weight_rows(field: Field) -> list[Sequence[float]]:
    """The field's weights, or those of each place of its last axis."""
    weights: Any = field.weights or (1,) * choice_count(field)
    return list(weights) if types.is_per_place("weights", weights) else [weights]


def weights_by_group(field: Field, levels: np.ndarray, groups: list[np.ndarray]) -> list[Keys]:
    """The weights of each group of records, from the position of each value among the choices."""
    rows = levels.reshape(-1, width_of(field))
    weights = (_weights(rows[group], choice_count(field)) for group in groups)
    return [{"weights": each} if each else {} for each in weights]


def _weights(codes: np.ndarray, count: int) -> list[Any] | None:
    """For ``[records, places]``; None if a place has no known value."""
    counts = [np.bincount(place[place >= 0], minlength=count) for place in codes.T]
    if not all(map(np.any, counts)):
        return None
    return list(map(shares, counts)) if len(counts) > 1 else shares(counts[0])


def draw_places(fields: Sequence[Field], slot: Slot) -> tf.Tensor:
    """Positions in each field's choices."""
    if has_rows(fields[0]) or fields[0].one_hot:
        slot = slot._replace(shape=slot.shape[:-1])
    counts = list(map(choice_count, fields))
    if fields[0].weights is None and fields[0].given is None:
        high = one_each(counts, "int64", len(slot.shape))
        return slot.rng.integers("values", slot.shape, high=high, dtype=tf.int32)
    weights, which = table_rows(fields, slot, weight_rows)
    depth = (max(counts) - 1).bit_length()
    starts = np.full((len(weights), 2**depth), CHANCE_STEPS, np.int64)
    for row, own in zip(starts, weights):
        *totals, whole = 0, *itertools.accumulate(map(Fraction, own))
        row[: len(totals)] = [total * CHANCE_STEPS // whole for total in totals]
    table, rows = tf.constant(starts.ravel()), which * 2**depth
    chance = slot.rng.integers("values", slot.shape, high=CHANCE_STEPS)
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


def _recurring_rows(column: Observed) -> Keys | None:
    """For a short list of integers, which is often a shape whose entries mean nothing apart."""
    rows = column.rows
    if rows is None or column.type not in types.INTEGERS or rows.shape[1] > _LONGEST_ROW:
        return None
    found = Categories.of(rows, column.owners[:: rows.shape[1]])
    if not found or len(found.values) > _LONGEST_ROW:
        return None
    ranked = [found.values[at] for at in np.argsort(-found.counts, kind="stable")]
    real = list(dict.fromkeys(itertools.chain(*ranked)))
    shown = dict(zip(real, real if column.keep else stand_ins(real, column.type)))
    return found.keys() | {"choices": [[shown[value] for value in row] for row in found.values]}


def _are_amounts(column: Observed, found: Categories) -> bool:
    """Whether a range describes the numbers better than their categories or stand-ins would."""
    hidden = sum(real != shown for real, shown in zip(found.values, found.shown))
    if hidden > (
        1 if column.unit else _MOST_FRACTIONS if column.type in types.FLOATS else math.inf
    ):
        return True
    if len(found.values) > MOST_NUMBERS or _cuts_a_tail(column.values, found):
        return True
    if column.rows is None or len(found.values) <= _MOST_FLAGS:
        return False
    return has_unlike_places(column.rows, are_choices=True)


def _cuts_a_tail(values: np.ndarray, found: Categories) -> bool:
    """Whether the values that do not recur are the far end of a distribution, which counts."""
    lone = values[(found.codes < 0) & np.isfinite(values)]
    if len(values) < 200 or len(lone) <= 0.005 * len(values):
        return False
    first, last = np.quantile(values[found.codes >= 0].astype(np.float64), [0.1, 0.9])
    return bool(np.mean((lone < first) | (lone > last)) > 0.75)
