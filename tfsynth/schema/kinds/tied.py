"""Numbers that follow from another field. ``padding`` finds the masks and the copies."""

from __future__ import annotations

import itertools
import re

import numpy as np

from tfsynth.schema import deferred_tf as tf
from tfsynth.schema import types
from tfsynth.schema.draft import Draft
from tfsynth.schema.field import Field
from tfsynth.schema.kinds import lengths
from tfsynth.schema.kinds.base import Slot, alike
from tfsynth.schema.kinds.observed import Findings
from tfsynth.schema.kinds.patterns import Pattern, check_count
from tfsynth.schema.kinds.ranges import ranges_of
from tfsynth.schema.kinds.skew import CHANCE_STEPS


class Count(Pattern):
    """The length of another field."""

    keys = links = ("count_of",)

    def check(self, field: Draft) -> None:
        if field.type not in types.INTEGERS or field.shape not in ((), (1,)):
            raise ValueError("count_of needs a field that is a single integer.")
        field.refuse(["steps", "present", "pad"], "a count")

    def unsuitable(self, field: Field, other: Field) -> str | None:
        return lengths.unsuitable(other)

    def compute(self, field: Field, slot: Slot) -> tf.Tensor:
        counts, most = slot.drawing.extent(field.count_of or "").main_lengths()
        check_count(field, most + 1)
        return tf.reshape(counts, [-1, *field.shape])

    def relate(self, found: Findings) -> None:
        lengths = {name: column.varying_lengths() for name, column in found.columns.items()}
        for name, column in found.columns.items():
            for other in lengths if column.is_single_integer else ():
                if (sizes := lengths[other]) is not None and np.array_equal(column.values, sizes):
                    found.redescribe(name, {"count_of": other})
                    break


class Mask(Pattern):
    """1 where a padded field is real."""

    keys = links = ("mask_of",)

    def check(self, field: Draft) -> None:
        super().check(field)
        field.shape = field.shape or (-1,)
        field.refuse(["length", "length_of", "steps", "present"], "a mask")

    def unsuitable(self, field: Field, other: Field) -> str | None:
        advice = 'has no padding; give that field a length and a pad value, such as "pad": 0'
        return advice if other.pad is None else None

    def compute(self, field: Field, slot: Slot) -> tf.Tensor:
        other, shape = field.mask_of or "", slot.shape
        extent = slot.drawing.extent(other)
        own = extent.shape[: extent.main_axis + 1]
        if shape[: len(own)] != own:
            raise ValueError(
                f"a mask of {other!r} needs a shape that starts with {own}, not {shape}."
            )
        return tf.reshape(slot.drawing.real(other), [-1, *own, *[1] * (len(shape) - len(own))])


class Indices(Pattern):
    """Places in another field, such as those of masked tokens."""

    keys, links = ("index_of", "low"), ("index_of",)

    def check(self, field: Draft) -> None:
        super().check(field)
        if field.type not in types.INTEGERS or (field.low or 0) < 0:
            raise ValueError("index_of needs an integer type, and no low below 0.")

    def unsuitable(self, field: Field, other: Field) -> str | None:
        return lengths.unsuitable(other)

    def compute(self, field: Field, slot: Slot) -> tf.Tensor:
        other = field.index_of or ""
        sizes, most = slot.drawing.extent(other).main_lengths()
        check_count(field, most)
        sizes = tf.reshape(tf.cast(sizes, tf.int64), [-1, *[1] * len(slot.shape)])
        # A record that is shorter than `low` gets its last place.
        low = tf.clip_by_value(sizes - 1, 0, ranges_of(field)[0].low or 0)
        share = slot.rng.integers("values", slot.shape, high=CHANCE_STEPS)
        places = low + tf.bitwise.right_shift(share * (sizes - low), 32)
        return places + (most - sizes) if slot.drawing.schema[other].pad_left else places

    def relate(self, found: Findings) -> None:
        """Keep the places that a field names off the padding."""
        named = [name for name in found.columns if re.search("position|index|indices", name, re.I)]
        padded = [n for n, keys in found.keys.items() if "length" in keys and "pad" in keys]
        for name, other in itertools.product(named, padded):
            column, values = found.columns[name], found.columns[name].values
            is_free = column.type in types.INTEGERS and values.size and found.is_free(name)
            if not is_free or name == other or found.keys[other]["pad_left"]:
                continue
            low, sizes = min(int(values.min()), 1), found.columns[other].lengths[0][column.owners]
            shares = (values - low + 0.5) / np.maximum(sizes - low, 1)
            is_even = low >= 0 and (values < sizes).all() and abs(shares.mean() - 0.5) < 0.03
            if is_even and values.max() >= sizes.min():
                found.redescribe(name, {"index_of": other, "low": low})


class Copy(Pattern):
    """The values of another field."""

    keys = links = ("copy_of",)

    def compute(self, field: Field, slot: Slot) -> tf.Tensor:
        return alike(field, "copy_of", slot)
