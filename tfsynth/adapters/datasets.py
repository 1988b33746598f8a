"""A ``tf.data.Dataset``."""

import itertools
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth.adapters import joining
from tfsynth.adapters.base import Adapter
from tfsynth.adapters.batching import BatchRule
from tfsynth.adapters.blocks import BLOCK_BYTES, Blocks, StreamBlocks, block_records
from tfsynth.adapters.declared import Declare
from tfsynth.adapters.iterables import IterableAdapter
from tfsynth.adapters.payloads import are_examples
from tfsynth.adapters.structure import named_leaves, nested
from tfsynth.columns.block import Block, block_bytes, block_length
from tfsynth.columns.casting import block_of, checked, converted
from tfsynth.columns.field import Fields, StoredField
from tfsynth.columns.leaves import common_length
from tfsynth.columns.values import values_of
from tfsynth.formats.layout import Layout
from tfsynth.schema.types import type_name
from tfsynth.sources.info import is_described
from tfsynth.threads import prefetch

# From this size on, joining varying batches in the graph costs more than taking each in Python.
_LARGE_BATCH_BYTES = 128 << 10
_FEW_BATCHES = 64  # Taking this many in Python costs as much as setting up a graph to join them.
_RECORDS_AT_ONCE = 64  # single records that may still be made after Ctrl-C


