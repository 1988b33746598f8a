"""Holds the window of records that is in use, while a thread fetches the next."""

import atexit
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from tfsynth.tables.prefetch import interrupts

Fields = list[np.ndarray]

_HELD = 2  # the window in use, and the next
_POLL_SECONDS = 0.05
_EXIT_SECONDS = 2.0


class Window(NamedTuple):
    """Records ``start`` up to ``stop`` of a ``sequence``, which is an epoch or a shard of one."""

    sequence: Any
    start: int
    stop: int


Load = Callable[[Window, threading.Event], Fields]


class _Fetch(threading.Thread):
    """A window on its way, or in memory."""

    error: BaseException | None = None
    served = readers = 0
    reached_end = False

    def __init__(self, window: Window, load: Load, closed: threading.Event) -> None:
        # A daemon, since a server that never answers must not keep the program alive.
        super().__init__(name="tfsynth-fetcher", daemon=True)
        self.window, self.done = window, threading.Event()
        self._work = [lambda: load(window, closed)]
        self.start()

    def run(self) -> None:
        try:
            self.fields = self._work.pop()()  # which must not keep the Sample alive afterwards
        except BaseException as error:
            self.error = error
        self.done.set()

    @property
    def used_up(self) -> bool:
        return self.reached_end and self.served >= self.window.stop - self.window.start


class WindowCache:
    """Holds two windows, and costs one pass over the table for each.

    That holds in any order of reading: once a window has to go before it is used up, the windows
    of its sequence are set aside in a temporary file rather than fetched again.
    """

    def __init__(self) -> None:
        self._turn, self._closed = threading.Condition(), threading.Event()
        self._held: dict[Window, _Fetch] = {}  # the least recently used first
        self._spills: dict[Hashable, _Spill] = {}
        interrupts.listen()
        self._stop_listening = weakref.finalize(self, interrupts.stop_listening)
        _caches.add(self)

    def read(self, window: Window, offsets: np.ndarray, after: Window | None, load: Load) -> Fields:
        """Some records of a window. ``load`` fetches one, and should stop at its event."""
        interrupted = interrupts.count()
        with self._turn:
            while True:
                self._check(interrupted)
                if window not in self._held and self._is_spilled(window):
                    return self._spills[window.sequence].read(window, offsets)
                if window in self._held or self._make_room(used_up_only=False):
                    break
                self._turn.wait(_POLL_SECONDS)
            fetch = self._held.pop(window, None) or _Fetch(window, load, self._closed)
            self._held[window] = fetch
            fetch.readers += 1
        try:
            while not fetch.done.wait(_POLL_SECONDS):
                self._check(interrupted)
            self._check(interrupted)
            if fetch.error is not None:
                raise fetch.error
            records = [np.take(array, offsets, axis=0) for array in fetch.fields]
        finally:
            with self._turn:
                fetch.readers -= 1
                if fetch.error is not None and self._held.get(window) is fetch:
                    del self._held[window]
                self._turn.notify_all()
        with self._turn:
            if fetch.used_up:
                fetch.served, fetch.reached_end = 0, False
            fetch.served += len(offsets)
            fetch.reached_end |= window.start + offsets[-1] + 1 == window.stop
            wanted = after and after not in self._held and not self._is_spilled(after)
            if after and wanted and not self._closed.is_set() and self._make_room(True):
                self._held[after] = _Fetch(after, load, self._closed)
        return records

    def close(self) -> None:
        """Stop fetching, and give the memory back. Whoever waits gets an error."""
        with self._turn:
            self._closed.set()
            self._held, self._spills = {}, {}
        self._stop_listening()

    def _check(self, interrupted: int) -> None:
        if self._closed.is_set():
            raise ValueError("This Sample has been closed. Use sample.replace() for a new one.")
        if interrupts.count() != interrupted and not interrupts.in_main_thread():
            raise InterruptedError("Waiting for the table's rows was interrupted.")

    def _is_spilled(self, window: Window) -> bool:
        return window.sequence in self._spills and window in self._spills[window.sequence].places

    def _make_room(self, used_up_only: bool) -> bool:
        if len(self._held) < _HELD:
            return True
        idle = [fetch for fetch in self._held.values() if fetch.done.is_set() and not fetch.readers]
        fetch = max(idle, key=lambda fetch: fetch.used_up, default=None)
        if fetch is None or (used_up_only and not fetch.used_up):
            return False
        sequence = self._held.pop(fetch.window).window.sequence
        if fetch.error is None and (not fetch.used_up or sequence in self._spills):
            if sequence not in self._spills:
                self._spills = dict([*self._spills.items(), (sequence, _Spill())][-_HELD:])
            self._spills[sequence].add(fetch.window, fetch.fields)
        return True


class _Spill:
    """Windows in a temporary file."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="tfsynth-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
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


_caches: weakref.WeakSet[WindowCache] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """A thread that is still inside Arrow or TensorFlow when Python ends can abort the process."""
    caches, deadline = list(_caches), time.monotonic() + _EXIT_SECONDS
    for cache in caches:
        cache.close()
    for thread in threading.enumerate():
        if isinstance(thread, _Fetch):
            thread.join(max(0, deadline - time.monotonic()))
    if caches:
        time.sleep(2 * _POLL_SECONDS)  # for those who were waiting to see it
