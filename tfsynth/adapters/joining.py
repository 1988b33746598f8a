"""Joins a Dataset's elements into blocks inside TensorFlow, so that small ones cost little.

One block of a slow Dataset can take minutes. So another thread waits for it, and the graph looks
at a flag after each element; Ctrl-C lowers that flag.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth.adapters.feeds import BLOCK_BYTES
from tfsynth.adapters.structure import NOT_A_BATCH, named_leaves
from tfsynth.formats.buffers import bounds
from tfsynth.formats.columns import Block, Column
from tfsynth.formats.fields import Fields, StoredField
from tfsynth.threads import Item, prefetch

_UNEQUAL = f"The fields of a batch have different numbers of rows. {NOT_A_BATCH}"


def fixed_blocks(
    dataset: tf.data.Dataset, step: int, batched: bool, note_length: Callable[[int], None]
) -> Iterator[Block]:
    """Blocks of ``step`` records, for fields that are numbers of fixed shapes."""
    specs = tuple(tf.nest.flatten(dataset.element_spec))
    places = named_leaves(tf.nest.pack_sequence_as(dataset.element_spec, range(len(specs))))[1]

    def generate(going: tf.Variable) -> Iterable[Any]:
        guard = _guard(specs, batched)
        outputs = tuple(tf.TensorSpec(y.shape, y.dtype) for y in guard.outputs)
        # Dataset.map hands each call to another thread, which makes small batches 3 times slower.
        with tf.device("/CPU:0"):
            variant = tf.raw_ops.MapDataset(
                input_dataset=tf.data.experimental.to_variant(dataset),
                other_arguments=[going.handle],
                f=guard,
                output_types=[spec.dtype for spec in outputs],
                output_shapes=[spec.shape for spec in outputs],
                use_inter_op_parallelism=False,
                preserve_cardinality=True,
            )
            guarded = tf.data.experimental.from_variant(variant, outputs)
            joined = guarded.rebatch(step) if batched else guarded.batch(step)
        options = tf.data.Options()
        options.experimental_optimization.inject_prefetch = False  # this thread reads ahead
        yield from joined.with_options(options)

    for *fields, lengths in _interruptible(generate):
        note_length(int(np.asarray(lengths)[0]))
        yield {name: Column(np.asarray(fields[place])) for name, place in places.items()}


@functools.lru_cache(maxsize=32)
def _guard(specs: tuple[tf.TensorSpec, ...], batched: bool) -> Any:
    """Checks the flag and an element, and adds to each record the length of its batch."""

    @tf.function(input_signature=[*specs, tf.TensorSpec([], tf.resource)], autograph=False)
    def guard(*arguments: Any) -> tuple[Any, ...]:
        *fields, flag = arguments
        tf.raw_ops.Assert(
            condition=tf.raw_ops.ReadVariableOp(resource=flag, dtype=tf.bool), data=[0]
        )
        if not batched:
            return *fields, tf.constant(1)
        length = _common_length(fields)  # `rebatch` goes by the first field alone
        return *fields, tf.fill([length], length)

    return guard.get_concrete_function()


def varying_blocks(iterator: Any, fields: Fields, batched: bool) -> Iterator[Block]:
    """The rest of an iterator's elements, for fields of any kind."""
    types = [
        dtype for field in fields.values() for dtype in [field.type, *["int64"] * field.ragged_rank]
    ]

    def take(more: Any, size: Any, stores: list[Any]) -> Any:
        found = iterator.get_next_as_optional()

        def add() -> Any:
            leaves = named_leaves(found.get_value())[1]
            each = [_parts(leaves[name], field, batched) for name, field in fields.items()]
            _common_length([parts[min(1, len(parts) - 1)] for parts in each])
            flat = [tf.reshape(part, [-1]) for parts in each for part in parts]
            added = [store.write(store.size(), part) for store, part in zip(stores, flat)]
            return True, size + 64 + sum(map(_bytes, flat)), added

        return tf.cond(found.has_value(), add, lambda: (False, size, stores))

    @tf.function(autograph=False)
    def pull(going: tf.Variable) -> Any:
        stores = [
            tf.TensorArray(dtype, 0, True, infer_shape=False, element_shape=[None]).write(
                0, tf.zeros([0], dtype)
            )
            for dtype in types
        ]
        more, _, stores = tf.while_loop(
            lambda more, size, _: more & going & (size < BLOCK_BYTES),
            take,
            (tf.constant(True), tf.constant(0, tf.int64), stores),
            parallel_iterations=1,
        )
        return more, [store.concat() for store in stores]

    def generate(going: tf.Variable) -> Iterator[Block]:
        # Calling `pull` itself would count towards TensorFlow's warning about retracing.
        with tf.device("/CPU:0"):
            more, traced = True, pull.get_concrete_function(going)
        while more:
            with tf.device("/CPU:0"):
                more, flat = traced(going)
            found, block = (part.numpy() for part in flat), {}
            for name, field in fields.items():
                values, inner = next(found), field.shape[field.ragged_rank :]
                splits = [bounds(next(found)) for _ in range(field.ragged_rank)]
                rows = splits[-1][-1] if splits else len(values) // max(math.prod(inner), 1)
                block[name] = Column(np.reshape(values, (rows, *inner)), tuple(splits))
            yield block

    return _interruptible(generate)


def _interruptible(generate: Callable[[tf.Variable], Iterable[Item]]) -> Iterator[Item]:
    def flag() -> tf.Variable:
        with tf.device("/CPU:0"):
            return tf.Variable(True, trainable=False)

    # A strategy's scope, which would mirror the variable, does not reach into another thread.
    with ThreadPoolExecutor(1) as thread:
        going = thread.submit(flag).result()
    try:
        yield from prefetch(generate(going))
    except tf.errors.InvalidArgumentError as error:
        if _UNEQUAL in error.message:
            raise ValueError(_UNEQUAL) from None
        raise
    finally:
        going.assign(False)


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
