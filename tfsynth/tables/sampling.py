"""A table as a source."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, Unpack

import numpy as np

from tfsynth import arguments, storage
from tfsynth.errors import warn
from tfsynth.extras import require
from tfsynth.sources.construction import dataset_function
from tfsynth.sources.options import Options
from tfsynth.stored.holdout import Holdout, checked_holdout
from tfsynth.stored.rows import compact, listed_in_recipe
from tfsynth.stored.source import StoredSource
from tfsynth.stored.store import Store
from tfsynth.tables import encoder as encoders
from tfsynth.tables.descriptions import STORED, is_stored
from tfsynth.tables.encoder import TableEncoder
from tfsynth.tables.kinds import open_table, reopened

# The key by which a pickle's dict of plain values is told from a user's dict of columns.
_PICKLED = "\0table"
# These arguments stay out of a recipe at their defaults.
_DEFAULTS = {"categorical": False, "encoder": None, "shuffle": True, "learn_from": None}


class Sample(StoredSource):
    """Random rows of a table: `(float32 features, label)`.

    `.feature_names`, `.class_names`, `.label`, `.rows` and `.left_out` say what was chosen.
    `.encoder` is a `TableEncoder`, which encodes new rows in the same way.

    Args:
        table: A pandas, Polars or Spark frame, an Arrow table, a dict of arrays, the path or URL of
            a table's files, or a `CSV`, `Workbook`, `TextLines`, `SQL` or `Spark`.
        label: A column's name or position, or None. Text becomes an index into `.class_names`.
        features: The names or positions of the columns to use. By default, all others that can be.
        categorical: True one-hot encodes each text or categorical column that has few different
            values, and leaves out free text and identifiers. A list names the columns to encode.
        shuffle: False gives the rows in one order, which without a holdout is the table's.
        replacement: Whether to draw rows independently, rather than in a permutation.
        holdout: The share of rows that only splits other than "train" draw.
        task_seed: Picks the rows of the holdout.
        pooled_holdout: Whether the holdout is dealt over all files together, as before release 2.0,
            and not within each. Its rows then move when a file is added.
        one_hot: Whether labels are one-hot vectors over `.class_names`.
        missing: What to do with an empty cell: "raise", "drop" its row, or fill it with the
            training rows' "mean" or with a number. Filling makes empty text a category of its own.
        encoder: Another Sample's `.encoder`, or the path of a saved one, to use in place of
            `label`, `features`, `categorical` and `missing`.
        allow_unknown: Whether over a tenth of the rows may have a category that the `encoder` does
            not know. Such a category becomes all zeros.
        allow_na_class: Whether a label such as "NA" or "?" is a class, and not an error.
        learn_from: The numbers of the rows from which means and categories are learned, as
            `partition` passes them. By default, all rows but the holdout.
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

    def __init__(
        self,
        table: Any,
        *,
        label: str | int | None = -1,
        features: Sequence[str | int] | None = None,
        categorical: bool | Sequence[str | int] = False,
        shuffle: bool = True,
        replacement: bool = False,
        holdout: float = 0.0,
        task_seed: int = 0,
        pooled_holdout: bool = False,
        one_hot: bool = False,
        missing: str | float = "raise",
        encoder: TableEncoder | str | None = None,
        allow_unknown: bool = False,
        allow_na_class: bool = False,
        learn_from: Sequence[int] | np.ndarray | None = None,
        transform: Callable[[Any], Any] | None = None,
        buffer: str | int = "256MB",
        **options: Unpack[Options],
    ) -> None:
        require("pyarrow", "tables", "Sampling a table")
        from tfsynth.tables.encoding import Features, chosen_columns
        from tfsynth.tables.store import TableStore
        from tfsynth.tables.transformed import Transformed

        self.replacement = arguments.flag(replacement=replacement)
        if self.replacement and not shuffle:
            raise ValueError("replacement=True draws rows at random, so it needs shuffle=True.")
        self.one_hot = arguments.flag(one_hot=one_hot)
        self.buffer = arguments.byte_count(buffer=buffer)
        self.missing = _checked_missing(missing)
        chosen = label not in (-1, None) or features is not None or missing != "raise"
        _check_one_way(chosen or categorical is not False, self.one_hot, encoder, transform)
        self._learn_from = None if learn_from is None else np.asarray(learn_from)
        self.left_out: dict[str, str] = {}
        allowed = {
            "allow_unknown": arguments.flag(allow_unknown=allow_unknown),
            "allow_na_class": arguments.flag(allow_na_class=allow_na_class),
        }

        def encoding_of(rows: Any, known: TableEncoder | None) -> Features | Transformed:
            if transform is not None:
                return Transformed(rows, transform)
            if known is not None:
                known = TableEncoder(known.columns, known.missing) if label is None else known
                return Features.like(rows, known, self.one_hot)
            name, found, self.left_out = chosen_columns(rows, label, features, categorical)
            return Features(rows, TableEncoder(found, self.missing, name), self.one_hot, learn=True)

        def open_store() -> Store:
            # Opening the table may take long, so all that can be checked without it comes first.
            checked_holdout(self.holdout, options.get("split", "train"))
            known = _checked_encoder(encoder)
            is_copy = isinstance(table, _Opened) or _is_pickled(table)
            is_open = isinstance(table, _Opened)
            self._opened = table if is_open else _Opened(table, self.buffer, known)
            rows = self._opened.rows
            if not len(rows):
                raise ValueError(f"{rows.name} has no rows.")
            encoding = encoding_of(rows, known)
            aside = Holdout(self.holdout, self.task_seed, self.pooled_holdout)
            store = TableStore(rows, encoding, self.buffer, aside, self._learn_from)
            refusals = encoding.refusals() if isinstance(encoding, Features) else {}
            for option, message in refusals.items():
                if not allowed[option]:
                    raise ValueError(message)
            self._needless = allowed.keys() - refusals.keys()
            if isinstance(encoding, Features) and not is_copy:
                left_out = _left_out(rows.name, self.left_out, categorical)
                for message in (*left_out, *encoding.doubts()):
                    warn(message)
            return store

        super().__init__(
            open_store,
            shuffle=shuffle,
            holdout=holdout,
            task_seed=task_seed,
            pooled_holdout=pooled_holdout,
            **options,
        )
        self.label = self.encoder.label if self.encoder else None
        self.feature_names = self.encoder.feature_names if self.encoder else []

    def learned_from(self, rows: np.ndarray) -> Self:
        return self.replace(learn_from=compact(rows, self.store.count))

    def own_arguments(self) -> dict[str, Any]:
        given = super().own_arguments() | {"table": self._opened, "learn_from": self._learn_from}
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
        given = super().recipe_arguments() | {"table": self._opened.recipe()}
        if given["encoder"] is not None:
            given["encoder"] = encoders.to_json(given["encoder"])
        if self._learn_from is not None:
            given["learn_from"] = listed_in_recipe(self._learn_from)
        given = {k: v for k, v in given.items() if k not in self._needless}
        return {k: v for k, v in given.items() if k not in _DEFAULTS or v is not _DEFAULTS[k]}

    @classmethod
    def from_recipe(cls, /, **arguments: Any) -> Self:
        table = arguments.get("table")
        if isinstance(table, dict) and len(table) == 1 and set(table) <= set(STORED):
            ((kind, options),) = table.items()
            arguments["table"] = STORED[kind](**options)
        return cls(**arguments)


