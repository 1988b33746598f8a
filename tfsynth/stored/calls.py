"""Lets Python's exit wait for the calls that TensorFlow's threads make into it."""

import atexit
import contextlib
import math
import threading
import time
from collections.abc import Iterator

_SETTLING_SECONDS = 0.2
_PATIENCE_SECONDS = 1.0


class _Calls:
    """The calls from TensorFlow's threads into Python."""

    running = 0
    last_ended = 0.0
    deadline = math.inf
    lock = threading.Lock()


@contextlib.contextmanager
def called_by_tensorflow() -> Iterator[None]:
    """Marks work that a Dataset may do in the background, so that Python's exit waits for it."""
    if time.monotonic() > _Calls.deadline:
        raise RuntimeError("Python is exiting, so reading ahead stops here.")
    with _Calls.lock:
        _Calls.running += 1
    try:
        yield
    finally:
        with _Calls.lock:
            _Calls.running, _Calls.last_ended = _Calls.running - 1, time.monotonic()


@atexit.register
def _settle() -> None:
    """Let TensorFlow's threads leave Python, which they cannot do once it is shutting down.

    Reading ahead stops by itself when its buffer is full, and is made to if that takes long.
    """
    _Calls.deadline = time.monotonic() + _PATIENCE_SECONDS
    while _Calls.running or time.monotonic() - _Calls.last_ended < _SETTLING_SECONDS:
        time.sleep(0.01)
    _Calls.deadline = math.inf  # for the exit handlers that run after this one
