"""A source's flags, from its signature and docstring, so that a new source needs no code here."""

import inspect
import json
import re
import types
import typing
from collections.abc import Sequence
from typing import Any

import click

_NUMBER = re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)


class _Value(click.ParamType):
    """Text as the first of an annotation's types that it fits."""

    def __init__(self, annotation: Any) -> None:
        union = (
            isinstance(annotation, types.UnionType) or typing.get_origin(annotation) is typing.Union
        )
        options = typing.get_args(annotation) if union else (annotation,)
        self.kinds = {typing.get_origin(option) or option for option in options}
        self.listed = bool(self.kinds & {Sequence, tuple, list})
        inner = [item for option in options for item in typing.get_args(option)]
        self.item = _Value(inner[0]) if self.listed and inner else None
        numeric = self.kinds & {int, float} and str not in self.kinds
        self.name = "a,b,..." if self.listed else "number" if numeric else "text"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not isinstance(value, str):
            return value
        if type(None) in self.kinds and value.lower() == "none":
            return None
        if bool in self.kinds and value.lower() == "true":
            return True
        if self.listed:
            items = [item.strip() for item in value.strip("()[] ").split(",") if item.strip()]
            return tuple(
                self.item.convert(item, param, ctx) if self.item else item for item in items
            )
        # A label such as "2020" may be a name, so a position that could be one stays text.
        if self.kinds >= {str, int} and float not in self.kinds:
            return value
        if self.kinds & {int, float} and _NUMBER.fullmatch(value):
            return int(value) if value.lstrip("+-").replace("_", "").isdigit() else float(value)
        if self.name == "number":
            self.fail(f"{value!r} is not a number.", param, ctx)
        return json.loads(value) if Any in self.kinds and value.startswith("{") else value


def some_or_all(flag: str, annotation: Any, help: str) -> click.Option:
    """A flag that takes a list of names, and alone stands for True."""
    settings: dict[str, Any] = {"is_flag": False, "flag_value": "true", "metavar": "[a,b,...]"}
    return click.Option([f"--{flag}"], type=_Value(annotation), help=help, **settings)


def parameters(source: type) -> list[click.Parameter]:
    """What the source reads, such as a file, is an argument; everything else is a flag."""
    found: list[click.Parameter] = []
    entries = re.findall(r"^    (\w+): (.*(?:\n     .*)*)", inspect.getdoc(source) or "", re.M)
    described = {name: " ".join(text.replace("``", "").split()) for name, text in entries}
    for name, declared in inspect.signature(source, eval_str=True).parameters.items():
        value, flag = _Value(declared.annotation), name.replace("_", "-")
        required, help = declared.default is declared.empty, described.get(name, "")
        if required and value.name == "text":
            found.append(click.Argument([name]))
        elif bool in value.kinds and value.listed:
            found.append(some_or_all(flag, declared.annotation, help))
        elif bool in value.kinds:
            found.append(click.Option([f"--{flag}/--no-{flag}"], default=None, help=help))
        elif not any("Callable" in str(kind) for kind in value.kinds):
            default = declared.default
            shown = ",".join(map(str, default)) if isinstance(default, tuple) else default
            if not required and default is not None:
                help += f" [default: {shown}]"
            found.append(click.Option([f"--{flag}"], type=value, required=required, help=help))
    return found
