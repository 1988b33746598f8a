"""``tf.train.Example`` and ``SequenceExample`` payloads."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tfsynth.columns.block import Block
from tfsynth.columns.field import Fields, StoredField
from tfsynth.formats.buffers import Rows, Spans
from tfsynth.formats.fields import Lists
from tfsynth.formats.payloads.base import LazyLists, Payload, presence
from tfsynth.formats.protobuf import packed, singles
from tfsynth.formats.protobuf.ordered import features_by_key
from tfsynth.formats.protobuf.packed import Runs
from tfsynth.formats.protobuf.singles import Single
from tfsynth.formats.protobuf.templates import Located, Templates
from tfsynth.formats.protobuf.wire import Nodes, delimited, map_entry
from tfsynth.formats.storing import flatten
from tfsynth.schema.types import TEXT

_KINDS = {1: "bytes", 2: "float32", 3: "int64"}  # the fields of a Feature
_CONTEXT, _FEATURE_LISTS = 1, 2
_MANY_RECORDS = 64


class Example(Payload):
    name = "example"

    def __init__(self) -> None:
        self._locate = Templates(_locate)

    def plan(self, fields: Fields, structure: Any) -> Fields:
        return {
            name: replace(field, key=name, encoding=field.encoding or _encoding(field))
            for name, field in fields.items()
        }

    def encode(self, fields: Fields, block: Block, numbers: np.ndarray) -> Rows:
        count, present = len(numbers), presence(fields, block)
        optional = {field.key for field in fields.values() if field.optional}
        lists = sorted(flatten(fields, block).items())
        for key, stored in lists:
            if key in optional and key not in present:
                present[key] = stored.per_record(count) > 0
        context = [(key, stored) for key, stored in lists if stored.steps is None]
        parts = [delimited(_CONTEXT, count, *_context_entries(context, present, count))]
        if steps := [_entry(k, s, present.get(k), count) for k, s in lists if s.steps is not None]:
            parts.append(delimited(_FEATURE_LISTS, count, *steps))
        return Rows(count, *parts)

    def decode(self, payloads: Spans) -> LazyLists:
        located = self._locate(payloads)
        return LazyLists({key: partial(_lists, find) for key, find in located.items()})

    def recognises(self, payloads: Spans) -> bool:
        """Protobuf skips what it does not know, so many other messages parse as an Example."""
        parts = Nodes.of(payloads).children()
        if not parts.are_all(_CONTEXT, _FEATURE_LISTS):
            return False
        for number in (_CONTEXT, _FEATURE_LISTS):
            entries = parts.field(number).children()
            halves = entries.children()
            features = halves.field(2)
            keyed = np.array_equal(halves.field(1).parents, range(len(entries)))
            # Some writers leave an empty Feature out, but in other messages no entry has one.
            valued = np.isin(entries.records, features.records).all()
            if not (entries.are_all(1) and halves.are_all(1, 2) and keyed and valued):
                return False
            if number == _FEATURE_LISTS and not (features := features.children()).are_all(1):
                return False
            lists = features.children()
            first_tags = np.frombuffer(lists.data, np.uint8)[
                lists.spans.starts[lists.spans.lengths > 0]
            ]
            if not lists.are_all(*_KINDS) or (first_tags >> 3 != 1).any():
                return False
        return True


def _lists(find: Callable[[], Runs]) -> Lists:
    runs = find()
    return replace(runs.lists(), holders=runs.holders)


def _locate(payloads: Spans) -> Located:
    count = len(payloads)
    if (ordered := features_by_key(payloads)) is not None:
        return {key: partial(_context, key, each, count) for key, each in ordered.items()}
    top = Nodes.of(payloads).children()
    found: Located = {}
    for key, features in top.field(_CONTEXT).children().field(1).by_key():
        found[key] = partial(_context, key, features, count)
    for key, values in top.field(_FEATURE_LISTS).children().field(1).by_key():
        found[f"feature_lists/{key}" if key in found else key] = partial(_steps, key, values, count)
    return found


def _context(key: str, features: Nodes, count: int) -> Runs:
    return replace(_runs(key, features, features.records, count), holders=features.records.copy())


def _steps(key: str, feature_lists: Nodes, count: int) -> Runs:
    features = feature_lists.children().field(1)
    runs = _runs(key, features, np.arange(len(features)), len(features))
    return replace(runs, steps=np.bincount(features.records, minlength=count))


def _encoding(field: StoredField) -> str:
    if field.type in TEXT:
        return "bytes"
    if field.type in ("float32", "float16", "bfloat16"):
        return "float32"
    return "raw" if field.type in ("float64", "uint64", "complex64", "complex128") else "int64"


def _context_entries(
    lists: list[tuple[str, Lists]], present: dict[str, np.ndarray], count: int
) -> Iterator[Rows | Spans]:
    """The entries of the map of features. Neighbours that hold single values are made together."""
    found = {}
    if len(lists) > 2 and count >= _MANY_RECORDS:
        found = {key: Single.of(key, _number(each), each, present.get(key)) for key, each in lists}
    for _, neighbours in itertools.groupby(lists, lambda item: found.get(item[0]) is None):
        group = dict(neighbours)
        features = list(filter(None, map(found.get, group)))
        if len(features) > 1 and any(feature.varies for feature in features):
            yield singles.entries(features, count)
        else:
            yield from (_entry(key, group[key], present.get(key), count) for key in group)


def _entry(key: str, stored: Lists, present: np.ndarray | None, count: int) -> Rows:
    if stored.steps is None:
        value = _feature(stored, count)
    else:
        steps = int(stored.steps.sum())
        value = delimited(1, steps, _feature(stored, steps)).grouped(stored.steps, count)
    entry = map_entry(1, key, value)
    return entry if present is None else entry.only(present)


def _feature(stored: Lists, count: int) -> Rows:
    return delimited(_number(stored), count, packed.encode(stored, count))


def _number(stored: Lists) -> int:
    """Which field of a Feature holds these values."""
    return {"bytes": 1, "float32": 2}.get(stored.kind or "", 3)


def _runs(key: str, features: Nodes, rows: np.ndarray, count: int) -> Runs:
    kind, chosen = packed.choose(key, features.children().last_choice(*_KINDS), _KINDS)
    return Runs.among(chosen.children(), 1, kind, rows[chosen.parents], count)
