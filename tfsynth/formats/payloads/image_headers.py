"""What a JPEG or PNG file says about itself, read without decoding it and without TensorFlow."""

import struct
import zlib
from typing import NamedTuple

JPEG_START, PNG_START = b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n"
_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SCAN_MARKER, _END_OF_JPEG = 0xDA, b"\xff\xd9"
_PNG_CHANNELS = {0: 1, 2: 3, 3: 3, 4: 2, 6: 4}  # by colour type


class ImageHeader(NamedTuple):
    format: str  # "jpeg" or "png"
    height: int
    width: int
    channels: int


def image_header(file: bytes) -> ImageHeader:
    """Raises ValueError, whose text follows the file's name, for what is no whole JPEG or PNG.

    A PNG's checksums are verified. JPEG has none, so damage inside its pixels goes unseen.
    """
    if not file.startswith((JPEG_START, PNG_START)):
        raise ValueError("is neither a JPEG nor a PNG file" if file else "is empty")
    try:
        header = _jpeg(file) if file.startswith(JPEG_START) else _png(memoryview(file))
    except (struct.error, IndexError):
        raise ValueError("is cut short") from None
    if header is None or not all(header):
        raise ValueError("has a damaged header")
    return header


def _jpeg(file: bytes) -> ImageHeader | None:
    header, position, marker = None, 2, 0
    while marker != _SCAN_MARKER:
        # Decoders pass over stray bytes and fill bytes between segments.
        while file[position] != 0xFF or file[position + 1] in (0, 0xFF):
            position += 1
        marker, length = struct.unpack_from(">BH", file, position + 1)
        if marker in _FRAME_MARKERS:
            header = ImageHeader("jpeg", *struct.unpack_from(">HHB", file, position + 5))
        position += 2 + length
    if file.rfind(_END_OF_JPEG, position) < 0:
        raise IndexError
    return header


def _png(file: memoryview) -> ImageHeader | None:
    position, kind = len(PNG_START), b""
    while kind != b"IEND":
        length, kind = struct.unpack_from(">I4s", file, position)
        end = position + 8 + length
        (checksum,) = struct.unpack_from(">I", file, end)
        # Chunks with a lower-case name are optional, and decoders ignore damage in them.
        if kind[:1].isupper() and zlib.crc32(file[position + 4 : end]) != checksum:
            raise ValueError("has a wrong checksum")
        position = end + 4
    kind, width, height, _, colour = struct.unpack_from(">4sIIBB", file, 12)
    channels = _PNG_CHANNELS.get(colour, 0)
    return ImageHeader("png", height, width, channels) if kind == b"IHDR" else None
