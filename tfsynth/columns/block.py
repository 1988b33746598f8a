"""The values of one field over a block of records."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfsynth.columns.field import StoredField
from tfsynth.schema.types import numpy_type

_SAMPLED_STRINGS = 1024


def bounds(lengths: np.ndarray) -> np.ndarray:
    """Where each of consecutive runs starts, and where the last ends."""
    edges = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=edges[1:])
    return edges


@dataclass(frozen=True)
class Column:
    """An array with a row per record or, with ``splits``, the parts of a ragged tensor.

    ``splits`` are row splits, outermost first. Text is an object array of ``bytes``.
    """

    values: np.ndarray
    splits: tuple[np.ndarray, ...] = ()
    absent: np.ndarray | None = None  # for each record, whether its empty row stands for None
    indices: np.ndarray | None = None  # if sparse, a row for each value: its place in its record

    def __len__(self) -> int:
        return len(self.splits[0]) - 1 if self.splits else len(self.values)

    @property
    def nbytes(self) -> int:
        """The size of many strings is estimated from some of them."""
        step = self.values.size // _SAMPLED_STRINGS + 1
        text = step * sum(map(len, self.values.flat[::step])) if self.values.dtype == object else 0
        arrays = (self.values, *self.splits, self.indices)
        return text + sum(array.nbytes for array in arrays if array is not None)

    @classmethod
    def from_array(cls, array: np.ndarray, ragged_rank: int) -> "Column":
        """A rectangular array, with its first dimensions after the records' held as ragged."""
        splits, count = [], len(array)
        for length in array.shape[1 : ragged_rank + 1]:
            splits.append(np.arange(count + 1) * length)
            count *= length
        return cls(array.reshape(count, *array.shape[ragged_rank + 1 :]), tuple(splits))

    @classmethod
    def empty(cls, field: StoredField) -> "Column":
        """No records of this field."""
        rank = field.ragged_rank
        values = np.empty((0, *field.shape[rank:]), numpy_type(field.type))
        axes = len(field.dense_shape or ())
        indices = np.empty((0, axes), np.int64) if field.has_indices else None
        return cls(values, (np.zeros(1, np.int64),) * rank, indices=indices)

    @classmethod
    def concatenate(cls, columns: Sequence["Column"]) -> "Column":
        if len(columns) == 1:
            return columns[0]
        levels = zip(*(column.splits for column in columns))
        splits = (bounds(np.concatenate([np.diff(edges) for edges in level])) for level in levels)
        absent = indices = None
        if any(column.absent is not None for column in columns):
            masks = [np.zeros(len(c), bool) if c.absent is None else c.absent for c in columns]
            absent = np.concatenate(masks)
        if places := [column.indices for column in columns if column.indices is not None]:
            indices = np.concatenate(places)
        if len(texts := [each for each in columns if isinstance(each, PackedText)]) == len(columns):
            edges = bounds(np.concatenate([np.diff(text.edges) for text in texts]))
            return PackedText(
                np.concatenate([text.data for text in texts]), edges, tuple(splits), absent
            )
        values = np.concatenate([column.values for column in columns])
        return cls(values, tuple(splits), absent, indices)

    def cut(self, start: int, stop: int) -> "Column":
        """The records from ``start`` up to ``stop``."""
        splits, absent = [], _rows(self.absent, slice(start, stop))
        for edges in self.splits:
            edges = edges[start : stop + 1]
            start, stop = edges[0], edges[-1]
            splits.append(edges - start)
        return Column(
            self.values[start:stop], tuple(splits), absent, _rows(self.indices, slice(start, stop))
        )

    def take(self, which: np.ndarray) -> "Column":
        """The records at these positions."""
        splits, absent = [], _rows(self.absent, which)
        for edges in self.splits:
            lengths = edges[which + 1] - edges[which]
            splits.append(bounds(lengths))
            which = np.repeat(edges[which] - splits[-1][:-1], lengths) + np.arange(splits[-1][-1])
        return Column(
            self.values.take(which, axis=0), tuple(splits), absent, _rows(self.indices, which)
        )

    def counts(self, outer: int = 0, inner: int | None = None) -> np.ndarray:
        """The rows of level ``inner``, by default of ``values``, in each row of ``outer``."""
        edges = self.splits[outer]
        for deeper in self.splits[outer + 1 : inner]:
            edges = deeper[edges]
        return np.diff(edges)

    def dimensions(self) -> tuple[int, ...]:
        """The shape of a record, with -1 where lengths differ."""
        lengths = (np.unique(np.diff(edges)) for edges in self.splits)
        return *(int(each[0]) if len(each) == 1 else -1 for each in lengths), *self.values.shape[1:]


class PackedText(Column):
    """Single strings that lie end to end, as in Arrow and in records.

    Their Python objects take longer to make than to encode, so ``values`` is made only on demand.
    ``dataclasses.replace`` does not take it.
    """

    data: np.ndarray
    edges: np.ndarray  # of the strings in ``data``

    def __init__(
        self,
        data: np.ndarray,
        edges: np.ndarray,
        splits: tuple[np.ndarray, ...] = (),
        absent: np.ndarray | None = None,
    ) -> None:
        vars(self).update(data=data, edges=edges, splits=splits, absent=absent)

    @functools.cached_property
    def values(self) -> np.ndarray:  # type: ignore[override]
        import pyarrow as pa

        buffers = [None, pa.py_buffer(self.edges), pa.py_buffer(self.data)]
        strings = pa.Array.from_buffers(pa.large_binary(), len(self.edges) - 1, buffers)
        return strings.to_numpy(zero_copy_only=False)

    def __len__(self) -> int:
        return len(self.splits[0] if self.splits else self.edges) - 1

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self.data, self.edges, *self.splits))

    def cut(self, start: int, stop: int) -> Column:
        own = Column(self.edges[:-1], self.splits, self.absent).cut(start, stop)
        first, last = min(start, len(self)), min(stop, len(self))
        for splits in self.splits:
            first, last = splits[first], splits[last]
        edges = self.edges[first : last + 1]
        return PackedText(self.data[edges[0] : edges[-1]], edges - edges[0], own.splits, own.absent)


def _rows(array: np.ndarray | None, which: slice | np.ndarray) -> np.ndarray | None:
    return None if array is None else array[which]


Block = dict[str, Column]


def block_length(block: Block) -> int:
    return len(next(iter(block.values())))


def block_bytes(block: Block) -> int:
    return sum(column.nbytes for column in block.values())


def cut_block(block: Block, start: int, stop: int) -> Block:
    return {name: column.cut(start, stop) for name, column in block.items()}


def take_block(block: Block, which: np.ndarray) -> Block:
    return {name: column.take(which) for name, column in block.items()}


def join_blocks(blocks: Sequence[Block]) -> Block:
    return {name: Column.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def objects(items: Sequence[object]) -> np.ndarray:
    """A flat object array. ``np.array`` would cut the trailing zeros off bytes."""
    return np.fromiter(items, object, len(items))
