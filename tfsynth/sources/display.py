"""A source as text and as HTML."""

import inspect
import reprlib
from collections.abc import Mapping
from typing import Any

from tfsynth import storage
from tfsynth.display import html_table
from tfsynth.sources.construction import with_paths

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 120


def as_call(cls: type, arguments: Mapping[str, Any]) -> str:
    """The call of the class with those arguments that are not at their defaults."""
    declared = inspect.signature(cls).parameters
    shown = [
        f"{name}={_shown(value)}"
        for name, value in arguments.items()
        if name not in declared or _shown(value) != _shown(declared[name].default)
    ]
    return f"{cls.__name__}({', '.join(shown)})"


def as_html(source: Any) -> str:
    """A table of the source's extent, position and fields, and one of its baseline."""
    extent = "endless" if source.size is None else f"{len(source):,}"
    rows = [("batches", extent), ("split", source.split), ("epoch", str(source.epoch))]
    rows += [("skip", f"{source.skip:,}")] if source.skip else []
    for name, spec in with_paths(source.element_spec):
        place = "".join(f"[{step!r}]" for step in name)
        rows.append((f"batch{place}", f"{spec.dtype.name} {spec.shape.as_list()}"))
    baseline = source.baseline
    return html_table(repr(source), rows) + (baseline._repr_html_() if baseline else "")


def _shown(value: Any) -> str:
    value = storage.redacted(value) if isinstance(value, str) else value
    return _SHORT.repr(value).replace("\n", " ")
