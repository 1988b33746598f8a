"""Lets a thread other than the main one learn of Ctrl-C.

While the main thread waits inside TensorFlow for a batch, Python cannot raise KeyboardInterrupt.
So whoever holds that batch up must see the signal itself, and give up.
"""

import contextlib
import signal
import socket
import threading

_lock = threading.Lock()
_sockets: tuple[socket.socket, socket.socket] | None = None
_seen = 0


def listen() -> None:
    """Start to note signals, unless an event loop already uses Python's one channel for that."""
    global _sockets
    if _sockets or threading.current_thread() is not threading.main_thread():
        return
    ends = socket.socketpair()
    for end in ends:
        end.setblocking(False)
    other = signal.set_wakeup_fd(ends[1].fileno(), warn_on_full_buffer=False)
    if other == -1:
        _sockets = ends
        return
    signal.set_wakeup_fd(other)
    for end in ends:
        end.close()


def count() -> int:
    """A number that grows with each Ctrl-C that the program does not handle in its own way."""
    global _seen
    with _lock, contextlib.suppress(BlockingIOError):
        signals = _sockets[0].recv(1 << 16) if _sockets else b""
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            _seen += signals.count(signal.SIGINT)
    return _seen
