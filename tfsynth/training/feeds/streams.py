"""Datasets, Sequences and iterators, which give their batches one after another."""

import itertools
import random
import time
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfsynth.columns import sparse
from tfsynth.threads import prefetch
from tfsynth.training.feeds.feed import Feed
from tfsynth.training.stacks import Single, Stack, as_tensors, capacity_for

# Slow data must not hold up the progress bar until a stack is full.
_SECONDS_TO_FILL = 0.2


class Run(NamedTuple):
    """Consecutive batches of numbers with one shape, along a new first axis of each array."""

    structure: Any
    arrays: list[np.ndarray]

    @property
    def length(self) -> int:
        """The number of batches."""
        return len(self.arrays[0])

    @property
    def kind(self) -> tuple[Any, ...]:
        """Equal for runs that can be joined."""
        return self.structure, [(array.shape[1:], array.dtype) for array in self.arrays]

    def part(self, rows: slice) -> "Run":
        """Some of the batches."""
        return Run(self.structure, [array[rows] for array in self.arrays])

    def singles(self) -> Iterator[Single]:
        """Each batch by itself."""
        for arrays in zip(*self.arrays):
            yield Single(tf.nest.pack_sequence_as(self.structure, list(map(tf.constant, arrays))))


class _Pass:
    """One pass over a stream, which may last for several rounds."""

    def __init__(self, runs: Iterator[Run | Single], seen: int, count: int | None) -> None:
        self._runs, self._seen, self._count = runs, seen, count
        self._left_over: Run | None = None

    @property
    def is_over(self) -> bool:
        return self._seen == self._count

    def take(self, steps: int | None) -> Iterator[Run | Single]:
        """The batches of one round. No more are read than it needs."""
        stop = self._seen + steps if steps else None
        while self._seen != stop and not self.is_over:
            run, self._left_over = self._left_over or next(self._runs, None), None
            if run is None:
                self._count = self._seen
                return
            if isinstance(run, Run) and stop and run.length > (wanted := stop - self._seen):
                run, self._left_over = run.part(slice(wanted)), run.part(slice(wanted, None))
            self._seen += run.length if isinstance(run, Run) else 1
            yield run


class StreamFeed(Feed):
    """Stacks the batches that have the shape of the first, and gives the others singly."""

    _reads_ahead = True

    def __init__(self) -> None:
        self._pass: _Pass | None = None
        self._skipped = 0
        self._usual: tuple[Any, ...] | None = None
        self._capacity, self._has_stacked, self._varies = 1, False, False

    @abstractmethod
    def _open(self, first: int, steps: int | None, stepwise: bool) -> Iterator[Run | Single]:
        """A new pass, from its batch number ``first`` on, for rounds of ``steps``."""

    def stacks(self, steps: int | None, stepwise: bool) -> Iterator[Stack | Single]:
        if self._pass is None or self._pass.is_over:
            first, self._skipped = self._skipped, 0
            self._pass = _Pass(self._open(first, steps, stepwise), first, self.count)
        stacks = self._stacks(self._pass.take(steps), stepwise)
        return prefetch(stacks) if self._reads_ahead and not stepwise else stacks

    def skip(self, steps: int) -> None:
        self._skipped += steps

    def rewind(self) -> None:
        self._pass = None

    def _stacks(self, runs: Iterator[Run | Single], stepwise: bool) -> Iterator[Stack | Single]:
        held: list[Run] = []
        count, deadline = 0, 0.0
        try:
            for run in runs:
                if isinstance(run, Run) and self._is_usual(run, stepwise):
                    deadline = deadline if held else time.monotonic() + _SECONDS_TO_FILL
                    held.append(run)
                    count += run.length
                    if count >= self._capacity or time.monotonic() > deadline:
                        yield from self._joined(held)
                        count = 0
                    continue
                if count == 1 and not self._has_stacked:
                    # The shapes vary from the start, so none is worth a loop of its own.
                    self._varies = True
                    yield from held.pop().singles()
                yield from self._joined(held)
                count = 0
                yield from run.singles() if isinstance(run, Run) else [run]
        except Exception:
            yield from self._joined(held)  # `model.fit` trains on what came before an error.
            raise
        yield from self._joined(held)

    def _is_usual(self, run: Run, stepwise: bool) -> bool:
        if self._usual is None:
            self._usual = run.kind
            batch_bytes = sum(array[0].nbytes for array in run.arrays)
            self._capacity = 1 if stepwise else capacity_for(batch_bytes)
        return not self._varies and run.kind == self._usual

    def _joined(self, held: list[Run]) -> Iterator[Stack]:
        """Empty the list into stacks."""
        if not held:
            return
        whole = Run(held[0].structure, [np.concatenate(f) for f in zip(*(r.arrays for r in held))])
        held.clear()
        self._has_stacked = True
        for first in range(0, whole.length, self._capacity):
            part = whole.part(slice(first, first + self._capacity))
            fields = tf.nest.pack_sequence_as(part.structure, list(map(tf.constant, part.arrays)))
            yield Stack(fields, part.length, self._capacity)


