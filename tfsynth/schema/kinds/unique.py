"""Keys: fields that no two records of an epoch share."""

from __future__ import annotations

import math
import re
import string

import numpy as np

from tfsynth.schema import deferred_tf as tf
from tfsynth.schema import types
from tfsynth.schema.draft import Draft
from tfsynth.schema.field import Field
from tfsynth.schema.kinds.base import Kind, Slot
from tfsynth.schema.kinds.distributions import FEWEST_VALUES, SortedValues
from tfsynth.schema.kinds.observed import Findings, Keys, Observed
from tfsynth.schema.kinds.ranges import check_range, ranges_of
from tfsynth.schema.kinds.stand_ins import is_public, stand_ins
from tfsynth.schema.kinds.text import DEFAULT_BYTES, Text

_MOST_RECORDS = 2**62
_SHUFFLES, _ODD = 12, 0x2545F4914F6CDD1D
_LONGEST_KEY = 64
_KEY_NAME = re.compile(
    r"(^|[^a-z])(id|key|no|nr|number|code|serial|account|ssn|phone|card|user|customer|patient)$",
    re.IGNORECASE,
)
_TIME_NAME = re.compile(
    r"time|date|stamp|sec|epoch|when|day|(^|_)(t|ts|at|ms|us|ns)$", re.IGNORECASE
)


