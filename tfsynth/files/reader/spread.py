"""Some records from all over a set of files, which may well be sorted."""

import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tfsynth.columns.block import Block, join_blocks
from tfsynth.files.fileset import warn_of_conflicts
from tfsynth.files.reader.file_reader import FileReader
from tfsynth.files.reader.indexed import IndexedFiles
from tfsynth.formats.buffers import Spans
from tfsynth.formats.records import NotSeekableError, RawRecords

# Of files that are read from their starts, only so much is read.
_MOST_FILES, _MOST_BYTES, _BYTES_FOR_A_RECORD = 256, 512 << 20, 512 << 10


def spread(count: int, wanted: int) -> np.ndarray:
    """Rising rows: the first, the last, and one at random from each equal stretch between."""
    if wanted >= count:
        return np.arange(count)
    edges = np.array([count * part // wanted for part in range(wanted + 1)])
    rows = np.random.RandomState(0).randint(edges[:-1], edges[1:], dtype=np.int64)
    rows[0], rows[-1] = 0, count - 1
    return rows


class Spread:
    """Takes samples of a set. No file's checksum is verified."""

    def __init__(self, files: FileReader) -> None:
        self._files = files

    def runs(self, wanted: int) -> tuple[list[RawRecords], int | None]:
        """Up to ``wanted`` records, and the number of them all if it is known."""
        if (indexed := self._indexed) is None:
            return _drawn(self._files, wanted)
        rows = spread(len(indexed), wanted)
        return indexed.runs(rows, self._files)[0] if len(rows) else [], len(indexed)

    def block(self, wanted: int) -> tuple[FileReader, Block]:
        """The same as one block, and a reader with the fields that those records show."""
        runs, total = self.runs(wanted)
        files = self._files.surveyed_from(runs)
        files.records = total
        warn_of_conflicts(files.conflicts)
        return files, join_blocks(list(files.blocks(runs))) if runs else files.first(0)

    @functools.cached_property
    def _indexed(self) -> IndexedFiles | None:
        files = self._files
        # At a URL each record would be a request. And to find the offsets in very many files
        # takes long, while their starts show enough.
        is_far = not all(shard.is_local for shard in files.shards)
        if files.skip or is_far or (len(files.shards) > _MOST_FILES and _size(files) > _MOST_BYTES):
            return None
        try:
            return IndexedFiles(files, whole=False)
        except NotSeekableError:
            return None


def _size(files: FileReader) -> int:
    """About how many bytes the files have. Asking each may take a request."""
    return files.shards[0].size() * len(files.shards)


def _drawn(files: FileReader, wanted: int) -> tuple[list[RawRecords], int | None]:
    # Each record draws a number, and the lowest are kept.
    random, highest, held = np.random.RandomState(0), 1.0, list[tuple[np.ndarray, RawRecords]]()
    for run in _leading_runs(files, wanted):
        draws = random.random_sample(len(run))
        held.append((draws[draws <= highest], _copied(run[draws <= highest])))
        if len(draws := np.concatenate([own for own, _ in held])) > wanted:
            highest = np.partition(draws, wanted - 1)[wanted - 1]
            held = [(own[own <= highest], each[own <= highest]) for own, each in held if len(own)]
    runs = [run for _, run in held if len(run)]
    count = sum(map(len, runs))
    return runs, count if count < wanted else files.records


def _leading_runs(files: FileReader, wanted: int) -> Iterator[RawRecords]:
    """All the records, or of a large set the first ones of files from all over it."""
    left = min(_MOST_BYTES, wanted * _BYTES_FOR_A_RECORD)
    shards = files.shards
    if _size(files) > left:
        shards = [shards[number] for number in spread(len(shards), min(wanted, _MOST_FILES))]
    for done, shard in enumerate(shards):
        stop, short = left - left // (len(shards) - done), -(-wanted // len(shards))
        for run in files.runs([shard], quiet=True):
            yield run
            left, short = left - run.nbytes, short - len(run)
            if left <= stop and short <= 0:
                break


def _copied(run: RawRecords) -> RawRecords:
    """The same records, without the far larger buffer that they were found in."""
    parts = tuple(Spans.consecutive(part.joined(), part.lengths) for part in run.parts)
    return replace(run, parts=parts)
