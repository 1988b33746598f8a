"""Batches out of big blocks.

A call into a TensorFlow function costs as much as making thousands of small records, so data is
made a block at a time. A *stack* is a block with a new first axis that counts batches;
``Dataset.unbatch`` then hands these out without calling any function.
"""

import functools
from typing import Any

import tensorflow as tf


def stack(block: Any, count: Any, length: Any) -> Any:
    """A block of ``count * length`` records as ``count`` batches; Python ints give static axes."""

    # Tracing an operation takes a millisecond, which adds up over hundreds of fields.
    @functools.cache
    def shape(*inner: int) -> tf.Tensor:
        return _vector(count, length, *inner)

    def split(field: Any) -> Any:
        if isinstance(field, tf.RaggedTensor):
            rows, total = (tf.cast(number, field.row_splits.dtype) for number in (length, count))
            return tf.RaggedTensor.from_uniform_row_length(field, rows, total, validate=False)
        if field.shape[1:].is_fully_defined():
            return tf.reshape(field, shape(*field.shape[1:]))
        return tf.reshape(field, tf.concat([shape(), tf.shape(field, tf.int64)[1:]], 0))

    return tf.nest.map_structure(split, block)


def head(block: Any, records: Any) -> Any:
    """The first records of a block."""
    span = [_vector(number) for number in (0, records, 1)]

    def cut(field: Any) -> Any:
        if isinstance(field, tf.RaggedTensor):
            return field[:records]
        return tf.strided_slice(field, *span)

    return tf.nest.map_structure(cut, block)


def with_length(specs: Any, length: int | None) -> Any:
    """Specs with another first axis."""

    def change(spec: Any) -> Any:
        shape = [length, *spec.shape[1:]]
        if isinstance(spec, tf.RaggedTensorSpec):
            return tf.RaggedTensorSpec(shape, spec.dtype, spec.ragged_rank, spec.row_splits_dtype)
        return tf.TensorSpec(shape, spec.dtype)

    return tf.nest.map_structure(change, specs)


def _vector(*numbers: Any) -> tf.Tensor:
    """Python ints and int64 tensors as one tensor, which is a single constant if it can be."""
    return tf.convert_to_tensor(numbers, tf.int64)
