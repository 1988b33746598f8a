"""A folder of images, as records with the feature names of ImageNet's TFRecord files."""

import io
import itertools
import os
import re
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfsynth import storage
from tfsynth.adapters.blocks import BLOCK_BYTES
from tfsynth.arguments import suggestion
from tfsynth.columns.block import Block, Column, objects
from tfsynth.columns.field import StoredField
from tfsynth.errors import warn
from tfsynth.files.filenames import SPLIT_WORDS
from tfsynth.formats import registry
from tfsynth.formats.layout import Layout
from tfsynth.image_headers import image_header

_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp")
_FILES_TO_SNIFF = 8
_SPLIT = re.compile(rf"(seg_)?({'|'.join(SPLIT_WORDS.values())})[ _-]?(set|data|images|\d*)", re.I)
_IMAGE, _LABEL, _CLASS = "image/encoded", "image/class/label", "image/class/text"
_FIELDS = {
    _IMAGE: StoredField("bytes", upright=True),
    "image/format": StoredField("string"),
    "image/height": StoredField("int64"),
    "image/width": StoredField("int64"),
    "image/channels": StoredField("int64"),
    _LABEL: StoredField("int64"),
    _CLASS: StoredField("string"),
    "image/filename": StoredField("string"),
}


def is_image_folder(path: Any) -> bool:
    """Whether it is a folder with images at any depth, and no record files on top."""
    if not isinstance(path, str | os.PathLike) or not storage.is_folder(path):
        return False
    folder = storage.as_text(path)
    others = (storage.join(folder, name) for name in storage.list_folder(folder))
    files = (each for each in others if not _is_image(each) and not storage.is_folder(each))
    if any(map(_holds_records, itertools.islice(files, _FILES_TO_SNIFF))):
        return False
    return any(map(_is_image, _walk(folder)))


class ImageFolder:
    """Each subfolder is a class. Classes are numbered from 0 in the order of their sorted names.

    If the subfolders are splits, ``split`` picks one, and the classes are those of them all.
    """

    def __init__(self, path: Any, split: str | None, skip_damaged: bool) -> None:
        self._shown, self._skip_damaged = storage.as_text(path), skip_damaged
        folders = _split_folders(self._shown, split)
        self._shown = folders[0]
        self._folder = storage.absolute(self._shown)
        found = sorted(_walk(self._folder), key=lambda name: name.split("/"))
        self.files = list(filter(_is_image, found))
        if not self.files:
            raise ValueError(f"{self._shown} has no JPEG, PNG, BMP, GIF or WebP images.")
        if any("/" in name for name in self.files):
            _require_classes(self._shown, self.files)
            self.files = [name for name in self.files if "/" in name]
            names = tuple(sorted({name for each in folders for name in _subfolders(each)}))
            label = StoredField("int64", class_names=names)
            self.layout = Layout((_IMAGE, _LABEL), _FIELDS | {_LABEL: label})
        else:
            names = ()
            fields = {name: _FIELDS[name] for name in _FIELDS if name not in (_LABEL, _CLASS)}
            self.layout = Layout(_IMAGE, fields)
        self._labels = {name: label for label, name in enumerate(names)}
        self.files = _each_once(self._folder, self.files)
        if skipped := sorted(set(found) - set(self.files)):
            warn(
                f"{self._shown}: skipped {len(skipped):,} of {len(found):,} files, which are "
                f"hidden, no images, links to others, or in no class's folder: {_some(skipped)}."
            )

    def blocks(self) -> Iterator[Block]:
        rows: list[tuple[Any, ...]] = []
        size, damaged = 0, []
        # For small local files, a buffer and retries would take a third of the time.
        open_file: Any = io.FileIO if storage.is_local(self._folder) else storage.open_read
        for name in self.files:
            with open_file(storage.join(self._folder, name)) as file:
                content = file.read()
            try:
                header = image_header(content)
            except ValueError as problem:
                if not self._skip_damaged:
                    raise ValueError(
                        f"{storage.join(self._shown, name)} {problem}. Remove or replace it, or "
                        'pass on_error="skip" to leave damaged images out.'
                    ) from None
                damaged.append(name)
                continue
            kind = name.partition("/")[0]
            about = header.format.upper().encode(), *header.upright_size, header.channels
            texts = os.fsencode(kind), os.fsencode(name)
            rows.append((content, *about, self._labels.get(kind), *texts))
            size += len(content)
            if size >= BLOCK_BYTES:
                yield self._block(rows)
                rows, size = [], 0
        if rows:
            yield self._block(rows)
        if damaged:
            warn(
                f"{self._shown}: skipped damaged images, {len(damaged):,} in all: {_some(damaged)}."
            )

    def _block(self, rows: list[tuple[Any, ...]]) -> Block:
        return {
            name: Column(np.array(values, np.int64) if field.type == "int64" else objects(values))
            for (name, field), values in zip(_FIELDS.items(), zip(*rows))
            if name in self.layout.fields
        }


