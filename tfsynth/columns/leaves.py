"""Tells arrays, tensors and frames apart, without importing their libraries."""

import importlib.util
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

_OBJECT = np.dtype(object)
HAS_ARROW = importlib.util.find_spec("pyarrow") is not None
MOST_LEVELS = 30  # of lists within lists. NumPy 1 has no arrays of more than 32 axes.
NOT_A_BATCH = (
    "Does the data give single records? Pass batched=False, or batch it as in dataset.batch(32)."
)


class Misfit(Exception):
    """Values that a field cannot hold. The text continues the words "field 'x' "."""


def too_deep(name: str) -> ValueError:
    return ValueError(f"Field {name!r} is nested more than {MOST_LEVELS} levels deep. Flatten it.")


def is_array(thing: Any) -> bool:
    return hasattr(thing, "shape") and len(thing.shape) > 0


def is_frame_of(package: str, thing: object) -> bool:
    """Whether ``thing`` is a frame of ``package``, found out without importing that."""
    return any(
        kind.__module__.partition(".")[0] == package
        and kind.__name__ in ("DataFrame", "LazyFrame", "Table", "RecordBatch")
        for kind in type(thing).__mro__
    )


def is_frame(thing: object) -> bool:
    """Whether it is a table in memory: of pandas, Polars or Arrow."""
    return any(is_frame_of(package, thing) for package in ("pandas", "polars", "pyarrow"))


def is_hugging_face(thing: object) -> bool:
    """Whether it is a ``Dataset`` or an ``IterableDataset`` of the package ``datasets``."""
    kinds = (getattr(sys.modules.get("datasets"), n, None) for n in ("Dataset", "IterableDataset"))
    return hasattr(thing, "with_format") and isinstance(thing, tuple(filter(None, kinds)))


def own_columns(frame: Any) -> list[tuple[Any, Any]]:
    """The names and columns of a frame or a dict, as its library holds them."""
    if is_frame_of("pyarrow", frame):
        return list(zip(frame.schema.names, frame.columns))
    if is_frame_of("polars", frame):
        return list(zip(frame.columns, frame.get_columns()))
    return list(frame.items())


def is_arrow_column(thing: Any) -> bool:
    """Whether it is a column of Arrow or Polars, which never changes."""
    return hasattr(thing, "null_count") and not hasattr(thing, "columns")


def length_of(leaf: Any) -> int | None:
    """The length of its first axis, or None for a single value."""
    if isinstance(leaf, list) or is_arrow_column(leaf):
        return len(leaf)
    return leaf.shape[0] if is_array(leaf) else None


def rank_of(leaf: Any) -> int:
    """Its number of axes. For lists within lists, the first items tell."""
    for rank in range(MOST_LEVELS):
        if not isinstance(leaf, list | tuple) and getattr(leaf, "dtype", None) is not _OBJECT:
            return rank + len(getattr(leaf, "shape", ()))
        leaf = next(iter(leaf), None)
    return MOST_LEVELS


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
