"""What a feed hands to the training loop."""

from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tfsynth import rebatch

# Enough to hide the cost of a call, and little enough to stay in the processor's cache.
_STACK_BYTES = 4 << 20
_MOST_BATCHES = 1024


@dataclass(frozen=True)
class Stack:
    """Batches of one shape along a new first axis, on which one call takes many steps.

    All stacks of a feed have one shape of batch and one ``capacity``, so XLA compiles once.
    """

    fields: Any
    count: int
    capacity: int

    @classmethod
    def of_records(cls, records: Any, count: int, length: int, capacity: int) -> "Stack":
        """The stack of ``count * length`` consecutive records."""
        return cls(rebatch.stack(as_tensors(records), count, length), count, capacity)


@dataclass(frozen=True)
class Single:
    """One batch that fits no stack, such as a short last one. One trace serves all shapes."""

    fields: Any
    count = 1


def capacity_for(batch_bytes: int) -> int:
    """How many batches of this size make a stack."""
    return max(1, min(_MOST_BATCHES, _STACK_BYTES // max(1, batch_bytes)))


def as_tensors(fields: Any) -> Any:
    """The fields with tensors for their NumPy arrays. One that stands twice is copied once."""
    arrays = {id(f): f for f in tf.nest.flatten(fields) if not (f is None or tf.is_tensor(f))}
    tensors = {key: tf.constant(array) for key, array in arrays.items()}
    return tf.nest.map_structure(lambda field: tensors.get(id(field), field), fields)
