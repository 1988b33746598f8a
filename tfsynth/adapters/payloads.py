"""Byte strings that are finished records already."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tfsynth.adapters.blocks import BLOCK_BYTES, StreamBlocks
from tfsynth.columns.block import Block, Column, objects
from tfsynth.formats.buffers import Spans
from tfsynth.formats.errors import BadRecords
from tfsynth.formats.layout import RAW_LAYOUT
from tfsynth.formats.payloads.example import Example

BYTES = bytes | bytearray | memoryview


def payload_blocks(payloads: Iterable[Any]) -> StreamBlocks:
    """Finished records, for a sink to write as they are."""

    def generate() -> Iterator[Block]:
        run: list[bytes] = []
        size = 0
        for payload in payloads:
            if not isinstance(payload, BYTES):
                kind = type(payload).__name__
                raise TypeError(f"The first item was bytes, so all must be bytes; got {kind}.")
            run.append(bytes(payload))
            size += len(payload) + 32
            if size >= BLOCK_BYTES:
                yield {"payload": Column(objects(run))}
                run, size = [], 0
        yield {"payload": Column(objects(run))}

    blocks = StreamBlocks(RAW_LAYOUT, generate())
    blocks.payload = "raw"
    return blocks


def are_examples(strings: Sequence[bytes]) -> bool:
    """Whether there are strings, and the first few are serialized Examples with features."""
    try:
        found = [Example().decode(Spans.of([string])) for string in strings[:8]]
        return bool(found) and all(any(each.kind for each in lists.values()) for lists in found)
    except BadRecords:
        return False
