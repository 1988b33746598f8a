"""A table as a source."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, Unpack

import numpy as np
import tensorflow as tf

from tfsynth import arguments
from tfsynth.errors import warn
from tfsynth.extras import require
from tfsynth.random import Random
from tfsynth.sources.construction import check_keywords, dataset_function
from tfsynth.sources.info import Info
from tfsynth.sources.options import Options, checked
from tfsynth.sources.source import Batch, Source
from tfsynth.stored.order import Order, checked_holdout
from tfsynth.tables import encoder as encoders
from tfsynth.tables.descriptions import CSV, SQL, without_password
from tfsynth.tables.encoder import TableEncoder
from tfsynth.tables.kinds import open_table

_DESCRIPTIONS = {"CSV": CSV, "SQL": SQL}


class Sample(Source):
    """Random rows of a table: `(float32 features, label)`.

    `.feature_names`, `.class_names`, `.label`, `.rows` and `.left_out` say what was chosen.
    `.encoder` is a `TableEncoder`, which encodes new rows in the same way.

    Args:
        table: A pandas, Polars or Spark frame, an Arrow table, a dict of arrays, the path or URL of
            CSV or Parquet files, or a `CSV`, `SQL` or `Spark`.
        label: A column's name or position, or None. Text becomes an index into `.class_names`.
        features: The names or positions of the columns to use. By default, all others that can be.
        categorical: True one-hot encodes each text or categorical column that has few different
            values, and leaves out free text and identifiers. A list names the columns to encode.
        replacement: Whether to draw rows independently, rather than in a permutation.
        holdout: The share of rows that only splits other than "train" draw.
        task_seed: Picks the rows of the holdout.
        one_hot: Whether labels are one-hot vectors over `.class_names`.
        missing: What to do with an empty cell: "raise", "drop" its row, or fill it with the
            training rows' "mean" or with a number. Filling makes empty text a category of its own.
        encoder: Another Sample's `.encoder`, or the path of a saved one, to use in place of
            `label`, `features`, `categorical` and `missing`.
        transform: A function that turns a pandas frame of some rows into `(x, y)`, row by row. It
            replaces those four, and `one_hot`.
        buffer: The memory for rows. A larger table is fetched in the background.
        **options: The options of every `Source`.

    Example:
        >>> table = {"length": [5.1, 7.0, 6.3], "soil": ["wet", "dry", "wet"], "kind": list("bab")}
        >>> source = Sample(table, label="kind", categorical=True, batch_size=2)
        >>> source[0][0].shape, len(source), source.feature_names, source.class_names
        ((2, 3), 2, ['length', 'soil=dry', 'soil=wet'], ['a', 'b'])
    """

    compiled = False  # Compiling would take longer than an epoch of most tables.
    is_stored = True

    def __init__(
        self,
        table: Any,
        *,
        label: str | int | None = -1,
        features: Sequence[str | int] | None = None,
        categorical: bool | Sequence[str | int] = False,
        replacement: bool = False,
        holdout: float = 0.0,
        task_seed: int = 0,
        one_hot: bool = False,
        missing: str | float = "raise",
        encoder: TableEncoder | str | None = None,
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
        self.holdout = checked_holdout(holdout, split)
        self.task_seed = arguments.integer(0, 2**64 - 1, task_seed=task_seed)
        self.one_hot = arguments.flag(one_hot=one_hot)
        self.buffer = arguments.byte_count(buffer=buffer)
        self.missing = _checked_missing(missing)
        chosen = label not in (-1, None) or features is not None or missing != "raise"
        _check_one_way(chosen or categorical is not False, self.one_hot, encoder, transform)
        known = _checked_encoder(encoder)
        is_copy = isinstance(table, _Opened)
        self._opened = table if is_copy else _Opened(table, self.buffer, known)
        rows = self._opened.rows
        if not len(rows):
            raise ValueError(f"{rows.name} has no rows.")
        encoding: Features | Transformed
        self.left_out: dict[str, str] = {}
        if transform is not None:
            encoding = Transformed(rows, transform)
        elif known is not None:
            known = TableEncoder(known.columns, known.missing) if label is None else known
            encoding = Features.like(rows, known, self.one_hot)
        else:
            encoding, self.left_out = Features.chosen(
                rows, label, features, categorical, self.one_hot, self.missing
            )
        loader, self._structure = Loader(rows, encoding), encoding.structure
        self._fits = len(rows) * encoding.record_bytes <= self.buffer
        fields = loader.everything(self._held_out) if self._fits else []
        if not self._fits:
            loader.study(self._held_out)
        self._order = self._split(len(loader), split)
        options.setdefault("size", self._order.count)
        super().__init__(**options)

        self.rows = self._order.count
        learned = encoding.encoder
        self.label = learned.label if learned else None
        self.feature_names = learned.feature_names if learned else []
        classes = {"y": learned.class_names} if learned and learned.class_names else {}
        self.info = Info(classes=classes, label="y", encoder=learned)
        if isinstance(encoding, Features) and not is_copy:
            for message in (*_left_out(rows.name, self.left_out, categorical), *encoding.doubts()):
                warn(message)
        if self._fits:
            with tf.init_scope(), tf.device("/CPU:0"):
                self._fields = list(map(_as_tensor, fields))
        else:
            self._start_fetching(loader, encoding)

    @property
    def fetches(self) -> bool:
        return not self._fits

    def generate(self, rng: Random, index: tf.Tensor) -> Batch:
        if not self._fits:
            return tf.fill(index.shape, tf.bitcast(rng.key, tf.int64)), tf.identity(index)
        rows = self._order.rows(rng, index)
        fields = [tf.gather(field, rows) for field in self._fields]
        if self.encoder is not None:
            fields[0] = _expanded(self.encoder, fields[0])
        if self.one_hot:
            fields[-1] = tf.one_hot(fields[-1], len(self.class_names or ()))
        return tf.nest.pack_sequence_as(self._structure, fields)

    def fetch(self, block: Batch) -> Batch:
        keys, index = block
        if not len(index):
            return tf.nest.map_structure(lambda field: field[:0].copy(), self.fetch_example)
        return self._records(self._windows.records(int(keys[0]) % 2**64, index))

    def close(self) -> None:
        """End the fetching for good, as leaving a `with` block does.

        Example:
            >>> Sample({"x": [1, 2], "y": [0, 1]}, buffer=1).close()
        """
        if not self._fits:
            self._windows.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def own_arguments(self) -> dict[str, Any]:
        given = super().own_arguments() | {"table": self._opened}
        # Lists may have come as a pandas index, or as an iterator that is now used up.
        columns = self.encoder.columns if self.encoder else ()
        if given["features"] is not None:
            given["features"] = [column.name for column in columns]
        if not isinstance(given["categorical"], bool | np.bool_):
            given["categorical"] = [c.name for c in columns if c.categories is not None]
        if given["encoder"] is not None:
            given["encoder"] = self.encoder
        return given

    def recipe_arguments(self) -> dict[str, Any]:
        given = self.own_arguments() | {"table": self._opened.recipe()}
        if given["categorical"] is False:
            del given["categorical"]
        if (encoder := given.pop("encoder")) is not None:
            given["encoder"] = encoders.to_json(encoder)
        return given

    @classmethod
    def from_recipe(cls, /, **arguments: Any) -> Self:
        table = arguments.get("table")
        if isinstance(table, dict) and len(table) == 1 and set(table) <= set(_DESCRIPTIONS):
            ((kind, options),) = table.items()
            arguments["table"] = _DESCRIPTIONS[kind](**options)
        return cls(**arguments)

    def _held_out(self, total: int) -> np.ndarray:
        if not self.holdout:
            return np.arange(0)
        order = self._split(total, "validation")
        return np.sort(order.numpy_rows(None, np.arange(order.count)))

    def _split(self, total: int, split: str) -> Order:
        if not total:
            raise ValueError(
                f"{self._opened.rows.name} has no row without an empty cell. List the features "
                "that are filled, or pass missing='mean'."
            )
        return Order.of_split(total, self.holdout, split, self.replacement, self.task_seed)

    def _start_fetching(self, loader: Any, encoding: Any) -> None:
        from tfsynth.tables.prefetch.windows import Windows

        self.fetch_example = self._records(encoding.example())
        self._windows = Windows(self, loader, self._order, encoding.record_bytes)

    def _records(self, fields: list[np.ndarray]) -> Batch:
        fields = [field.astype(object) if field.dtype.kind == "S" else field for field in fields]
        if self.encoder is not None:
            fields[0] = encoders.expand(self.encoder, fields[0])
        if self.one_hot:
            classes = np.arange(len(self.class_names or ()))
            fields[-1] = (fields[-1][:, None] == classes).astype(np.float32)
        return tf.nest.pack_sequence_as(self._structure, fields)


sample = dataset_function(Sample, "sample")


class _Opened:
    """An open table, which a Sample's copies share so that they all draw from the same rows."""

    def __init__(self, table: Any, keep: int, encoder: TableEncoder | None) -> None:
        texts = encoders.text_columns(encoder) if encoder else []
        self.rows = open_table(table, keep=keep, text_columns=texts)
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


