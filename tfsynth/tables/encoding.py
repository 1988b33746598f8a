"""From a table's columns to features and a label."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfsynth import arguments
from tfsynth.tables.backends.base import Table
from tfsynth.tables.changes import changed

_MOST_CLASSES = 1 << 20
_POSITION = re.compile(r"-?[0-9]+")


class Features:
    """Chooses columns, and turns their cells into ``(float32 features, label)``.

    Making one scans the table only if it must: for class names, or for rows to drop.
    """

    def __init__(
        self, table: Table, label: Any, features: Any, one_hot: bool, missing: Any
    ) -> None:
        self._table, self._drops = table, missing == "drop"
        self._fill = None if isinstance(missing, str) else missing
        self.label = None if label is None else _find(table, label, "label")
        if one_hot and self.label is None:
            raise ValueError("one_hot=True needs a label, but label is None.")
        self.features, self.left_out = _choose(table, features, self.label)
        self.columns = [*self.features, *([] if self.label is None else [self.label])]
        table.require_readable(self.columns)
        self._widths = [_width(table.schema.field(name).type) for name in self.features]
        self._label_type = pa.null() if self.label is None else _label_type(table, self.label)
        self._named = one_hot or _is_text(self._label_type)
        self.structure: Any = 0 if self.label is None else (0, 0)
        self.classes: pa.Array | None = None
        self.dropped = np.zeros(0, np.int64)

    @property
    def record_bytes(self) -> int:
        """What one encoded row takes."""
        return 4 * sum(self._widths) + 8 * (self.label is not None)

    @property
    def columns_to_study(self) -> list[str]:
        """The columns that ``study`` must see before any row can be encoded."""
        return self.columns if self._drops else self.columns[-1:] * self._named

    @property
    def class_names(self) -> list[Any] | None:
        """What each class index stands for, if labels are indices."""
        if self.classes is None:
            return None
        names = self.classes.to_pylist()
        return [int(name) for name in names] if self._label_type == pa.float32() else names

    def example(self) -> list[np.ndarray]:
        """The fields of one record, for their types and shapes."""
        fraction = not self._named and self._label_type == pa.float32()
        x, y = np.zeros((1, sum(self._widths)), "f"), np.zeros(1, "f" if fraction else np.int64)
        return [x] if self.label is None else [x, y]

    def study(self, parts: Iterable[pa.Table]) -> None:
        """Find the rows to drop, and the classes among the others."""
        dropped, start, classes = [np.zeros(0, np.int64)], 0, set()
        for part in parts:
            labels = None if self.label is None else self._labels(part)
            length = len(part)
            if self._drops:
                whole = np.isfinite(self._matrix(part)).all(axis=1)
                if labels is not None:
                    whole &= labels.is_valid().to_numpy(zero_copy_only=False)
                    labels = labels.filter(whole)
                dropped.append(start + np.flatnonzero(~whole))
            if self._named and labels is not None:
                classes.update(labels.unique().drop_null().to_pylist())
                self._check_classes(classes)
            start += length
        self.dropped = np.concatenate(dropped)
        if self._named:
            self.classes = pa.array(sorted(classes), self._label_type)

    def encode(self, part: pa.Table, rows: np.ndarray) -> list[np.ndarray]:
        """The fields of a part, whose rows are these of the table. A class is still an index."""
        x = self._matrix(part)
        if not (finite := np.isfinite(x)).all():
            if self._fill is None:
                at, cell = np.argwhere(~finite)[0]
                name = self.features[np.cumsum(self._widths).searchsorted(cell, "right")]
                raise self._unusable(part, at, rows[at], name, ", a number to fill in,")
            x[~finite] = self._fill
        if self.label is None:
            return [x]
        labels = self._labels(part)
        if labels.null_count:
            # Filling in a label would be making up an answer.
            at = pc.index(labels.is_null(), True).as_py()
            raise self._unusable(part, at, rows[at], self.label, "")
        if self.classes is not None:
            labels = pc.index_in(labels, self.classes).cast(pa.int64())
            if labels.null_count:
                raise changed(self._table.name)
        return [x, labels.to_numpy()]

    def _matrix(self, part: pa.Table) -> np.ndarray:
        by_column, start = np.empty((sum(self._widths), len(part)), np.float32), 0
        with np.errstate(over="ignore"):
            for name, width in zip(self.features, self._widths):
                by_column[start : start + width] = _numbers(part[name]).reshape(-1, width).T
                start += width
        return by_column.T

    def _labels(self, part: pa.Table) -> pa.Array:
        """The label column in its final type, with null for whatever is no label."""
        labels = part[self.label].combine_chunks()
        if pa.types.is_dictionary(labels.type):
            labels = labels.dictionary_decode()
        if pa.types.is_floating(self._label_type):
            with np.errstate(over="ignore"):
                values = _numbers(part[self.label]).astype(np.float32)
            return pa.array(values, mask=~np.isfinite(values))
        labels = labels.cast(self._label_type)
        if _is_text(self._label_type):
            return pc.if_else(pc.equal(pc.binary_length(labels), 0), None, labels)
        return labels

    def _check_classes(self, classes: set[Any]) -> None:
        fraction = pa.types.is_floating(self._label_type) and next(
            (value for value in classes if not value.is_integer()), None
        )
        if fraction or len(classes) > _MOST_CLASSES:
            holds = f"fractions such as {fraction:g}" if fraction else "over a million values"
            raise ValueError(
                f"{self._table.name}: the label {self.label!r} holds {holds}, so it names no "
                "classes. Name another column with label=."
            )

    def _unusable(self, part: pa.Table, at: int, row: int, name: str, also: str) -> ValueError:
        value = part[name][int(at)].as_py()
        empty = value is None or isinstance(value, str | bytes | list) or value != value
        fault = "has no value" if empty else f"holds {value!r}, which is no finite float32"
        return ValueError(
            f"{self._table.where(int(row))}, column {name!r} {fault}. Pass missing='drop' to skip "
            f"such rows{also} or leave the column out."
        )


def _find(table: Table, column: Any, role: str) -> str:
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
            return _find(table, int(column), role)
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


def _choose(table: Table, features: Any, label: str | None) -> tuple[list[str], dict[str, str]]:
    """The features, and why each other column was left out if none were listed."""
    if features is not None:
        listed = [features] if isinstance(features, str) or not np.iterable(features) else features
        if isinstance(listed, set | frozenset):
            raise TypeError("features must be a list, since a set has no order.")
        names = [_find(table, column, "each feature") for column in listed]
        table.require_readable(names)
        for name in names:
            if name == label:
                raise ValueError(
                    f"{name!r} is both the label and a feature. Name another label, or None."
                )
            kind = table.schema.field(name).type
            if not _width(kind) and kind != pa.null():
                raise ValueError(
                    f"{table.name}: the feature {name!r} is {_describe(kind)}, not numbers. Encode "
                    "it with transform=, or leave it out."
                )
        if not names:
            raise ValueError("features is empty. List some columns, or leave it at None.")
        return names, {}
    data, names, left_out = set(table.data_columns()), [], {}
    for field in table.schema:
        if field.name == label:
            continue
        if field.name not in data:
            left_out[field.name] = "a saved row index"
        elif (field.type != pa.null() and _width(field.type)) or field.name in table.problems:
            names.append(field.name)
        else:
            left_out[field.name] = _describe(field.type)
    if not names:
        found = "; ".join(f"{name!r} is {what}" for name, what in list(left_out.items())[:10])
        raise ValueError(
            f"{table.name} has no column of numbers{f' beside the label {label!r}' * bool(label)}"
            f"{f' ({found})' * bool(found)}. Pass label=None to use that one, or a transform."
        )
    return names, left_out


def _label_type(table: Table, label: str) -> pa.DataType:
    kind = _plain(table.schema.field(label).type)
    if _is_text(kind):
        return pa.large_binary() if "binary" in str(kind) else pa.large_string()
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return pa.float32()
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return pa.int64()
    raise ValueError(
        f"{table.name}: the label {label!r} is {_describe(kind)}, not numbers or text. Name "
        "another column with label=, or pass label=None or a transform."
    )


def _plain(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _is_text(kind: pa.DataType) -> bool:
    return re.fullmatch(r"(large_)?(string|binary)(_view)?", str(_plain(kind))) is not None


def _width(kind: pa.DataType) -> int:
    """How many features a column of this type gives; 0 if it is not made of numbers."""
    kind = _plain(kind)
    if pa.types.is_fixed_size_list(kind):
        return kind.list_size * _width(kind.value_type)
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return int(kind == pa.null() or any(test(kind) for test in tests))


def _describe(kind: pa.DataType) -> str:
    if pa.types.is_temporal(kind):
        return "dates or times"
    return "text" if _is_text(kind) else "empty" if kind == pa.null() else str(kind)


def _numbers(column: pa.ChunkedArray) -> np.ndarray:
    """A column's numbers in a flat array, with NaN for each empty cell."""
    cells = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_fixed_size_list(cells.type):
        size = cells.type.list_size
        values = _numbers(
            pa.chunked_array([cells.values.slice(cells.offset * size, len(cells) * size)])
        )
        empty = cells.is_null().to_numpy(zero_copy_only=False)
        return np.where(empty.repeat(_width(cells.type)), np.nan, values) if empty.any() else values
    if not (pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type)):
        cells = cells.cast(pa.float64())
    return cells.to_numpy(zero_copy_only=False)
