"""Draws the numbers that fields of a schema describe.

Tracing and compiling cost far more for each operation than for each value, so a table's hundreds
of columns cannot each have operations of their own. Fields with the same ``method`` are drawn
together, from a stream whose index has an axis for them, and get the values that they would alone.
"""

import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfsynth.random import Random
from tfsynth.schema import Field, types
from tfsynth.sources.fields import skew
from tfsynth.sources.fields.ranges import Range, ranges_of

CHANCE_STEPS = 2**32

# The deviation of a sum of four uniform 16-bit numbers.
_SUM_STD = 2**16 / math.sqrt(3)


class Floor(NamedTuple):
    """The values that a field may not be below, and the words that they were drawn from."""

    values: tf.Tensor
    words: tf.Tensor


def method(field: Field) -> str:
    """How the field's numbers are drawn. An impossible range is refused here."""
    kind = field.number_type
    if field.one_hot:
        return "one-hot"
    if field.choices:
        how = "weighted choices" if field.weights else "choices"
        return f"{how} rows" if isinstance(field.choices[0], tuple) else how
    if kind not in types.NUMBERS:
        return "bits" if kind == "bool" else "complex"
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


def draw_numbers(
    rng: Random, fields: Sequence[Field], shape: Sequence[int], floor: Floor | None = None
) -> tf.Tensor:
    """Values for fields of one ``number_type`` and ``method``, none of them below ``floor``."""
    field = fields[0]
    kind, how = field.number_type, method(field)
    if "choices" in how:
        table = np.array([c for f in fields for c in f.choices or ()], types.numpy_type(kind))
        starts = np.cumsum([0, *(len(f.choices or ()) for f in fields[:-1])])
        places = draw_choices(rng, fields, shape)
        rank = places.shape.rank - rng.index.shape.rank
        return tf.gather(table, places + _each(starts.tolist(), "int32", rank))
    match how:
        case "one-hot":
            hot = rng.integers("values", shape[:-1], high=shape[-1])
            return tf.cast(hot[..., None] == tf.range(shape[-1], dtype=tf.int64), kind)
        case "bits":
            return rng.bits("values", shape)
        case "complex":
            part = tf.as_dtype(kind).real_dtype
            return tf.complex(*(rng.uniform(n, shape, dtype=part) for n in ("values", "imag")))
    if field.boxes:
        return _boxes(rng, field, shape)
    if _skips_pad(field):
        return _without_pad(rng, field, shape, floor)
    return _from_ranges(rng, fields, shape, floor)


def _from_ranges(
    rng: Random, fields: Sequence[Field], shape: Sequence[int], floor: Floor | None = None
) -> tf.Tensor:
    field = fields[0]
    kind, ranges = field.number_type, [each for f in fields for each in ranges_of(f)]
    # The ranges run along the last axis if they are a field's places, and else along the fields.
    rank = 0 if field.per_place else len(shape)
    wide, least = _wide(kind), None if floor is None else floor.values
    match method(field):
        case "unit":
            values = rng.uniform("values", shape, dtype=kind)
        case "floats" | "normal":
            values = _floats(rng, ranges, shape, rank, least)
        case "words":
            values = tf.bitcast(rng.words("values", shape), wide)
        case "bell":
            values = tf.bitcast(_bell(rng, ranges, shape, rank), wide)
        case "quantiles" if floor is not None:
            values = _quantiles_above(rng.words("values", shape), ranges, floor)
        case "quantiles":
            values = _quantiles(rng.words("values", shape), ranges, rank)
        case "zipf":
            low, high = ranges[0].bounds
            ranks = skew.zipf_ranks(rng.words("values", shape), field.zipf or 0.0, high - low)
            values = tf.bitcast(ranks + tf.constant(np.uint64(low % 2**64)), wide)
        case _:
            values = _integers(rng, ranges, shape, rank, least)
    return tf.cast(values, kind)


def _wide(kind: str) -> tf.DType:
    return tf.uint64 if kind == "uint64" else tf.int64


def _quantiles(words: tf.Tensor, ranges: Sequence[Range], rank: int) -> tf.Tensor:
    kind, are_whole = ranges[0].kind, [bool(each.is_whole) for each in ranges]
    rows = [each.quantiles for each in ranges]
    if any(are_whole):
        kept = [row if is_whole else [0] * len(row) for row, is_whole in zip(rows, are_whole)]
        whole = tf.cast(tf.bitcast(skew.interpolated(words, kept, rank, True), _wide(kind)), kind)
        if all(are_whole):
            return whole
    real = skew.interpolated(words, rows, rank, False)
    # As the type holds it, the greatest quantile may be `high` itself, which is exclusive.
    ends = [(each.quantiles[0], each.quantiles[-1], each.high) for each in ranges]
    firsts, lasts, highs = np.array(ends, float).T.astype(types.numpy_type(kind))
    tops = np.array(np.where(lasts == highs, np.nextafter(lasts, firsts), lasts), float)
    real = tf.cast(tf.minimum(real, _each(tops.tolist(), "float64", rank)), kind)
    return tf.where(_each(are_whole, "bool", rank), whole, real) if any(are_whole) else real


