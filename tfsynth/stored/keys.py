"""The values of a field as keys, which are equal whatever type holds them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfsynth.columns.block import Column

_SEPARATOR = b"\x1f"


@dataclass(frozen=True)
class Keys:
    """The different values of a field, and which of them each row has."""

    codes: np.ndarray
    values: Sequence[Any] | np.ndarray

    @classmethod
    def of(cls, column: Column) -> "Keys":
        """A list, such as a one-hot vector, is one value. So is a null."""
        if column.splits:
            return cls._of_lists(column)
        values = column.values.reshape(len(column), -1)
        if values.dtype == object:
            return cls._of_objects(list(map(_SEPARATOR.join, values.tolist())))
        if values.dtype.kind == "V":  # bfloat16
            values = values.astype(np.float32)
        if values.shape[1] == 1:
            distinct, codes = np.unique(values[:, 0], return_inverse=True)
        else:
            distinct, codes = np.unique(values, axis=0, return_inverse=True)
        return cls(codes.ravel(), distinct)

    @classmethod
    def _of_lists(cls, column: Column) -> "Keys":
        counts, values = column.counts(), column.values
        if counts.max() > 1 or column.indices is not None or not len(values):
            lists = np.split(values, np.cumsum(counts)[:-1])
            if column.indices is not None:
                places = np.split(column.indices, np.cumsum(counts)[:-1])
                lists = [np.append(own, at) for own, at in zip(lists, places)]
            return cls._of_objects(list(map(_text, lists)))
        present = cls.of(Column(values))  # of a field with nulls
        codes = np.full(len(counts), len(present.values))
        codes[counts > 0] = present.codes
        return cls(codes, [*present.values, *([] if counts.all() else [b""])])

    @classmethod
    def _of_objects(cls, texts: list[bytes]) -> "Keys":
        numbers = {text: number for number, text in enumerate(sorted(set(texts)))}
        return cls(np.fromiter(map(numbers.get, texts), np.int64, len(texts)), list(numbers))

    def hashes(self, seed: int) -> np.ndarray:
        """A random word for each value, which depends on nothing but that value and the seed."""
        salt = seed.to_bytes(8, "little")
        digests = (hashlib.blake2b(_text(v), digest_size=8, salt=salt) for v in self.values)
        return np.frombuffer(b"".join(digest.digest() for digest in digests), "<u8")

    def fraction(self) -> float | None:
        """A value that is no whole number, which shows that these are no classes."""
        floats = (value for value in self.values if isinstance(value, np.floating))
        return next((float(value) for value in floats if value % 1 > 0), None)


def _text(value: Any) -> bytes:
    """The same for 7, 7.0 and "7", since one empty cell can change the type of a column."""
    if isinstance(value, bytes):
        return value
    if isinstance(value, np.ndarray):
        return _SEPARATOR.join(map(_text, value.ravel()))
    if value != value:
        return b""
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, "auto")).encode()
    if isinstance(value, np.timedelta64):
        return _text(value / np.timedelta64(1, "s"))
    if isinstance(value, np.integer | np.bool_) or (
        isinstance(value, np.floating) and value.is_integer()
    ):
        return b"%d" % int(value)
    return str(value).encode()
