"""The calls that TensorFlow's threads make into Python: exit waits for them, and they may fail."""

import atexit
import contextlib
import math
import re
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator

import tensorflow as tf

_SETTLING_SECONDS = 0.2
_PATIENCE_SECONDS = 1.0
_MOST_ERRORS = 16
# A Dataset reports an exception in Python as "Name: text" and then this, and keeps nothing else.
_TRACEBACK = "\nTraceback (most recent call last)"


class _Calls:
    """The calls from TensorFlow's threads into Python."""

    running = 0
    last_ended = 0.0
    deadline = math.inf
    lock = threading.Lock()
    listeners: tuple[deque[Exception], ...] = ()


@contextlib.contextmanager
def called_by_tensorflow() -> Iterator[None]:
    """Marks work that a Dataset may do in the background, so that Python's exit waits for it."""
    if time.monotonic() > _Calls.deadline:
        raise RuntimeError("Python is exiting, so reading ahead stops here.")
    with _Calls.lock:
        _Calls.running += 1
    try:
        yield
    except Exception as error:
        for errors in _Calls.listeners:
            errors.append(error)
        raise
    finally:
        with _Calls.lock:
            _Calls.running, _Calls.last_ended = _Calls.running - 1, time.monotonic()


@contextlib.contextmanager
def python_errors() -> Iterator[None]:
    """Raises the exception behind a Dataset's error, in place of TensorFlow's report of it."""
    errors: deque[Exception] = deque(maxlen=_MOST_ERRORS)
    with _Calls.lock:
        _Calls.listeners = (*_Calls.listeners, errors)
    try:
        yield
    except tf.errors.OpError as report:
        told, traceback, _ = report.message.partition(_TRACEBACK)
        if not (traceback and "IteratorGetNext" in report.message):
            raise
        for error in [*errors, *_rebuilt(told)]:
            if told.endswith(f"{type(error).__name__}: {error}"):
                raise error from (error.__cause__ if error in errors else report)
        raise
    finally:
        with _Calls.lock:
            _Calls.listeners = tuple(each for each in _Calls.listeners if each is not errors)


def _rebuilt(told: str) -> list[Exception]:
    """The like of one that we did not see, as in ``from_generator``, if one class has its name."""
    classes: defaultdict[str, set[type]] = defaultdict(set)
    waiting: list[type] = [Exception]
    while waiting:
        cls = waiting.pop()
        classes[cls.__name__].add(cls)
        waiting += type.__subclasses__(cls)
    name = next((name for name in re.findall(r"(\w+): ", told) if name in classes), "")
    try:
        # Some library may have a class with the name of a built-in one.
        (named,) = {cls for cls in classes[name] if cls.__module__ == "builtins"} or classes[name]
        return [named(told.partition(f"{name}: ")[2])]
    except Exception:  # Its constructor may take anything.
        return []


@atexit.register
def _settle() -> None:
    """Let TensorFlow's threads leave Python, which they cannot do once it is shutting down.

    Reading ahead stops by itself when its buffer is full, and is made to if that takes long.
    """
    _Calls.deadline = time.monotonic() + _PATIENCE_SECONDS
    while _Calls.running or time.monotonic() - _Calls.last_ended < _SETTLING_SECONDS:
        time.sleep(0.01)
    _Calls.deadline = math.inf  # for the exit handlers that run after this one
