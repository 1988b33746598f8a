"""Protobuf's repeated fields of numbers and of bytes, as ``Lists``."""

from dataclasses import dataclass, replace

import numpy as np

from tfsynth.formats.buffers import Rows, Spans, array_piece, common
from tfsynth.formats.errors import MixedTypes, refuse
from tfsynth.formats.fields import NO_KIND, Lists
from tfsynth.formats.protobuf import varints
from tfsynth.formats.protobuf.wire import DELIMITED, FIXED32, FIXED64, VARINT, Nodes, delimited

_UNPACKED: dict[str | None, int] = {"bytes": DELIMITED, "float32": FIXED32, "float64": FIXED64}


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
        if (other := filled & (lists.tags != tag)).any():
            found = [kinds[each >> 3] for each in (tag, *dict.fromkeys(lists.tags[other].tolist()))]
            problem = f"has {found[1]} in {key!r}, where other records have {found[0]}."
            raise MixedTypes(np.unique(lists.records[other]), problem, found)
    return kinds[tag >> 3], lists[lists.tags == tag]


@dataclass(frozen=True)
class Runs:
    """Where the values of some lists lie. A list may come in any number of runs."""

    kind: str | None
    spans: Spans
    rows: np.ndarray  # the list of each run
    records: np.ndarray  # the record of each run of numbers
    count: int  # of lists
    steps: np.ndarray | None = None  # lists per record, if that is not one
    holders: np.ndarray | None = None  # as in Lists

    @classmethod
    def among(
        cls, fields: Nodes, number: int, kind: str | None, rows: np.ndarray, count: int
    ) -> "Runs":
        """Field ``number`` of ``fields``, whose parents belong to ``rows`` out of ``count``."""
        runs = fields.field(number, _UNPACKED.get(kind, VARINT))
        # Copies, so that the far larger table of the nodes can be freed.
        spans = replace(runs.spans, starts=runs.spans.starts.copy())
        records = runs.records[:0] if kind == "bytes" else runs.records
        return cls(kind, spans, rows[runs.parents], records.copy(), count)

    def repeated(self, payloads: Spans) -> "Runs":
        """These runs of one record, for each of the payloads."""
        count, each = len(payloads), np.arange(len(payloads))
        starts = (payloads.starts[:, None] + self.spans.starts).ravel()
        spans = Spans(payloads.data, starts, np.tile(self.spans.lengths, count))
        rows = (each[:, None] * self.count + self.rows).ravel()
        steps = None if self.steps is None else np.tile(self.steps, count)
        holders = None if self.holders is None else each.repeat(len(self.holders))
        records = each.repeat(len(self.rows))
        return Runs(self.kind, spans, rows, records, count * self.count, steps, holders)

    def lists(self) -> Lists:
        if self.kind is None:
            return Lists(NO_KIND, 0, self.steps)
        if self.kind == "bytes":
            return Lists(self.spans, np.bincount(self.rows, minlength=self.count), self.steps)
        dtype = np.dtype(self.kind)
        if dtype.kind == "f":
            sizes = self.spans.lengths // dtype.itemsize
            uneven = sizes * dtype.itemsize != self.spans.lengths
            refuse(self.records, uneven, "ends inside a float.")
            values = self.spans.joined().view(dtype)
        else:
            values, sizes = varints.decode(self.spans, self.records)
            values = values.astype(dtype) if values.itemsize > dtype.itemsize else values
        if len(sizes) != self.count or not (self.rows[1:] > self.rows[:-1]).all():
            sizes = np.bincount(self.rows, sizes, self.count).astype(np.int64)
        return Lists(values, sizes, self.steps, self.kind)
