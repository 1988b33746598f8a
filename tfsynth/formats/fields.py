"""The flat lists in which formats store fields."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tfsynth.formats.buffers import Counts, Spans

ENCODINGS = ("raw", "jpeg", "png")  # those that a user can choose for any format
NO_KIND = np.empty(0, "V1")  # the values of a list that is empty and has no type


@dataclass(frozen=True)
class Lists:
    """A list of values per record or, with ``steps`` per record, per step."""

    values: Any  # a flat array, or Spans for byte strings
    counts: Counts
    steps: np.ndarray | None = None
    type: str | None = None  # in the file, where small integers are held in a narrower one
    holders: np.ndarray | None = None  # the records that have a list, if some may have none

    @property
    def kind(self) -> str | None:
        if isinstance(self.values, Spans):
            return "bytes"
        return None if self.values is NO_KIND else self.type or self.values.dtype.name

    def each_count(self, records: int) -> np.ndarray:
        return np.full(records, self.counts) if isinstance(self.counts, int) else self.counts

    def per_record(self, records: int) -> np.ndarray:
        """How many values, or steps, each record has."""
        return self.each_count(records) if self.steps is None else self.steps
