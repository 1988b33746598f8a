"""Which records a pass of ``read`` gives, and in what order."""

import itertools
from collections.abc import Iterator

import numpy as np

from tfsynth.files.reader.file_reader import FileReader
from tfsynth.formats.columns import Block, block_bytes, block_length, join_blocks

_SHUFFLE_BYTES = 64 << 20
_FILES_AT_ONCE = 8


class Passes:
    def __init__(
        self, files: FileReader, batch_size: int, shard: tuple[int, int] | None, seed: int | None
    ) -> None:
        """``seed`` is None for file order."""
        self.files, self.batch_size, self.shard, self.seed = files, batch_size, shard, seed
        self.epoch = 0

    def blocks(self, epoch: int) -> Iterator[Block]:
        if self.seed is None:
            return self._in_order()
        return self._shuffled(epoch)

    def _in_order(self) -> Iterator[Block]:
        files = self.files
        if self.shard and files.skip:
            # What is skipped shifts the batches, so all must be decoded to know whose each is.
            position = 0
            for block in files.blocks():
                own = np.flatnonzero(self._own(position, block_length(block)))
                position += block_length(block)
                yield {name: column.take(own) for name, column in block.items()}
        else:
            runs = self._own_runs() if self.shard else files.runs()
            yield from (block for _, block in files.decoded(runs, files.block))

    def _own(self, first: int, count: int) -> np.ndarray:
        index, shards = self.shard or (0, 1)
        return np.arange(first, first + count) // self.batch_size % shards == index

    def _own_runs(self) -> Iterator:
        position = 0
        for format, records, damage in self.files.runs():
            yield format, records[self._own(position, len(records))], damage
            position += len(records)

    def _mixed(self, random: np.random.RandomState) -> Iterator[Block]:
        """Blocks from several files in turn, the files in a random order."""
        files = self.files
        waiting = (files.shards[number] for number in random.permutation(len(files.shards)))
        readers = (files.decoded(files.runs([shard]), files.block) for shard in waiting)
        active = list(itertools.islice(readers, _FILES_AT_ONCE))
        while active:
            reader = active.pop(0)
            if found := next(reader, None):
                active.append(reader)
                yield found[1]
            else:
                active += itertools.islice(readers, 1)

    def _shuffled(self, epoch: int) -> Iterator[Block]:
        # NumPy promises that this generator's numbers never change.
        random = np.random.RandomState([*divmod(self.seed or 0, 1 << 32), epoch])
        pool: list[Block] = []
        size = 0
        for block in self._in_order() if self.shard else self._mixed(random):
            pool.append(block)
            size += block_bytes(block)
            if size >= _SHUFFLE_BYTES:
                *ready, kept = _dealt(pool, random, 2)
                pool, size = [kept], block_bytes(kept)
                yield from ready
        # Before the last block, since a consumer that knows the length never asks for more.
        last = _dealt(pool, random, 1) if pool else []
        self.epoch = max(self.epoch, epoch + 1)
        yield from last


def _dealt(pool: list[Block], random: np.random.RandomState, hands: int) -> list[Block]:
    block = join_blocks(pool)
    pool.clear()
    parts = np.array_split(random.permutation(block_length(block)), hands)
    return [{name: column.take(part) for name, column in block.items()} for part in parts]
