"""Waits that may have no end, and so must not be silent."""

import contextlib
import threading
import time
from collections.abc import Iterator

from tfsynth.errors import warn

PATIENCE_SECONDS = 10.0


def waiting_for(what: str) -> Iterator[None]:
    """Yields for each attempt, pauses between them, and warns ever more rarely of a long wait."""
    start, patience, pause = time.monotonic(), PATIENCE_SECONDS, 0.001
    while True:
        yield
        if (waited := time.monotonic() - start) > patience:
            warn(f"Waiting {waited:.0f} s so far for {what}. Stop that writer if it is stuck.")
            patience *= 4
        time.sleep(pause)
        pause = min(2 * pause, 0.05)


@contextlib.contextmanager
def announced(what: str) -> Iterator[None]:
    """Warn if the call inside blocks for long."""
    timer = threading.Timer(PATIENCE_SECONDS, warn, [f"Still waiting for {what}."])
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
