"""The exceptions that tfsynth adds to Python's own, and its warnings."""

import inspect
import warnings
from typing import Any


def warn(message: str) -> None:
    """Give a UserWarning that points at the line of the user's code that called tfsynth."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("tfsynth."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)


class CorruptRecordError(ValueError):
    """A record file is damaged, incomplete, or not what its manifest describes.

    The arguments are also its attributes.

    Args:
        problem: What is wrong, as the end of a sentence.
        path: The file.
        record: The record's number in that file, from 0, or None if no single record is at fault.
        offset: That record's byte position in the uncompressed file, or None.

    >>> print(CorruptRecordError("is cut short.", path="a.tfrecord", record=4113, offset=52))
    a.tfrecord: record 4,113 at byte 52 is cut short.
    """

    def __init__(
        self, problem: str, path: str, record: int | None = None, offset: int | None = None
    ) -> None:
        where = "" if record is None else f"record {record:,} "
        where += "" if record is None or offset is None else f"at byte {offset:,} "
        super().__init__(f"{path}: {where}{problem}")
        self.problem, self.path, self.record, self.offset = problem, path, record, offset

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.problem, self.path, self.record, self.offset)
