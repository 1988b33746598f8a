"""Any records of a set of files, by their numbers."""

import itertools
import threading
from collections.abc import Sequence

import numpy as np

from tfsynth import storage
from tfsynth.columns.block import bounds
from tfsynth.files.reader import scan
from tfsynth.files.reader.file_reader import FileReader
from tfsynth.formats.base import Format, RawRecords
from tfsynth.formats.buffers import Spans
from tfsynth.formats.errors import BadRecords, Damage
from tfsynth.formats.extents import Extent, SeekableFile
from tfsynth.storage.gather import Gatherer, read_at

# Up to here, looking at every header is quick, and leaves no doubt about the number of records.
_QUICK_SCAN_BYTES = 256 << 20

Runs = list[tuple[Extent, ...]]


class NotSeekableError(ValueError):
    """The files can only be read from start to end."""


class Offsets:
    """Where each record lies, in at most 8 bytes for each of its parts."""

    def __init__(self, files: Sequence[Runs]) -> None:
        runs = [(file, run) for file, own in enumerate(files) for run in own if run[0].count]
        self.file_firsts = bounds(np.array([sum(run[0].count for run in own) for own in files]))
        self._files = np.array([file for file, _ in runs], np.int64)
        self._firsts = bounds(np.array([run[0].count for _, run in runs], np.int64))
        # In a set of several formats, some records have fewer parts; the rest are empty.
        parts = max((len(run) for _, run in runs), default=0)
        self._parts = [
            self._part([run[n] if run[n:] else Extent(0, run[0].count, 0) for _, run in runs])
            for n in range(parts)
        ]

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

    @property
    def equally_long(self) -> bool:
        return all(equal and np.ptp(sizes) == 0 for _, sizes, equal in self._parts)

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


class RandomAccess:
    """Reads records by their numbers in the set. ``FileReader.decoding`` completes their formats.

    Arithmetic or an index may give the offsets without a look at every header. Each header is then
    checked when its record is read, and if one does not fit, that file is located again in full.
    """

    def __init__(self, files: FileReader, partly: bool = False, only_checked: bool = False) -> None:
        """``partly`` says that only a share of the records will be read.

        ``only_checked`` takes a format whose records have no checksums as one that cannot seek.
        """
        self._files, self._partly, self._only_checked = files, partly, only_checked
        self.paths = files.paths
        self.absolute_paths = [storage.absolute(files.placed(s).path) for s in files.shards]
        self._gatherer = Gatherer(self.absolute_paths)
        self.bytes = sum(self._gatherer.sizes)
        guess = partly or self.bytes > _QUICK_SCAN_BYTES
        located = [self._locate(n, guess or bool(s.info)) for n, s in enumerate(files.shards)]
        self._formats = [format for format, _ in located]
        self._alike = all(self._formats[0].decodes_like(other) for other in self._formats)
        self._guessed = {n for n, (_, runs) in enumerate(located) if _is_guessed(runs)}
        self.offsets = Offsets([runs for _, runs in located])
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return int(self.offsets.file_firsts[-1])

    def together(self, rows: np.ndarray) -> tuple[Format, RawRecords, np.ndarray]:
        """These records at once, and the file of each. Raises ``BadRecords`` for any trouble."""
        if not self._alike:
            raise BadRecords(np.arange(len(rows)), "is in a file of another kind.")
        files, records = self._unpacked(self._formats[0], rows)
        return self._formats[0], records, files

    def by_file(self, rows: np.ndarray) -> list[tuple[Format, RawRecords, Damage]]:
        """Ascending records, file by file, which is slower but says where a fault is."""
        edges = np.searchsorted(rows, self.offsets.file_firsts).tolist()
        return [
            self._of_file(file, rows[start:stop])
            for file, (start, stop) in enumerate(itertools.pairwise(edges))
            if start < stop
        ]

    def _of_file(self, file: int, rows: np.ndarray) -> tuple[Format, RawRecords, Damage]:
        damage = self._files.damage(self._files.placed(self._files.shards[file]).path)
        try:
            return self._formats[file], self._unpacked(self._formats[file], rows)[1], damage
        except BadRecords:
            self._locate_again(file)
        try:
            return self._formats[file], self._unpacked(self._formats[file], rows)[1], damage
        except BadRecords as bad:
            row = rows[bad.which[:1]]
            offset = self.offsets.find(row)[1][0][0][0]
            damage.report(bad.problem, row[0] - self.offsets.file_firsts[file], offset)
            raise

    def _unpacked(self, format: Format, rows: np.ndarray) -> tuple[np.ndarray, RawRecords]:
        offsets, read = self.offsets, self._gatherer.read
        files, places = offsets.find(rows)
        entries = (
            Spans.consecutive(read(files, starts, lengths, not self._partly), lengths)
            for starts, lengths in places
            if lengths.any()
        )
        numbers = rows - offsets.file_firsts[files]
        return files, RawRecords(format.unpack(*entries), numbers, places[0][0])

    def _locate(self, file: int, guess: bool) -> tuple[Format, Runs]:
        files = self._files
        shard = files.placed(files.shards[file])
        with scan.opened(shard, files.dialect) as (format, stream):
            format = format.opened(stream, shard.path)
            if not format.seekable or (self._only_checked and not format.checks_records):
                raise NotSeekableError(
                    f"{shard.path} can only be read from start to end, since it is compressed or "
                    "its format has no random access. Use read(), or make a plain copy first: "
                    f"tfsynth convert {shard.path} plain.tfrecord"
                )
            with storage.open_read(shard.path) as raw:

                def read_header(position: int, count: int) -> bytes:
                    out = memoryview(bytearray(count))
                    return bytes(out[: read_at(raw, position, out)])

                def read_index() -> bytes | None:
                    folder, name = storage.split(shard.path)
                    return storage.read_bytes(storage.join(folder, format.index_name(name)))

                seekable = SeekableFile(stream, self._gatherer.sizes[file], read_header, read_index)
                format, runs = format.locate(seekable, files.damage(shard.path), guess)
        if shard.records not in (None, sum(run[0].count for run in runs)):
            if _is_guessed(runs):
                return self._locate(file, guess=False)
            for _ in files.runs([shard]):  # This raises, and names the record.
                pass
        return format, runs

    def _locate_again(self, file: int) -> None:
        with self._lock:
            if file not in self._guessed:
                return
            old, (format, runs) = self.offsets, self._locate(file, guess=False)
            each = (runs if n == file else old.runs(n) for n in range(len(self.paths)))
            new = Offsets(list(each))
            if not _keeps_numbers(old, new, file):
                raise ValueError(
                    f"The records of {self.paths[file]} do not lie where its index, or their "
                    "seemingly equal lengths, said. The file itself is sound. Remove a stale "
                    f"index, or make a copy with a new one: tfsynth convert {self.paths[file]} "
                    "copy.tfrecord --index"
                )
            self.offsets, self._formats[file] = new, format
            self._alike = all(format.decodes_like(other) for other in self._formats)
            self._guessed.remove(file)


def _is_guessed(runs: Runs) -> bool:
    return any(extent.guessed for run in runs for extent in run)


def _keeps_numbers(old: Offsets, new: Offsets, file: int) -> bool:
    """Whether every record that could be read by the old offsets has the same number now."""
    if not np.array_equal(old.file_firsts, new.file_firsts):
        return False
    rows = np.arange(*old.file_firsts[file : file + 2])
    before, after = (offsets.find(rows)[1][0][0] for offsets in (old, new))
    return np.array_equal(*np.intersect1d(before, after, return_indices=True)[1:])
