"""Draws numbers from the ranges of one field, or of several fields at once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tfsynth.schema import deferred_tf as tf
from tfsynth.schema import types
from tfsynth.schema.field import Field
from tfsynth.schema.kinds import skew
from tfsynth.schema.kinds.ranges import Range, ranges_of

if TYPE_CHECKING:
    from tfsynth.random import Random

# The deviation of a sum of four uniform 16-bit numbers.
_SUM_STD = 2**16 / math.sqrt(3)


class Floor(NamedTuple):
    """The values that a field may not be below, and the words that they were drawn from."""

    values: tf.Tensor
    words: tf.Tensor


def range_method(field: Field) -> str:
    """How the field's numbers are drawn. An impossible range is refused here."""
    places = ranges_of(field)
    bounds = {place.bounds for place in places}
    if field.quantiles:
        return "quantiles"
    if field.zipf is not None:
        return "zipf"
    if not places[0].is_whole:
        is_unit = bounds == {(0, 1)} and not field.at_least
        return "normal" if places[0].is_normal else "unit" if is_unit else "floats"
    if places[0].is_normal:
        if max(place.moments[1] for place in places) >= 2**58:
            raise ValueError(f"std={field.std} is too big for integers; give low and high instead.")
        return "bell"
    is_every_word = all(high - low == 2**64 for low, high in bounds)
    return "words" if is_every_word and not field.at_least else "integers"


def draw_range(
    rng: Random, fields: Sequence[Field], shape: Sequence[int], floor: Floor | None = None
) -> tf.Tensor:
    """Values for fields of one type and ``range_method``, none of them below ``floor``."""
    field = fields[0]
    kind, ranges = field.number_type, [each for f in fields for each in ranges_of(f)]
    # The ranges run along the last axis if they are a field's places, and else along the fields.
    rank = 0 if field.per_place else len(shape)
    wide, least = _wide(kind), None if floor is None else floor.values
    match range_method(field):
        case "unit":
            values = rng.uniform("values", shape, dtype=kind)
        case "floats" | "normal":
            values = _floats(rng, ranges, shape, rank, least)
        case "words":
            values = tf.bitcast(rng.words("values", shape), wide)
        case "bell":
            values = tf.bitcast(_bell(rng, ranges, shape, rank), wide)
        case "quantiles" if floor is not None:
            # Drawn from the same quarter as the floor, few are below it, so the quartiles hold.
            words = skew.with_quarter_of(rng.words("values", shape), floor.words)
            values = raised(from_quantiles(words, ranges, 0), floor.values, ranges[0])
        case "quantiles":
            which = one_each(range(len(ranges)), "int32", rank)
            values = from_quantiles(rng.words("values", shape), ranges, which)
        case "zipf":
            low, high = ranges[0].bounds
            ranks = skew.zipf_ranks(rng.words("values", shape), field.zipf or 0.0, high - low)
            values = tf.bitcast(ranks + tf.constant(np.uint64(low % 2**64)), wide)
        case _:
            values = _integers(rng, ranges, shape, rank, least)
    return tf.cast(values, kind)


def _wide(kind: str) -> tf.DType:
    return tf.uint64 if kind == "uint64" else tf.int64


def from_quantiles(words: tf.Tensor, ranges: Sequence[Range], which: Any) -> tf.Tensor:
    """The values for these words. ``which`` has the number of each word's range."""
    kind, are_whole = ranges[0].kind, [bool(each.is_whole) for each in ranges]
    rows = [each.quantiles for each in ranges]
    if any(are_whole):
        kept = [row if is_whole else [0] * len(row) for row, is_whole in zip(rows, are_whole)]
        whole = tf.cast(tf.bitcast(skew.interpolated(words, kept, which, True), _wide(kind)), kind)
        if all(are_whole):
            return whole
    real = skew.interpolated(words, rows, which, False)
    # As the type holds it, the greatest quantile may be `high` itself, which is exclusive.
    ends = [(each.quantiles[0], each.quantiles[-1], each.high) for each in ranges]
    firsts, lasts, highs = np.array(ends, float).T.astype(types.numpy_type(kind))
    tops = np.array(np.where(lasts == highs, np.nextafter(lasts, firsts), lasts), float)
    real = tf.cast(tf.minimum(real, tf.gather(tops, which)), kind)
    return tf.where(tf.gather(are_whole, which), whole, real) if any(are_whole) else real


