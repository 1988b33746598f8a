"""Serialized Examples as tensors, in TensorFlow operations alone.

This restores what ``formats.restoring.restore`` restores with NumPy.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth.columns.field import WITH_SHAPE
from tfsynth.formats.fields import Fields, StoredField
from tfsynth.schema.types import TEXT, numpy_type
from tfsynth.threads import usable_cores

TENSOR = "tensor"  # the encoding of a field that holds what `tf.io.serialize_tensor` gives

_LIST_TYPES = {"float32": tf.float32, "int64": tf.int64}  # Any other encoding is a BytesList.
_SIGNED = {"uint32": tf.int32, "uint64": tf.int64}  # decode_raw lacks these two.
_SHADOWED = "feature_lists/"  # marks a feature list that has the key of a context feature


def parse(fields: Fields, payload: str, serialized: tf.Tensor) -> dict[str, Any]:
    """The fields of a vector of records, by name."""
    found = {"payload": serialized} if payload == "raw" else _features(fields, serialized)
    return {name: _restored(field, found) for name, field in fields.items()}


def _features(fields: Fields, serialized: tf.Tensor) -> dict[str, Any]:
    context: dict[str, Any] = {}
    lists: dict[str, Any] = {}
    for field in fields.values():
        dtype = _LIST_TYPES.get(field.encoding, tf.string)
        may_be_absent = field.optional or field.filled or field.default is not None
        if field.feature_list:
            keys = (field.key, field.key.removeprefix(_SHADOWED))
            lists |= dict.fromkeys(keys, _ragged_feature(dtype))
        elif field.ragged_rank or 0 in field.shape or may_be_absent:
            context[field.key] = _ragged_feature(dtype)
        else:
            shape = () if field.encoding in ("raw", "zlib", TENSOR) else field.shape
            context[field.key] = tf.io.FixedLenFeature(shape, dtype)
        context |= dict.fromkeys(field.extra_keys, _ragged_feature(tf.int64))
    if not lists:
        return tf.io.parse_example(serialized, context)
    found, steps, _ = tf.io.parse_sequence_example(serialized, context, lists)
    for field in fields.values():
        if field.feature_list and (plain := field.key.removeprefix(_SHADOWED)) != field.key:
            found[field.key] = tf.concat([steps[field.key], steps[plain]], axis=1)
        elif field.feature_list:
            found[field.key] = steps[field.key]
    return found


def _ragged_feature(dtype: tf.DType) -> tf.io.RaggedFeature:
    return tf.io.RaggedFeature(dtype, row_splits_dtype=tf.int64)


def _restored(field: StoredField, found: Mapping[str, Any]) -> Any:
    stored = found[field.key]
    if field.dense_shape:
        rows = _from_rows(field, stored, [])
        axes = [found[key] for key in field.extra_keys]
        if not axes:
            return sparse(rows, None, field.dense_shape)
        indices = tf.stack([axis.values for axis in axes], axis=1)
        right = [tf.reduce_all(axis.row_splits == rows.row_splits) for axis in axes]
        right.append(tf.reduce_all((indices >= 0) & (indices < field.dense_shape)))
        indices = _checked(indices, right, field, "indices that do not fit the values or the shape")
        return tf.sparse.reorder(sparse(rows, indices, field.dense_shape))
    if field.filled:
        present = found[field.extra_keys[0]].values > 0
        counts = tf.cast(present, tf.int64)
        stored = tf.RaggedTensor.from_row_lengths(stored.values[present], counts, validate=False)
    if field.encoding.startswith("zlib"):
        decompress = functools.partial(tf.io.decode_compressed, compression_type="ZLIB")
        stored = tf.ragged.map_flat_values(decompress, stored)
        field = dataclasses.replace(field, encoding=field.encoding.replace("zlib", "raw"))
    if field.encoding.endswith(WITH_SHAPE):
        return _with_shapes(field, stored, found[field.extra_keys[0]])
    if field.feature_list:
        rows = _from_rows(dataclasses.replace(field, shape=field.shape[1:]), stored.values, [])
        return tf.RaggedTensor.from_row_splits(rows, stored.row_splits, validate=False)
    if isinstance(stored, tf.RaggedTensor):
        stored = stored if field.default is None else _with_default(field, stored)
        lengths = [] if field.filled else [found[key] for key in field.extra_keys]
        return _from_rows(field, stored, lengths)
    if field.ragged_rank or field.encoding == TENSOR:
        rows = tf.RaggedTensor.from_uniform_row_length(stored, tf.constant(1, tf.int64))
        return _from_rows(field, rows, [])
    values = _typed(field, stored)
    if values.shape[1:] == field.shape:
        return values
    return tf.reshape(values, [tf.shape(stored)[0], *field.shape])


def _with_shapes(field: StoredField, stored: tf.RaggedTensor, sizes: tf.RaggedTensor) -> Any:
    rank, flat = field.ragged_rank, StoredField(field.type, (-1,), "raw", field.key)
    rows, shapes = _from_rows(flat, stored, []), tf.reshape(sizes.values, [-1, len(field.shape)])
    values = _checked(
        rows.values, rows.row_lengths() == tf.reduce_prod(shapes, 1), field, "a wrong shape"
    )
    return _ragged(values, tf.unstack(shapes, axis=1)[:rank], field.shape[rank:])


def _with_default(field: StoredField, rows: tf.RaggedTensor) -> tf.RaggedTensor:
    given = np.array(field.default, object if field.type in TEXT else numpy_type(field.type))
    default = np.resize(given, np.abs(field.shape).astype(int))
    if field.encoding == TENSOR:
        stored = tf.io.serialize_tensor(default)[None]
    else:
        flat = [default.tobytes()] if field.encoding == "raw" else default.ravel().tolist()
        stored = tf.constant(flat, rows.dtype)
    absent = tf.cast(rows.row_lengths() == 0, tf.int64)
    values = tf.tile(stored, [tf.reduce_sum(absent)])
    filling = tf.RaggedTensor.from_row_lengths(values, absent * stored.shape[0], validate=False)
    return tf.concat([rows, filling], axis=1)


def _from_rows(field: StoredField, rows: tf.RaggedTensor, lengths: list[tf.RaggedTensor]) -> Any:
    """A field out of a list of values for each record or step."""
    values, counts = rows.values, rows.row_lengths()
    if field.encoding == TENSOR:
        dtype = tf.string if field.type in TEXT else tf.as_dtype(field.type)
        strings = _checked(values, counts == 1, field, "other than one tensor")
        return map_strings(
            lambda text: tf.io.parse_tensor(text, dtype), strings, dtype, field.shape
        )
    if field.encoding == "raw" and field.type not in TEXT:
        sizes = tf.cast(tf.strings.length(values), tf.int64)
        size = tf.math.unsorted_segment_sum(sizes, rows.value_rowids(), rows.nrows())
        item = tf.as_dtype(field.type).size
        values = tf.strings.reduce_join(_checked(values, size % item == 0, field, "odd bytes"))
        counts = size // item
    values, rank = _typed(field, values), field.ragged_rank
    known, inner = math.prod(size for size in field.shape if size >= 0), field.shape[rank:]
    if not rank:
        values = _checked(values, counts == known, field, f"other than {known:,} values")
        return tf.reshape(values, [rows.nrows(), *field.shape])
    if lengths:
        nested = [lengths[0].row_lengths(), *(level.values for level in lengths)]
        return tf.RaggedTensor.from_nested_row_lengths(tf.reshape(values, [-1, *inner]), nested)
    if known > 1:
        values = _checked(values, counts % known == 0, field, f"no multiple of {known:,} values")
        counts = counts // known
    sizes = [counts if size < 0 else tf.zeros_like(counts) + size for size in field.shape[:rank]]
    return _ragged(values, sizes, inner)


def _ragged(values: tf.Tensor, sizes: list[tf.Tensor], inner: tuple[int, ...]) -> tf.RaggedTensor:
    """Flat values as arrays. ``sizes`` has, for each ragged axis, its length in each array."""
    nested, rows = [sizes[0]], sizes[0]
    for each in sizes[1:]:
        nested.append(tf.repeat(each, rows))
        rows *= each
    values = tf.reshape(values, [tf.reduce_sum(rows), *inner]) if inner else values
    return tf.RaggedTensor.from_nested_row_lengths(values, nested, validate=False)


def map_strings(
    decode: Callable[[tf.Tensor], tf.Tensor], strings: tf.Tensor, dtype: Any, shape: tuple[int, ...]
) -> Any:
    """The arrays that a vector of strings decodes to, which are ragged if ``shape`` has a -1."""
    sizes = [None if size < 0 else size for size in shape]
    rank, threads = StoredField("", shape).ragged_rank, usable_cores()

    def array(string: tf.Tensor) -> tf.Tensor:
        return tf.ensure_shape(decode(string), sizes)

    def flat(string: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.reshape(found := array(string), [-1]), tf.shape(found, tf.int64)

    if not rank:
        spec = tf.TensorSpec(sizes, dtype)
        return tf.map_fn(array, strings, fn_output_signature=spec, parallel_iterations=threads)
    specs = tf.RaggedTensorSpec([None], dtype, ragged_rank=0), tf.TensorSpec([len(shape)], tf.int64)
    rows, shapes = tf.map_fn(flat, strings, fn_output_signature=specs, parallel_iterations=threads)
    return _ragged(rows.values, tf.unstack(shapes, len(shape), axis=1)[:rank], shape[rank:])


def _typed(field: StoredField, values: tf.Tensor) -> tf.Tensor:
    if field.type in TEXT:
        return values
    dtype = tf.as_dtype(field.type)
    if field.encoding == "raw":
        if dtype.is_bool:
            return tf.io.decode_raw(values, tf.uint8) != 0
        return tf.bitcast(tf.io.decode_raw(values, _SIGNED.get(field.type, dtype)), dtype)
    if (values.dtype, dtype) == (tf.int64, tf.uint64):  # as TFDS stores them
        return tf.bitcast(values, dtype)
    typed = tf.cast(values, dtype)
    if values.dtype == dtype or dtype.is_floating:
        return typed
    exact = tf.cast(typed, values.dtype) == values
    exact = exact & (values >= 0) if dtype.is_unsigned else exact
    return _checked(typed, exact, field, f"a value that {field.type} cannot hold")


def _checked(values: Any, right: tf.Tensor, field: StoredField, fault: str) -> Any:
    return require(values, tf.reduce_all(right), f"A record has {fault} in {field.key!r}.")


def require(values: Any, condition: tf.Tensor, *message: Any) -> Any:
    """``values``, or an ``InvalidArgumentError`` with this message unless the condition holds."""
    # TensorFlow would show each quote with a backslash.
    parts = [part.replace("'", "") if isinstance(part, str) else part for part in message]
    check = tf.raw_ops.Assert(condition=condition, data=list(map(tf.convert_to_tensor, parts)))
    with tf.control_dependencies([] if check is None else [check]):
        return tf.identity(values)


def sparse(rows: tf.RaggedTensor, indices: tf.Tensor | None, shape: tuple[int, ...]) -> Any:
    """A batch of values at these places in their records, or else in the first places."""
    if indices is None:
        return rows.to_sparse()
    places = tf.concat([rows.value_rowids()[:, None], indices], axis=1)
    sizes = [rows.nrows(), *(tf.constant(size, tf.int64) for size in shape)]
    return tf.SparseTensor(places, rows.values, tf.stack(sizes))


def pad(values: Any, shape: tuple[int, ...], problem: str) -> tf.Tensor:
    """A ragged batch as a dense one. Its axes of -1 in ``shape`` are as long as the longest row."""
    sizes = [None, *(None if size < 0 else size for size in shape)]
    for size, lengths in zip(shape, values.nested_row_lengths()):
        if size >= 0:
            values = require(values, tf.reduce_all(lengths <= size), f"A record {problem}")
    return tf.ensure_shape(values.to_tensor(shape=sizes), sizes)
