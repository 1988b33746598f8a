"""What happens when a reader meets bad bytes."""

import warnings

import numpy as np

from tfsynth.errors import CorruptRecordError

_FAULTS_SHOWN = 3


class BadRecords(Exception):
    """Some records of a block cannot be decoded. ``which`` are their positions, ascending."""

    def __init__(self, which: np.ndarray, problem: str) -> None:
        super().__init__(problem)
        self.which, self.problem = which, problem


class TooManyRecords(Exception):
    """A block would decode to too much memory; its halves may not."""


def refuse(records: np.ndarray | None, bad: np.ndarray, problem: str) -> None:
    """Raise ``BadRecords`` if any item is ``bad``; ``records`` says whose each item is."""
    if bad.any():
        raise BadRecords(
            np.flatnonzero(bad) if records is None else np.unique(records[bad]), problem
        )


class Damage:
    """Raises the faults of one file, or collects them for one warning."""

    def __init__(self, path: str, skip: bool = False) -> None:
        self.path, self.skip = path, skip
        self.count = 0
        self._first: list[str] = []

    def report(self, problem: str, record: int | None = None, offset: int | None = None) -> None:
        """Returns only if the reader should carry on after the fault."""
        where = (None, None) if record is None else (int(record), int(offset or 0))
        if not self.skip:
            if record:
                problem += ' Pass on_error="skip" to read the records that are intact.'
            raise CorruptRecordError(problem, self.path, *where)
        self.count += 1
        if self.count <= _FAULTS_SHOWN:
            self._first.append(str(CorruptRecordError(problem, self.path, *where)))

    def warn(self) -> None:
        """Say what was skipped, if anything was."""
        if self.count:
            heading = f"Skipped {self.count:,} damaged {'part' if self.count == 1 else 'parts'}:"
            more = ["..."] * (self.count > _FAULTS_SHOWN)
            warnings.warn("\n".join([heading, *self._first, *more]), stacklevel=2)


def cut_short(declared: int, present: int) -> str:
    return f"is cut short ({declared:,} bytes declared, {max(present, 0):,} present)."
