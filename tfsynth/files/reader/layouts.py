"""The layout by which records are read: that of several sets, or that of a user's schema."""

import reprlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tfsynth import arguments
from tfsynth.columns.field import Fields, StoredField
from tfsynth.formats.layout import Layout, sparse_fields, stored_field
from tfsynth.schema import Field, Schema
from tfsynth.schema.types import TEXT


def with_padding(schema: Any) -> Schema:
    """The argument as a ``Schema``, in which a ``FixedLenSequenceFeature``'s default is ``pad``."""
    fields = Schema(schema)
    padded = {
        name: replace(fields[name], pad=np.asarray(spec.default_value, object).item())
        for name, spec in (schema.items() if isinstance(schema, Mapping) else ())
        if hasattr(spec, "allow_missing") and spec.default_value is not None
    }
    return Schema({**fields, **padded}) if padded else fields


def declared(schema: Any, stored: Fields, path: str) -> Layout:
    """The fields of a schema, with what a manifest says of how they are ``stored``."""
    fields, sparse = {}, sparse_fields(schema)
    sparse_keys = {key for field in sparse.values() for key in (field.key, *field.extra_keys)}
    for name, field in Schema(schema).items():
        if name in sparse or name in sparse_keys:
            continue
        if stored and name not in stored:
            raise ValueError(f"{path} has no field {name!r}.{arguments.suggestion(name, stored)}")
        fields[name] = (
            _as_stored(name, field, stored[name], path) if stored else stored_field(name, field)
        )
    written = {field.key: field for field in stored.values()}
    for name, asked in sparse.items():
        fields[name] = known = stored.get(name) or written.get(asked.key) or asked
        if (known.type, known.dense_shape) != (asked.type, asked.dense_shape):
            fields[name] = asked
    return Layout.flat(fields)


def _as_stored(name: str, field: Field, known: StoredField, path: str) -> StoredField:
    if known.dense_shape and known.type == field.type:
        return known
    same = known.type == field.type or (known.type in TEXT and field.type in TEXT)
    if not same and known.type not in TEXT:  # Bytes may hold raw numbers, or a serialized tensor.
        raise ValueError(
            f"{path} holds {name!r} as {known.type}, but the schema says {field.type}."
        )
    asked, reshaped = (
        stored_field(name, field),
        known.type in TEXT and not known.shape and field.shape,
    )
    return replace(
        asked,
        key=known.key,
        encoding=known.encoding if same and not reshaped else asked.encoding,
        optional=known.optional,
        filled=known.filled,
        class_names=known.class_names,
        unit=known.unit,
        upright=known.upright,
        # Nested lists need not be a feature list.
        feature_list=asked.feature_list and not known.extra_keys,
    )


def merged(layouts: list[Layout]) -> tuple[Layout, dict[str, str]]:
    """The fields that several sets share, and how they differ in the others."""
    fields = dict(layouts[0].fields)
    differences: dict[str, str] = {}
    for other in layouts[1:]:
        for name in sorted((fields.keys() | other.fields.keys()) - differences.keys()):
            try:
                fields[name] = _shared_field(fields.get(name), other.fields.get(name))
            except ValueError as difference:
                differences[name] = f"the field {name!r} {difference}"
                fields.pop(name, None)
    if not differences and any(each.structure != layouts[0].structure for each in layouts):
        differences[""] = "their fields are arranged in different tuples or dicts"
    return Layout(layouts[0].structure, fields), differences


def _shared_field(one: StoredField | None, other: StoredField | None) -> StoredField:
    """Sets may differ in the length of a field, and in whether some records lack it."""
    if not (one and other):
        raise ValueError("is not in all of them")
    ours, theirs, optional = one, other, one.optional or other.optional
    is_list = optional or (one.shape and other.shape)
    if one.shape[:1] != other.shape[:1] and is_list and not one.extra_keys:
        ours, theirs = (replace(each, shape=(-1, *each.shape[1:])) for each in (one, other))
    either: dict[str, Any] = {"optional": optional, "upright": one.upright or other.upright}
    # These only say what a table's column was, which not every set has noted.
    for key in "lists", "logical_type":
        if getattr(one, key) != getattr(other, key):
            either[key] = None
    ours, theirs = (replace(each, **either) for each in (ours, theirs))
    for key, value in vars(ours).items():
        if value != getattr(theirs, key):
            first, second = (reprlib.repr(getattr(each, key)) for each in (one, other))
            raise ValueError(f"has the {key} {first} in one, and {second} in another")
    return ours