def _expanded(encoder: TableEncoder, matrix: tf.Tensor) -> tf.Tensor:
    """``encoders.expand`` in TensorFlow. This traces and runs quicker than many one-hots."""
    is_index, starts, width = encoders.one_hot_places(encoder)
    if not is_index.any():
        return matrix
    rows = matrix.shape[0]
    places = tf.cast(tf.nn.relu(matrix) * is_index.astype(np.float32), tf.int64) + starts
    places += tf.range(0, rows * width, width, dtype=tf.int64)[:, None]
    values = tf.where(is_index, tf.cast(matrix >= 0, tf.float32), matrix)
    flat = tf.SparseTensor(tf.reshape(places, [-1, 1]), tf.reshape(values, [-1]), [rows * width])
    return tf.reshape(tf.sparse.to_dense(flat, validate_indices=False), [rows, width])


def _check_one_way(chosen: bool, one_hot: bool, encoder: Any, transform: Any) -> None:
    if transform is not None and (chosen or one_hot or encoder is not None):
        raise ValueError(
            "transform replaces label, features, categorical, one_hot, missing and encoder. Leave "
            "them out, and do their work in the transform."
        )
    if encoder is not None and chosen:
        raise ValueError(
            "encoder replaces label, features, categorical and missing. Leave them out, as in "
            "Sample(table, encoder=train.encoder)."
        )


