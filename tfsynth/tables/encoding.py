"""From a table's columns to features and a label."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tfsynth.columns.block import Block, Column
from tfsynth.columns.field import StoredField
from tfsynth.errors import warn
from tfsynth.formats.layout import Layout
from tfsynth.tables import columns
from tfsynth.tables.backends.base import Table, within
from tfsynth.tables.changes import changed
from tfsynth.tables.encoded import EncodedColumn, Encoding, expand, expand_in_graph, one_hot_places
from tfsynth.tables.labels import Label, plain_spelling

Scan = Callable[[Sequence[str]], Iterable[pa.Table]]
# The sorted rows that nothing is learned from, numbered among those that were not dropped.
Unseen = Callable[[], np.ndarray]

_MOST_CATEGORIES = 10_000
_EXACT_INTEGERS = 2**24  # in float32


class Features:
    """Turns rows into ``(float32 matrix, label)``, as ``encoder`` says once ``study`` has run.

    A categorical column takes one place in the matrix, for its category's index or -1. That keeps
    a large table small in memory, until a batch is made one-hot.
    """

    def __init__(self, table: Table, encoder: Encoding, one_hot: bool, learn: bool) -> None:
        if one_hot and encoder.label is None:
            raise ValueError("one_hot=True needs a label, but label is None.")
        self._table, self.encoder, self._learns = table, encoder, learn
        self._label = None
        if encoder.label is not None:
            self._label = Label(table, encoder.label, one_hot, encoder.class_names)
            if self._label.lacks_classes and not learn:
                raise ValueError(
                    f"The encoder has no classes, because it took the label {encoder.label!r} as "
                    "a number. To use classes, give the training table's Sample one_hot=True too."
                )
        self._label_columns = [] if encoder.label is None else [encoder.label]
        self.columns = [*(column.name for column in encoder.columns), *self._label_columns]
        self._one_hot = one_hot
        self.dropped = np.zeros(0, np.int64)
        self._ends = np.cumsum([column.width for column in encoder.columns])
        self._warned: set[str] = set()  # of these columns
        self._unknown: dict[EncodedColumn, Counter[str]] = {}

    @classmethod
    def like(cls, table: Table, encoder: Encoding, one_hot: bool) -> "Features":
        """Features that are encoded as those of another table were."""
        found = []
        for column in encoder.columns:
            name = columns.find(table, column.name, "a feature")
            if name != column.name and column.name.lstrip("-").isdigit():  # taken as a position
                raise ValueError(f"{table.name} has no column {column.name!r}.")
            if column.categories is None or name not in table.mixed:
                table.require_readable([name])
            kind = table.schema.field(name).type
            if column.categories is None and columns.width(kind) != column.width:
                raise ValueError(
                    f"{table.name}: the feature {name!r} is {columns.describe(kind)}, but the "
                    f"training table has numbers there ({column.width} in each row). Convert it."
                )
            found.append(dataclasses.replace(column, name=name))
        label = None if encoder.label is None else columns.find(table, encoder.label, "label")
        encoder = dataclasses.replace(encoder, columns=tuple(found), label=label)
        return cls(table, encoder, one_hot, learn=False)

    @property
    def record_bytes(self) -> int:
        """What one encoded row takes."""
        return 4 * int(self._ends[-1]) + 8 * len(self._label_columns)

    @property
    def needs_study(self) -> bool:
        """Whether ``study`` reads any rows."""
        return bool(self._columns_to_screen() or self._columns_to_learn() or self._categorical())

    @property
    def learns(self) -> bool:
        """Whether ``study`` finds means or categories, and so depends on the training rows."""
        return bool(self._columns_to_learn())

    @property
    def layout(self) -> Layout:
        """The fields of a finished record, once ``study`` has run."""
        fields = {"x": StoredField("float32", (one_hot_places(self.encoder)[2],))}
        if self._label is None:
            return Layout("x", fields)
        if self._one_hot:
            fields["y"] = StoredField("float32", (len(self.encoder.class_names or ()),))
        else:
            fields["y"] = StoredField(np.dtype(self._label.dtype).name)
        return Layout(("x", "y"), fields)

    def finished(self, block: Block) -> Block:
        """What ``encode`` gave, with one-hot vectors for its indices."""
        block = block | {"x": Column(expand(self.encoder, block["x"].values))}
        if self._one_hot:
            classes = np.arange(len(self.encoder.class_names or ()))
            block["y"] = Column((block["y"].values[:, None] == classes).astype(np.float32))
        return block

    def finished_in_graph(self, fields: dict[str, Any]) -> dict[str, Any]:
        """``finished`` for tensors."""
        import tensorflow as tf  # which encoding a table by itself does not need

        fields = fields | {"x": expand_in_graph(self.encoder, fields["x"])}
        if self._one_hot:
            fields["y"] = tf.one_hot(fields["y"], len(self.encoder.class_names or ()))
        return fields

    def batch(self, fields: Mapping[str, Any]) -> Any:
        """The features alone, or with the label."""
        return fields["x"] if self._label is None else (fields["x"], fields["y"])

    def study(self, scan: Scan, unseen: Unseen) -> None:
        """Find the rows to drop and the classes. Learn categories and means from training rows."""
        if names := self._columns_to_screen():
            self._screen(scan(names))
        if names := self._columns_to_learn():
            skipped = np.union1d(self.dropped, self.table_rows(unseen()))
            self._learn(names, (part for part, _ in without_rows(scan(names), skipped)))
        if known := self._categorical():
            parts = scan(list(dict.fromkeys(column.name for column in known)))
            self._count_unknown(known, (part for part, _ in without_rows(parts, self.dropped)))

    def refusals(self) -> dict[str, str]:
        """What ``study`` found that would spoil a model or a score, by the option to allow it."""
        found = {"allow_unknown": next(filter(None, map(self._too_new, self._unknown)), None)}
        if self._label is not None and self._learns:
            found["allow_na_class"] = self._label.gap_as_class()
        return {option: message for option, message in found.items() if message}

    def doubts(self) -> Iterator[str]:
        """Warnings about what ``study`` found."""
        if self._label is not None:
            yield from self._label.doubts()
        if self.encoder.missing == "mean" and len(self.dropped):
            yield (
                f"{self._table.name}: skipped {len(self.dropped):,} of {len(self._table):,} rows, "
                f"in which the label {self.encoder.label!r} has no value."
            )

    def table_rows(self, rows: np.ndarray) -> np.ndarray:
        """Where rows are in the table, from their numbers among those that were not dropped."""
        if not len(self.dropped):
            return rows
        return rows + (self.dropped - np.arange(len(self.dropped))).searchsorted(rows, "right")

    def encode(self, part: pa.Table, rows: np.ndarray) -> dict[str, np.ndarray]:
        """The fields of a part, whose rows are these of the table. A class is still an index."""
        x = self._matrix(part)
        if not (finite := np.isfinite(x)).all():
            fills = self._fills()
            if fills is None:
                at, place = np.argwhere(~finite)[0]
                name = self.columns[self._ends.searchsorted(place, "right")]
                fix = "missing='mean' or a number to fill it in, or leave the column out"
                raise self._unusable(part, at, rows[at], name, f", {fix}")
            np.copyto(x, fills, where=~finite)
        if self._label is None:
            return {"x": x}
        labels = self._label.cells(part)
        if labels.null_count:  # Filling in a label would be making up an answer.
            at = labels.is_null().index(True).as_py()
            raise self._unusable(part, at, rows[at], self._label.name, "")
        if not self._label.has_classes:
            return {"x": x, "y": labels.to_numpy()}
        classes = self._label.indices(labels)
        if (classes < 0).any():
            if self._learns:
                raise changed(self._table.name)
            at = int(classes.argmin())
            raise ValueError(
                f"{self._table.where(int(rows[at]))} has the class {labels[at].as_py()!r}, which "
                "the training table does not have. Join the two tables, and use holdout=."
            )
        return {"x": x, "y": classes}

    def _columns_to_screen(self) -> list[str]:
        if self.encoder.missing == "drop":
            return self.columns
        finds_classes = self._label is not None and self._label.lacks_classes
        return self._label_columns if finds_classes or self.encoder.missing == "mean" else []

    def _columns_to_learn(self) -> list[str]:
        means = self.encoder.missing == "mean"
        names = (c.name for c in self.encoder.columns if means or c.categories is not None)
        return list(dict.fromkeys(names)) if self._learns else []

    def _categorical(self) -> list[EncodedColumn]:
        """The columns whose categories come from another table."""
        return [] if self._learns else [c for c in self.encoder.columns if c.categories is not None]

    def _screen(self, parts: Iterable[pa.Table]) -> None:
        label, missing = self._label, self.encoder.missing
        finds_classes = label is not None and label.lacks_classes
        dropped, start = [np.zeros(0, np.int64)], 0
        for part in parts:
            whole = np.ones(len(part), bool)
            if missing == "drop":
                whole = np.isfinite(self._matrix(part)).all(axis=1)
            if label is not None:
                cells = label.cells(part)
                if missing in ("drop", "mean"):
                    whole &= cells.is_valid().to_numpy(zero_copy_only=False)
                if finds_classes:
                    label.note(cells if whole.all() else cells.filter(whole))
            dropped.append(start + np.flatnonzero(~whole))
            start += len(part)
        self.dropped = np.concatenate(dropped)
        if label is not None and finds_classes:
            label.settle()
            classes = tuple(label.class_names or ())
            self.encoder = dataclasses.replace(self.encoder, class_names=classes)

    def _learn(self, names: list[str], parts: Iterable[pa.Table]) -> None:
        wanted = {column.name: column for column in self.encoder.columns if column.name in names}
        seen: dict[str, set[str]] = {name: set() for name in names}
        totals = {name: np.zeros((2, wanted[name].width)) for name in names}  # sums and counts
        for part in parts:
            for name, column in wanted.items():
                if column.categories is None:
                    values = columns.numbers(part[name]).reshape(-1, column.width)
                    usable = abs(values) <= np.finfo(np.float32).max
                    totals[name] += values.sum(0, float, where=usable), usable.sum(0)
                    continue
                texts, index = columns.as_categories(part[name])
                seen[name].update(texts[at] for at in np.flatnonzero(np.bincount(index)))
                if len(seen[name]) > _MOST_CATEGORIES:
                    raise ValueError(
                        f"{self._table.name}: the column {name!r} has over {_MOST_CATEGORIES:,} "
                        "different values, which are too many to one-hot encode. Leave it out."
                    )
        for name, column in wanted.items():
            if column.categories is None:
                means = (totals[name][0] / np.maximum(totals[name][1], 1)).astype(np.float32)
                wanted[name] = dataclasses.replace(column, means=tuple(means.tolist()))
            else:
                kind = self._table.schema.field(name).type
                wanted[name] = dataclasses.replace(
                    column, categories=columns.in_order(seen[name], kind)
                )
        learned = tuple(wanted.get(column.name, column) for column in self.encoder.columns)
        self.encoder = dataclasses.replace(self.encoder, columns=learned)

    def _fills(self) -> np.ndarray | None:
        """What stands for an empty cell at each place of the matrix; None if that is an error."""
        missing = self.encoder.missing
        if missing == "mean":
            return np.array([m for c in self.encoder.columns for m in c.means or [0]], np.float32)
        return None if isinstance(missing, str) else np.array(missing, np.float32)

    def _matrix(self, part: pa.Table) -> np.ndarray:
        """The features, with NaN for each empty cell that is not a category of its own."""
        by_column = np.empty((self._ends[-1], len(part)), np.float32)
        for column, end in zip(self.encoder.columns, self._ends):
            places = by_column[end - column.width : end]
            if column.categories is None:
                values = columns.numbers(part[column.name]).reshape(-1, column.width).T
                with np.errstate(over="ignore"):
                    places[:] = values
                self._warn_if_rounded(part[column.name].type, column.name, values, places)
            else:
                texts, index = columns.as_categories(part[column.name])
                codes = np.array([column.index.get(text, -1) for text in texts], np.float32)
                if self.encoder.missing in ("raise", "drop"):
                    codes[[not text for text in texts]] = np.nan
                places[0] = codes[index]
        return by_column.T

    def _count_unknown(self, known: list[EncodedColumn], parts: Iterable[pa.Table]) -> None:
        self._unknown = {column: Counter() for column in known}
        empty_counts = self.encoder.missing not in ("raise", "drop")
        for part in parts:
            for column, unknown in self._unknown.items():
                texts, index = columns.as_categories(part[column.name])
                for text, count in zip(texts, np.bincount(index).tolist()):
                    if count and text not in column.index and (text or empty_counts):
                        unknown[text] += count

    def _too_new(self, column: EncodedColumn) -> str | None:
        """A few new categories are normal. Many may mean that the tables spell them differently."""
        unknown, rows = self._unknown[column], len(self._table) - len(self.dropped)
        if unknown.total() <= max(1, rows / 10):
            return None
        start = f"{self._table.name}: the column {column.name!r} has"
        known = {plain_spelling(category): category for category in column.index}
        for text in unknown:
            if plain_spelling(text) in known:
                return (
                    f"{start} {text!r} where the training table has "
                    f"{known[plain_spelling(text)]!r}, so the model would not know it. Spell the "
                    "categories as there, or pass allow_unknown=True if they are others."
                )
        return (
            f"{start} no category of the training table in {unknown.total():,} of {rows:,} rows, "
            f"such as {unknown.most_common(1)[0][0]!r}, so they would become all zeros. Spell them "
            f"as there ({list(column.index)[:10]}), or pass allow_unknown=True if they are new."
        )

    def _warn_if_rounded(
        self, kind: pa.DataType, name: str, values: np.ndarray, rounded: np.ndarray
    ) -> None:
        while pa.types.is_dictionary(kind) or pa.types.is_fixed_size_list(kind):
            kind = kind.value_type
        if not pa.types.is_integer(kind) or name in self._warned:
            return
        large = abs(rounded) >= _EXACT_INTEGERS
        with np.errstate(invalid="ignore"):
            wrong = values[large][rounded[large].astype(values.dtype) != values[large]]
        if len(wrong):
            self._warned.add(name)
            warn(
                f"{self._table.name}: the column {name!r} holds integers, such as {int(wrong[0])}, "
                "that are rounded as float32 features. Leave it out by listing the features, or "
                "use tfsynth.convert to export the table exactly."
            )

    def _unusable(self, part: pa.Table, at: int, row: int, name: str, also: str) -> ValueError:
        value = part[name][int(at)].as_py()
        empty = value is None or isinstance(value, str | bytes | list) or value != value
        fault = "has no value" if empty else f"holds {value!r}, which is no finite float32"
        fix = f"Pass missing='drop' to skip such rows{also}."
        if not self._learns:
            fix = "Fill it in, or pass missing='mean' for the training table."
        return ValueError(f"{self._table.where(int(row))}, column {name!r} {fault}. {fix}")


def chosen_columns(
    table: Table, label: Any, features: Any, categorical: Any
) -> tuple[str | None, tuple[EncodedColumn, ...], dict[str, str]]:
    """The label's name, the features with nothing learned yet, and why the others were left out."""
    label = None if label is None else columns.find(table, label, "label")
    choice, found = columns.choose(table, label, features, categorical), []
    for name in choice.features:
        kind = table.schema.field(name).type
        if name in choice.categorical:
            found.append(EncodedColumn(name, categories=(), is_text=columns.is_text(kind)))
        else:
            found.append(EncodedColumn(name, columns.width(kind)))
    return label, tuple(found), choice.left_out


def without_rows(
    parts: Iterable[pa.Table], skipped: np.ndarray
) -> Iterator[tuple[pa.Table, np.ndarray]]:
    """Consecutive parts less the ``skipped`` rows, each with the numbers of those that remain."""
    start = 0
    for part in parts:
        rows = np.arange(start, start + len(part))
        gone = within(skipped, start, start + len(part))
        start += len(part)
        if len(gone):
            part, rows = part.take(np.delete(rows - rows[0], gone)), np.delete(rows, gone)
        if len(rows):
            yield part, rows
