"""Where the records of a stored source are."""

import abc
import functools
import threading
from collections.abc import Container, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth import arguments, storage
from tfsynth.columns.block import Block, Column, bounds
from tfsynth.formats.layout import Layout
from tfsynth.schema.structure import name_parts
from tfsynth.sources.baseline import Baseline
from tfsynth.sources.info import Info
from tfsynth.stored.batches import as_batch, densified
from tfsynth.stored.holdout import Holdout, StoredFile
from tfsynth.stored.rows import Rows

_TAKE_BYTES = 16 << 20  # A take has a fixed cost of about a millisecond.
_MOST_TAKE_RECORDS = 1 << 14


class Store(abc.ABC):
    """Records by their numbers. A subclass sets three attributes and writes ``take``."""

    count: int
    layout: Layout  # of finished blocks, which keep their nulls and sparse fields
    info: Info

    #: If a take is dear, such as a pass over a table: how many records to take ahead, at once.
    ahead_records = 0
    #: Whether records share values, as windows do, so that only ``by`` can keep parts apart.
    overlapping = False
    #: Whether the values of a record depend on other rows, as with means that fill empty cells.
    learns = False
    #: Whether ``gather`` works.
    runs_in_graph = False
    #: For a sink: the kind of finished payloads that the one field holds, and what they hold.
    payload: str | None = None
    contents: Layout | None = None
    #: For a sink: whether the float64 fields were Python floats or a table's columns.
    incidental_floats = False

    @abc.abstractmethod
    def take(self, rows: np.ndarray) -> Block:
        """These records: one or more, in any order, with repeats. Several threads may call it."""

    def take_ahead(self, rows: np.ndarray, closed: threading.Event) -> Block:
        """``take`` in the background. Once ``closed`` is set, its result is of no use."""
        return self.take(rows)

    def finished(self, block: Block) -> Block:
        """The block in ``layout``, if ``take`` gives a more compact form."""
        return block

    def batch(self, block: Block) -> Any:
        """A finished block as a model takes it."""
        dense = {
            name: densified(block[name], field.dense_shape or ())
            for name, field in self.layout.fields.items()
            if field.has_indices
        }
        return as_batch(self.layout, block | dense)

    def gather(self, rows: tf.Tensor) -> Any:
        """The batch of these rows, with TensorFlow's operations."""
        raise NotImplementedError

    def for_sink(self, payloads: Container[str | None]) -> "Store":
        """The same rows as a sink copies them. It takes finished payloads of these kinds."""
        return self

    @functools.cached_property
    def record_bytes(self) -> float:
        """About what a finished record takes."""
        return self.layout.record_bytes

    @property
    def taken_bytes(self) -> float:
        """About what a record takes as ``take`` gives it."""
        return self.record_bytes

    @functools.cached_property
    def files(self) -> Sequence[StoredFile]:
        """Where the rows are, in their order."""
        return [StoredFile(None, self.count, owner=object())]

    def rows_of(self, split: str, holdout: Holdout) -> Rows:
        """The rows that a split has."""
        return holdout.rows(self.files, split)

    def baseline(self, rows: Rows) -> Baseline | None:
        """What a model scores on these rows without learning, if that is known."""
        return None

    def locate(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of ``files`` each row is in, and its number in that file."""
        starts = bounds(np.array([file.count for file in self.files]))
        which = starts.searchsorted(rows, "right") - 1
        return which, rows - starts[which] + np.array([file.first for file in self.files])[which]

    def has_repeats(self, rows: np.ndarray) -> bool:
        """Whether two of these rows are one stored record."""
        owners: dict[Any, int] = {}
        keys = (storage.absolute(f.path) if f.path else id(f.owner) for f in self.files)
        owner = np.array([owners.setdefault(key, len(owners)) for key in keys])
        which, numbers = self.locate(rows)
        places = np.sort(owner[which] * (numbers.max() + 1) + numbers)
        return bool((places[1:] == places[:-1]).any())

    @property
    def label(self) -> str | None:
        """The name that ``column`` knows the label by, if there is one label."""
        structure = self.layout.structure
        if isinstance(structure, tuple) and structure[1:] and isinstance(structure[1], str):
            return structure[1]
        return self.info.label

    def column(self, name: str, rows: np.ndarray) -> Column:
        """One field of any number of rows. Times are of NumPy's types for them."""
        name = self.field_name(name)
        parts = [self.take_field(name, piece) for piece in self.pieces(rows)]
        return with_unit(Column.concatenate(parts), self.layout.fields[name].unit)

    def take_field(self, name: str, rows: np.ndarray) -> Column:
        """One field of what ``take`` gives, for a store that can leave the others unread."""
        return self.finished(self.take(rows))[name]

    def field_name(self, name: str) -> str:
        """A field's name in ``layout``, from that name or from the one that it has in a batch."""
        names = name_parts(self.layout.structure)[1] | {own: own for own in self.layout.fields}
        if name not in names:
            raise ValueError(f"There is no field {name!r}.{arguments.suggestion(name, names)}")
        return names[name]

    @property
    def block_records(self) -> int:
        """How many records are worth a take: a power of two, which most batch sizes divide."""
        fitting = min(max(int(_TAKE_BYTES // max(self.record_bytes, 1)), 1), _MOST_TAKE_RECORDS)
        return 1 << fitting.bit_length() - 1

    def pieces(self, rows: Any) -> Iterator[Any]:
        """An array or a range, cut up for a pass over it."""
        step = self.ahead_records or self.block_records
        return (rows[first : first + step] for first in range(0, len(rows), step))


def with_unit(column: Column, unit: str | None) -> Column:
    """A column of times with NumPy's type for them, if it has a unit."""
    if unit is None or column.values.dtype != np.int64:
        return column
    return Column(column.values.view(unit), column.splits, column.absent)
