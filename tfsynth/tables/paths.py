"""The files that a table's path stands for."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tfsynth import storage
from tfsynth.arguments import suggestion
from tfsynth.tables.changes import changed
from tfsynth.tables.descriptions import without_password

PARQUET_SUFFIX = re.compile(r"\.(parquet|parq|pq)$", re.IGNORECASE)
CSV_SUFFIX = re.compile(r"\.(csv|tsv|tab|psv)(\.(gz|bz2|xz|zst|zip))?$", re.IGNORECASE)


@dataclass(frozen=True)
class File:
    """One file as it was when it was found. ``relative`` is its path below the table's folder."""

    path: str
    name: str
    relative: str
    stamp: Any

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """Check the file before it is read, and again after that or when reading fails."""
        self.check()
        try:
            yield
        except ValueError:
            self.check()
            raise
        self.check()

    def is_parquet(self) -> bool:
        """The name decides only if the content does not."""
        with storage.open_read(self.path) as stream:
            return stream.read(4) == b"PAR1" or bool(PARQUET_SUFFIX.search(self.path))

    def check(self) -> None:
        """Raise if the file is gone, or has been written again."""
        if not storage.exists(self.path) or storage.stamp(self.path) != self.stamp:
            raise changed(self.name)


def find_files(path: Any) -> list[File]:
    """The file itself, or the table files in a folder or a glob, with part-2 before part-10."""
    path = storage.as_text(path)
    found = list(table_paths(path))
    if not found:
        raise _nothing_at(path)
    top = re.split(r"[*?[]", path)[0] if not storage.exists(path) else path
    return [
        File(
            storage.absolute(each),
            without_password(each),
            each[top.rfind("/") + 1 if top != path else len(path) :].replace(os.sep, "/"),
            storage.stamp(each),
        )
        for each in sorted(found, key=storage.counting_order)
    ]


def table_paths(path: str) -> Iterator[str]:
    """The same files as plain paths, in no order, found only as far as they are asked for."""
    if storage.is_folder(path):
        names = storage.list_folder(path)
        if "_delta_log" in names:
            raise ValueError(
                f"{without_password(path)} is a Delta table, whose folder also keeps deleted rows. "
                "Read it with Spark or Polars, and pass the frame."
            )
        for name in names:
            inner = storage.join(path, name)
            if name[0] in "._" and "=" not in name:
                continue
            if storage.is_folder(inner):
                yield from table_paths(inner)
            elif PARQUET_SUFFIX.search(name) or CSV_SUFFIX.search(name) or _bare_parquet(inner):
                yield inner
    elif storage.exists(path):
        yield path
    elif storage.is_pattern(path):
        for match in storage.glob(path):
            if storage.is_folder(match) or not storage.split(match)[1].startswith("_"):
                yield from table_paths(match)


def _bare_parquet(path: str) -> bool:
    """Hive and Athena write Parquet files with no suffix."""
    return "." not in storage.split(path)[1] and File(path, path, "", None).is_parquet()


def _nothing_at(path: str) -> OSError:
    shown = without_password(path)
    if storage.is_folder(path) or storage.is_pattern(path):
        return FileNotFoundError(f"There is no CSV or Parquet file in {shown}.")
    if not storage.is_local(path):
        storage.open_read(path).close()  # which tells a missing bucket from a missing file
    folder, name = storage.split(path)
    beside = filter(CSV_SUFFIX.search, storage.list_folder(folder))
    hint = suggestion(name, [*beside, *filter(PARQUET_SUFFIX.search, storage.list_folder(folder))])
    return FileNotFoundError(f"There is no file {shown}.{hint}")
