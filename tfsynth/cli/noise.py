"""Keeps what is not meant for the user off the terminal."""

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def hide_tensorflow_noise() -> Iterator[None]:
    """Drop what native code writes to stderr, unless ``TF_CPP_MIN_LOG_LEVEL=0`` asks for it.

    TensorFlow prints some lines before it reads that variable, so Python gets a copy of the
    descriptor, and the original is pointed at nothing.
    """
    level = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    original: Any = sys.stderr
    if level == "0" or original is None or id(original) != id(sys.__stderr__):
        yield
        return
    original.flush()
    # Left open, since loggers that are set up meanwhile keep writing to it.
    kept = sys.stderr = open(os.dup(2), "w", 1, original.encoding, "backslashreplace")  # noqa: SIM115
    with open(os.devnull, "wb") as nothing:
        os.dup2(nothing.fileno(), 2)
    try:
        yield
    finally:
        kept.flush()
        os.dup2(kept.fileno(), 2)
        sys.stderr = original


@contextlib.contextmanager
def plain_warnings() -> Iterator[None]:
    """Show a warning as its message, without the line of code that raised it."""

    def show(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
        if not issubclass(category, FutureWarning | DeprecationWarning):
            print(f"Warning: {message}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield
