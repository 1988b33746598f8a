"""A ``tf.data.Dataset`` as blocks. Batches are joined, so small ones cost little."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth.adapters import joining as dense
from tfsynth.adapters import values as arrays
from tfsynth.adapters.feeds import BLOCK_BYTES, StreamFeed, block_records
from tfsynth.formats.buffers import bounds
from tfsynth.formats.columns import Block, Column, block_bytes, block_length
from tfsynth.formats.fields import Fields, StoredField
from tfsynth.formats.layout import Layout
from tfsynth.schema.structure import name_parts
from tfsynth.schema.types import type_name

_LARGE_BATCH_BYTES = 128 << 10  # from here on, a copy in the graph costs more than a call in Python


def dataset_feed(dataset: tf.data.Dataset, batched: bool) -> StreamFeed:
    structure, specs = name_parts(arrays.nested(dataset.element_spec))
    _check_specs(specs, batched)
    batches = int(dataset.cardinality())
    sizes = {spec.shape[0] for spec in specs.values() if spec.shape.rank} if batched else {1}
    fixed = {
        name: StoredField(spec.dtype.name, tuple(spec.shape[batched:]))
        for name, spec in specs.items()
        if _is_fixed(spec, batched)
    }
    lengths = sizes - {None}  # of batches: as declared, or else as they are seen
    if len(fixed) == len(specs):
        step = block_records(Layout(structure, fixed).record_bytes)
        fields, blocks = fixed, _fixed_blocks(dataset, step, batched, lengths.add)
    else:
        fields, blocks = _peeked_blocks(dataset, specs, batched, lengths.add)

    def estimate() -> int | None:
        return (batches * max(lengths) or None) if batches >= 0 and len(lengths) == 1 else None

    feed = StreamFeed(Layout(structure, fields), blocks, estimate)
    feed.endless = batches == tf.data.INFINITE_CARDINALITY
    if None not in sizes and sizes:
        feed.records = estimate()
    plain = [name for name, spec in specs.items() if isinstance(spec, tf.TensorSpec)]
    feed.shapes = dict.fromkeys(name for name in plain if fields[name].ragged_rank)
    return feed


def _check_specs(specs: dict[str, Any], batched: bool) -> None:
    for name, spec in specs.items():
        if isinstance(spec, tf.SparseTensorSpec):
            raise arrays.sparse_error(name)
        if not isinstance(spec, tf.TensorSpec | tf.RaggedTensorSpec):
            raise TypeError(f"Field {name!r} is {spec}, and a sink takes only tensors.")
        type_name(spec.dtype)
        if batched and spec.shape.rank == 0:
            raise ValueError(
                f"The Dataset's elements cannot be batches, because {name!r} is a single value. "
                f"{arrays.NOT_A_BATCH}"
            )
    lengths = {name: spec.shape[0] for name, spec in specs.items() if spec.shape.rank and batched}
    if len(set(lengths.values()) - {None}) > 1:
        raise arrays.unequal_lengths(lengths)


def _is_fixed(spec: Any, batched: bool) -> bool:
    numbers = isinstance(spec, tf.TensorSpec) and spec.dtype != tf.string
    return numbers and spec.shape.rank is not None and spec.shape[batched:].is_fully_defined()


def _leaves(element: Any) -> dict[str, Any]:
    return name_parts(arrays.nested(element))[1]


def _fixed_blocks(
    dataset: tf.data.Dataset, step: int, batched: bool, note_length: Callable[[int], None]
) -> Iterator[Block]:
    places = range(len(tf.nest.flatten(dataset.element_spec)))
    named = _leaves(tf.nest.pack_sequence_as(dataset.element_spec, places))
    with _explained():
        for fields, length in dense.runs(dataset, step, batched):
            note_length(length)
            yield {name: Column(fields[place]) for name, place in named.items()}


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except tf.errors.InvalidArgumentError as error:
        if dense.UNEQUAL in error.message:
            raise ValueError(dense.UNEQUAL) from None
        raise


def _peeked_blocks(
    dataset: tf.data.Dataset,
    specs: dict[str, Any],
    batched: bool,
    note_length: Callable[[int], None],
) -> tuple[Fields, Iterator[Block]]:
    iterator = iter(dataset)
    element = next(iterator, None)
    if element is None:
        shapes: dict[str, Any] = {
            name: spec.shape[batched:] if spec.shape.rank else [] for name, spec in specs.items()
        }
        empty = {
            name: StoredField(spec.dtype.name, tuple(-1 if n is None else n for n in shapes[name]))
            for name, spec in specs.items()
        }
        return empty, iter(())
    fields, first = {}, {}
    for name, leaf in _leaves(element).items():
        column, type = arrays.column_of(name, leaf if batched else tf.expand_dims(leaf, 0))
        shape, declared = arrays.field_of(column, type).shape, specs[name].shape
        if declared.rank is None:  # then only the first axis of a record is taken to vary
            rank = max(len(column.splits), min(len(shape), 1))
        else:
            unknown = [axis + 1 for axis, size in enumerate(declared[batched:]) if size is None]
            rank = max([len(column.splits), *unknown])
        fields[name] = StoredField(type, (-1,) * rank + shape[rank:])
        first[name] = arrays.conformed(name, column, type, fields[name])
    arrays.check_lengths(first)
    note_length(block_length(first))
    return fields, _pulled(iterator, fields, first, batched)


def _pulled(iterator: Any, fields: Fields, first: Block, batched: bool) -> Iterator[Block]:
    yield first
    if batched and block_bytes(first) >= _LARGE_BATCH_BYTES:
        yield from (arrays.block_of(element, fields) for element in iterator)
        return
    types = [
        dtype
        for field in fields.values()
        for dtype in [
            "string" if field.type == "bytes" else field.type,
            *["int64"] * field.ragged_rank,
        ]
    ]

    def take(going: Any, size: Any, stores: list[Any]) -> Any:
        found = iterator.get_next_as_optional()

        def add() -> Any:
            leaves = _leaves(found.get_value())
            each = [_parts(leaves[name], field, batched) for name, field in fields.items()]
            dense.common_length([parts[min(1, len(parts) - 1)] for parts in each])
            flat = [tf.reshape(part, [-1]) for parts in each for part in parts]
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
        going, _, stores = tf.while_loop(
            lambda going, size, _: going & (size < BLOCK_BYTES),
            take,
            (tf.constant(True), tf.constant(0, tf.int64), stores),
            parallel_iterations=1,
        )
        return going, [store.concat() for store in stores]

    going = True
    while going:
        with _explained(), tf.device("/CPU:0"):
            going, flat = pull()
        found, block = (part.numpy() for part in flat), {}
        for name, field in fields.items():
            values, splits = next(found), [bounds(next(found)) for _ in range(field.ragged_rank)]
            inner = field.shape[field.ragged_rank :]
            rows = splits[-1][-1] if splits else len(values) // max(math.prod(inner), 1)
            block[name] = Column(np.reshape(values, (rows, *inner)), tuple(splits))
        yield block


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
