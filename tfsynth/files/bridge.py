"""Hands blocks from Python generators to a Dataset.

``Dataset.from_generator`` cannot serve: it changes the allocator's settings for the whole process,
which makes every large array slower, and a read-ahead behind it can hang Python's exit.
"""

import atexit
import itertools
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from tfsynth.formats.columns import Block

_MOST_CURSORS = 8
_SETTLING_SECONDS = 0.2
_PATIENCE_SECONDS = 1.0


class _Cursor:
    def __init__(self, epoch: int, position: int, blocks: Iterator[Block]) -> None:
        self.place = epoch, position
        self._blocks = itertools.islice(blocks, position, None)
        self._thread = ThreadPoolExecutor(1, "tfsynth-read")
        self._coming = self._order()

    def _order(self) -> Callable[[], Block | None]:
        try:
            return self._thread.submit(next, self._blocks, None).result
        except RuntimeError:  # Python is exiting, and thread pools take no more work.
            self._thread.shutdown()
            return lambda: next(self._blocks, None)

    def take(self) -> Block | None:
        self.place = self.place[0], self.place[1] + 1
        # The thread goes straight on to the next block, while this one is being consumed.
        coming, self._coming = self._coming, self._order()
        return coming()


class Bridge:
    """Gives block ``position`` of the pass ``epoch``, or None after the last.

    TensorFlow does not say when it drops an iterator, so only the latest passes are kept open. One
    that is asked for again after that is read anew up to its position.
    """

    _calls = 0
    _last_call = 0.0
    _deadline = math.inf
    _lock = threading.Lock()

    def __init__(self, generate: Callable[[int], Iterator[Block]]) -> None:
        self._generate = generate
        self._cursors: list[_Cursor] = []

    def block(self, epoch: int, position: int) -> Block | None:
        if time.monotonic() > Bridge._deadline:
            raise RuntimeError("Python is exiting, so reading ahead stops here.")
        with Bridge._lock:
            Bridge._calls += 1
            cursor = next((each for each in self._cursors if each.place == (epoch, position)), None)
            self._cursors = [each for each in self._cursors if each is not cursor]
        ended = False
        try:
            cursor = cursor or _Cursor(epoch, position, self._generate(epoch))
            block = cursor.take()
            ended = block is None
            return block
        finally:
            with Bridge._lock:
                Bridge._calls, Bridge._last_call = Bridge._calls - 1, time.monotonic()
                if cursor and not ended:
                    self._cursors = [*self._cursors, cursor][-_MOST_CURSORS:]

    @staticmethod
    def settle() -> None:
        """Let TensorFlow's threads leave Python, which they cannot do once it is shutting down.

        Reading ahead stops by itself when its buffer is full, and is made to if that takes long.
        """
        Bridge._deadline = time.monotonic() + _PATIENCE_SECONDS
        while Bridge._calls or time.monotonic() - Bridge._last_call < _SETTLING_SECONDS:
            time.sleep(0.01)
        Bridge._deadline = math.inf  # for the exit handlers that run after this one


atexit.register(Bridge.settle)
