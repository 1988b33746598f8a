"""Applies a sink's ``names``, ``schema``, ``floats`` and ``encoding`` to the data's fields."""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tfsynth.adapters.declared import declared_field
from tfsynth.adapters.structure import pruned
from tfsynth.arguments import flag, one_of, suggestion
from tfsynth.columns.field import Fields, StoredField
from tfsynth.formats import images
from tfsynth.formats.fields import ENCODINGS
from tfsynth.formats.layout import Layout, sparse_fields
from tfsynth.formats.payloads.base import names_in
from tfsynth.schema import Field, Schema
from tfsynth.schema.structure import arrange
from tfsynth.schema.types import TEXT

Names = str | Sequence[str] | Mapping[str, str] | None
Encoding = str | Mapping[str, str] | None

_ENCODINGS = (*ENCODINGS, "float32")


@dataclass(frozen=True)
class FieldOptions:
    """The options of every sink that say what is stored."""

    schema: Any = None
    names: Names = None
    encoding: Encoding = None
    floats: str | None = None
    batched: bool | None = None

    def checked(self) -> "FieldOptions":
        one_of((None, "float32", "exact"), floats=self.floats)
        if self.batched is not None:
            flag(batched=self.batched)
        return self

    def given(self) -> list[str]:
        """Those that were passed, and that change fields."""
        keys = ("schema", "names", "encoding", "floats")
        return [key for key in keys if getattr(self, key) is not None]


@dataclass(frozen=True)
class Naming:
    """The options, applied to one input."""

    options: FieldOptions
    hint: Mapping[str, Field]  # the data's own schema, if it is a source or comes straight from one
    stored_names: Mapping[str, str] | None = None  # in the files that a tuple's parts come from

    @functools.cached_property
    def _schema(self) -> Schema | None:
        return None if self.options.schema is None else Schema(self.options.schema)

    @functools.cached_property
    def _sparse(self) -> Fields:
        return sparse_fields(self.options.schema)

    def declare(self, structure: Any, others: Iterable[str] = ()) -> dict[str, Field]:
        """The schema's fields under the data's names. A schema may use old names or new ones."""
        own, new = self._names(structure, others)
        old = {name: name for name in own}
        old |= {now: name for names in (own, new) for name, now in names.items()}
        fields = dict(self._schema or {})
        for name, field in self._sparse.items():
            if name in old:  # Otherwise the data has the lists of values and indices themselves.
                for key in (field.key, *field.extra_keys):
                    fields.pop(key, None)
                fields[name] = Field(field.type, field.dense_shape or ())
        return {old.get(name, name): field for name, field in fields.items()}

    def apply(self, layout: Layout, declared: bool) -> tuple[Layout, dict[str, str]]:
        """The layout as it is to be stored, and the new name of each field that is in it."""
        own, new = self._names(layout.structure, layout.fields)
        if self.options.schema is None:
            fields = {n: _hinted(f, self.hint.get(own[n])) for n, f in layout.fields.items()}
        else:
            fields = self._picked(layout, declared)
        new = {name: new.get(name, name) for name in fields}
        for name, field in fields.items():
            asked = self._sparse.get(new[name]) or self._sparse.get(name)
            if asked and field.dense_shape:
                new[name], fields[name] = asked.key, replace(field, index_keys=asked.index_keys)
            elif asked:
                raise ValueError(f"schema says that {name!r} is sparse, but the data is dense.")
        if repeated := [name for name, count in Counter(new.values()).items() if count > 1]:
            raise ValueError(
                f"names gives several fields the name {repeated[0]!r}; each needs its own."
            )
        stored = {
            new[name]: _as_float32(field)
            if self.options.floats == "float32" and field.type == "float64"
            else field
            for name, field in fields.items()
        }
        kept = layout.structure
        if self.options.schema is not None:
            kept = pruned(kept, new)
            if kept != layout.structure and not isinstance(kept, tuple | dict):
                kept = {name: name for name in new}
        structure = arrange(kept, new)
        return Layout(structure, _encoded(stored, new, self.options.encoding)), new

    def _picked(self, layout: Layout, declared: bool) -> Fields:
        described = self.declare(layout.structure, layout.fields)
        if not described:
            raise ValueError("schema has no fields; leave it out to write all of the data's.")
        for name in described.keys() - layout.fields.keys():
            near = suggestion(name, names_in(layout.structure))
            raise ValueError(f"schema has the field {name!r}, but the data does not.{near}")
        return {
            name: field if declared else declared_field(described[name], field, fixed_sizes=True)
            for name, field in layout.fields.items()
            if name in described
        }

    def _names(
        self, structure: Any, others: Iterable[str]
    ) -> tuple[dict[str, str], dict[str, str]]:
        """Each field's name before ``names`` applies, and after.

        ``others`` are fields that are stored, but have no place in the structure.
        """
        own = {name: name for name in [*names_in(structure), *others]}
        if self.stored_names:
            own |= {name: old for name, old in self.stored_names.items() if name in own}
        elif label := _unmatched(self.hint, own) if "y" in own else None:
            # A label that was split off a schema is called "y", and gets its name back.
            own["y"] = label
        new = own | _renames(structure, own, self.options.names)
        lists = [key for field in self._sparse.values() for key in (field.key, *field.extra_keys)]
        labelled = isinstance(structure, tuple) and structure[1:2] == ("y",)
        if labelled and self._schema and len(self._schema) > 1 and new["y"] == "y":
            new["y"] = _unmatched(self._schema, [*own, *new.values(), *lists]) or "y"
        return own, new


