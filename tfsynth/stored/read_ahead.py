"""Takes the records of a slow store in the background, a window of an epoch at a time."""

import atexit
import threading
import time
import weakref
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tfsynth.columns.block import Block, block_length, cut_block, join_blocks, take_block
from tfsynth.random import records_key
from tfsynth.sources.source import Source
from tfsynth.storage.spool import Spool
from tfsynth.stored.store import Store

# From the key of an epoch's random stream, its number and records' indices to the store's rows.
RowsAt = Callable[[np.uint64, int, np.ndarray], np.ndarray]

_HELD = 2  # the window in use, and the next
_ROWS_AT_ONCE = 1 << 15
_EXIT_SECONDS = 2.0
_POLL_SECONDS = 0.1  # On some systems Ctrl-C does not end a wait.


class _Run(NamedTuple):
    """The records that one shard has of an epoch. They are numbered on their own."""

    key: int
    epoch: int
    shard: tuple[int, int]


class _Window(NamedTuple):
    run: _Run
    start: int
    stop: int


class _Taking(threading.Thread):
    """A window on its way, or in memory."""

    block: Block
    error: BaseException | None = None
    served = readers = 0
    reached_end = False

    def __init__(self, window: _Window, load: Callable[[_Window], Block]) -> None:
        # A daemon, since a server that never answers must not keep the program alive.
        super().__init__(name="tfsynth-read-ahead", daemon=True)
        self.window, self.done, self._load = window, threading.Event(), [load]
        self.start()

    def run(self) -> None:
        try:
            self.block = self._load.pop()(self.window)  # and no longer keep the source alive
        except BaseException as error:
            self.error = error
        self.done.set()

    @property
    def used_up(self) -> bool:
        return self.reached_end and self.served >= self.window.stop - self.window.start


