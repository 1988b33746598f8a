"""Series, cut into windows of inputs and the targets that follow them."""

import functools
import os
from collections.abc import Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np
import tensorflow as tf

import tfsynth
from tfsynth import arguments
from tfsynth.columns.block import Block, Column
from tfsynth.columns.field import StoredField
from tfsynth.formats.layout import Layout
from tfsynth.sources.baseline import Baseline
from tfsynth.sources.info import Info
from tfsynth.sources.options import Options
from tfsynth.stored.arrays import Arrays
from tfsynth.stored.holdout import Holdout, checked_holdout
from tfsynth.stored.rows import Rows, as_tensor, compact
from tfsynth.stored.series import Columns, Series
from tfsynth.stored.source import StoredSource, stored_parts
from tfsynth.stored.store import Store


class Windows(StoredSource):
    """Windows of one or more series: float32 `([length, inputs], [horizon, targets])`.

    The rows must be in the order of time. They are held in memory once, however much the windows
    overlap. `origins` gives the row at which each window begins.

    Args:
        data: An array `[time, channels]`, a frame, or the path of a table.
        length: The rows of a window's input.
        horizon: The rows of its target.
        gap: The rows that lie between the input and the target.
        stride: The rows from the start of one window to that of the next.
        inputs: The names or positions of the input's columns. By default all numbers but `by`.
        targets: Those of the target's, with the same default.
        by: A column. Rows with one value of it are a series, even if they are interleaved with
            others, and no window spans two. `partition` and `folds` take it as their `by`.
        shuffle: Whether each epoch is a new, exact permutation of all the windows.
        holdout: The last share of each series, which no window of the split "train" touches. The
            targets of any other split lie in it, and their inputs may reach back before it.
        **options: The options of every `Source`.

    Attributes:
        input_names: The input's columns.
        target_names: The target's columns.
        baseline: The mean squared error of repeating the last value, if the inputs hold the
            targets. A view has that of its own windows.

    Raises:
        ValueError: If a column that is used has an empty cell, the table's dates go back, or no
            series holds a window.

    Example:
        >>> x, y = Windows(np.arange(6), 3, horizon=2)[0]
        >>> x[..., 0].tolist(), y[..., 0].tolist()
        ([[0.0, 1.0, 2.0], [1.0, 2.0, 3.0]], [[3.0, 4.0], [4.0, 5.0]])
    """

    store: "_WindowStore"

    def __init__(
        self,
        data: Any,
        length: int,
        *,
        horizon: int = 1,
        gap: int = 0,
        stride: int = 1,
        inputs: Columns = None,
        targets: Columns = None,
        by: str | int | None = None,
        shuffle: bool = False,
        holdout: float = 0.0,
        **options: Unpack[Options],
    ) -> None:
        cut = _Cut(
            arguments.positive(length=length),
            arguments.integer(0, gap=gap),
            arguments.positive(horizon=horizon),
            arguments.positive(stride=stride),
        )

        def open_store() -> _WindowStore:
            _check_in_order(data)
            # Tables are a layer above this one, so they are reached by their public names.
            stored = str, os.PathLike, tfsynth.CSV, tfsynth.Workbook, tfsynth.SQL
            table = tfsynth.to_table(data) if isinstance(data, stored) else data
            self._data = table if isinstance(table, Arrays) else Arrays(table)
            return _WindowStore(Series(self._data, inputs, targets, by), cut)

        super().__init__(open_store, shuffle=shuffle, holdout=holdout, **options)
        self.input_names, self.target_names = self.store.series.names

    def own_arguments(self) -> dict[str, Any]:
        """Return the arguments for a copy, which shares the table."""
        given = super().own_arguments() | {"data": self._data}
        named = zip(("inputs", "targets"), self.store.series.names)
        return given | {key: names for key, names in named if given[key] is not None}


def _check_in_order(data: Any) -> None:
    """Refuse a source, or its Dataset, whose rows come in another order than they are stored."""
    for part in stored_parts(data):
        if part.shuffle or part.holdout:
            raise ValueError(
                f"The rows must be in the order of time, but this {type(part).__name__} mixes "
                "them. Give it shuffle=False and no holdout, and pass those to Windows."
            )


