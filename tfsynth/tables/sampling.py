"""A table as a source."""

import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Self, Unpack

import numpy as np
import tensorflow as tf

from tfsynth import arguments
from tfsynth.extras import require
from tfsynth.random import Random
from tfsynth.sources.construction import check_keywords, dataset_function
from tfsynth.sources.options import Options, checked
from tfsynth.sources.permutation import Order
from tfsynth.sources.source import Batch, Source
from tfsynth.tables.descriptions import CSV, SQL, without_password
from tfsynth.tables.kinds import open_table

_DESCRIPTIONS = {"CSV": CSV, "SQL": SQL}


class Sample(Source):
    """Random rows of a table: ``(float32 features, label)``.

    ``table`` is a pandas, Polars or Spark frame, an Arrow table, a dict of arrays, the path or URL
    of CSV or Parquet files, or a ``CSV``, ``SQL`` or ``Spark``. Rows come in a new permutation each
    time round, or with ``replacement`` at independent positions. ``size`` defaults to the number
    of rows.

    ``label`` is a column's name or position, or None. Text labels, and all labels with ``one_hot``,
    stand for the sorted ``class_names``. ``features`` defaults to the other columns of numbers.
    ``missing`` is ``"raise"``, ``"drop"``, or a number for empty features. ``transform`` replaces
    those four: it turns a pandas frame of some rows into ``(x, y)``, row by row.

    ``holdout`` is the share of rows, picked by ``task_seed``, that only other splits than
    ``"train"`` draw. A table larger than ``buffer`` is fetched in the background.

    >>> table = {"length": [5.1, 7.0, 6.3], "width": [3.5, 3.2, 3.3], "kind": ["b", "a", "b"]}
    >>> source = Sample(table, label="kind", batch_size=2)
    >>> source[0][0].shape, len(source), source.feature_names, source.class_names
    ((2, 2), 2, ['length', 'width'], ['a', 'b'])
    """

    compiled = False  # Compiling would take longer than an epoch of most tables.

    def __init__(
        self,
        table: Any,
        *,
        label: str | int | None = -1,
        features: Sequence[str | int] | None = None,
        replacement: bool = False,
        holdout: float = 0.0,
        task_seed: int = 0,
        one_hot: bool = False,
        missing: str | float = "raise",
        transform: Callable[[Any], Any] | None = None,
        buffer: str | int = "256MB",
        **options: Unpack[Options],
    ) -> None:
        require("pyarrow", "tables", "Sampling a table")
        from tfsynth.tables.encoding import Features
        from tfsynth.tables.loading import Loader
        from tfsynth.tables.transformed import Transformed

        # Opening the table may take long, so all that can be checked without it comes first.
        check_keywords(type(self), options)
        split = checked(options)["split"]
        self.replacement = arguments.flag(replacement=replacement)
        self.holdout = _checked_holdout(holdout, split)
        self.task_seed = arguments.integer(0, 2**64 - 1, task_seed=task_seed)
        self.one_hot = arguments.flag(one_hot=one_hot)
        self.buffer = arguments.byte_count(buffer=buffer)
        self.missing = _checked_missing(missing)
        chosen = label not in (-1, None) or features is not None or one_hot or missing != "raise"
        if transform is not None and chosen:
            raise ValueError(
                "transform replaces label, features, one_hot and missing. Leave them out, and do "
                "their work in the transform."
            )
        is_copy = isinstance(table, _Opened)
        self._opened = table if is_copy else _Opened(table, self.buffer)
        rows = self._opened.rows
        if not len(rows):
            raise ValueError(f"{rows.name} has no rows.")
        encoder = (
            Features(rows, label, features, self.one_hot, self.missing)
            if transform is None
            else Transformed(rows, transform)
        )
        loader, self._structure = Loader(rows, encoder), encoder.structure
        self._fits = len(rows) * encoder.record_bytes <= self.buffer
        fields = loader.everything() if self._fits else []
        if not self._fits:
            loader.study()
        self._order = self._split(rows.name, len(loader), split)
        options.setdefault("size", self._order.count)
        super().__init__(**options)

        self.rows = self._order.count
        self.label, self.feature_names = encoder.label, list(encoder.features)
        self.class_names = encoder.class_names
        self.left_out = dict(encoder.left_out)
        if self.left_out and not is_copy:
            _report(rows.name, self.left_out)
        if self._fits:
            with tf.init_scope(), tf.device("/CPU:0"):
                self._fields = list(map(_as_tensor, fields))
        else:
            self._start_fetching(loader, encoder)

    @property
    def fetches(self) -> bool:
        return not self._fits

    def generate(self, rng: Random, index: tf.Tensor) -> Batch:
        if not self._fits:
            return tf.fill(index.shape, tf.bitcast(rng.key, tf.int64)), tf.identity(index)
        rows = self._order.rows(rng, index)
        fields = [tf.gather(field, rows) for field in self._fields]
        if self.one_hot:
            fields[-1] = tf.one_hot(fields[-1], len(self.class_names or ()))
        return tf.nest.pack_sequence_as(self._structure, fields)

    def fetch(self, block: Batch) -> Batch:
        keys, index = block
        if not len(index):
            return tf.nest.map_structure(lambda field: field[:0].copy(), self.fetch_example)
        return self._records(self._windows.records(int(keys[0]) % 2**64, index))

    def close(self) -> None:
        """End the fetching for good. A table that fits in the buffer has none."""
        if not self._fits:
            self._windows.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def own_arguments(self) -> dict[str, Any]:
        given = super().own_arguments() | {"table": self._opened}
        # They may have come as a pandas index, or as an iterator that is now used up.
        return given | {"features": None if given["features"] is None else self.feature_names}

    def recipe_arguments(self) -> dict[str, Any]:
        return self.own_arguments() | {"table": self._opened.recipe()}

    @classmethod
    def from_recipe(cls, /, **arguments: Any) -> Self:
        table = arguments.get("table")
        if isinstance(table, dict) and len(table) == 1 and set(table) <= set(_DESCRIPTIONS):
            ((kind, options),) = table.items()
            arguments["table"] = _DESCRIPTIONS[kind](**options)
        return cls(**arguments)

    def _split(self, name: str, total: int, split: str) -> Order:
        if not total:
            raise ValueError(
                f"{name} has no row without an empty cell. List the features that are filled, or "
                "pass a number as missing."
            )
        aside = round(total * self.holdout)
        if self.holdout and not 0 < aside < total:
            raise ValueError(
                f"holdout={self.holdout} sets aside {aside} of {total:,} rows, which leaves one "
                "side empty. Use a share nearer to 0.5."
            )
        first, count = (aside, total - aside) if split == "train" else (0, aside)
        return Order(total, first, count, self.replacement, self.task_seed)

    def _start_fetching(self, loader: Any, encoder: Any) -> None:
        from tfsynth.tables.prefetch.windows import Windows

        self.fetch_example = self._records(encoder.example())
        self._windows = Windows(self, loader, self._order, encoder.record_bytes)

    def _records(self, fields: list[np.ndarray]) -> Batch:
        fields = [field.astype(object) if field.dtype.kind == "S" else field for field in fields]
        if self.one_hot:
            classes = np.arange(len(self.class_names or ()))
            fields[-1] = (fields[-1][:, None] == classes).astype(np.float32)
        return tf.nest.pack_sequence_as(self._structure, fields)


