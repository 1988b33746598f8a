"""What happens when a reader meets damaged bytes, or records that do not fit their schema."""

from collections.abc import Sequence

import numpy as np

from tfsynth.display import counted
from tfsynth.errors import CorruptRecordError, warn

MAX_DENSE_BYTES = 2 << 30  # of what padding, sparse fields or images grow to, in one batch
_FAULTS_SHOWN = 3


class BadRecords(Exception):
    """Some records of a block cannot be decoded. ``which`` are their positions, ascending."""

    def __init__(self, which: np.ndarray, problem: str) -> None:
        super().__init__(problem)
        self.which, self.problem = which, problem


class Mismatch(BadRecords):
    """These records are sound, but do not fit the schema. They are never skipped as damage."""


class Unusable(BadRecords):
    """These records are sound, but cannot be decoded as asked. ``on_error`` may leave them out."""


class MixedTypes(Mismatch):
    """One key holds lists of several ``kinds``. ``which`` lack the most frequent one."""

    def __init__(self, which: np.ndarray, problem: str, kinds: Sequence[str]) -> None:
        super().__init__(which, problem)
        self.kinds = kinds


class TooManyRecords(Exception):
    """A block would decode to too much memory; its halves may not."""


def refuse(
    records: np.ndarray | None, bad: np.ndarray, problem: str, error: type[BadRecords] = BadRecords
) -> None:
    """Raise ``error`` if any item is ``bad``; ``records`` says whose each item is."""
    if bad.any():
        raise error(np.flatnonzero(bad) if records is None else np.unique(records[bad]), problem)


def mismatch(records: np.ndarray | None, bad: np.ndarray, problem: str) -> None:
    """As ``refuse``, for records that are sound."""
    refuse(records, bad, problem, Mismatch)


class Damage:
    """Raises the faults of a file, or collects them for one warning.

    Messages advise only options that the user's call has. So ``skip`` is None if it has no
    ``on_error``, and ``dialect_option`` is its name for the dialect of this file.
    """

    def __init__(
        self, path: str, skip: bool | None = None, dialect_option: str = "dialect"
    ) -> None:
        self.path, self.skip, self.dialect_option = path, skip, dialect_option
        self.count = 0
        self._first: list[str] = []

    def report(self, problem: str, record: int | None = None, offset: int | None = None) -> None:
        """Returns only if the reader should carry on after the fault."""
        self.reject(BadRecords(np.empty(0), problem), self.path, record, offset)

    def reject(self, bad: BadRecords, path: str, record: int | None, offset: int | None) -> None:
        """The same for a record of any file. Only damage raises a ``CorruptRecordError``."""
        record = None if record is None else int(record)
        offset = None if offset is None or offset < 0 else int(offset)
        problem, is_skipped = bad.problem, not isinstance(bad, Mismatch)
        if record and is_skipped and self.skip is False:
            problem += ' Pass on_error="skip" to read the other records.'
        error: ValueError = CorruptRecordError(problem, path, record, offset)
        if isinstance(bad, Mismatch | Unusable):
            where, error = vars(error), ValueError(str(error))
            vars(error).update(where)
        if not (self.skip and is_skipped):
            raise error from None
        self.count += 1
        if self.count <= _FAULTS_SHOWN:
            self._first.append(str(error))

    def warn(self) -> None:
        """Say what was skipped, if anything was."""
        if self.count:
            heading = f"Skipped {counted(self.count, 'damaged or unusable part')}:"
            more = ["..."] if self.count > _FAULTS_SHOWN else []
            warn("\n".join([heading, *self._first, *more]))


def cut_short(declared: int, present: int) -> str:
    return f"is cut short ({declared:,} bytes declared, {max(present, 0):,} present)."
