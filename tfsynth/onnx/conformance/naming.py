"""Turns a ``backend`` argument into the text by which another process can import it."""

import inspect
import re
from typing import Any

NAMED = ("onnxruntime", "openvino", "reference")
_IMPORTABLE = re.compile(r"(?!__main__\b)[^\W\d]\w*(\.\w+)*(:\w+(\.\w+)*)?")


def backend_name(backend: Any) -> str:
    """One of ``NAMED``, ``package.module`` or ``package.module:Class``."""
    name = backend
    if inspect.ismodule(backend):
        name = backend.__name__
    elif inspect.isclass(backend):
        name = f"{backend.__module__}:{backend.__qualname__}"
    if isinstance(name, str) and _IMPORTABLE.fullmatch(name) and not name.endswith(".py"):
        return name
    raise (ValueError if isinstance(name, str) else TypeError)(
        f"backend must be {', '.join(map(repr, NAMED))}, or a module or class that another process "
        f"can import, such as 'mypackage.backend' or 'mypackage.backend:Backend'; got {name!r}."
    )
