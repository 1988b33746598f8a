"""Python iterables and Keras Sequences, which declare neither types nor shapes."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sized
from typing import Any

import numpy as np

from tfsynth.adapters.base import Adapter
from tfsynth.adapters.feeds import BLOCK_BYTES, Feed, StreamFeed
from tfsynth.adapters.structure import is_array, is_tf, map_leaves, nested
from tfsynth.adapters.values import block_of, described
from tfsynth.formats.columns import Block, Column, block_length, objects
from tfsynth.formats.layout import RAW_LAYOUT
from tfsynth.schema.structure import name_parts

BYTES = bytes | bytearray | memoryview


class IterableAdapter(Adapter):
    """Batches, single records or finished payloads, one after another."""

    def __init__(self, data: Any, name: str, batched: bool | None = True) -> None:
        super().__init__(data, name, batched)
        self.once, self.num_batches = isinstance(data, Iterator), self._count()

    def _count(self) -> int | None:
        return len(self.data) if isinstance(self.data, Sized) else None

    def _items(self) -> Iterator[Any]:
        return iter(self.data)

    def elements(self) -> Iterator[Any]:
        return map(self._owned_batch, self._items())

    def _owned_batch(self, item: Any) -> Any:
        """A copy, since the producer may fill the same arrays again for its next item."""
        item = map_leaves(_copied, nested(item))
        if self.batched is None:
            self.batched = _could_be_batch(item)
        return item if self.batched else map_leaves(_as_row, item)

    def _estimate(self, batch_size: int) -> int | None:
        return None

    def blocks(self) -> Feed:
        items = self._items()
        first = list(itertools.islice(items, 1))
        if not first or isinstance(first[0], BYTES):
            blocks = payload_blocks(itertools.chain(first, items))
            blocks.records = self.num_batches
            return blocks
        batch = self._owned_batch(first[0])
        layout, block = described(batch)
        # The first axis of a record is the one that tends to vary.
        fields = layout.fields
        dense = [name for name, field in fields.items() if field.shape and not field.ragged_rank]
        for name in dense:
            fields[name] = dataclasses.replace(fields[name], shape=(-1, *fields[name].shape[1:]))
        estimate = self._estimate(block_length(block))
        batches = itertools.chain([batch], map(self._owned_batch, items))
        blocks = StreamFeed(layout, (block_of(each, fields) for each in batches), lambda: estimate)
        blocks.shapes, blocks.endless = dict.fromkeys(dense), self.endless
        return blocks


class SequenceAdapter(IterableAdapter):
    """Reads by index, since iterating over a Sequence would count as an epoch."""

    def _count(self) -> int | None:
        try:
            count = self.data.num_batches
        except (AttributeError, NotImplementedError, TypeError):
            count = len(self.data)
        self.endless = count is None
        return count

    def _items(self) -> Iterator[Any]:
        return map(self.data.__getitem__, itertools.islice(itertools.count(), self._count()))

    def _estimate(self, batch_size: int) -> int | None:
        return self.num_batches and self.num_batches * batch_size

    def end_pass(self) -> None:
        self.data.on_epoch_end()


def _copied(name: str, leaf: Any) -> Any:
    if isinstance(leaf, list | tuple):
        return [_copied(name, item) for item in leaf]
    if not is_array(leaf) and not isinstance(leaf, np.ndarray):
        return bytes(leaf) if isinstance(leaf, bytearray) else leaf
    if any(is_tf(leaf, kind) for kind in ("Tensor", "RaggedTensor", "SparseTensor")):
        return leaf
    if isinstance(leaf, np.ndarray) and leaf.dtype == object:
        return objects(_copied(name, leaf.ravel().tolist())).reshape(leaf.shape)
    return leaf.copy() if hasattr(leaf, "copy") else np.asarray(leaf).copy()


def _could_be_batch(item: Any) -> bool:
    leaves = name_parts(item)[1].values()
    lengths = {len(x) if isinstance(x, list) else is_array(x) and x.shape[0] for x in leaves}
    return len(lengths) == 1 and lengths.pop() is not False


def _as_row(name: str, leaf: Any) -> Any:
    is_text = isinstance(leaf, str | bytes)
    return leaf[np.newaxis] if hasattr(leaf, "shape") and not is_text else objects([leaf])


def payload_blocks(payloads: Iterable[Any]) -> StreamFeed:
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

    blocks = StreamFeed(RAW_LAYOUT, generate())
    blocks.payload = "raw"
    return blocks
