"""Text and bytes: drawn as numbers, which XLA can compile, and then joined."""

from __future__ import annotations

import math
import re
import string
from collections.abc import Sequence

import numpy as np

from tfsynth.schema import deferred_tf as tf
from tfsynth.schema import types
from tfsynth.schema.draft import Draft, as_pair
from tfsynth.schema.field import Field
from tfsynth.schema.kinds.base import Kind, Slot
from tfsynth.schema.kinds.distributions import describe_lengths
from tfsynth.schema.kinds.lengths import draw_sizes
from tfsynth.schema.kinds.observed import Keys, Observed
from tfsynth.schema.kinds.stand_ins import is_text

DEFAULT_BYTES = (8, 16)
_ALPHABETS = {
    string.digits: re.compile(rb"[-+]?\d+(\.\d*)?"),
    "0123456789abcdef": re.compile(rb"[0-9a-f]{8,}"),
    string.ascii_lowercase: re.compile(rb"\S*"),
}
_PROSE = string.ascii_lowercase + " " * 5


class Text(Kind):
    """Random letters or bytes, perhaps after a header."""

    called = "text without choices"
    keys: tuple[str, ...] = ("nbytes", "alphabet", "header")

    def matches(self, field: Field | Draft) -> bool:
        return field.type in types.TEXT and field.holds is None

    def check(self, field: Draft) -> None:
        if field.nbytes is not None:
            field.nbytes = as_pair(nbytes=field.nbytes)
        if field.header is not None:
            field.header = types.choice(field.type, field.header)
        letters = field.alphabet
        if letters is not None and not (isinstance(letters, str) and letters and letters.isascii()):
            raise ValueError(f"alphabet must be ASCII text such as '0123456789', got {letters!r}.")

    def draw(self, field: Field, slot: Slot) -> list[tf.Tensor]:
        sizes, most = draw_nbytes(field, slot)
        padded = [*slot.shape, most]
        if field.type == "bytes" and not field.alphabet:
            return [slot.rng.integers("values", padded, high=256, dtype=tf.uint8), sizes]
        letters = np.frombuffer((field.alphabet or string.ascii_lowercase).encode(), np.uint8)
        picks = slot.rng.integers("values", padded, high=len(letters), dtype=tf.int32)
        return [tf.gather(letters, picks), sizes]

    def join(self, field: Field, parts: Sequence[tf.Tensor]) -> tf.Tensor:
        texts = cut_strings(*parts)
        return field.header + texts if field.header else texts

    def infer(self, column: Observed) -> Keys | None:
        if column.type not in types.TEXT or not column.values.size:
            return None
        values = [value for value in column.values.tolist() if value]
        if column.type == "bytes" and not all(map(is_text, values)):
            return None
        fitting = (name for name, form in _ALPHABETS.items() if all(map(form.fullmatch, values)))
        alphabet = next(fitting, _PROSE)
        is_default = alphabet == string.ascii_lowercase and column.type == "string"
        return describe_nbytes(column) | {"alphabet": None if is_default else alphabet}


def draw_nbytes(field: Field, slot: Slot, unit: int = 1) -> tuple[tf.Tensor, int]:
    """The size of each text, and the most that it can be."""
    is_list = field.length or field.length_of
    multiple = math.lcm(unit, 1 if is_list else field.multiple)
    quantiles = None if is_list else field.length_quantiles
    span = field.nbytes or DEFAULT_BYTES
    return draw_sizes(slot.rng, "nbytes", slot.shape, span, multiple, quantiles)


def describe_nbytes(column: Observed) -> Keys:
    """The keys for the sizes of a column's texts."""
    sizes = np.array([len(value) for value in column.values])
    keys = {"nbytes": (int(sizes.min()), int(sizes.max()))}
    # For a list of texts, length_quantiles would describe the length of the list.
    return keys | describe_lengths(sizes) if not column.lengths and np.ptp(sizes) >= 8 else keys


def cut_strings(values: tf.Tensor, sizes: tf.Tensor) -> tf.Tensor:
    """The first ``sizes`` bytes of each run along the last axis."""
    padded = _rows_as_bytes(values, tf.size(sizes, tf.int64))
    flat = tf.reshape(sizes, [-1])
    return shaped(tf.strings.substr(padded, tf.zeros_like(flat), flat), sizes)


def _rows_as_bytes(values: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """The memory of each run along the last axis, as a string.

    TensorFlow has no inverse of ``decode_raw``, but a serialized tensor ends with its memory.
    Halving that again and again is much faster than joining single bytes or looping over rows.
    """
    width = values.shape[-1] * values.dtype.size
    whole = tf.io.serialize_tensor(values)[None]
    total = count * width
    start = tf.cast(tf.strings.length(whole[0]), tf.int64) - total

    def halve(pieces: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        half = rows // 2 * width
        middle = tf.minimum(tf.cast(tf.strings.length(pieces), tf.int64), half)
        halves = [tf.strings.substr(pieces, at, 0 * middle + half) for at in (0 * middle, middle)]
        return tf.reshape(tf.stack(halves, 1), [-1]), rows // 2

    powers = tf.constant([2**n for n in range(62)], tf.int64)
    pieces, _ = tf.while_loop(
        lambda _, rows: rows > 1,
        halve,
        (tf.strings.substr(whole, start, total), tf.reduce_min(powers[powers >= count])),
        shape_invariants=(tf.TensorShape([None]), tf.TensorShape([])),
    )
    return pieces[:count]


def shaped(strings: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    return tf.ensure_shape(tf.reshape(strings, tf.shape(like)), like.shape)
