"""The one rule for whether elements are batches, when the user has not passed ``batched=``."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfsynth.columns.leaves import common_length, length_of, rank_of
from tfsynth.formats.layout import stored_field
from tfsynth.schema import Field


class BatchRule:
    """Watches the elements pass, and raises as soon as they could as well be single records.

    They are batches if a vector, such as labels, stands beside a field of more axes, or if a field
    has more axes than ``declared``. Otherwise their first axis must not be ``static``, and must be
    equally long but for a shorter last one.
    """

    def __init__(self, name: str, declared: Mapping[str, Field], static: bool = False) -> None:
        self._name, self._declared, self._static = name, declared, static
        self.settled = False
        self._full = 0  # the length of the first element
        self._short = self._short_records = 0

    def see(self, leaves: Mapping[str, Any]) -> None:
        """Check one element."""
        if self.settled:
            return
        leaves = {name: leaf for name, leaf in leaves.items() if leaf is not None}
        length = common_length({name: length_of(leaf) for name, leaf in leaves.items()})
        if not self._full:
            self._full, self.settled = length, self._shapes_tell(leaves)
            if self._static and not self.settled:
                raise self._doubt(f"each has a fixed first axis of {length:,}")
        self.see_lengths(np.full(length, length))

    def see_lengths(self, lengths: np.ndarray) -> None:
        """Check the next rows, given for each of them the length of the element that it is in."""
        if self.settled or not len(lengths):
            return
        self._full = self._full or int(lengths[0])
        if not self._short:
            lengths = lengths[np.logical_or.accumulate(lengths != self._full)]
            self._short = int(lengths[0]) if len(lengths) else 0
        self._short_records += len(lengths)
        if self._short > self._full or self._short_records > self._short:
            raise self._doubt(f"their lengths differ, as {self._full:,} and {self._short:,} do")

    def _shapes_tell(self, leaves: Mapping[str, Any]) -> bool:
        ranks = {name: rank_of(leaf) for name, leaf in leaves.items()}
        if 1 in ranks.values() and max(ranks.values()) > 1:
            return True
        return any(ranks.get(name, 0) > _most_axes(field) for name, field in self._declared.items())

    def _doubt(self, reason: str) -> ValueError:
        return ValueError(
            f"The elements of {self._name} could be batches or single records: {reason}. Pass "
            "batched=False if each is one record, or batched=True if each is a batch."
        )


def _most_axes(field: Field) -> int:
    """Of one record's value. An image may come as pixels."""
    return len(stored_field("", field).shape) + (3 if field.image else 0)
