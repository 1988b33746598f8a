"""Writes ``api.md`` from the docstrings. Run it with ``make docs``."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe

import tfsynth

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """# API reference

Every public name, as `help()` shows it. `make docs` generates this page from the docstrings.
"""


def public_objects() -> Iterator[tuple[str, Any]]:
    """Each public function and class under its full name, each class followed by its members."""
    names = sorted({*tfsynth.__all__, "inspect", "onnx", "random"}, key=lambda n: (n.lower(), n))
    found = {name: getattr(tfsynth, name) for name in ["Source", *names]}  # Others point to it.
    for name, module in list(found.items()):
        if inspect.ismodule(module):
            found |= {f"{name}.{member}": getattr(module, member) for member in module.__all__}
    seen = []
    for name, thing in found.items():
        if callable(thing) and thing not in seen:
            seen.append(thing)
            yield f"tfsynth.{name}", thing
            if inspect.isclass(thing):
                yield from ((f"tfsynth.{name}.{key}", value) for key, value in members(thing))


def members(cls: type) -> Iterator[tuple[str, Any]]:
    """The methods and properties that the class adds to those of its bases."""
    inherited = {name for base in cls.__mro__[1:] for name in vars(base)}
    for name in sorted(vars(cls).keys() - inherited):
        value = getattr(cls, name)
        if not name.startswith("_") and (inspect.isroutine(value) or isinstance(value, property)):
            yield name, value


def parameters(thing: Any) -> list[inspect.Parameter]:
    """What a caller passes, without annotations."""
    function = thing.__init__ if inspect.isclass(thing) else thing
    if not inspect.isfunction(function) and not inspect.ismethod(function):
        return []
    return [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self" and not parameter.name.startswith("_")
    ]


def sections(thing: Any) -> list[griffe.DocstringSection]:
    """The parts of a docstring. It is read at run time, since sources add their options to it."""
    return griffe.Docstring(thing.__doc__ or "").parse(
        "google", warnings=False, returns_multiple_items=False, returns_named_value=False
    )


def markdown(text: str) -> str:
    """Docstring text with Markdown's code marks, and with its doctests fenced."""
    parts = re.split(r"(^>>> .*(?:\n.+)*)", text, flags=re.M)
    parts[::2] = [prose.replace("``", "`") for prose in parts[::2]]
    parts[1::2] = [f"```pycon\n{example}\n```" for example in parts[1::2]]
    return "".join(parts)


def rendered(section: griffe.DocstringSection) -> str:
    kind, value = section.kind.value, section.value
    if kind == "text":
        return markdown(value)
    if kind == "admonition":
        return markdown(value.description)
    if kind == "examples":
        return markdown("\n\n".join(text for _, text in value))
    if kind in ("returns", "yields"):
        # griffe takes whatever stands before a colon for a type.
        text = ": ".join(filter(None, [value[0].annotation, value[0].description]))
        return f"**{kind.capitalize()}** {markdown(text)}"
    lines = []
    for entry in value:
        name = getattr(entry, "name", None) or entry.annotation
        text = " ".join(markdown(entry.description).split())
        lines.append(f"- `{name}`: {text}" if name else text)
    return f"**{kind.capitalize()}**\n\n" + "\n".join(lines)


def page() -> str:
    parts, shared = [INTRODUCTION.strip()], {}
    for name, thing in public_objects():
        is_member = "." in getattr(thing, "__qualname__", ".")
        parts.append(f"{'###' if is_member else '##'} {name}")
        if not isinstance(thing, property):
            signature = inspect.Signature(parameters(thing))
            parts.append(f"`{name.rpartition('.')[2]}{signature}`")
        parts += [rendered(section) for section in without_repeats(name, thing, shared)]
    return "\n\n".join(parts) + "\n"


def without_repeats(
    name: str, thing: Any, shared: dict[tuple[str, str], str]
) -> Iterator[griffe.DocstringSection]:
    """The sections, in which a run of arguments that an earlier entry has points to that entry."""
    for section in sections(thing):
        if section.kind.value == "parameters":
            owners: dict[str, list[griffe.DocstringParameter]] = {}
            for entry in section.value:
                owner = shared.setdefault((entry.name, entry.description), name)
                owners.setdefault(owner, []).append(entry)
            for owner, entries in owners.items():
                if owner != name and len(entries) > 3:
                    names = "`, `".join(entry.name for entry in entries)
                    link = f"As for [`{owner}`](#{owner.replace('.', '').lower()})."
                    section.value = [entry for entry in section.value if entry not in entries]
                    section.value.append(griffe.DocstringParameter(names, description=link))
        yield section


if __name__ == "__main__":
    PAGE.write_text(page())
