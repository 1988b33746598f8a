"""Four numbers whose first two are below the last two."""

from __future__ import annotations

import itertools

import numpy as np

from tfsynth.schema import deferred_tf as tf
from tfsynth.schema import types
from tfsynth.schema.draft import Draft
from tfsynth.schema.field import Field
from tfsynth.schema.kinds import skew
from tfsynth.schema.kinds.base import Kind, Slot
from tfsynth.schema.kinds.distributions import FEWEST_VALUES, SortedValues, is_whole
from tfsynth.schema.kinds.observed import Keys, Observed
from tfsynth.schema.kinds.range_draws import draw_range, from_quantiles
from tfsynth.schema.kinds.ranges import check_range, ranges_of


class Boxes(Kind):
    """The corners of rectangles, along a last axis of 4 or in a flat list."""

    called = "boxes"
    keys = ("boxes", "low", "high", "quantiles", "whole")
    flags = ("boxes",)

    def check(self, field: Draft) -> None:
        if field.type not in types.NUMBERS:
            field.refuse(["boxes"], f"the type {field.type!r}")
        check_range(field, field.type, (*field.shape[:-1], 4))
        is_flat = field.shape == (-1,) and (field.multiple % 4 == 0 or field.length_of)
        is_padded_axis = field.pad is not None and len(field.shape) == 1
        if not is_flat and (field.shape[-1:] != (4,) or is_padded_axis):
            raise ValueError(
                f"boxes needs a shape that ends with 4, such as [-1, 4]; got {list(field.shape)}."
            )
        for key in ("low", "high", "quantiles"):
            places = getattr(field, key)
            if types.is_per_place(key, places):
                first, last = places[:2], places[2:]
                if key == "quantiles":
                    first, last = ([*itertools.chain(*half)] for half in (first, last))
                if any(a > b for a, b in zip(first, last)):
                    raise ValueError(
                        f"in the {key} of boxes, the first two may not exceed the last two."
                    )

    def draw(self, field: Field, slot: Slot) -> list[tf.Tensor]:
        rng, shape = slot.rng, slot.shape
        if shape[-1] % 4:
            raise ValueError('a flat list of boxes needs "multiple": 4.')
        ranges, stacked = ranges_of(field), [*shape[:-1], shape[-1] // 4, 4]
        if types.is_per_place("quantiles", field.quantiles):
            # Two ends from the same quarter can swap, and each place still keeps its quartiles.
            words = rng.words("values", stacked)
            words = skew.with_quarter_of(words, tf.concat([words[..., :2]] * 2, -1))
            values = from_quantiles(words, ranges, np.arange(4, dtype=np.int32))
        else:
            values = draw_range(rng, [field], stacked)
        ranges *= 4 // len(ranges)
        dtype = types.numpy_type(field.type)
        lows, highs = (np.array([each.bounds[end] for each in ranges], object) for end in (0, 1))
        least = lows[:2].astype(dtype)
        top = (
            (highs[2:] - 1).astype(dtype)
            if ranges[2].is_whole
            else np.nextafter(highs[2:].astype(dtype), least)
        )
        if (least >= top).any():
            raise ValueError("boxes need a range with room for two different values.")
        first, last = values[..., :2], values[..., 2:]
        # A box without an extent becomes as wide as the range.
        is_flat = first == last
        ends = (
            tf.where(is_flat, least, tf.minimum(first, last)),
            tf.where(is_flat, top, tf.maximum(first, last)),
        )
        return [tf.reshape(tf.concat(ends, -1), [-1, *shape])]

    def infer(self, column: Observed) -> Keys | None:
        is_flat = column.shape == (-1,) and len(np.unique(column.counts[column.counts > 0])) > 1
        has_fours = (is_flat and not column.is_padded) or column.shape[-1:] == (4,)
        if not (column.has_numbers and has_fours) or (column.counts % 4).any():
            return None
        rows = column.values.reshape(-1, 4)
        first, last = rows[:, :2], rows[:, 2:]
        if not np.isfinite(rows).all() or (first > last).any() or len(np.unique(rows, axis=0)) < 8:
            return None
        # Four unlike measures may be in order too, but only because their ranges lie apart.
        lie_apart = (first.max(0) < last.min(0)).any()
        if lie_apart or np.mean(first < last) < 0.8 or not np.ptp(rows, 0).all():
            return None
        are_whole = column.type in types.INTEGERS or is_whole(rows, column.type)
        axes = [
            SortedValues(axis, are_whole).rounding(column.type) for axis in rows.reshape(-1, 2).T
        ]
        if any(axis.low == axis.high for axis in axes):
            return None
        lows, tops = [axis.low for axis in axes] * 2, [axis.high for axis in axes] * 2
        highs = [top + 1 for top in tops] if are_whole else tops
        keys: Keys = {"boxes": True, "low": lows, "high": highs}
        keys["whole"] = are_whole and column.type in types.FLOATS
        samples = [SortedValues(place, are_whole) for place in rows.T]
        are_sorted_pairs = all(
            map(SortedValues.is_end_of_two, samples, lows, highs, [False, False, True, True])
        )
        if are_sorted_pairs or len(rows) < FEWEST_VALUES:
            return keys
        # The same probabilities and rounding keep each quantile of a start below that of its end.
        return keys | {
            "quantiles": [axis(each.quantiles(8)) for axis, each in zip(2 * axes, samples)]
        }
