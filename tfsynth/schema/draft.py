"""A field's keys while they are being checked, and the forms that several keys share."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from tfsynth.arguments import integer


class Frozen(Mapping[str, Any]):
    """A dict that does not change, and so can be part of a field."""

    def __init__(self, entries: Mapping[str, Any]) -> None:
        self._entries = dict(entries)

    def __getitem__(self, key: str) -> Any:
        return self._entries[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __hash__(self) -> int:
        return hash(frozenset(self._entries.items()))

    def __repr__(self) -> str:
        return repr(self._entries)


class Draft(SimpleNamespace):
    """A field's keys while they are being checked, each of which ends in its one stored form."""

    __slots__ = ("_defaults",)

    def __init__(self, defaults: Mapping[str, Any], keys: Mapping[str, Any]) -> None:
        super().__init__(**keys)
        self._defaults = defaults

    def refuse(self, keys: Iterable[str], reason: str) -> None:
        for key in keys:
            value = getattr(self, key)
            # Until they have been checked, values may be arrays, which do not compare plainly.
            if getattr(value, "ndim", 0) or value != self._defaults[key]:
                raise ValueError(f"{key} does not apply to {reason}; leave it out.")


def as_list(**subject: Any) -> Sequence[Any]:
    ((key, value),) = subject.items()
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str | bytes | Mapping | set | frozenset) or not hasattr(value, "__iter__"):
        raise TypeError(f"{key} must be a list, got {value!r}.")
    return list(value)


def as_pair(**subject: Any) -> tuple[int, int]:
    """``(least, most)``. One number stands for both, and -1 for ``seq_length``."""
    ((key, value),) = subject.items()
    ends = as_list(**subject) if hasattr(value, "__len__") else [value, value]
    if len(ends) != 2:
        raise ValueError(f"{key} must be [min, max], got {value!r}.")
    least, most = (integer(-1, **{key: end}) for end in ends)
    if most != -1 and not 0 <= least <= most:
        raise ValueError(f"{key} must be [min, max] with 0 <= min <= max, got {value!r}.")
    return least, most


def as_size(**subject: Any) -> int | tuple[int, int]:
    least, most = as_pair(**subject)
    return least if least == most else (least, most)


def as_rising(**subject: Sequence[Any]) -> tuple[Any, ...]:
    ((key, values),) = subject.items()
    if len(values) < 2 or any(a > b for a, b in itertools.pairwise(values)):
        raise ValueError(f"{key} must be two or more numbers in rising order, got {values}.")
    return tuple(values)
