"""Sources of stored records, and the views of them."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, Unpack

import numpy as np
import tensorflow as tf

from tfsynth import arguments
from tfsynth.sources.baseline import Baseline
from tfsynth.sources.construction import check_keywords
from tfsynth.sources.options import DEFAULTS, IGNORED, Options, checked
from tfsynth.sources.source import source_of
from tfsynth.stored import dealing
from tfsynth.stored.holdout import Holdout
from tfsynth.stored.order import Balanced, Drawn, InOrder, Shuffled
from tfsynth.stored.reader import StoreReader, shows_its_store
from tfsynth.stored.rows import Rows, RowsWithin, compact, listed_in_recipe, some_rows
from tfsynth.stored.selection import kept, selected
from tfsynth.stored.store import Store

_NOT_INHERITED = ("size", "start", "skip", "epoch")
_PICK_ROWS = ("split", "holdout", "task_seed", "pooled_holdout")


class StoredSource(StoreReader):
    """Records that are stored: the base of `Records`, `Sample`, `Arrays`, `Windows` and `Concat`.

    Its views are stored sources again. They copy no record, and keep its options but for `size`,
    `skip` and `epoch`.

    Args:
        open_store: Gives the store, once the other arguments have been checked.
        shuffle: Whether each epoch is a new, exact permutation of all the rows.
        holdout: The share of the rows that only splits other than "train" give.
        task_seed: Picks the rows of the holdout.
        pooled_holdout: Whether the holdout is dealt over all files as they are listed, as before
            release 2.0, and not within each set. Its rows then move when the list changes.
        **options: The options of every `Source`.

    Attributes:
        rows: The number of rows, which is the default `size`.

    Example:
        >>> import tfsynth
        >>> source = tfsynth.Arrays({"id": np.arange(10)})
        >>> isinstance(source, StoredSource), source.select(slice(0, 4)).rows
        (True, 4)
    """

    replacement = False

    def __init__(
        self,
        open_store: Callable[[], Store],
        *,
        shuffle: bool = False,
        holdout: float = 0.0,
        task_seed: int = 0,
        pooled_holdout: bool = False,
        **options: Unpack[Options],
    ) -> None:
        check_keywords(type(self), options)
        split = checked(options)["split"]
        self.shuffle = arguments.flag(shuffle=shuffle)
        self.holdout = arguments.real(0, 1, holdout=holdout)
        self.task_seed = arguments.integer(0, 2**64 - 1, task_seed=task_seed)
        self.pooled_holdout = arguments.flag(pooled_holdout=pooled_holdout)
        store = open_store()
        rows = self._rows_of(store, split)
        options.setdefault("size", len(rows))
        super().__init__(**options)
        self._read(store, rows, self._order_of(len(rows)))

    @functools.cached_property
    def baseline(self) -> Baseline | None:  # type: ignore[override]
        """The scores by chance and at best on these rows, or None if they are not known."""
        return self.store.baseline(self.store_rows)

    def select(self, rows: Any) -> "View":
        """Make a view of some rows.

        Args:
            rows: A slice, row numbers, or a bool for each row. Rows are counted in the order that
                `shuffle=False` gives.

        Returns:
            A stored source of those rows.

        Example:
            >>> import tfsynth
            >>> tfsynth.Arrays(np.arange(10) * 10).select([7, 2, -1])[0].tolist()
            [70, 20, 90]
        """
        return self._view(selected(rows, self.rows))

    def filter(self, predicate: Callable[..., Any]) -> "View":
        """Make a view of the rows that a function accepts. This reads every row once, now.

        Args:
            predicate: `predicate(*record)` gets a block of records as NumPy arrays, with text as
                bytes, and gives a bool for each row. A tuple is unpacked into its fields.

        Returns:
            A stored source of those rows.

        Example:
            >>> import tfsynth
            >>> source = tfsynth.Arrays({"id": np.arange(6), "kind": list("ababba")})
            >>> source.filter(lambda record: record["kind"] == b"a")[0]["id"].tolist()
            [0, 2, 5]
        """
        self._check_has_views()
        self.check_all_listed("Filter first, and balance last")
        mask = kept(self.store, self.listed_rows(), predicate)
        if not mask.any():
            raise ValueError(f"The predicate keeps no rows of the {self.rows:,}.")
        return self.select(mask)

    def partition(
        self,
        shares: Mapping[str, float],
        *,
        by: str | None = None,
        stratify: str | None = None,
        seed: int = 0,
    ) -> dict[str, "View"]:
        """Deal the rows to parts at random. Parts other than "train" keep one order.

        A `Sample` learns its means and categories from the part "train", or else from the first.

        Args:
            shares: Each part's name, and its size relative to the others.
            by: A field, or a `Sample`'s column. Rows with one value of it go to one part, which
                a hash of the value picks: a key stays there when data is added or reordered.
            stratify: A field or column of classes. Each part gets its share of each class.
            seed: Picks the deal.

        Returns:
            A stored source for each name.

        Raises:
            ValueError: If a part gets no rows, or the parts could share a record.

        Example:
            >>> import tfsynth
            >>> parts = tfsynth.Arrays(np.arange(10)).partition({"train": 8, "test": 2})
            >>> parts["train"].rows, parts["test"].rows
            (8, 2)
        """
        self._check_has_views()
        masks = dealing.partition(self.store, self.listed_rows().all(), shares, by, stratify, seed)
        return self._parts(masks)

    def folds(
        self, count: int, *, by: str | None = None, stratify: str | None = None, seed: int = 0
    ) -> list[tuple["View", "View"]]:
        """Deal the rows for cross-validation: each is in the test side of one fold.

        Args:
            count: The number of folds.
            by: As in `partition`, but the keys are dealt in turn, in the order of their hashes.
            stratify: As in `partition`.
            seed: Picks the deal.

        Returns:
            A `(train, test)` pair of stored sources for each fold. `test` keeps one order.

        Raises:
            ValueError: If there are fewer rows or keys than folds, or two could share a record.

        Example:
            >>> import tfsynth
            >>> [(a.rows, b.rows) for a, b in tfsynth.Arrays(np.arange(10)).folds(3)]
            [(6, 4), (7, 3), (7, 3)]
        """
        self._check_has_views()
        count = arguments.integer(2, count=count)
        parts = dealing.folds(self.store, self.listed_rows().all(), count, by, stratify, seed)
        pairs = (self._parts({"train": parts != at, "test": parts == at}) for at in range(count))
        return [(pair["train"], pair["test"]) for pair in pairs]

    def balance(self, field: str | None = None) -> "View":
        """Make a view in which each class comes equally often, with as many rows as this source.

        No row repeats before its class is used up, and each epoch goes on where the last stopped.

        Args:
            field: The field, or a `Sample`'s column, that holds the classes. By default the label.

        Returns:
            A stored source.

        Example:
            >>> import tfsynth
            >>> x, y = tfsynth.Arrays((np.arange(6), np.array([0, 0, 0, 0, 0, 1]))).balance()[0]
            >>> x.tolist(), y.tolist()
            ([0, 5, 1, 5, 2, 5], [0, 1, 0, 1, 0, 1])
        """
        self._check_has_views()
        if (field := self.store.label if field is None else field) is None:
            raise ValueError("These records have no label. Name a field, as in balance('kind').")
        self.check_all_listed("Balance once, by a field that joins both kinds of class")
        codes = dealing.classes(self.store, self.listed_rows().all(), "balance", field).codes
        positions = compact(np.argsort(codes, kind="stable"), self.rows)
        return self._view(positions, class_sizes=np.bincount(codes).tolist())

    def origins(self, start: int, stop: int) -> list[tuple[str | None, int]]:
        """Say where some records of the current epoch are stored, without reading them.

        Args:
            start: The index of the first record, as in `records`.
            stop: The index after the last record.

        Returns:
            For each record its file, or None if it is in none, and its number there, from 0.

        Example:
            >>> import tfsynth
            >>> tfsynth.Arrays(np.arange(10)).select([7, 2]).origins(0, 2)
            [(None, 7), (None, 2)]
        """
        start = arguments.integer(0, self.batching.records, start=start)
        stop = arguments.integer(start, self.batching.records, stop=stop)
        which, numbers = self.store.locate(self.rows_at(self.epoch, np.arange(start, stop)))
        files = self.store.files
        return [(files[at].path, number) for at, number in zip(which.tolist(), numbers.tolist())]

    def recipe_arguments(self) -> dict[str, Any]:
        """Return the arguments as JSON holds them."""
        given = super().recipe_arguments()
        return {k: v for k, v in given.items() if k != "pooled_holdout" or v}

    def _rows_of(self, store: Store, split: str) -> Rows:
        return store.rows_of(split, Holdout(self.holdout, self.task_seed, self.pooled_holdout))

    def _order_of(self, count: int) -> InOrder:
        if not self.shuffle:
            return InOrder(count)
        return Drawn(count) if self.replacement else Shuffled(count)

    def _view(self, positions: range | np.ndarray, origin: Any = None, **changes: Any) -> "View":
        self._check_has_views()
        options = {
            name: value
            for name, value in self.all_options().items()
            if name not in _NOT_INHERITED and value != DEFAULTS[name]
        }
        source, listed = self._listed()
        rows = some_rows(listed.numbers, positions, source.rows)
        return View(origin or source, rows, shuffle=self.shuffle, **options | changes)

    def _parts(self, masks: dict[str, np.ndarray]) -> dict[str, "View"]:
        source = self._listed()[0]
        if source.store.learns:
            training = masks["train" if "train" in masks else next(iter(masks))]
            source = source.learned_from(self.listed_rows().at(np.flatnonzero(training)))
        views = {}
        for name, mask in masks.items():
            fixed = {} if name == "train" else {"fresh": False}
            views[name] = self._view(selected(mask, self.rows), source, **fixed)
        return views

    def _check_has_views(self) -> None:
        if not shows_its_store(self):
            raise TypeError(
                f"{type(self).__name__} changes the stored records, which a view would not do. "
                "Make the view first, and change its records with map()."
            )


class View(StoredSource):
    """Some rows of a stored source: what `select`, `filter`, `partition` and the others return.

    It shares the source's store, and shows its attributes, such as `feature_names` or `paths`.

    Args:
        source: A stored source that is no view.
        rows: A slice, row numbers or a mask, as in `select`.
        shuffle: Whether each epoch is a new, exact permutation of these rows.
        class_sizes: To balance classes: how many of `rows`, one run after another, each one has.
        **options: The options of every `Source`.

    Example:
        >>> import tfsynth
        >>> View(tfsynth.Arrays(np.arange(10)), slice(7, None))[0].tolist()
        [7, 8, 9]
    """

    def __init__(
        self,
        source: StoredSource,
        rows: Any,
        *,
        shuffle: bool = False,
        class_sizes: Sequence[int] | None = None,
        **options: Unpack[Options],
    ) -> None:
        if isinstance(source, View) or not shows_its_store(source):
            raise TypeError(f"source must be a stored source that is no view, got {source!r}.")
        self.source, self.replacement = source, source.replacement
        self._positions = rows if isinstance(rows, Rows) else Rows(selected(rows, source.rows))
        if not len(self._positions):
            raise ValueError("The selection has no rows; a view needs at least one.")
        self._class_sizes = None if class_sizes is None else np.array(class_sizes, np.int64)
        if self._class_sizes is not None and (
            self._class_sizes.sum() != len(self._positions) or self._class_sizes.min() < 1
        ):
            raise ValueError("class_sizes must be above 0, and add up to the number of rows.")
        super().__init__(lambda: source.store, shuffle=shuffle, **options)
        self.holdout, self.task_seed = source.holdout, source.task_seed
        # A write that resumes must tell this view from another, though it may have no recipe.
        digest = self._positions.digest()
        inputs = (
            dataclasses.replace(each, rows=(each.rows or "") + digest)
            for each in source.info.inputs
        )
        self.info = dataclasses.replace(source.info, inputs=tuple(inputs))

    def replace(self, **changes: Any) -> Self:
        """Copy the view, with some options or arguments of its source changed, but not its rows.

        Args:
            **changes: New values, by name.

        Returns:
            A new view, at the current epoch.

        Example:
            >>> import tfsynth
            >>> len(tfsynth.Arrays(np.arange(10)).select(slice(6)).replace(batch_size=2))
            3
        """
        data = next(iter(inspect.signature(type(self.source)).parameters))
        for name, value in changes.items():
            if name == data or (name in _PICK_ROWS and value != getattr(self, name)):
                raise _fixed_rows(name)
        own = {*DEFAULTS, *IGNORED, *inspect.signature(View).parameters}
        if theirs := {name: changes.pop(name) for name in list(changes) if name not in own}:
            source = changes["source"] = self.source.replace(**theirs)
            if (source.rows, source.store.count) != (self.source.rows, self.store.count):
                raise _fixed_rows(next(iter(theirs)))
        return super().replace(**changes)

    def own_arguments(self) -> dict[str, Any]:
        """Return the arguments for a copy, which shares the row numbers."""
        given = super().own_arguments() | {"rows": self._positions}
        return given | {"class_sizes": self._class_sizes}

    def recipe_arguments(self) -> dict[str, Any]:
        """Return the arguments as JSON holds them."""
        numbers, sizes = self._positions.numbers, self._class_sizes
        if isinstance(numbers, range):
            rows: Any = {"range": [numbers.start, numbers.stop, numbers.step]}
        else:
            rows = listed_in_recipe(numbers)
        given = self.own_arguments() | {"rows": rows}
        return given | {"class_sizes": None if sizes is None else sizes.tolist()}

    @classmethod
    def from_recipe(cls, /, **arguments: Any) -> Self:
        """Make the view that a recipe describes.

        Args:
            **arguments: What `recipe_arguments` returned, and the options.

        Returns:
            The view.
        """
        if isinstance(rows := arguments.get("rows"), dict):
            arguments["rows"] = range(*rows["range"])
        return cls(**arguments)

    def check_all_listed(self, fix: str) -> None:
        """Refuse a use of a balanced view's first epoch, if that lacks some rows.

        Args:
            fix: The error's advice.
        """
        if (sizes := self._class_sizes) is None:
            return
        turns = (self.rows - np.arange(len(sizes)) - 1) // len(sizes) + 1
        if lost := int(np.maximum(sizes - turns, 0).sum()):
            raise ValueError(
                f"A balanced view gives {lost:,} of its {self.rows:,} rows only in later epochs, "
                f"so these would be lost. {fix}; or keep only the rows of its first epoch with "
                "select(slice(None))."
            )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "source" not in vars(self):
            raise AttributeError(f"'View' object has no attribute {name!r}")
        return getattr(self.source, name)

    def _rows_of(self, store: Store, split: str) -> Rows:
        return RowsWithin(self.source.store_rows, self._positions.numbers)

    def _order_of(self, count: int) -> InOrder:
        if self._class_sizes is None:
            return super()._order_of(count)
        stream = (self.seed, self.split) if self.shuffle else None
        return Balanced(self._class_sizes, self.size, stream)

    def _listed(self) -> tuple[StoredSource, Rows]:
        if self._class_sizes is None:
            return self.source, self._positions
        order = Balanced(self._class_sizes, self.rows, None)
        listed = order.positions(np.uint64(0), 0, np.arange(self.rows))
        return self.source, Rows(self._positions.at(listed))


def stored_parts(data: Any) -> list[StoredSource]:
    """The stored sources whose own order a source, or its Dataset, passes on."""
    if (source := source_of(data)) is None or not source.is_stored:
        return []
    if isinstance(source, StoredSource):
        return [source]
    return [part for each in tf.nest.flatten(source.own_arguments()) for part in stored_parts(each)]


def _fixed_rows(name: str) -> ValueError:
    return ValueError(
        f"The rows of a view are fixed, so {name} cannot change. Replace it in the source, and "
        "make the view from that."
    )
