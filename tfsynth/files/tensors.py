"""Blocks as tensors, and a generator of blocks as a Dataset of batches."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth import blocks
from tfsynth.files.layout import Layout
from tfsynth.formats.columns import Block
from tfsynth.schema.structure import arrange
from tfsynth.schema.types import TEXT


def as_batch(layout: Layout, block: Block) -> Any:
    """NumPy arrays, and ragged tensors, in the layout's structure."""
    values = {name: _joined(column.values, column.splits) for name, column in block.items()}
    return arrange(layout.structure, values)


def _joined(values: Any, splits: Any) -> Any:
    if not splits:
        return values
    if isinstance(values, np.ndarray) and values.dtype == object:
        values = tf.constant(values, tf.string)
    return tf.RaggedTensor.from_nested_row_splits(values, splits, validate=False)


def dataset_of(
    layout: Layout, generate: Callable[[], Iterator[Block]], batch_size: int
) -> tf.data.Dataset:
    signature = []
    for field in layout.fields.values():
        dtype = tf.string if field.type in TEXT else tf.as_dtype(field.type)
        signature.append(tf.TensorSpec([None, *field.shape[field.ragged_rank :]], dtype))
        signature += [tf.TensorSpec([None], tf.int64)] * field.ragged_rank

    def parts() -> Iterator[tuple[Any, ...]]:
        for block in generate():
            yield tuple(
                part for name in layout.fields for part in (block[name].values, *block[name].splits)
            )

    def assemble(*flat: Any) -> Any:
        each = iter(flat)
        values = {
            name: _joined(next(each), [next(each) for _ in range(field.ragged_rank)])
            for name, field in layout.fields.items()
        }
        return arrange(layout.structure, values)

    with tf.device("/CPU:0"):
        found = tf.data.Dataset.from_generator(parts, output_signature=tuple(signature))
        return blocks.batches(
            found.map(tf.autograph.experimental.do_not_convert(assemble)).prefetch(2), batch_size
        )
