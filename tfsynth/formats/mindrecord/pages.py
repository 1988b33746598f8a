"""Entries laid out in pages, and found there again."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tfsynth.columns.block import bounds
from tfsynth.formats.buffers import Spans, follow_lengths, windows
from tfsynth.formats.compression import PIECE_BYTES
from tfsynth.formats.errors import Damage, refuse
from tfsynth.formats.extents import Extent, SeekableFile, equally_long, from_headers
from tfsynth.formats.mindrecord.header import Group, Header
from tfsynth.formats.records import RawRecords

_FIRST_PIECES = (1 << 16, 1 << 19, 1 << 22)


class PageWriter:
    """Fills each page as far as it goes, so the layout does not depend on how rows arrive."""

    def __init__(self, file: Any, header: Header) -> None:
        self.file, self.header = file, header
        self.groups: list[Group] = []
        self.page_count = 0

    def add(self, blobs: Spans, raws: Spans) -> Iterator[list[Any]]:
        """Write consecutive entries. Yields the columns of the index for each run of rows."""
        size, done = self.header.page_size, 0
        blob_edges, raw_edges = bounds(blobs.lengths), bounds(raws.lengths)
        if (longest := max(blobs.lengths.max(), raws.lengths.max())) > size:
            raise ValueError(
                f"A record takes {longest:,} bytes, but a MindRecord page here holds {size:,}. "
                "Pass a larger page_size=; MindSpore allows up to 256 MiB."
            )
        while done < len(blobs):
            group = self._group_for(int(blobs.lengths[done]), int(raws.lengths[done]))
            blob, raw = blob_edges[done:] - blob_edges[done], raw_edges[done:] - raw_edges[done]
            blob, raw = blob + group.blob_bytes, raw + group.raw_stop
            count = int(min(np.searchsorted(edges, size, "right") for edges in (blob, raw))) - 1
            for page, start, spans, edges in (
                (group.raw_page, group.raw_stop, raws, raw_edges),
                (group.blob_page, group.blob_bytes, blobs, blob_edges),
            ):
                self.file.seek(self.header.page_start(page) + start)
                self.file.write(spans.data[edges[done] : edges[done + count]])
            rows = range(group.rows.start, group.rows.stop + count)
            self.groups[-1] = replace(
                group, rows=rows, blob_bytes=int(blob[count]), raw_stop=int(raw[count])
            )
            numbers = np.arange(group.rows.stop, rows.stop)
            raw_columns = group.raw_page, raw[:count], raw[1 : count + 1]
            blob_columns = group.blob_page, blob[:count], blob[1 : count + 1]
            yield [numbers, *raw_columns, len(self.groups) - 1, *blob_columns]
            done += count

    def _group_for(self, blob: int, raw: int) -> Group:
        last, size = self.groups[-1] if self.groups else None, self.header.page_size
        if last and last.raw_stop + raw <= size:
            if last.blob_bytes + blob <= size:
                return last
            raw_page, start = last.raw_page, last.raw_stop
        else:
            raw_page, start = self._new_page(), 0
        row = last.rows.stop if last else 0
        self.groups.append(Group(range(row, row), self._new_page(), 0, raw_page, start, start))
        return self.groups[-1]

    def _new_page(self) -> int:
        self.page_count += 1
        return self.page_count - 1

    def finish(self) -> None:
        text = replace(self.header, groups=self.groups).to_bytes()
        if len(text) > self.header.header_size:
            raise ValueError(
                f"The later records are so much larger than the first that {self.page_count:,} "
                "pages do not fit in MindRecord's header. Pass a larger page_size= or more shards=."
            )
        self.file.seek(0)
        self.file.write(text.ljust(self.header.header_size, b"\0"))


def scan(stream: Any, header: Header, damage: Damage) -> Iterator[RawRecords]:
    size = stream.seek(0, 2)
    for group in header.groups:
        places = _places(header, group)
        count, total, done = len(group.rows), sum(length for _, length in places), 0
        # A file's first rows come in growing pieces, since they are often all that is wanted.
        limits = [n for n in _FIRST_PIECES if 4 * n < total and not group.rows.start]
        for limit in [*limits, total]:
            parts = [_entries(stream, start, min(length, limit), size) for start, length in places]
            trusted = (_trusted(part, count, n, limit) for part, (_, n) in zip(parts, places))
            whole = max(min(count, *trusted), done)
            offsets = places[0][0] + bounds(parts[0].lengths + 8)
            numbers = group.rows.start + np.arange(whole)
            records = RawRecords(tuple(part[:whole] for part in parts), numbers, offsets[:whole])
            step = max(1, PIECE_BYTES * count // max(total, 1))
            for start in range(done, whole, step):
                yield records[start : start + step]
            done = whole
        if done < count:
            cut = any(start + length > size for start, length in places)
            fault = "is cut short" if cut else "has a damaged length"
            problem = f"{fault}, which loses {count - done:,} of its page's {count:,} records."
            damage.report(problem, group.rows.start + done, offsets[done])


def locate(file: SeekableFile, guess: bool) -> list[tuple[Extent, ...]]:
    """For each row group, the extents of its blob entries and of its raw entries."""
    header, damage = Header.read(file.stream, file.damage.path), file.damage

    def size_at(position: int) -> int:
        return 8 + int.from_bytes(file.read_at(position, 8), "little")

    def extent(rows: range, start: int, length: int) -> Extent:
        if start + length > file.size:
            damage.report("is in a page that is cut short.", rows.start, start)
        found = equally_long(size_at, start, length) if guess else None
        if not found or found.count != len(rows):
            found = from_headers(size_at, start, length)
        found = found or Extent.of(
            start, _entries(file.stream, start, length, file.size).lengths + 8
        )
        if found.count != len(rows) or found.each_size.sum() != length:
            damage.report("is in a page that has a damaged length.", rows.start, start)
        return found

    return [
        tuple(extent(group.rows, *place) for place in _places(header, group))
        for group in header.groups
    ]


def unpack(seen: np.ndarray, blobs: Spans, raws: Spans) -> tuple[Spans, ...]:
    """Entries without their lengths."""
    return _unpacked(blobs), _unpacked(raws)


def _unpacked(entries: Spans) -> Spans:
    declared = windows(entries.data, "<i8")[entries.starts]
    refuse(None, declared != entries.lengths - 8, "has a damaged length.")
    return Spans(entries.data, entries.starts + 8, declared)


def _places(header: Header, group: Group) -> list[tuple[int, int]]:
    """The start and the length of a group's blob entries, and of its raw entries."""
    raw_start = header.page_start(group.raw_page) + group.raw_start
    blobs = header.page_start(group.blob_page), group.blob_bytes
    return [blobs, (raw_start, group.raw_stop - group.raw_start)]


def _entries(stream: Any, start: int, length: int, size: int) -> Spans:
    stream.seek(min(start, size))
    data = stream.read(max(min(length, size - start), 0))
    starts = follow_lengths(data, 0, 8)[0]
    return Spans(data, starts + 8, windows(data, "<i8")[starts])


def _trusted(entries: Spans, count: int, length: int, limit: int) -> int:
    """How many entries come before the first that cannot be trusted."""
    if len(entries.data) < min(length, limit):  # The file is cut short.
        return len(entries)
    if len(entries) == count and entries.lengths.sum() + 8 * count == length:
        return count
    # A wrong length leads into the middle of an entry, where zeros look like empty entries.
    empty = np.flatnonzero(entries.lengths == 0)
    return max(min(len(entries), count, *empty[:1].tolist()) - 1, 0)
