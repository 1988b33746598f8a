"""The files that a table's path stands for."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tfsynth import storage
from tfsynth.arguments import suggestion
from tfsynth.files.filenames import SPLIT_WORDS, splits_named
from tfsynth.tables.changes import changed

_COMPRESSED = r"(\.(gz|bz2|xz|zst|zip))?"
_SPLIT_FOLDER = re.compile(f".*=({'|'.join(SPLIT_WORDS.values())})", re.IGNORECASE)
#: In a folder, only the first two kinds count if it has any files of those.
SUFFIXES = {
    "Parquet": r"\.(parquet|parq|pq)",
    "CSV": rf"\.(csv|tsv|tab|psv){_COMPRESSED}",
    "JSON Lines": rf"\.(jsonl|ndjson){_COMPRESSED}|\d{{5}}[^/]*\.json{_COMPRESSED}",
    "Arrow": r"\.(arrows?|feather|ipc)",
    "workbook": r"\.(xlsx|xlsm|xlsb|xls|ods)",
}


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
            return stream.read(4) == b"PAR1" or kind_by_suffix(self.path) == "Parquet"

    def check(self) -> None:
        """Raise if the file is gone, or has been written again."""
        # A stamp that an earlier release pickled may lack the last part, a web server's date.
        known = len(self.stamp)
        if not storage.exists(self.path) or storage.stamp(self.path)[:known] != self.stamp:
            raise changed(self.name)


def kind_by_suffix(path: str) -> str | None:
    """The kind of table that a file's name stands for."""
    name = storage.without_query(path).lower()
    return next((kind for kind in SUFFIXES if re.search(f"({SUFFIXES[kind]})$", name)), None)


def find_files(path: Any, others: list[str] | None = None) -> list[File]:
    """The file itself, or the table files in a folder or a glob, with part-2 before part-10.

    The tables of other kinds that a folder has beside CSV or Parquet files are added to ``others``.
    """
    path = storage.as_text(path)
    found = list(dict.fromkeys(table_paths(path)))
    if not found:
        raise _nothing_at(path)
    if storage.is_folder(path):
        usual = [each for each in found if kind_by_suffix(each) in ("Parquet", "CSV", None)]
        if usual and others is not None:
            others += sorted(set(found) - set(usual))
        found = usual or found
    top = re.split(r"[*?[]", path)[0] if not storage.exists(path) else path
    return [
        File(
            storage.absolute(each),
            storage.redacted(each),
            each[top.rfind("/") + 1 if top != path else len(path) :].replace(os.sep, "/"),
            storage.stamp(each),
        )
        for each in sorted(found, key=storage.counting_order)
    ]


def table_paths(path: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    """The same files as plain paths, in no order, found only as far as they are asked for."""
    if storage.is_folder(path):
        real = os.path.realpath(path) if storage.is_local(path) else path
        for name in () if real in above else _names_in(path):
            inner = storage.join(path, name)
            if not storage.is_folder(inner):
                if kind_by_suffix(name) or (name[0] != "_" and _bare_parquet(inner)):
                    yield inner
            elif name[0] != "_" or "=" in name:
                yield from table_paths(inner, (*above, real))
    elif storage.exists(path):
        yield path
    elif storage.is_pattern(path):
        for match in storage.glob(path):
            is_marker = storage.split(match)[1].startswith("_") and not kind_by_suffix(match)
            if storage.is_folder(match) or not is_marker:
                yield from table_paths(match)


def require_one_split(folder: str, files: list[File]) -> None:
    """Refuse a folder with both training and test rows, unless a column tells them apart."""
    if not storage.is_folder(folder):
        return
    named = dict(zip(splits_named(list(map(_without_columns, files))), files))
    if len(splits := list(filter(None, named))) > 1:
        raise ValueError(
            f"{folder} holds the splits {' and '.join(map(min, splits))}, such as "
            f"{named[splits[0]].name}. Name the files of one, with a glob if they are several."
        )


def _without_columns(file: File) -> str:
    """Its path without folders such as city=Devon. Only Parquet makes a column of split=test."""
    is_parquet = kind_by_suffix(file.path) in ("Parquet", None)
    return "/".join(
        name
        for name in file.relative.split("/")
        if "=" not in name or (not is_parquet and _SPLIT_FOLDER.fullmatch(name))
    )


def _names_in(folder: str) -> list[str]:
    names = storage.list_folder(folder)
    if "_delta_log" in names:
        raise ValueError(
            f"{folder} is a Delta table, whose folder also keeps deleted rows. Read it with Spark "
            "or Polars, and pass the frame."
        )
    if {"state.json", "dataset_info.json"} <= set(names):  # Hugging Face keeps caches there too.
        state = json.loads(storage.read_bytes(storage.join(folder, "state.json")) or "{}")
        return [file["filename"] for file in state.get("_data_files", ())]
    # Excel's lock files start with "~$".
    return [name for name in names if not name.startswith((".", "~$")) or "=" in name]


def _bare_parquet(path: str) -> bool:
    """Hive and Athena write Parquet files with no suffix."""
    return "." not in storage.split(path)[1] and File(path, path, "", None).is_parquet()


def _nothing_at(path: str) -> OSError:
    if storage.is_folder(path) or storage.is_pattern(path):
        return FileNotFoundError(f"There is no CSV or Parquet file in {path}, and no other table.")
    if not storage.is_local(path):
        storage.open_read(path).close()  # which tells a missing bucket from a missing file
    folder, name = storage.split(path)
    hint = suggestion(name, [each for each in storage.list_folder(folder) if kind_by_suffix(each)])
    return FileNotFoundError(f"There is no file {path}.{hint}")
