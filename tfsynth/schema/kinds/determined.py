"""Fields that another field's category determines, as a class number does its name."""

from __future__ import annotations

import math

import numpy as np

from tfsynth.schema import deferred_tf as tf
from tfsynth.schema import types
from tfsynth.schema.draft import Draft
from tfsynth.schema.field import Field
from tfsynth.schema.kinds.base import Slot
from tfsynth.schema.kinds.choices import Choices, choice_count, has_rows
from tfsynth.schema.kinds.lengths import are_equally_long
from tfsynth.schema.kinds.observed import Findings, Observed

_GLANCE = 512
_LEAST_EVIDENCE = 20  # the logarithm of the odds against chance


class Determined(Choices):
    """The choice that stands where the other field's choice stands in its list."""

    called = "a field with choice_of"
    keys, links, case_keys = ("choice_of", "choices"), ("choice_of",), ()

    def check(self, field: Draft) -> None:
        if field.choices is None:
            raise ValueError("choice_of needs choices, one for each of the other field's.")
        super().check(field)
        if has_rows(field):
            field.refuse(["choice_of"], "choices that are lists")

    def unsuitable(self, field: Field, other: Field) -> str | None:
        if not other.choices or other.words or other.tensor_shape is not None or has_rows(other):
            return "has no plain choices"
        count = choice_count(other)
        return None if count == choice_count(field) else f"has {count} choices; list as many here"

    def method(self, field: Field) -> None:
        return None

    def draw(self, field: Field, slot: Slot) -> list[tf.Tensor]:
        places = slot.drawing.places(slot.name)
        if math.prod(places.shape[1:]) != math.prod(slot.shape):
            raise ValueError(f"choice_of needs {field.choice_of!r} to have the same length.")
        places = tf.reshape(places, [places.shape[0], *slot.shape])
        if field.type in types.TEXT:
            return [places]
        return [tf.gather(np.array(field.choices, types.numpy_type(field.type)), places)]

    def infer(self, column: Observed) -> None:
        return None

    def relate(self, found: Findings) -> None:
        known = {
            name: categories
            for name, column in found.columns.items()
            if (categories := column.categories) and len(categories.values) > 1
            if found.is_free(name) and _is_plain(found, name)
        }
        # The label is drawn first. After it, the finest categories lead.
        waiting = sorted(known, key=lambda n: (n != found.label, -len(known[n].values)))
        while waiting:
            leader = waiting.pop(0)
            if "choices" not in found.keys[leader] and found.columns[leader].type in types.FLOATS:
                continue
            for name in list(waiting):
                if (codes := _codes_by_leader(found, name, leader)) is not None:
                    choices = [known[name].shown[code] for code in codes]
                    found.redescribe(name, {"choice_of": leader, "choices": choices})
                    found.redescribe(leader, known[leader].keys())
                    waiting.remove(name)


def determined_codes(column: Observed, leader: Observed) -> np.ndarray | None:
    """The column's category for each of the leader's, if that settles it by more than chance."""
    own, leading = column.categories, leader.categories
    if not (own and leading) or len(own.values) > len(leading.values):
        return None
    codes, groups = own.codes, leading.codes
    if column.is_single and leader.is_single:
        codes, groups = (
            codes[leader.counts[column.owners] > 0],
            groups[column.counts[leader.owners] > 0],
        )
    table = np.full(len(leading.values) + 1, own.counts.argmax())  # the last is for no category
    for stop in (_GLANCE, None):
        table[groups[:stop]] = codes[:stop]
        is_known = groups[:stop] >= 0
        if (table[groups[:stop]] != codes[:stop])[is_known].any() or (table[:-1] < 0).any():
            return None
    repeats = np.maximum(np.bincount(groups[groups >= 0], minlength=len(table) - 1) - 1, 0)
    evidence = -repeats @ np.log(own.counts / own.counts.sum())[table[:-1]]
    return table[:-1] if evidence > _LEAST_EVIDENCE else None


def _is_plain(found: Findings, name: str) -> bool:
    """Whether the field is described by categories, or could as well be."""
    column, keys = found.columns[name], found.keys[name]
    if (column.unit and not column.keep) or (column.rows is not None and not column.lengths):
        return False
    if "choices" in keys:
        return keys["choices"] == column.categories.shown  # type: ignore[union-attr]
    return column.type in types.NUMBERS and not found.is_end(name)


def _codes_by_leader(found: Findings, name: str, leader: str) -> np.ndarray | None:
    column, leading = found.columns[name], found.columns[leader]
    if not (column.is_single and leading.is_single):
        is_aligned = column.shape == leading.shape and np.array_equal(column.counts, leading.counts)
        if not (is_aligned and are_equally_long(found.keys, name, leader)):
            return None
    return determined_codes(column, leading)
