"""Arrays that hold all the records."""

import functools
from collections.abc import Iterator
from typing import Any

from tfsynth.adapters.base import Adapter
from tfsynth.adapters.blocks import Blocks, IndexedBlocks, block_records
from tfsynth.adapters.declared import Declare, declared_field
from tfsynth.adapters.structure import (
    batch_length,
    first_rows,
    map_leaves,
    named_leaves,
    nested,
    rows_of,
)
from tfsynth.columns.block import block_bytes, cut_block
from tfsynth.columns.casting import as_array, converted
from tfsynth.columns.leaves import common_length
from tfsynth.columns.values import values_of
from tfsynth.formats.layout import Layout

_BATCH_SIZE = 32  # what model.fit gives arrays


class ArrayAdapter(Adapter):
    """An array, a tensor, a list or a frame, or tuples and dicts of them."""

    @functools.cached_property
    def _whole(self) -> Any:
        # SciPy cuts rows out of a matrix much faster than TensorFlow does.
        return map_leaves(
            lambda name, leaf: leaf.tocsr() if hasattr(leaf, "tocsr") else as_array(name, leaf),
            nested(self.data),
        )

    @functools.cached_property
    def num_batches(self) -> int:  # type: ignore[override]
        return -(-batch_length(self._whole) // _BATCH_SIZE)

    def elements(self) -> Iterator[Any]:
        for start in range(0, batch_length(self._whole), _BATCH_SIZE):
            yield rows_of(self._whole, start, start + _BATCH_SIZE)

    def head(self, records: int) -> Iterator[Any]:
        yield self._batch(first_rows(self._whole, records))

    def blocks(self, declare: Declare | None = None) -> Blocks:
        structure, leaves = named_leaves(self.data)
        described = declare(structure) if declare else {}
        found = {
            name: values_of(name, leaf)
            for name, leaf in leaves.items()
            if name in described or not declare
        }
        fields = {name: values.field for name, values in found.items()}
        if declare:
            fields = {name: declared_field(described[name], fields[name]) for name in fields}
        elif not fields:
            raise ValueError(f"{self.name} has no fields.")
        block = {n: converted(n, found[n], fields[n], 0, guessed=not declare) for n in fields}
        records = common_length({name: len(column) for name, column in block.items()})
        step = block_records(block_bytes(block) / max(records, 1))
        fetch = functools.partial(cut_block, block)
        blocks = IndexedBlocks(Layout(structure, fields), records, fetch, step)
        blocks.declared = bool(declare)
        blocks.incidental_floats = any(values.incidental_floats for values in found.values())
        return blocks
