"""Turns what ``select`` and ``filter`` are given into positions among a source's rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfsynth.columns.block import Block, cut_block
from tfsynth.stored.rows import Rows, compact, room_for
from tfsynth.stored.store import Store
from tfsynth.threads import prefetch


def selected(rows: Any, count: int) -> range | np.ndarray:
    """The positions that a slice, row numbers or a mask stand for. The result is a copy."""
    if isinstance(rows, slice):
        return range(count)[rows]
    if isinstance(rows, range) and all(0 <= end < count for end in (*rows[:1], *rows[-1:])):
        return rows
    array = np.asarray(rows)
    if array.ndim != 1 or (len(array) and array.dtype.kind not in "biu"):
        got = f"{array.dtype} of shape {array.shape}" if array.ndim else repr(rows)
        raise TypeError(
            f"rows must be a slice, a list of row numbers, or a bool for each row; got {got}."
        )
    if array.dtype == bool:
        if len(array) != count:
            raise ValueError(f"The mask has {len(array):,} values, but there are {count:,} rows.")
        return _where(array)
    if not len(array):
        return range(0)
    lowest, highest = int(array.min()), int(array.max())
    if lowest < -count or highest >= count:
        raise IndexError(f"There is no row {lowest if lowest < -count else highest} in {count:,}.")
    positions = compact(array, count)
    if lowest < 0:
        positions[positions < 0] += count
    return positions


def kept(store: Store, rows: Rows, predicate: Callable[..., Any]) -> np.ndarray:
    """The predicate's answer for each row, from one pass."""
    if not callable(predicate):
        raise TypeError(f"filter takes a function of a record's fields, got {predicate!r}.")

    def taken(piece: range) -> tuple[range, Block]:
        return piece, store.take(rows.at(np.arange(piece.start, piece.stop)))

    mask = np.empty(len(rows), bool)
    for piece, block in prefetch(map(taken, store.pieces(range(len(rows))))):
        for first in range(0, len(piece), store.block_records):
            own = piece[first : first + store.block_records]
            record = store.batch(store.finished(cut_block(block, first, first + len(own))))
            answer = predicate(*record) if isinstance(record, tuple) else predicate(record)
            mask[own.start : own.stop] = _checked_answer(np.asarray(answer), len(own))
    return mask


def _checked_answer(answer: np.ndarray, count: int) -> np.ndarray:
    if answer.dtype != bool or answer.shape != (count,):
        raise ValueError(
            f"The predicate must give one bool for each of a block's {count:,} rows, but gave "
            f"{answer.dtype} of shape {answer.shape}. Compare whole columns, as in y == 3, and "
            "reduce further axes with .any(axis=1) or .all(axis=1)."
        )
    return answer


def _where(mask: np.ndarray) -> np.ndarray:
    """``np.flatnonzero``, without eight bytes for each row on the way."""
    positions = room_for(int(np.count_nonzero(mask)), len(mask))
    filled, step = 0, 1 << 16
    for first in range(0, len(mask), step):
        found = first + np.flatnonzero(mask[first : first + step])
        positions[filled : filled + len(found)] = found
        filled += len(found)
    return positions
