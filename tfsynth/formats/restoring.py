"""How the flat lists that formats store become fields again."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tfsynth.columns.block import Block, Column, bounds, objects
from tfsynth.columns.field import Fields, StoredField
from tfsynth.formats.encodings import encoding_of
from tfsynth.formats.errors import mismatch
from tfsynth.formats.fields import NO_KIND, Lists
from tfsynth.formats.payloads.base import LazyLists
from tfsynth.schema.types import TEXT, numpy_type


def restore(fields: Fields, lists: Mapping[str, Lists], records: int) -> Block:
    """The block that these lists store. Raises ``BadRecords`` for those that do not fit."""
    return {name: _restore(field, lists, records) for name, field in fields.items()}


def _restore(field: StoredField, lists: Mapping[str, Lists], records: int) -> Column:
    if field.has_indices:
        return _sparse(field, lists, records)
    stored = lists.get(field.key)
    if stored is None:
        none = np.zeros(records, np.int64)
        stored = Lists(NO_KIND, none[:0], none) if field.feature_list else Lists(NO_KIND, none)
    if field.feature_list != (stored.steps is not None):
        kinds = {False: "a plain feature", True: "a feature list"}
        found, wanted = kinds[stored.steps is not None], kinds[field.feature_list]
        problem = f"has {field.key!r} as {found}, not {wanted}."
        mismatch(None, np.ones(records, bool), problem)
    if stored.steps is not None:
        owners = np.repeat(np.arange(records), stored.steps)
        inner = _rows(field.step(), stored, owners, [])
        return Column(inner.values, (bounds(stored.steps), *inner.splits))
    lengths = [
        _restore(StoredField("int64", (-1,), "int64", key), lists, records)
        for key in field.extra_keys
    ]
    if field.filled:
        kept = lengths[0].values > 0
        stored, lengths = Lists(stored.values[kept], kept.astype(np.int64)), []
    if field.default is not None and not (present := stored.each_count(records) > 0).all():
        return _with_default(field, stored, present)
    column = _rows(field, stored, np.arange(records), lengths)
    if field.optional and column.splits and stored.holders is not None:
        return replace(column, absent=np.bincount(stored.holders, minlength=records) == 0)
    if field.optional and column.splits:  # These records do not tell absent from empty.
        return replace(column, absent=np.diff(column.splits[0]) == 0)
    return column


def _sparse(field: StoredField, lists: Mapping[str, Lists], records: int) -> Column:
    shape, keys = field.dense_shape or (), field.extra_keys
    sizes = shape
    if isinstance(lists, LazyLists) and field.key in lists.sparse:  # one flat index for each value
        keys, sizes = keys[:1], (math.prod(shape),)
        lists = dict(zip((field.key, *keys), lists.sparse[field.key]()))
    column = _restore(replace(field, dense_shape=None), lists, records)
    owners, axes = np.repeat(np.arange(records), column.counts()), []
    for key, size in zip(keys, sizes):
        places = _restore(StoredField("int64", (-1,), "int64", key), lists, records)
        problem = f"does not have one index in {key!r} for each value in {field.key!r}."
        mismatch(None, places.counts() != column.counts(), problem)
        problem = f"has an index for {field.key!r} that is outside the shape {list(shape)}."
        mismatch(owners, (places.values < 0) | (places.values >= size), problem)
        axes.append(places.values)
    if len(axes) < len(shape):
        axes = list(np.unravel_index(axes[0], shape))
    order = np.lexsort((*axes[::-1], owners))  # TensorFlow's operations need row-major order.
    return Column(column.values[order], column.splits, indices=np.stack(axes, axis=1)[order])


def _with_default(field: StoredField, stored: Lists, present: np.ndarray) -> Column:
    stored = replace(stored, counts=stored.each_count(len(present))[present])
    found = _rows(field, stored, np.flatnonzero(present), [])
    return Column.concatenate([default_record(field), found]).take(np.cumsum(present) * present)


def default_record(field: StoredField) -> Column:
    """What a record that lacks the field is given."""
    given = field.default if isinstance(field.default, tuple) else (field.default,)
    if field.type in TEXT:
        default = objects([text.encode() if isinstance(text, str) else text for text in given])
    else:
        default = np.array(given, numpy_type(field.type))
    shape = [abs(size) for size in field.shape]
    return Column.from_array(np.resize(default, (1, *shape)), field.ragged_rank)


def _rows(field: StoredField, stored: Lists, owners: np.ndarray, extras: list[Column]) -> Column:
    return encoding_of(field, stored).restore(field, stored, owners, extras)
