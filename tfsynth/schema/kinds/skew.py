"""Turns uniform words into skewed numbers, through tables and integer arithmetic."""

from __future__ import annotations

import decimal
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfsynth.schema import deferred_tf as tf

CHANCE_STEPS = 2**32

_HALF = 32
# Ranks beyond this one are drawn in buckets, each of which is 1/128 as wide as its first rank.
_SINGLE_RANKS = 128
_COIN_BITS = 24


def interpolated(words: tf.Tensor, rows: Sequence[Sequence[Any]], which: Any, whole: bool) -> Any:
    """The inverse of the distribution that a row of quantiles describes, at the words.

    ``which`` has the number of each word's row, and broadcasts against the words. Whole numbers
    come as uint64 modulo 2**64, and others as float64.
    """
    counts = np.array([len(row) - 1 for row in rows], np.int32)
    if np.ptp(counts):
        pieces = tf.gather(counts.astype(np.uint64), which)
        first = tf.gather(np.cumsum(counts, dtype=np.int32) - counts, which)
    else:
        pieces, first = _u64(counts[0]), which * int(counts[0])
    scaled = _top(words, _HALF) * pieces
    piece, fraction = tf.cast(_top(scaled, _HALF), tf.int32) + first, _bottom(scaled, _HALF)
    starts, stops = (
        [value for row in rows for value in row[cut]] for cut in (np.s_[:-1], np.s_[1:])
    )
    if not whole:
        start, stop = (tf.gather(np.array(ends, np.float64), piece) for ends in (starts, stops))
        share = tf.cast(tf.bitcast(fraction, tf.int64), tf.float64) * 2.0**-_HALF
        # Halved, since the width of the widest range is more than a float64 holds.
        return tf.clip_by_value((start / 2 + (stop / 2 - start / 2) * share) * 2, start, stop)
    firsts, lasts = (
        np.array([int(n) % 2**64 for n in ends], np.uint64) for ends in (starts, stops)
    )
    width = tf.gather(lasts - firsts, piece)
    offset = _top(_bottom(width, _HALF) * fraction + _u64(2**31), _HALF)
    if (lasts - firsts).max() >= 2**_HALF:
        offset += _top(width, _HALF) * fraction
    return tf.gather(firsts, piece) + offset


def zipf_ranks(words: tf.Tensor, exponent: float, count: int) -> tf.Tensor:
    """Uint64 ranks below ``count``, of which ``k`` has the weight ``(k + 1) ** -exponent``."""
    limits, starts, widths = _alias_table(exponent, count)
    bits = len(limits).bit_length() - 1
    column = tf.cast(_top(words, bits), tf.int32)
    coin = tf.cast(_bottom(_top(words, bits + _COIN_BITS), _COIN_BITS), tf.int32)
    entry = 2 * column + tf.cast(coin >= tf.gather(limits, column), tf.int32)
    spare = 64 - bits - _COIN_BITS
    fraction, width = _bottom(words, spare), tf.gather(widths, entry)
    offset = _top(_bottom(width, spare) * fraction, 64 - spare)
    if widths.max() >= 2**spare:
        offset += _top(width, 64 - spare) * fraction
    return tf.gather(starts, entry) + offset


def zipf_quantiles(exponent: float, count: int, pieces: int) -> list[int]:
    """The ranks at ``pieces + 1`` equally spaced probabilities."""
    starts, widths, masses = _buckets(exponent, count)
    totals = np.cumsum(np.array(masses, object))
    ranks = []
    for piece in range(pieces):
        wanted = totals[-1] * piece // pieces
        at = int(np.searchsorted(totals, wanted, "right"))
        ranks.append(starts[at] + (wanted - totals[at] + masses[at]) * widths[at] // masses[at])
    return [*ranks, count - 1]


@functools.lru_cache(64)
def _buckets(exponent: float, count: int) -> tuple[list[int], list[int], list[int]]:
    """Each bucket's first rank, width and mass. Decimal's powers are the same on every machine."""
    starts, widths, start = [], [], 0
    while start < count:
        starts.append(start)
        widths.append(min(max(1, start // _SINGLE_RANKS), count - start))
        start += widths[-1]
    with decimal.localcontext(decimal.Context(prec=18)):
        power = -decimal.Decimal(repr(exponent))
        masses = [
            int((decimal.Decimal(2 * start + width + 1) / 2) ** power * width * 2**64)
            for start, width in zip(starts, widths)
        ]
    return starts, widths, masses


@functools.lru_cache(64)
def _alias_table(exponent: float, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Walker's alias method: a column gives its own bucket up to a limit, and another above it."""
    starts, widths, masses = _buckets(exponent, count)
    columns, full, total = 2 ** len(masses).bit_length(), 2**_COIN_BITS, sum(masses)
    shares = [mass * columns * full // total for mass in masses] + [0] * (columns - len(masses))
    shares[0] += columns * full - sum(shares)
    others = list(range(columns))
    short = [column for column in others if shares[column] < full]
    over = [column for column in others if shares[column] > full]
    while short:
        column, donor = short.pop(), over[-1]
        others[column] = donor
        shares[donor] -= full - shares[column]
        if shares[donor] <= full:
            over.pop()
        if shares[donor] < full:
            short.append(donor)
    buckets = np.minimum(np.stack([np.arange(columns), others], 1).ravel(), len(masses) - 1)
    tables = (np.array(table, np.uint64)[buckets] for table in (starts, widths))
    return np.array(shares, np.int32), *tables  # type: ignore[return-value]


def with_quarter_of(words: tf.Tensor, leading: tf.Tensor) -> tf.Tensor:
    """The words, each moved into the same quarter of their range as the leading word."""
    return (leading & _u64(3 << 62)) | _bottom(words, 62)


def _top(words: tf.Tensor, bits: int) -> tf.Tensor:
    return tf.bitwise.right_shift(words, _u64(64 - bits))


def _bottom(words: tf.Tensor, bits: int) -> tf.Tensor:
    return words & _u64(2**bits - 1)


def _u64(value: int) -> tf.Tensor:
    return tf.constant(np.uint64(value))
