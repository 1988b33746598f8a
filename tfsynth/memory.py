"""Memory for large arrays."""

import collections
import contextlib
import weakref

import numpy as np

_LEAST_KEPT_BYTES = 1 << 20


def aligned(size: int) -> np.ndarray:
    """New bytes at a multiple of 64, which TensorFlow takes over without a copy."""
    buffer = np.empty(size + 63, np.uint8)
    return buffer[-buffer.ctypes.data % 64 :][:size]


class BufferPool:
    """Keeps three buffers that are free again, each of up to ``most_bytes``.

    New memory would cost more in page faults than the copy into it.
    """

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._spare: collections.deque[np.ndarray] = collections.deque(maxlen=3)

    def take(self, size: int) -> np.ndarray:
        """Aligned bytes, which come back when nothing refers to them."""
        if not _LEAST_KEPT_BYTES <= size <= self._most_bytes:
            return aligned(size)
        memory = np.empty(0, np.uint8)
        with contextlib.suppress(IndexError):
            memory = self._spare.pop()
        if len(memory) < size:
            memory = aligned(size + size // 8)
        # Every view of this array keeps it alive, which is not so for a slice of `memory`.
        out = np.frombuffer(memory.data, np.uint8, size)
        weakref.finalize(out, self._spare.append, memory).atexit = False
        return out
