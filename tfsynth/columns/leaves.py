"""Tells arrays, tensors and frames apart, without importing their libraries."""

import sys
from collections.abc import Mapping
from typing import Any

NOT_A_BATCH = (
    "Does the data give single records? Batch it first, as in dataset.batch(32), or pass "
    "batched=False to write or infer_schema."
)


def is_array(thing: Any) -> bool:
    return hasattr(thing, "shape") and len(thing.shape) > 0


def is_frame_of(package: str, thing: object) -> bool:
    """Whether ``thing`` is a frame of ``package``, found out without importing that."""
    return any(
        kind.__module__.partition(".")[0] == package
        and kind.__name__ in ("DataFrame", "LazyFrame", "Table", "RecordBatch")
        for kind in type(thing).__mro__
    )


def is_tf(thing: Any, kind: str) -> bool:
    """Whether it is a ``tf.<kind>``, without importing TensorFlow."""
    tf = sys.modules.get("tensorflow")
    return tf is not None and isinstance(thing, getattr(tf, kind))


def common_length(lengths: Mapping[str, int | None]) -> int:
    """The length that all fields share. None stands for a single value."""
    for name, length in lengths.items():
        if length is None:
            raise ValueError(f"Field {name!r} is a single value, not a batch. {NOT_A_BATCH}")
    if len(set(lengths.values())) > 1:
        raise ValueError(
            f"The fields must be equally long, but have different numbers of rows: {lengths}. "
            f"{NOT_A_BATCH}"
        )
    return next(iter(lengths.values()), 0) or 0
