import io

import numpy as np
import pytest
from PIL import Image

from tfsynth.formats.payloads.image_headers import image_header

PIXELS = np.random.default_rng(0).integers(256, size=(21, 34, 3), dtype="uint8")
KINDS = [
    *[("jpeg", mode, {}) for mode in ("L", "RGB", "CMYK")],
    ("jpeg", "RGB", {"progressive": True, "comment": b"\xff\xd9\xff\xc0"}),
    *[("png", mode, {}) for mode in ("L", "LA", "RGB", "RGBA")],
]


def saved(format, mode, options):
    Image.fromarray(PIXELS).convert(mode).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


@pytest.mark.parametrize(("format", "mode", "options"), KINDS)
def test_a_header_says_what_pillow_wrote_and_every_cut_is_noticed(format, mode, options):
    file = saved(format, mode, options)
    assert image_header(file) == image_header(file + b"trailer") == (format, 21, 34, len(mode))
    for length in range(len(file)):
        with pytest.raises(ValueError, match=r"cut short|neither|empty"):
            image_header(file[:length])


def test_a_changed_pixel_in_a_png_is_noticed():
    file = bytearray(saved("png", "RGB", {}))
    file[200] ^= 1
    with pytest.raises(ValueError, match="checksum"):
        image_header(bytes(file))
