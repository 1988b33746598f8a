import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from tfsynth.image_headers import image_format, image_header

PIXELS = np.random.default_rng(0).integers(256, size=(21, 34, 3), dtype="uint8")
KINDS = [
    *[("jpeg", mode, {}) for mode in ("L", "RGB", "CMYK")],
    ("jpeg", "RGB", {"progressive": True, "comment": b"\xff\xd9\xff\xc0"}),
    *[("png", mode, {}) for mode in ("L", "LA", "RGB", "RGBA")],
    *[(format, "RGB", {}) for format in ("bmp", "gif", "webp")],
]


def saved(format, mode, options):
    Image.fromarray(PIXELS).convert(mode).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


@pytest.mark.parametrize(("format", "mode", "options"), KINDS)
def test_a_header_says_what_was_saved_and_a_cut_in_the_pixels_is_noticed(format, mode, options):
    file = saved(format, mode, options)
    assert image_format(file[:18]) == format
    assert image_header(file) == image_header(file + b"trailer")
    assert image_header(file)[:5] == (format, 21, 34, len(mode), 8)
    for length in range(0, len(file) - 8, 7):
        with pytest.raises(ValueError, match=r"cut short|is no JPEG|empty"):
            image_header(file[:length])


def test_a_changed_pixel_in_a_png_is_noticed():
    file = bytearray(saved("png", "RGB", {}))
    file[200] ^= 1
    with pytest.raises(ValueError, match="checksum"):
        image_header(bytes(file))


@pytest.mark.parametrize("orientation", [0, 1, 3, 6, 8, 9])
def test_the_upright_size_follows_the_exif(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    file = saved("jpeg", "RGB", {"exif": exif})
    turned = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    assert image_header(file).upright_size == (turned.height, turned.width)


def test_text_that_starts_like_a_bitmap_is_no_image():
    assert image_format(b"BMW sells more cars than before") is None
