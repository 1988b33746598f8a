"""Draws the numbers that a field of a schema describes."""

import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth.random import Random
from tfsynth.schema import Field, types

_INTEGER_SPAN = 1024
_CHANCE_STEPS = 2**32
# The deviation of a sum of four uniform 16-bit numbers.
_SUM_STD = 2**16 / math.sqrt(3)


def draw_numbers(
    rng: Random, field: Field, shape: Sequence[int], floor: tf.Tensor | None = None
) -> tf.Tensor:
    """Values of ``field.number_type``, none of them below ``floor``."""
    kind = field.number_type
    if field.one_hot:
        hot = rng.integers("values", shape[:-1], high=shape[-1])
        return tf.cast(hot[..., None] == tf.range(shape[-1], dtype=tf.int64), kind)
    if field.choices:
        table = tf.constant(np.array(field.choices, types.numpy_type(kind)))
        return tf.gather(table, draw_choices(rng, field, shape))
    if kind == "bool":
        return rng.bits("values", shape)
    if kind.startswith("complex"):
        part = tf.as_dtype(kind).real_dtype
        return tf.complex(*(rng.uniform(name, shape, dtype=part) for name in ("values", "imag")))
    if kind in types.INTEGERS or field.whole:
        return tf.cast(_integers(rng, field, shape, floor), kind)
    return _floats(rng, field, shape, floor)


def draw_choices(rng: Random, field: Field, shape: Sequence[int]) -> tf.Tensor:
    """Positions in ``field.choices``; a choice that is a list fills the last axis by itself."""
    assert field.choices
    count = len(field.choices)
    shape = shape[:-1] if isinstance(field.choices[0], tuple) else shape
    if field.weights is None:
        return rng.integers("values", shape, high=count, dtype=tf.int32)
    totals = [0, *itertools.accumulate(map(Fraction, field.weights))]
    depth = (count - 1).bit_length()
    starts = [total * _CHANCE_STEPS // totals[-1] for total in totals[:-1]]
    table = tf.constant(starts + [_CHANCE_STEPS] * (2**depth - count), tf.int64)
    chance = rng.integers("values", shape, high=_CHANCE_STEPS)
    # A binary search, since XLA's searchsorted compares each value with every entry.
    place = tf.zeros(chance.shape, tf.int32)
    for bit in reversed(range(depth)):
        place += tf.cast(tf.gather(table, place + 2**bit) <= chance, tf.int32) * 2**bit
    return place


def draw_presence(rng: Random, share: float) -> tf.Tensor:
    """True for that share of records; a smaller share gives some of the same records."""
    return rng.integers("present", high=_CHANCE_STEPS) < round(share * _CHANCE_STEPS)


def _bounds(field: Field, span: int, least: Any, beyond: Any) -> tuple[Any, Any]:
    """``low`` and ``high``. An end that is not given is as near to ``[0, span)`` as can be."""
    low, high = field.low, field.high
    if field.mean is not None or field.std is not None:
        return least if low is None else low, beyond if high is None else high
    if low is None:
        low = 0 if high is None or high > 0 else max(high - span, least)
    if high is None:
        high = min(span if low < span else low + span, beyond)
    return low, high


def _integers(rng: Random, field: Field, shape: Sequence[int], floor: Any) -> tf.Tensor:
    kind = field.number_type
    beyond = types.whole_limit(kind)
    least = types.limits(kind)[0] if kind in types.INTEGERS else -beyond
    low, high = map(math.ceil, _bounds(field, _INTEGER_SPAN, least, beyond))
    if not least <= low < high <= beyond:
        raise ValueError(
            f"from low={field.low} to high={field.high} there are no whole numbers, or some that "
            f"{kind} cannot hold exactly; change the range, or use an integer type."
        )
    wide = tf.uint64 if kind == "uint64" else tf.int64
    if field.mean is not None or field.std is not None:
        return tf.bitcast(_bell(rng, field, shape, low, high - 1), wide)
    if floor is None:
        return rng.integers("values", shape, low=low, high=high, dtype=wide)
    start = tf.maximum(tf.cast(floor, wide), tf.constant(low, wide))
    stop = tf.maximum(start, tf.constant(high - 1, wide)) + tf.constant(1, wide)
    return rng.integers("values", shape, low=start, high=stop, dtype=wide)


def _bell(rng: Random, field: Field, shape: Sequence[int], low: int, top: int) -> tf.Tensor:
    """Nearly normal integers modulo 2**64, in fixed point: a rounded float could differ by CPU."""
    mean, std = field.mean or 0.0, 1.0 if field.std is None else field.std
    if std >= 2**58:
        raise ValueError(f"std={std} is too big for integers; give low and high instead.")
    words = tf.bitcast(rng.words("values", shape), tf.int64)
    parts = (tf.bitwise.right_shift(words, places) & 0xFFFF for places in (0, 16, 32, 48))
    centred = sum(parts) - 2 * 0xFFFF
    point, base = min(32, 58 - int(std).bit_length()), math.floor(mean)
    scaled = centred * round(std / _SUM_STD * 2**point) + round((mean - base + 0.5) * 2**point)
    start = min(max(base, low), top)
    offset = tf.bitwise.right_shift(scaled, point) + max(min(base - start, 2**61), -(2**61))
    offset = tf.clip_by_value(offset, max(low - start, -(2**62)), min(top - start, 2**62))
    return offset + (start - 2**64 if start >= 2**63 else start)


def _floats(rng: Random, field: Field, shape: Sequence[int], floor: Any) -> tf.Tensor:
    kind = field.number_type
    low, high = _bounds(field, 1, *types.limits(kind))
    is_normal = field.mean is not None or field.std is not None
    if (low, high) == (0, 1) and not is_normal and floor is None:
        return rng.uniform("values", shape, dtype=kind)
    # The ends as the type holds them, so that rounding cannot carry a value to `high`.
    first, last = np.array([low, high]).astype(types.numpy_type(kind))
    start, top = (tf.constant(float(end), tf.float64) for end in (first, np.nextafter(last, first)))
    if floor is not None:
        start = tf.maximum(start, tf.cast(floor, tf.float64))
    if is_normal:
        std = 1.0 if field.std is None else field.std
        values = rng.normal("values", shape, mean=field.mean or 0.0, std=std, dtype=tf.float64)
    else:
        share = rng.uniform("values", shape, dtype=tf.float64)
        values = start * (1 - share) + tf.constant(float(last), tf.float64) * share
    return tf.cast(tf.maximum(tf.minimum(values, top), start), kind)
