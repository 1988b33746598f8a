"""The range of a field's numbers: its keys, checked and with their defaults filled in."""

import itertools
import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any, NamedTuple

from tfsynth.arguments import flag, real
from tfsynth.schema import types
from tfsynth.schema.draft import Draft, as_list, as_rising
from tfsynth.schema.field import Field
from tfsynth.schema.kinds import skew

RANGE_KEYS = (*types.PER_PLACE, "zipf")
_INTEGER_SPAN = 1024
_PIECES = 256


class Range(NamedTuple):
    """What the numbers of a field are like, or those at one place of its last axis."""

    kind: str
    low: Any
    high: Any
    mean: Any
    std: Any
    quantiles: Any
    whole: Any
    zipf: Any

    @property
    def is_whole(self) -> bool:
        return self.kind in types.INTEGERS or self.whole

    @property
    def is_normal(self) -> bool:
        return self.mean is not None or self.std is not None

    @property
    def moments(self) -> tuple[float, float]:
        return self.mean or 0.0, 1.0 if self.std is None else self.std

    @property
    def bounds(self) -> tuple[Any, Any]:
        """``low`` and ``high``. An end that is not given stays near to the default range."""
        low, high = self.low, self.high
        least, beyond = types.limits(self.kind)
        if self.is_whole:
            beyond = types.whole_limit(self.kind)
            least = max(least, -beyond)
        if self.quantiles:
            low = self.quantiles[0]
            high = self.quantiles[-1] + 1 if self.is_whole else self.quantiles[-1]
        if self.is_normal:
            low, high = least if low is None else low, beyond if high is None else high
        span = _INTEGER_SPAN if self.is_whole else 1
        if low is None:
            low = 0 if high is None or high > 0 else max(high - span, least)
        if high is None:
            high = min(span if low < span else low + span, beyond)
        if not self.is_whole:
            return low, high
        if not least <= math.ceil(low) < math.ceil(high) <= beyond:
            raise ValueError(
                f"from {low} to {high} there are no whole numbers, or some that {self.kind} "
                "cannot hold exactly; change the range, or use an integer type."
            )
        return math.ceil(low), math.ceil(high)

    def rising(self) -> "Range":
        """About the same distribution as quantiles, from which values rise with their words."""
        (low, high), steps = self.bounds, range(_PIECES + 1)
        if self.quantiles:
            return self
        if self.zipf is not None:
            knots = [low + rank for rank in skew.zipf_quantiles(self.zipf, high - low, _PIECES)]
        elif self.is_normal:
            (mean, std), shares = (
                self.moments,
                (min(max(n / _PIECES, 1e-3), 1 - 1e-3) for n in steps),
            )
            values = (mean + std * round(NormalDist().inv_cdf(share), 6) for share in shares)
            knots = [min(max(value, low), high - self.is_whole) for value in values]
            knots = [round(value) for value in knots] if self.is_whole else knots
        elif self.is_whole:
            knots = [min(low + (high - low) * step // _PIECES, high - 1) for step in steps]
        else:
            knots = [low, high]
        top = high if knots == [low, high] else self.high
        return self._replace(high=top, mean=None, std=None, zipf=None, quantiles=tuple(knots))


def ordered(field: Field) -> Field:
    """The field, or one of about its distribution whose values rise with their words."""
    if field.zipf is None and field.mean is None and field.std is None:
        return field
    rows = [each.rising().quantiles for each in ranges_of(field)]
    quantiles = rows if field.per_place else rows[0]
    return field.replace(mean=None, std=None, zipf=None, quantiles=quantiles)


def ranges_of(field: Field) -> list[Range]:
    """The field's one range, or one for each place of its last axis."""
    values = [getattr(field, key) for key in types.PER_PLACE]
    are_lists = list(map(types.is_per_place, types.PER_PLACE, values))
    places = max((len(value) for value in itertools.compress(values, are_lists)), default=1)
    columns = (value if is_list else [value] * places for value, is_list in zip(values, are_lists))
    return [Range._make([field.number_type, *row, field.zipf]) for row in zip(*columns)]


def check_range(field: Draft, kind: str, shape: tuple[Any, ...]) -> None:
    """Check the keys that describe an array of this type and shape."""
    if field.quantiles is not None:
        field.quantiles = as_list(quantiles=field.quantiles)
        field.refuse(["mean", "std", "zipf"], "a field with quantiles")
    if field.zipf is not None:
        field.zipf = real(0, 100, zipf=field.zipf)
        field.refuse(["mean", "std"], "a field with zipf")
        if kind in types.FLOATS and not field.whole:
            raise ValueError('zipf needs integers, or floats with "whole": true.')
    given = {key: getattr(field, key) for key in types.PER_PLACE}
    lists = {k: as_list(**{k: v}) for k, v in given.items() if types.is_per_place(k, v)}
    checked = _check_places(field, kind, shape, given, lists) if lists else _checked(kind, **given)
    vars(field).update(checked)


def _check_places(
    field: Draft,
    kind: str,
    shape: tuple[Any, ...],
    given: dict[str, Any],
    lists: dict[str, Sequence[Any]],
) -> dict[str, Any]:
    width = shape[-1] if shape else -1
    is_padded_axis = field.pad is not None and len(shape) == 1
    for key, values in lists.items():
        if len(values) != width or is_padded_axis:
            raise ValueError(
                f"{key} as a list needs one entry for each place of a last axis of fixed length; "
                f"it has {len(values)}, and the shape is {types.to_json_value(shape)}."
            )
    field.refuse(["zipf", "at_least"], "a field with a range for each place")
    if "whole" in lists and field.quantiles is None:
        raise ValueError("whole may be a list only in a field with quantiles.")
    places = []
    for place in range(width):
        try:
            places.append(_checked(kind, **given | {key: lists[key][place] for key in lists}))
        except (TypeError, ValueError) as error:
            raise type(error)(f"at place {place}, {error}") from None
    if len({len(place["quantiles"] or ()) for place in places}) > 1:
        raise ValueError("every place needs the same number of quantiles.")
    found = {key: tuple(place[key] for place in places) for key in lists}
    if with_gaps := [key for key in found if None in found[key]]:
        raise ValueError(f"{with_gaps[0]} needs a value for every place.")
    return places[0] | found


def _checked(
    kind: str, low: Any, high: Any, mean: Any, std: Any, quantiles: Any, whole: Any
) -> dict[str, Any]:
    least, greatest = types.limits(kind)
    low = None if low is None else types.number(kind, low=low)
    high = None if high is None else types.number(kind, 1, high=high)
    if high is not None and (start := least if low is None else low) >= high:
        raise ValueError(
            f"high ({high}) is exclusive and must be above low ({start}); "
            f'for a constant, use "choices": [{start}].'
        )
    whole = flag(whole=whole)
    if quantiles is not None:
        values = [types.number(kind, quantiles=value) for value in as_list(quantiles=quantiles)]
        quantiles = as_rising(quantiles=values)
        if whole and any(value % 1 for value in values):
            raise ValueError(f"the quantiles of whole numbers must be whole, got {values}.")
        top = values[-1] + 1 if whole or kind in types.INTEGERS else values[-1]
        if (low is not None and values[0] < low) or (high is not None and top > high):
            raise ValueError("the quantiles reach beyond low or high; leave low and high out.")
    return {
        "low": low,
        "high": high,
        "mean": None if mean is None else real(least, greatest, mean=mean),
        "std": None if std is None else real(0, greatest, std=std),
        "quantiles": quantiles,
        "whole": whole,
    }
