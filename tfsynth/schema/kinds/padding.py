"""``pad`` and ``pad_left``: their check, and finding padding and arrays that are padded alike."""

import dataclasses
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfsynth.schema import types
from tfsynth.schema.draft import Draft
from tfsynth.schema.kinds.distributions import describe_lengths, places_differ, python_values
from tfsynth.schema.kinds.observed import LONGEST_CATEGORY, Observed
from tfsynth.schema.kinds.stand_ins import is_text, stand_ins

_FEWEST_PADDED_STEPS = 8


def check(field: Draft) -> None:
    if field.pad is None:
        return field.refuse(["pad_left"], "a field without pad")
    field.refuse(["steps", "present", "mask_of"], "a field with pad")
    if not (field.length or field.length_of):
        raise ValueError('pad needs a varying length, such as "length": [1, 128], or length_of.')
    field.pad = types.filler(field.type, pad=field.pad)
    if field.length and -1 not in field.shape and max(field.length) > field.shape[0]:
        raise ValueError(
            f"a length of {max(field.length)} does not fit the shape {list(field.shape)}, whose "
            "first axis is the padded one; put -1 for the axis that varies."
        )


@dataclass(frozen=True, eq=False)
class Padding:
    """How one array is padded along its first axis, and the array without that padding."""

    value: Any
    left: bool
    width: int
    lengths: np.ndarray
    real: Observed
    is_distinct: bool  # whether the value occurs nowhere else

    @property
    def is_mask(self) -> bool:
        return self.value == 0 and bool((self.real.values == 1).all())

    def matches(self, other: "Padding") -> bool:
        return self.left == other.left and np.array_equal(self.lengths, other.lengths)


def find_padding(columns: Mapping[str, Observed]) -> dict[str, Padding]:
    """The padding of each column that has some."""
    steps = {name: _Steps(column) for name, column in columns.items() if _may_be_padded(column)}
    options = {name: each.evident_paddings() for name, each in steps.items()}
    certain = [found[0] for found in options.values() if len(found) == 1]

    def likelihood(padding: Padding) -> tuple[bool, bool]:
        # 1, 1, 0 is ones with padding after them, or zeros with padding before them.
        return any(map(padding.matches, certain)), padding.value == 0

    evident = {name: max(found, key=likelihood) for name, found in options.items() if found}
    leaders = sorted(evident.values(), key=lambda padding: padding.lengths.sum())
    paddings = {}
    for name, each in steps.items():
        own, candidates = evident.get(name), leaders
        if own is not None:
            # A mask may cover one more step: the end of the text, where that is also the padding.
            masks = [] if own.is_mask else [leader for leader in leaders if leader.is_mask]
            candidates = [m for m in masks if np.isin(m.lengths - own.lengths, (0, 1)).all()]
        if found := next(filter(None, map(each.padded_like, candidates)), own):
            paddings[name] = found
    return paddings


def tie_padding(paddings: Mapping[str, Padding], keys: dict[str, dict[str, Any]]) -> None:
    """Give one of the arrays that are padded alike its lengths, and tie the others to it."""

    def precedence(name: str) -> tuple[bool, bool]:
        # A leader's range skips the pad value, so an array that needs that value comes last.
        return not paddings[name].is_distinct, paddings[name].is_mask

    leaders: list[str] = []
    for name in sorted(paddings, key=precedence):
        own = paddings[name]
        form = {"type": keys[name]["type"], "shape": [own.width, *own.real.shape[1:]]}
        padded = form | {"pad": own.value, "pad_left": own.left}
        leader = next((other for other in leaders if own.matches(paddings[other])), None)
        if leader is None:
            leaders.append(name)
            span = int(own.lengths.min()), int(own.lengths.max())
            multiple = int(np.gcd.reduce(own.lengths)) if np.ptp(own.lengths) else 1
            keys[name] |= padded | {"length": span, "multiple": multiple}
            keys[name] |= describe_lengths(own.lengths, own.width)
        elif own.is_mask and own.width == paddings[leader].width:
            keys[name] = form | {"mask_of": leader}
        elif _is_copy(own, paddings[leader]):
            keys[name] = padded | {"length_of": leader, "copy_of": leader}
        else:
            keys[name] |= padded | {"length_of": leader}


def _is_copy(own: Padding, other: Padding) -> bool:
    first, second = ((p.real.type, p.width, p.real.shape) for p in (own, other))
    is_alike = first == second and own.real.type not in types.TEXT
    return is_alike and np.array_equal(own.real.values, other.real.values)


def _may_be_padded(column: Observed) -> bool:
    if column.lengths or column.type.startswith("complex") or not column.shape:
        return False
    step = math.prod(column.shape[1:])
    has_steps = column.shape[0] > 1 and step > 0 and column.counts.all()
    return bool(has_steps and not (column.counts % step).any())


