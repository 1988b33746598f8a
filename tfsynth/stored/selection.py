"""Turns what ``select`` and ``filter`` are given into positions among a source's rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfsynth.columns.block import Block, Column, cut_block, objects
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
            finished = store.finished(cut_block(block, first, first + len(own)))
            record = store.batch(finished if own.start else _guarded(finished))
            answer = predicate(*record) if isinstance(record, tuple) else predicate(record)
            mask[own.start : own.stop] = _checked_answer(np.asarray(answer), len(own))
    return mask


class _Text(bytes):
    """Bytes that refuse to be compared with a string, to which they would never be equal."""

    __hash__ = bytes.__hash__

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            raise TypeError(
                f"The predicate gets text as bytes, so compare it with {other.encode()!r} and not "
                f"with {str(other)!r}."
            )
        return bytes(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other


def _guarded(block: Block) -> Block:
    """The block with a ``_Text`` as the first value of each field of text."""
    guarded = dict(block)
    for name, column in block.items():
        if column.values.dtype == object and column.values.size and not column.splits:
            values = column.values.copy()
            values.ravel()[:1] = objects([_Text(values.flat[0])])
            guarded[name] = Column(values)
    return guarded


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
