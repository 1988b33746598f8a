"""Room on disk for a stream that must be held, but does not fit in memory."""

import os
import pickle
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfsynth.storage.paths import absolute, is_local
from tfsynth.storage.pipes import is_stream


class Spool:
    """Objects that wait in a temporary file in ``folder``."""

    def __init__(self, folder: str | None) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def add(self, item: Any) -> int:
        """Keep an object, and give its place for ``get``."""
        place = self._file.seek(0, os.SEEK_END)
        pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
        return place

    def get(self, place: int) -> Any:
        """The object at a place, which stays there."""
        self._file.seek(place)
        return pickle.load(self._file)

    def drain(self) -> Iterator[Any]:
        """The objects, in the order in which they were added. This closes the spool."""
        with self._file as file:
            end = file.seek(0, os.SEEK_END)
            file.seek(0)
            while file.tell() < end:
                yield pickle.load(file)

    def close(self) -> None:
        self._file.close()


def folder_near(path: Any) -> str | None:
    """A folder on this path's disk, which has more room than the system's temporary one."""
    if is_stream(path) or not is_local(path):
        return None
    return next((str(each) for each in Path(absolute(path)).parents if each.is_dir()), None)