sample = dataset_function(Sample, "sample")


class _Opened:
    """An open table, which a Sample's copies share so that they all draw from the same rows."""

    def __init__(self, table: Any, keep: int) -> None:
        self.rows = open_table(table, keep=keep)
        self._kind = type(table).__name__
        self._given = table if isinstance(table, str | os.PathLike | CSV | SQL) else None

    def recipe(self) -> Any:
        if self._given is None:
            raise TypeError(
                f"This source has no recipe, because JSON cannot hold its table, a {self._kind}. "
                "Use pickle instead, or save the table as Parquet."
            )
        if isinstance(self._given, CSV | SQL):
            return {"CSV" if isinstance(self._given, CSV) else "SQL": self._given.options()}
        return without_password(os.fspath(self._given))

    def __repr__(self) -> str:
        if self._given is None:
            return f"<{self._kind} of {len(self.rows):,} rows>"
        return repr(self._given if isinstance(self._given, CSV | SQL) else self.recipe())


def _as_tensor(field: np.ndarray) -> tf.Tensor:
    """Numbers are shared and not copied, which would take the buffer twice."""
    if field.dtype.kind in "fiu" and field.size:
        return tf.experimental.dlpack.from_dlpack(field.__dlpack__())
    return tf.constant(field)


def _checked_holdout(holdout: Any, split: str) -> float:
    share = arguments.real(0, 1, holdout=holdout)
    if not share and split != "train":
        raise ValueError(
            f"split={split!r} would draw the very rows that 'train' draws. Pass the same holdout, "
            "such as 0.2, to both; or leave split out for a table that holds only such rows."
        )
    return share


def _checked_missing(missing: Any) -> str | float:
    if not isinstance(missing, str):
        limit = float(np.finfo(np.float32).max)
        return arguments.real(-limit, limit, missing=missing)
    if missing not in ("raise", "drop"):
        raise ValueError(f"missing must be 'raise', 'drop' or a number, got {missing!r}.")
    return missing


def _report(name: str, left_out: dict[str, str]) -> None:
    listed = [f"{column!r} ({what})" for column, what in left_out.items()]
    more = f" and {len(listed) - 10} more" * (len(listed) > 10)
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("tfsynth."):
        frame, level = frame.f_back, level + 1
    warnings.warn(
        f"{name}: left out {', '.join(listed[:10])}{more}. List the features to choose yourself.",
        stacklevel=level,
    )
