"""Paths and URLs as text. Nothing here opens a file."""

import os
import re
from typing import Any

from tfsynth.storage.location import WEB_SCHEMES, protected, revealed

_QUERY = re.compile(r"\?[^/?*]*=.*", re.DOTALL)  # and not a glob's question mark
_URL = re.compile(r"([A-Za-z][\w+.-]+)://")
_HOST = re.compile(r"^[\w+.-]+://([^/]*@)?(\[[\da-fA-F:]+\])?")  # a user, or an IPv6 address
_WILDCARD = re.compile(r"[*?[]")


def as_text(path: Any) -> str:
    """A path or URL as text, with ``~`` expanded, ``file://`` removed and secrets protected."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a file name or a URL, got {type(path).__name__}.")
    # On Windows, file:///C:/data is C:/data.
    prefix = r"^file://(/(?=\w:))?" if os.name == "nt" else "^file://"
    text = re.sub(prefix, "", revealed(os.fsdecode(path)))
    if not text:
        raise ValueError("path is empty; give a file name such as 'data/train.tfrecord'.")
    return protected(os.path.expanduser(text))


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
    folder = revealed(folder)
    return protected(folder + name if folder.endswith("/") else f"{folder}/{name}")


def split(path: str) -> tuple[str, str]:
    """The folder and the name, without a web address's query."""
    if not scheme_of(path):
        return os.path.split(path)
    folder, _, name = revealed(without_query(path)).rpartition("/")
    return protected(f"{folder}/" if folder.endswith(":/") else folder), name


def without_query(path: str) -> str:
    """A web address without its query, such as a signature. Any other path stays as it is."""
    return protected(_QUERY.sub("", revealed(path))) if scheme_of(path) in WEB_SCHEMES else path


def hadoop_url(path: str) -> str:
    """The path as Spark takes it: with a scheme, forward slashes and no percent signs added."""
    if scheme_of(path):
        return revealed(path)
    return "file:///" + absolute(path).replace(os.sep, "/").removeprefix("/")


def is_pattern(path: str) -> bool:
    """Whether the path holds a wildcard."""
    return bool(_WILDCARD.search(_HOST.sub("", without_query(path))))


def counting_order(path: str) -> list[Any]:
    """A key that sorts part-2 before part-10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", path))]
