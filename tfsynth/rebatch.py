"""Batches out of big blocks.

A call into a TensorFlow function costs as much as making thousands of small records, so data is
made or parsed a block at a time. A *stack* is a block with a new first axis that counts batches;
``Dataset.unbatch`` then hands these out without calling any function.
"""

import functools
from typing import Any

import tensorflow as tf

__all__ = ["batches", "concatenate", "head", "stack", "with_length"]


def batches(
    blocks: tf.data.Dataset, batch_size: int, drop_remainder: bool = False
) -> tf.data.Dataset:
    """Regroup blocks of any lengths, empty ones too, into batches, keeping the records' order.

    Fields are dense, text or ragged, and every axis of a dense field but the first is static.

    >>> [batch.numpy().tolist() for batch in batches(tf.data.Dataset.range(5).batch(3), 2)]
    [[0, 1], [2, 3], [4]]
    """
    spec = blocks.element_spec
    if all(isinstance(field, tf.TensorSpec) for field in tf.nest.flatten(spec)):
        return blocks.rebatch(batch_size, drop_remainder)

    # `rebatch` knows no ragged tensors, so what is left of each block is carried to the next.
    # `scan` knows none either, so they are carried as their component tensors.
    def cut(carried: Any, marked: tuple[Any, tf.Tensor]) -> tuple[Any, Any]:
        left = tf.nest.pack_sequence_as(with_length(spec, None), carried, expand_composites=True)
        block, is_last = concatenate([left, marked[0]]), marked[1]
        records = _length(block)
        length: Any = batch_size
        if not drop_remainder:
            length = tf.where(is_last, tf.maximum(records, 1), tf.cast(batch_size, tf.int64))
        count = records // length
        left = tf.nest.map_structure(lambda field: field[count * length :], block)
        return _components(left), stack(head(block, count * length), count, length)

    nothing = tf.nest.map_structure(_empty, spec)
    marked = tf.data.Dataset.zip((blocks, tf.data.Dataset.from_tensors(False).repeat()))
    end = tf.data.Dataset.from_tensors((nothing, True))
    return marked.concatenate(end).scan(_components(nothing), cut).unbatch()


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


def concatenate(blocks: list[Any]) -> Any:
    """Blocks of one structure, end to end."""
    return tf.nest.map_structure(lambda *fields: tf.concat(fields, 0), *blocks)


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


def _components(block: Any) -> tuple[tf.Tensor, ...]:
    return tuple(tf.nest.flatten(block, expand_composites=True))


def _length(block: Any) -> tf.Tensor:
    field = tf.nest.flatten(block)[0]
    if isinstance(field, tf.RaggedTensor):
        return field.nrows(tf.int64)
    return tf.shape(field, tf.int64)[0]


def _empty(spec: Any) -> Any:
    if isinstance(spec, tf.TensorSpec):
        return tf.zeros([0, *spec.shape[1:]], spec.dtype)
    values = tf.zeros([0, *spec.shape[spec.ragged_rank + 1 :]], spec.dtype)
    for axis in reversed(spec.shape[1 : spec.ragged_rank + 1]):
        no_rows = tf.zeros([], spec.row_splits_dtype)
        if axis is None:
            values = tf.RaggedTensor.from_row_splits(values, no_rows[None])
        else:
            values = tf.RaggedTensor.from_uniform_row_length(values, no_rows + axis, no_rows)
    return values
