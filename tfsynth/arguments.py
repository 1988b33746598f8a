"""Checks of users' arguments, with errors that name the argument and the fix.

Each check takes its subject as one keyword, so that the name is written once:
``positive(width=width)``.
"""

import difflib
import math
import numbers
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

MAX_RECORD_BYTES = 1 << 30
MAX_BATCH_BYTES = 8 << 30

_BYTE_UNITS = {"": 1, "b": 1}
for _power, _prefix in enumerate("kmgtp", start=1):
    _BYTE_UNITS |= {_prefix: 1000**_power, f"{_prefix}b": 1000**_power}
    _BYTE_UNITS[f"{_prefix}ib"] = 1024**_power


def suggestion(wrong: object, known: Iterable[object]) -> str:
    """A sentence, with a leading space, that offers the nearest known name or lists them.

    >>> suggestion("qesc", ["mpg", "qsec"])
    " Did you mean 'qsec'?"
    """
    names = {str(name).lower(): name for name in known}
    near = difflib.get_close_matches(str(wrong).lower(), names, n=1)
    if near:
        return f" Did you mean {names[near[0]]!r}?"
    listed = ", ".join(repr(name) for name in list(names.values())[:20])
    more = ", ..." if len(names) > 20 else ""
    return f" Choose from {listed}{more}." if names else ""


def integer(low: int | None = None, high: int | None = None, /, **subject: Any) -> int:
    """A whole number from ``low`` to ``high`` inclusive; ``1e5`` counts as one."""
    ((name, value),) = subject.items()
    if isinstance(value, bool | np.bool_) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a whole number, got {value!r}.")
    if not isinstance(value, numbers.Integral) and not float(value).is_integer():
        raise ValueError(f"{name} must be a whole number, got {value!r}; round it first.")
    whole = int(value)  # type: ignore[call-overload]
    _check_range(name, whole, low, high)
    return whole


def positive(**subject: Any) -> int:
    """A whole number of at least 1."""
    return integer(1, **subject)


def real(low: float | None = None, high: float | None = None, /, **subject: Any) -> float:
    """A finite number from ``low`` to ``high`` inclusive."""
    ((name, value),) = subject.items()
    if isinstance(value, bool | np.bool_) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, got {value!r}.")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, got {value!r}.")
    _check_range(name, float(value), low, high)
    return float(value)


def weights(count: int | None, /, **subject: Any) -> tuple[float, ...]:
    """Relative frequencies, as many as ``count`` if that is given."""
    ((name, value),) = subject.items()
    try:
        listed = np.asarray(value, object).tolist()
    except NotImplementedError:  # a tensor in a graph
        listed = None
    if not isinstance(listed, list):
        raise TypeError(f"{name} must be a list of plain numbers, such as [9, 1]; got {value!r}.")
    if count is not None and len(listed) != count:
        raise ValueError(f"{name} must have {count:,} numbers, got {len(listed):,}.")
    checked = tuple(real(0, **{f"each of {name}": number}) for number in listed)
    if not any(checked):
        raise ValueError(f"At least one of {name} must be above 0, got {value!r}.")
    return checked


def flag(**subject: Any) -> bool:
    """True or False, and not something that is merely truthy, such as ``"no"``."""
    ((name, value),) = subject.items()
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def one_of(choices: Iterable[Any], /, **subject: Any) -> Any:
    """One of ``choices``."""
    ((name, value),) = subject.items()
    known = list(choices)
    if value not in known:
        raise ValueError(f"{name} cannot be {value!r}.{suggestion(value, known)}")
    return value


def known_keywords(function: str, given: Iterable[str], known: Iterable[str]) -> None:
    """Refuse a keyword that ``function`` does not take."""
    known = list(known)
    for name in given:
        if name not in known:
            raise TypeError(f"{function}() has no argument {name!r}.{suggestion(name, known)}")


def shard_pair(shard: Any) -> tuple[int, int] | None:
    """``(index, count)`` with ``0 <= index < count``, or None."""
    if shard is None:
        return None
    if not isinstance(shard, tuple | list) or len(shard) != 2:
        raise TypeError(f"shard must be a pair (index, count), such as (0, 4); got {shard!r}.")
    index, count = integer(**{"shard index": shard[0]}), positive(**{"shard count": shard[1]})
    if not 0 <= index < count:
        raise ValueError(
            f"shard=({index}, {count}) is outside its count; use an index from 0 to {count - 1}."
        )
    return index, count


def byte_count(**subject: Any) -> int:
    """A number of bytes, given as a number or as text.

    >>> byte_count(buffer="256MB"), byte_count(buffer="1.5 KiB")
    (256000000, 1536)
    """
    ((name, value),) = subject.items()
    if not isinstance(value, str):
        return positive(**subject)
    match = re.fullmatch(r"\s*(\d+\.?\d*(?:e\d\d?)?)\s*([a-z]*)\s*", value.lower())
    if not match or match[2] not in _BYTE_UNITS:
        raise ValueError(f"{name} must be a size such as '256MB' or '1GiB', got {value!r}.")
    return positive(**{name: int(float(match[1]) * _BYTE_UNITS[match[2]])})


def _check_range(name: str, value: float, low: float | None, high: float | None) -> None:
    if low is not None and value < low:
        raise ValueError(f"{name} must be at least {low:,}, got {value!r}.")
    if high is not None and value > high:
        raise ValueError(f"{name} must be at most {high:,}, got {value!r}.")