class _Cut(NamedTuple):
    length: int
    gap: int
    horizon: int
    stride: int

    @property
    def lead(self) -> int:
        """The rows from the start of a window to its target."""
        return self.length + self.gap

    @property
    def span(self) -> int:
        return self.lead + self.horizon


class _WindowStore(Store):
    """A row is a window. They are numbered series by series."""

    overlapping = runs_in_graph = True

    def __init__(self, series: Series, cut: _Cut) -> None:
        self.series, self._cut = series, cut
        self._counts = np.maximum((series.lengths - cut.span) // cut.stride + 1, 0)
        self.count = int(self._counts.sum())
        if not self.count:
            raise ValueError(
                f"A window takes {cut.span:,} rows, but the longest series has "
                f"{series.lengths.max():,}. Lower length, gap or horizon."
            )
        self._firsts = np.cumsum(self._counts) - self._counts
        shifts = np.repeat(series.starts - self._firsts * cut.stride, self._counts)
        self._starts = compact(shifts + np.arange(self.count) * cut.stride, len(series.inputs))
        fields = {
            "x": StoredField("float32", (cut.length, series.inputs.shape[1])),
            "y": StoredField("float32", (cut.horizon, series.targets.shape[1])),
        }
        named = dict(zip(fields, map(tuple, series.names)))
        self.layout = Layout(("x", "y"), fields)
        self.info = Info(inputs=series.origin, columns=named if series.has_names else {})

    def take(self, rows: np.ndarray) -> Block:
        starts, cut = self._starts[rows].astype(np.int64)[:, None], self._cut
        return {
            "x": Column(self.series.inputs.take(starts + np.arange(cut.length), 0)),
            "y": Column(self.series.targets.take(starts + np.arange(cut.lead, cut.span), 0)),
        }

    def gather(self, rows: tf.Tensor) -> Any:
        (starts, inputs, targets), cut = self._tensors, self._cut
        starts = tf.cast(tf.gather(starts, rows), tf.int64)[:, None]
        return (
            tf.gather(inputs, starts + np.arange(cut.length)),
            tf.gather(targets, starts + np.arange(cut.lead, cut.span)),
        )

    def baseline(self, rows: Rows) -> Baseline | None:
        inputs, targets = self.series.names
        if not set(targets) <= set(inputs):
            return None
        errors = sum(self._repeating_error(own) * len(own) for own in self.pieces(rows.all()))
        return Baseline("mse", errors / len(rows), None)

    def _repeating_error(self, rows: np.ndarray) -> float:
        """The mean squared error of taking each target to stay as the input ends."""
        starts, cut = self._starts[rows].astype(np.int64)[:, None], self._cut
        last = self.series.targets[starts + cut.length - 1].astype(np.float64)
        following = self.series.targets[starts + np.arange(cut.lead, cut.span)]
        return float(np.mean((following - last) ** 2))

    def rows_of(self, split: str, holdout: Holdout) -> Rows:
        if not checked_holdout(holdout.share, split):
            return Rows(range(self.count))
        lengths, cut = self.series.lengths, self._cut
        borders = self.series.starts + lengths - np.round(lengths * holdout.share).astype(np.int64)
        room = np.repeat(borders, self._counts) - self._starts
        rows = np.flatnonzero(room >= cut.span if split == "train" else room <= cut.lead)
        if not len(rows):
            fix = "a smaller" if split == "train" else "a larger"
            raise ValueError(
                f"holdout={holdout.share} leaves no window for split={split!r}. Pass {fix} one, or "
                "lower length, gap, horizon or stride."
            )
        return Rows(compact(rows, self.count))

    def locate(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(len(rows), np.int64), self.series.order[self._starts[rows]]

    def column(self, name: str, rows: np.ndarray) -> Column:
        by, keys = self.series.by, self.series.keys
        if keys is None or name != by:
            fix = f"Pass by={by!r}" if by else f"Pass by={name!r} to Windows too"
            raise ValueError(
                f"Windows overlap, so only the column that names their series keeps them apart, "
                f"and {name!r} is not that. {fix}, or use holdout=."
            )
        return keys.take(self._firsts.searchsorted(rows, "right") - 1)

    @functools.cached_property
    def _tensors(self) -> Sequence[tf.Tensor]:
        return [as_tensor(a) for a in (self._starts, self.series.inputs, self.series.targets)]
