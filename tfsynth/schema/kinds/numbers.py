"""Fields whose values are drawn one by one from a range."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tfsynth.schema import deferred_tf as tf
from tfsynth.schema import types
from tfsynth.schema.draft import Draft
from tfsynth.schema.field import Field
from tfsynth.schema.kinds.base import Kind, Slot, alike
from tfsynth.schema.kinds.cases import table_rows
from tfsynth.schema.kinds.correlations import width_of
from tfsynth.schema.kinds.distributions import (
    FEWEST_VALUES,
    SortedValues,
    describe_groups,
    describe_places,
    describe_range,
    has_unlike_places,
    rank_levels,
)
from tfsynth.schema.kinds.lengths import are_equally_long
from tfsynth.schema.kinds.observed import Findings, Keys, Observed
from tfsynth.schema.kinds.range_draws import Floor, draw_range, from_quantiles, raised, range_method
from tfsynth.schema.kinds.ranges import RANGE_KEYS, check_range, ranges_of

if TYPE_CHECKING:
    from tfsynth.random import Random

_ENDS = {"min": "max", "start": "end", "begin": "end", "x1": "x2", "y1": "y2"}


class Numbers(Kind):
    """Numbers that are flat, a bell, a power law or of any skew, and perhaps above others."""

    called = "numbers without choices"
    keys = (*RANGE_KEYS, "at_least")
    links, case_keys = ("at_least",), RANGE_KEYS

    def matches(self, field: Field | Draft) -> bool:
        return field.type in types.NUMBERS

    def check(self, field: Draft) -> None:
        if field.at_least:
            field.refuse(["mean", "std", "zipf"], "a field with at_least")
        check_range(field, field.type, field.shape)

    def method(self, field: Field) -> Hashable | None:
        if field.given and not field.at_least:
            return "cases"
        if field.at_least or field.zipf is not None or field.per_place:
            return None
        return range_method(field), len(field.quantiles or ())

    def draw_together(self, fields: Sequence[Field], slot: Slot) -> tf.Tensor:
        if fields[0].given is None:
            return draw_range(slot.rng, fields, slot.shape)
        ranges, which = table_rows(fields, slot, lambda f: [each.rising() for each in ranges_of(f)])
        return from_quantiles(slot.rng.words("values", slot.shape), ranges, which)

    def draw(self, field: Field, slot: Slot) -> list[tf.Tensor]:
        if slot.drawing.is_dependent(slot.name):
            values = self.draw_together(
                [field if field.given else field.replace(at_least=None)], slot
            )
            if field.at_least:
                values = raised(values, alike(field, "at_least", slot), ranges_of(field)[0])
            return [values]
        rng, shape, floor = slot.rng, slot.shape, None
        if field.at_least:
            words = slot.drawing.rng.fold(field.at_least).words("values", shape)
            floor = Floor(alike(field, "at_least", slot), words)
        if _skips_pad(field):
            return [_without_pad(rng, field, shape, floor)]
        return [draw_range(rng, [field], shape, floor)]

    def infer(self, column: Observed) -> Keys | None:
        if column.type not in types.NUMBERS:
            return None
        if column.rows is not None and has_unlike_places(column.rows, are_choices=False):
            return describe_places(column.rows, column.type)
        return describe_range(column.values, column.type)

    def levels(self, field: Field, column: Observed) -> np.ndarray:
        return np.stack(list(map(rank_levels, column.values.reshape(-1, width_of(field)).T)), 1)

    def infer_cases(self, field: Field, column: Observed, groups: list[np.ndarray]) -> list[Keys]:
        return describe_groups(column.values.reshape(-1, width_of(field)), column.type, groups)

    def relate(self, found: Findings) -> None:
        """Keep ``xmax`` above ``xmin``, and the like, where the sample always has it so."""
        for name, (low, high) in itertools.product(found.columns, _ENDS.items()):
            other = high.join(name.rsplit(low, 1))
            if other != name and other in found.columns and _are_ends(found, name, other):
                _order_ends(found, name, other)


class Bits(Kind):
    """Fair bools."""

    called = "bools without choices"

    def matches(self, field: Field | Draft) -> bool:
        return field.type == "bool"

    def method(self, field: Field) -> Hashable:
        return "bits"

    def draw_together(self, fields: Sequence[Field], slot: Slot) -> tf.Tensor:
        return slot.rng.bits("values", slot.shape)


class Complex(Kind):
    """Points of the unit square."""

    called = "complex numbers"

    def matches(self, field: Field | Draft) -> bool:
        return field.type.startswith("complex")

    def draw(self, field: Field, slot: Slot) -> list[tf.Tensor]:
        part = tf.as_dtype(field.type).real_dtype
        parts = (slot.rng.uniform(name, slot.shape, dtype=part) for name in ("values", "imag"))
        return [tf.complex(*parts)]


def _skips_pad(field: Field) -> bool:
    """Whether the pad value lies in a range of whole numbers, and would pass for padding there."""
    ranges = ranges_of(field)
    if field.pad is None or field.per_place or not ranges[0].is_whole:
        return False
    low, high = ranges[0].bounds
    # A tied field may need 0 both for real values and for padding, as BERT's segments do.
    is_meant = field.pad == low and field.length_of
    return low <= field.pad < high and high - low > 1 and not is_meant


def _without_pad(rng: Random, field: Field, shape: Sequence[int], floor: Floor | None) -> tf.Tensor:
    low, high = ranges_of(field)[0].bounds
    pad, one = (tf.constant(np.array(n, types.numpy_type(field.type))) for n in (field.pad, 1))
    if range_method(field) in ("integers", "zipf") and floor is None:
        values = draw_range(rng, [field.replace(low=low, high=high - 1)], shape)
        return tf.where(values >= pad, values + one, values)
    values = draw_range(rng, [field], shape, floor)
    return tf.where(values == pad, pad + one if field.pad + 1 < high else pad - one, values)


def _are_ends(found: Findings, start: str, end: str) -> bool:
    first, last = found.columns[start], found.columns[end]
    is_alike = (first.type, first.shape) == (last.type, last.shape)
    if not (is_alike and first.has_numbers and np.array_equal(first.counts, last.counts)):
        return False
    if not (found.is_free(start) and found.is_free(end)):
        return False
    are_ordered = (
        np.isfinite([first.values, last.values]).all() and (first.values <= last.values).all()
    )
    return bool(are_ordered and np.ptp(last.values) and are_equally_long(found.keys, start, end))


def _order_ends(found: Findings, start: str, end: str) -> None:
    """Only with quantiles on both sides do the ends keep their distribution."""
    starts, ends, kind = (
        found.columns[start].values,
        found.columns[end].values,
        found.columns[end].type,
    )
    if np.ptp(starts) and found.keys[start].keys() & {"mean", "zipf"}:
        found.redescribe(start, describe_range(starts, kind, only_quantiles=True))
    described = describe_range(ends, kind, only_quantiles=True)
    if len(ends) >= FEWEST_VALUES and "quantiles" not in described:
        are_whole = kind in types.INTEGERS or described["whole"]
        sample = SortedValues(ends, are_whole)
        described["quantiles"] = sample.rounding(kind)(sample.quantiles(4))
    found.redescribe(end, described | {"at_least": start})
