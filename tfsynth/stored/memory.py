"""Records that are held in memory."""

import functools
import zlib
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth.columns.block import Block, block_bytes, block_length, take_block
from tfsynth.formats.layout import Layout
from tfsynth.schema.structure import arrange
from tfsynth.sources.info import Info, Input
from tfsynth.stored.rows import as_tensor
from tfsynth.stored.store import Store


class MemoryStore(Store):
    """One block. Arrays that are ``shareable`` serve NumPy and TensorFlow without a second copy."""

    def __init__(self, layout: Layout, block: Block, info: Info) -> None:
        self.layout, self.block, self.info, self.count = layout, block, info, block_length(block)
        self.runs_in_graph = not any(
            column.splits or column.values.dtype == object for column in block.values()
        )

    def take(self, rows: np.ndarray) -> Block:
        return take_block(self.block, rows)

    def take_field(self, name: str, rows: np.ndarray) -> Any:
        return self.block[name].take(rows)

    def gather(self, rows: tf.Tensor) -> Any:
        return arrange(self.layout.structure, self.gathered(rows))

    def gathered(self, rows: tf.Tensor) -> dict[str, tf.Tensor]:
        """``take`` with TensorFlow's operations."""
        return {name: tf.gather(tensor, rows) for name, tensor in self._tensors.items()}

    @functools.cached_property
    def record_bytes(self) -> float:
        return max(block_bytes(self.block) / self.count, self.layout.record_bytes)

    @functools.cached_property
    def _tensors(self) -> dict[str, tf.Tensor]:
        return {name: as_tensor(column.values) for name, column in self.block.items()}


def memory_input(block: Block) -> Input:
    """The input of records in memory, whose version tells a resumed write that they are others."""
    checksum = 0
    for column in block.values():
        for array in (column.values, *column.splits, column.absent, column.indices):
            if array is not None and array.dtype == object:
                checksum = zlib.crc32(b"\0".join(array.flat), checksum)
            elif array is not None:
                checksum = zlib.crc32(array.ravel().view(np.uint8).data, checksum)
    return Input("memory", f"crc32 {checksum:08x}")