def _checked_encoder(encoder: Any) -> TableEncoder | None:
    if isinstance(encoder, str | os.PathLike):
        return TableEncoder.load(encoder)
    if isinstance(encoder, Mapping):  # from a recipe
        return encoders.from_json(encoder)
    if not isinstance(encoder, TableEncoder | None):
        raise TypeError(f"encoder must be the .encoder of a Sample, or a path; got {encoder!r}.")
    return encoder


def _checked_missing(missing: Any) -> str | float:
    if not isinstance(missing, str):
        limit = float(np.finfo(np.float32).max)
        return arguments.real(-limit, limit, missing=missing)
    if missing not in ("raise", "drop", "mean"):
        raise ValueError(f"missing must be 'mean', 'raise', 'drop' or a number, got {missing!r}.")
    return missing


def _left_out(name: str, reasons: dict[str, str], categorical: Any) -> list[str]:
    """The warning about columns that were left out, if there are any."""
    listed = [f"{column!r} ({reason})" for column, reason in reasons.items()]
    more = f" and {len(listed) - 10} more" if len(listed) > 10 else ""
    fix = "List the columns to use with features=[...]."
    if categorical is False and "text" in reasons.values():
        fix = "Pass categorical=True to one-hot encode text, or choose with features=[...]."
    return [f"{name}: left out {', '.join(listed[:10])}{more}. {fix}"] if listed else []
