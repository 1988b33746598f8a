"""Paths and URLs as text. Nothing here opens a file."""

import os
import re
from typing import Any

_URL = re.compile(r"([A-Za-z][\w+.-]+)://")
_WILDCARD = re.compile(r"[*?[]")


def as_text(path: Any) -> str:
    """A path or URL as text, with ``~`` expanded and ``file://`` removed."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a file name or a URL, got {type(path).__name__}.")
    text = os.fsdecode(path).removeprefix("file://")
    if not text:
        raise ValueError("path is empty; give a file name such as 'data/train.tfrecord'.")
    return os.path.expanduser(text)


def scheme_of(path: str) -> str | None:
    """The ``s3`` of ``s3://bucket/key``; None for a local path."""
    return url[1] if (url := _URL.match(path)) else None


def is_local(path: Any) -> bool:
    """Whether this is a path of the operating system rather than a URL."""
    return not scheme_of(as_text(path))


def absolute(path: str) -> str:
    """The same place, whatever the working directory becomes."""
    return os.path.abspath(path) if is_local(path) else path


def join(folder: Any, name: str) -> str:
    """The path of ``name`` in ``folder``, which may be empty for the working directory."""
    folder = os.fspath(folder)
    if not scheme_of(folder):
        return os.path.join(folder, name)
    return folder + name if folder.endswith("/") else f"{folder}/{name}"


def split(path: str) -> tuple[str, str]:
    """The folder and the name."""
    if not scheme_of(path):
        return os.path.split(path)
    folder, _, name = path.rpartition("/")
    return f"{folder}/" if folder.endswith(":/") else folder, name


def is_pattern(path: str) -> bool:
    """Whether the path holds a wildcard."""
    return bool(_WILDCARD.search(path))


def counting_order(path: str) -> list[Any]:
    """A key that sorts part-2 before part-10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", path))]
