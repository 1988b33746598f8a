"""Numbers that form a pattern along their last axis."""

from __future__ import annotations

import numpy as np

from tfsynth.schema import deferred_tf as tf
from tfsynth.schema import types
from tfsynth.schema.draft import Draft
from tfsynth.schema.field import Field
from tfsynth.schema.kinds.base import Kind, Slot
from tfsynth.schema.kinds.choices import check_weights, draw_places, weights_by_group
from tfsynth.schema.kinds.observed import Keys, Observed, shares
from tfsynth.schema.kinds.ranges import ranges_of
from tfsynth.schema.kinds.stand_ins import stand_ins


class Pattern(Kind):
    """Numbers that one key settles, and that ``compute`` gives in any type."""

    def __init__(self) -> None:
        self.called = f"a field with {self.keys[0]}"

    def check(self, field: Draft) -> None:
        if field.type in types.TEXT or types.is_per_place("low", field.low):
            raise ValueError(f"{self.keys[0]} needs numbers, and no range for each place.")
        if field.low is not None and field.type in types.NUMBERS:
            field.low = types.number(field.type, low=field.low)

    def draw(self, field: Field, slot: Slot) -> list[tf.Tensor]:
        values = tf.cast(self.compute(field, slot), field.type)
        return [tf.broadcast_to(values, [slot.rng.index.shape[0], *slot.shape])]

    def compute(self, field: Field, slot: Slot) -> tf.Tensor:
        raise NotImplementedError


class OneHot(Pattern):
    """A single 1 among zeros."""

    keys, flags, case_keys = ("one_hot", "weights"), ("one_hot",), ("weights",)

    def check(self, field: Draft) -> None:
        if field.type in types.TEXT or not field.shape or field.shape[-1] < 1:
            raise ValueError("one_hot needs numbers, and a shape that ends with the classes.")
        check_weights(field)

    def compute(self, field: Field, slot: Slot) -> tf.Tensor:
        return draw_places([field], slot)[..., None] == tf.range(slot.shape[-1])

    def infer(self, column: Observed) -> Keys | None:
        rows = column.rows
        if rows is None or not ((rows == 0) | (rows == 1)).all():
            return None
        if (rows.sum(1) != 1).any():
            return None
        counts = rows.sum(0, np.float64)
        is_even = ((counts - counts.mean()) ** 2).sum() / counts.mean() < 2 * len(counts) + 12
        return {"one_hot": True, "weights": None if is_even else shares(counts)}

    def levels(self, field: Field, column: Observed) -> np.ndarray:
        return column.values.reshape(-1, field.shape[-1]).argmax(1)

    def infer_cases(self, field: Field, column: Observed, groups: list[np.ndarray]) -> list[Keys]:
        return weights_by_group(field, self.levels(field, column), groups)


class Positions(Pattern):
    """0, 1, 2 and so on, or from ``low`` on."""

    keys, flags = ("positions", "low"), ("positions",)

    def check(self, field: Draft) -> None:
        super().check(field)
        field.shape = field.shape or (-1,)
        if field.type not in types.NUMBERS or (field.low or 0) % 1:
            raise ValueError("positions needs a number type, and a low that is whole.")

    def compute(self, field: Field, slot: Slot) -> tf.Tensor:
        start = int(ranges_of(field)[0].low or 0)
        check_count(field, start + slot.shape[-1])
        return tf.cast(_steps(field, slot), tf.int64) + start

    def infer(self, column: Observed) -> Keys | None:
        rises, _ = _rises(column)
        if rises is None or not (rises == 1).all():
            return None
        return {
            "positions": True,
            "low": stand_ins([int(column.values[0])], column.type)[0] or None,
        }


class Segments(Pattern):
    """Zeros up to a random place, and ones from there on."""

    keys = flags = ("segments",)

    def check(self, field: Draft) -> None:
        super().check(field)
        field.shape = field.shape or (-1,)
        if len(field.shape) > 1 or field.steps:
            raise ValueError("segments needs a field with one axis.")

    def compute(self, field: Field, slot: Slot) -> tf.Tensor:
        sizes = slot.drawing.extent(slot.name).main_lengths()[0][:, None]
        first = slot.rng.integers("first", [1], low=1, high=tf.maximum(sizes, 2), dtype=tf.int32)
        return _steps(field, slot) >= first

    def infer(self, column: Observed) -> Keys | None:
        rises, runs = _rises(column)
        if rises is None or len(column.shape) > 1 or runs <= 8 or rises.sum() <= 0.9 * runs:
            return None
        are_two = column.values[0] == 0 and column.values.max() == 1
        return {"segments": True} if are_two and np.isin(rises, (0, 1)).all() else None


def check_count(field: Field, count: int) -> None:
    """Refuse a type that does not hold every whole number below ``count``."""
    if count > min(types.whole_limit(field.type), 2**63):
        raise ValueError(f"{field.type} cannot count up to {count}; use a wider type.")


def _steps(field: Field, slot: Slot) -> tf.Tensor:
    """The places along the last axis, from the first real one."""
    lengths, width = slot.drawing.extent(slot.name).lengths, slot.shape[-1]
    places, last = tf.range(width), len(slot.shape) - 1
    if field.pad_left and last in lengths:
        return places - (width - lengths[last][..., None])
    return places


@np.errstate(invalid="ignore")
def _rises(column: Observed) -> tuple[np.ndarray | None, int]:
    """The steps within the runs along the last axis if all start alike, and the number of runs."""
    values = column.values
    if len(column.shape) == 1 and column.has_numbers:
        sizes = column.counts[column.counts > 0]
    elif column.rows is not None:
        sizes = np.full(len(column.rows), column.shape[-1])
    else:
        return None, 0
    starts = np.cumsum(sizes) - sizes
    if len(sizes) < 2 or sizes.max() < 3 or np.ptp(values[starts]) or values[0] % 1:
        return None, 0
    return np.delete(np.diff(values.astype(np.float64)), starts[1:] - 1), len(sizes)
