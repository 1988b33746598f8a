"""Arrays that hold all the records."""

import functools
from collections.abc import Iterator
from typing import Any

from tfsynth.adapters.base import Adapter
from tfsynth.adapters.feeds import Feed, IndexedFeed, block_records
from tfsynth.adapters.structure import batch_length, first_rows, rows_of
from tfsynth.adapters.values import described
from tfsynth.formats.columns import block_bytes, block_length, cut_block

_BATCH_SIZE = 32  # what model.fit gives arrays


class ArrayAdapter(Adapter):
    """An array, a tensor, a list or a frame, or tuples and dicts of them."""

    @functools.cached_property
    def _whole(self) -> Any:
        return self._batch(self.data)

    @functools.cached_property
    def num_batches(self) -> int:  # type: ignore[override]
        return -(-batch_length(self._whole) // _BATCH_SIZE)

    def elements(self) -> Iterator[Any]:
        for start in range(0, batch_length(self._whole), _BATCH_SIZE):
            yield rows_of(self._whole, start, start + _BATCH_SIZE)

    def head(self, records: int) -> Iterator[Any]:
        yield first_rows(self._whole, records)

    def blocks(self) -> Feed:
        layout, block = described(self.data)
        records = block_length(block)
        step = block_records(block_bytes(block) / max(records, 1))
        return IndexedFeed(layout, records, functools.partial(cut_block, block), step)
