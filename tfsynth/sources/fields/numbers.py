"""Draws the numbers that fields of a schema describe.

Tracing and compiling cost far more for each operation than for each value, so a table's hundreds
of columns cannot each have operations of their own. Fields with the same ``method`` are drawn
together, from a stream whose index has an axis for them, and get the values that they would alone.
"""

import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth.random import Random
from tfsynth.schema import Field, types

CHANCE_STEPS = 2**32

_INTEGER_SPAN = 1024
# The deviation of a sum of four uniform 16-bit numbers.
_SUM_STD = 2**16 / math.sqrt(3)


def method(field: Field) -> str:
    """How the field's numbers are drawn. An impossible range is refused here."""
    kind = field.number_type
    if field.one_hot:
        return "one-hot"
    if field.choices:
        rows = " rows" * isinstance(field.choices[0], tuple)
        return ("weighted choices" if field.weights else "choices") + rows
    if kind not in types.NUMBERS:
        return "bits" if kind == "bool" else "complex"
    low, high = _bounds(field)
    if kind in types.FLOATS and not field.whole:
        is_unit = (low, high) == (0, 1) and not field.at_least
        return "normal" if _is_normal(field) else "unit" if is_unit else "floats"
    if _is_normal(field):
        if _moments(field)[1] >= 2**58:
            raise ValueError(f"std={field.std} is too big for integers; give low and high instead.")
        return "bell"
    return "words" if high - low == 2**64 and not field.at_least else "integers"


def draw_numbers(
    rng: Random, fields: Sequence[Field], shape: Sequence[int], floor: tf.Tensor | None = None
) -> tf.Tensor:
    """Values for fields of one ``number_type`` and ``method``, none of them below ``floor``."""
    kind, how = fields[0].number_type, method(fields[0])
    if "choices" in how:
        table = np.array(
            [c for field in fields for c in field.choices or ()], types.numpy_type(kind)
        )
        starts = np.cumsum([0, *(len(field.choices or ()) for field in fields[:-1])])
        places = draw_choices(rng, fields, shape)
        rank = places.shape.rank - rng.index.shape.rank
        return tf.gather(table, places + _each(starts.tolist(), "int32", rank))
    wide = tf.uint64 if kind == "uint64" else tf.int64
    match how:
        case "one-hot":
            hot = rng.integers("values", shape[:-1], high=shape[-1])
            values = hot[..., None] == tf.range(shape[-1], dtype=tf.int64)
        case "bits":
            values = rng.bits("values", shape)
        case "complex":
            part = tf.as_dtype(kind).real_dtype
            values = tf.complex(*(rng.uniform(n, shape, dtype=part) for n in ("values", "imag")))
        case "unit":
            values = rng.uniform("values", shape, dtype=kind)
        case "floats" | "normal":
            values = _floats(rng, fields, shape, floor)
        case "words":
            values = tf.bitcast(rng.words("values", shape), wide)
        case "bell":
            values = tf.bitcast(_bell(rng, fields, shape), wide)
        case _:
            values = _integers(rng, fields, shape, floor, wide)
    return tf.cast(values, kind)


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


def _is_normal(field: Field) -> bool:
    return field.mean is not None or field.std is not None


def _moments(field: Field) -> tuple[float, float]:
    return field.mean or 0.0, 1.0 if field.std is None else field.std


def _bounds(field: Field) -> tuple[Any, Any]:
    """``low`` and ``high``. An end that is not given is as near to the default range as can be."""
    kind, low, high = field.number_type, field.low, field.high
    is_whole = kind in types.INTEGERS or field.whole
    least, beyond = types.limits(kind)
    if is_whole:
        beyond = types.whole_limit(kind)
        least = max(least, -beyond)
    if _is_normal(field):
        low, high = least if low is None else low, beyond if high is None else high
    span = _INTEGER_SPAN if is_whole else 1
    if low is None:
        low = 0 if high is None or high > 0 else max(high - span, least)
    if high is None:
        high = min(span if low < span else low + span, beyond)
    if is_whole and not least <= (low := math.ceil(low)) < (high := math.ceil(high)) <= beyond:
        raise ValueError(
            f"from low={field.low} to high={field.high} there are no whole numbers, or some that "
            f"{kind} cannot hold exactly; change the range, or use an integer type."
        )
    return low, high


def _integers(
    rng: Random, fields: Sequence[Field], shape: Sequence[int], floor: Any, wide: tf.DType
) -> tf.Tensor:
    lows, highs = zip(*map(_bounds, fields))
    if floor is None and len(set(zip(lows, highs))) == 1:  # constant bounds are faster
        return rng.integers("values", shape, low=lows[0], high=highs[0], dtype=wide)
    start, top = (
        tf.convert_to_tensor(_each(ends, wide.name, len(shape)), wide)
        for ends in (lows, [high - 1 for high in highs])
    )
    if floor is not None:
        start = tf.maximum(tf.cast(floor, wide), start)
        top = tf.maximum(start, top)
    return rng.integers("values", shape, low=start, high=top + tf.ones([], wide), dtype=wide)


def _bell(rng: Random, fields: Sequence[Field], shape: Sequence[int]) -> tf.Tensor:
    """Nearly normal integers modulo 2**64, in fixed point: a rounded float could differ by CPU."""
    factor, addend, point, shift, least, most, start = (
        _each(numbers, "int64", len(shape)) for numbers in zip(*map(_bell_numbers, fields))
    )
    words = tf.bitcast(rng.words("values", shape), tf.int64)
    parts = (tf.bitwise.right_shift(words, places) & 0xFFFF for places in (0, 16, 32, 48))
    offset = tf.bitwise.right_shift((sum(parts) - 2 * 0xFFFF) * factor + addend, point) + shift
    return tf.maximum(tf.minimum(offset, most), least) + start


def _bell_numbers(field: Field) -> tuple[int, ...]:
    """Everything is measured from a ``start`` within the range, so that nothing overflows."""
    (mean, std), (low, high) = _moments(field), _bounds(field)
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


def _floats(rng: Random, fields: Sequence[Field], shape: Sequence[int], floor: Any) -> tf.Tensor:
    kind = fields[0].number_type
    drawn = tf.float64 if kind == "float64" else tf.float32
    # The ends as the type holds them, so that rounding cannot carry a value to `high`.
    firsts, lasts = np.array([_bounds(f) for f in fields], float).T.astype(types.numpy_type(kind))
    start, stop, top = (
        _each(ends.astype(float).tolist(), "float64", len(shape))
        for ends in (firsts, lasts, np.nextafter(lasts, firsts))
    )
    if floor is not None:
        start = tf.maximum(start, tf.cast(floor, tf.float64))
    if _is_normal(fields[0]):
        mean, std = (_each(each, "float64", len(shape)) for each in zip(*map(_moments, fields)))
        values = mean + std * tf.cast(rng.normal("values", shape, dtype=drawn), tf.float64)
    else:
        share = tf.cast(rng.uniform("values", shape, dtype=drawn), tf.float64)
        # Halved, since the width of the widest range is more than a float64 holds.
        values = (start / 2 + (stop / 2 - start / 2) * share) * 2
    return tf.maximum(tf.minimum(values, top), start)
