"""A folder of images by class, as records with the feature names of ImageNet's TFRecord files."""

import io
import itertools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfsynth import storage
from tfsynth.columns.block import Block, Column, objects
from tfsynth.columns.field import StoredField
from tfsynth.errors import warn
from tfsynth.formats import registry
from tfsynth.formats.layout import Layout
from tfsynth.image_headers import image_header

_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png")
_BLOCK_BYTES = 4 << 20
_FILES_TO_SNIFF = 8
_IMAGE, _LABEL = "image/encoded", "image/class/label"
_TYPES = {
    _IMAGE: "bytes",
    "image/format": "string",
    "image/height": "int64",
    "image/width": "int64",
    "image/channels": "int64",
    _LABEL: "int64",
    "image/class/text": "string",
    "image/filename": "string",
}


def is_image_folder(path: Any) -> bool:
    """Whether it is a folder with JPEG or PNG files at any depth, and no record files on top."""
    if not isinstance(path, str | os.PathLike) or not storage.is_folder(path):
        return False
    folder = storage.as_text(path)
    others = (storage.join(folder, name) for name in storage.list_folder(folder))
    files = (each for each in others if not _is_image(each) and not storage.is_folder(each))
    if any(map(_holds_records, itertools.islice(files, _FILES_TO_SNIFF))):
        return False
    return any(map(_is_image, _walk(folder)))


class ImageFolder:
    """Each subfolder is a class. Classes are numbered from 0 in the order of their sorted names."""

    def __init__(self, path: Any, skip_damaged: bool) -> None:
        self._folder, self._skip_damaged = storage.absolute(path), skip_damaged
        self._shown = storage.as_text(path)
        found = list(_walk(self._folder))
        self.files = [name for name in found if _is_image(name) and "/" in name]
        if not self.files:
            raise ValueError(
                f"{self._shown} has images, but none in a subfolder. Make one subfolder for each "
                "class, as in photos/cat/1.jpg."
            )
        names = tuple(
            name
            for name in storage.list_folder(self._folder)
            if not _is_hidden(name) and storage.is_folder(storage.join(self._folder, name))
        )
        self._labels = {name: label for label, name in enumerate(names)}
        fields = {name: StoredField(type) for name, type in _TYPES.items()}
        fields[_LABEL] = StoredField("int64", class_names=names)
        self.layout = Layout((_IMAGE, _LABEL), fields)
        self._warn_if_splits(names)
        if skipped := sorted(set(found) - set(self.files)):
            warn(
                f"{self._shown}: skipped {len(skipped):,} of {len(found):,} files, which are "
                f"hidden, not JPEG or PNG, or in no class's folder: {_some(skipped)}."
            )

    def blocks(self) -> Iterator[Block]:
        rows: list[tuple[Any, ...]] = []
        size, damaged = 0, []
        # For small local files, a buffer and retries would take a third of the time.
        open_file: Any = io.FileIO if storage.is_local(self._folder) else storage.open_read
        for name in self.files:
            with open_file(f"{self._folder.rstrip('/')}/{name}") as file:
                content = file.read()
            try:
                format, *shape = image_header(content)[:4]
            except ValueError as problem:
                if not self._skip_damaged:
                    raise ValueError(
                        f"{storage.join(self._shown, name)} {problem}. Remove or replace it, or "
                        'pass on_error="skip" to leave damaged images out.'
                    ) from None
                damaged.append(name)
                continue
            kind = name.partition("/")[0]
            texts = os.fsencode(kind), os.fsencode(name)
            rows.append((content, format.upper().encode(), *shape, self._labels[kind], *texts))
            size += len(content)
            if size >= _BLOCK_BYTES:
                yield _block(rows)
                rows, size = [], 0
        if rows:
            yield _block(rows)
        if damaged:
            warn(
                f"{self._shown}: skipped damaged images, {len(damaged):,} in all: {_some(damaged)}."
            )

    def _warn_if_splits(self, names: tuple[str, ...]) -> None:
        inner = {tuple(name.split("/")[:2]) for name in self.files if name.count("/") > 1}
        if len({kind for _, kind in inner}) < len(inner):
            warn(
                f"{self._shown}: the classes are {_some(list(names))}, whose subfolders share "
                "names. If they are splits and not classes, convert each of them by itself."
            )


def _block(rows: list[tuple[Any, ...]]) -> Block:
    return {
        name: Column(np.array(values, np.int64) if type == "int64" else objects(values))
        for (name, type), values in zip(_TYPES.items(), zip(*rows))
    }


def _walk(folder: str, prefix: str = "") -> Iterator[str]:
    """The files below a folder, in sorted order. A hidden folder stands for all that it holds."""
    for name in storage.list_folder(folder):
        if _is_image(name) or _is_hidden(name):
            yield prefix + name
        elif storage.is_folder(path := storage.join(folder, name)):
            yield from _walk(path, f"{prefix}{name}/")
        else:
            yield prefix + name


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def _is_image(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES) and not _is_hidden(path.rpartition("/")[2])


def _holds_records(path: str) -> bool:
    with storage.open_read(path) as file:
        return registry.by_content(file.read(registry.HEAD_BYTES))[0] is not None


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if names[5:] else "")