class IteratorFeed(StreamFeed):
    """A generator or any other iterator, whose one pass is all there is."""

    once = True

    def __init__(self, iterator: Iterator[Any]) -> None:
        super().__init__()
        self._iterator = iterator

    def _open(self, first: int, steps: int | None, stepwise: bool) -> Iterator[Run | Single]:
        return map(as_run, itertools.islice(self._iterator, first, None))


class SequenceFeed(StreamFeed):
    """A ``keras.utils.Sequence``, which gets the calls and the order that ``model.fit`` gives."""

    def __init__(self, sequence: keras.utils.Sequence, shuffle: bool) -> None:
        super().__init__()
        self._sequence, self._shuffle, self.count = sequence, shuffle, sequence.num_batches
        self._rounds = 0

    def begin(self, epoch: int, steps: int | None, steps_so_far: int) -> None:
        self._sequence.on_epoch_end()

    def rewind(self) -> None:
        super().rewind()
        self._sequence.on_epoch_end()

    def skip_rounds(self, rounds: int, steps: int | None) -> None:
        self._rounds += rounds

    def stacks(self, steps: int | None, stepwise: bool) -> Iterator[Stack | Single]:
        self._rounds += 1
        getattr(self._sequence, "on_epoch_begin", lambda: None)()
        stacks = super().stacks(steps, stepwise)
        # Loading a batch may be slow, and Keras reads a Sequence ahead too.
        yield from prefetch(stacks) if stepwise else stacks
        self._sequence.on_epoch_end()

    def _open(self, first: int, steps: int | None, stepwise: bool) -> Iterator[Run | Single]:
        count = self._sequence.num_batches
        order: Any = itertools.count() if count is None else list(range(count))
        if self._shuffle and count:
            random.Random(self._rounds).shuffle(order)
        return (as_run(self._sequence[at]) for at in itertools.islice(order, first, None))


def as_run(batch: Any) -> Run | Single:
    """A copy of a batch, whose maker may use its arrays again."""
    if not (isinstance(batch, tuple) and all(type(part) is np.ndarray for part in batch)):
        batch = keras.tree.lists_to_tuples(batch)
    fields = list(map(_copied, tf.nest.flatten(batch)))
    if all(isinstance(field, np.ndarray) and field.dtype.kind in "biufc" for field in fields):
        structure = tf.nest.pack_sequence_as(batch, [0] * len(fields))
        return Run(structure, [field[None] for field in fields])
    return Single(as_tensors(tf.nest.pack_sequence_as(batch, fields)))


def _copied(field: Any) -> Any:
    if field is None or isinstance(field, tf.RaggedTensor | tf.SparseTensor):
        return field
    if sparse.is_sparse(field):
        return sparse.as_tensor(field)
    if not hasattr(field, "__array__"):
        raise TypeError(
            "A batch must hold arrays or tensors, as in (x, y) or (x, y, sample_weight), but one "
            f"holds a {type(field).__name__}. Turn lists of values into NumPy arrays."
        )
    return np.asarray(field).copy()
