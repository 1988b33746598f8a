"""A Source, whose records can be asked for in any order."""

import functools
import itertools
import threading
from collections.abc import Iterator
from typing import Any

from tfsynth.adapters.base import Adapter
from tfsynth.adapters.blocks import Blocks, IndexedBlocks, block_records
from tfsynth.adapters.declared import Declare
from tfsynth.adapters.structure import batch_length, named_leaves
from tfsynth.columns.block import Block, block_bytes, block_length, cut_block, join_blocks
from tfsynth.columns.casting import block_of
from tfsynth.columns.field import StoredField
from tfsynth.formats.layout import Layout
from tfsynth.sources import Source
from tfsynth.sources.sequence import BatchCache

__all__ = ["Source", "SourceAdapter"]


class SourceAdapter(Adapter):
    """Counts epochs from the source's own, and leaves the source at that one."""

    def __init__(self, source: Source, name: str, batched: bool | None = True) -> None:
        super().__init__(source, name)
        self.num_batches, self.endless = source.num_batches, source.size is None
        self._epoch, self._dataset = source.epoch, None

    def elements(self) -> Iterator[Any]:
        source = self.data
        # From Python, indexing is the faster way, but only a Dataset fetches rows ahead.
        if source.fetches:
            if self._dataset is None:
                self._dataset = source.dataset(fresh=source.fresh)
            return iter(self._dataset)  # type: ignore[call-overload]
        take = functools.partial(
            BatchCache(source.record_kernel, source.batching).take, self._epoch
        )
        return map(take, itertools.islice(itertools.count(), self.num_batches))

    def end_pass(self) -> None:
        self._epoch += self.data.fresh

    def head(self, records: int) -> Iterator[Any]:
        start, end = 0, min(records, self.data.size or records)
        while start < end:
            stop = min(start + min(start + 1, 128), end)  # few at first, in case they are large
            yield self._batch(self.data.records(start, stop))
            start = stop

    def blocks(self, declare: Declare | None = None) -> Blocks:
        source = self.data
        structure, specs = named_leaves(source.element_spec)
        fields = {}
        for name, spec in specs.items():
            rank = getattr(spec, "ragged_rank", 0)
            fields[name] = StoredField(spec.dtype.name, (-1,) * rank + (*spec.shape[rank + 1 :],))
        layout, size, lock = Layout(structure, fields), source.batch_size, threading.Lock()

        def fetch(start: int, stop: int) -> Block:
            if not source.shard:
                skipped = source.batching.skip
                records = source.records(skipped + start, skipped + stop)
                return block_of(named_leaves(records)[1], fields)
            with lock:
                batches = [source[n] for n in range(start // size, -(-stop // size))]
            joined = join_blocks([block_of(named_leaves(batch)[1], fields) for batch in batches])
            return cut_block(joined, start % size, start % size + stop - start)

        records, record_bytes = source.size, float(layout.record_bytes)
        if records is not None and source.shard:
            records = (len(source) - 1) * size + batch_length(source[-1])
        elif records is not None and source.drop_remainder:
            records -= records % size
        if any(field.varies for field in fields.values()):
            probe = fetch(0, min(records or 16, 16))
            record_bytes = block_bytes(probe) / block_length(probe)
        step = max(block_records(record_bytes), source.fetch_records)
        blocks = IndexedBlocks(layout, records, fetch, step)
        blocks.source = source
        return blocks
