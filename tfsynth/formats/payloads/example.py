"""``tf.train.Example`` and ``SequenceExample`` payloads."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tfsynth.formats.buffers import Rows, Spans
from tfsynth.formats.columns import Block
from tfsynth.formats.fields import Fields, Lists, StoredField, flatten
from tfsynth.formats.payloads.base import LazyLists, Payload, presence
from tfsynth.formats.protobuf import packed
from tfsynth.formats.protobuf.packed import Runs
from tfsynth.formats.protobuf.templates import Located, Templates
from tfsynth.formats.protobuf.wire import Nodes, delimited, map_entry
from tfsynth.schema.types import TEXT

_KINDS = {1: "bytes", 2: "float32", 3: "int64"}  # the fields of a Feature
_CONTEXT, _FEATURE_LISTS = 1, 2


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
        entries: dict[int, list[Rows]] = {_CONTEXT: []}
        for key, stored in sorted(flatten(fields, block).items()):
            if stored.steps is None:
                part, value, sizes = _CONTEXT, _feature(stored, count), stored.each_count(count)
            else:
                steps = int(stored.steps.sum())
                value = delimited(1, steps, _feature(stored, steps)).grouped(stored.steps, count)
                part, sizes = _FEATURE_LISTS, stored.steps
            entry = map_entry(1, key, value)
            if key in present:
                entry = entry.only(present[key])
            elif key in optional:
                entry = entry.only(sizes > 0)
            entries.setdefault(part, []).append(entry)
        return Rows(count, *(delimited(part, count, *each) for part, each in entries.items()))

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
            whole = all(
                np.array_equal(halves.field(n).parents, range(len(entries))) for n in (1, 2)
            )
            if not (entries.are_all(1) and halves.are_all(1, 2) and whole):
                return False
            features = halves.field(2)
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
    return find().lists()


def _locate(payloads: Spans) -> Located:
    count, top = len(payloads), Nodes.of(payloads).children()
    found: Located = {}
    for key, features in top.field(_CONTEXT).children().field(1).by_key():
        found[key] = partial(_runs, key, features, features.records, count)
    for key, values in top.field(_FEATURE_LISTS).children().field(1).by_key():
        found[f"feature_lists/{key}" if key in found else key] = partial(_steps, key, values, count)
    return found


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


def _feature(stored: Lists, count: int) -> Rows:
    number = {"bytes": 1, "float32": 2}.get(stored.kind or "", 3)
    return delimited(number, count, packed.encode(stored, count))


def _runs(key: str, features: Nodes, rows: np.ndarray, count: int) -> Runs:
    kind, chosen = packed.choose(key, features.children().last_choice(*_KINDS), _KINDS)
    return Runs.among(chosen.children(), 1, kind, rows[chosen.parents], count)