def _unmatched(schema: Mapping[str, Field], names: Any) -> str | None:
    """The schema's one field that has none of these names, unless the schema has a "y"."""
    others = [name for name in schema if name not in names]
    return others[0] if len(others) == 1 and "y" not in schema else None


def _hinted(field: StoredField, described: Field | None) -> StoredField:
    if described is None:
        return field
    return replace(
        field,
        type=described.type if described.type in TEXT and field.type in TEXT else field.type,
        optional=described.present < 1 and field.ragged_rank > 0,
        feature_list=bool(described.steps) and field.ragged_rank > 0,
    )


def _as_float32(field: StoredField) -> StoredField:
    return replace(field, type="float32", encoding="")


def _renames(structure: Any, own: dict[str, str], names: Names) -> dict[str, str]:
    if names is None:
        return {}
    if isinstance(names, Mapping):
        current = {now: name for name, now in own.items()} | {name: name for name in own}
        for name in names:
            if name not in current:
                raise ValueError(f"Unknown field {name!r} in names.{suggestion(name, current)}")
        renames = {current[name]: new for name, new in names.items()}
    else:
        names, leaves = [names] if isinstance(names, str) else list(names), names_in(structure)
        parts = structure if isinstance(structure, tuple) else ()
        if isinstance(structure, dict):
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
        one_of(_ENCODINGS, encoding=encoding)
        pictures = [name for name, field in fields.items() if len(field.shape) > 1]
        numbers = [name for name, field in fields.items() if field.type not in TEXT]
        chosen = {"raw": list(fields), "float32": numbers}.get(encoding, pictures or fields)
        encoding = dict.fromkeys(chosen, encoding)
    if not isinstance(encoding, Mapping):
        raise TypeError(
            f"encoding must be 'raw' or a dict such as {{'x': 'jpeg'}}, got {encoding!r}."
        )
    for given, kind in encoding.items():
        name = given if given in fields else new.get(given)
        if name is None:
            raise ValueError(f"Unknown field {given!r} in encoding.{suggestion(given, fields)}")
        field = fields[name]
        if one_of(_ENCODINGS, encoding=kind) in images.KINDS:
            images.check(name, field.type, field.shape, kind)
            field = replace(field, feature_list=False)
        if kind == "float32":
            fields[name] = _as_float32(field)
        else:
            fields[name] = replace(field, encoding="bytes" if field.type in TEXT else kind)
    return fields
