"""What a schema shows in place of real values."""

import itertools
import math
import numbers
import re
import string
from collections.abc import Iterator, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from typing import Any

import numpy as np

from tfsynth.schema import types

_LETTERS = (string.ascii_letters + string.digits).encode()
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1f\x7f]")
# The first three digits of numbers, in an order that spreads any few of them over their decade.
_LEADING = [101 + (450 + 557 * step) % 899 for step in range(899)]


def is_public(value: Any) -> bool:
    """Whether a value may always be copied: a bool, a whole number of four digits, or nothing."""
    if isinstance(value, bytes):
        return not value
    return not math.isfinite(value) or (value % 1 == 0 and abs(value) < 10_000)


def is_text(value: bytes) -> bool:
    """Whether the bytes are readable UTF-8."""
    try:
        value.decode()
    except UnicodeDecodeError:
        return False
    return not _CONTROL.search(value)


def stand_ins(ranked: Sequence[Any], kind: str) -> list[Any]:
    """A distinct value of the same type and size for each of these, which is none of them.

    The values come with the most frequent first. That order and their sizes are all that shows.
    """
    taken, supplies, shown = set(ranked), dict[Any, Iterator[Any]](), []
    for value in ranked:
        if not is_public(value):
            if kind in types.TEXT:
                letters = _LETTERS if kind == "string" or is_text(value) else bytes(range(256))
                form: Any = b"1234567890" if value.isdigit() else letters, len(value)
                supply = supplies.setdefault(form, _texts(*form))
            else:
                form = -1 if value < 0 else 1, Decimal(str(value)).adjusted()
                supply = supplies.setdefault(form, _numbers(kind, *form))
            value = next(candidate for candidate in supply if candidate not in taken)
            taken.add(value)
        shown.append(value)
    return shown


def hidden_names(names: Sequence[Any], counts: np.ndarray) -> list[str]:
    """Stand-ins for the names of classes that are this frequent."""
    order = np.argsort(-counts, kind="stable")
    shown = dict(zip(order, stand_ins([str(names[at]).encode() for at in order], "string")))
    return [
        str(name) if isinstance(name, numbers.Real) and is_public(name) else shown[at].decode()
        for at, name in enumerate(names)
    ]


def _texts(letters: bytes, size: int) -> Iterator[bytes]:
    """Those of this size, and longer ones when they run out."""
    for length in itertools.count(size):
        yield from map(bytes, itertools.product(letters, repeat=length))


def _numbers(kind: str, sign: int, decade: int) -> Iterator[Any]:
    """Those of this decade that the type holds, and those of the nearest ones when they run out."""
    least, greatest = types.limits(kind)
    for distance in itertools.count():
        for exponent, digits in itertools.product((decade - distance, decade + distance), _LEADING):
            number = Decimal(sign * digits).scaleb(exponent - 2)
            if not least <= number <= greatest:
                continue
            if kind in types.INTEGERS:
                yield int(number)
            elif kind in ("float32", "float64"):
                yield float(number)
            else:  # which has too few digits to tell them all apart
                yield float(str(np.float32(np.array(float(number), types.numpy_type(kind)))))


class Rounding:
    """Takes from a sample's bounds and quantiles the digits that tell one record from another.

    Three digits are kept: of the value, of the range, or of ten times the spread of most values,
    whichever is finest. ``low`` and ``high`` are the least and the greatest value, moved inwards.
    """

    def __init__(self, quartiles: Sequence[Any], kind: str, are_whole: bool) -> None:
        least, first, self._median, third, greatest = (Decimal(str(each)) for each in quartiles)
        self._range, self._spread, self._are_whole = greatest - least, third - first, are_whole
        self.low, self.high = quartiles[0], quartiles[-1]
        if self._range:
            self.low = self._rounded(self.low, ROUND_FLOOR, 1)
            self.high = self._rounded(self.high, ROUND_CEILING, -1)
        is_shown = self.low == quartiles[0] or self.high == quartiles[-1]
        if self.low > self.high or (self.low == self.high and is_shown):
            self.low = self.high = stand_ins([quartiles[0], quartiles[-1]], kind)[0]

    def __call__(self, quantiles: Sequence[Any]) -> list[Any]:
        if self.low == self.high:
            return [self.low] * len(quantiles)
        inside = (min(max(each, self.low), self.high) for each in quantiles)
        return sorted(min(max(self._rounded(each), self.low), self.high) for each in inside)

    def _rounded(self, value: Any, way: str | None = None, steps: int = 0) -> Any:
        if is_public(value):
            return value
        exact = Decimal(str(value))
        scale = min(abs(exact), self._range)
        if self._spread:
            scale = min(scale, 10 * max(self._spread, abs(exact - self._median)))
        exponent = max(scale.adjusted() - 2, 0) if self._are_whole else scale.adjusted() - 2
        number = (exact.scaleb(-exponent).to_integral_value(way) + steps).scaleb(exponent)
        return int(number) if self._are_whole else float(number)
