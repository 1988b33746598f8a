"""MindRecord's options, sizes and shard names."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tfsynth.arguments import integer, one_of
from tfsynth.columns.block import Block, block_length
from tfsynth.columns.field import Fields
from tfsynth.errors import CorruptRecordError
from tfsynth.formats.base import Destination, Format, Preview
from tfsynth.formats.errors import Damage
from tfsynth.formats.fields import Lists
from tfsynth.formats.mindrecord import index, pages, plan
from tfsynth.formats.mindrecord.entries import Entries, is_text
from tfsynth.formats.mindrecord.header import MAX_HEADER_BYTES, MAX_PAGE_BYTES, VERSIONS, Header
from tfsynth.formats.offsets import OffsetIndex
from tfsynth.formats.records import File, Index, RawRecords
from tfsynth.formats.storing import flatten

_MIN_HEADER, _MIN_PAGE, _USUAL_PAGE, _CAUTIOUS_PAGE = 16 << 10, 32 << 10, 4 << 20, 32 << 20
_HEADER_BYTES_PER_PAGE = 256
_MAX_SHARDS = 1000


@dataclass(frozen=True)
class MindRecord(Format):
    name = "mindrecord"
    suffixes = (".mindrecord", ".mr")
    streams = False
    indexed = True

    index_fields: Sequence[str] = ()
    version: str = "3.0"
    page_size: int | None = None
    header_size: int | None = None
    header: Header | None = field(default=None, compare=False)  # of the file that is being read

    def __post_init__(self) -> None:
        one_of(VERSIONS, version=self.version)
        if self.page_size is not None:
            integer(_MIN_PAGE, MAX_PAGE_BYTES, page_size=self.page_size)

    @staticmethod
    def recognises(head: bytes) -> bool:
        return (
            head[4:10] == b'\0\0\0\0{"' and int.from_bytes(head[:8], "little") <= MAX_HEADER_BYTES
        )

    def options(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "header"}

    def shard_names(self, name: str, count: int) -> list[str]:
        if count > _MAX_SHARDS:
            raise ValueError(f"MindRecord allows at most {_MAX_SHARDS:,} shards, got {count:,}.")
        width = len(str(count - 1))
        return [name] if count == 1 else [f"{name}{number:0{width}}" for number in range(count)]

    def index_name(self, shard: str) -> str:
        return f"{shard}.db"

    @staticmethod
    def recognises_index(head: bytes) -> bool:
        return head.startswith(b"SQLite format")

    def plan(self, fields: Fields, structure: Any, preview: Callable[[], Preview]) -> Fields:
        planned = plan.plan_fields(fields, structure, preview)
        plan.check_index_fields(self.index_fields, plan.schema_of(planned))
        return planned

    def _entries(self, fields: Fields) -> Entries:
        return Entries.of(plan.schema_of(fields), self.version)

    def record_bytes(self, fields: Fields, block: Block) -> np.ndarray:
        blobs, raws = self._entries(fields).encode(flatten(fields, block), block_length(block))
        return blobs.each_length() + raws.each_length()

    def fitted(
        self, fields: Fields, preview: Preview, records: int, names: Sequence[str]
    ) -> Format:
        plan.check_file_name(names[0])
        open_ended = False  # whether later rows may be far larger than any that was seen
        if any(each.varies for each in fields.values()):
            found = [self.record_bytes(fields, block) for block in preview.blocks]
            sizes, open_ended = np.concatenate(found or [np.zeros(1, int)]), not preview.whole
        else:
            sizes = np.array([plan.most_bytes(fields)])
        shard_bytes = int(records * sizes.mean())
        # A page is padded out unless it is the last, so small files get small pages.
        page = max(_MIN_PAGE, 8 * int(sizes.max()), min(shard_bytes // 64, _USUAL_PAGE))
        page = max(page, shard_bytes >> 14, _CAUTIOUS_PAGE if open_ended else 0)
        page = self.page_size or min(_power_of_two(page), MAX_PAGE_BYTES)
        # A row group takes two pages at most, and two groups in a row hold more than a page.
        most = max(int(sizes.sum()), shard_bytes * (8 if open_ended else 1))
        page_count = 4 + 4 * math.ceil(most / page) + (4096 if open_ended else 0)
        bare = Header(self._entries(fields), self.index_fields, 0, page, names, 0, []).to_bytes()
        header = _power_of_two(max(len(bare) + _HEADER_BYTES_PER_PAGE * page_count, _MIN_HEADER))
        return replace(self, page_size=page, header_size=min(header, MAX_HEADER_BYTES))

    def write(self, fields: Fields, blocks: Iterable[Block], destination: Destination) -> None:
        assert self.header_size and self.page_size and destination.index_path
        entries, place = self._entries(fields), (destination.names, destination.number)
        header = Header(entries, self.index_fields, self.header_size, self.page_size, *place, [])
        writer = pages.PageWriter(destination.file, header)
        with index.create(destination.index_path, header) as database:
            for block in blocks:
                _check_strings(fields, block)
                lists = flatten(fields, block)
                indexed, done = [_index_values(key, lists[key]) for key in self.index_fields], 0
                blobs, raws = entries.encode(lists, block_length(block))
                for places in writer.add(blobs.build(), raws.build()):
                    run = slice(done, done := done + len(places[0]))
                    index.insert(database, places, [values[run] for values in indexed])
            writer.finish()

    def opened(self, stream: Any, path: str) -> Format:
        return replace(self, header=Header.read(stream, path))

    @property
    def sibling_names(self) -> Sequence[str]:
        return self.header.shard_names if self.header else ()

    @property
    def codec(self) -> Entries | None:
        return self.header.entries if self.header else None

    def check_index(self, path: str, download: Callable[[str], str]) -> None:
        assert self.header
        own = self.header.shard_names[self.header.shard_number]
        if own != os.path.basename(path):
            raise CorruptRecordError(f"was renamed, and MindSpore opens it only as {own!r}.", path)
        index.check(download(self.index_name(path)), self.index_name(path), self.header)

    def scan(self, stream: Any, damage: Damage) -> Iterator[RawRecords]:
        assert self.header
        return pages.scan(stream, self.header, damage)

    def open_index(self, files: Sequence[File], whole: bool) -> Index:
        return OffsetIndex(files, whole, pages.locate, pages.unpack)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _check_strings(fields: Fields, block: Block) -> None:
    for name, each in fields.items():
        if each.encoding == "string" and not is_text(block[name]):
            raise ValueError(
                f"Field {name!r} began as text, but now holds a zero byte or is not UTF-8. Pass "
                f"encoding={{{name!r}: 'raw'}} to store it as MindRecord's bytes."
            )


def _index_values(key: str, stored: Lists) -> list[Any]:
    if stored.kind == "bytes":
        return [text.decode() for text in stored.values.to_list()]
    if not np.isfinite(stored.values).all():
        raise ValueError(
            f"MindSpore cannot index NaN or infinity; take {key!r} out of index_fields."
        )
    return stored.values.tolist()