class Key(Kind):
    """The integers from ``low`` up to ``high`` in a random order, and then those beyond."""

    called = "a unique field"
    keys, flags = ("unique", "low", "high"), ("unique",)

    def matches(self, field: Field | Draft) -> bool:
        return field.unique and field.type not in types.TEXT

    def check(self, field: Draft) -> None:
        if field.type not in types.INTEGERS:
            raise ValueError("unique needs integers or text.")
        _check_single(field)
        check_range(field, field.type, ())

    def draw(self, field: Field, slot: Slot) -> list[tf.Tensor]:
        low, high = ranges_of(field)[0].bounds
        count, index = min(high - low, _MOST_RECORDS), tf.bitcast(slot.rng.index, tf.int64)
        offset = tf.where(index < count, _shuffled(slot, index % count, count), index)
        step, start = (tf.constant(np.uint64(n % 2**64)) for n in ((high - low) // count, low))
        values = tf.bitcast(offset, tf.uint64) * step + start
        values = values if field.type == "uint64" else tf.bitcast(values, tf.int64)
        return [tf.reshape(tf.cast(values, field.type), [-1, *slot.shape])]

    def relate(self, found: Findings) -> None:
        for name, column in _distinct(found).items():
            # A narrow type has no room for the keys of a larger mock.
            is_wide = column.type in types.INTEGERS and column.values.itemsize >= 4
            if is_wide and (_is_named(name) or _is_key(found, column)):
                rounding = SortedValues(column.values, are_whole=True).rounding(column.type)
                span = {"low": rounding.low, "high": rounding.high + 1}
                found.redescribe(name, span | {"unique": True})
        for name, column in found.columns.items():
            is_range = found.is_alone(name) or "unique" in found.keys[name]
            if is_range and is_identifier(name, column) and not column.keep:
                _move_away(found.keys[name], column.type)


class TextKey(Text):
    """Text whose first letters number the records. When they run out, the text grows."""

    called = "unique text"
    keys, flags = ("unique", *Text.keys), ("unique",)

    def matches(self, field: Field | Draft) -> bool:
        return field.unique and field.type in types.TEXT

    def check(self, field: Draft) -> None:
        super().check(field)
        _check_single(field)
        if len(_letters(field.type, field.alphabet)) < 2:
            raise ValueError("unique needs an alphabet of two or more characters.")

    def draw(self, field: Field, slot: Slot) -> list[tf.Tensor]:
        texts, sizes = super().draw(field, slot)
        letters = _letters(field.type, field.alphabet)
        digits = _digits(len(letters), _MOST_RECORDS) - 1
        count = len(letters) ** min((field.nbytes or DEFAULT_BYTES)[0], digits)
        index = tf.reshape(tf.bitcast(slot.rng.index, tf.int64), sizes.shape)
        number = _shuffled(slot, index % count, count) + index // count * count
        powers = np.array([len(letters) ** place for place in range(digits + 1)], np.int64)
        numbered = tf.gather(letters, number[..., None] // powers % len(letters))
        # Up to `count` the usual size holds the number. Later texts are longer than any of those.
        needed = tf.reduce_sum(
            tf.cast(powers <= tf.maximum(index, count - 1)[..., None], tf.int32), -1
        )
        longer = tf.maximum(needed, texts.shape[-1] + 1)
        width = max(digits + 1, texts.shape[-1] + 1)
        texts, numbered = (_widened(each, width, letters[0]) for each in (texts, numbered))
        is_number = tf.range(width) < tf.where(index < count, needed, longer)[..., None]
        return [tf.where(is_number, numbered, texts), tf.where(index < count, sizes, longer)]

    def infer(self, column: Observed) -> None:
        return None

    def relate(self, found: Findings) -> None:
        for name, column in _distinct(found).items():
            keys = found.keys[name]
            if column.type not in types.TEXT or "nbytes" not in keys or "holds" in keys:
                continue
            (least, most), letters = (
                keys["nbytes"],
                len(_letters(keys["type"], keys.get("alphabet"))),
            )
            # Longer texts are distinct by chance, and the longest are no keys.
            if least and most <= _LONGEST_KEY and letters**least < _MOST_RECORDS:
                least = max(least, min(most, _digits(letters, 2**32)))
                keys |= {"unique": True, "nbytes": (least, most), "length_quantiles": None}


def is_identifier(name: str, column: Observed) -> bool:
    """Whether single integers name things: by the field's name, or as long serial numbers do."""
    if column.type not in types.INTEGERS or not column.is_single or column.unit:
        return False
    if _is_named(name):
        return True
    is_serial = not is_public(int(column.values.min())) and _is_handed_out(column.values)
    return is_serial and not _TIME_NAME.search(name)


def capacity(field: Field) -> float:
    """How many records a field can tell apart."""
    if not field.unique or field.type in types.TEXT:
        return math.inf
    return types.limits(field.type)[1] + 1 - ranges_of(field)[0].bounds[0]


def _check_single(field: Draft) -> None:
    field.refuse(["length", "length_of", "steps"], "a unique field")
    if field.shape not in ((), (1,)):
        raise ValueError("unique needs a field that is a single value.")


def _shuffled(slot: Slot, place: tf.Tensor, count: int) -> tf.Tensor:
    """A permutation of ``range(count)``: in each round, pairs of places swap or do not."""
    words = slot.rng.at(0).words("shuffle", [2, _SHUFFLES])  # the same for all records
    pivots = tf.unstack(tf.bitcast(words[0], tf.int64) % count)
    for pivot, key in zip(pivots, tf.unstack(tf.bitcast(words[1], tf.int64))):
        partner = pivot - place
        partner = tf.where(partner < 0, partner + count, partner)
        mixed = tf.maximum(place, partner) * _ODD + key
        place = tf.where((mixed ^ tf.bitwise.right_shift(mixed, 32)) * _ODD < 0, partner, place)
    return place


def _letters(kind: str, alphabet: str | None) -> np.ndarray:
    if kind == "bytes" and not alphabet:
        return np.arange(256, dtype=np.uint8)
    return np.unique(np.frombuffer((alphabet or string.ascii_lowercase).encode(), np.uint8))


def _digits(base: int, count: int) -> int:
    """The fewest digits that make ``count`` numbers."""
    return next(digits for digits in range(64) if base**digits >= count)


def _widened(texts: tf.Tensor, width: int, letter: int) -> tf.Tensor:
    filler = tf.fill([*texts.shape[:-1], width - texts.shape[-1]], np.uint8(letter))
    return tf.concat([texts, filler], -1)


def _distinct(found: Findings) -> dict[str, Observed]:
    """The single values that no two records share, and that nothing else ties."""
    return {
        name: column
        for name, column in found.columns.items()
        if column.is_single and len(column.values) >= FEWEST_VALUES and not column.unit
        if found.is_alone(name) and found.keys[name].keys().isdisjoint(["length", "length_of"])
        if name != found.label and len(set(column.values.tolist())) == len(column.values)
    }


def _is_named(name: str) -> bool:
    return bool(_KEY_NAME.search(re.sub("(?<=[a-z])(?=[A-Z])", "_", name)))


def _is_handed_out(values: np.ndarray) -> bool:
    """Whether integers are distinct although they lie so close that chance would repeat many."""
    if len(values) < 100 or len(np.unique(values)) < len(values):
        return False
    widths = np.diff(np.array(SortedValues(values, are_whole=True).quantiles(8), np.float64))
    return bool(((len(values) / 8) ** 2 / 2 / np.maximum(widths, 1)).sum() > 10)


def _move_away(keys: Keys, kind: str) -> None:
    """Move a range of identifiers off the real one, in which any number may be somebody's."""
    low, high = keys["low"], keys["high"]
    unit = 10 ** len(str(high - low))
    for start in () if is_public(low) else (*stand_ins([low], kind), (high // unit + 2) * unit):
        is_apart = not low - unit < start < high + unit
        if is_apart and start + high - low < 0.9 * types.limits(kind)[1]:
            for key in keys.keys() & {"low", "high", "mean", "quantiles"}:
                keys[key] = (np.array(keys[key], object)[None] + (start - low)).tolist()[0]
            return


def _is_key(found: Findings, column: Observed) -> bool:
    """Whether distinct integers are a key, rather than amounts that differ by chance."""
    if _is_handed_out(column.values):
        return True
    if len(column.values) < 100 or not SortedValues(column.values, are_whole=True).is_flat():
        return False
    others = [
        other.values
        for other in found.columns.values()
        if other is not column and other.has_numbers and np.array_equal(other.counts, column.counts)
    ]
    are_related = (abs(np.corrcoef(column.values, other)[0, 1]) > 0.3 for other in others)
    return not any(are_related)
