"""What a table's columns hold, and which of them are the label and the features."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from tfsynth import arguments, storage
from tfsynth.tables.backends.base import Table, as_array, is_sign

_POSITION = re.compile(r"-?[0-9]+")
_NAMED_AS_ID = re.compile(r"(?:^|[\W_])(?i:id)$|[a-z](?:Id|ID)$")
_FEW_CATEGORIES, _MANY_CATEGORIES, _ROWS_PER_CATEGORY = 20, 256, 5


@dataclass
class Choice:
    """The feature columns, those of them that are categorical, and why others were left out."""

    features: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)


def find(table: Table, column: Any, role: str) -> str:
    """The name of the column that a name or a position stands for."""
    names = table.data_columns()
    if isinstance(column, str):
        if column in table.schema.names:
            return column
        # An accent may be typed as one character or as two.
        for name in table.schema.names:
            if unicodedata.normalize("NFC", name) == unicodedata.normalize("NFC", column):
                return name
        # The command line has only text. Digits are a position unless columns are named by them.
        if _POSITION.fullmatch(column) and not any(map(_POSITION.fullmatch, names)):
            return find(table, int(column), role)
        hint = arguments.suggestion(column, table.schema.names)
        raise ValueError(f"{table.name} has no column {column!r}.{hint}")
    if isinstance(column, bool) or not isinstance(column, int | np.integer):
        raise TypeError(f"{role} must be a column's name or position, got {column!r}.")
    if column >= 0 and str(column) in names and names.index(str(column)) != column:
        raise ValueError(
            f"{column} could be a position, or the column of that name. Pass a name as text, "
            f"such as '{column}'."
        )
    if not -len(names) <= column < len(names):
        raise ValueError(f"{table.name} has {len(names)} columns, so none at position {column}.")
    return names[column]


def choose(table: Table, label: str | None, features: Any, categorical: Any) -> Choice:
    """Settle ``Sample``'s arguments. Only ``categorical=True`` without ``features`` reads rows."""
    automatic = isinstance(categorical, bool | np.bool_)
    listed = [] if automatic else _find_all(table, categorical, label, "categorical")
    if features is None:
        choice = _all_usable(table, label, listed, automatic and categorical)
    else:
        choice = _as_listed(table, _find_all(table, features, label, "features"), listed)
        if automatic and categorical:
            choice.categorical = [name for name in choice.features if _is_coded(table, name)]
    table.require_readable(
        name
        for name in choice.features
        if name not in choice.categorical or name not in table.mixed
    )
    for name in choice.features:
        kind = table.schema.field(name).type
        if name in choice.categorical and pa.types.is_nested(plain(kind)):
            raise ValueError(f"{table.name}: {name!r} is {kind}, so it cannot be categorical.")
        if name not in choice.categorical and not width(kind):
            raise ValueError(
                f"{table.name}: the feature {name!r} is {describe(kind)}, not numbers. Leave it "
                f"out, or pass categorical=[{name!r}] to one-hot encode it."
            )
    return choice


def _find_all(table: Table, columns: Any, label: str | None, role: str) -> list[str]:
    if isinstance(columns, set | frozenset) and role == "features":
        raise TypeError("features must be a list, since a set has no order.")
    listed = [columns] if isinstance(columns, str) or not np.iterable(columns) else columns
    names = [find(table, column, f"each entry of {role}") for column in listed]
    if label in names:
        raise ValueError(f"{label!r} is both the label and a feature. Name another label, or None.")
    return names


def _as_listed(table: Table, features: list[str], categorical: list[str]) -> Choice:
    if not features:
        raise ValueError("features is empty. List some columns, or leave it at None.")
    for name in categorical:
        if name not in features:
            raise ValueError(f"{name!r} is listed as categorical. List it as a feature too.")
    return Choice(features, categorical)


def _all_usable(table: Table, label: str | None, listed: list[str], detect: bool) -> Choice:
    choice, data = Choice(), set(table.data_columns())
    others = [column for column in table.schema if column.name != label]
    doubtful = [c.name for c in others if detect and c.name in data and _needs_count(table, c)]
    counts = storage.retried(lambda: _count_values(table, doubtful)) if doubtful else {}
    for column in others:
        name, reason = column.name, None
        if name in listed:
            choice.categorical.append(name)
        elif name not in data:
            reason = "a saved row index"
        elif name in counts:
            reason = _why_not_categorical(table, name, *counts[name])
            if reason is None and _is_coded(table, name):
                choice.categorical.append(name)
        elif name not in table.problems and (column.type == pa.null() or not width(column.type)):
            reason = describe(column.type)
        if reason is None:
            choice.features.append(name)
        else:
            choice.left_out[name] = reason
    if not choice.features:
        raise _no_features(table, label, choice.left_out, detect)
    return choice


def _is_coded(table: Table, name: str) -> bool:
    """Whether a column's type says that its values are names rather than amounts."""
    kind = table.schema.field(name).type
    readable = name in table.mixed or name not in table.problems
    return readable and (is_text(kind) or pa.types.is_dictionary(kind))


