"""What an image file says about itself, read by Pillow and without TensorFlow."""

import contextlib
import io
import re
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from PIL import (
    BmpImagePlugin,
    ExifTags,
    GifImagePlugin,
    Image,
    JpegImagePlugin,
    PngImagePlugin,
    WebPImagePlugin,
)

JPEG_START, PNG_START = b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n"
MAX_PIXELS = 1 << 27  # A phone's largest photos fit, and take 400 MB each.

_STARTS = re.compile(
    b"(?P<jpeg>%b)|(?P<png>%b)|(?P<gif>GIF8[79]a)|(?P<bmp>BM.{13}\0\0\0)|(?P<webp>RIFF....WEBP)"
    % (JPEG_START, PNG_START),
    re.DOTALL,
)
# `Image.open` would warn of large images, by a limit that belongs to the whole process.
_READERS: dict[str, Any] = {
    "jpeg": JpegImagePlugin.JpegImageFile,
    "png": PngImagePlugin.PngImageFile,
    "gif": GifImagePlugin.GifImageFile,
    "bmp": BmpImagePlugin.BmpImageFile,
    "webp": WebPImagePlugin.WebPImageFile,
}
_CHANNELS = {"1": 1, "L": 1, "I": 1, "LA": 2, "RGBA": 4, "CMYK": 4}  # by mode; the others have 3
_END_OF_JPEG = b"\xff\xd9"
_PILLOW_ERRORS = (OSError, SyntaxError, ValueError, IndexError, EOFError, struct.error)


class ImageHeader(NamedTuple):
    """The height and the width are those of the stored pixels, before any ``orientation``."""

    format: str  # "jpeg", "png", "gif", "bmp" or "webp"
    height: int
    width: int
    channels: int
    bits: int  # of one value: 8 or 16
    exif: bytes

    @property
    def orientation(self) -> int:
        """EXIF's number for how the pixels are turned, from 1 (upright) to 8."""
        if not self.exif:
            return 1
        tags = Image.Exif()
        with contextlib.suppress(*_PILLOW_ERRORS):
            tags.load(self.exif)
            if (found := tags.get(ExifTags.Base.Orientation)) in range(1, 9):
                return int(found or 1)
        return 1

    @property
    def upright_size(self) -> tuple[int, int]:
        """The height and the width of the picture when it is turned upright."""
        return (self.width, self.height) if self.orientation > 4 else (self.height, self.width)


def image_format(file: bytes) -> str | None:
    """The kind of image file that starts with these bytes, of which 18 are enough."""
    match = _STARTS.match(file)
    return match.lastgroup if match else None


def image_header(file: bytes, whole: bool = True) -> ImageHeader:
    """Raises ValueError, whose text follows the file's name, for what is no image.

    With ``whole``, so does an image that is cut short, or a PNG with a wrong checksum. The other
    formats have none, so damage inside their pixels may go unseen.
    """
    with _opened(file) as (format, image):
        # Pillow's own mode does not tell a PNG's depth, nor 16-bit grey with alpha from RGBA.
        mode, _, bits = (image.tile[0][3] if format == "png" else image.mode).partition(";")
        channels = 3 if format == "gif" else _CHANNELS.get(mode, 3)
        depth, exif = 16 if bits.startswith("16") else 8, image.info.get("exif") or b""
        header = ImageHeader(format, image.height, image.width, channels, depth, exif)
        if whole and format == "jpeg" and file.rfind(_END_OF_JPEG, image.fp.tell()) < 0:
            raise EOFError("it has no end marker")
        if whole and format == "png":
            image.verify()
        if whole and format in ("gif", "bmp") and image.height * image.width <= MAX_PIXELS:
            image.load()
        return header


def as_png(file: bytes) -> bytes:
    """The pixels, or the first frame, as an uncompressed PNG file. Raises as ``image_header``."""
    with _opened(file) as (_, image):
        mode = {1: "L", 4: "RGBA"}.get(_CHANNELS.get(image.mode, 3), "RGB")
        image.convert(mode).save(saved := io.BytesIO(), "png", compress_level=0)
        return saved.getvalue()


@contextlib.contextmanager
def _opened(file: bytes) -> Iterator[tuple[str, Any]]:
    if not (format := image_format(file)):
        raise ValueError("is no JPEG, PNG, BMP, GIF or WebP file" if file else "is empty")
    try:
        yield format, _READERS[format](io.BytesIO(file))
    except (*_PILLOW_ERRORS, Image.DecompressionBombError) as error:
        raise ValueError(f"is cut short or damaged ({error})") from None
