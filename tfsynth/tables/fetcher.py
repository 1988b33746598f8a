"""Fetches the records of a large table in the background, a window of many batches at a time."""

import atexit
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tfsynth.tables import interrupts

Fields = list[np.ndarray]

_HELD = 2  # the window in use, and the next
_POLL_SECONDS = 0.05
_EXIT_SECONDS = 2.0


class Window(NamedTuple):
    """Records ``start`` up to ``stop`` of one ``run``, which stands for an epoch or its shard."""

    run: Any
    start: int
    stop: int


@dataclass
class _Load:
    """A window on its way, or in memory."""

    done: threading.Event = field(default_factory=threading.Event)
    cancelled: threading.Event = field(default_factory=threading.Event)
    fields: Fields = field(default_factory=list)
    error: BaseException | None = None
    served: int = 0
    reached_end: bool = False
    readers: int = 0


class Fetcher:
    """Holds two windows, and so costs one pass over the table for each.

    That holds in any order of reading: once a window has to go before it is used up, the windows
    of its run are set aside in a temporary file rather than fetched again.
    """

    def __init__(self) -> None:
        self._turn = threading.Condition()
        self._held: dict[Window, _Load] = {}  # the least recently used first
        self._shelves: dict[Hashable, _Shelf] = {}
        self._threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        self._closed = False
        interrupts.listen()
        _open.add(self)

    def read(
        self,
        window: Window,
        offsets: np.ndarray,
        following: Window | None,
        load: Callable[[Window, threading.Event], Fields],
    ) -> Fields:
        """Some records of a window. ``load`` fetches one, and should stop at its event."""
        interrupted = interrupts.count()
        with self._turn:
            while True:
                self._check(interrupted)
                if window not in self._held and self._is_shelved(window):
                    return self._shelves[window.run].read(window, offsets)
                if window in self._held or self._make_room(used_up_only=False):
                    break
                self._turn.wait(_POLL_SECONDS)
            held = self._held.pop(window) if window in self._held else self._start(window, load)
            self._held[window] = held
            held.readers += 1
        try:
            while not held.done.wait(_POLL_SECONDS):
                self._check(interrupted)
            self._check(interrupted)
            if held.error is not None:
                raise held.error
            records = [np.take(array, offsets, axis=0) for array in held.fields]
        finally:
            with self._turn:
                held.readers -= 1
                if held.error is not None and self._held.get(window) is held:
                    del self._held[window]
                self._turn.notify_all()
        with self._turn:
            if _is_used_up(window, held):
                held.served, held.reached_end = 0, False
            held.served += len(offsets)
            held.reached_end |= window.start + offsets[-1] + 1 == window.stop
            wanted = following and following not in self._held and not self._is_shelved(following)
            if following and wanted and not self._closed and self._make_room(used_up_only=True):
                self._held[following] = self._start(following, load)
        return records

    def close(self) -> None:
        """Stop fetching, and give the memory back. Whoever waits gets an error."""
        with self._turn:
            self._closed = True
            for held in self._held.values():
                held.cancelled.set()
            for shelf in self._shelves.values():
                shelf.close()
            self._held, self._shelves = {}, {}

    def _check(self, interrupted: int) -> None:
        if self._closed:
            raise ValueError("This Sample has been closed. Use sample.replace() for a new one.")
        # The main thread gets its KeyboardInterrupt from Python.
        if interrupts.count() != interrupted and threading.current_thread() is not _MAIN:
            raise InterruptedError("Waiting for the table's rows was interrupted.")

    def _start(self, window: Window, load: Callable[[Window, threading.Event], Fields]) -> _Load:
        held = _Load()

        def run() -> None:
            try:
                held.fields = load(window, held.cancelled)
            except BaseException as error:
                held.error = error
            held.done.set()

        # A daemon, since a server that never answers must not keep the program alive.
        thread = threading.Thread(target=run, name="tfsynth-fetcher", daemon=True)
        self._threads.add(thread)
        thread.start()
        return held

    def _is_shelved(self, window: Window) -> bool:
        return window.run in self._shelves and window in self._shelves[window.run].places

    def _make_room(self, used_up_only: bool) -> bool:
        if len(self._held) < _HELD:
            return True
        idle = [w for w, held in self._held.items() if held.done.is_set() and not held.readers]
        used_up = [window for window in idle if _is_used_up(window, self._held[window])]
        for window in (used_up or ([] if used_up_only else idle))[:1]:
            held = self._held.pop(window)
            if held.error is None and (not used_up or window.run in self._shelves):
                self._shelf(window.run).add(window, held.fields)
            return True
        return False

    def _shelf(self, run: Hashable) -> "_Shelf":
        if run not in self._shelves:
            if len(self._shelves) == _HELD:
                self._shelves.pop(next(iter(self._shelves))).close()
            self._shelves[run] = _Shelf()
        return self._shelves[run]


def _is_used_up(window: Window, held: _Load) -> bool:
    return held.reached_end and held.served >= window.stop - window.start


class _Shelf:
    """Windows in a temporary file."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="tfsynth-")  # noqa: SIM115
        self.close = weakref.finalize(self, self._file.close)
        self.places: dict[Window, list[tuple[int, np.dtype, tuple[int, ...]]]] = {}

    def add(self, window: Window, fields: Fields) -> None:
        places = []
        for array in fields:
            places.append((self._file.seek(0, 2), array.dtype, array.shape[1:]))
            self._file.write(array.reshape(-1).view(np.uint8).data)
        self.places[window] = places

    def read(self, window: Window, offsets: np.ndarray) -> Fields:
        first, fields = int(offsets.min()), []
        for place, dtype, shape in self.places[window]:
            array = np.empty((int(offsets.max()) + 1 - first, *shape), dtype)
            self._file.seek(place + first * array[:1].nbytes)
            self._file.readinto(array.reshape(-1).view(np.uint8).data)
            fields.append(array[offsets - first])
        return fields


_MAIN = threading.main_thread()
_open: weakref.WeakSet[Fetcher] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """A thread that is still inside Arrow or TensorFlow when Python ends can abort the process."""
    fetchers, deadline = list(_open), time.monotonic() + _EXIT_SECONDS
    for fetcher in fetchers:
        fetcher.close()
    for thread in [thread for fetcher in fetchers for thread in fetcher._threads]:
        thread.join(max(0, deadline - time.monotonic()))
    if fetchers:
        time.sleep(2 * _POLL_SECONDS)  # for those who were waiting to see it
