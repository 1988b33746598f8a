"""``tf.train.Example`` and ``SequenceExample`` payloads."""

from dataclasses import replace
from typing import Any

import numpy as np

from tfsynth.formats.buffers import Rows, Spans
from tfsynth.formats.fields import Fields, Lists, StoredField
from tfsynth.formats.payloads.base import Payload
from tfsynth.formats.protobuf import packed
from tfsynth.formats.protobuf.packed import Runs
from tfsynth.formats.protobuf.templates import Templates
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

    def encode(self, fields: Fields, lists: dict[str, Lists], numbers: np.ndarray) -> Rows:
        count = len(numbers)
        optional = {field.key for field in fields.values() if field.optional}
        entries: dict[int, list[Rows]] = {_CONTEXT: []}
        for key, stored in sorted(lists.items()):
            if stored.steps is None:
                part, value, sizes = _CONTEXT, _feature(stored, count), stored.each_count(count)
            else:
                steps = int(stored.steps.sum())
                value = delimited(1, steps, _feature(stored, steps)).grouped(stored.steps, count)
                part, sizes = _FEATURE_LISTS, stored.steps
            entry = map_entry(1, key, value)
            entries.setdefault(part, []).append(entry.only(sizes > 0) if key in optional else entry)
        return Rows(count, *(delimited(part, count, *each) for part, each in entries.items()))

    def decode(self, payloads: Spans) -> dict[str, Lists]:
        return {key: runs.lists() for key, runs in self._locate(payloads).items()}


def _locate(payloads: Spans) -> dict[str, Runs]:
    count, top = len(payloads), Nodes.of(payloads).children()
    found = {}
    for key, features in top.field(_CONTEXT).children().field(1).by_key():
        found[key] = _runs(key, features, features.records, count)
    for key, values in top.field(_FEATURE_LISTS).children().field(1).by_key():
        features = values.children().field(1)
        runs = _runs(key, features, np.arange(len(features)), len(features))
        steps = np.bincount(features.records, minlength=count)
        found[f"feature_lists/{key}" if key in found else key] = replace(runs, steps=steps)
    return found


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
