"""Tries a user's function on a few records, to refuse one whose results would not be repeatable."""

import pickle
import random
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth.sources import tracing
from tfsynth.sources.batching import Batching
from tfsynth.sources.kernel import Kernel

# Each half fills the widest vector registers, so that all rows are rounded alike.
ROWS = 32

_HAS_STATE = re.compile(r"^(Random|Multinomial|.*TruncatedNormal|Stateful(?!Part)|Rng|Assign)")
_MOST_BYTES = 64 << 20
_TRIES_FOR_A_COIN = 20
_USE_RNG = "Draw from the argument rng, as in rng.normal('noise')."


def indices(kernel: Kernel, batching: Batching) -> np.ndarray:
    """The records to try: a consumer's own first ones, and fewer if they are large."""
    batch, place = np.divmod(np.arange(min(ROWS, 2 * kernel.block)), batching.batch_size)
    index = batching.first_record(batch) + place
    return index[index < batching.records][: max(1, _MOST_BYTES // max(1, kernel.record_bytes))]


def check_stateless(subject: str, traced: Any) -> None:
    """Refuse a concrete function that draws from ``tf.random`` or changes a variable."""
    for node in tracing.nodes(traced):
        if _HAS_STATE.match(node.op):
            raise ValueError(
                f"{subject} uses {node.op}, which has state, so a record would be different each "
                f"time. {_USE_RNG}"
            )


def check_rows(
    subject: str, compute: Callable[[slice], Any], rows: int, random_fix: str = _USE_RNG
) -> None:
    """Refuse a function whose results are random, or depend on the other rows of a block.

    ``compute`` gives its results for a slice of ``rows`` records.
    """
    states = _global_random_states()
    whole = attempt(compute, slice(0, rows))
    if whole is None:
        return
    # Another thread may have drawn, so a changed state is only a reason to look more closely.
    for _ in range(1 if states == _global_random_states() else _TRIES_FOR_A_COIN):
        if not are_close(attempt(compute, slice(0, rows)) or whole, whole):
            raise ValueError(
                f"{subject} gives other results each time, as it does if it calls np.random. "
                f"{random_fix}"
            )
    for half in (slice(0, rows // 2), slice(rows // 2, rows)) if rows > 1 else ():
        alone = attempt(compute, half)
        with tf.init_scope():
            among_others = [field[half] for field in whole]
        if alone is not None and not are_close(alone, among_others):
            raise ValueError(
                f"{subject} gives a row another result when it comes with other rows. It is called "
                "on blocks of any size, so it must give one row for each record and treat each by "
                "itself: it cannot filter or sort rows, or take a mean or a maximum over axis 0. "
                "Compute such statistics beforehand."
            )


def attempt(compute: Callable[..., Any], *given: Any) -> list[Any] | None:
    """The fields that the function gives when it is run eagerly, or None if it fails."""
    try:
        with tf.init_scope(), tf.device("/CPU:0"):
            return tf.nest.flatten(compute(*given)) if tf.executing_eagerly() else None
    except Exception as error:
        # The first real use will fail as well, except that XLA clips a wrong index.
        if isinstance(error, tf.errors.InvalidArgumentError) and "indices[" in error.message:
            raise
        return None


def are_close(ours: list[Any], theirs: list[Any]) -> bool:
    """Whether the fields are equal, but for the rounding of floats."""
    with tf.init_scope():
        pairs = [[a for field in fields for a in _arrays(field)] for fields in (ours, theirs)]
    return len(pairs[0]) == len(pairs[1]) and all(map(_is_close, *pairs))


def _arrays(field: Any) -> list[np.ndarray]:
    if isinstance(field, tf.RaggedTensor):
        return list(map(np.asarray, (field.flat_values, *field.nested_row_lengths())))
    return [np.asarray(field)]


def _is_close(ours: np.ndarray, theirs: np.ndarray) -> bool:
    if ours.shape != theirs.shape:
        return False
    if not {ours.dtype.kind, theirs.dtype.kind} <= set("fcV"):  # "V" is bfloat16.
        return np.array_equal(ours, theirs)
    tolerance = 1e-4 if ours.itemsize > 2 else 2e-2
    ours, theirs = ours.astype(complex), theirs.astype(complex)
    sizes = np.abs(np.where(np.isfinite(theirs), theirs, 0))
    floor = tolerance * sizes.max(axis=0, initial=0)
    return bool(np.isclose(ours, theirs, tolerance, floor, equal_nan=True).all())


def _global_random_states() -> bytes:
    return pickle.dumps((np.random.get_state(), random.getstate()))
