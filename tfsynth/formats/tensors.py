"""The strings that ``tf.io.serialize_tensor`` makes, which are ``TensorProto`` messages."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tfsynth.columns.block import bounds, objects
from tfsynth.formats.buffers import Spans
from tfsynth.formats.errors import BadRecords
from tfsynth.formats.protobuf import varints
from tfsynth.formats.protobuf.wire import DELIMITED, VARINT, Nodes
from tfsynth.schema.types import numpy_type

# TensorFlow's DataType.
TYPES = {1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8", 7: "string"}
TYPES |= {8: "complex64", 9: "int64", 10: "bool", 14: "bfloat16", 17: "uint16", 18: "complex128"}
TYPES |= {19: "float16", 22: "uint32", 23: "uint64"}
_TYPE, _SHAPE, _CONTENT, _STRINGS = 1, 2, 4, 8  # the fields of a TensorProto
_DIMENSION, _SIZE = 2, 1
_START = (_TYPE << 3 | VARINT, _SHAPE << 3 | DELIMITED)  # its first and its third byte


@dataclass(frozen=True)
class Tensors:
    """Some tensors of one type."""

    type: str
    values: Any  # those of all, in a flat array
    sizes: np.ndarray  # the shapes, one after another
    ranks: np.ndarray


def _start_like_tensors(strings: Spans) -> np.ndarray:
    """For each string, whether it starts as a serialized tensor does."""
    data, likely = np.frombuffer(strings.data, np.uint8), strings.lengths >= 4
    starts = strings.starts[likely]
    likely[likely] = (data[starts] == _START[0]) & (data[starts + 2] == _START[1])
    return likely


def parse(strings: Spans) -> Tensors | None:
    """None unless every string is a serialized tensor, and all have one type."""
    if not len(strings) or not _start_like_tensors(strings).all():
        return None
    codes = np.frombuffer(strings.data, np.uint8)[strings.starts + 1]
    if (codes != codes[0]).any() or codes[0] not in TYPES:
        return None
    try:
        return _parse(TYPES[codes[0]], strings)
    except BadRecords:
        return None


def _parse(type: str, strings: Spans) -> Tensors | None:
    count, fields = len(strings), Nodes.of(strings).children()
    contents = fields.field(_STRINGS if type == "string" else _CONTENT)
    if len(fields) != 2 * count + len(contents):
        return None
    dimensions = fields.field(_SHAPE).children().field(_DIMENSION)
    given = dimensions.children()
    given = given[given.tags == _SIZE << 3 | VARINT]  # A size of 0 is left out.
    sizes = np.zeros(len(dimensions), np.int64)
    sizes[given.parents] = varints.decode(given.spans, given.records)[0]
    expected = np.ones(count)
    with np.errstate(all="ignore"):
        np.multiply.at(expected, dimensions.records, sizes)
    dtype = numpy_type(type)
    each = None if type == "string" else contents.spans.lengths / dtype.itemsize
    if (sizes < 0).any() or (np.bincount(contents.records, each, count) != expected).any():
        return None
    if type == "string":
        values = objects(contents.spans.to_list())
    else:
        values = contents.spans.joined()
        values = values != 0 if type == "bool" else values.view(dtype)
    return Tensors(type, values, sizes, np.bincount(dimensions.records, minlength=count))


def shapes(tensors: Tensors, rank: int) -> np.ndarray:
    """A row of ``rank`` sizes per tensor. A lower rank gains leading ones."""
    ends, places = bounds(tensors.ranks)[1:, None], np.arange(-rank, 0)
    sizes = np.append(tensors.sizes, 1)
    return sizes[np.where(places >= -tensors.ranks[:, None], ends + places, -1)]
