"""Data on its way to a sink, as blocks of columns."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tfsynth.columns.block import Block, block_bytes, block_length, cut_block, join_blocks
from tfsynth.formats.base import Preview
from tfsynth.formats.layout import Layout
from tfsynth.storage.spool import Spool
from tfsynth.threads import prefetch

BLOCK_BYTES = 4 << 20
_PREVIEW_BYTES = 32 << 20
_MOST_BLOCK_RECORDS = 1 << 15


def block_records(record_bytes: float) -> int:
    """How many records to encode at once: enough to hide NumPy's overhead, yet in cache."""
    # A power of two, like a source's blocks, so that none of those is computed for a part of it.
    fitting = max(BLOCK_BYTES / max(record_bytes, 1), 1)
    return min(1 << round(math.log2(fitting)), _MOST_BLOCK_RECORDS)


class Blocks:
    """The records that a sink writes, which it reads a block at a time."""

    layout: Layout
    records: int | None  # None if that is not known, or the data is endless
    endless = False
    repeatable = True  # whether they may be read in any order, again, and by several threads
    source: Any = None  # the Source that it comes from
    inputs: tuple[Any, ...] = ()  # what tells versions of the files that the source reads apart
    payload: str | None = None  # if set, its one field holds finished payloads of this kind
    contents: Layout | None = None  # what those payloads hold, if that is known
    declared = False  # whether its fields are already those of the sink's schema=
    incidental_floats = False  # whether its float64 fields are Python floats or a table's columns

    def read(self, start: int, stop: int | None) -> Iterator[Block]:
        """Non-empty blocks of the records from ``start`` up to ``stop``, or to the end."""
        raise NotImplementedError

    def preview(self, varies: bool) -> Preview:
        """The first records: one block or, if their size ``varies``, up to 32 MiB."""
        raise NotImplementedError

    def count(self, folder: str | None) -> int:
        """The number of records, to within a batch. A stream may be spooled into ``folder``."""
        assert self.records is not None
        return self.records

    def seen_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shapes that only became known while the data passed."""
        return {}

    def replaced(self, layout: Layout, blocks: Iterable[Block]) -> "StreamBlocks":
        """As many records, which are made from these, with all else that is known of them."""
        other = StreamBlocks(layout, blocks)
        for name in ("records", "endless", "payload", "contents", "declared", "incidental_floats"):
            setattr(other, name, getattr(self, name))
        return other

    def _look_ahead(self, blocks: Iterator[Block], varies: bool) -> Preview:
        found, size = [], 0
        for block in blocks:
            found.append(block)
            size += block_bytes(block)
            if size >= _PREVIEW_BYTES or not varies:
                return Preview(found, sum(map(block_length, found)) == self.records)
        return Preview(found, True)


class IndexedBlocks(Blocks):
    """Records that ``fetch(start, stop)`` gives as often as asked."""

    def __init__(
        self, layout: Layout, records: int | None, fetch: Callable[[int, int], Block], step: int
    ) -> None:
        self.layout, self.records, self.endless = layout, records, records is None
        self._fetch, self._step = fetch, step
        self._preview: Preview | None = None

    def read(self, start: int, stop: int | None) -> Iterator[Block]:
        stop = self.records if stop is None else stop
        firsts = (
            itertools.count(start, self._step) if stop is None else range(start, stop, self._step)
        )

        def fetch(first: int) -> Block:
            last = first + self._step
            return self._fetch(first, last if stop is None else min(last, stop))

        # A look at the first block alone should not start work on the next ones.
        blocks = map(fetch, firsts)
        for block in itertools.chain(itertools.islice(blocks, 1), prefetch(blocks)):
            yield from regrouped([block])

    def preview(self, varies: bool) -> Preview:
        self._preview = self._preview or self._look_ahead(self.read(0, None), varies)
        return self._preview


class StreamBlocks(Blocks):
    """Records that pass once. ``estimate`` is used where the exact number would cost a pass."""

    repeatable = False

    def __init__(
        self,
        layout: Layout,
        blocks: Iterable[Block],
        estimate: Callable[[], int | None] = lambda: None,
    ) -> None:
        self.layout, self.records, self._estimate = layout, None, estimate
        self._rest = regrouped(blocks)
        self._front: deque[Block] = deque()  # taken from the rest, but not given out yet
        self._preview: Preview | None = None
        #: Dense fields that were declared to vary, and the shape that their records have shared.
        self.shapes: dict[str, tuple[int, ...] | None] = {}

    def read(self, start: int, stop: int | None) -> Iterator[Block]:
        self._preview = None
        while start != stop and (block := next(self._remaining(), None)):
            if stop is not None and block_length(block) > stop - start:
                self._front.appendleft(cut_block(block, stop - start, block_length(block)))
                block = cut_block(block, 0, stop - start)
            start += block_length(block)
            for name, before in self.shapes.items():
                now = block[name].dimensions()
                self.shapes[name] = tuple(a if a == b else -1 for a, b in zip(now, before or now))
            yield block

    def _remaining(self) -> Iterator[Block]:
        while block := self._front.popleft() if self._front else next(self._rest, None):
            yield block

    def preview(self, varies: bool = True) -> Preview:
        if self._preview is None:
            self._preview = self._look_ahead(self._remaining(), varies=True)
            self._front.extendleft(reversed(self._preview.blocks))
        return self._preview

    def count(self, folder: str | None) -> int:
        if self.records is None and self.preview().whole:
            self.records = sum(map(block_length, self.preview().blocks))
        if self.records is None and (estimate := self._estimate()) is not None:
            return estimate
        if self.records is None:
            spool, self.records = Spool(folder), 0
            for block in self._remaining():
                spool.add(block)
                self.records += block_length(block)
            self._rest = spool.drain()
        return self.records

    def seen_shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: shape for name, shape in self.shapes.items() if shape}


def regrouped(blocks: Iterable[Block]) -> Iterator[Block]:
    """The same records in non-empty blocks of about ``BLOCK_BYTES``."""
    small: list[Block] = []
    size = records = 0
    for block in itertools.chain(blocks, [None]):
        if block and block_length(block):
            small.append(block)
            size, records = size + block_bytes(block), records + block_length(block)
        if small and (block is None or 2 * size >= BLOCK_BYTES or records >= _MOST_BLOCK_RECORDS):
            joined, step = join_blocks(small), block_records(size / records)
            step = records if records < 2 * step else step
            small, size, count, records = [], 0, records, 0
            yield from (cut_block(joined, first, first + step) for first in range(0, count, step))
