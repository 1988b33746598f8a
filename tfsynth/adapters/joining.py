"""Joins a Dataset's elements into blocks inside TensorFlow, so that small ones cost little."""

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth.adapters.blocks import BLOCK_BYTES
from tfsynth.adapters.structure import named_leaves
from tfsynth.columns.block import Block, Column, bounds
from tfsynth.columns.field import Fields, StoredField
from tfsynth.columns.leaves import NOT_A_BATCH

_UNEQUAL = f"The fields of a batch have different numbers of rows. {NOT_A_BATCH}"


def fixed_blocks(iterator: Any, step: int) -> Iterator[tuple[Block, np.ndarray]]:
    """The rest of an iterator's batches, for fields that are numbers of fixed shapes.

    With each block comes the length of the batch that each of its records was in.
    """
    spec = iterator.element_spec
    places = named_leaves(tf.nest.pack_sequence_as(spec, range(len(tf.nest.flatten(spec)))))[1]
    # Pulling from the iterator spares a new Dataset, whose optimisation would copy all its arrays.
    pull = _pull_function(tf.data.IteratorSpec(spec))
    outputs = tuple(tf.TensorSpec([None, *y.shape[1:]], y.dtype) for y in pull.outputs)
    kinds = {
        "output_types": [y.dtype for y in outputs],
        "output_shapes": [y.shape for y in outputs],
    }
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    # The raw operations are 2 to 3 times as fast as `map` and `rebatch`, which change threads.
    with tf.device("/CPU:0"):
        pulled = tf.raw_ops.MapDataset(
            input_dataset=tf.data.experimental.to_variant(tf.data.Dataset.range(1 << 62)),
            other_arguments=tf.nest.flatten(iterator, expand_composites=True),
            f=pull,
            use_inter_op_parallelism=False,
            preserve_cardinality=False,  # so that it ends where the iterator does
            **kinds,
        )
        variant = tf.raw_ops.RebatchDatasetV2(
            input_dataset=pulled, batch_sizes=[step], drop_remainder=False, **kinds
        )
        joined = iter(tf.data.experimental.from_variant(variant, outputs).with_options(options))
    with _explained():
        for *fields, lengths in joined:
            block = {name: Column(np.asarray(fields[place])) for name, place in places.items()}
            yield block, np.asarray(lengths)


@functools.lru_cache(maxsize=32)
def _pull_function(spec: tf.data.IteratorSpec) -> Any:
    """Gives the next batch's flat fields and, for each record, the length of the batch."""

    @tf.function(input_signature=[tf.TensorSpec([], tf.int64), spec], autograph=False)
    def pull(number: Any, iterator: Any) -> tuple[Any, ...]:
        fields = tf.nest.flatten(iterator.get_next())
        length = _common_length(fields)  # Rebatching goes by the first field alone.
        return *fields, tf.fill([length], length)

    return pull.get_concrete_function()


def varying_blocks(
    iterator: Any, fields: Fields, batched: bool
) -> Iterator[tuple[Block, np.ndarray]]:
    """The same for fields of any kind, and for single records too."""
    types = [
        dtype for field in fields.values() for dtype in [field.type, *["int64"] * field.ragged_rank]
    ]
    types.append("int32")  # for the length of each element

    def take(more: Any, size: Any, stores: list[Any]) -> Any:
        found = iterator.get_next_as_optional()

        def add() -> Any:
            leaves = named_leaves(found.get_value())[1]
            each = [_parts(leaves[name], field, batched) for name, field in fields.items()]
            length = _common_length([parts[min(1, len(parts) - 1)] for parts in each])
            flat = [tf.reshape(part, [-1]) for parts in (*each, [length]) for part in parts]
            added = [store.write(store.size(), part) for store, part in zip(stores, flat)]
            return True, size + 64 + sum(map(_bytes, flat)), added

        return tf.cond(found.has_value(), add, lambda: (False, size, stores))

    @tf.function(autograph=False)
    def pull() -> Any:
        stores = [
            tf.TensorArray(dtype, 0, True, infer_shape=False, element_shape=[None]).write(
                0, tf.zeros([0], dtype)
            )
            for dtype in types
        ]
        more, _, stores = tf.while_loop(
            lambda more, size, _: more & (size < BLOCK_BYTES),
            take,
            (tf.constant(True), tf.constant(0, tf.int64), stores),
            parallel_iterations=1,
        )
        return more, [store.concat() for store in stores]

    # Calling `pull` itself would count towards TensorFlow's warning about retracing.
    with tf.device("/CPU:0"):
        more, traced = True, pull.get_concrete_function()
    while more:
        with _explained(), tf.device("/CPU:0"):
            more, flat = traced()
        found, block = (part.numpy() for part in flat), {}
        for name, field in fields.items():
            values, inner = next(found), field.shape[field.ragged_rank :]
            splits = [bounds(next(found)) for _ in range(field.ragged_rank)]
            rows = splits[-1][-1] if splits else len(values) // max(math.prod(inner), 1)
            block[name] = Column(np.reshape(values, (rows, *inner)), tuple(splits))
        lengths = next(found)
        yield block, np.repeat(lengths, lengths)


def stop(iterator: Any, dataset: tf.data.Dataset) -> None:
    """Make an iterator over this Dataset end at its next element, also within a running graph."""
    (handle,) = tf.nest.flatten(iterator, expand_composites=True)
    with tf.device(handle.device):
        nothing = tf.data.experimental.to_variant(dataset.take(0))
        tf.raw_ops.MakeIterator(dataset=nothing, iterator=handle)


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except tf.errors.InvalidArgumentError as error:
        if _UNEQUAL in error.message:
            raise ValueError(_UNEQUAL) from None
        raise


def _common_length(fields: Sequence[Any]) -> Any:
    """The length of these tensors. If they differ, the graph fails with ``_UNEQUAL``."""
    first, *others = (tf.shape(field)[0] for field in fields)
    if others:
        tf.raw_ops.Assert(condition=tf.reduce_all(tf.equal(first, others)), data=[_UNEQUAL])
    return first


def _parts(leaf: Any, field: StoredField, batched: bool) -> list[Any]:
    """The flat values, and the row lengths of each ragged level."""
    ragged = isinstance(leaf, tf.RaggedTensor)
    if not ragged:
        leaf = tf.ensure_shape(leaf, [None] * (len(field.shape) + batched))
    leaf = leaf if batched else tf.expand_dims(leaf, 0)
    values, lengths = (leaf.flat_values, list(leaf.nested_row_lengths())) if ragged else (leaf, [])
    extra, inner = field.ragged_rank - len(lengths), field.shape[field.ragged_rank :]
    sizes = tf.shape(tf.ensure_shape(values, [None] * (extra + 1) + list(inner)), tf.int64)
    lengths += [
        tf.fill([tf.reduce_prod(sizes[: axis + 1])], sizes[axis + 1]) for axis in range(extra)
    ]
    return [values, *(tf.cast(each, tf.int64) for each in lengths)]


def _bytes(flat: Any) -> Any:
    if flat.dtype == tf.string:
        return tf.reduce_sum(tf.cast(tf.strings.length(flat), tf.int64) + 16)
    return tf.size(flat, tf.int64) * flat.dtype.size
