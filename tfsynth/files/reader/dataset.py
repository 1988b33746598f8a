"""Passes over blocks, as a Dataset of batches.

``Dataset.from_generator`` cannot serve: it changes the allocator's settings for the whole process,
which makes every large array slower, and a read-ahead behind it can hang Python's exit.
"""

import itertools
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfsynth import rebatch
from tfsynth.columns.block import Block, Column, block_length, join_blocks
from tfsynth.columns.field import Fields, StoredField
from tfsynth.files.reader.decoder import Decoder
from tfsynth.files.reader.passes import Passes
from tfsynth.formats import graph
from tfsynth.schema.structure import arrange
from tfsynth.schema.types import TEXT
from tfsynth.sources.calls import called_by_tensorflow
from tfsynth.sources.dataset import counting_epochs
from tfsynth.threads import prefetch

Dataset: TypeAlias = tf.data.Dataset

_INDICES = "\0indices"  # after its name, the field that holds a sparse field's indices
_plain = tf.autograph.experimental.do_not_convert


def dataset_of(passes: Passes) -> Dataset:
    """The batches of a pass. With a shuffle, each complete pass is the next epoch."""
    decoder, batching = passes.decoder, passes.batching
    structure, fields = decoder.layout.structure, dict(decoder.layout.fields)
    longest = [name for name, padding in decoder.paddings.items() if not padding.is_fixed]
    is_assembled = bool(longest) or any(field.dense_shape for field in fields.values())
    if is_assembled:
        for name in [name for name, field in fields.items() if field.has_indices]:
            fields[name + _INDICES] = StoredField("int64", (-1, len(fields[name].extra_keys)))
        structure = {name: name for name in fields}
    fields = {name: fields[name] for name in tf.nest.flatten(structure)}
    length = batching.batch_size if batching.drop_remainder else None
    specs = arrange(structure, {name: _spec(field, length) for name, field in fields.items()})
    with tf.device("/CPU:0"):
        batches = _batches(passes, fields, specs)
        return batches.map(_plain(lambda b: _assembled(decoder, b))) if is_assembled else batches


def _batches(passes: Passes, fields: Fields, specs: Any) -> Dataset:
    """Until the end a block is a flat tuple, with ragged fields as variants, as in any Dataset.

    Tracing ragged tensors through each step would take seconds for a wide table. And ``rebatch``
    knows none, so with them NumPy cuts the batches, and a block comes as a stack of them.
    """
    batch_size = passes.batching.batch_size
    is_stacked = any(field.ragged_rank for field in fields.values())

    def items(done: int) -> Iterator[list[Any]]:
        for blocks, mark in prefetch(passes.batches(done, whole=is_stacked)):
            blocks = [join_blocks(blocks)] if is_stacked or mark else blocks
            for block in blocks:
                length = min(batch_size, block_length(block)) if is_stacked else None
                yield [True, np.int64(mark), *_arrays(fields, block, length)]

    bridge, nothing = Bridge(items), {name: Column.empty(field) for name, field in fields.items()}
    end = [False, np.int64(0), *_arrays(fields, nothing, 1 if is_stacked else None)]
    types = [tf.bool, tf.int64, tf.int64]
    for field in fields.values():
        types += [_spec(field, None).dtype, *[tf.int64] * field.ragged_rank]

    def arrays(done: np.ndarray, position: np.ndarray) -> list[Any]:
        with called_by_tensorflow():
            return bridge.take(int(done), int(position)) or end

    def fetch(done: tf.Tensor, position: tf.Tensor) -> Any:
        going, mark, edges, *flat = tf.numpy_function(arrays, [done, position], types)
        each, found = iter(flat), []
        for field in fields.values():
            values, splits = next(each), list(itertools.islice(each, field.ragged_rank))
            if splits:
                values = tf.raw_ops.RaggedTensorToVariant(
                    rt_nested_splits=[edges, *splits], rt_dense_values=values, batched_input=True
                )
            found.append(values)
        return tf.ensure_shape(going, []), tf.ensure_shape(mark, []), tuple(found)

    def one_pass(done: Dataset, keep: slice | int) -> Dataset:
        found = Dataset.zip((done, Dataset.range(1 << 62))).map(_plain(fetch))
        found = found.take_while(_plain(lambda going, *_: going))
        return found.map(_plain(lambda *parts: parts[keep]))

    if passes.has_state:
        blocks = counting_epochs(0, lambda done: one_pass(done, slice(1, 3)))
    else:
        blocks = one_pass(Dataset.from_tensors(np.int64(0)).repeat(), 2)
    if is_stacked:  # The method `unbatch` would trace every field once more.
        dtypes = [spec.dtype for spec in blocks.element_spec]
        variant = tf.raw_ops.UnbatchDataset(
            input_dataset=tf.data.experimental.to_variant(blocks),
            output_types=dtypes,
            output_shapes=[None] * len(dtypes),
        )
        return graph.dataset_of(variant, specs, blocks)
    any_length = rebatch.with_length(specs, None)
    described = graph.dataset_of(tf.data.experimental.to_variant(blocks), any_length, blocks)
    return described.rebatch(batch_size, passes.batching.drop_remainder)


