"""A source, whose records are computed or fetched a stack at a time."""

import dataclasses
from typing import Any

import numpy as np

from tfsynth.sources import Source
from tfsynth.sources.position import Position
from tfsynth.training.feeds.feed import IndexedFeed


class SourceFeed(IndexedFeed):
    """Training writes its position back to the source, if that is fresh."""

    def __init__(self, source: Source) -> None:
        super().__init__(source.batching, source.fresh, source.record_kernel.record_bytes)
        self._source, self.position = source, Position(**source.position)
        self._capacity = max(self._capacity, -(-source.fetch_records // self._length))

    def begin(self, epoch: int, steps: int | None, steps_so_far: int) -> None:
        own, counts_epochs = self.position, self._fresh and self.count is not None
        self.position = Position(
            0 if counts_epochs else own.epoch, own.skip if self._source.start else 0
        )
        self.skip_rounds(epoch, steps)
        self.position = max(self.position, own)

    def rewind(self) -> None:
        own = Position(**self._source.position)
        self.position = own if self.count is None else Position(own.epoch)

    def advance(self, steps: int) -> None:
        super().advance(steps)
        if self._fresh:
            self._source.position = dataclasses.asdict(self.position)

    def _records(self, epoch: int, index: np.ndarray) -> Any:
        return self._source.record_kernel.as_numpy(epoch, index, to_keep=False)
