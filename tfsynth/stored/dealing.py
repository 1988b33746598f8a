"""Deals rows to the parts of ``partition`` and ``folds``."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from tfsynth import arguments
from tfsynth.random import records_key
from tfsynth.stored.keys import Keys
from tfsynth.stored.permutation import shuffled
from tfsynth.stored.store import Store


def partition(
    store: Store, rows: np.ndarray, shares: Any, by: Any, stratify: Any, seed: Any
) -> dict[str, np.ndarray]:
    """For each part, which of the rows it has."""
    if not isinstance(shares, Mapping) or not all(isinstance(name, str) for name in shares):
        raise TypeError(f"shares must be like {{'train': 8, 'test': 2}}, got {shares!r}.")
    weights = arguments.weights(None, shares=list(shares.values()))
    seed, groups, strata = _checked(store, rows, by, stratify, seed)
    parts = (
        _by_hash(groups, weights, seed) if groups else _at_random(len(rows), weights, seed, strata)
    )
    masks = {name: parts == number for number, name in enumerate(shares)}
    for name, mask in masks.items():
        if not mask.any():
            dealt = f"{len(groups.values):,} values of {by!r}" if groups else "rows"
            raise ValueError(
                f"The part {name!r} gets none of the {dealt}. Give it a larger share"
                + (", or try another seed." if groups else ".")
            )
    return masks


def folds(
    store: Store, rows: np.ndarray, count: int, by: Any, stratify: Any, seed: Any
) -> np.ndarray:
    """The fold whose test side has each row. Keys are dealt in the order of their hashes."""
    seed, groups, strata = _checked(store, rows, by, stratify, seed)
    things = len(groups.values) if groups else len(rows)
    if things < count:
        dealt = f"values of {by!r}" if groups else "rows"
        raise ValueError(f"{count:,} folds need as many {dealt}, but there are {things:,}.")
    if groups is None:
        return _at_random(len(rows), [1] * count, seed, strata)
    ranks = np.unique(groups.hashes(seed), return_inverse=True)[1]
    return (ranks % count)[groups.codes]


def classes(store: Store, rows: np.ndarray, option: str, name: Any) -> Keys:
    """The classes in the field that an option names."""
    keys = _keys(store, rows, option, name)
    if (fraction := keys.fraction()) is not None:
        raise ValueError(
            f"{option} needs classes, but {name!r} holds fractions such as {fraction:g}. Name "
            "another field, or add one with the values cut into bins."
        )
    return keys


def _keys(store: Store, rows: np.ndarray, option: str, name: Any) -> Keys:
    if not isinstance(name, str):
        raise TypeError(f"{option} takes the name of a field, got {name!r:.80}.")
    return Keys.of(store.column(name, rows))


def _checked(
    store: Store, rows: np.ndarray, by: Any, stratify: Any, seed: Any
) -> tuple[int, Keys | None, Keys | None]:
    """The seed, the keys of ``by`` and the classes of ``stratify``, if no part can know another."""
    seed = arguments.integer(0, 2**64 - 1, seed=seed)
    if by is not None and stratify is not None:
        raise ValueError("by and stratify cannot be combined; pass one of them.")
    if by is None and store.overlapping:
        raise ValueError(
            "Windows overlap, so one part would hold the answers of another. Pass by= to keep "
            "each series whole, or use holdout= to set aside the end of each."
        )
    if store.has_repeats(rows):
        raise ValueError(
            "Some rows are here more than once, as after balance(), so a record could be in two "
            "parts. Split first, and then balance or repeat the training part."
        )
    groups = None if by is None else _keys(store, rows, "by", by)
    return seed, groups, None if stratify is None else classes(store, rows, "stratify", stratify)


def _at_random(count: int, weights: Sequence[float], seed: int, strata: Keys | None) -> np.ndarray:
    """Each part gets its share of the rows, and of each class, to within one row."""
    order = shuffled(records_key(seed, "partition"), np.arange(count), count)
    sizes = [count]
    if strata is not None:
        order = order[np.argsort(strata.codes[order], kind="stable")]
        sizes = np.bincount(strata.codes).tolist()
    numbers = np.arange(len(weights), dtype=np.min_scalar_type(len(weights)))
    parts = np.empty(count, numbers.dtype)
    parts[order] = np.repeat(np.tile(numbers, len(sizes)), _quotas(sizes, _whole(weights)))
    return parts


def _by_hash(keys: Keys, weights: Sequence[float], seed: int) -> np.ndarray:
    """A key's hash alone picks its part, so other keys cannot move it."""
    whole = _whole(weights)
    edges = [(sum(whole[:part]) << 63) // sum(whole) for part in range(1, len(whole))]
    hashes = keys.hashes(seed) >> np.uint64(1)
    return np.array(edges, np.uint64).searchsorted(hashes, "right")[keys.codes]


def _whole(weights: Sequence[float]) -> list[int]:
    """Whole numbers in the proportions of the weights as they were typed."""
    exact = [Fraction(str(weight)) for weight in weights]
    scale = math.lcm(*(weight.denominator for weight in exact))
    return [int(weight * scale) for weight in exact]


def _quotas(sizes: list[int], weights: list[int]) -> list[int]:
    """How many rows of each class go to each part. A left-over row goes where most is owed."""
    total, owed, quotas = sum(weights), [0] * len(weights), []
    for size in sizes:
        own = [size * weight // total for weight in weights]
        rests = [size * weight % total for weight in weights]
        owed = [before + rest for before, rest in zip(owed, rests)]
        wanting = sorted((part for part, rest in enumerate(rests) if rest), key=lambda p: -owed[p])
        for part in wanting[: size - sum(own)]:
            own[part] += 1
            owed[part] -= total
        quotas += own
    return quotas
