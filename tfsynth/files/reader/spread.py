"""Some records from all over a set of files, which may well be sorted."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tfsynth.files.reader.file_reader import FileReader
from tfsynth.files.reader.indexed import IndexedFiles
from tfsynth.formats.buffers import Spans
from tfsynth.formats.records import NotSeekableError, RawRecords

# Of files that cannot seek, only so much is read.
_MOST_FILES, _MOST_BYTES, _BYTES_FOR_A_RECORD = 256, 512 << 20, 512 << 10


def spread(count: int, wanted: int) -> np.ndarray:
    """Rising rows: the first, the last, and one at random from each equal stretch between."""
    if wanted >= count:
        return np.arange(count)
    edges = np.array([count * part // wanted for part in range(wanted + 1)])
    rows = np.random.RandomState(0).randint(edges[:-1], edges[1:], dtype=np.int64)
    rows[0], rows[-1] = 0, count - 1
    return rows


def spread_runs(files: FileReader, wanted: int) -> tuple[list[RawRecords], int | None]:
    """Up to ``wanted`` records, and the number of them all if it is known.

    No file's checksum is verified.
    """
    if not files.skip:
        with contextlib.suppress(NotSeekableError):
            indexed = IndexedFiles(files, whole=False)
            rows = spread(len(indexed), wanted)
            return indexed.runs(rows, files)[0] if len(rows) else [], len(indexed)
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
    if shards[0].size() * len(shards) > left:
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
