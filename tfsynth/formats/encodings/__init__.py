"""The table of the ways in which a field is stored, restored with NumPy and parsed in a graph."""

import math

from tfsynth.columns.field import WITH_SHAPE, StoredField
from tfsynth.formats import tensors
from tfsynth.formats.encodings.arrays import ImageFiles, SerializedTensor, WithShape
from tfsynth.formats.encodings.base import Encoding
from tfsynth.formats.encodings.flat import Numbers, Raw, Strings, Zlib
from tfsynth.formats.fields import Lists
from tfsynth.schema.types import TEXT, numpy_type

TABLE: dict[str, Encoding] = {
    **dict.fromkeys(("bytes", "string"), Strings()),
    **dict.fromkeys(("float32", "float64"), Numbers("float32")),
    **dict.fromkeys(("int32", "int64", "uint64"), Numbers("int64")),
    **dict.fromkeys(("jpeg", "png"), ImageFiles()),
    "raw": Raw(),
    "tensor": SerializedTensor(),
    # These three are TFDS's own, and are only read.
    "zlib": Zlib(),
    f"raw{WITH_SHAPE}": WithShape(Raw()),
    f"zlib{WITH_SHAPE}": WithShape(Zlib()),
}


def encoding_of(field: StoredField, stored: Lists | None = None) -> Encoding:
    """The field's entry in the table. If a schema left that open, the stored lists show it."""
    name = field.encoding or detected(field, stored)
    return TABLE["bytes" if field.type in TEXT and name == "raw" else name]


def detected(field: StoredField, stored: Lists | None) -> str:
    """The name of the encoding in which these lists hold a field of this type and shape."""
    if stored and stored.kind == "bytes" and _are_tensors(field, stored):
        return "tensor"
    if field.type in TEXT:
        return "bytes"
    if stored and stored.kind == "bytes":
        return "raw"
    return "float32" if "float" in field.type else "int64"


def _are_tensors(field: StoredField, stored: Lists) -> bool:
    """Whether each list is one serialized tensor, and the field does not suit its plain bytes."""
    if stored.each_count(1).max(initial=0) != 1:
        return False
    if field.type in TEXT:
        plain = field.shape in ((), (1,))
    else:
        size = math.prod(field.shape) * numpy_type(field.type).itemsize
        plain = -1 not in field.shape and bool((stored.values.lengths == size).all())
    found = None if plain else tensors.parse(stored.values[:1])
    return found is not None and (found.type == "string" or field.type not in TEXT)
