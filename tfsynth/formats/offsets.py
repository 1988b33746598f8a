"""The index of formats whose records lie at offsets that can be found."""

import threading
from collections.abc import Callable, Sequence

import numpy as np

from tfsynth import storage
from tfsynth.columns.block import bounds
from tfsynth.formats.buffers import Spans
from tfsynth.formats.errors import BadRecords
from tfsynth.formats.extents import Extent, SeekableFile
from tfsynth.formats.records import File, RawRecords
from tfsynth.storage.gather import Gatherer

# Up to here, looking at every header is quick, and leaves no doubt about the number of records.
_QUICK_SCAN_BYTES = 256 << 20

Runs = list[tuple[Extent, ...]]  # for each run of records, an extent for each of their parts
# If its flag is set, arithmetic or an index file may stand in for reading every header.
Locate = Callable[[SeekableFile, bool], Runs]
# The parts of records, out of entries in a buffer that it may change. It raises ``BadRecords``.
# Its first argument says for each record whether all the headers of its file have been read.
Unpack = Callable[..., tuple[Spans, ...]]


class Offsets:
    """Where each record lies, in at most 8 bytes for each of its parts."""

    def __init__(self, files: Sequence[Runs]) -> None:
        runs = [(file, run) for file, own in enumerate(files) for run in own if run[0].count]
        self.file_firsts = bounds(np.array([sum(run[0].count for run in own) for own in files]))
        self._files = np.array([file for file, _ in runs], np.int64)
        self._firsts = bounds(np.array([run[0].count for _, run in runs], np.int64))
        self._parts = [self._part(extents) for extents in zip(*(run for _, run in runs))]

    def _part(self, extents: Sequence[Extent]) -> tuple[np.ndarray, np.ndarray, bool]:
        """Each run's start, then each run's size if its entries are equal, or else all edges."""
        starts = np.array([extent.start for extent in extents])
        if all(isinstance(extent.sizes, int) for extent in extents):
            return starts, np.array([extent.sizes for extent in extents]), True
        edges = np.zeros(self._firsts[-1] + 1, np.int64)
        for first, extent in zip(self._firsts, extents):
            edges[first + 1 : first + 1 + extent.count] = extent.each_size
        np.cumsum(edges, out=edges)
        return starts - edges[self._firsts[:-1]], edges, False

    def find(self, rows: np.ndarray) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
        """The file of each record, and for each part the entries' starts and lengths."""
        run, places = np.searchsorted(self._firsts, rows, "right") - 1, []
        for starts, table, equal in self._parts:
            if equal:
                sizes = table[run]
                places.append((starts[run] + (rows - self._firsts[run]) * sizes, sizes))
            else:
                edges = table[rows]
                places.append((starts[run] + edges, table[rows + 1] - edges))
        return self._files[run], places

    def runs(self, file: int) -> Runs:
        """What was given for this file."""
        found = []
        for run in np.flatnonzero(self._files == file):
            places = self.find(np.arange(self._firsts[run], self._firsts[run + 1]))[1]
            found.append(tuple(Extent.of(int(starts[0]), sizes) for starts, sizes in places))
        return found


class OffsetIndex:
    """Finds records by their offsets.

    If those were guessed, each header is checked when its record is read. Should one not fit, that
    file is located again in full.
    """

    def __init__(self, files: Sequence[File], whole: bool, locate: Locate, unpack: Unpack) -> None:
        self._files, self._locate, self._unpack = files, locate, unpack
        self._gatherer = Gatherer([file.path for file in files], [f.size for f in files], whole)
        large = sum(file.size for file in files) > _QUICK_SCAN_BYTES
        located = [self._located(file, large or file.records is not None) for file in files]
        self._seen = np.array([not _is_guessed(runs) for runs in located])
        self._offsets, self._lock = Offsets(located), threading.Lock()
        self.counts = np.diff(self._offsets.file_firsts).tolist()

    def take(self, rows: np.ndarray) -> RawRecords:
        seen, offsets = self._seen, self._offsets
        files, places = offsets.find(rows)
        numbers, starts = rows - offsets.file_firsts[files], places[0][0]
        entries = (Spans.consecutive(self._gatherer.read(files, *at), at[1]) for at in places)
        try:
            return RawRecords(self._unpack(seen[files], *entries), numbers, starts, files)
        except BadRecords as bad:
            first = bad.which[0]
            if seen[files[first]]:
                self._files[files[first]].damage.report(bad.problem, numbers[first], starts[first])
                raise
        self._locate_again(files[first])
        return self.take(rows)

    def _located(self, file: File, guess: bool) -> Runs:
        with storage.open_read(file.path) as stream:
            unbuffered = getattr(stream, "raw", stream)
            runs = self._locate(SeekableFile(file.path, file.size, file.damage, unbuffered), guess)
        if _is_guessed(runs) and file.records not in (None, sum(run[0].count for run in runs)):
            return self._located(file, guess=False)
        return runs

    def _locate_again(self, file: int) -> None:
        with self._lock:
            if self._seen[file]:
                return
            old, runs = self._offsets, self._located(self._files[file], guess=False)
            new = Offsets([runs if n == file else old.runs(n) for n in range(len(self._files))])
            if not _keeps_numbers(old, new, file):
                path = self._files[file].damage.path
                raise ValueError(
                    f"The records of {path} do not lie where its index, or their seemingly equal "
                    "lengths, said. The file itself is sound. Remove a stale index, or make a copy "
                    f"with a new one: tfsynth convert {path} copy.tfrecord --index"
                )
            self._offsets = new
            self._seen = self._seen | (np.arange(len(self._files)) == file)


def _is_guessed(runs: Runs) -> bool:
    return any(extent.guessed for run in runs for extent in run)


def _keeps_numbers(old: Offsets, new: Offsets, file: int) -> bool:
    """Whether every record that could be read by the old offsets has the same number now."""
    if not np.array_equal(old.file_firsts, new.file_firsts):
        return False
    rows = np.arange(*old.file_firsts[file : file + 2])
    before, after = (offsets.find(rows)[1][0][0] for offsets in (old, new))
    return np.array_equal(*np.intersect1d(before, after, return_indices=True)[1:])