def _split_folders(folder: str, split: str | None) -> list[str]:
    """The folder of the split that is asked for, then those of the others; or the folder alone."""
    names = _subfolders(folder)
    splits = [name for name in names if _SPLIT.fullmatch(name)]
    classes = {each for name in splits for each in _subfolders(storage.join(folder, name))}
    if len(classes) > 1:  # Any folder with the same classes is a split, whatever its name.
        others = (name for name in names if name not in splits)
        splits += [n for n in others if classes & set(_subfolders(storage.join(folder, n)))]
    # One name alone may be a class: a train is a vehicle too.
    elif split is None and len(splits) < min(2, len(names) or 1):
        return [folder]
    if split is None and len(names) > 1:
        raise ValueError(
            f"{folder} holds the splits {_some(splits)}, which are no classes. Pick one, as in "
            f'split="{next((name for name in splits if "train" in name.lower()), splits[0])}", '
            "or rename a folder that is a class."
        )
    split = split or splits[0]
    if not splits:
        raise ValueError(f"split picks a folder such as train or test, and {folder} has none.")
    if split not in names:
        raise ValueError(f"{folder} has no split {split!r}.{suggestion(split, splits)}")
    return [storage.join(folder, name) for name in (split, *splits)]


def _require_classes(folder: str, images: list[str]) -> None:
    """Refuse subfolders that hold splits, or only the lesser part of the images."""
    loose = [name for name in images if "/" not in name]
    if 2 * len(loose) > len(images):
        raise ValueError(
            f"{folder} has most of its images, such as {loose[0]}, beside its subfolders, which "
            "would be the classes. Move the images into a class, or the subfolders away."
        )
    splits: dict[str, list[str]] = defaultdict(list)
    for path in sorted({name.rpartition("/")[0] for name in images}):
        steps = path.split("/")
        for depth, name in enumerate(steps):
            siblings = splits["/".join(steps[:depth])]
            if depth and _SPLIT.fullmatch(name) and name not in siblings:
                siblings.append(name)
    for parent, names in splits.items():
        if len(names) > 1:
            raise ValueError(
                f"{storage.join(folder, parent)} holds the splits {_some(names)}, which would be "
                "joined as one class. Name a folder of SPLIT/CLASS/IMAGE, and pick with split=."
            )


def _subfolders(folder: str) -> list[str]:
    """Those that are not hidden, and no link that leads back."""
    inner = {name: storage.join(folder, name) for name in storage.list_folder(folder)}
    names = [
        n for n in inner if not (_is_hidden(n) or _is_image(n)) and storage.is_folder(inner[n])
    ]
    return [name for name in names if not _leads_back(inner[name], folder)]


def _walk(top: str) -> Iterator[str]:
    """The files below a folder, in no order. A hidden folder stands for all that it holds."""
    waiting, seen = deque([(top, "")]), set()
    while waiting:
        folder, prefix = waiting.popleft()
        if (real := _real(folder)) in seen:
            continue
        seen.add(real)
        for name in storage.list_folder(folder):
            path = "" if _is_image(name) or _is_hidden(name) else storage.join(folder, name)
            if not path or not storage.is_folder(path):
                yield prefix + name
            elif not _leads_back(path, top):
                waiting.append((path, f"{prefix}{name}/"))


def _leads_back(folder: str, top: str) -> bool:
    """Whether it is a link to a folder that holds ``top``, or that is reached without the link."""
    if not storage.is_local(folder) or not os.path.islink(folder):
        return False
    steps = os.path.relpath(_real(folder), _real(top)).split(os.sep)
    return set(steps) <= {os.pardir, os.curdir} or not any(map(_is_hidden, steps))


def _each_once(folder: str, names: list[str]) -> list[str]:
    """The files without those that are links to others among them."""
    if not storage.is_local(folder):
        return names
    top, known = _real(folder), set(names)
    links = (name for name in names if os.path.islink(os.path.join(folder, name)))
    targets = {name: os.path.relpath(_real(os.path.join(folder, name)), top) for name in links}
    return [name for name in names if targets.get(name, "").replace(os.sep, "/") not in known]


def _real(path: str) -> str:
    return os.path.realpath(path) if storage.is_local(path) else path


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def _is_image(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES) and not _is_hidden(path.rpartition("/")[2])


def _holds_records(path: str) -> bool:
    with storage.open_read(path) as file:
        return registry.by_content(file.read(registry.HEAD_BYTES))[0] is not None


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if names[5:] else "")
