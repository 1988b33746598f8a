"""Serialized Examples as tensors: what ``restoring`` does, in TensorFlow operations alone."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import tensorflow as tf

from tfsynth.columns.field import Fields, StoredField
from tfsynth.formats import graph
from tfsynth.formats.encodings import encoding_of
from tfsynth.formats.layout import Layout
from tfsynth.formats.restoring import default_record
from tfsynth.schema.structure import arrange

_SHADOWED = "feature_lists/"  # marks a feature list that has the key of a context feature


@tf.autograph.experimental.do_not_convert
def parse_batch(layout: Layout, payload: str | None, serialized: Any) -> Any:
    """A vector of records, or a single one, in the layout's structure."""
    serialized = tf.convert_to_tensor(serialized, tf.string)
    if (serialized.shape.rank or 0) > 1:
        raise ValueError(f"serialized must be one string or a vector; got {serialized.shape}.")
    vector = serialized if serialized.shape.rank == 1 else tf.reshape(serialized, [-1])
    found = {"payload": vector} if payload == "raw" else _features(layout.fields, vector)
    values = {name: _parsed(field, found) for name, field in layout.fields.items()}
    if serialized.shape.rank == 0:
        values = {name: _only_record(batch) for name, batch in values.items()}
    return arrange(layout.structure, values)


def _only_record(batch: Any) -> Any:
    if isinstance(batch, tf.SparseTensor):
        return tf.SparseTensor(batch.indices[:, 1:], batch.values, batch.dense_shape[1:])
    return batch[0]


def _features(fields: Fields, serialized: tf.Tensor) -> dict[str, Any]:
    context: dict[str, Any] = {}
    lists: dict[str, Any] = {}
    for field in fields.values():
        encoding = encoding_of(field)
        dtype = tf.as_dtype(encoding.list_type)
        may_be_absent = field.optional or field.filled or field.default is not None
        if field.feature_list:
            keys = (field.key, field.key.removeprefix(_SHADOWED))
            lists |= dict.fromkeys(keys, _ragged_feature(dtype))
        elif field.ragged_rank or 0 in field.shape or may_be_absent:
            context[field.key] = _ragged_feature(dtype)
        else:
            context[field.key] = tf.io.FixedLenFeature(encoding.list_shape(field), dtype)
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


def _parsed(field: StoredField, found: Mapping[str, Any]) -> Any:
    encoding, rows = encoding_of(field), found[field.key]
    extras = [found[key] for key in field.extra_keys]
    if field.dense_shape:
        return _sparse(field, encoding.parse(field, rows, []), extras)
    if field.feature_list:
        steps = encoding.parse(field.step(), rows.values, [])
        return tf.RaggedTensor.from_row_splits(steps, rows.row_splits, validate=False)
    if field.filled:
        present = extras.pop().values > 0
        counts = tf.cast(present, tf.int64)
        rows = tf.RaggedTensor.from_row_lengths(rows.values[present], counts, validate=False)
    if field.default is not None:
        rows = _with_default(field, rows)
    return encoding.parse(field, rows, extras)


def _sparse(field: StoredField, rows: tf.RaggedTensor, axes: list[tf.RaggedTensor]) -> Any:
    shape = field.dense_shape or ()
    if not axes:
        return graph.sparse(rows, None, shape)
    indices = tf.stack([axis.values for axis in axes], axis=1)
    right = [tf.reduce_all(axis.row_splits == rows.row_splits) for axis in axes]
    right.append(tf.reduce_all((indices >= 0) & (indices < shape)))
    indices = graph.checked(indices, right, field, "indices that do not fit its values or shape")
    return tf.sparse.reorder(graph.sparse(rows, indices, shape))


def _with_default(field: StoredField, rows: tf.RaggedTensor) -> tf.RaggedTensor:
    planned = replace(field, encoding=field.encoding or rows.dtype.name)
    stored = encoding_of(field).store(field.key, planned, default_record(field))
    default = stored.values.to_list() if stored.kind == "bytes" else stored.values
    absent = tf.cast(rows.row_lengths() == 0, tf.int64)
    values = tf.tile(tf.cast(tf.constant(default), rows.dtype), [tf.reduce_sum(absent)])
    filling = tf.RaggedTensor.from_row_lengths(values, absent * len(default), validate=False)
    return tf.concat([rows, filling], axis=1)
