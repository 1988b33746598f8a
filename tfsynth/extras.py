"""Imports of optional dependencies."""

import importlib
from typing import Any


def require(module: str, extra: str, purpose: str) -> Any:
    """Import ``module``, or say which extra provides it. ``purpose`` starts the sentence."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing(module, extra, purpose) from error


def missing(module: str, extra: str, purpose: str) -> ModuleNotFoundError:
    """The error for an extra that is not installed."""
    return ModuleNotFoundError(
        f"{purpose} needs {module.partition('.')[0]}, which comes with the extra "
        f'tfsynth[{extra}]. In a clone of tfsynth, run: pip install ".[{extra}]"',
        name=module,
    )
