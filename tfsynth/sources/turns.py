"""Whose turn it is at each position of a mixture. ``docs/random-stream.md`` defines this."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np

_SCALE = 2**24  # Weights that are not whole become whole shares of about this sum.


class Turns:
    """Parts take turns so evenly that any ``sum(shares)`` positions hold each part's share.

    The parts are halved again and again, and the two halves alternate as a line's steps do on a
    grid. So a position gives its part, and that part's turns so far, without any state.
    """

    def __init__(self, weights: Sequence[float], phase: int) -> None:
        exact = [Fraction(weight) for weight in weights]
        scale = 1 if all(each.denominator == 1 for each in exact) else _SCALE / sum(exact)
        self._shares = [max(round(each * scale), each > 0) for each in exact]
        self._phase = phase

    def at(
        self, first: int, index: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray, int, np.ndarray]]:
        """Each part that has some of the positions ``first + index``, and their places in it.

        Then come its earlier turns at each, also as a sum of a number of any size and an array.
        """
        return self._within(0, len(self._shares), np.arange(len(index)), first, index)

    def _within(
        self, low: int, high: int, places: np.ndarray, first: int, index: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray, int, np.ndarray]]:
        if not len(index):
            return
        if high - low == 1:
            yield low, places, first, index
            return
        middle = (low + high) // 2
        left, total = sum(self._shares[low:middle]), sum(self._shares[low:high])
        left_first, rest = divmod(first * left + self._phase % total, total)
        fits = (int(index.max()) + 1) * total < 2**62
        steps = index.astype(np.int64 if fits else object) * left + rest
        before, is_left = (steps // total).astype(np.int64), steps % total + left >= total
        yield from self._within(low, middle, places[is_left], left_first, before[is_left])
        right = (index - before)[~is_left]
        yield from self._within(middle, high, places[~is_left], first - left_first, right)
