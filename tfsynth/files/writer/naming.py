"""Applies ``names``, ``encoding`` and the data's own schema to a feed's fields."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tfsynth.arguments import one_of, suggestion
from tfsynth.formats.fields import ENCODINGS, Fields
from tfsynth.formats.layout import Layout
from tfsynth.formats.payloads import images
from tfsynth.formats.payloads.base import names_in
from tfsynth.schema import Schema
from tfsynth.schema.structure import arrange
from tfsynth.schema.types import TEXT

Names = str | Sequence[str] | Mapping[str, str] | None
Encoding = str | Mapping[str, str] | None


def named(
    layout: Layout, hint: Any, names: Names, encoding: Encoding
) -> tuple[Layout, dict[str, str]]:
    """The layout as it is to be stored, and the new name of each field."""
    hint = hint if isinstance(hint, Schema) else {}
    own = {name: name for name in layout.fields}
    # A label that was split off a schema is no longer under its name, but should get it back.
    if (
        len(lost := [name for name in hint if name not in own]) == 1
        and "y" in own
        and "y" not in hint
    ):
        own["y"] = lost[0]
    new = own | _renames(layout, own, names)
    if repeated := [name for name, count in Counter(new.values()).items() if count > 1]:
        raise ValueError(
            f"names gives several fields the name {repeated[0]!r}; each needs its own."
        )
    fields = {}
    for name, field in layout.fields.items():
        if described := hint.get(own[name]):
            text = described.type in TEXT and field.type in TEXT
            field = replace(
                field,
                type=described.type if text else field.type,
                optional=described.present < 1 and field.ragged_rank > 0,
                feature_list=bool(described.steps) and field.ragged_rank > 0,
            )
        fields[new[name]] = field
    return Layout(arrange(layout.structure, new), _encoded(fields, new, encoding)), new


def _renames(layout: Layout, own: dict[str, str], names: Names) -> dict[str, str]:
    if names is None:
        return {}
    if isinstance(names, Mapping):
        current = {now: name for name, now in own.items()} | {name: name for name in own}
        for name in names:
            if name not in current:
                raise ValueError(
                    f"names has {name!r}, which is no field.{suggestion(name, current)}"
                )
        renames = {current[name]: new for name, new in names.items()}
    else:
        names, leaves = (
            [names] if isinstance(names, str) else list(names),
            names_in(layout.structure),
        )
        parts = layout.structure if isinstance(layout.structure, tuple) else ()
        if isinstance(layout.structure, dict):
            raise ValueError(
                "A dict's keys are its names; to change some, pass names={'old': 'new'}."
            )
        if len(names) == len(parts) != len(leaves):
            renames = {part: name for part, name in zip(parts, names) if isinstance(part, str)}
        elif len(names) == len(leaves):
            renames = dict(zip(leaves, names))
        else:
            raise ValueError(f"names has {len(names)} names, but the data has the fields {leaves}.")
    if not all(isinstance(name, str) and name for name in renames.values()):
        raise TypeError(f"names must be text that is not empty, got {names!r}.")
    return renames


def _encoded(fields: Fields, new: dict[str, str], encoding: Encoding) -> Fields:
    if encoding is None:
        return fields
    if isinstance(encoding, str):
        one_of(ENCODINGS, encoding=encoding)
        pictures = [name for name, field in fields.items() if len(field.shape) > 1]
        encoding = dict.fromkeys(fields if encoding == "raw" else pictures or fields, encoding)
    if not isinstance(encoding, Mapping):
        raise TypeError(
            f"encoding must be 'raw' or a dict such as {{'x': 'jpeg'}}, got {encoding!r}."
        )
    for given, kind in encoding.items():
        name = given if given in fields else new.get(given)
        if name is None:
            raise ValueError(
                f"encoding has {given!r}, which is no field.{suggestion(given, fields)}"
            )
        field = fields[name]
        if one_of(ENCODINGS, encoding=kind) in images.KINDS:
            images.check(name, field.type, field.shape, kind)
            field = replace(field, feature_list=False)
        fields[name] = replace(field, encoding="bytes" if field.type in TEXT else kind)
    return fields
