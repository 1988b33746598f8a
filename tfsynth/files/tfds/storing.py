"""Stores fields as TFDS's parser expects them, alike in all splits."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from tfsynth.columns.block import Block, Column
from tfsynth.columns.field import FLAT_VALUES, Fields, StoredField
from tfsynth.formats import images
from tfsynth.formats.arrayrecord import ArrayRecord
from tfsynth.formats.base import Destination, Format
from tfsynth.formats.layout import Layout
from tfsynth.formats.tfrecord import TFRecord
from tfsynth.schema.types import TEXT
from tfsynth.sources.info import Info, check_same_meaning


@dataclass(frozen=True)
class _ForTfds(Format):
    """What changes in any format that holds a TFDS dataset."""

    def plan(self, fields: Fields, structure: Any, preview: Callable[[], Any]) -> Fields:
        plain = {name: replace(f, optional=False, feature_list=False) for name, f in fields.items()}
        planned = super().plan(plain, structure, preview)
        for name, field in planned.items():
            if field.has_indices:
                raise ValueError(
                    f"Field {name!r} is sparse, which TFDS cannot store. Make it dense."
                )
            if field.encoding in images.KINDS and field.shape[2:] == (2,):
                raise ValueError(
                    f"Field {name!r} has two channels, which TFDS cannot decode from an image "
                    "file. Leave its encoding out."
                )
            if field.shape.count(-1) < 2 or field.encoding in images.KINDS:
                continue
            if field.encoding == "raw":
                raise ValueError(
                    f"Field {name!r} varies in several axes, which TFDS cannot store as the raw "
                    f'bytes of {field.type}. Cast it, or for float64 pass floats="float32".'
                )
            planned[name] = replace(field, key=name + FLAT_VALUES)
        return planned

    def write(self, fields: Fields, blocks: Iterable[Block], destination: Destination) -> None:
        # TFDS needs each key in each record, so an absent value is stored as an empty list.
        whole = (
            {n: Column(c.values, c.splits, indices=c.indices) for n, c in block.items()}
            for block in blocks
        )
        super().write(fields, whole, destination)


@dataclass(frozen=True)
class _TFRecord(_ForTfds, TFRecord):
    pass


@dataclass(frozen=True)
class _ArrayRecord(_ForTfds, ArrayRecord):
    pass


FORMATS: dict[str, type[Format]] = {each.name: each for each in (_TFRecord, _ArrayRecord)}


def shared_layout(layouts: dict[str, Layout]) -> Layout:
    """One description of all splits, which may differ only in the length of a field."""
    check_same_meaning({f"the split {name!r}": _meaning(each) for name, each in layouts.items()})
    (first, layout), *others = layouts.items()
    fields = dict(layout.fields)
    for split, other in others:
        for name in sorted(fields.keys() | other.fields.keys()):
            ours, theirs = fields.get(name), other.fields.get(name)
            if not (ours and theirs and (shared := _shared_field(ours, theirs))):
                texts = [
                    f"{f.unit or f.type}{list(f.shape)}" if f else "missing" for f in (ours, theirs)
                ]
                raise ValueError(
                    f"Field {name!r} is {texts[0]} in the split {first!r}, but {texts[1]} in "
                    f"{split!r}. All splits need the same fields; schema= can fix their types."
                )
            fields[name] = shared
    return Layout(layout.structure, fields)


def _meaning(layout: Layout) -> Info:
    fields = layout.fields.items()
    return Info(
        classes={name: field.class_names for name, field in fields if field.class_names},
        units={name: field.unit for name, field in fields if field.unit},
    )


def _shared_field(ours: StoredField, theirs: StoredField) -> StoredField | None:
    same_type = ours.type == theirs.type or {ours.type, theirs.type} <= set(TEXT)
    stored = [(each.key, each.encoding, len(each.shape), each.unit) for each in (ours, theirs)]
    if not same_type or stored[0] != stored[1]:
        return None
    shape = tuple(a if a == b else -1 for a, b in zip(ours.shape, theirs.shape))
    # The names of one split's classes say nothing about a split that has none.
    shared = replace(ours, shape=shape, class_names=theirs.class_names and ours.class_names)
    free = 2 if ours.encoding in images.KINDS else 1
    alike = ours.shape[free:] == theirs.shape[free:] and shared.extra_keys == ours.extra_keys
    return shared if alike else None
