"""The batches that one reader gets of a pass over files: by an index, or from one stream."""

import collections
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from tfsynth.columns.block import Block, block_length, cut_block, take_block
from tfsynth.files.reader.decoder import Decoder
from tfsynth.files.reader.scan import Shard
from tfsynth.files.reader.shuffle import shuffled
from tfsynth.files.reader.store import RecordStore
from tfsynth.formats.records import RawRecords
from tfsynth.random import records_key
from tfsynth.sources.batching import Batching
from tfsynth.stored import permutation
from tfsynth.threads import prefetch

_TAKING_THREADS = 2


@dataclass(frozen=True)
class Passes:
    """Without a ``store``, a pass learns the number of records as it goes."""

    decoder: Decoder
    store: RecordStore | None
    batching: Batching  # of the first pass
    seed: int | None  # None for the order of the files
    epoch: int
    buffer: int
    verify: bool
    only: list[RawRecords] | None = None  # the records to give, in place of all

    @property
    def has_state(self) -> bool:
        """Whether passes differ."""
        return self.seed is not None or self.batching.skip > 0

    def batches(self, done: int, whole: bool) -> Iterator[tuple[list[Block], int]]:
        """The pass after ``done`` others, as groups of blocks that make whole batches.

        The last batch is a group of its own. With it comes the number of passes that are then done,
        and 0 with the others. If neither that nor ``whole`` batches matter, no block is cut.
        """
        batching = replace(self.batching, skip=0) if done else self.batching
        share, is_empty = _Share(batching if self.store else replace(batching, size=0)), True
        read = self._taken if self.store else self._streamed
        found = read(share, self.epoch + done)
        if whole or self.has_state or batching.drop_remainder:
            groups = _in_batches(found, lambda: share.so_far)
        else:
            groups = (([block], False) for block in found if block_length(block))
        for blocks, is_last in groups:
            is_empty = False
            yield blocks, done + 1 if is_last and self.has_state else 0
        if is_empty:
            check_share(share.so_far)
            yield from self.batches(1, whole) if batching.skip else ()

    def _taken(self, share: "_Share", epoch: int) -> Iterator[Block]:
        store, batching, dataset = self.store, share.so_far, self.decoder.files.split
        assert store
        step = max(1, store.block_records // batching.batch_size)

        def take(first: int) -> Block:
            firsts = batching.first_record(np.arange(first, min(first + step, batching.count)))
            rows = (firsts[:, None] + np.arange(min(batching.batch_size, store.count))).ravel()
            rows = rows[rows < store.count]
            if self.seed is not None:  # the order of `Records`
                key = records_key(self.seed, dataset.name if dataset else "train", epoch)
                rows = permutation.shuffled(key, rows, store.count)
            return store.finished(store.take(rows))

        firsts = range(0, batching.count, step)
        lanes = [prefetch(map(take, firsts[n::_TAKING_THREADS])) for n in range(_TAKING_THREADS)]
        return (next(lane) for _, lane in zip(firsts, itertools.cycle(lanes)))

    def _streamed(self, share: "_Share", epoch: int) -> Iterator[Block]:
        decoder = self.decoder
        if self.seed is None and not decoder.files.skip:
            own = (run[share.among(len(run))] for run in self._runs(decoder.files.shards))
            blocks = decoder.blocks(own)
        else:  # What does not decode is left out, and shifts the batches.
            whole = decoder.blocks(self._runs(decoder.files.shards))
            if self.seed is not None:
                whole = shuffled(decoder.files, self._blocks_of, self.buffer, self.seed, epoch)
            picked = ((block, share.among(block_length(block))) for block in whole)
            blocks = (b if isinstance(at, slice) else take_block(b, at) for b, at in picked)
        return itertools.chain.from_iterable(map(decoder.finished, blocks))

    def _blocks_of(self, shard: Shard) -> Iterator[Block]:
        return self.decoder.blocks(self._runs([shard]))

    def _runs(self, shards: list[Shard]) -> Iterator[RawRecords]:
        def verified() -> Iterator[Shard]:
            for shard in shards:
                self.decoder.files.verify([shard])
                yield shard

        if self.only is not None:
            return iter(self.only)
        return self.decoder.files.runs(verified() if self.verify else shards)


class _Share:
    """Picks a reader's batches out of records that pass by."""

    def __init__(self, batching: Batching) -> None:
        self.so_far = batching

    def among(self, count: int) -> np.ndarray | slice:
        """Which of the next ``count`` records are this reader's."""
        first = self.so_far.records
        self.so_far = batching = replace(self.so_far, size=first + count)
        if batching.shards == 1 and first >= batching.skip:
            return slice(None)
        numbers = np.arange(first, first + count)
        return np.flatnonzero(batching.owns(numbers) & (numbers >= batching.skip))


def _in_batches(
    blocks: Iterator[Block], so_far: Callable[[], Batching]
) -> Iterator[tuple[list[Block], bool]]:
    """Groups of whole batches without a dropped remainder, each with whether it is the last."""
    held: collections.deque[Block] = collections.deque()
    size, taken, given = so_far().batch_size, 0, 0

    def up_to(stop: int) -> list[Block]:
        nonlocal given
        group = []
        while given < stop:
            block = held.popleft()
            if block_length(block) > stop - given:
                held.appendleft(cut_block(block, stop - given, block_length(block)))
                block = cut_block(block, 0, stop - given)
            given += block_length(block)
            group.append(block)
        return group

    def usable() -> int:
        whole = taken - taken % size if so_far().drop_remainder else taken
        return min(whole, so_far().count * size)

    for block in itertools.chain(blocks, [None]):
        if block:
            held.append(block)
            taken += block_length(block)
        if group := up_to((usable() - 1) // size * size):
            yield group, False
    if group := up_to(usable()):
        yield group, True


def check_share(batching: Batching) -> None:
    """Refuse a ``skip`` beyond the records, and a reader that would never get any of them."""
    if batching.skip > batching.records:
        raise ValueError(
            f"skip={batching.skip:,} is more than the {batching.size:,} records of an epoch; "
            "count whole epochs with epoch=."
        )
    if batching.size and not replace(batching, skip=0).count:
        shard = (batching.shard, batching.shards)
        who = f"shard={shard}" if batching.shards > 1 else "drop_remainder=True"
        raise ValueError(
            f"The files hold {batching.size:,} records, which leaves no batch for {who} at "
            f"batch_size={batching.batch_size:,}. Use a smaller batch_size, or fewer workers."
        )
