"""Which format a file is, from its content or its name."""

import contextlib
import io
import re

from tfsynth.formats.arrayrecord import ArrayRecord
from tfsynth.formats.base import Format
from tfsynth.formats.compression import BrokenStream, Decompressor, compression_of
from tfsynth.formats.mindrecord import MindRecord
from tfsynth.formats.recordio import RecordIO
from tfsynth.formats.tfrecord import TFRecord

FORMATS: dict[str, type[Format]] = {
    each.name: each for each in (TFRecord, RecordIO, MindRecord, ArrayRecord)
}
HEAD_BYTES = 4096
_COMPRESSED_SUFFIXES = {"gz": "gzip", "gzip": "gzip", "zz": "zlib", "zlib": "zlib"}


def by_content(head: bytes) -> tuple[type[Format] | None, str | None]:
    """The format and the compression of a file that starts with these bytes."""
    # A plain file's first length can look like a compression header, so plain formats go first.
    if plain := _recognised(head):
        return plain, None
    compression, inner = compression_of(head), b""
    if compression:
        with contextlib.suppress(BrokenStream):
            inner = Decompressor(io.BytesIO(head), compression).read(16) or b""
    return _recognised(inner), compression


def _recognised(head: bytes) -> type[Format] | None:
    return next((each for each in FORMATS.values() if each.recognises(head)), None)


def by_name(name: str) -> type[Format] | None:
    """The format that a file name's suffix stands for."""
    for suffix in reversed(re.findall(r"\.[a-z]+(?:_record)?", name.lower())[-2:]):
        for each in FORMATS.values():
            if suffix in each.suffixes:
                return each
        if suffix[1:] not in _COMPRESSED_SUFFIXES:
            break
    return None


def compression_by_name(name: str) -> str | None:
    return _COMPRESSED_SUFFIXES.get(name.lower().rpartition(".")[2]) if "." in name else None
