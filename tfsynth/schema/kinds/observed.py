"""A sample of records, in a form that is the same for every origin."""

import functools
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tfsynth.schema import types
from tfsynth.schema.kinds.distributions import python_values, rounded
from tfsynth.schema.kinds.stand_ins import stand_ins

Keys: TypeAlias = dict[str, Any]

LONGEST_CATEGORY = 64
_MOST_CATEGORIES = 1024


@dataclass(frozen=True, eq=False)
class Categories:
    """The values that recur in a sample. One that only one record holds is never among them."""

    values: list[Any]
    shown: list[Any]  # each value, or its stand-in
    counts: np.ndarray
    codes: np.ndarray  # for each value of the sample its place among these, or -1

    @classmethod
    def of(cls, values: np.ndarray, owners: np.ndarray) -> "Categories | None":
        """The real values or rows in rising order, if they make up nearly all of the sample."""
        axis = 0 if values.ndim > 1 else None
        # A glance at the start spares most continuous data a sort of the whole sample.
        if len(np.unique(values[:4096], axis=axis)) > 2 * _MOST_CATEGORIES:
            return None
        found, first, codes, counts = np.unique(
            values, return_index=True, return_inverse=True, return_counts=True, axis=axis
        )
        codes = codes.ravel()
        shared = np.bincount(codes, owners != owners[first][codes], len(found)) > 0
        is_number = np.isfinite(found) if found.dtype.kind == "f" else np.ones(len(found), bool)
        shared &= is_number
        kept, lone = int(shared.sum()), int((is_number & ~shared).sum())
        is_most = counts[shared].sum() >= 0.9 * counts[is_number].sum()
        if not (0 < kept <= _MOST_CATEGORIES and lone <= kept and is_most):
            return None
        real = python_values(found[shared])
        return cls(real, real, counts[shared], np.where(shared, np.cumsum(shared) - 1, -1)[codes])

    @property
    def has_stand_ins(self) -> bool:
        return self.shown != self.values

    def hidden(self, kind: str) -> "Categories":
        """With stand-ins. They are listed by frequency, since the values' order would tell."""
        order = np.argsort(-self.counts, kind="stable")
        ranked = [self.values[at] for at in order]
        if (shown := stand_ins(ranked, kind)) == ranked:
            return self
        codes = np.append(np.argsort(order), -1)[self.codes]
        return Categories(ranked, shown, self.counts[order], codes)

    def keys(self) -> Keys:
        """``choices`` and ``weights``."""
        return {
            "choices": self.shown,
            "weights": shares(self.counts) if np.ptp(self.counts) else None,
        }


def shares(counts: np.ndarray) -> list[float]:
    """Counts as ``weights``."""
    return [rounded(share) for share in counts / counts.sum()]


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
    keep: bool = False  # whether its categories may be copied
    unit: str | None = None
    class_names: tuple[Any, ...] | None = None

    @property
    def has_numbers(self) -> bool:
        return self.type in types.NUMBERS and self.values.size > 0

    @functools.cached_property
    def is_single(self) -> bool:
        """Whether no record has more than one value."""
        return len(self.shape) < 2 and not self.is_padded and self.counts.max(initial=0) == 1

    @functools.cached_property
    def categories(self) -> Categories | None:
        """The values, if they are a small set that recurs."""
        if not self.values.size or self.type.startswith("complex"):
            return None
        if self.type == "bool":
            codes = self.values.astype(np.intp)
            return Categories([False, True], [False, True], np.bincount(codes, minlength=2), codes)
        if self.type in types.TEXT and max(map(len, self.values)) > LONGEST_CATEGORY:
            return None
        found = Categories.of(self.values, self.owners)
        return found if self.keep or not found else found.hidden(self.type)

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
    label: str | None = None

    def is_free(self, name: str) -> bool:
        """Whether the field's values are drawn one by one, and follow no pattern or other field."""
        patterns = ("one_hot", "positions", "segments", "boxes")
        ties = ("count_of", "mask_of", "index_of", "copy_of", "choice_of", "unique")
        return self.keys[name].keys().isdisjoint([*patterns, *ties])

    def is_end(self, name: str) -> bool:
        """Whether the field is never below another, or another never below it."""
        return any(
            "at_least" in keys and name in (n, keys["at_least"]) for n, keys in self.keys.items()
        )

    def is_alone(self, name: str) -> bool:
        """Whether the field is free, and no other builds on its values."""
        is_side = any(name in keys.get("image_shape", ()) for keys in self.keys.values())
        is_fixed = "choices" in self.keys[name]
        return self.is_free(name) and not (is_side or is_fixed or self.is_end(name))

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
