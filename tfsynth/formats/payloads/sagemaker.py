"""SageMaker's RecordIO-protobuf payload: maps of features and labels to tensors."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tfsynth.arguments import MAX_RECORD_BYTES
from tfsynth.columns.block import Block, bounds
from tfsynth.columns.field import Fields, StoredField
from tfsynth.formats.buffers import Rows, Spans
from tfsynth.formats.errors import TooManyRecords, mismatch, refuse
from tfsynth.formats.fields import Lists
from tfsynth.formats.payloads.base import LazyLists, Payload, label_names, presence
from tfsynth.formats.protobuf import packed, varints
from tfsynth.formats.protobuf.packed import Runs
from tfsynth.formats.protobuf.wire import Nodes, delimited, map_entry
from tfsynth.formats.storing import flatten
from tfsynth.schema.types import TEXT

_MAPS = {"features": 1, "label": 2}
_TEXTS = {"uid": 3, "metadata": 4, "configuration": 5}
_KINDS = {2: "float32", 3: "float64", 7: "int32", 9: "bytes"}  # the fields of a Value
_VALUES, _KEYS, _SHAPE = 1, 2, 3
_DENSE_BLOCK_BYTES = 32 << 20


class Protobuf(Payload):
    name = "protobuf"

    def plan(self, fields: Fields, structure: Any) -> Fields:
        labels = label_names(structure)
        parts = structure[:2] if isinstance(structure, tuple) else ()
        planned = {}
        for name, field in fields.items():
            group = "label" if name in labels else "features"
            alone = name in parts or sum((n in labels) == (name in labels) for n in fields) == 1
            # SageMaker's algorithms look for the key "values" in both maps.
            key = f"{group}/{'values' if alone else name}"
            if name.startswith(f"{group}/") or (
                name in _TEXTS and field.type in TEXT and not field.shape
            ):
                key = name
            encoding = field.encoding or _encoding(field)
            if field.has_indices and encoding not in ("float32", "float64", "int32"):
                raise ValueError(
                    f'payload="protobuf" holds only plain numbers in a sparse field, but {name!r} '
                    'is not. Use payload="example".'
                )
            planned[name] = replace(field, key=key, encoding=encoding, feature_list=False)
        return planned

    def encode(self, fields: Fields, block: Block, numbers: np.ndarray) -> Rows:
        count, present, parts = len(numbers), presence(fields, block), []
        lists, extras = flatten(fields, block), {}
        for field in fields.values():
            if field.has_indices:
                indices = [lists.pop(key) for key in field.extra_keys]
                extras[field.key] = [_keys_and_shape(indices, field.dense_shape or (), count)]
        for key, stored in sorted(lists.items()):
            if key in _TEXTS:
                parts.append(delimited(_TEXTS[key], count, stored.values))
                continue
            group, _, name = key.partition("/")
            number = {kind: n for n, kind in _KINDS.items()}.get(stored.kind or "", 7)
            value = delimited(number, count, packed.encode(stored, count), *extras.get(key, ()))
            entry = map_entry(_MAPS[group], name, value)
            parts.append(entry.only(present[key]) if key in present else entry)
        return Rows(count, *parts)

    def decode(self, payloads: Spans) -> LazyLists:
        count, top = len(payloads), Nodes.of(payloads).children()
        lists: dict[str, Callable[[], Lists]] = {}
        found = LazyLists(lists)
        for group, number in _MAPS.items():
            for name, values in top.field(number).by_key():
                found.sparse[f"{group}/{name}"] = partial(_sparse, f"{group}/{name}", values, count)
                lists[f"{group}/{name}"] = partial(_tensors, f"{group}/{name}", values, count)
        for key, number in _TEXTS.items():
            if len(texts := top.field(number)):
                lists[key] = partial(
                    Lists, texts.spans, np.bincount(texts.records, minlength=count)
                )
        return found

    def recognises(self, payloads: Spans) -> bool:
        # An Example also parses as one, with an odd key and no tensor.
        top = Nodes.of(payloads).children()
        values = (found for number in _MAPS.values() for _, found in top.field(number).by_key())
        tensors = [each.children() for each in values]
        known = top.are_all(*_MAPS.values(), *_TEXTS.values())
        return known and any(map(len, tensors)) and all(each.are_all(*_KINDS) for each in tensors)


def _encoding(field: StoredField) -> str:
    if field.type in TEXT:
        return "bytes"
    if "float" in field.type:
        return "float64" if field.type == "float64" else "float32"
    return "raw" if "complex" in field.type else "int32"


def _keys_and_shape(indices: list[Lists], shape: tuple[int, ...], count: int) -> Rows:
    """What makes a tensor sparse: the flat place of each value, and the dense shape."""
    flat = np.ravel_multi_index([axis.values for axis in indices], shape)
    keys = delimited(_KEYS, count, varints.encode(flat, indices[0].counts, count))
    sizes = delimited(_SHAPE, count, b"".join(map(varints.encode_one, shape)))
    return Rows(count, keys.only(indices[0].each_count(count) > 0), sizes)


def _sparse(key: str, values: Nodes, count: int) -> tuple[Lists, Lists]:
    """The values, and their flat places."""
    kind, tensors = packed.choose(key, values.children().last_choice(*_KINDS), _KINDS)
    parts = tensors.children()
    stored = Runs.among(parts, _VALUES, kind, tensors.records, count).lists()
    keys = Runs.among(parts, _KEYS, "int64", tensors.records, count).lists()
    return stored, Lists(_places(key, stored, keys, count), stored.counts)


def _tensors(key: str, values: Nodes, count: int) -> Lists:
    kind, tensors = packed.choose(key, values.children().last_choice(*_KINDS), _KINDS)
    parts = tensors.children()
    stored = Runs.among(parts, _VALUES, kind, tensors.records, count).lists()
    if kind in (None, "bytes") or (parts.tags >> 3 == _VALUES).all():
        return stored
    keys, shapes = (
        Runs.among(parts, n, "int64", tensors.records, count).lists() for n in (_KEYS, _SHAPE)
    )
    return _dense(key, stored, keys, shapes, count)


def _places(key: str, stored: Lists, keys: Lists, count: int) -> np.ndarray:
    """The flat place of each value. A dense tensor has no keys, and fills every place."""
    counts, listed = stored.each_count(count), keys.each_count(count)
    refuse(
        None,
        (listed > 0) & (listed != counts),
        f"has different numbers of indices and values in {key!r}.",
    )
    places = np.arange(counts.sum()) - np.repeat(bounds(counts)[:-1], counts)
    places[np.repeat(listed > 0, counts)] = keys.values
    return places


def _dense(key: str, stored: Lists, keys: Lists, shapes: Lists, count: int) -> Lists:
    """Sparse tensors, which list the positions of their values, with their zeros filled in."""
    counts, positions, ranks = (each.each_count(count) for each in (stored, keys, shapes))
    sparse = (positions > 0) | ((counts == 0) & (ranks > 0))
    places = _places(key, stored, keys, count)
    refuse(None, sparse & (ranks == 0), f"has indices but no shape in {key!r}.")
    exact = np.ones(count)
    with np.errstate(all="ignore"):
        np.multiply.at(exact, np.repeat(np.arange(count), ranks), shapes.values.astype(np.uint64))
    exact = np.where(sparse, exact, counts)
    fits = exact * stored.values.itemsize <= MAX_RECORD_BYTES
    mismatch(None, ~fits, f"has a sparse tensor in {key!r} that is over 1 GiB when made dense.")
    sizes, owners = exact.astype(np.int64), np.repeat(np.arange(count), counts)
    refuse(
        owners,
        (places < 0) | (places >= sizes[owners]),
        f"has an index outside the shape of {key!r}.",
    )
    if count > 1 and sizes.sum() * stored.values.itemsize > _DENSE_BLOCK_BYTES:
        raise TooManyRecords
    values = np.zeros(sizes.sum(), stored.values.dtype)
    values[bounds(sizes)[owners] + places] = stored.values
    return Lists(values, sizes, type=stored.kind)
