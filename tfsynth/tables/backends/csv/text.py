"""From a file's bytes to UTF-8 text, in chunks of whole records."""

import codecs
import contextlib
import csv
import gzip
import io
import lzma
import math
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any

import charset_normalizer
import pyarrow as pa
import xopen
from isal import isal_zlib

from tfsynth import storage
from tfsynth.tables.paths import File

CHUNK_BYTES = 1 << 21
UNCLOSED = "\0unclosed"
_LONGEST_RECORD = 1 << 26
_NARROW = ["utf_8", "cp1252"]
_ENCODINGS = [*_NARROW, "utf_32", "utf_16", "utf_16_le", "utf_16_be"]
# cp1252 would garble whole words of another script, and UTF-8 that has one damaged byte.
_NOT_WESTERN = re.compile(
    rb"[\x80-\xff]{4}|\A[\0-\x7f]*+([\xc2-\xdf]|[\xe0-\xef][\x80-\xbf])[\x80-\xbf]"
)
_DAMAGE: Any = (
    *(EOFError, gzip.BadGzipFile, isal_zlib.error, zlib.error),
    *(lzma.LZMAError, xopen.zstd.ZstdError, zipfile.BadZipFile),
)
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19]")
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n|\Z)")


def blocks(file: File, encoding: str | None) -> Iterator[bytes]:
    """The file as UTF-8, without a byte-order mark, in blocks that are cut anywhere."""
    decoder, start = encoding and codecs.getincrementaldecoder(encoding)(), 0
    with file.unchanged(), _decompressed(file) as stream:
        while block := stream.read(CHUNK_BYTES):
            if not decoder and (not block.isascii() or b"\0" in block):
                while max(block[-2:]) > 127 and (rest := stream.read(4)):  # to end a character
                    block += rest
                encoding = _encoding_of(file.name, block)
                decoder = codecs.getincrementaldecoder(encoding)()
            try:
                text = decoder.decode(block).encode() if decoder else block
            except UnicodeError as error:
                at = start + getattr(error, "start", 0)
                raise _encoding_error(f"{file.name} is not {encoding} at byte {at:,}") from None
            yield text if start else _checked_start(file.name, text)
            start += len(block)
        if decoder and decoder.getstate()[0]:
            raise _encoding_error(f"{file.name} is not {encoding} at its end")


def is_text(file: File) -> bool:
    """Whether a file, once it is decompressed, starts as text does and as no record file does."""
    try:
        with _decompressed(file) as stream:
            start = stream.read(4096)
    except ValueError:
        return False
    if b"\0" in start:
        with contextlib.suppress(ValueError):
            start = start.decode(_encoding_of(file.name, start), "replace").encode()
    return bool(start) and not _CONTROL.search(start[:256])


def chunks(
    file: File, encoding: str | None, delimiter: str, skip_lines: int, skip_footer: int
) -> Iterator[bytes]:
    """The text below ``skip_lines`` lines, in chunks that end where a record ends."""
    held = b""
    for block in filter(None, blocks(file, encoding)):
        # What is held is cut only now that more follows, so that a footer stays in one chunk.
        if held and not skip_lines:
            end = _last_record_end(_without_footer(held, skip_footer), delimiter)
            if end:
                yield held[:end]
            elif len(held) > _LONGEST_RECORD:
                raise ValueError(f"{file.name} has a line of over 64 MB; is it a CSV file?")
            held = held[end:]
        held += block
        start = 0
        while skip_lines and (end := _LINE.match(held, start).end()) < len(held):  # type: ignore[union-attr]
            start, skip_lines = end, skip_lines - 1
        held = held[start:]
    if not skip_lines and (rest := _without_footer(held, skip_footer)):
        yield rest


def count_lines(text: bytes) -> int:
    """The number of line ends, of any kind."""
    return text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n")