class _Steps:
    """A column as steps along its first axis. Batches may have been padded to different widths."""

    def __init__(self, column: Observed) -> None:
        self._column = column
        self._steps = column.values.reshape(-1, math.prod(column.shape[1:]))
        self._widths = column.counts // self._steps.shape[1]
        self._starts = np.cumsum(self._widths) - self._widths

    def evident_paddings(self) -> list[Padding]:
        """The ways in which the column alone shows that it is padded: one at most for each side."""
        return [found for left in (False, True) if (found := self._evident(left))]

    def padded_like(self, leader: Padding) -> Padding | None:
        """The column's padding, if it has one value wherever the leader has padding."""
        if (leader.lengths > self._widths).any():
            return None
        is_real = self._places(leader.left) < np.repeat(leader.lengths, self._widths)
        beyond = self._steps[~is_real]
        if len(beyond) < _FEWEST_PADDED_STEPS or (leader.lengths < self._widths).sum() < 2:
            return None
        is_pad = self._equal(beyond[0, 0])
        if not is_pad[~is_real].all() or is_pad.all():
            return None
        return self._padding(beyond[0, :1], leader.left, leader.lengths, is_real, is_pad)

    def _evident(self, left: bool) -> Padding | None:
        ends = self._starts if left else self._starts + self._widths - 1
        neighbours = np.clip(ends + (1 if left else -1), 0, len(self._steps) - 1)
        last, before = self._steps[ends, 0], self._steps[neighbours, 0]
        # Padding repeats, unlike the token that ends every text of full length.
        repeated = (last == before) | (last != last)
        candidates = last[repeated] if repeated.sum() > 1 else last
        texts = [repr(value) for value in candidates.tolist()]  # so that NaNs count as one value
        # In a mask that is mostly full, the padding is only the second commonest.
        for text, count in Counter(texts).most_common(2):
            value = candidates[[texts.index(text)]]
            if count >= max(2, len(last) / 200) and (found := self._padded_with(value, left)):
                return found
        return None

    def _padded_with(self, value: np.ndarray, left: bool) -> Padding | None:
        is_pad, places = self._equal(value[0]), self._places(left)
        lengths = np.maximum.reduceat(np.where(is_pad, 0, places + 1), self._starts)
        is_real = places < np.repeat(lengths, self._widths)
        padded, inside = np.count_nonzero(~is_real), is_pad[is_real].mean() if is_real.any() else 1
        if np.median(lengths) == 0:
            return None
        if inside > 0.02 or padded < max(_FEWEST_PADDED_STEPS, 20 * inside * len(lengths)):
            return None
        # The last of a row of unlike numbers may well be zero in many records.
        shortest = lengths[lengths > 0].min()
        if len(np.unique(lengths)) < 4 and self._column.type in types.NUMBERS:
            rows = self._steps[is_real & (places < shortest), 0].reshape(-1, shortest)
            if places_differ(rows).mean() > 0.25 or (shortest == 1 and len(np.unique(rows)) > 2):
                return None
        return self._padding(value, left, lengths, is_real, is_pad)

    def _places(self, left: bool) -> np.ndarray:
        """Each step's distance from the end of its record at which the real steps are."""
        places = np.arange(len(self._steps)) - np.repeat(self._starts, self._widths)
        return np.repeat(self._widths - 1, self._widths) - places if left else places

    def _equal(self, value: Any) -> np.ndarray:
        steps = self._steps
        return (steps != steps if value != value else steps == np.array(value, steps.dtype)).all(1)

    def _padding(
        self,
        value: np.ndarray,
        left: bool,
        lengths: np.ndarray,
        is_real: np.ndarray,
        is_pad: np.ndarray,
    ) -> Padding | None:
        column = self._column
        if column.type in types.TEXT and (
            len(value[0]) > LONGEST_CATEGORY or not is_text(value[0])
        ):
            return None
        is_plain = column.type not in types.FLOATS or np.isfinite(value[0])
        pad = python_values(value)[0] if is_plain else float(value[0])
        # What fills the same few places again and again may as well be data.
        if len(np.unique(lengths)) < 4 and not column.keep:
            pad = stand_ins([pad], column.type)[0]
        values, counts = self._steps[is_real].ravel(), lengths * self._steps.shape[1]
        real = dataclasses.replace(
            column,
            shape=(-1, *column.shape[1:]),
            values=values,
            counts=counts,
            lengths=(lengths,),
            is_padded=True,
        )
        return Padding(pad, left, column.shape[0], lengths, real, not is_pad[is_real].any())