class ReadAhead:
    """Holds two windows, and takes each from the store once.

    That holds in any order of reading: once a window has to go before it is used up, the windows
    of its run wait in a spool.
    """

    def __init__(self, source: Source, store: Store, rows_at: RowsAt) -> None:
        self._store, self._rows_at, self._batching = store, rows_at, source.batching
        self._seed, self._split = source.seed, source.split
        # The next epoch is taken ahead only once a second one shows that epochs follow each other.
        self._first_epoch = source.epoch
        self._turn, self._closed = threading.Condition(), threading.Event()
        self._held: dict[_Window, _Taking] = {}  # the least recently used first
        self._spooled: dict[_Run, _Spooled] = {}
        _open.add(self)

    def take(self, key: int, epoch: int, index: np.ndarray) -> Block:
        """What the store's ``take`` gives for these records of an epoch."""
        batching, length = self._batching, self._store.ahead_records
        batch, offset = np.divmod(index, batching.batch_size)
        is_own = (batch % batching.shards == batching.shard).all()
        run = _Run(key, epoch, (batching.shard, batching.shards) if is_own else (0, 1))
        numbers = batch // run.shard[1] * batching.batch_size + offset
        starts = numbers - numbers % length
        edges = np.flatnonzero(np.diff(starts)) + 1
        return join_blocks(
            [
                self._read(self._window(run, int(own[0] - own[0] % length)), own % length)
                for own in np.split(numbers, edges)
            ]
        )

    def close(self) -> None:
        """Stop for good, and give the memory back. Whoever waits gets an error."""
        with self._turn:
            self._closed.set()
            self._held, self._spooled = {}, {}

    def _count(self, run: _Run) -> int:
        (shard, shards), length = run.shard, self._batching.batch_size
        turns, rest = divmod(self._batching.records, length * shards)
        return turns * length + min(max(rest - shard * length, 0), length)

    def _window(self, run: _Run, start: int) -> _Window:
        return _Window(run, start, min(start + self._store.ahead_records, self._count(run)))

    def _after(self, window: _Window) -> _Window | None:
        run = window.run
        if window.stop < self._count(run):
            return self._window(run, window.stop)
        # In a composite the keys are others, which cannot be foreseen.
        if run.epoch > self._first_epoch and run.key == self._key(run.epoch):
            return self._window(_Run(self._key(run.epoch + 1), run.epoch + 1, run.shard), 0)
        return None

    def _key(self, epoch: int) -> int:
        return int(records_key(self._seed, self._split, epoch))

    def _load(self, window: _Window) -> Block:
        (key, epoch, (shard, shards)), length = window.run, self._batching.batch_size
        rows = np.zeros(window.stop - window.start, np.int64)
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            self._check_open()
            part = rows[first : first + _ROWS_AT_ONCE]
            batch, offset = np.divmod(window.start + first + np.arange(len(part)), length)
            index = (batch * shards + shard) * length + offset
            part[:] = self._rows_at(np.uint64(key), epoch, index)
        return self._store.take_ahead(rows, self._closed)

    def _read(self, window: _Window, offsets: np.ndarray) -> Block:
        with self._turn:
            while True:
                self._check_open()
                if window not in self._held and self._is_spooled(window):
                    return self._spooled[window.run].read(window, offsets)
                if window in self._held or self._make_room(used_up_only=False):
                    break
                self._turn.wait(_POLL_SECONDS)
            taking = self._held.pop(window, None) or _Taking(window, self._load)
            self._held[window] = taking
            taking.readers += 1
        try:
            while not taking.done.wait(_POLL_SECONDS):
                self._check_open()
            self._check_open()
            if taking.error is not None:
                raise taking.error
            records = take_block(taking.block, offsets)
        finally:
            with self._turn:
                taking.readers -= 1
                if taking.error is not None and self._held.get(window) is taking:
                    del self._held[window]
                self._turn.notify_all()
        with self._turn:
            if taking.used_up:
                taking.served, taking.reached_end = 0, False
            taking.served += len(offsets)
            taking.reached_end |= window.start + offsets[-1] + 1 == window.stop
            self._begin(self._after(window))
        return records

    def _begin(self, window: _Window | None) -> None:
        if window is None or window in self._held or self._is_spooled(window):
            return
        if not self._closed.is_set() and self._make_room(used_up_only=True):
            self._held[window] = _Taking(window, self._load)

    def _check_open(self) -> None:
        if self._closed.is_set():
            raise ValueError("This source has been closed. Use source.replace() for a new one.")

    def _is_spooled(self, window: _Window) -> bool:
        return window.run in self._spooled and window in self._spooled[window.run].places

    def _make_room(self, used_up_only: bool) -> bool:
        if len(self._held) < _HELD:
            return True
        idle = [each for each in self._held.values() if each.done.is_set() and not each.readers]
        taking = max(idle, key=lambda each: each.used_up, default=None)
        if taking is None or (used_up_only and not taking.used_up):
            return False
        run = self._held.pop(taking.window).window.run
        if taking.error is None and (not taking.used_up or run in self._spooled):
            if run not in self._spooled:
                new = run, _Spooled(self._store.block_records)
                self._spooled = dict([*self._spooled.items(), new][-_HELD:])
            self._spooled[run].add(taking.window, taking.block)
        return True


class _Spooled:
    """Windows in a spool, in pieces of ``length`` records."""

    def __init__(self, length: int) -> None:
        self._spool, self._length = Spool(None), length
        weakref.finalize(self, self._spool.close)
        self.places: dict[_Window, list[int]] = {}

    def add(self, window: _Window, block: Block) -> None:
        firsts = range(0, block_length(block), self._length)
        pieces = (cut_block(block, first, first + self._length) for first in firsts)
        self.places[window] = [self._spool.add(piece) for piece in pieces]

    def read(self, window: _Window, offsets: np.ndarray) -> Block:
        first, last = offsets.min() // self._length, offsets.max() // self._length
        pieces = [self._spool.get(place) for place in self.places[window][first : last + 1]]
        return take_block(join_blocks(pieces), offsets - first * self._length)


_open: weakref.WeakSet[ReadAhead] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """A thread that is still inside Arrow or TensorFlow when Python ends can abort the process."""
    deadline = time.monotonic() + _EXIT_SECONDS
    for read_ahead in list(_open):
        read_ahead.close()
    for thread in threading.enumerate():
        if isinstance(thread, _Taking):
            thread.join(max(0, deadline - time.monotonic()))
