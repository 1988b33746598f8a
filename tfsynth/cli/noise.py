"""Keeps TensorFlow's start-up messages off the terminal."""

import contextlib
import os
from collections.abc import Iterator


@contextlib.contextmanager
def hide_tensorflow_noise() -> Iterator[None]:
    """Silence TensorFlow's native log for the duration of a command."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    yield
