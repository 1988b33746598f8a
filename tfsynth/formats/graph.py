"""Checks and shapes for the values that a parser finds, in TensorFlow operations."""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfsynth.columns.field import StoredField
from tfsynth.threads import usable_cores


def is_ragged(rows: Any) -> bool:
    return isinstance(rows, tf.RaggedTensor)


def reshaped(values: tf.Tensor, shape: tuple[int, ...]) -> tf.Tensor:
    """A dense batch, with rows of this shape."""
    return values if values.shape[1:] == shape else tf.reshape(values, [-1, *shape])


def arranged(field: StoredField, rows: tf.RaggedTensor, lengths: list[tf.RaggedTensor]) -> Any:
    """Flat rows in the field's shape, or with these row ``lengths``."""
    if field.shape == (-1,):
        return rows
    values, counts, rank = rows.values, rows.row_lengths(), field.ragged_rank
    known = math.prod(size for size in field.shape if size >= 0)
    if not rank:
        values = checked(values, counts == known, field, f"other than {known:,} values")
        return tf.reshape(values, [rows.nrows(), *field.shape])
    if lengths:
        nested = [lengths[0].row_lengths(), *(level.values for level in lengths)]
        values = tf.reshape(values, [-1, *field.shape[rank:]])
        return tf.RaggedTensor.from_nested_row_lengths(values, nested)
    if known > 1:
        values = checked(values, counts % known == 0, field, f"no multiple of {known:,} values")
        counts = counts // known
    sizes = [counts if size < 0 else tf.zeros_like(counts) + size for size in field.shape[:rank]]
    return shaped(values, sizes, field.shape)


def shaped(values: tf.Tensor, sizes: list[tf.Tensor], shape: tuple[int, ...]) -> tf.RaggedTensor:
    """Flat values as arrays that fit ``shape``. ``sizes`` has each axis' length in each array."""
    rank = StoredField("", shape).ragged_rank
    nested, rows = [sizes[0]], sizes[0]
    for each in sizes[1:rank]:
        nested.append(tf.repeat(each, rows))
        rows *= each
    values = tf.reshape(values, [tf.reduce_sum(rows), *shape[rank:]]) if shape[rank:] else values
    return tf.RaggedTensor.from_nested_row_lengths(values, nested, validate=False)


def map_arrays(
    decode: Callable[[Any], tf.Tensor], inputs: Any, dtype: Any, shape: tuple[int, ...]
) -> Any:
    """The array that each row of ``inputs`` decodes to. They are ragged if ``shape`` has a -1."""
    sizes, threads = [None if size < 0 else size for size in shape], usable_cores()

    def array(row: Any) -> tf.Tensor:
        return tf.ensure_shape(decode(row), sizes)

    def flat(row: Any) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.reshape(found := array(row), [-1]), tf.shape(found, tf.int64)

    if -1 not in shape:
        spec = tf.TensorSpec(sizes, dtype)
        return tf.map_fn(array, inputs, fn_output_signature=spec, parallel_iterations=threads)
    specs = tf.RaggedTensorSpec([None], dtype, ragged_rank=0), tf.TensorSpec([len(shape)], tf.int64)
    rows, shapes = tf.map_fn(flat, inputs, fn_output_signature=specs, parallel_iterations=threads)
    return shaped(rows.values, tf.unstack(shapes, len(shape), axis=1), shape)


def sparse(rows: tf.RaggedTensor, indices: tf.Tensor | None, shape: tuple[int, ...]) -> Any:
    """A batch of values at these places in their records, or else in the first places."""
    if indices is None:
        return rows.to_sparse()
    places = tf.concat([rows.value_rowids()[:, None], indices], axis=1)
    sizes = [rows.nrows(), *(tf.constant(size, tf.int64) for size in shape)]
    return tf.SparseTensor(places, rows.values, tf.stack(sizes))


def checked(values: Any, right: Any, field: StoredField, fault: str) -> Any:
    """``values``, unless something is not ``right``."""
    return require(values, tf.reduce_all(right), f"A record has {fault} in {field.key!r}.")


def require(values: Any, condition: tf.Tensor, *message: Any) -> Any:
    """``values``, or an ``InvalidArgumentError`` with this message unless the condition holds."""
    # TensorFlow would show each quote with a backslash.
    parts = [part.replace("'", "") if isinstance(part, str) else part for part in message]
    check = tf.raw_ops.Assert(condition=condition, data=list(map(tf.convert_to_tensor, parts)))
    with tf.control_dependencies([] if check is None else [check]):
        return tf.identity(values)


def dataset_of(variant: tf.Tensor, specs: Any, source: Any) -> tf.data.Dataset:
    """The Dataset that a raw operation has made of ``source``."""
    dataset = tf.data.experimental.from_variant(variant, specs)
    dataset.tfsynth_inner = source  # A tensor does not keep a Dataset's Python side alive.
    return dataset
