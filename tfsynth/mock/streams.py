"""A bounded sample of a Dataset, a Sequence or arrays."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfsynth.mock.likeness import Likeness
from tfsynth.mock.observed import Observed
from tfsynth.mock.records import describe_records
from tfsynth.schema.structure import name_parts
from tfsynth.sources import Source

SAMPLE_RECORDS = 1000
_SAMPLE_BYTES = 32 << 20


def sample_bytes(records: int) -> int:
    """The most that a sample may hold. Whoever asks for more records gets more bytes too."""
    return _SAMPLE_BYTES * max(records, SAMPLE_RECORDS) // SAMPLE_RECORDS


def dataset_likeness(dataset: tf.data.Dataset, records: int, batched: bool | None) -> Likeness:
    """With ``batched=None``, elements count as batches if their first dimensions could be."""
    specs = tf.nest.flatten(dataset.element_spec)
    if not all(hasattr(spec, "shape") for spec in specs):
        raise TypeError("This Dataset holds other Datasets; flatten it first, with flat_map.")
    first = next(iter(dataset), None) if batched is None and _may_be_batches(specs) else None
    if batched is None:
        batched = first is not None and _batch_length(tf.nest.flatten(first)) is not None
    if batched:
        return batches_likeness(dataset, records)

    def as_batch(tensor: Any) -> Any:
        if isinstance(tensor, tf.SparseTensor):
            return tf.sparse.expand_dims(tensor, 0)
        if isinstance(tensor, tf.RaggedTensor):
            return tf.RaggedTensor.from_row_lengths(tensor, [tensor.nrows()])
        if tensor.shape.rank and tensor.shape[0] is None and tensor.shape[1:].is_fully_defined():
            return tf.RaggedTensor.from_row_lengths(tensor, tf.shape(tensor, tf.int64)[:1])
        return tf.expand_dims(tensor, 0)

    singles = dataset.map(lambda *parts: _repack(dataset, map(as_batch, tf.nest.flatten(parts))))
    return batches_likeness(singles, records)


def runs(source: Source) -> Iterator[Any]:
    """A source's records, a few at first in case they are large."""
    start, size = 0, source.size or 1 << 62
    while start < size:
        stop = min(start + min(start + 1, 128), size)
        yield source.records(start, stop)
        start = stop


def sequence_batches(sequence: keras.utils.Sequence) -> Iterator[Any]:
    """The batches by index, since iterating would count as an epoch."""
    count = getattr(sequence, "num_batches", None)
    for index in range(1 << 62 if count is None else count):
        yield sequence[index]


def batches_likeness(batches: Iterable[Any], records: int) -> Likeness:
    """Describes the first ``records`` records, or fewer if they are large."""
    parts: dict[str, list[Observed]] = {}
    layout, count, held = None, 0, 0
    for batch in batches:
        layout, leaves = name_parts(as_tuples(batch))
        length = _batch_length(leaves.values()) if leaves else 0
        if length is None:
            shapes = {name: tuple(leaf.shape) for name, leaf in leaves.items()}
            raise ValueError(
                f"These are not batches, since their first dimensions do not agree: {shapes}. "
                "For a Dataset of single records, pass batched=False."
            )
        for name, leaf in leaves.items():
            column = Observed.of(_first(leaf, min(length, records - count)))
            parts.setdefault(name, []).append(column)
            held += column.nbytes
        count += length
        if count >= records or held >= sample_bytes(records):
            break
    if not count:
        raise ValueError("There are no records to imitate: the data is empty.")
    columns = {name: Observed.joined(columns) for name, columns in parts.items()}
    if layout == "x" and _holds_examples(columns["x"]):
        raise ValueError(
            "This data holds serialized Examples. Pass the path of their file, or parse them first."
        )
    return Likeness(describe_records(columns), layout)


def as_tuples(nest: Any) -> Any:
    """``nest`` as tf.data would deliver it: with tuples for lists of parts."""
    if isinstance(nest, Mapping):
        return {key: as_tuples(part) for key, part in nest.items()}
    if not isinstance(nest, list | tuple):
        return nest
    if isinstance(nest, list) and not any(getattr(part, "shape", ()) != () for part in nest):
        return np.array(nest, object if nest and isinstance(nest[0], bytes) else None)
    parts = [as_tuples(part) for part in nest]
    return nest._make(parts) if hasattr(nest, "_make") else tuple(parts)


def _may_be_batches(specs: list[Any]) -> bool:
    if any(spec.shape.rank == 0 for spec in specs):
        return False
    return len({spec.shape[0] for spec in specs if spec.shape.rank} - {None}) <= 1


def _batch_length(leaves: Iterable[Any]) -> int | None:
    lengths = {leaf.shape[0] if len(getattr(leaf, "shape", ())) else None for leaf in leaves}
    return lengths.pop() if len(lengths) == 1 else None


def _repack(dataset: tf.data.Dataset, leaves: Iterable[Any]) -> Any:
    return tf.nest.pack_sequence_as(dataset.element_spec, list(leaves))


def _first(leaf: Any, count: int) -> Any:
    if count == leaf.shape[0]:
        return leaf
    if isinstance(leaf, tf.SparseTensor):
        return tf.sparse.slice(leaf, [0] * leaf.shape.rank, [count, *leaf.shape[1:]])
    return leaf[:count]


def _holds_examples(column: Observed) -> bool:
    if column.type != "bytes" or column.shape:
        return False
    try:
        return all(tf.train.Example.FromString(v).features.feature for v in column.values[:8])
    except Exception:  # protobuf's DecodeError, from a package that is not our own dependency
        return False
