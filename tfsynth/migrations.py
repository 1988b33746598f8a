"""Turns the recipes and pickles that earlier releases stored into today's arguments."""

import dataclasses
import importlib
import os
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeAlias

import tfsynth

Arguments: TypeAlias = dict[str, Any]

# Of recipes and pickles. One that states no version has version 1.
VERSION = 2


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
    options = {name: value for name, value in recipe["options"].items() if name != "skip"}
    return recipe | {"options": options | dict.fromkeys(unseen)}


def _without_version(recipe: Any) -> Any:
    """A recipe as releases before 2.0 spelled the same call."""
    if isinstance(recipe, list):
        return [_without_version(part) for part in recipe]
    if not isinstance(recipe, dict):
        return recipe
    dropped = "version" if {"source", "stream"} <= recipe.keys() else None
    return {key: _without_version(part) for key, part in recipe.items() if key != dropped}


def _sample(arguments: Arguments) -> Arguments:
    from tfsynth.tables import CSV
    from tfsynth.tables.backends.csv.table import CsvTable
    from tfsynth.tables.paths import find_files

    # Release 1.1 only warned of what these two allow.
    arguments = _with_pooled_holdout(arguments) | {"allow_unknown": True, "allow_na_class": True}
    table: Any = arguments.get("table")
    if isinstance(old := getattr(table, "rows", None), CsvTable):
        options = _as_detected(old._options, old._files)
        if options != old._options:
            table._given = options
        table.rows = CsvTable(old.name, old._files, options, 0, None, old.declared_text, False)
    elif old is not None:
        return _without_structs(arguments, old)
    elif isinstance(table, str) or (isinstance(table, dict) and "CSV" in table):
        given = CSV(table) if isinstance(table, str) else CSV(**table["CSV"])
        files = find_files(given.path)
        path = _joining_splits(str(given.path), files)
        if files[0].is_parquet():
            return _without_structs(arguments | {"table": path}, _with_whole_structs(files))
        options = _as_detected(dataclasses.replace(given, path=path), files)
        if options != given:
            return arguments | {"table": options}
    return arguments


def _joining_splits(path: str, files: list[Any]) -> str:
    """For a folder of several splits, which release 1.1 joined, a glob of the same files."""
    from tfsynth import storage
    from tfsynth.tables.paths import find_files, require_one_split

    try:
        require_one_split(path, files)
    except ValueError:
        suffix = os.path.splitext(files[0].path)[1]
        for pattern in f"**/*{suffix}", f"**/*{suffix}*", "*":
            glob = storage.join(path, pattern)
            if [file.path for file in find_files(glob)] == [file.path for file in files]:
                return glob
    return path


def _with_whole_structs(files: list[Any]) -> Any:
    """A Parquet table whose columns are listed as release 1.1 listed them."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    from tfsynth.columns.arrow import flattened
    from tfsynth.tables.backends.base import arrow_stream
    from tfsynth.tables.backends.parquet import ParquetTable

    table = ParquetTable(files[0].name, files)
    with arrow_stream(files[0]) as stream:
        stored = pq.read_schema(stream)
    flat = flattened(stored.empty_table()).column_names
    whole = [table.schema.field(each.name) if each.name in flat else each for each in stored]
    table.schema = pa.schema([*whole, *(each for each in table.schema if each.name not in flat)])
    return table


def _without_structs(arguments: Arguments, table: Any) -> Arguments:
    """Release 1.1 left structs out, so the columns that it chose are named."""
    from tfsynth.columns.arrow import flattened
    from tfsynth.tables.encoding import chosen_columns

    has_structs = flattened(table.schema.empty_table()).column_names != table.schema.names
    if not has_structs or arguments.get("encoder") or arguments.get("transform"):
        return arguments
    asked = {"label": -1, "features": None, "categorical": False} | arguments
    label, columns, _ = chosen_columns(
        table, asked["label"], asked["features"], asked["categorical"]
    )
    return arguments | {
        "label": label,
        "features": [column.name for column in columns],
        "categorical": [each.name for each in columns if each.categories is not None] or False,
    }


def _with_pooled_holdout(arguments: Arguments) -> Arguments:
    """Release 1.1 dealt a holdout over all files together."""
    return arguments | {"pooled_holdout": True} if arguments.get("holdout") else arguments


def _mixture(arguments: Arguments) -> Arguments:
    parts = arguments.get("sources", ())
    is_stored = any(getattr(part, "is_stored", False) for part in parts)
    return arguments | {"at_random": True} if is_stored else arguments


def _as_detected(options: Any, files: Sequence[Any]) -> Any:
    """The options of a CSV table, naming what release 1.1 found out by itself."""
    from tfsynth import storage
    from tfsynth.tables.backends.csv.table import CsvTable

    found = {file.relative.strip("/") or storage.split(file.path)[1]: file for file in files}
    if options.encoding is None:
        named = {name: _detected_encoding(file) for name, file in found.items()}
        encoding = next(iter(named.values())) if len(set(named.values())) == 1 else named
        options = dataclasses.replace(options, encoding=encoding)
    table = CsvTable(files[0].name, files, options, 0, None, (), False)
    # A column with only numbers such as 1,234 took its decimal mark from the other columns.
    if table.problems.keys() - table.mixed.keys() and len(table.decimal_marks) == 1:
        (mark,) = table.decimal_marks
        return dataclasses.replace(options, decimal=mark, thousands=".,".replace(mark, ""))
    return options


def _detected_encoding(file: Any) -> str | None:
    """Which of the encodings that release 1.1 knew a file has, if it needs a name now."""
    from tfsynth.tables import text

    with text.decompressed(file) as stream:
        start = stream.read(4096)
    if start.startswith((b"\xff\xfe\0\0", b"\0\0\xfe\xff")):
        return "utf-32"
    if b"\0" in start and not start.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
    try:
        for _ in text.blocks(file, None):
            pass
    except ValueError:
        return "cp1252"
    return None


# For each class, what turns its arguments of version 1 into those that give the same records now.
# A function gets JSON values from a recipe, and objects from a pickle.
_FROM_VERSION_1: dict[str, Callable[[Arguments], Arguments]] = {
    "Mixture": _mixture,
    "Records": _with_pooled_holdout,
    "Sample": _sample,
}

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
