"""Measured error rates, with their confidence intervals."""

import statistics
from dataclasses import dataclass

import numpy as np

from tfsynth.display import html_table, text_table


@dataclass(frozen=True, eq=False, repr=False)
class ErrorRates:
    """Block or bit error rates, as arrays with one entry for each Eb/N0.

    Args:
        ebno_db: The levels in decibels. It is ``[nan]`` for a model that was scored as it is and
            has no single level.
        errors: The wrong blocks, or the wrong bits, at each level.
        blocks: The records that were sent at each level.
        confidence: The coverage of the intervals.
        bits: The bits that were sent at each level, if ``errors`` counts bits.

    Example:
        >>> ErrorRates(np.array([4.0]), np.array([12]), blocks=1000)
        Eb/N0 (dB)  block error rate  95% interval       errors in 1,000
        4           0.012             0.00688 to 0.0209  12
    """

    ebno_db: np.ndarray
    errors: np.ndarray
    blocks: int
    confidence: float = 0.95
    bits: int | None = None

    @property
    def name(self) -> str:
        """What was measured: "block error rate" or "bit error rate"."""
        return "block error rate" if self.bits is None else "bit error rate"

    @property
    def rate(self) -> np.ndarray:
        """The share of the blocks, or of the bits, that was wrong."""
        return self.errors / self._sent

    @property
    def low(self) -> np.ndarray:
        """The lower end of each rate's Wilson score interval."""
        return np.where(self.errors == 0, 0.0, self._wilson(-1))

    @property
    def high(self) -> np.ndarray:
        """The upper end of each rate's Wilson score interval."""
        return np.where(self.errors == self._sent, 1.0, self._wilson(+1))

    @property
    def _sent(self) -> int:
        return self.blocks if self.bits is None else self.bits

    def __repr__(self) -> str:
        return text_table(*self._table())

    def _repr_html_(self) -> str:
        return html_table("ErrorRates", *self._table())

    def _wilson(self, side: int) -> np.ndarray:
        z = statistics.NormalDist().inv_cdf((1 + self.confidence) / 2)
        spread = z * np.sqrt(self.errors * (1 - self.rate) + z * z / 4)
        return (self.errors + z * z / 2 + side * spread) / (self._sent + z * z)

    def _table(self) -> tuple[list[list[str]], list[str]]:
        columns = zip(self.ebno_db, self.rate, self.low, self.high, self.errors)
        rows = [
            [
                "-" if np.isnan(ebno_db) else f"{ebno_db:g}",
                f"{rate:.3g}",
                f"{low:.3g} to {high:.3g}",
                f"{errors:,}",
            ]
            for ebno_db, rate, low, high, errors in columns
        ]
        interval = f"{100 * self.confidence:g}% interval"
        return rows, ["Eb/N0 (dB)", self.name, interval, f"errors in {self._sent:,}"]
