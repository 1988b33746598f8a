"""Whatever a sink takes, as one block in memory."""

import dataclasses
from typing import Any

from tfsynth.adapters.blocks import Blocks
from tfsynth.adapters.kinds import adapt
from tfsynth.columns.block import Block, Column, join_blocks
from tfsynth.columns.casting import converted_column
from tfsynth.formats.layout import Layout


def read_block(data: Any, batched: bool | None = None) -> tuple[Layout, Block]:
    """All the records, exactly, with the fields that a sink would give them."""
    blocks = data if isinstance(data, Blocks) else adapt(data, batched=batched).blocks()
    if blocks.endless:
        raise ValueError("The data is endless, so memory cannot hold it. Give it a size.")
    fields = dict(blocks.layout.fields)
    empty = {name: Column.empty(field) for name, field in fields.items()}
    block = join_blocks(list(blocks.read(0, None)) or [empty])
    for name, shape in blocks.seen_shapes().items():
        old, fields[name] = fields[name], dataclasses.replace(fields[name], shape=shape)
        block[name] = converted_column(name, block[name], old, fields[name], 0)
    return Layout(blocks.layout.structure, fields), block