def _arrays(fields: Fields, block: Block, length: int | None) -> Iterator[np.ndarray]:
    """The edges of its batches, and its values and splits. ``length`` stacks the dense fields."""
    records = block_length(block)
    yield np.arange(0, records + 1, length or max(records, 1))
    for name in fields:
        if name not in block:
            sparse = block[name.removesuffix(_INDICES)]
            yield from (sparse.indices, *sparse.splits)  # type: ignore[misc]
        elif (column := block[name]).splits or not length:
            yield from (column.values, *column.splits)
        else:
            yield column.values.reshape(records // length, length, *column.values.shape[1:])


def _spec(field: StoredField, length: int | None) -> Any:
    dtype = tf.string if field.type in TEXT else tf.as_dtype(field.type)
    rank = field.ragged_rank
    shape = [length, *[None] * rank, *field.shape[rank:]]
    return tf.RaggedTensorSpec(shape, dtype, rank) if rank else tf.TensorSpec(shape, dtype)


def _assembled(decoder: Decoder, batch: dict[str, Any]) -> Any:
    """The steps that need a whole batch: padding to its longest row, and sparse tensors."""
    done = dict(batch)
    for name, field in decoder.layout.fields.items():
        if field.dense_shape:
            indices = batch[name + _INDICES].values if field.has_indices else None
            done[name] = graph.sparse(batch[name], indices, field.dense_shape)
        elif field.ragged_rank and name in decoder.paddings:
            done[name] = decoder.paddings[name].in_graph(batch[name])
    return arrange(decoder.layout.structure, done)


@dataclass(eq=False)
class _Cursor:
    items: Iterator[Any]
    place: tuple[int, int]  # the pass, and the position of the next item


class Bridge:
    """Gives item ``position`` of the pass with this ``number``, or None after the last.

    TensorFlow does not say when it drops an iterator, so only the latest passes are kept open. One
    that is asked for again after that is read anew up to its position, and one more is kept.
    """

    def __init__(self, generate: Callable[[int], Iterator[Any]]) -> None:
        self._generate = generate
        self._cursors: list[_Cursor] = []
        self._kept = 2
        self._lock = threading.Lock()

    def take(self, number: int, position: int) -> Any:
        with self._lock:
            cursor = next(
                (each for each in self._cursors if each.place == (number, position)), None
            )
            if cursor:
                self._cursors.remove(cursor)
            elif position:
                self._kept += 1
        if not cursor:
            rest = itertools.islice(self._generate(number), position, None)
            cursor = _Cursor(rest, (number, position))
        if item := next(cursor.items, None):
            cursor.place = number, position + 1
            with self._lock:
                self._cursors = [*self._cursors, cursor][-self._kept :]
        return item
