"""Deals rows to the parts of ``partition`` and ``folds``. Each function gives every row's part."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from tfsynth.random import records_key
from tfsynth.stored.keys import Keys
from tfsynth.stored.permutation import shuffled


def at_random(count: int, weights: Sequence[float], seed: int, classes: Keys | None) -> np.ndarray:
    """Each part gets its share of the rows, and of each class, to within one row."""
    order = shuffled(records_key(seed, "partition"), np.arange(count), count)
    sizes = [count]
    if classes is not None:
        order = order[np.argsort(classes.codes[order], kind="stable")]
        sizes = np.bincount(classes.codes).tolist()
    numbers = np.arange(len(weights), dtype=np.min_scalar_type(len(weights)))
    parts = np.empty(count, numbers.dtype)
    parts[order] = np.repeat(np.tile(numbers, len(sizes)), _quotas(sizes, _whole(weights)))
    return parts


def by_hash(keys: Keys, weights: Sequence[float], seed: int) -> np.ndarray:
    """A key's hash alone picks its part, so other keys cannot move it."""
    whole = _whole(weights)
    edges = [(sum(whole[:part]) << 63) // sum(whole) for part in range(1, len(whole))]
    hashes = keys.hashes(seed) >> np.uint64(1)
    return np.array(edges, np.uint64).searchsorted(hashes, "right")[keys.codes]


def in_turn(keys: Keys, parts: int, seed: int) -> np.ndarray:
    """The keys go to one part after another, in the order of their hashes."""
    ranks = np.unique(keys.hashes(seed), return_inverse=True)[1]
    return (ranks % parts)[keys.codes]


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