def raised(values: tf.Tensor, floor: tf.Tensor, numbers: Range) -> tf.Tensor:
    """The values, with those below the floor mirrored to above it as far as the range goes."""
    wide = _wide(numbers.kind) if numbers.is_whole else tf.float64
    top = tf.constant(np.array(numbers.bounds[1] - numbers.is_whole).astype(wide.as_numpy_dtype))
    values, least = tf.cast(values, wide), tf.cast(floor, wide)
    mirrored = least + tf.minimum(least - values, tf.maximum(top, least) - least)
    return tf.cast(tf.where(values < least, mirrored, values), numbers.kind)


def one_each(values: Sequence[Any], dtype: str, rank: int) -> Any:
    """One value for each field, to broadcast against a draw that has ``rank`` axes of its own."""
    if len(set(values)) == 1 and "int" in dtype:
        return values[0]
    array = np.array(values, dtype)
    return tf.constant(array.reshape(-1, *[1] * rank) if len(values) > 1 else array[0])


def _integers(
    rng: Random, ranges: Sequence[Range], shape: Sequence[int], rank: int, floor: Any
) -> tf.Tensor:
    wide = _wide(ranges[0].kind)
    lows, highs = zip(*(each.bounds for each in ranges))
    if floor is None and len(set(zip(lows, highs))) == 1:  # constant bounds are faster
        return rng.integers("values", shape, low=lows[0], high=highs[0], dtype=wide)
    start, top = (
        tf.convert_to_tensor(one_each(ends, wide.name, rank), wide)
        for ends in (lows, [high - 1 for high in highs])
    )
    if floor is not None:
        start = tf.maximum(tf.cast(floor, wide), start)
        top = tf.maximum(start, top)
    return rng.integers("values", shape, low=start, high=top + tf.ones([], wide), dtype=wide)


def _bell(rng: Random, ranges: Sequence[Range], shape: Sequence[int], rank: int) -> tf.Tensor:
    """Nearly normal integers modulo 2**64, in fixed point: a rounded float could differ by CPU."""
    factor, addend, point, shift, least, most, start = (
        one_each(numbers, "int64", rank) for numbers in zip(*map(_bell_numbers, ranges))
    )
    words = tf.bitcast(rng.words("values", shape), tf.int64)
    parts = (tf.bitwise.right_shift(words, places) & 0xFFFF for places in (0, 16, 32, 48))
    offset = tf.bitwise.right_shift((sum(parts) - 2 * 0xFFFF) * factor + addend, point) + shift
    return tf.maximum(tf.minimum(offset, most), least) + start


def _bell_numbers(numbers: Range) -> tuple[int, ...]:
    """Everything is measured from a ``start`` within the range, so that nothing overflows."""
    (mean, std), (low, high) = numbers.moments, numbers.bounds
    point, base = min(32, 58 - int(std).bit_length()), math.floor(mean)
    start = min(max(base, low), high - 1)
    return (
        round(std / _SUM_STD * 2**point),
        round((mean - base + 0.5) * 2**point),
        point,
        max(min(base - start, 2**61), -(2**61)),
        max(low - start, -(2**62)),
        min(high - 1 - start, 2**62),
        start - 2**64 if start >= 2**63 else start,
    )


def _floats(
    rng: Random, ranges: Sequence[Range], shape: Sequence[int], rank: int, floor: Any
) -> tf.Tensor:
    kind = ranges[0].kind
    drawn = tf.float64 if kind == "float64" else tf.float32
    # The ends as the type holds them, so that rounding cannot carry a value to `high`.
    firsts, lasts = np.array([r.bounds for r in ranges], float).T.astype(types.numpy_type(kind))
    start, stop, top = (
        one_each(ends.astype(float).tolist(), "float64", rank)
        for ends in (firsts, lasts, np.nextafter(lasts, firsts))
    )
    if floor is not None:
        start = tf.maximum(start, tf.cast(floor, tf.float64))
    if ranges[0].is_normal:
        mean, std = (one_each(each, "float64", rank) for each in zip(*(r.moments for r in ranges)))
        values = mean + std * tf.cast(rng.normal("values", shape, dtype=drawn), tf.float64)
    else:
        share = tf.cast(rng.uniform("values", shape, dtype=drawn), tf.float64)
        # Halved, since the width of the widest range is more than a float64 holds.
        values = (start / 2 + (stop / 2 - start / 2) * share) * 2
    return tf.maximum(tf.minimum(values, top), start)