def _needs_count(table: Table, column: pa.Field) -> bool:
    is_id = pa.types.is_integer(column.type) and _NAMED_AS_ID.search(column.name)
    return bool(is_id) or _is_coded(table, column.name)


def _count_values(table: Table, names: Sequence[str]) -> dict[str, tuple[int, int]]:
    """Each column's distinct values, counted until they are too many, and its filled cells."""
    seen: dict[str, set[str]] = {name: set() for name in names}
    filled = dict.fromkeys(names, 0)
    for part in table.scan(names):
        for name in names:
            if len(seen[name]) <= _MANY_CATEGORIES:
                texts, index = as_categories(part[name])
                counts = np.bincount(index, minlength=len(texts)).tolist()
                found = [(text, count) for text, count in zip(texts, counts) if text and count]
                seen[name].update(text for text, _ in found)
                filled[name] += sum(count for _, count in found)
    return {name: (len(seen[name]), filled[name]) for name in names}


def _why_not_categorical(table: Table, name: str, distinct: int, filled: int) -> str | None:
    if not distinct:
        return "empty"
    # In a table of a few rows, even true categories may all differ.
    if distinct <= 4 or (distinct <= _FEW_CATEGORIES and distinct < filled):
        return None
    if name in table.mixed:
        if is_sign(table.mixed[name]):
            raise ValueError(table.problems[name])
        return f"numbers mixed with text such as {table.mixed[name][:30]!r}"
    if not _is_coded(table, name):
        return "identifiers"
    if distinct <= min(_MANY_CATEGORIES, filled // _ROWS_PER_CATEGORY):
        return None
    return "too many different values"


def _no_features(
    table: Table, label: str | None, left_out: dict[str, str], detect: bool
) -> ValueError:
    beside = "" if label is None else f" beside the label {label!r}"
    found = "; ".join(f"{name!r}: {reason}" for name, reason in list(left_out.items())[:10])
    if not found:
        return ValueError(f"{table.name} has no column{beside}. Pass label=None to use that one.")
    fix = "categorical=[...] to name columns" if detect else "categorical=True to encode text"
    return ValueError(f"{table.name} has no column of numbers{beside} ({found}). Pass {fix}.")


def category_name(value: Any) -> str:
    """A value as text, the same whichever type a table gives it. An empty cell is ""."""
    if isinstance(value, Decimal):
        value = int(value) if value == value.to_integral_value() else float(value)
    if isinstance(value, float):
        return "" if value != value else str(int(value) if value.is_integer() else value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return "" if value is None else str(value)


def as_categories(column: pa.ChunkedArray) -> tuple[list[str], np.ndarray]:
    """Names, which may repeat or be unused, and the position of each cell's name among them."""
    cells = as_array(column)
    if pa.types.is_dictionary(cells.type) and len(cells.dictionary) > len(cells):
        cells = cells.dictionary_decode()
    if cells.null_count == len(cells):
        return [""], np.zeros(len(cells), np.int32)
    if not pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_encode()
    values = cells.dictionary
    if values.type == pa.float32():  # so that 0.1 is not named 0.10000000149011612
        values = values.cast(pa.string()).cast(pa.float64())
    names = [*map(category_name, values.to_pylist()), ""]
    index = cells.indices.cast(pa.int32())
    return names, (index.fill_null(len(names) - 1) if index.null_count else index).to_numpy()


def in_order(names: Iterable[str], kind: pa.DataType) -> tuple[str, ...]:
    """Category names, sorted as the values that they stand for, with the empty one first."""
    if width(kind) and plain(kind) != pa.bool_():
        return tuple(sorted(names, key=lambda name: (float(name or "-inf"), name)))
    return tuple(sorted(names))


def plain(kind: pa.DataType) -> pa.DataType:
    """The type of a column's values, even if it stores them as a dictionary."""
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def is_text(kind: pa.DataType) -> bool:
    """Whether a column holds text or bytes."""
    return re.fullmatch(r"(large_)?(string|binary)(_view)?", str(plain(kind))) is not None


def width(kind: pa.DataType) -> int:
    """How many features a column of this type gives; 0 if it is not made of numbers."""
    kind = plain(kind)
    if pa.types.is_fixed_size_list(kind):
        return kind.list_size * width(kind.value_type)
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return int(kind == pa.null() or any(test(kind) for test in tests))


def describe(kind: pa.DataType) -> str:
    """A column's type in words."""
    if pa.types.is_temporal(kind):
        return "dates or times"
    return "text" if is_text(kind) else "empty" if kind == pa.null() else str(kind)


def numbers(column: pa.ChunkedArray) -> np.ndarray:
    """A column's numbers in a flat array, with NaN for each empty cell."""
    cells = as_array(column)
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_fixed_size_list(cells.type):
        size = cells.type.list_size
        inner = cells.values.slice(cells.offset * size, len(cells) * size)
        values = numbers(pa.chunked_array([inner]))
        empty = cells.is_null().to_numpy(zero_copy_only=False)
        return np.where(empty.repeat(width(cells.type)), np.nan, values) if empty.any() else values
    if not (pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type)):
        cells = cells.cast(pa.float64())
    return cells.to_numpy(zero_copy_only=False)
