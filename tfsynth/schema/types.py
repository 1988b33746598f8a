"""The types that a field can have, and the values that each can hold."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np

from tfsynth.arguments import integer, one_of, real

INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
FLOATS = ("float32", "float16", "bfloat16", "float64")
NUMBERS = (*INTEGERS, *FLOATS)
TEXT = ("string", "bytes")
TYPES = ("bool", *NUMBERS, "complex64", "complex128", *TEXT)
ANY_LENGTH = (1, -1)  # from 1 to seq_length
PER_PLACE = ("low", "high", "mean", "std", "quantiles", "whole")  # the keys that may be lists

_LOOSE_NAMES = {"int": "int64", "long": "int64", "float": "float32", "double": "float64"}
_LOOSE_NAMES |= {"integer": "int64", "half": "float16", "str": "string", "text": "string"}


def type_name(given: Any) -> str:
    """The name of a type that is given as text, or as a NumPy or TensorFlow dtype."""
    if isinstance(given, type):
        given = np.dtype(given)
    if isinstance(given, np.dtype):
        given = {"U": "string", "S": "bytes", "O": "bytes"}.get(given.kind, given.name)
    name = getattr(given, "name", given)
    if isinstance(name, str) and name in _LOOSE_NAMES:
        raise ValueError(f"type cannot be {name!r}. Did you mean {_LOOSE_NAMES[name]!r}?")
    return one_of(TYPES, type=name)


def numpy_type(name: str) -> np.dtype:
    """The dtype of NumPy arrays of this type."""
    if name in TEXT:
        return np.dtype(object)
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def limits(name: str) -> tuple[Any, Any]:
    """The least and greatest finite values of a number type."""
    if name in INTEGERS:
        return int(np.iinfo(name).min), int(np.iinfo(name).max)
    greatest = float(ml_dtypes.finfo(numpy_type(name)).max)
    return -greatest, greatest


def whole_limit(name: str) -> int:
    """The type holds every whole number from zero up to, but not including, this one."""
    if name in INTEGERS:
        return limits(name)[1] + 1
    return 2 ** (ml_dtypes.finfo(numpy_type(name)).nmant + 1)


def number(name: str, beyond: int = 0, /, **subject: Any) -> Any:
    """A Python number that fits the type, or exceeds an integer type by at most ``beyond``."""
    ((key, given),) = subject.items()
    least, greatest = limits(name)
    value = integer(**subject) if name in INTEGERS else real(**subject)
    if not least <= value <= greatest + beyond:
        raise ValueError(
            f"{key} is {given!r}, but {name} holds only {least:,} to {greatest:,}; "
            "use a wider type."
        )
    return value


def choice(name: str, given: Any) -> Any:
    """One of a field's choices, as a Python value of its type."""
    if name in NUMBERS:
        return number(name, **{"one of the choices": given})
    if name == "bool":
        return bool(one_of((False, True), **{"one of the choices": given}))
    if isinstance(given, dict) and list(given) == ["hex"] and isinstance(given["hex"], str):
        given = bytes.fromhex(given["hex"])
    if not isinstance(given, str | bytes):
        raise TypeError(f"the choices of a {name} field must be text, got {given!r}.")
    data = given.encode() if isinstance(given, str) else bytes(given)
    if name == "bytes":
        return data
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise ValueError(f"the choice {given!r} is not UTF-8; use the type 'bytes'.") from None


def filler(name: str, /, **subject: Any) -> Any:
    """A value that stands for a missing one. Unlike a choice, it may be NaN or infinite."""
    ((key, given),) = subject.items()
    if name in FLOATS and isinstance(given, numbers.Real) and not math.isfinite(given):
        # Always the same NaN object, so that fields with it are equal.
        return math.nan if math.isnan(given) else float(given)
    if name in NUMBERS:
        return number(name, **subject)
    if name.startswith("complex"):
        return real(**subject)
    if name in TEXT and not isinstance(given, str | bytes | dict):
        raise TypeError(f'{key} must be text in a {name} field, such as ""; got {given!r}.')
    return choice(name, given) if name in TEXT else bool(one_of((False, True), **subject))


def ends(size: int | tuple[int, int]) -> tuple[int, int]:
    """The least and the most of a size that is a number or a pair."""
    return size if isinstance(size, tuple) else (size, size)


def is_per_place(key: str, value: Any) -> bool:
    """Whether a key has an entry for each place. That of quantiles or weights is a list."""
    if key in ("quantiles", "weights"):
        value = value[0] if value else None
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def to_json_value(value: Any) -> Any:
    """``value`` with lists for tuples, and bytes as text or else as ``{"hex": ...}``."""
    if isinstance(value, tuple):
        return [to_json_value(item) for item in value]
    if isinstance(value, Mapping):
        return {key: to_json_value(item) for key, item in value.items()}
    if not isinstance(value, bytes):
        return value
    text = value.decode(errors="replace")
    return text if text.isprintable() and text.encode() == value else {"hex": value.hex()}
