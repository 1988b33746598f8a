"""A shuffle within a bounded buffer, for files that can only be read from start to end."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from tfsynth.columns.block import Block, block_bytes, block_length, join_blocks, take_block
from tfsynth.files.reader.file_reader import FileReader
from tfsynth.files.reader.scan import Shard
from tfsynth.formats.compression import PIECE_BYTES

_FEWEST_FILES, _MOST_FILES = 8, 192  # A process may often have only 1,024 open.
_LEAST_PIECE_BYTES = 64 << 10
_OPEN_FILE_BYTES = 100 << 10  # what a decompressor keeps
_TURNS, _LONGEST_WAIT = 8, 56
# Out of 2**31 draws, how many wait for longer than each number of turns.
_WAITING = [2**31 * (_TURNS - 1) ** n // _TURNS**n for n in range(_LONGEST_WAIT - 1, 0, -1)]


def shuffled(
    files: FileReader,
    blocks_of: Callable[[Shard], Iterator[Block]],
    buffer: int,
    seed: int,
    epoch: int,
) -> Iterator[Block]:
    """All the records, in an order that depends only on the files and on these arguments."""
    random = epoch_random(seed, epoch)
    at_once, piece_bytes = _files_at_once(files, buffer)
    readers = (
        blocks_of(dataclasses.replace(files.shards[n], piece_bytes=piece_bytes))
        for n in random.permutation(len(files.shards))
    )
    capacity = max(buffer - at_once * (piece_bytes + _OPEN_FILE_BYTES), buffer // 2)
    return _delayed(_in_turn(readers, at_once), capacity, random)


def epoch_random(seed: int, epoch: int) -> np.random.RandomState:
    """NumPy promises that this generator's numbers never change."""
    return np.random.RandomState([*divmod(seed, 1 << 32), *divmod(epoch, 1 << 32)])


def _files_at_once(files: FileReader, buffer: int) -> tuple[int, int]:
    """How many files fit in half the buffer, and how much of each to read at a time."""
    least = _LEAST_PIECE_BYTES
    if records := next(files.runs(quiet=True), None):
        least = max(least, sum(int(part.lengths.max()) for part in records.parts))
        if not files.format.streams:  # Such a file is read in whole pages.
            least = min(files.shards[0].size(), 2 * PIECE_BYTES)
    fitting = buffer // 2 // (least + _OPEN_FILE_BYTES)
    at_once = min(max(fitting, _FEWEST_FILES), _MOST_FILES, len(files.shards))
    return at_once, min(max(buffer // 8 // at_once, _LEAST_PIECE_BYTES), PIECE_BYTES)


def _in_turn(readers: Iterator[Iterator[Block]], at_once: int) -> Iterator[Block]:
    active = collections.deque(itertools.islice(readers, at_once))
    while active:
        reader = active.popleft()
        if block := next(reader, None):
            active.append(reader)
            yield block
        else:
            active += itertools.islice(readers, 1)


def _delayed(
    blocks: Iterator[Block], capacity: int, random: np.random.RandomState
) -> Iterator[Block]:
    """Each record waits for a random number of turns; a turn ends when the buffer is full.

    At each turn, one waiting record in eight leaves. This mixes as well as ``Dataset.shuffle``
    does, but moves the records in big groups.
    """
    turns: collections.deque[list[Block]] = collections.deque([] for _ in range(_LONGEST_WAIT))
    held = 0

    def next_turn() -> Iterator[Block]:
        nonlocal held
        turns.append([])
        if parts := turns.popleft():
            held -= sum(map(block_bytes, parts))
            block = join_blocks(parts)
            yield take_block(block, random.permutation(block_length(block)))

    for block in _joined(blocks, capacity // _TURNS):
        draws = random.randint(2**31, size=block_length(block), dtype=np.int64)
        waits = len(_WAITING) - np.searchsorted(_WAITING, draws, "right")
        for wait in np.unique(waits):
            turns[wait].append(take_block(block, np.flatnonzero(waits == wait)))
            held += block_bytes(turns[wait][-1])
        while held > capacity:
            yield from next_turn()
    for _ in range(_LONGEST_WAIT):
        yield from next_turn()


def _joined(blocks: Iterator[Block], least_bytes: int) -> Iterator[Block]:
    for first in blocks:
        group, size = [first], block_bytes(first)
        while size < least_bytes and (block := next(blocks, None)):
            group.append(block)
            size += block_bytes(block)
        yield join_blocks(group)
