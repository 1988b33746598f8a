"""The structure and fields of a set's records."""

import dataclasses
import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tfsynth.columns.field import Fields, StoredField
from tfsynth.schema import Field, Schema
from tfsynth.schema.types import numpy_type, type_name


@dataclass(frozen=True)
class Layout:
    structure: Any  # a field's name, or tuples and dicts of them
    fields: Fields

    @classmethod
    def flat(cls, fields: Fields) -> "Layout":
        return cls({name: name for name in fields}, fields)

    @property
    def schema(self) -> Schema:
        return Schema({name: _described(field) for name, field in self.fields.items()})

    @property
    def record_bytes(self) -> int:
        """The least that a record takes in memory."""
        return sum(
            math.prod(max(size, 0) for size in field.shape) * numpy_type(field.type).itemsize
            for field in self.fields.values()
        )

    def to_json(self) -> dict[str, Any]:
        fields = {
            name: {
                key: value
                for key, value in dataclasses.asdict(field).items()
                if value is not False and value is not None
            }
            for name, field in self.fields.items()
        }
        return {"structure": self.structure, "fields": fields}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Layout":
        fields = {
            name: StoredField(**_with_tuples(keys) | {"type": type_name(keys["type"])})
            for name, keys in content["fields"].items()
        }
        return cls(_with_tuples(content["structure"]), fields)


# Of records that are one byte string each, whatever it holds.
RAW_LAYOUT = Layout.flat({"payload": StoredField("bytes", (), "bytes", "payload")})


def _described(field: StoredField) -> Field:
    if field.feature_list:
        return Field(field.type, field.shape[1:], steps=(0, -1))
    return Field(field.type, field.dense_shape or field.shape)


def stored_field(name: str, field: Field) -> StoredField:
    """How to read a schema's field from a file that does not say how it was stored."""
    shape = field.shape
    if field.steps or (field.present < 1 and -1 not in shape):
        shape = (-1, *shape)
    # A list of strings is what a feature spec and `inspect` mean, even if each is a tensor.
    listed = -1 in shape and (field.type == "bytes" or (field.type == "string" and field.ragged))
    return StoredField(
        field.type,
        shape,
        "bytes" if listed else "",
        name,
        optional=field.present < 1 and not field.steps,
        feature_list=bool(field.steps),
        default=field.default,
    )


def sparse_fields(schema: Any) -> Fields:
    """The fields that a ``schema=`` argument says are sparse, by the names that it gives them.

    These are its ``tf.io.SparseFeature`` entries, which a ``Schema`` shows as lists of values and
    of indices, and its ``tf.SparseTensorSpec`` entries of a known shape.
    """
    tf, fields = sys.modules.get("tensorflow"), {}
    for name, spec in schema.items() if tf and isinstance(schema, Mapping) else ():
        if tf and isinstance(spec, tf.io.SparseFeature):
            key, index_keys = spec.value_key, tuple(tf.nest.flatten(spec.index_key))
            shape = tuple(tf.nest.flatten(spec.size))
        elif tf and isinstance(spec, tf.SparseTensorSpec) and spec.shape.is_fully_defined():
            key, index_keys, shape = name, None, tuple(spec.shape)
        else:
            continue
        type = type_name(spec.dtype)
        fields[name] = StoredField(type, (-1,), "", key, dense_shape=shape, index_keys=index_keys)
    return fields


def _with_tuples(structure: Any) -> Any:
    if isinstance(structure, dict):
        return {key: _with_tuples(part) for key, part in structure.items()}
    return tuple(map(_with_tuples, structure)) if isinstance(structure, list) else structure
