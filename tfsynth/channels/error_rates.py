"""Measured error rates, with their confidence intervals."""

import statistics
from dataclasses import dataclass

import numpy as np

from tfsynth.display import html_table, text_table


@dataclass(frozen=True, eq=False, repr=False)
class ErrorRates:
    """Block error rates, as arrays with one entry for each of ``ebno_db``.

    ``rate`` is ``errors / blocks``; ``low`` and ``high`` are its Wilson score interval.

    >>> ErrorRates(np.array([4.0]), np.array([12]), blocks=1000)
    Eb/N0 (dB)  block error rate  95% interval       errors in 1,000
    4           0.012             0.00688 to 0.0209  12
    """

    ebno_db: np.ndarray
    errors: np.ndarray
    blocks: int
    confidence: float = 0.95

    @property
    def rate(self) -> np.ndarray:
        return self.errors / self.blocks

    @property
    def low(self) -> np.ndarray:
        return np.where(self.errors == 0, 0.0, self._wilson(-1))

    @property
    def high(self) -> np.ndarray:
        return np.where(self.errors == self.blocks, 1.0, self._wilson(+1))

    def __repr__(self) -> str:
        return text_table(*self._table())

    def _repr_html_(self) -> str:
        return html_table("ErrorRates", *self._table())

    def _wilson(self, side: int) -> np.ndarray:
        z = statistics.NormalDist().inv_cdf((1 + self.confidence) / 2)
        spread = z * np.sqrt(self.errors * (1 - self.rate) + z * z / 4)
        return (self.errors + z * z / 2 + side * spread) / (self.blocks + z * z)

    def _table(self) -> tuple[list[list[str]], list[str]]:
        columns = zip(self.ebno_db, self.rate, self.low, self.high, self.errors)
        rows = [
            [f"{ebno_db:g}", f"{rate:.3g}", f"{low:.3g} to {high:.3g}", f"{errors:,}"]
            for ebno_db, rate, low, high, errors in columns
        ]
        interval = f"{100 * self.confidence:g}% interval"
        return rows, ["Eb/N0 (dB)", "block error rate", interval, f"errors in {self.blocks:,}"]
