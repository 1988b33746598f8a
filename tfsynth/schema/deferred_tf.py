"""Stands for ``tensorflow``, and imports it at first use. Describing records must not need it."""

import importlib
from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("__"):  # which tools ask of every module
        raise AttributeError(name)
    return getattr(importlib.import_module("tensorflow"), name)
