"""Blocks as the batches that a model takes."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth.columns.block import Block, Column
from tfsynth.formats.layout import Layout
from tfsynth.schema.structure import arrange
from tfsynth.schema.types import numpy_type


def as_batch(layout: Layout, block: Block) -> Any:
    """NumPy arrays, and ragged tensors, in the layout's structure."""
    values = {name: joined(column.values, column.splits) for name, column in block.items()}
    return arrange(layout.structure, values)


def joined(values: Any, splits: Any) -> Any:
    """The ragged tensor of these values and row splits, or the values if there are no splits."""
    if not splits:
        return values
    if isinstance(values, np.ndarray) and values.dtype == object:
        values = tf.constant(values, tf.string)
    return tf.RaggedTensor.from_nested_row_splits(values, splits, validate=False)


def densified(column: Column, shape: tuple[int, ...]) -> Column:
    """A sparse column as a dense one, with records of this shape."""
    assert column.indices is not None
    dense = zeros((len(column), *shape), column.values.dtype)
    dense[np.repeat(np.arange(len(column)), column.counts()), *column.indices.T] = column.values
    return Column(dense)


def blank(layout: Layout) -> Block:
    """One record of zeros and empty lists, which shows the types and shapes."""
    block = {}
    for name, field in layout.fields.items():
        rank = field.ragged_rank
        values = zeros((0 if rank else 1, *field.shape[rank:]), numpy_type(field.type))
        splits = tuple(np.zeros(1 if level else 2, np.int64) for level in range(rank))
        indices = np.zeros((0, len(field.dense_shape or ())), np.int64)
        block[name] = Column(values, splits, indices=indices if field.has_indices else None)
    return block


def zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Zeros, or empty text."""
    return np.full(shape, b"", object) if dtype.kind == "O" else np.zeros(shape, dtype)
