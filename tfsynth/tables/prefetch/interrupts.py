"""Lets a thread other than the main one learn of Ctrl-C.

While the main thread waits inside TensorFlow for a batch, Python cannot raise KeyboardInterrupt.
So whoever holds that batch up must see the signal itself, and give up.
"""

import contextlib
import functools
import signal
import socket
import threading

_lock = threading.RLock()  # The garbage collector may call stop_listening at any time.
_listeners = _seen = 0


def listen() -> None:
    """Start to note signals, unless an event loop already uses Python's one channel for that."""
    global _listeners
    with _lock:
        _listeners += 1
    _replace_channel(-1, _sockets()[1].fileno())


def stop_listening() -> None:
    """Undo one ``listen``. The last one frees the channel."""
    global _listeners
    with _lock:
        _listeners -= 1
    if not _listeners:
        _replace_channel(_sockets()[1].fileno(), -1)


def count() -> int:
    """A number that grows with each Ctrl-C that the program does not handle in its own way."""
    global _seen
    with _lock, contextlib.suppress(BlockingIOError):
        signals = _sockets()[0].recv(1 << 16)
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            _seen += signals.count(signal.SIGINT)
    return _seen


def in_main_thread() -> bool:
    """Whether Python itself raises KeyboardInterrupt in this thread."""
    return threading.current_thread() is threading.main_thread()


def _replace_channel(old: int, new: int) -> None:
    if in_main_thread():
        found = signal.set_wakeup_fd(new, warn_on_full_buffer=False)
        if found not in (old, new):
            signal.set_wakeup_fd(found)


@functools.cache
def _sockets() -> tuple[socket.socket, socket.socket]:
    ends = socket.socketpair()
    for end in ends:
        end.setblocking(False)
    return ends
