"""The range of a field's numbers, with the defaults filled in."""

import itertools
import math
from typing import Any, NamedTuple

from tfsynth.schema import Field, types

_INTEGER_SPAN = 1024


class Range(NamedTuple):
    """What the numbers of a field are like, or those at one place of its last axis."""

    kind: str
    low: Any
    high: Any
    mean: Any
    std: Any
    quantiles: Any
    whole: Any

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


def ranges_of(field: Field) -> list[Range]:
    """The field's one range, or one for each place of its last axis."""
    values = [getattr(field, key) for key in Range._fields[1:]]
    are_lists = list(map(types.is_per_place, Range._fields[1:], values))
    places = max((len(value) for value in itertools.compress(values, are_lists)), default=1)
    columns = (value if is_list else [value] * places for value, is_list in zip(values, are_lists))
    return [Range(field.number_type, *row) for row in zip(*columns)]