def records(text: str, delimiter: str) -> Iterator[tuple[int, int, list[str]]]:
    """The lines before each record, the lines up to its end, and its cells without spaces.

    A record whose quote is not closed within the parser's limit comes last, as one huge cell.
    """
    if delimiter == " " and "\t" in text:  # Columns are padded with both.
        text = re.sub(r'("[^"]*")|\t', lambda match: match[1] or " ", text)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    before = 0
    try:
        for cells in reader:
            yield before, reader.line_num, [cell.strip() for cell in cells]
            before = reader.line_num
    except csv.Error:
        yield before, reader.line_num, [UNCLOSED]


def _last_record_end(text: bytes, delimiter: str) -> int:
    # A final \r may be the first half of \r\n.
    end = max(text.rfind(b"\n"), text.rfind(b"\r", 0, len(text) - 1)) + 1
    if b'"' not in text or text.count(b'"', 0, end) % 2 == 0:
        return end
    # The line end is within quotes, or a quote is a sign for inches. Only parsing can tell.
    *_, (before, _, _) = records(text[:end].decode("latin-1"), delimiter)
    return sum(map(len, text.splitlines(keepends=True)[:before])) or (
        len(text) if len(text) > 4 * CHUNK_BYTES else 0  # let the parser report the quote
    )


def _without_footer(text: bytes, count: int) -> bytes:
    """``text`` without its last ``count`` lines that hold anything."""
    if not count:
        return text
    lines = text.splitlines(keepends=True)
    while count and lines:
        count -= bool(lines.pop().strip(b' \t\r\n,;|"'))
    return b"".join(lines)


@contextlib.contextmanager
def _decompressed(file: File) -> Iterator[IO[bytes]]:
    with storage.open_read(file.path) as raw:
        nameless = pa.PythonFile(raw, "r")  # so that the content decides, and not the suffix
        try:
            stream: IO[bytes] = xopen.xopen(nameless, "rb", threads=0)
            if stream is nameless and zipfile.is_zipfile(raw):
                stream = _only_member(file.name, zipfile.ZipFile(raw))
            raw.seek(0)
            yield stream
        except _DAMAGE as error:
            raise ValueError(f"{file.name} is damaged or cut short: {error}.") from error


def _only_member(name: str, archive: zipfile.ZipFile) -> IO[bytes]:
    members = [path for path in archive.namelist() if not re.match(r"__MACOSX/|.*/$", path)]
    if "[Content_Types].xml" in members or "mimetype" in members:
        raise ValueError(f"{name} is a spreadsheet, not a CSV file. Save its sheet as CSV.")
    if len(members) != 1:
        raise ValueError(f"{name} holds {len(members)} files. Unpack it, and name one of them.")
    return archive.open(members[0])


def _encoding_of(name: str, block: bytes) -> str:
    # The library ranks its matches as prose, which takes "£5,±3" in UTF-8 for cp1252. In a table
    # the right one is the richest in delimiters.
    def rank(match: charset_normalizer.CharsetMatch) -> tuple[float, int]:
        text = str(match)
        return -sum(map(text.count, ",;\t\r\n")) / (len(text) + 1), _ENCODINGS.index(match.encoding)

    matches = charset_normalizer.from_bytes(
        block,
        cp_isolation=_ENCODINGS if b"\0" in block else _NARROW,  # Most bytes pass for UTF-16.
        threshold=math.inf,
        preemptive_behaviour=False,  # A "charset=" in a cell says nothing about the file.
    )
    best = min(matches, key=rank, default=None)
    if best is None or (best.encoding == "cp1252" and _NOT_WESTERN.search(block)):
        raise _encoding_error(f"{name} is not text in UTF-8, UTF-16, UTF-32 or cp1252")
    return best.encoding.replace("_", "-")


def _checked_start(name: str, text: bytes) -> bytes:
    if len(_CONTROL.findall(text[:4096])) > max(4, len(text[:4096]) / 25):
        raise ValueError(f"{name} is not text. A table's file must be CSV, TSV or Parquet.")
    return text.removeprefix(codecs.BOM_UTF8)


def _encoding_error(fault: str) -> ValueError:
    return ValueError(f"{fault}. Name its encoding, as in tfsynth.CSV(path, encoding='cp1251').")
