"""A source's records on their way to a sink."""

from collections.abc import Container

import numpy as np

from tfsynth.adapters.blocks import Blocks, IndexedBlocks, block_records
from tfsynth.columns.block import Block
from tfsynth.stored.reader import StoreReader


def stored_blocks(source: StoreReader, payloads: Container[str | None] = ()) -> Blocks:
    """The records with all that a store holds of them, which a batch may not show.

    Records that are payloads of one of these kinds are copied as they are.
    """
    store, batching, epoch = source.store.for_sink(payloads), source.batching, source.epoch

    def fetch(start: int, stop: int) -> Block:
        batch, place = np.divmod(np.arange(start, stop), batching.batch_size)
        index = batching.first_record(batch) + place
        if store is source.store:
            return source.block_at(epoch, index)
        return store.finished(store.take(source.rows_at(epoch, index)))

    records = source.size and (batching.count - 1) * batching.batch_size + batching.last_length
    blocks = IndexedBlocks(store.layout, records, fetch, block_records(store.record_bytes))
    blocks.source = source
    blocks.payload, blocks.contents = store.payload, store.contents
    blocks.incidental_floats = store.incidental_floats
    return blocks
