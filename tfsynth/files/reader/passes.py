"""A pass over files from start to end, and the part of it that one reader gets."""

import collections
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tfsynth.columns.block import Block, block_length, cut_block, join_blocks, take_block
from tfsynth.errors import warn
from tfsynth.files.reader.decoder import Decoder
from tfsynth.files.reader.shuffle import shuffled
from tfsynth.sources.batching import Batching


@dataclass(frozen=True)
class Passes:
    """``batching.size`` is not used, since a pass learns the number of records as it goes."""

    decoder: Decoder
    batching: Batching
    seed: int | None  # None for the order of the files
    buffer: int

    def blocks(self, epoch: int) -> Iterator[tuple[Block, bool]]:
        """Finished blocks, each with whether it is the last batch of a shuffled epoch."""
        share = _Share(self.batching)
        blocks = self._own_blocks(share, epoch)
        if self.seed is not None or self.batching.drop_remainder:
            blocks = share.whole_batches(blocks)
        for block in blocks:
            if share.last is block:
                yield join_blocks([self.decoder.nothing(), *self.decoder.finished(block)]), True
            else:
                yield from ((part, False) for part in self.decoder.finished(block))
        if self.decoder.files.records is None or self.decoder.files.skip:
            warn_if_no_batch(share.so_far)

    def _own_blocks(self, share: "_Share", epoch: int) -> Iterator[Block]:
        decoder, runs = self.decoder, self.decoder.files.runs()
        if self.seed is not None:
            blocks = shuffled(decoder, self.buffer, self.seed, epoch)
        elif decoder.files.skip:  # What does not decode is left out, and shifts the batches.
            blocks = decoder.blocks(runs)
        else:
            return decoder.blocks((f, run[share.among(len(run))], d) for f, run, d in runs)
        own = ((block, share.among(block_length(block))) for block in blocks)
        return (block if isinstance(at, slice) else take_block(block, at) for block, at in own)


class _Share:
    """Picks a reader's batches out of records that pass by."""

    def __init__(self, batching: Batching) -> None:
        self.so_far = dataclasses.replace(batching, size=0)
        self.last: Block | None = None

    def among(self, count: int) -> np.ndarray | slice:
        """Which of the next ``count`` records are this reader's."""
        first = self.so_far.records
        self.so_far = dataclasses.replace(self.so_far, size=first + count)
        if self.so_far.shards == 1:
            return slice(None)
        return np.flatnonzero(self.so_far.owns(np.arange(first, first + count)))

    def whole_batches(self, blocks: Iterator[Block]) -> Iterator[Block]:
        """The records without a dropped remainder, with the last batch in a block of its own."""
        held: collections.deque[Block] = collections.deque()
        given, length = 0, self.so_far.batch_size

        def release(batches: int) -> Iterator[Block]:
            nonlocal given
            while held and (room := batches * length - given) > 0:
                block = held.popleft()
                if block_length(block) > room:
                    held.appendleft(cut_block(block, room, block_length(block)))
                    block = cut_block(block, 0, room)
                given += block_length(block)
                yield block

        for block in blocks:
            held.append(block)
            yield from release(self.so_far.count - 1)
        yield from release(self.so_far.count - 1)
        if rest := list(release(self.so_far.count)):
            self.last = join_blocks(rest)
            yield self.last


def warn_if_no_batch(batching: Batching) -> None:
    """Say so if there are records, but this reader gets none of them."""
    if batching.size and not batching.count:
        shard = (batching.shard, batching.shards)
        who = f"shard={shard}" if batching.shards > 1 else "drop_remainder=True"
        warn(
            f"The files hold {batching.size:,} records, which leaves no batch for {who} at "
            f"batch_size={batching.batch_size:,}. Use a smaller batch_size, or fewer workers."
        )
