"""An Example's features that hold one short value or none, as a table's columns do.

Nesting ``delimited`` would copy each of their few bytes many times. Here each feature is written
once, at its greatest width, and the next one overwrites what was too much.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfsynth.formats.buffers import Spans, as_bytes, windows
from tfsynth.formats.fields import Lists
from tfsynth.formats.protobuf import varints

_LONGEST_ENTRY = 127  # so that each length within it takes one byte


@dataclass(frozen=True)
class Single:
    """One feature of the records at ``rows``. Each of ``values`` has ``lengths`` bytes in use."""

    key: bytes
    kind: int  # the number of its list in a Feature
    rows: np.ndarray | slice
    values: np.ndarray
    lengths: np.ndarray | int

    @classmethod
    def of(cls, key: str, kind: int, stored: Lists, present: np.ndarray | None) -> "Single | None":
        """None unless each record that has the feature has one short value in it."""
        name, values, counts = key.encode(), stored.values, stored.counts
        if present is not None and isinstance(counts, int) and counts == 1:
            values, counts = values[present], present  # raw bytes, which are empty where absent
        if not len(values) or np.any(counts != (1 if present is None else present)):
            return None
        longest = int(values.lengths.max()) if isinstance(values, Spans) else 10
        if len(name) + longest + 8 > _LONGEST_ENTRY:
            return None
        lengths: np.ndarray | int
        if isinstance(values, Spans):
            width, lengths = max(longest, 1), values.lengths
            padded = np.concatenate([np.frombuffer(values.data, np.uint8), np.zeros(width, "u1")])
            items = windows(padded, f"V{width}")[values.starts]
        elif values.dtype.kind == "f":
            items, lengths = as_bytes(values).view("<u4"), 4
        else:
            items, lengths = varints.encode_each(values)
        rows = slice(None) if present is None else np.flatnonzero(present)
        return cls(name, kind, rows, items, lengths)

    @property
    def varies(self) -> bool:
        """Whether it takes more bytes in some records than in others."""
        return not isinstance(self.rows, slice) or np.ptp(self.lengths) > 0

    def headers(self) -> np.ndarray:
        """For each length of a value, the bytes of the map's entry before it."""
        sizes, key = np.arange(self.values.itemsize + 1), self.key
        template = bytes([10, 0, 10, len(key), *key, 18, 0, self.kind << 3 | 2, 0, 10, 0])
        table = np.tile(np.frombuffer(template, np.uint8), (len(sizes), 1))
        table[:, [1, -5, -3, -1]] = sizes[:, None] + [len(key) + 8, 4, 2, 0]
        return table.view(f"V{len(template)}")[:, 0]


def entries(features: Sequence[Single], count: int) -> Spans:
    """The map entries of these features, for each of ``count`` records."""
    headers = [feature.headers() for feature in features]
    width = sum(table.itemsize + each.values.itemsize for table, each in zip(headers, features))
    out, starts = np.empty(count * width, np.uint8), np.arange(count) * width
    ends = starts.copy()
    for table, feature in zip(headers, features):
        places = ends[feature.rows]
        windows(out, table.dtype)[places] = table.take(feature.lengths)
        places += table.itemsize
        windows(out, feature.values.dtype)[places] = feature.values
        places += feature.lengths
        ends[feature.rows] = places
    return Spans(out, starts, ends - starts)