class DatasetAdapter(Adapter):
    """A Dataset of batches or of single records."""

    def __init__(self, dataset: tf.data.Dataset, name: str, batched: bool | None) -> None:
        is_ours = is_described(dataset)
        if any(_is_none(spec) for spec in tf.nest.flatten(dataset.element_spec)):
            dataset = dataset.map(lambda *parts: nested(parts))  # (x, y, None) is (x, y)
        self._structure, self._specs = named_leaves(dataset.element_spec)
        for field, spec in self._specs.items():
            if not hasattr(spec, "shape"):
                raise TypeError(
                    f"Field {field!r} of {name} is {spec}, not a tensor. If it is a Dataset, "
                    "flatten it first, with flat_map."
                )
        count = int(dataset.cardinality())
        self.num_batches = count if count >= 0 else None
        self.endless = count == tf.data.INFINITE_CARDINALITY
        super().__init__(dataset, name, True if batched is None and is_ours else batched)

    def elements(self) -> Iterable[Any]:
        if self.batched is not False:
            return self._checked(self.data, self._rule(None))
        return self.data.map(lambda *parts: self._as_batch(tf.nest.flatten(parts)))

    def _as_batch(self, tensors: list[Any]) -> Any:
        return tf.nest.pack_sequence_as(self.data.element_spec, list(map(_as_row, tensors)))

    def _rule(self, declare: Declare | None) -> BatchRule:
        declared = declare(self._structure) if declare else {}
        rule = BatchRule(self.name, declared, static=bool(_known_lengths(self._specs)))
        rule.settled = self.batched is not None
        return rule

    def blocks(self, declare: Declare | None = None) -> Blocks:
        specs, batched, rule = self._specs, self.batched is not False, self._rule(declare)
        for spec in specs.values():
            type_name(spec.dtype)
        if batched and self.data.element_spec == tf.TensorSpec([], tf.string):
            raise ValueError(self._advice_for_strings())
        if batched:
            common_length(_known_lengths(specs))
        if any(isinstance(spec, tf.SparseTensorSpec) for spec in specs.values()):
            # A sparse tensor's spec often leaves its shape open, so the data has to show it.
            each = IterableAdapter(self._checked(self.data, rule), self.name, batched)
            each.endless = self.endless
            each.fixed_shapes = [n for n in specs if -1 not in _declared(specs[n], batched).shape]
            return each.blocks(declare)
        sizes = {spec.shape[0] for spec in specs.values() if spec.shape.rank} if batched else {1}
        lengths = sizes - {None}  # of batches: as declared, or else as they are seen
        fields, found = self._pass(rule, lengths if batched else set())

        def estimate() -> int | None:
            known = self.num_batches is not None and len(lengths) == 1
            return ((self.num_batches or 0) * max(lengths) or None) if known else None

        blocks = StreamBlocks(Layout(self._structure, fields), found, estimate)
        blocks.endless = self.endless
        if None not in sizes and sizes:
            blocks.records = estimate()
        plain = [name for name, spec in specs.items() if isinstance(spec, tf.TensorSpec)]
        blocks.shapes = dict.fromkeys(name for name in plain if fields[name].ragged_rank)
        return blocks

    def _advice_for_strings(self) -> str:
        problem = "Each element of the Dataset is one string, not a batch."
        if are_examples([element.numpy() for element in self.data.take(1)]):
            return f"{problem} These are serialized Examples; to copy them, pass batched=False."
        return (
            f"{problem} To copy the strings as finished records, write "
            "dataset.as_numpy_iterator(). To store each in a field, pass batched=False."
        )

    def _pass(self, rule: BatchRule, lengths: set[int]) -> tuple[Fields, Iterator[Block]]:
        """The fields and the blocks. The first element shows what the specs leave open.

        The ``lengths`` of batches are added to as they pass.
        """
        dataset, batched = self.data, self.batched is not False
        declared = {name: _declared(spec, batched) for name, spec in self._specs.items()}
        fixed = all(_is_fixed(spec, batched) for spec in self._specs.values())
        step = block_records(Layout(None, declared).record_bytes)
        if fixed and not batched:
            dataset, batched = dataset.batch(min(step, _RECORDS_AT_ONCE)), True
        iterator = iter(dataset)
        element = next(prefetch(itertools.islice(iterator, 1)), None)  # so that Ctrl-C is heard
        if element is None:
            return declared, iter(())
        rule.see(named_leaves(element)[1])
        fields, first = {}, {}
        for name, leaf in named_leaves(element)[1].items():
            values = values_of(name, leaf if batched else tf.expand_dims(leaf, 0))
            shape, spec = values.field.shape, self._specs[name]
            # If not even the rank is declared, only the first axis of a record is taken to vary.
            varying = min(len(shape), 1) if spec.shape.rank is None else 0
            rank = max(len(values.column.splits), varying, declared[name].ragged_rank)
            fields[name] = StoredField(spec.dtype.name, (-1,) * rank + shape[rank:])
            first[name] = converted(name, values, fields[name], 0, guessed=True)
        lengths.add(block_length(checked(first)))
        few = self.num_batches is not None and self.num_batches <= _FEW_BATCHES
        large = block_bytes(first) >= (BLOCK_BYTES // 2 if fixed else _LARGE_BATCH_BYTES)
        rest: Iterator[tuple[Block, np.ndarray]]
        if batched and (few or large):
            rest = _one_by_one(iterator, fields, block_length(first))
        elif fixed:
            rest = joining.fixed_blocks(iterator, step)
        else:
            rest = joining.varying_blocks(iterator, fields, batched)

        def blocks(held: list[Any]) -> Iterator[Block]:
            yield held.pop()
            # One block of a slow Dataset can take minutes, and Ctrl-C cannot reach into a graph.
            # So another thread waits for the block, and this one stops the iterator.
            try:
                for block, sizes in prefetch(rest):
                    rule.see_lengths(sizes)
                    lengths.update(sizes[:1].tolist())
                    yield block
            except KeyboardInterrupt:
                joining.stop(held[0], dataset)
                raise
            # Dropping an iterator waits up to 0.1 s for tf.data's autotuner.
            threading.Thread(target=held.clear, name="tfsynth-release").start()

        return fields, blocks([iterator, first])


def _is_none(spec: Any) -> bool:
    return spec == tf.type_spec_from_value(None)


def _one_by_one(
    batches: Iterable[Any], fields: Fields, first: int
) -> Iterator[tuple[Block, np.ndarray]]:
    for batch in batches:
        block = block_of(named_leaves(batch)[1], fields, first)
        first += block_length(block)
        yield block, np.full(block_length(block), block_length(block))


def _known_lengths(leaves: dict[str, Any]) -> dict[str, int | None]:
    """The first axes that are known, and None for a single value."""
    shapes = {name: leaf.shape for name, leaf in leaves.items() if leaf.shape.rank is not None}
    return {n: s[0] if s.rank else None for n, s in shapes.items() if s[:1].is_fully_defined()}


def _declared(spec: Any, batched: bool) -> StoredField:
    shape = spec.shape[batched:] if spec.shape.rank else []
    return StoredField(spec.dtype.name, tuple(-1 if size is None else size for size in shape))


def _is_fixed(spec: Any, batched: bool) -> bool:
    numbers = isinstance(spec, tf.TensorSpec) and spec.dtype != tf.string
    return numbers and spec.shape.rank is not None and spec.shape[batched:].is_fully_defined()


def _as_row(tensor: Any) -> Any:
    """One record's field as a batch, which is ragged if the record's length may vary."""
    if isinstance(tensor, tf.SparseTensor):
        return tf.sparse.expand_dims(tensor, 0)
    if isinstance(tensor, tf.RaggedTensor):
        return tf.RaggedTensor.from_row_lengths(tensor, [tensor.nrows()])
    if tensor.shape.rank and tensor.shape[0] is None and tensor.shape[1:].is_fully_defined():
        return tf.RaggedTensor.from_row_lengths(tensor, tf.shape(tensor, tf.int64)[:1])
    return tf.expand_dims(tensor, 0)
