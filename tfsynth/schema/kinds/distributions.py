"""The shortest description that a sample of numbers agrees with."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from tfsynth.schema import types
from tfsynth.schema.kinds.stand_ins import Rounding

# With fewer values than this, only their range is described.
FEWEST_VALUES = 30
_FEWEST_IN_CASE = 10
_MOST_VALUES = 1 << 17
_PROBABILITIES = np.arange(1, 128) / 128
_QUARTILES = [31, 63, 95]  # their places among the probabilities
_NORMAL = np.array([NormalDist().inv_cdf(p) for p in _PROBABILITIES])
_PIECES = (4, 8, 16, 32, 64)
_MOST_PLACES = 256
# All the places of a field share about this many quantiles, so that its schema stays readable.
_MOST_QUANTILES = 1024


def describe_range(
    values: np.ndarray, kind: str, *, only_quantiles: bool = False
) -> dict[str, Any]:
    """``low`` and ``high``, with the keys of a bell, a power law or any skew if they are not flat.

    With ``only_quantiles``, whatever is not flat gets quantiles.
    """
    values = values[np.isfinite(values)]
    if not values.size:
        return {}
    whole = kind in types.FLOATS and is_whole(values, kind)
    sample = SortedValues(values, whole or kind in types.INTEGERS)
    rounding = sample.rounding(kind)
    low, high = rounding.low, rounding.high
    if low == high and not sample.are_whole:
        return {"quantiles": [low, high]}
    keys: dict[str, Any] = {"low": low, "high": high + sample.are_whole, "whole": whole}
    if len(values) < FEWEST_VALUES or low == high or sample.is_flat():
        return keys
    simple = None if only_quantiles else _bell(sample, low, high) or _zipf(sample, low, high)
    return keys | (
        simple or {"quantiles": rounding(sample.quantiles_with_tails(sample.fewest_pieces()))}
    )


class SortedValues:
    """Sorted numbers, to compare with the distributions that a field can have."""

    def __init__(self, values: np.ndarray, are_whole: bool) -> None:
        if len(values) > _MOST_VALUES:
            # Every nth value could be one place of an array again and again.
            picks = np.random.default_rng(0).integers(len(values), size=_MOST_VALUES)
            values = values[np.append(picks, [values.argmin(), values.argmax()])]
        self.values, self.are_whole = np.sort(values), are_whole
        self.floats = self.values.astype(np.float64)

    def quantiles(self, pieces: int) -> list[Any]:
        """The values at ``pieces + 1`` equally spaced probabilities."""
        places = np.linspace(0, len(self.values) - 1, pieces + 1).round().astype(int)
        found = python_values(self.values[places])
        return [int(value) for value in found] if self.are_whole else found

    def quantiles_with_tails(self, pieces: int) -> list[Any]:
        """The quantiles, whose outer pieces end where they have the mean of their values.

        One far value would otherwise stretch a whole piece.
        """
        knots, count = self.quantiles(pieces), round((len(self.values) - 1) / pieces) + 1
        for end, inner, tail in ((0, 1, self.floats[:count]), (-1, -2, self.floats[-count:])):
            balanced = 2 * float(tail.mean()) - knots[inner]
            if min(knots[end], knots[inner]) < balanced < max(knots[end], knots[inner]):
                knots[end] = round(balanced) if self.are_whole else balanced
        return knots

    def rounding(self, kind: str) -> Rounding:
        """How a schema may show the bounds and the quantiles of these numbers."""
        return Rounding(self.quantiles(4), kind, self.are_whole)

    def is_flat(self) -> bool:
        """Whether uniform values from the least to the greatest would pass for these."""
        first, last = self.floats[0], self.floats[-1] + (1 if self.are_whole else 0)
        flat = first * (1 - _PROBABILITIES) + last * _PROBABILITIES
        return self.agrees(np.floor(flat) if self.are_whole else flat)

    def is_end_of_two(self, low: float, high: float, is_greater: bool) -> bool:
        """Whether the lesser, or the greater, of two uniform values would pass for these."""
        shares = np.sqrt(_PROBABILITIES) if is_greater else 1 - np.sqrt(1 - _PROBABILITIES)
        model = low * (1 - shares) + high * shares
        return self.agrees(np.floor(model) if self.are_whole else model)

    def agrees(self, model: np.ndarray, strictness: float = 1.5) -> bool:
        """Whether a model's values at ``_PROBABILITIES`` pass a Kolmogorov-Smirnov test.

        The quartiles of a large sample must be close as well.
        """
        count = len(self.floats)
        below, up_to = (np.searchsorted(self.floats, model, s) / count for s in ("left", "right"))
        distance = np.maximum(below - _PROBABILITIES, _PROBABILITIES - up_to).max()
        if not distance <= max(0.005, strictness / math.sqrt(count)):
            return False
        quartiles = np.array(self.quantiles(4)[1:-1], np.float64)
        spread, sizes = quartiles[2] - quartiles[0], np.abs(quartiles)
        # Near zero, a share of the value itself would be less than the sample can tell.
        is_near_zero = (sizes < spread / 10) & (self.floats[0] < 0)
        allowed = np.where(is_near_zero, 2 * spread / math.sqrt(count), 0.03 * sizes)
        return count < 500 or bool((np.abs(model[_QUARTILES] - quartiles) <= allowed).all())

    def fewest_pieces(self, mean_within: float | None = None) -> int:
        """The fewest pieces between quantiles that give this distribution, and its mean."""
        mean = self.floats.mean()
        if mean_within is None:
            mean_within = 0.05 * np.abs(self.floats - mean).mean()
        for pieces in _PIECES:
            knots = np.array(self.quantiles(pieces), np.float64)
            model = np.interp(_PROBABILITIES, np.linspace(0, 1, pieces + 1), knots)
            has_mean = abs((knots[1:] + knots[:-1]).mean() / 2 - mean) <= mean_within
            agrees = has_mean and self.agrees(model.round() if self.are_whole else model, 1.0)
            # More pieces would hold only a few values each, and so give them away.
            if agrees or len(self.values) < 10 * pieces:
                break
        return pieces


def describe_lengths(sizes: np.ndarray, room: int | None = None) -> dict[str, Any]:
    """``length_quantiles``, unless the sizes are uniform. ``room`` is the size with padding."""
    if len(sizes) < (FEWEST_VALUES if room is None else 4) or not np.ptp(sizes):
        return {}
    step = np.gcd.reduce(sizes)
    sample = SortedValues(sizes // step, are_whole=True)
    # The share of padding is what a benchmark feels, so the mean must be closer than chance has it.
    within = None if room is None else 0.01 * (room - sizes.mean()) / step
    middle = (sample.floats[0] + sample.floats[-1]) / 2
    if sample.is_flat() and (within is None or abs(middle - sample.floats.mean()) <= within):
        return {}
    quantiles = sample.quantiles(sample.fewest_pieces(within))
    return {"length_quantiles": [int(step) * n for n in quantiles]}


def places_differ(rows: np.ndarray) -> np.ndarray:
    """For each place, whether its values are spread clearly otherwise than those of all places."""
    if len(rows) < FEWEST_VALUES:
        return np.zeros(rows.shape[1], bool)
    rows = rows[:: len(rows) // 4096 + 1].astype(np.float64)
    marks = np.sort(rows, None)[np.linspace(0, rows.size - 1, 11).astype(int)]
    below = rows < marks[:, None, None], rows <= marks[:, None, None]
    shares = np.concatenate([each.mean(1) for each in below])
    distances = np.abs(shares - np.median(shares, 1, keepdims=True)).max(0)
    return distances > 0.02 + 2 / np.sqrt(len(rows))


def has_unlike_places(rows: np.ndarray, are_choices: bool) -> bool:
    """Whether each place of the last axis needs a range of its own."""
    width = rows.shape[1]
    if width > _MOST_PLACES or not np.isfinite(rows).any(0).all():
        return False
    if len(rows) < FEWEST_VALUES:  # too few to compare, unless two ranges do not even meet
        return len(rows) >= 8 and not are_choices and rows.min(0).max() > rows.max(0).min()
    # Quantiles could give values between the choices, so only other ranges are worth that.
    if are_choices and not (np.ptp(rows.min(0)) or np.ptp(rows.max(0))):
        return False
    return bool(places_differ(rows).sum() > width // 32)


def describe_places(rows: np.ndarray, kind: str) -> dict[str, Any]:
    """Lists of ranges if the places are all flat or all bells, and else lists of quantiles."""
    ranges = [describe_range(place, kind) for place in rows.T]
    first, forms = ranges[0], {(*keys, keys.get("whole")) for keys in ranges}
    if len(forms) == 1 and "whole" in first and first.keys().isdisjoint(["quantiles", "zipf"]):
        return {key: [keys[key] for keys in ranges] for key in first} | {"whole": first["whole"]}
    wholes, samples = _sorted_places(rows, kind)
    pieces = _shared_pieces(samples, _MOST_QUANTILES)
    quantiles = [sample.rounding(kind)(sample.quantiles_with_tails(pieces)) for sample in samples]
    keys = {"quantiles": quantiles, "whole": wholes}
    if all("whole" in each for each in ranges):  # which a constant float has not
        keys |= {end: [each[end] for each in ranges] for end in ("low", "high")}
    return keys


def describe_groups(rows: np.ndarray, kind: str, groups: list[np.ndarray]) -> list[dict[str, Any]]:
    """For each group of these rows, the quantiles of each place; nothing if it has too few."""
    if not np.isfinite(rows).any(0).all():
        return [{} for _ in groups]
    wholes, samples = _sorted_places(rows, kind)
    roundings, cases = [sample.rounding(kind) for sample in samples], list[dict[str, Any]]()
    for group in groups:
        if np.isfinite(rows[group]).sum(0).min() < _FEWEST_IN_CASE:
            cases.append({})
            continue
        own = [
            SortedValues(place[np.isfinite(place)], sample.are_whole)
            for place, sample in zip(rows[group].T, samples)
        ]
        pieces = _shared_pieces(own, 4 * _MOST_QUANTILES)
        quantiles = [fit(each.quantiles_with_tails(pieces)) for fit, each in zip(roundings, own)]
        keys = {"quantiles": quantiles if len(own) > 1 else quantiles[0]}
        cases.append(keys | {"whole": wholes} if len(own) > 1 else keys)
    return cases


def rank_levels(values: np.ndarray) -> np.ndarray:
    """Small integers in the order of the values, or -1. A common value has one to itself."""
    finite = np.sort(values[np.isfinite(values)])
    edges = np.unique(finite[:: len(finite) // 256 + 1])
    levels = np.searchsorted(edges, values, "left") + np.searchsorted(edges, values, "right")
    return np.where(np.isfinite(values), levels, -1)


def _sorted_places(rows: np.ndarray, kind: str) -> tuple[Any, list[SortedValues]]:
    """The key ``whole`` for these places, and the numbers of each."""
    places = [place[np.isfinite(place)] for place in rows.T]
    wholes = [kind in types.FLOATS and is_whole(place, kind) for place in places]
    samples = [SortedValues(p, whole or kind in types.INTEGERS) for p, whole in zip(places, wholes)]
    return wholes if len(set(wholes)) > 1 else wholes[0], samples


def _shared_pieces(samples: list[SortedValues], most_quantiles: int) -> int:
    most = max(4, most_quantiles // len(samples) // 4 * 4)
    return min(max(sample.fewest_pieces() for sample in samples), most)


def _bell(sample: SortedValues, low: Any, high: Any) -> dict[str, Any] | None:
    mean, std = sample.floats.mean(), sample.floats.std()
    if not (high - low < 2**32 and std > 0 and low <= mean - 2 * std and mean + 2 * std <= high):
        return None
    model = mean + std * _NORMAL
    if not sample.agrees(model.round() if sample.are_whole else model):
        return None
    digits = 3 - math.floor(math.log10(std))
    return {"mean": min(max(round(float(mean), digits), low), high), "std": rounded(std)}


def _zipf(sample: SortedValues, low: Any, high: Any) -> dict[str, Any] | None:
    ranks = np.maximum(sample.floats - low, 0) + 1
    if not sample.are_whole or high - low >= 2**48 or np.median(ranks) > (high - low) / 3:
        return None
    edges = np.unique(np.geomspace(1, high - low + 2, 1024).round())
    logs, wanted = np.log((edges[:-1] + edges[1:] - 1) / 2), np.log(ranks).mean()
    least, most = 0.0, 4.0
    for _ in range(14):  # a bisection for the likeliest exponent
        exponent = (least + most) / 2
        masses = np.diff(edges) * np.exp(-exponent * logs)
        is_too_flat = np.average(logs, weights=masses) > wanted
        least, most = (exponent, most) if is_too_flat else (least, exponent)
    totals = np.concatenate([[0], np.cumsum(masses)]) / masses.sum()
    model = np.floor(np.interp(_PROBABILITIES, totals, edges)) + low - 1
    return {"zipf": round(exponent, 3)} if sample.agrees(model) else None


def rounded(value: float) -> float:
    """To four significant digits, which is more than a sample can tell."""
    return float(f"{value:.4g}")


def is_whole(values: np.ndarray, kind: str) -> bool:
    """Whether floats are whole numbers, and small enough for that to mean something."""
    small = np.abs(values).max() < types.whole_limit(kind) - 1
    return bool(small and (values == np.floor(values)).all())


def widened(values: np.ndarray) -> np.ndarray:
    """Floats of 16 bits as float32, in which NumPy can compute with them."""
    return values.astype(np.float32) if "float16" in values.dtype.name else values


def python_values(values: np.ndarray) -> list[Any]:
    """Python values. A float32 becomes the shortest decimal that rounds back to it."""
    if values.dtype != np.float32:
        return values.tolist()
    greatest = types.limits("float32")[1]
    return [min(max(float(str(value)), -greatest), greatest) for value in values]
