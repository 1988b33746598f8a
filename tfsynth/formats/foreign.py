"""Names the files that people pass by mistake, so that they are not called damaged."""

import codecs
import contextlib
import io

from tfsynth.formats.compression import BrokenStream, Decompressor
from tfsynth.image_headers import image_format

_TABLE = "tfsynth.convert makes records of a table, and tfsynth.sample draws from one."
_ARRAYS = "Load its arrays, and pass them to tfsynth.write."
_IMAGE = "tfsynth.convert makes records of a folder of images."
_SIGNATURES = {
    b"PAR1": f"a Parquet file. {_TABLE}",
    b"ARROW1": f"an Arrow file. {_TABLE}",
    b"SQLite format 3\0": "an SQLite database, such as the index beside a MindRecord file.",
    b"Obj\x01": "an Avro file, which tfsynth does not read.",
    b"\x93NUMPY": f"a NumPy file. {_ARRAYS}",
    b"\x89HDF\r\n": f"an HDF5 file. {_ARRAYS}",
    b"PK\x03\x04": "a ZIP archive. Unpack it first.",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard. Decompress it first.",
    b"\xfd7zXZ\0": "compressed with xz. Decompress it first.",
    **{b"BZh%d1AY" % n: "compressed with bzip2. Decompress it first." for n in range(1, 10)},
    b"version https://git-lfs": "a Git LFS pointer. Fetch the real file with `git lfs pull`.",
}
_NOT_IN_TEXT = bytes(set(range(32)) - set(b"\t\n\r"))
_SHORTEST_TEXT = 4  # Fewer bytes may be what is left of a record file.


def describe(head: bytes, compression: str | None) -> str | None:
    """What a file with these first bytes is and what to do with it, if it is a known kind."""
    if compression:
        with contextlib.suppress(BrokenStream):
            head = Decompressor(io.BytesIO(head), compression).read(len(head) * 4) or b""
    for signature, description in _SIGNATURES.items():
        if head.startswith(signature):
            return description
    if kind := image_format(head):
        return f"a {kind.upper()} image. {_IMAGE}"
    if head[257:262] == b"ustar":
        return "a tar archive. Unpack it first."
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        head = head.decode("utf-16", "replace").encode()
    if not is_text(head):
        return None
    if head.lstrip().startswith((b"{", b"[")):
        return "JSON text."
    return f"text, such as a CSV file. {_TABLE}"


def is_text(head: bytes) -> bool:
    """Whether a file with these first bytes is text."""
    return len(head) >= _SHORTEST_TEXT and len(head.translate(None, _NOT_IN_TEXT)) == len(head)
