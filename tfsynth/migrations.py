"""Turns the recipes and pickles that earlier releases stored into today's arguments."""

import importlib
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeAlias

import tfsynth

Arguments: TypeAlias = dict[str, Any]

# Of recipes and pickles. One that states no version has version 1.
VERSION = 2

# For each class, what turns its arguments of version 1 into those that give the same records now.
# A function gets JSON values from a recipe, and objects from a pickle.
_FROM_VERSION_1: dict[str, Callable[[Arguments], Arguments]] = {}


def upgraded(cls: type, arguments: Arguments, version: Any) -> Arguments:
    """Today's arguments and options for a source that was stored with this version."""
    if version not in (1, VERSION):
        raise ValueError(
            f"This source was stored in version {version!r} of the format, and this release reads "
            f"up to version {VERSION}; upgrade tfsynth."
        )
    constructing = next(base for base in cls.__mro__ if "__init__" in vars(base))
    if version == VERSION or not constructing.__module__.startswith("tfsynth."):
        return arguments
    return _FROM_VERSION_1.get(constructing.__name__, dict)(arguments)


def as_begun(source: Any, recipe: dict[str, Any] | None) -> Any:
    """If a write of version 1 with this recipe was of this source, the source with its records."""
    today = recipe_of(source)
    if recipe is None or today is None:
        return source if recipe is today else None
    if "version" in recipe or recipe.get("source") != today["source"]:
        return None
    spelled_alike = without_batching(_without_version(today)) == without_batching(recipe)
    try:
        began = tfsynth.from_config(recipe)
    except (ValueError, TypeError, OSError):  # such as a URL whose secret the recipe lacks
        return source if spelled_alike else None
    if without_batching(began.get_config()) == without_batching(today):
        return source
    return began if spelled_alike else None


def recipe_of(source: Any) -> dict[str, Any] | None:
    """A source's recipe, or None if it has none."""
    try:
        return source.get_config()
    except TypeError:
        return None


def without_batching(recipe: dict[str, Any]) -> dict[str, Any]:
    """A recipe without the options that do not show in files."""
    unseen = () if recipe["options"].get("shard") else ("batch_size", "drop_remainder", "fresh")
    return recipe | {"options": recipe["options"] | dict.fromkeys(unseen)}


def _without_version(recipe: Any) -> Any:
    """A recipe as releases before 2.0 spelled the same call."""
    if isinstance(recipe, list):
        return [_without_version(part) for part in recipe]
    if not isinstance(recipe, dict):
        return recipe
    dropped = "version" if {"source", "stream"} <= recipe.keys() else None
    return {key: _without_version(part) for key, part in recipe.items() if key != dropped}


# Each module of an earlier release, and where its classes are now.
MOVED = {
    "sources.clusters": "sources.tasks.gaussian",
    "sources.combinators": "sources",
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