sample = dataset_function(Sample, "sample")


class _Opened:
    """An open table, which a Sample's copies share so that they all draw from the same rows."""

    def __init__(self, table: Any, keep: int, encoder: TableEncoder | None) -> None:
        if _is_pickled(table):
            self.rows = reopened(table[_PICKLED], keep)
            self._kind, self._given = table["kind"], table["given"]
            return
        texts = encoders.text_columns(encoder) if encoder else []
        self.rows = open_table(table, keep=keep, text_columns=texts)
        self._kind = type(table).__name__
        self._given = table if is_stored(table) else None

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, ({_PICKLED: self.rows.snapshot(), "kind": self._kind, "given": self._given},)

    def recipe(self) -> Any:
        if self._given is None:
            raise TypeError(
                f"This source has no recipe, because JSON cannot hold its table, a {self._kind}. "
                "Use pickle instead, or save the table as Parquet."
            )
        if type(self._given) in STORED.values():
            return {type(self._given).__name__: self._given.options()}
        return storage.redacted(os.fspath(self._given))

    def __repr__(self) -> str:
        if self._given is None:
            return f"<{self._kind} of {len(self.rows):,} rows>"
        return repr(self._given if type(self._given) in STORED.values() else self.recipe())


def _is_pickled(table: Any) -> bool:
    return isinstance(table, dict) and _PICKLED in table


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
