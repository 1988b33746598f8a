"""Noticing that a table is no longer what it was."""

import os
from typing import Any

from tfsynth.files import storage
from tfsynth.files.drivers import GFile

_STORE_FIELDS = ("size", "ETag", "etag", "generation", "LastModified", "last_modified", "mtime")


def stamp(path: str) -> Any:
    """Something that differs after a file has been written again."""
    if storage.is_local(path):
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns
    driver = storage.driver(path)

    def ask() -> Any:
        with driver.errors(path):
            if isinstance(driver, GFile):
                status = driver.gfile.stat(path)
                return status.length, status.mtime_nsec
            info = driver.system.info(path)  # type: ignore[attr-defined]
        # The files of memory:// have only a time of creation, which writing them again renews.
        return [str(info.get(name)) for name in (*_STORE_FIELDS, "created")]

    return storage.retried(ask)


def changed(name: str) -> RuntimeError:
    """The error for a table that no longer holds the rows that it held."""
    return RuntimeError(
        f"{name} has changed since it was opened, so the same seed would give other records. "
        "Make a new Sample to draw from its present rows, or sample a copy that stays still."
    )
