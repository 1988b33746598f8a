"""A sample of records, in a form that is the same for every origin."""

import functools
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tfsynth.schema import types

Keys: TypeAlias = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Observed:
    """A field's values, flat, with what is needed to tell their records apart.

    ``shape`` is that of a record, and ``lengths`` has an array of sizes for each -1 in it.
    ``counts`` says how many of the values each record has. Text is held as bytes, and floats in at
    least 32 bits.
    """

    type: str
    shape: tuple[int, ...]
    values: np.ndarray
    counts: np.ndarray
    lengths: tuple[np.ndarray, ...] = ()
    is_padded: bool = False  # in the original; here the padding has been taken out

    @property
    def has_numbers(self) -> bool:
        return self.type in types.NUMBERS and self.values.size > 0

    @property
    def is_single_integer(self) -> bool:
        """Whether every record has exactly one integer here."""
        return self.type in types.INTEGERS and self.shape in ((), (1,))

    def varying_lengths(self) -> np.ndarray | None:
        """Each record's number of steps or items, if that varies."""
        if not self.lengths or not len(self.counts):
            return None
        lengths = self.lengths[0].reshape(len(self.counts), -1)
        return lengths[:, 0] if lengths.size and np.ptp(lengths) else None

    @functools.cached_property
    def owners(self) -> np.ndarray:
        """The number of the record that each value belongs to."""
        return np.repeat(np.arange(len(self.counts), dtype=np.int32), self.counts)

    @functools.cached_property
    def rows(self) -> np.ndarray | None:
        """The numbers with a column for each place of the last axis, if it has several."""
        width = self.shape[-1] if self.shape else 0
        has_rows = self.has_numbers and width > 1 and not (self.counts % width).any()
        return self.values.reshape(-1, width) if has_rows else None


@dataclass(frozen=True)
class Findings:
    """A sample without its padding, and the keys that have been inferred for each field so far."""

    columns: dict[str, Observed]
    keys: dict[str, Keys]

    def is_free(self, name: str) -> bool:
        """Whether the field's values are drawn one by one, and follow no pattern or other field."""
        patterns = ("one_hot", "positions", "segments", "boxes")
        ties = ("count_of", "mask_of", "index_of", "copy_of")
        return self.keys[name].keys().isdisjoint([*patterns, *ties])

    def redescribe(self, name: str, values: Keys) -> None:
        """Replace the keys that describe a field's numbers, and leave those of its lengths."""
        old = ("choices", "weights", "zipf", *types.PER_PLACE)
        self.keys[name] = {k: v for k, v in self.keys[name].items() if k not in old} | values

    def pin(self, name: str, size: int | list[int]) -> None:
        """Make a field that states a size a constant."""
        self.keys[name] = {key: self.keys[name][key] for key in ("type", "shape")}
        self.keys[name]["choices"] = [size]

    def stated_sizes(self) -> dict[str, np.ndarray]:
        """The single integers that vary, and so may state the size of another field."""
        return {
            name: column.values.astype(np.int64)
            for name, column in self.columns.items()
            if column.is_single_integer and self.is_free(name) and np.ptp(column.values)
        }
