"""From a file's bytes to UTF-8 text, in chunks of whole records."""

import bz2
import codecs
import contextlib
import csv
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa

from tfsynth import storage
from tfsynth.tables.paths import File

CHUNK_BYTES = 1 << 21
_LONGEST_RECORD = 1 << 26
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n|\Z)")


def blocks(file: File, encoding: str | None) -> Iterator[bytes]:
    """The file as UTF-8, without a byte-order mark, in blocks that are cut anywhere."""
    with file.unchanged(), _decompressed(file) as stream:
        block = stream.read(CHUNK_BYTES)
        decoder = _Decoder(file.name, encoding or _evident_encoding(file.name, block))
        yield decoder.to_utf8(block).removeprefix(codecs.BOM_UTF8)
        while block:
            block = stream.read(CHUNK_BYTES)
            yield decoder.to_utf8(block)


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
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    before = 0
    try:
        for cells in reader:
            yield before, reader.line_num, [cell.strip() for cell in cells]
            before = reader.line_num
    except csv.Error:
        yield before, reader.line_num, [UNCLOSED]


UNCLOSED = "\0unclosed"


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
        start = raw.read(10)
        raw.seek(0)
        try:
            stream: Any = raw
            if start.startswith(b"\x1f\x8b"):
                stream = gzip.GzipFile(fileobj=raw)
            elif re.match(rb"BZh\d1AY&SY", start):
                stream = bz2.BZ2File(raw)
            elif start.startswith(b"\xfd7zXZ\0"):
                stream = lzma.LZMAFile(raw)  # noqa: SIM115
            elif start.startswith(b"\x28\xb5\x2f\xfd"):
                stream = pa.CompressedInputStream(raw, "zstd")
            elif start.startswith(b"PK\3\4"):
                stream = _only_member(file.name, zipfile.ZipFile(raw))
            yield stream
        except (
            EOFError,
            gzip.BadGzipFile,
            zlib.error,
            lzma.LZMAError,
            zipfile.BadZipFile,
        ) as error:
            raise ValueError(f"{file.name} is damaged or cut short: {error}.") from error


def _only_member(name: str, archive: zipfile.ZipFile) -> IO[bytes]:
    members = [path for path in archive.namelist() if not re.match(r"__MACOSX/|.*/$", path)]
    if "[Content_Types].xml" in members or "mimetype" in members:
        raise ValueError(f"{name} is a spreadsheet, not a CSV file. Save its sheet as CSV.")
    if len(members) != 1:
        raise ValueError(f"{name} holds {len(members)} files. Unpack it, and name one of them.")
    return archive.open(members[0])


def _evident_encoding(name: str, start: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    start = start[:4096]
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > max(len(start) / 4, 8 * min(even, odd)):
        return "utf-16-be" if even > odd else "utf-16-le"
    if len(re.findall(rb"[\x00-\x08\x0e-\x19]", start)) > max(4, len(start) / 25):
        raise ValueError(f"{name} is not text. A table's file must be CSV, TSV or Parquet.")
    return None


class _Decoder:
    """With no encoding, the first bytes beyond ASCII decide between UTF-8 and cp1252."""

    def __init__(self, name: str, encoding: str | None) -> None:
        self._name, self._encoding, self._may_switch = name, encoding or "utf-8", not encoding
        self._decoder = codecs.getincrementaldecoder(self._encoding)()
        self._offset = 0

    def to_utf8(self, block: bytes) -> bytes:
        """An empty block ends the text."""
        start, self._offset = self._offset, self._offset + len(block)
        pending = self._decoder.getstate()[0]
        if self._encoding in ("utf-8", "cp1252") and not pending and block.isascii():
            return block
        try:
            text = self._decoder.decode(block, final=not block)
        except UnicodeError as error:
            at = getattr(error, "start", 0)
            if not (self._may_switch and (pending + block)[:at].isascii()):
                raise self._error(f"is not {self._encoding} at byte {start + at:,}") from None
            # Western text has an accent here and there; other scripts have whole words of them.
            if re.search(rb"[\x80-\xff]{4}", block):
                raise self._error("is neither UTF-8 nor Western European text") from None
            self._encoding, self._may_switch, self._offset = "cp1252", False, start - len(pending)
            self._decoder = codecs.getincrementaldecoder("cp1252")()
            return self.to_utf8(pending + block)
        self._may_switch &= text.isascii()
        return text.encode()

    def _error(self, fault: str) -> ValueError:
        return ValueError(
            f"{self._name} {fault}. Name its encoding, as in tfsynth.CSV(path, encoding='cp1251')."
        )
