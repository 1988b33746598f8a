"""Which of MindSpore's few types holds each field, and which names it accepts."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tfsynth.arguments import suggestion
from tfsynth.columns.field import Fields, StoredField
from tfsynth.formats.base import Preview
from tfsynth.formats.fields import ENCODINGS
from tfsynth.formats.layout import Layout
from tfsynth.formats.mindrecord.entries import is_text
from tfsynth.schema.structure import name_parts
from tfsynth.schema.types import TEXT, numpy_type

_WIDENED = {"float16": "float32", "bfloat16": "float32", "uint32": "int64", "uint64": "int64"}
_WIDENED |= dict.fromkeys(("bool", "int8", "int16", "uint8", "uint16"), "int32")
_WIDENED |= dict.fromkeys(("complex64", "complex128"), "raw")
_BAD_IN_FILE_NAME = re.compile(r"""[\\:*?"<>&';`|]|^ | $""")


def plan_fields(fields: Fields, structure: Any, preview: Callable[[], Preview]) -> Fields:
    planned, string_lists, paths = {}, [], name_parts(structure)[1]
    for name, field in fields.items():
        # In the name of a nested part, such as x/0, the slash is ours and not the user's.
        ours = paths.get(name) == name and not _is_key(structure, name)
        key = name.replace("/", "_") if ours else name
        encoding, filled = field.encoding or _WIDENED.get(field.type, field.type), False
        if field.type in TEXT:
            filled = field.shape == (-1,) and all(
                block[name].counts().max() < 2 for block in preview().blocks
            )
            if field.shape not in ((), (1,)) and not filled:
                string_lists.append(name)
                continue
            readable = encoding == "string" and all(is_text(b[name]) for b in preview().blocks)
            encoding = "string" if readable else "bytes"
        planned[name] = replace(
            field, key=key, encoding=encoding, feature_list=False, filled=filled
        )
    _refuse_what_does_not_fit(planned, string_lists, fields)
    return planned


def _refuse_what_does_not_fit(planned: Fields, string_lists: list[str], fields: Fields) -> None:
    """One error for all fields, which ends with the options that get past it."""
    taken = {field.key for field in planned.values()}
    names: dict[str, str] = {}
    for name, field in planned.items():
        if not re.fullmatch(r"\w+", field.key, re.ASCII):
            legal = re.sub(r"\W", "_", field.key, flags=re.ASCII) or "x"
            while legal in taken:
                legal += "_"
            taken.add(names.setdefault(name, legal))
    problems, options = [], []
    if names:
        problems.append(
            f"the field name {next(iter(names))!r}: it allows only ASCII letters, digits and _"
        )
        options.append(f"names={names}")
    if string_lists:
        problems.append(f"{string_lists[0]!r}, which is a list of strings: it allows only one")
    if string_lists and planned:
        others = Layout.flat({name: fields[name] for name in planned}).schema
        options.append(f"schema={others.to_dict()}")
    if problems:
        fix = "To write what it can hold, pass:" if options else "Use another format."
        lines = [f"MindRecord cannot hold {'; nor '.join(problems)}. {fix}", *options]
        raise ValueError("\n  ".join(lines))


def _is_key(structure: Any, name: str) -> bool:
    if isinstance(structure, dict):
        return name in structure or any(_is_key(part, name) for part in structure.values())
    return isinstance(structure, tuple) and any(_is_key(part, name) for part in structure)


def schema_of(fields: Fields) -> dict[str, dict[str, Any]]:
    """The schema that the file's header gives."""
    schema = {field.key: _described(field) for field in fields.values()}
    for field in fields.values():
        lengths = {"type": "int64"} if field.filled else {"shape": [-1], "type": "int64"}
        schema |= dict.fromkeys(field.extra_keys, lengths)
    return schema


def _described(field: StoredField) -> dict[str, Any]:
    if field.encoding in ENCODINGS:
        return {"type": "bytes"}
    if not field.shape or field.type in TEXT:
        return {"type": field.encoding}
    flat = field.shape.count(-1) > 1 or 0 in field.shape
    return {"shape": [-1] if flat else list(field.shape), "type": field.encoding}


def most_bytes(fields: Fields) -> int:
    """A bound on the bytes of a row whose fields do not vary, with its lengths and width codes."""
    total = 32.0
    for field in fields.values():
        size = numpy_type(field.type if field.encoding == "raw" else field.encoding).itemsize
        total += math.prod(field.shape) * (size + 0.25) + len(field.key) + 16
    return math.ceil(total)


def check_index_fields(names: Sequence[str], schema: dict[str, dict[str, Any]]) -> None:
    for name in names:
        if name not in schema:
            raise ValueError(f"Unknown field {name!r} in index_fields.{suggestion(name, schema)}")
        if "shape" in schema[name] or schema[name]["type"] == "bytes":
            raise ValueError(
                f"index_fields can name only single numbers and strings, not {name!r}."
            )
        if (
            name[0].isdigit()
            or name.upper() == "INC"
            or [n.lower() for n in names].count(name.lower()) > 1
        ):
            raise ValueError(
                f"MindSpore cannot index {name!r}: a name must not start with a digit, be 'inc', "
                "or differ from another only in upper and lower case. Rename it with names=."
            )


def check_file_name(name: str) -> None:
    if bad := _BAD_IN_FILE_NAME.search(name):
        raise ValueError(
            f"MindSpore cannot open {name!r}, because of the {bad[0]!r}. Choose another name."
        )
