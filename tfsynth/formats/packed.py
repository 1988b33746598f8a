"""Protobuf's repeated fields of numbers and of bytes, as ``Lists``."""

import numpy as np

from tfsynth.formats import varints
from tfsynth.formats.damage import refuse
from tfsynth.formats.fields import NO_KIND, Lists
from tfsynth.formats.rows import Rows, array_piece
from tfsynth.formats.spans import common
from tfsynth.formats.wire import FIXED32, FIXED64, VARINT, Nodes, delimited


def encode(stored: Lists, count: int) -> Rows:
    """Field 1 of ``count`` messages, holding a list each."""
    values = stored.values
    if stored.kind == "bytes":
        return delimited(1, len(values), values).grouped(stored.counts, count)
    pack = array_piece if values.dtype.kind == "f" else varints.encode
    # TensorFlow's parser fails on some packed runs of no values, so an empty list has no run.
    run = delimited(1, count, pack(values, stored.counts, count))
    return run.only(np.atleast_1d(stored.counts > 0))


def choose(key: str, lists: Nodes, kinds: dict[int, str]) -> tuple[str | None, Nodes]:
    """The kind that these lists share, and those of that kind. Empty lists may be of any."""
    if not len(lists):
        return None, lists
    tag = common(lists.tags)
    if tag is None:
        filled = lists.spans.lengths > 0
        tag = int(np.bincount(lists.tags[filled] if filled.any() else lists.tags).argmax())
        problem = f"has another type in {key!r} than the {kinds[tag >> 3]} of other records."
        refuse(lists.records, filled & (lists.tags != tag), problem)
    return kinds[tag >> 3], lists[lists.tags == tag]


def decode(kind: str | None, fields: Nodes, number: int, rows: np.ndarray, count: int) -> Lists:
    """Field ``number`` among ``fields``, whose parents belong to ``rows`` out of ``count``."""
    if kind is None:
        return Lists(NO_KIND, 0)
    if kind == "bytes":
        runs = fields.field(number)
        return Lists(runs.spans, np.bincount(rows[runs.parents], minlength=count))
    dtype = np.dtype(kind)
    if dtype.kind == "f":
        runs = fields.field(number, FIXED32 if kind == "float32" else FIXED64)
        sizes, rest = np.divmod(runs.spans.lengths, dtype.itemsize)
        refuse(runs.records, rest != 0, "ends inside a float.")
        values = runs.spans.joined().view(dtype)
    else:
        runs = fields.field(number, VARINT)
        values, sizes = varints.decode(runs.spans, runs.records)
    counts = np.bincount(rows[runs.parents], sizes, count).astype(np.int64)
    return Lists(values.astype(dtype, copy=False), counts)
