"""What a format must provide, so that ``tfsynth.files`` can do the rest."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import numpy as np

from tfsynth.arguments import MAX_RECORD_BYTES
from tfsynth.columns.block import Block, block_length
from tfsynth.columns.field import Fields
from tfsynth.formats.buffers import Rows
from tfsynth.formats.errors import Damage
from tfsynth.formats.payloads.kinds import PAYLOADS
from tfsynth.formats.records import File, Index, NotSeekableError, RawRecords

_SUFFIX = re.compile(r"(?:\.[a-z][a-z_-]*)?(?:\.(?:gz|gzip|zz|zlib))?$", re.IGNORECASE)
_NUMBERED = re.compile(r"(.*)-(\d{5,})-of-(\d{5,})(\D.*|)", re.DOTALL)


@dataclass(frozen=True)
class Preview:
    """The first of the data to be written, for a format that must look before it writes."""

    blocks: Sequence[Block]
    whole: bool  # whether that is all of it


@dataclass(frozen=True)
class Destination:
    """Where one shard goes."""

    file: Any  # has `write`, and `seek` unless it is a pipe
    index_path: str | None  # a local file to create
    names: Sequence[str]  # the final names of all shards
    number: int


@dataclass(frozen=True)
class Format:
    """A file format with its options, which are the dataclass's fields.

    A subclass defines ``recognises``, ``write`` and ``scan``, and ``open_index`` if it can seek.
    The other methods suit a format in which a record is one byte string.
    """

    name: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]]
    streams: ClassVar[bool] = True  # whether it is written without knowing what follows
    payloads: ClassVar[tuple[str, ...]] = ()  # if a record is one byte string, the kinds it can be
    checks_records: ClassVar[bool] = False  # whether each record has a checksum of its own
    tensorflow_reads: ClassVar[bool] = False  # whether tf.data.TFRecordDataset reads it

    # These are no options, unless a subclass makes them fields or properties.
    payload = cast(Any, None)
    compression = cast(Any, None)
    indexed = cast(Any, False)  # whether `write` also makes an index file
    sibling_names = cast(Any, ())  # the names of all shards in the set, if the header lists them

    @staticmethod
    def recognises(head: bytes) -> bool:
        """Whether a file that starts with these bytes is of this format."""
        raise NotImplementedError

    def write(self, fields: Fields, blocks: Iterable[Block], destination: Destination) -> None:
        raise NotImplementedError

    def scan(self, stream: Any, damage: Damage) -> Iterator[RawRecords]:
        """The intact records of a file, a few megabytes at a time."""
        raise NotImplementedError

    def open_index(self, files: Sequence[File], whole: bool) -> Index:
        """Random access to files of this format. ``whole`` is whether all will be read."""
        raise NotSeekableError

    def options(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def with_payload(self, payload: str | None) -> "Format":
        """This format with that kind of payload, if it can hold it."""
        if payload == self.payload or payload not in self.payloads:
            return self
        return type(self)(**self.options() | {"payload": payload})

    # For records that are no payloads, and for headers.

    def plan(self, fields: Fields, structure: Any, preview: Callable[[], Preview]) -> Fields:
        """The fields with their keys and encodings. Refuses, by name, what cannot be stored."""
        return PAYLOADS[self.payload].plan(fields, structure)

    def fitted(
        self, fields: Fields, preview: Preview, records: int, names: Sequence[str]
    ) -> "Format":
        """Unless it ``streams``: this format with the options that depend on the data settled."""
        return self

    def record_bytes(self, fields: Fields, block: Block) -> np.ndarray:
        """About how many bytes of a file each of these records takes."""
        return payloads_of(self, fields, block, 0).each_length()

    def opened(self, stream: Any, path: str) -> "Format":
        """This format, with what the file's header says. Files are read through the result."""
        return self

    @property
    def codec(self) -> Any:
        """The ``Codec`` of its records."""
        return PAYLOADS[self.payload]

    # For the names of shards, and the index files beside them.

    def shard_names(self, name: str, count: int) -> list[str]:
        if count == 1:
            return [name]
        stem, suffix = stem_and_suffix(name)
        return [f"{stem}-{n:05}-of-{count:05}{suffix}" for n in range(count)]

    def index_name(self, shard: str) -> str:
        return f"{shard}.idx"

    @staticmethod
    def recognises_index(head: bytes) -> bool:
        """Whether a file that starts with these bytes is an index: by default, lines of numbers."""
        return bool(re.match(rb"\d+\s\d+\s|\Z", head))

    def check_index(self, path: str, download: Callable[[str], str]) -> None:
        """Raise if the index does not fit the file. ``download`` gives a file's local path."""


def payloads_of(format: Format, fields: Fields, block: Block, first: int) -> Rows:
    """The bytes of each record. ``first`` is the number of the first one in its file."""
    numbers = np.arange(first, first + block_length(block))
    rows = PAYLOADS[format.payload].encode(fields, block, numbers)
    if (longest := np.max(rows.lengths)) > MAX_RECORD_BYTES:
        raise ValueError(f"A record takes {longest:,} bytes, and the limit is 1 GiB. Split it.")
    return rows


def stem_and_suffix(name: str) -> tuple[str, str]:
    """``("a", ".tfrecord.gz")`` for ``a.tfrecord.gz``."""
    cut = _SUFFIX.search(name, 1).start()  # type: ignore[union-attr]
    return name[:cut], name[cut:]


def numbered(name: str) -> tuple[str, int, int, str] | None:
    """``(stem, number, count, suffix)`` of a name such as ``a-00001-of-00004.rec``."""
    match = _NUMBERED.fullmatch(name)
    return (match[1], int(match[2]), int(match[3]), match[4]) if match else None
