"""The description of a whole record, and its JSON form."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfsynth.arguments import suggestion
from tfsynth.display import html_table
from tfsynth.schema.field import Field
from tfsynth.storage import atomic


class Schema(Mapping[str, Field]):
    """An immutable mapping from names to fields.

    It is made from a dict, a JSON file or text, a structure of ``tf.TensorSpec`` that describes
    one record, or a ``tf.io`` feature spec. ``schema | {...}`` adds or replaces fields.

    >>> schema = Schema({"ids": {"type": "int32", "shape": [-1]}, "score": "float32"})
    >>> schema["ids"].shape
    (-1,)
    >>> print(schema.to_json())
    {
      "ids": {"type": "int32", "shape": [-1]},
      "score": {"type": "float32"}
    }
    """

    def __init__(self, fields: Any) -> None:
        if isinstance(fields, str | os.PathLike):
            fields = _load(fields)
        self._fields: dict[str, Field] = {}
        if isinstance(fields, Mapping):
            for name, description in fields.items():
                self._fields |= _fields_of(name, description)
        else:
            from tfsynth.schema.specs import fields_of_structure

            self._fields = fields_of_structure(fields)
        for name in self:
            self._check_ties(name)

    def __getitem__(self, name: str) -> Field:
        return self._fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __hash__(self) -> int:
        return hash(frozenset(self.items()))

    def __or__(self, fields: Mapping[str, Any]) -> "Schema":
        return Schema({**self, **fields})

    def __repr__(self) -> str:
        return f"Schema({self.to_dict()!r})"

    def _repr_html_(self) -> str:
        rows = []
        for name, keys in self.to_dict().items():
            kind, shape = keys.pop("type"), keys.pop("shape", [])
            values = ", ".join(f"{key}={_brief(value)}" for key, value in keys.items())
            rows.append((name, kind, shape, values))
        return html_table("Schema", rows, header=("field", "type", "shape", "values"))

    def to_dict(self) -> dict[str, dict[str, Any]]:
        """The schema as JSON values, without the keys that have their defaults."""
        return {name: field.to_dict() for name, field in self.items()}

    def to_json(self) -> str:
        """The schema as JSON text, one field to a line."""
        entries = (json.dumps({n: keys}, ensure_ascii=False) for n, keys in self.to_dict().items())
        return "{" + ",".join(f"\n  {entry[1:-1]}" for entry in entries) + "\n}"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the JSON to a local file, which ``Schema(path)`` reads."""
        atomic.save(atomic.file_path(path), f"{self.to_json()}\n".encode())

    def _check_ties(self, name: str) -> None:
        field = self[name]
        for key in ("length_of", "steps", "count_of", "at_least"):
            other = getattr(field, key)
            if not isinstance(other, str):
                continue
            problem = f"Field {name!r}: {key} names {other!r}"
            if other not in self:
                near = suggestion(other, [known for known in self if known != name])
                raise ValueError(f"{problem}, which is not a field.{near}")
            if key != "at_least" and not (self[other].ragged or self[other].shape):
                raise ValueError(f"{problem}, which is a single value and so has no length.")
        for keys in (("length_of", "steps"), ("at_least",)):
            chain = [name]
            while links := [
                link for key in keys if isinstance(link := getattr(self[chain[-1]], key), str)
            ]:
                if links[0] in chain:
                    circle = " -> ".join([*chain, links[0]])
                    raise ValueError(f"Field {name!r}: {keys[0]} goes in a circle ({circle}).")
                if links[0] not in self:
                    break
                chain.append(links[0])


def _fields_of(name: Any, description: Any) -> dict[str, Field]:
    if not isinstance(name, str):
        raise TypeError(f"A field's name must be text, got {name!r}.")
    try:
        if isinstance(description, Field):
            return {name: description}
        if isinstance(description, str | type | np.dtype) or hasattr(description, "is_floating"):
            return {name: Field(description)}  # type: ignore[arg-type]
        if isinstance(description, Mapping) and not _holds_specs(description):
            return {name: Field.from_dict(description)}
        from tfsynth.schema.specs import fields_of_spec

        return fields_of_spec(name, description)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"Field {name!r}: {error}") from None


def _holds_specs(description: Mapping[str, Any]) -> bool:
    return any(
        _holds_specs(part) if isinstance(part, Mapping) else hasattr(part, "value_type")
        for part in description.values()
    )


def _load(source: str | os.PathLike[str]) -> dict[str, Any]:
    text: str | bytes
    if isinstance(source, str) and source.lstrip().startswith("{") and not os.path.exists(source):
        where, text = "The schema", source
    else:
        where = os.fspath(source)
        if not os.path.exists(os.path.expanduser(where)):
            raise FileNotFoundError(f"There is no local schema file {where!r}.")
        with Path(where).expanduser().open("rb") as file:
            text = file.read(4096)
            if not text.lstrip(b"\xef\xbb\xbf\xff\xfe\x00 \t\r\n").startswith(b"{"):
                raise ValueError(
                    f'{where} is not a JSON schema such as {{"x": {{"type": "float32"}}}}. '
                    "To imitate a data file, use like() or infer_schema()."
                )
            text += file.read()  # left as bytes, so that json detects a BOM and UTF-16
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except ValueError as error:
        raise ValueError(f"{where} is not valid JSON: {error}.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"{key!r} appears twice")
        found[key] = value
    return found


def _brief(value: Any) -> str:
    if isinstance(value, list) and len(value) > 8:
        return f"{repr(value[:8])[:-1]}, ... {len(value):,} in all]"
    return repr(value)
