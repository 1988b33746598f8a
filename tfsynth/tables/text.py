"""From the bytes of a file, which may be compressed, to UTF-8 text."""

import codecs
import contextlib
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa
import webencodings
import xopen
from isal import isal_zlib

from tfsynth import storage
from tfsynth.display import count_read
from tfsynth.tables.paths import File

BLOCK_BYTES = 1 << 21
_DAMAGE: Any = (
    *(EOFError, gzip.BadGzipFile, isal_zlib.error, zlib.error),
    *(lzma.LZMAError, xopen.zstd.ZstdError, zipfile.BadZipFile),
)
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")
_CSV_FIX = "Name it, as in tfsynth.CSV(path, encoding='cp1252'), the usual one for Excel."


def blocks(file: File, encoding: str | None, fix: str = _CSV_FIX) -> Iterator[bytes]:
    """The file as UTF-8, without a byte-order mark, in blocks that may end within a line.

    Without an ``encoding`` it is UTF-8, or what its byte-order mark says. No other can be told
    from the bytes: short words in GBK, cp949 or cp1251 are valid cp1252 too.
    """
    decoder: Any = webencodings.IncrementalDecoder("utf-8", errors="strict")
    if encoding:
        decoder = codecs.getincrementaldecoder(encoding)()
    lines, is_start, block = 0, True, b"start"
    with file.unchanged(), decompressed(file) as stream:
        while block:
            block = stream.read(BLOCK_BYTES)
            count_read(len(block))
            try:
                text = decoder.decode(block, final=not block)
            except UnicodeDecodeError as error:
                lines += _line_ends(error.object[: error.start].decode(error.encoding, "replace"))
                raise ValueError(
                    f"{file.name}: line {lines + 1:,} is not text in {encoding or 'UTF-8'}. Has it "
                    f"another encoding? {fix}"
                ) from None
            if is_start and text:
                text, is_start = text.removeprefix("\ufeff"), False
                if len(_CONTROL.findall(text[:4096])) > max(4, len(text[:4096]) / 25):
                    raise ValueError(
                        f"{file.name}: line 1 is not text. If the file is a table, has it an "
                        f"encoding such as 'utf-16-le' or 'utf-32'? {fix}"
                    )
            lines += _line_ends(text)
            if text:
                yield text.encode()


def decoded_start(start: bytes) -> str:
    """The first bytes of a file as text, to tell what kind of file it is."""
    return webencodings.decode(start, "utf-8")[0]


def is_text(start: bytes) -> bool:
    """Whether a file that starts with these bytes is text."""
    return bool(start) and not _CONTROL.search(decoded_start(start[:256]))


@contextlib.contextmanager
def decompressed(file: File) -> Iterator[IO[bytes]]:
    """The file's bytes, from any usual compression or from a zip archive of one file."""
    with storage.open_read(file.path) as raw:
        nameless = pa.PythonFile(raw, "r")  # so that the content decides, and not the suffix
        try:
            stream: IO[bytes] = xopen.xopen(nameless, "rb", threads=0)
            if stream is nameless and zipfile.is_zipfile(raw):
                stream = _only_member(file.name, zipfile.ZipFile(raw))
            raw.seek(0)
            yield stream
        except (*_DAMAGE, OSError) as error:
            # For bzip2, Python has only a plain OSError with this text.
            if not isinstance(error, _DAMAGE) and error.args != ("Invalid data stream",):
                raise
            raise ValueError(f"{file.name} is damaged or cut short: {error}.") from error


def _only_member(name: str, archive: zipfile.ZipFile) -> IO[bytes]:
    members = [path for path in archive.namelist() if not re.match(r"__MACOSX/|.*/$", path)]
    if len(members) != 1:
        raise ValueError(f"{name} holds {len(members)} files. Unpack it, and name one of them.")
    return archive.open(members[0])


def _line_ends(text: str) -> int:
    return text.count("\n") or text.count("\r")
