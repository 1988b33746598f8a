"""Blocks as tensors, and passes over blocks as a Dataset of batches."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth import rebatch
from tfsynth.files.bridge import Bridge
from tfsynth.files.ordering import Passes
from tfsynth.formats.columns import Block
from tfsynth.formats.fields import restore
from tfsynth.formats.layout import Layout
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


def dataset_of(layout: Layout, passes: Passes, batch_size: int) -> tf.data.Dataset:
    specs = []
    for field in layout.fields.values():
        dtype = tf.string if field.type in TEXT else tf.as_dtype(field.type)
        specs.append(tf.TensorSpec([None, *field.shape[field.ragged_rank :]], dtype))
        specs += [tf.TensorSpec([None], tf.int64)] * field.ragged_rank
    bridge, nothing = Bridge(passes.blocks), restore(layout.fields, {}, 0)

    def parts(epoch: np.ndarray, position: np.ndarray) -> list[Any]:
        block = bridge.block(int(epoch), int(position))
        columns = ((block or nothing)[name] for name in layout.fields)
        return [block is not None, *(p for each in columns for p in (each.values, *each.splits))]

    def current_epoch(_: Any) -> Any:
        return tf.ensure_shape(tf.numpy_function(lambda: np.int64(passes.epoch), [], tf.int64), [])

    def fetch(epoch: Any, position: Any) -> Any:
        types = [tf.bool, *(spec.dtype for spec in specs)]
        going, *flat = tf.numpy_function(parts, [epoch, position], types)
        each = (tf.ensure_shape(part, spec.shape) for part, spec in zip(flat, specs))
        values = {
            name: _joined(next(each), [next(each) for _ in range(field.ragged_rank)])
            for name, field in layout.fields.items()
        }
        return tf.ensure_shape(going, []), arrange(layout.structure, values)

    plain, Dataset = tf.autograph.experimental.do_not_convert, tf.data.Dataset
    with tf.device("/CPU:0"):
        epochs = Dataset.from_tensors(np.int64(0)).repeat()
        if passes.seed is not None:
            epochs = Dataset.range(1).map(plain(current_epoch))
            epochs = epochs.flat_map(plain(lambda epoch: Dataset.from_tensors(epoch).repeat()))
        found = Dataset.zip((epochs, Dataset.range(1 << 62))).map(plain(fetch))
        found = found.take_while(plain(lambda going, _: going)).map(plain(lambda _, block: block))
        return rebatch.batches(found, batch_size)
