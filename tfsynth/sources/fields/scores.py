"""The steps from an input's values to the rank of a score, which a learnable label is made of."""

import hashlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth.schema import Field, types
from tfsynth.schema.kinds.choices import has_rows, weight_rows
from tfsynth.schema.kinds.ranges import Range, ordered, ranges_of

PIECES = 64  # of the distribution of a score
_FRACTION_BITS = 20


def is_input(field: Field) -> bool:
    """Whether a label can be made a function of this field."""
    if field.type in types.TEXT:
        is_choice = field.choices and field.tensor_shape is None and not has_rows(field)
        return bool(field.image or is_choice) and not field.choice_of
    is_derived = field.mask_of or field.positions or field.copy_of or field.at_least
    is_derived = is_derived or field.unique or field.choice_of
    is_constant = field.choices and len(set(field.choices)) == 1
    return not (is_derived or is_constant or field.type.startswith("complex") or 0 in field.shape)


def is_id(field: Field) -> bool:
    """Whether the values are names of things, which a model looks up, rather than amounts."""
    if field.type in types.TEXT or field.one_hot or field.per_place:
        return bool(field.choices) and field.type in types.TEXT
    if field.choices:
        return not has_rows(field) and not any(c % 1 for c in field.choices)
    is_whole = field.type in types.INTEGERS or field.whole
    is_amount = (
        field.type == "uint8" or field.mean is not None or field.std is not None or field.boxes
    )
    return bool(is_whole and not is_amount)


def has_channels(field: Field) -> bool:
    """Whether the places of the last axis mean different things, and are not positions."""
    if field.image or field.one_hot or field.per_place:
        return True
    is_fixed = (
        field.shape
        and field.shape[-1] > 0
        and not (len(field.shape) == 1 and field.pad is not None)
    )
    return bool(is_fixed and not is_id(field))


def standard(field: Field, channels: int) -> tuple[Any, ...]:
    """About the mean and the deviation of a field's values, for all channels or for each."""
    if field.one_hot:
        return 1 / channels, 1 / math.sqrt(channels)
    if field.choices:
        is_text = field.type in types.TEXT
        values = np.array(range(len(field.choices)) if is_text else field.choices, float)
        weights = field.weights and np.sum(weight_rows(field), 0)
        mean = np.average(values, 0, weights)
        std = np.sqrt(np.average((values - mean) ** 2, 0, weights))
        return mean, np.where(std > 0, std, 1)
    if field.type == "bool" or field.segments:
        return 0.5, 0.5
    if field.count_of or field.index_of:
        return 0, 32
    return tuple(zip(*map(_moments, ranges_of(ordered(field) if field.zipf else field))))


def _moments(numbers: Range) -> tuple[float, float]:
    if numbers.is_normal:
        return numbers.moments[0], numbers.moments[1] or 1.0
    low, high = numbers.bounds
    knots = numbers.quantiles or (low, high - numbers.is_whole)
    # The quartiles, which a long tail does not move.
    first, middle, last = np.interp(
        [0.25, 0.5, 0.75], np.linspace(0, 1, len(knots)), np.array(knots, float) / 2
    )
    return 2 * middle, 1.2 * (last - first) or (high / 8 - low / 8) or 1.0


def shared_axes(positions: Sequence[int], shape: Sequence[int], label: Field) -> int:
    """How many leading axes of a label run along an input's positions, as steps or pixels do."""
    if math.prod(positions) <= 1:
        return 0
    equal = 0
    while equal < min(len(positions), len(shape)) and positions[equal] == shape[equal]:
        equal += 1
    # A strided or cropped output has other sizes. The last axis of amounts is not one of them.
    is_class = label.one_hot or label.type in types.INTEGERS
    resized = min(len(positions), len(shape) - (not is_class))
    return equal or (resized if resized > 0 and min(shape[:resized]) > 1 else 0)


def pooled(
    values: tf.Tensor, real: tf.Tensor, kept: Sequence[int], key: str
) -> tuple[tf.Tensor, tf.Tensor]:
    """The values at ``kept`` positions, averaged over the other axes and scaled to about a unit."""
    for axis, size in enumerate(kept, 1):
        if size != values.shape[axis]:
            nearest = (2 * np.arange(size) + 1) * values.shape[axis] // (2 * size)
            values, real = (tf.gather(each, nearest, axis=axis) for each in (values, real))
    others = values.shape[len(kept) + 1 : -1]
    axes, count = list(range(len(kept) + 1, real.shape.rank)), math.prod(others)
    if count == 1:
        return 16 * tf.reduce_sum(values, axes), tf.reduce_any(real, axes)
    # Nearly equal weights, so that even one channel has many tasks.
    weights = (7 + _octets(f"{key}/positions", count) % 3).reshape(others) * tf.cast(real, tf.int64)
    sums, total = tf.reduce_sum(values * weights[..., None], axes), tf.reduce_sum(weights, axes)
    return sums * math.isqrt(256 * count) // tf.maximum(total, 1)[..., None], total > 0


def weighted(values: tf.Tensor, key: str, count: int) -> tf.Tensor:
    """``count`` weighted sums of the last axis."""
    weights = _channel_weights(key, values.shape[-1], count).astype(np.float64)
    # Float64 holds these integers and their sums exactly, and has a fast product of matrices.
    rows = tf.cast(tf.reshape(values, [-1, values.shape[-1]]), tf.float64)
    return tf.reshape(tf.cast(tf.matmul(rows, weights), tf.int64), [*values.shape[:-1], count])


def _channel_weights(key: str, channels: int, count: int) -> np.ndarray:
    """``[channels, count]``, each column about 256 long."""
    octets = _octets(key, (channels + 1) * count).reshape(-1, count)
    weights = 2 * octets[1:] - 255
    if channels > 16:  # Many channels may well be positions, which a model averages.
        weights += 147 * np.sign(2 * octets[0] - 255)
    lengths = np.array([math.isqrt(int(total)) for total in (weights**2).sum(0)])
    return (512 * weights + lengths) // (2 * lengths)


def _octets(key: str, count: int) -> np.ndarray:
    digest = hashlib.shake_128(key.encode("utf-8", "surrogatepass")).digest(count)
    return np.frombuffer(digest, np.uint8).astype(np.int64)


def rank_words(scores: tf.Tensor, knots: list[list[int]]) -> tf.Tensor:
    """Each score's rank among the scores of its column, as a uint64 word."""
    table, unit = np.array(knots, np.int64), 2**_FRACTION_BITS
    starts, widths = table[:, :-1], np.maximum(np.diff(table), 1)
    # A score that many records share gets the middle of their ranks.
    sides = [[np.searchsorted(row, row[:-1], side) for row in table] for side in ("left", "right")]
    middles = np.minimum((np.sum(sides, 0) - 1) * unit // 2, PIECES * unit - 1)
    first = np.arange(len(table), dtype=np.int32) * PIECES
    place = first + tf.zeros(scores.shape, tf.int32)
    for bit in reversed(range(PIECES.bit_length() - 1)):
        place += tf.cast(tf.gather(starts.ravel(), place + 2**bit) <= scores, tf.int32) * 2**bit
    start, width, inverse, middle = (
        tf.gather(each.ravel(), place) for each in (starts, widths, (unit << 40) // widths, middles)
    )
    inside = tf.bitwise.right_shift(tf.clip_by_value(scores - start, 0, width - 1) * inverse, 40)
    rank = tf.where(scores == start, middle, tf.cast(place - first, tf.int64) * unit + inside)
    return tf.cast(rank, tf.uint64) * tf.constant(np.uint64(2**64 // (PIECES * unit)))
