"""Keeps the modules that stored pickles name importable after they have moved."""

import importlib
import sys
from types import ModuleType
from typing import Any

# Each module of an earlier release, and where its classes are now.
MOVED = {
    "sources.clusters": "sources.tasks.gaussian",
    "sources.linear": "sources.tasks.regression",
    "sources.markov": "sources.tasks.tokens",
    "sources.memory": "sources.tasks.sequences",
    "sources.messages": "sources.tasks.onehot",
    "sources.pictures": "sources.tasks.images",
    "sources.schemas": "sources.fields.source",
    "tables.csv": "tables.backends.csv",
    "tables.csv.cells": "tables.backends.csv.cells",
    "tables.csv.grid": "tables.backends.csv.grid",
    "tables.csv.table": "tables.backends.csv.table",
    "tables.database": "tables.backends.database",
    "tables.frames": "tables.backends.frames",
    "tables.parquet": "tables.backends.parquet",
    "tables.postgres": "tables.backends.postgres",
    "tables.spark": "tables.backends.spark",
    "tables.sql": "tables.backends.sql",
}


class _Forwarder(ModuleType):
    def __getattr__(self, name: str) -> Any:
        # Tools that walk sys.modules ask for names such as __file__, and must cause no import.
        if name.startswith("__"):
            raise AttributeError(name)
        new = MOVED[self.__name__.removeprefix("tfsynth.")]
        return getattr(importlib.import_module(f"tfsynth.{new}"), name)


def register_old_names() -> None:
    """Put a stand-in for each old module where ``pickle`` looks for it."""
    for old in MOVED:
        sys.modules.setdefault(f"tfsynth.{old}", _Forwarder(f"tfsynth.{old}"))
