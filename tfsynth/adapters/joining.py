"""Joins the batches of a Dataset whose records are numbers of fixed shapes.

TensorFlow's raw operations are used where their wrappers cost several times as much for each batch.
"""

import inspect
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth.adapters.values import NOT_A_BATCH

UNEQUAL = f"The fields of a batch have different numbers of rows. {NOT_A_BATCH}"

# The flat fields of some records, and the length of the batch that the first of them came in.
Run = tuple[Sequence[np.ndarray], int]

_FEW_BATCHES = 1024  # Taking this many in Python costs as much as setting up a graph to join them.
# Otherwise tf.data's optimiser makes the map parallel again. TensorFlow 2.16 has no such switch.
_NEVER_PARALLEL = dict.fromkeys(
    {"force_synchronous"}.intersection(inspect.signature(tf.raw_ops.MapDataset).parameters), True
)


def runs(dataset: tf.data.Dataset, step: int, batched: bool) -> Iterator[Run]:
    """The Dataset's records, about ``step`` at a time."""
    if batched and 0 <= dataset.cardinality() <= _FEW_BATCHES:
        yield from _joined_here(dataset, step)
        return
    lengths = {spec.shape[0] for spec in tf.nest.flatten(dataset.element_spec)} if batched else {1}
    if None in lengths:
        for *fields, each_length in _elements(_rebatched(dataset, step).prefetch(2)):
            yield fields, int(each_length[0])
        return
    (length,) = lengths
    for fields in _elements(dataset.batch(max(1, step // max(length, 1))).prefetch(2)):
        yield [a.reshape(len(a) * length, *a.shape[1 + batched :]) for a in fields], length


def common_length(fields: Sequence[Any]) -> Any:
    """The length of these tensors. If they differ, the graph fails with ``UNEQUAL``."""
    first, *others = (tf.shape(field)[0] for field in fields)
    if others:
        tf.raw_ops.Assert(condition=tf.reduce_all(tf.equal(first, others)), data=[UNEQUAL])
    return first


def _elements(dataset: tf.data.Dataset) -> Iterator[list[np.ndarray]]:
    variant, kinds = tf.data.experimental.to_variant(dataset), _described(dataset.element_spec)
    with tf.device(variant.device):
        iterator = tf.raw_ops.AnonymousIteratorV3(**kinds)
        tf.raw_ops.MakeIterator(dataset=variant, iterator=iterator)
    while True:
        try:
            fields = tf.raw_ops.IteratorGetNext(iterator=iterator, **kinds)
        except tf.errors.OutOfRangeError:
            break
        yield list(map(np.asarray, fields))
    # Dropping an iterator often waits for the autotuner to wake, which can take as long again as
    # the pass did. A list is cleared from its end, so the Dataset outlives the iterator.
    last_references = [dataset, iterator]
    del iterator
    threading.Thread(target=last_references.clear, name="tfsynth-release").start()


def _joined_here(dataset: tf.data.Dataset, step: int) -> Iterator[Run]:
    held: list[list[np.ndarray]] = []
    records = 0

    def joined() -> Run:
        return list(map(np.concatenate, zip(*held))) if held[1:] else held[0], len(held[0][0])

    for fields in _elements(dataset):
        if len(set(map(len, fields))) > 1:
            raise ValueError(UNEQUAL)
        held.append(fields)
        records += len(fields[0])
        if records >= step:
            yield joined()
            held, records = [], 0
    if held:
        yield joined()


def _rebatched(dataset: tf.data.Dataset, step: int) -> tf.data.Dataset:
    """The flat fields in batches of ``step``, and for each record the length of its old batch."""

    # Rebatching goes by the first field alone, so it must not meet unequal ones.
    @tf.function(input_signature=tf.nest.flatten(dataset.element_spec), autograph=False)
    def checked(*fields: Any) -> tuple[Any, ...]:
        length = common_length(fields)
        return *fields, tf.fill([length], length)

    function = checked.get_concrete_function()
    specs = tuple(tf.TensorSpec([None, *y.shape[1:]], y.dtype) for y in function.outputs)
    with tf.device("/CPU:0"):
        variant = tf.raw_ops.MapDataset(
            input_dataset=tf.data.experimental.to_variant(dataset),
            other_arguments=[],
            f=function,
            use_inter_op_parallelism=False,  # The hand-over would cost ten times the check.
            preserve_cardinality=True,
            **_NEVER_PARALLEL | _described(specs),
        )
        variant = tf.raw_ops.RebatchDatasetV2(
            input_dataset=variant, batch_sizes=[step], drop_remainder=False, **_described(specs)
        )
        joined = tf.data.experimental.from_variant(variant, specs)
    joined.tfsynth_inner = dataset, function  # A tensor does not keep their Python sides alive.
    return joined


def _described(specs: Any) -> dict[str, Any]:
    flat = tf.nest.flatten(specs)
    return {"output_types": [s.dtype for s in flat], "output_shapes": [s.shape for s in flat]}