def _quantiles_above(words: tf.Tensor, ranges: Sequence[Range], floor: Floor) -> tf.Tensor:
    """Drawn from the same quarter as the floor, few values are below it, so the quartiles hold."""
    wide = _wide(ranges[0].kind) if ranges[0].is_whole else tf.float64
    values = tf.cast(_quantiles(skew.with_quarter_of(words, floor.words), ranges, 0), wide)
    least, top = (
        tf.cast(floor.values, wide),
        tf.constant(np.array(ranges[0].quantiles[-1]).astype(wide.as_numpy_dtype)),
    )
    mirrored = least + tf.minimum(least - values, tf.maximum(top, least) - least)
    return tf.where(values < least, mirrored, values)


def _boxes(rng: Random, field: Field, shape: Sequence[int]) -> tf.Tensor:
    if shape[-1] % 4:
        raise ValueError('a flat list of boxes needs "multiple": 4.')
    ranges, stacked = ranges_of(field), [*shape[:-1], shape[-1] // 4, 4]
    if types.is_per_place("quantiles", field.quantiles):
        # Two ends from the same quarter can swap, and each place still keeps its quartiles.
        words = rng.words("values", stacked)
        words = skew.with_quarter_of(words, tf.concat([words[..., :2]] * 2, -1))
        values = _quantiles(words, ranges, 0)
    else:
        values = _from_ranges(rng, [field], stacked)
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
    return tf.reshape(tf.concat(ends, -1), [-1, *shape])


def _skips_pad(field: Field) -> bool:
    """Whether the pad value lies in a range of whole numbers, and would pass for padding there."""
    ranges = ranges_of(field)
    if field.pad is None or field.type in types.TEXT or field.per_place or not ranges[0].is_whole:
        return False
    low, high = ranges[0].bounds
    # A tied field may need 0 both for real values and for padding, as BERT's segments do.
    is_meant = field.pad == low and field.length_of
    return low <= field.pad < high and high - low > 1 and not is_meant


def _without_pad(rng: Random, field: Field, shape: Sequence[int], floor: Floor | None) -> tf.Tensor:
    low, high = ranges_of(field)[0].bounds
    pad, one = (tf.constant(np.array(n, types.numpy_type(field.type))) for n in (field.pad, 1))
    if method(field) in ("integers", "zipf") and floor is None:
        values = _from_ranges(rng, [field.replace(low=low, high=high - 1)], shape)
        return tf.where(values >= pad, values + one, values)
    values = _from_ranges(rng, [field], shape, floor)
    return tf.where(values == pad, pad + one if field.pad + 1 < high else pad - one, values)


def draw_choices(rng: Random, fields: Sequence[Field], shape: Sequence[int]) -> tf.Tensor:
    """Positions in each field's choices; a choice that is a list fills the last axis by itself."""
    shape = shape[:-1] if method(fields[0]).endswith("rows") else shape
    counts = [len(field.choices or ()) for field in fields]
    if fields[0].weights is None:
        high = _each(counts, "int64", len(shape))
        return rng.integers("values", shape, high=high, dtype=tf.int32)
    depth = (max(counts) - 1).bit_length()
    starts = np.full((len(fields), 2**depth), CHANCE_STEPS, np.int64)
    for row, field in zip(starts, fields):
        *totals, whole = 0, *itertools.accumulate(map(Fraction, field.weights or ()))
        row[: len(totals)] = [total * CHANCE_STEPS // whole for total in totals]
    table = tf.constant(starts.ravel())
    rows = _each(range(0, starts.size, 2**depth), "int32", len(shape))
    chance = rng.integers("values", shape, high=CHANCE_STEPS)
    # A binary search, since XLA's searchsorted compares each value with every entry.
    place = tf.zeros(chance.shape, tf.int32)
    for bit in reversed(range(depth)):
        place += tf.cast(tf.gather(table, place + rows + 2**bit) <= chance, tf.int32) * 2**bit
    return place


def _each(values: Sequence[Any], dtype: str, rank: int) -> Any:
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
        tf.convert_to_tensor(_each(ends, wide.name, rank), wide)
        for ends in (lows, [high - 1 for high in highs])
    )
    if floor is not None:
        start = tf.maximum(tf.cast(floor, wide), start)
        top = tf.maximum(start, top)
    return rng.integers("values", shape, low=start, high=top + tf.ones([], wide), dtype=wide)


def _bell(rng: Random, ranges: Sequence[Range], shape: Sequence[int], rank: int) -> tf.Tensor:
    """Nearly normal integers modulo 2**64, in fixed point: a rounded float could differ by CPU."""
    factor, addend, point, shift, least, most, start = (
        _each(numbers, "int64", rank) for numbers in zip(*map(_bell_numbers, ranges))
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
        _each(ends.astype(float).tolist(), "float64", rank)
        for ends in (firsts, lasts, np.nextafter(lasts, firsts))
    )
    if floor is not None:
        start = tf.maximum(start, tf.cast(floor, tf.float64))
    if ranges[0].is_normal:
        mean, std = (_each(each, "float64", rank) for each in zip(*(r.moments for r in ranges)))
        values = mean + std * tf.cast(rng.normal("values", shape, dtype=drawn), tf.float64)
    else:
        share = tf.cast(rng.uniform("values", shape, dtype=drawn), tf.float64)
        # Halved, since the width of the widest range is more than a float64 holds.
        values = (start / 2 + (stop / 2 - start / 2) * share) * 2
    return tf.maximum(tf.minimum(values, top), start)
