"""Data in memory as a stored source."""

from dataclasses import replace
from typing import Any, Unpack

from tfsynth.adapters import adapt
from tfsynth.adapters.whole import read_block
from tfsynth.columns.block import Block, Column, block_length
from tfsynth.formats.layout import Layout
from tfsynth.schema.structure import arrange, name_parts
from tfsynth.sources.info import info_of
from tfsynth.sources.options import Options
from tfsynth.stored.copying import stored_blocks
from tfsynth.stored.holdout import StoredFile
from tfsynth.stored.layouts import labelled, layout_info
from tfsynth.stored.memory import MemoryStore, memory_input
from tfsynth.stored.reader import shows_its_store
from tfsynth.stored.rows import shareable
from tfsynth.stored.source import StoredSource

# The key by which a pickle's dict of plain values is told from a user's dict of arrays.
_PICKLED = "\0layout"


class Arrays(StoredSource):
    """Records that are held in memory, with their names, types and shapes.

    The data is read once, and copied. Text becomes bytes. A field of lists, or a column with nulls,
    is a `tf.RaggedTensor` in a batch, and a sparse field is made dense there.

    Args:
        data: Whatever a sink takes: arrays alone or in tuples and dicts, a frame, or a finite
            Dataset, source or iterable.
        label: A field's name, to get `(features, label)` batches.
        shuffle: Whether each epoch is a new, exact permutation of all the rows.
        holdout: The share of the rows that only splits other than "train" give.
        task_seed: Picks the rows of the holdout.
        batched: Whether the elements of a Dataset or an iterable are batches, as in `write`.
        **options: The options of every `Source`.

    Example:
        >>> table = {"user": [7, 8, 9], "seen": [[1, 2], [], [3]], "click": [0, 1, 1]}
        >>> x, y = Arrays(table, label="click", batch_size=2)[0]
        >>> x["user"].tolist(), x["seen"].to_list(), y.tolist()
        ([7, 8], [[1, 2], []], [0, 1])
    """

    def __init__(
        self,
        data: Any,
        *,
        label: str | None = None,
        shuffle: bool = False,
        holdout: float = 0.0,
        task_seed: int = 0,
        batched: bool | None = None,
        **options: Unpack[Options],
    ) -> None:
        def open_store() -> MemoryStore:
            self._data = data if isinstance(data, _Data) else _Data.of(data, batched)
            return self._data.store(label)

        super().__init__(
            open_store, shuffle=shuffle, holdout=holdout, task_seed=task_seed, **options
        )

    def own_arguments(self) -> dict[str, Any]:
        """Return the arguments for a copy, which shares the records."""
        return super().own_arguments() | {"data": self._data}

    def recipe_arguments(self) -> dict[str, Any]:
        """Refuse: a recipe holds no records."""
        raise TypeError(
            "Arrays has no recipe, because JSON cannot hold its data. Use pickle instead, or write "
            "the records to files."
        )

    def _constructed(self, given: dict[str, Any]) -> None:
        super()._constructed(given | {"data": self._data})  # The user's arrays may now be freed.


class _Data:
    """The records, which the copies of a source share. Fields have their stored names."""

    def __init__(self, layout: Layout, block: Block, floats: bool, encoder: Any) -> None:
        self._layout, self._floats, self._encoder = layout, floats, encoder
        self._block = {name: _copied(block[name]) for name in layout.fields}
        self._input = memory_input(self._block)

    @classmethod
    def of(cls, data: Any, batched: bool | None) -> "_Data":
        if isinstance(data, dict) and _PICKLED in data:
            block = {name: Column(*parts) for name, parts in data["columns"].items()}
            return cls(Layout.from_json(data[_PICKLED]), block, data["floats"], data["encoder"])
        return cls(*_read(data, batched), info_of(data).encoder)

    def store(self, label: str | None) -> MemoryStore:
        layout = labelled(self._layout, label)
        columns = {"x": tuple(self._encoder.feature_names)} if self._encoder else {}
        info = replace(
            layout_info(layout), inputs=(self._input,), encoder=self._encoder, columns=columns
        )
        store = MemoryStore(layout, self._block, info)
        store.files = [StoredFile(None, store.count, owner=self)]
        store.incidental_floats = self._floats
        return store

    def __reduce__(self) -> tuple[Any, ...]:
        columns = {n: (c.values, c.splits, c.absent, c.indices) for n, c in self._block.items()}
        plain = {"columns": columns, "floats": self._floats, "encoder": self._encoder}
        return dict, (plain | {_PICKLED: self._layout.to_json()},)

    def __repr__(self) -> str:
        return f"<{block_length(self._block):,} rows of {', '.join(self._layout.fields)}>"


def _read(data: Any, batched: bool | None) -> tuple[Layout, Block, bool]:
    """All the records under their stored names, and whether their floats are incidental."""
    blocks = stored_blocks(data) if shows_its_store(data) else adapt(data, batched=batched).blocks()
    (layout, block), info = read_block(blocks), info_of(data)
    if not block_length(block):
        raise ValueError("The data has no records.")
    in_batch = {own: key for key, own in name_parts(layout.structure)[1].items()}
    names, fields = {}, {}
    for name, field in layout.fields.items():
        key = in_batch.get(name, name)
        names[name] = info.stored_names.get(key, name)
        classes = tuple(map(str, info.classes.get(key, ()))) or field.class_names
        unit = info.units.get(key, field.unit)
        fields[names[name]] = replace(field, class_names=classes, unit=unit)
    layout = Layout(arrange(layout.structure, names), fields)
    return layout, {names[name]: block[name] for name in names}, blocks.incidental_floats


def _copied(column: Column) -> Column:
    """A column that nobody else can change."""
    values = shareable(column.values.shape, column.values.dtype.newbyteorder("="))
    values[...] = column.values
    absent, indices = (None if a is None else a.copy() for a in (column.absent, column.indices))
    return Column(values, tuple(edges.copy() for edges in column.splits), absent, indices)
