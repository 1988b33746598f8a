"""The description of a whole record, and its JSON form."""

import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from importlib import resources
from typing import Any

import numpy as np

from tfsynth import storage
from tfsynth.arguments import one_of, suggestion
from tfsynth.display import html_table
from tfsynth.schema import tfds
from tfsynth.schema.field import Field
from tfsynth.schema.kinds import ties, unsuitable
from tfsynth.schema.structure import MOST_DEPTH, check_depth, too_deep

PRESETS = ("imagenet", "coco", "bert", "causal-lm")


class Schema(Mapping[str, Field]):
    """An immutable mapping from names to fields. ``schema | {...}`` adds or replaces fields.

    Args:
        fields: A dict from names to a ``Field``, its keys or a type; the same as JSON text, or as
            a JSON file at a path or a URL; the name of a preset; a TFDS folder; a structure of
            ``tf.TensorSpec`` that describes one record; or a ``tf.io`` feature spec.

    Raises:
        ValueError: If a field is wrongly described, or is tied to one that does not suit.
        FileNotFoundError: If there is no such file.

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
        self._fields = named_fields(fields)
        for name in self:
            self._check_ties(name)

    @classmethod
    def preset(cls, name: str) -> "Schema":
        """The schema of a well-known kind of dataset, with the names that its parsers expect.

        Args:
            name: ``"imagenet"``, ``"coco"``, ``"bert"`` (pretraining) or ``"causal-lm"``.

        Returns:
            The schema.

        Raises:
            ValueError: If there is no such preset.

        >>> Schema.preset("bert")["input_mask"]
        Field(type='int64', shape=(-1,), mask_of='input_ids')
        """
        one_of(PRESETS, preset=name)
        return cls((resources.files(__package__) / "presets" / f"{name}.json").read_text("utf-8"))

    def __getitem__(self, name: str) -> Field:
        return self._fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __hash__(self) -> int:
        return hash(frozenset(self.items()))

    def __or__(self, fields: Mapping[str, Any]) -> "Schema":
        new = named_fields(fields)
        # A dependence on a field that is replaced lasts as far as the new one suits it.
        lost = {
            other
            for field in self.values()
            for key, other in ties(field)
            if other in new and unsuitable(key, field, new[other], other)
        }
        return Schema({name: apart_from(lost, field) for name, field in self.items()} | new)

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
        """The schema as JSON values.

        Returns:
            Each field's keys by its name, without the keys that have their defaults.

        >>> Schema({"age": "uint8"}).to_dict()
        {'age': {'type': 'uint8'}}
        """
        return {name: field.to_dict() for name, field in self.items()}

    def to_json(self) -> str:
        """The schema as JSON.

        Returns:
            Text with one field to a line, which ``Schema(text)`` reads.

        >>> schema = Schema({"age": "uint8"})
        >>> Schema(schema.to_json()) == schema
        True
        """
        entries = (json.dumps({n: keys}, ensure_ascii=False) for n, keys in self.to_dict().items())
        return "{" + ",".join(f"\n  {entry[1:-1]}" for entry in entries) + "\n}"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the schema as a JSON file, which ``Schema(path)`` reads.

        Args:
            path: The file, local or at a URL. One that exists is replaced.

        >>> Schema({"age": "uint8"}).save("people.json")
        >>> Schema("people.json")
        Schema({'age': {'type': 'uint8'}})
        """
        storage.save(path, f"{self.to_json()}\n".encode())

    def _check_ties(self, name: str) -> None:
        for key, other in ties(self[name]):
            problem = f"Field {name!r}: {key} names {other!r}"
            if other not in self:
                near = suggestion(other, [known for known in self if known != name])
                raise ValueError(f"{problem}, which is not a field.{near}")
            if fault := unsuitable(key, self[name], self[other], other):
                raise ValueError(f"{problem}, which {fault}.")
        for keys in (("length_of", "steps", "mask_of"), ("at_least", "copy_of", "choice_of")):
            chain = [name]
            while links := [link for key, link in ties(self[chain[-1]]) if key in keys]:
                if links[0] in chain:
                    circle = " -> ".join([*chain, links[0]])
                    raise ValueError(f"Field {name!r}: {keys[0]} goes in a circle ({circle}).")
                if len(chain) > MOST_DEPTH:
                    raise ValueError(
                        f"Field {name!r}: {keys[0]} leads through more than {MOST_DEPTH} fields; "
                        "tie them all to the first one."
                    )
                if links[0] not in self:
                    break
                chain.append(links[0])


def apart_from(names: Collection[str], field: Field) -> Field:
    """The field without its dependence on the values of these others."""

    def rest(keys: Mapping[str, Any]) -> dict[str, Any]:
        stated = keys.get("correlations")
        kept = {name: value for name, value in (stated or {}).items() if name not in names}
        return {**keys, "correlations": kept} if stated else dict(keys)

    if not any(other in names for _, other in ties(field)):
        return field
    keys = rest(vars(field)) | {"cases": field.cases and list(map(rest, field.cases))}
    if field.given in names:
        keys |= {"given": None, "cases": None}
    if field.choice_of in names:
        keys["choice_of"] = None
    return Field.from_dict(keys | {"correlations": keys.get("correlations") or None})


def named_fields(fields: Any) -> dict[str, Field]:
    """The fields of a dict or of tensor specs, which may be tied to fields outside it."""
    check_depth(fields, "The schema")
    if not isinstance(fields, Mapping):
        from tfsynth.schema.specs import fields_of_structure

        return fields_of_structure(fields)
    found: dict[str, Field] = {}
    for name, description in fields.items():
        found |= _fields_of(name, description)
    return found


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


def _load(source: str | os.PathLike[str]) -> Mapping[str, Any]:
    text: str | bytes
    where = storage.protected(os.fspath(source))
    path = os.path.expanduser(where)
    is_url = bool(re.match(r"[\w+.-]+://", where))
    if (is_url or os.path.isdir(path)) and not where.endswith(".json") and tfds.is_dataset(where):
        return tfds.fields_of(tfds.load(where))
    if is_url or (os.path.exists(path) and not os.path.isdir(path)):
        with storage.open_read(where) if is_url else open(path, "rb") as file:
            text = file.read(4096)
            if not text.lstrip(b"\xef\xbb\xbf\xff\xfe\x00 \t\r\n").startswith((b"{", b"/", b"#")):
                raise ValueError(
                    f'{where} is not a JSON schema such as {{"x": {{"type": "float32"}}}}. '
                    "To imitate a data file, use like() or infer_schema()."
                )
            text += file.read()  # left as bytes, so that json detects a BOM and UTF-16
    elif source in PRESETS:
        return Schema.preset(where)
    elif isinstance(source, str) and re.match(r"\s*(\{|(//|#).*\n|/\*)", source):
        where, text = "The schema", source
    else:
        raise FileNotFoundError(
            f"There is no schema file {where!r}. The presets are {', '.join(PRESETS)}."
        )
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise too_deep(where) from None
    except ValueError as error:
        is_comment = isinstance(error, json.JSONDecodeError) and error.doc.startswith(
            ("/", "#"), error.pos
        )
        advice = " JSON has no comments; remove this one." if is_comment else ""
        raise ValueError(f"{where} is not valid JSON: {error}.{advice}") from None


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
