"""Fields from TensorFlow's own descriptions: tensor specs and ``tf.io`` feature specs."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth.schema.field import Field
from tfsynth.schema.structure import name_parts
from tfsynth.schema.types import ANY_LENGTH

_FEATURES = (
    tf.io.FixedLenFeature,
    tf.io.FixedLenSequenceFeature,
    tf.io.VarLenFeature,
    tf.io.RaggedFeature,
    tf.io.SparseFeature,
)


def fields_of_structure(specs: Any) -> dict[str, Field]:
    """The fields of nested tensor specs, or of ``(context_features, sequence_features)``."""
    if isinstance(specs, tuple | list) and len(specs) == 2 and all(map(_is_feature_spec, specs)):
        fields: dict[str, Field] = {}
        for name, spec in specs[0].items():
            fields |= fields_of_spec(name, spec)
        return fields | {name: _feature_list(spec) for name, spec in specs[1].items()}
    leaves = name_parts(tuple(specs) if isinstance(specs, list) else specs)[1]
    return {name: field_of_tensor(spec) for name, spec in leaves.items()}


def fields_of_spec(name: str, spec: Any) -> dict[str, Field]:
    """The fields that one entry of a dict stands for; a sparse feature is several."""
    if isinstance(spec, tf.io.SparseFeature):
        keys, sizes = tf.nest.flatten(spec.index_key), tf.nest.flatten(spec.size)
        fields = {spec.value_key: Field(spec.dtype, length=ANY_LENGTH, shape=(-1,))}
        for key, size in zip(keys, sizes):
            fields[key] = Field("int64", high=size, length_of=spec.value_key)
        return fields
    if isinstance(spec, _FEATURES):
        return {getattr(spec, "value_key", None) or name: _feature(spec)}
    return {path: field_of_tensor(leaf) for path, leaf in name_parts({name: spec})[1].items()}


def field_of_tensor(spec: Any) -> Field:
    """The field of a spec that describes one record."""
    if not isinstance(spec, tf.TensorSpec | tf.RaggedTensorSpec | tf.SparseTensorSpec):
        raise TypeError(
            'expected a description such as {"type": "float32", "shape": [3]}, a tf.TensorSpec '
            f"or a tf.io feature, got {spec!r:.80}. To imitate a model or data, use like()."
        )
    if spec.shape.rank is None:
        raise ValueError(f"{spec} has no known rank; give it a shape.")
    field = Field(spec.dtype, spec.shape)
    if isinstance(spec, tf.TensorSpec) or -1 not in field.shape:
        return field
    steps = ANY_LENGTH if field.shape[:2] == (-1, -1) else None
    return dataclasses.replace(field, length=ANY_LENGTH, steps=steps)


def _is_feature_spec(specs: Any) -> bool:
    return isinstance(specs, Mapping) and all(isinstance(s, _FEATURES) for s in specs.values())


def _feature(spec: Any) -> Field:
    if isinstance(spec, tf.io.FixedLenFeature):
        field = Field(spec.dtype, tf.TensorShape(spec.shape))
        try:
            return field.replace(default=_default(spec))
        except ValueError:
            if field.type != "string":
                raise
            # Its default is not UTF-8.
            return field.replace(type="bytes", default=_default(spec))
    if isinstance(spec, tf.io.FixedLenSequenceFeature):
        if not spec.allow_missing:  # which only a SequenceExample's parser accepts
            return _feature_list(spec)
        return Field(spec.dtype, (-1, *tf.TensorShape(spec.shape)), length=ANY_LENGTH)
    partitions = getattr(spec, "partitions", ())
    if not all(isinstance(part, tf.io.RaggedFeature.UniformRowLength) for part in partitions):
        raise ValueError(
            "a RaggedFeature whose partitions are stored in other features cannot be generated; "
            "describe those features as fields of their own."
        )
    return Field(spec.dtype, (-1, *(part.length for part in partitions)), length=ANY_LENGTH)


def _default(spec: tf.io.FixedLenFeature) -> Any:
    """The spec's default as one value, or as a flat list."""
    given = spec.default_value
    if given is None:
        return None
    values = np.array(given.numpy() if tf.is_tensor(given) else given, object).ravel().tolist()
    # TensorFlow takes an empty default for none.
    return values[0] if len(values) == 1 else values or None


def _feature_list(spec: Any) -> Field:
    if isinstance(spec, tf.io.FixedLenSequenceFeature):
        return Field(spec.dtype, tf.TensorShape(spec.shape), steps=ANY_LENGTH)
    return dataclasses.replace(_feature(spec), steps=ANY_LENGTH)
