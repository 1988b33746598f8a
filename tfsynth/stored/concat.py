"""Stored sources, one after another."""

import copy
import functools
import threading
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from tfsynth.columns.block import Block, Column, bounds, join_blocks, take_block
from tfsynth.formats.layout import Layout
from tfsynth.schema.structure import arrange, name_parts
from tfsynth.schema.types import TEXT
from tfsynth.sources.info import Info
from tfsynth.sources.options import Options
from tfsynth.stored.holdout import Holdout, StoredFile
from tfsynth.stored.reader import shows_its_store
from tfsynth.stored.rows import Rows
from tfsynth.stored.source import StoredSource
from tfsynth.stored.store import Store


class Concat(StoredSource):
    """The rows of several stored sources, one source after another.

    Each part gives its rows once, in the order that `shuffle=False` gives. Its own options do not
    count, but for its `split`: a part of the split "train" takes that of the `Concat`.

    Args:
        sources: Stored sources whose records have the same structure, types and shapes.
        shuffle: Whether each epoch is a new, exact permutation of all the rows.
        **options: The options of every `Source`.

    Raises:
        ValueError: If the parts differ in their fields, class names or units.

    Example:
        >>> import tfsynth
        >>> Concat([tfsynth.Arrays(np.arange(3)), tfsynth.Arrays(np.array([7, 8]))])[0].tolist()
        [0, 1, 2, 7, 8]
    """

    def __init__(
        self, sources: Sequence[StoredSource], *, shuffle: bool = False, **options: Unpack[Options]
    ) -> None:
        if not isinstance(sources, list | tuple) or not sources:
            raise TypeError(f"sources must be a list of one or more sources, got {sources!r}.")
        for number, part in enumerate(sources):
            if not shows_its_store(part):
                raise TypeError(
                    f"sources[{number}] must be a stored source, such as Records or Arrays; got "
                    f"{type(part).__name__}. Map the Concat and not its parts, or use Mixture."
                )
            part.check_all_listed("Balance the Concat and not its parts, or use Mixture")
        self.sources, split = tuple(sources), options.get("split", "train")

        def open_store() -> Store:
            return _Joined(
                [p.replace(split=split) if p.split == "train" != split else p for p in sources]
            )

        super().__init__(open_store, shuffle=shuffle, **options)

    def own_arguments(self) -> dict[str, Any]:
        """Return the arguments as they were when the source was made."""
        return super().own_arguments() | {"sources": self.sources}


class _Joined(Store):
    """Its fields have the names that they have in the first part."""

    def __init__(self, parts: list[StoredSource]) -> None:
        self._stores, self._rows = [p.store for p in parts], [p.listed_rows() for p in parts]
        self._starts = bounds(np.array([part.rows for part in parts]))
        self.count, self.layout = int(self._starts[-1]), _common_layout(self._stores)
        infos = {f"sources[{number}]": part.info for number, part in enumerate(parts)}
        self.info = Info.joined(infos)
        self.overlapping = any(store.overlapping for store in self._stores)
        self.learns = any(store.learns for store in self._stores)
        self.incidental_floats = any(store.incidental_floats for store in self._stores)
        self.record_bytes = max(store.record_bytes for store in self._stores)
        slow = [store for store in self._stores if store.ahead_records]
        # A window holds finished records, which may be much larger than those of a part's own.
        windows = (s.ahead_records * s.taken_bytes / self.record_bytes for s in slow)
        self.ahead_records = max(1, int(min(windows))) if slow else 0

    def take(self, rows: np.ndarray) -> Block:
        return self._gathered(rows, lambda store, own: self._renamed(store, store.take(own)))

    def take_ahead(self, rows: np.ndarray, closed: threading.Event) -> Block:
        return self._gathered(
            rows, lambda store, own: self._renamed(store, store.take_ahead(own, closed))
        )

    def column(self, name: str, rows: np.ndarray) -> Column:
        # The parts may have other names for a field in their files, but not in a batch.
        in_batch = {own: key for key, own in name_parts(self.layout.structure)[1].items()}
        name = in_batch.get(name, name)
        return self._gathered(rows, lambda store, own: {"": store.column(name, own)})[""]

    def for_sink(self, payloads: Container[str | None]) -> Store:
        stores = [store.for_sink(payloads) for store in self._stores]
        if any((s.payload, s.contents) != (stores[0].payload, stores[0].contents) for s in stores):
            stores = [store.for_sink(()) for store in self._stores]
        if stores == self._stores:
            return self
        copied = copy.copy(self)
        copied._stores, copied.layout = stores, _common_layout(stores)
        copied.payload, copied.contents = stores[0].payload, stores[0].contents
        return copied

    def rows_of(self, split: str, holdout: Holdout) -> Rows:
        return Rows(range(self.count))

    def locate(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        firsts = bounds(np.array([len(store.files) for store in self._stores]))
        which, numbers = np.empty((2, len(rows)), np.int64)
        for part, places, own in self._by_part(rows):
            files, numbers[places] = self._stores[part].locate(own)
            which[places] = firsts[part] + files
        return which, numbers

    @functools.cached_property
    def files(self) -> Sequence[StoredFile]:
        return [file for store in self._stores for file in store.files]

    @property
    def label(self) -> str | None:
        labels = {store.label for store in self._stores}
        return labels.pop() if len(labels) == 1 else "y" if None not in labels else None

    def _by_part(self, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each part that has some of the rows, their places among those, and its store's rows."""
        parts = self._starts.searchsorted(rows, "right") - 1
        order = np.argsort(parts, kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(parts[order])) + 1):
            if len(places):
                part = parts[places[0]]
                yield part, places, self._rows[part].at(rows[places] - self._starts[part])

    def _gathered(self, rows: np.ndarray, take: Callable[[Store, np.ndarray], Block]) -> Block:
        found = [
            (places, take(self._stores[part], own)) for part, places, own in self._by_part(rows)
        ]
        if len(found) == 1:
            return found[0][1]
        back = np.argsort(np.concatenate([places for places, _ in found]))
        return take_block(join_blocks([block for _, block in found]), back)

    def _renamed(self, store: Store, taken: Block) -> Block:
        block, theirs = store.finished(taken), name_parts(store.layout.structure)[1]
        return {
            own: block[theirs[key]] for key, own in name_parts(self.layout.structure)[1].items()
        }


def _common_layout(stores: list[Store]) -> Layout:
    """The first store's layout, once the others are known to give the same batches."""
    first = stores[0].layout
    expected = _kinds(first)
    for number, store in enumerate(stores):
        if (found := _kinds(store.layout)) != expected:
            raise ValueError(
                f"The sources of a Concat must give the same kind of record, but sources[0] gives "
                f"{expected} and sources[{number}] gives {found}. Give them the same label and "
                "schema. A field with nulls or lists has the length -1."
            )
    fields = {}
    for key, name in name_parts(first.structure)[1].items():
        theirs = (s.layout.fields[name_parts(s.layout.structure)[1][key]] for s in stores)
        fields[name] = replace(first.fields[name], optional=any(f.optional for f in theirs))
    return Layout(first.structure, fields)


def _kinds(layout: Layout) -> Any:
    """The structure, with each field's type and shape in words."""
    kinds = {}
    for name, field in layout.fields.items():
        kind = "text" if field.type in TEXT else field.type
        sparse = "sparse " if field.has_indices else ""
        kinds[name] = f"{sparse}{kind}{list(field.dense_shape or field.shape)}"
    return arrange(layout.structure, kinds)
