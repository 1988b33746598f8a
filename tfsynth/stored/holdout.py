"""The rows that ``holdout`` sets aside.

They are dealt within each *unit*: a set of files that was written together, or else one file. So a
record stays on its side when the files are listed in another order, or others are added.
"""

import functools
import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth import arguments, storage
from tfsynth.columns.block import bounds
from tfsynth.random import Random
from tfsynth.stored.permutation import Permutations
from tfsynth.stored.rows import Rows, as_tensor

_HEAD_BYTES = 1 << 16
_MOST_ROUNDING = 0.05  # of the smaller side


@dataclass(frozen=True, eq=False)
class StoredFile:
    """Consecutive rows of a store, and the file that they are in."""

    path: str | None  # None for rows in memory or in a database
    count: int
    unit: tuple[str, str] | None = None  # a folder and a name, equal for files made together
    first: int = 0  # the number that the first of these rows has in the file
    owner: Any = None  # without a path: an object that all the stores of these rows share


@dataclass(frozen=True)
class Holdout:
    """The arguments of a source that pick its holdout."""

    share: float = 0.0
    task_seed: int = 0
    pooled: bool = False  # whether all rows are one unit, in the order in which they are stored

    def rows(self, files: Sequence[StoredFile], split: str) -> Rows:
        """The rows that are set aside or, for the split "train", all the others."""
        checked_holdout(self.share, split)
        total = sum(file.count for file in files)
        if not self.share:
            return Rows(range(total))
        units = [_Unit("", [range(total)])] if self.pooled else _units(files)
        deals = [self._deal(unit, number, len(units)) for number, unit in enumerate(units)]
        aside = sum(aside for _, aside in deals)
        if not 0 < aside < total:
            raise ValueError(
                f"holdout={self.share} sets aside {aside} of {total:,} rows, which leaves one side "
                "empty. Use a share nearer to 0.5."
            )
        return _Dealt(units, deals, split == "train")

    def _deal(self, unit: "_Unit", number: int, units: int) -> tuple[int, int]:
        """The key of a unit's permutation, and how many of its first rows are set aside."""
        exact = unit.count * self.share
        rounded = round(exact)
        can_be_alone = 0 < rounded < unit.count
        is_close = abs(rounded - exact) <= _MOST_ROUNDING * min(exact, unit.count - exact)
        # The first unit is dealt as if it were alone, as it was before the others were added.
        if units == 1 or is_close or (can_be_alone and number == 0):
            return self._key, rounded
        # Many tiny units would all be rounded the same way, so each one's content decides.
        key, chance = unit.digest(self.task_seed)
        return self._key if can_be_alone else key, int(exact + chance / 2**64)

    @functools.cached_property
    def _key(self) -> int:
        with tf.init_scope():
            return int(Random.for_task(self.task_seed).fold("holdout").key.numpy())


def checked_holdout(holdout: Any, split: str) -> float:
    """The share to set aside, which every split but "train" needs."""
    share = arguments.real(0, 1, holdout=holdout)
    if not share and split != "train":
        raise ValueError(
            f"split={split!r} would draw the very rows that 'train' draws. Pass the same holdout, "
            "such as 0.2, to both; or leave split out for data that holds only such rows."
        )
    return share


@dataclass(frozen=True)
class _Unit:
    path: str  # of its first file, if it has one
    runs: list[range]  # the store's rows, for each of its files

    @property
    def count(self) -> int:
        return sum(map(len, self.runs))

    def digest(self, seed: int) -> list[int]:
        """Two random words, which stay the same when the files are moved or renamed."""
        digest = hashlib.blake2b(digest_size=16, salt=seed.to_bytes(8, "little"))
        if self.path:
            with storage.open_read(self.path) as file:
                digest.update(file.read(_HEAD_BYTES))
        return np.frombuffer(digest.digest(), "<u8").tolist()


def _units(files: Sequence[StoredFile]) -> list[_Unit]:
    """The units in the order of their names, each with its files in the order of their numbers."""
    members: dict[tuple[str, str, int], list[tuple[str, range]]] = defaultdict(list)
    listed: Counter[str] = Counter()
    first = 0
    for file in files:
        path = "" if file.path is None else storage.absolute(file.path)
        listed[path] += 1  # A file that is listed twice is dealt twice, and alike.
        if file.count:
            folder, name = file.unit or storage.split(path)
            members[folder, name, listed[path]].append((path, range(first, first + file.count)))
        first += file.count
    units = []
    for key in sorted(members, key=lambda key: (*map(storage.counting_order, key[:2]), key)):
        own = sorted(members[key], key=lambda member: storage.counting_order(member[0]))
        units.append(_Unit(own[0][0], [run for _, run in own]))
    return units


class _Dealt(Rows):
    """One side of each unit's permutation. It takes no memory, unless it is used in a graph."""

    def __init__(self, units: list[_Unit], deals: list[tuple[int, int]], is_train: bool) -> None:
        totals = np.array([unit.count for unit in units])
        aside = np.array([aside for _, aside in deals])
        self._starts = bounds(totals - aside if is_train else aside)
        super().__init__(range(self._starts[-1]))
        self._skipped = aside if is_train else np.zeros_like(aside)
        self._permutations = Permutations((key for key, _ in deals), totals)
        self._unit_starts = bounds(totals)
        runs = [run for unit in units for run in unit.runs]
        self._run_starts = bounds(np.array([len(run) for run in runs]))
        self._shifts = np.array([run.start for run in runs]) - self._run_starts[:-1]

    def at(self, positions: np.ndarray) -> np.ndarray:
        unit = self._starts.searchsorted(positions, "right") - 1
        places = positions - self._starts[unit] + self._skipped[unit]
        rows = self._unit_starts[unit] + self._permutations.at(unit, places)
        if not self._shifts.any():
            return rows
        return rows + self._shifts[self._run_starts.searchsorted(rows, "right") - 1]

    def in_graph(self, positions: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.gather(self._tensor, positions), tf.int64)

    @functools.cached_property
    def _tensor(self) -> tf.Tensor:
        return as_tensor(self.all(self._unit_starts[-1]))
