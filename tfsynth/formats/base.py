"""What a format must provide, so that ``tfsynth.files`` can do the rest."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tfsynth.columns.block import Block
from tfsynth.formats.buffers import Spans
from tfsynth.formats.errors import Damage
from tfsynth.formats.extents import Extent, SeekableFile
from tfsynth.formats.fields import Fields, Lists

_SUFFIX = re.compile(r"(?:\.[a-z][a-z_-]*)?(?:\.(?:gz|gzip|zz|zlib))?$", re.IGNORECASE)
_NUMBERED = re.compile(r"(.*)-(\d{5,})-of-(\d{5,})(\D.*|)", re.DOTALL)


@dataclass(frozen=True)
class RawRecords:
    """Records of one file that are found but not yet decoded."""

    parts: tuple[Spans, ...]  # the payloads; MindRecord has two entries per record
    numbers: np.ndarray
    offsets: np.ndarray

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, which: Any) -> "RawRecords":
        parts = tuple(part[which] for part in self.parts)
        return RawRecords(parts, self.numbers[which], self.offsets[which])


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

    A subclass defines the methods that raise ``NotImplementedError``. The others are optional.
    """

    name: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]]
    streams: ClassVar[bool]  # whether it is written front to back, knowing nothing of what follows
    payloads: ClassVar[tuple[str, ...]] = ()  # if a record is one byte string, the kinds it can be
    checks_records: ClassVar[bool] = False  # whether each record has a checksum of its own
    tensorflow_reads: ClassVar[bool] = False  # whether tf.data.TFRecordDataset reads it

    @staticmethod
    def recognises(head: bytes) -> bool:
        """Whether a file that starts with these bytes is of this format."""
        raise NotImplementedError

    def options(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def shard_names(self, name: str, count: int) -> list[str]:
        if count == 1:
            return [name]
        stem, suffix = stem_and_suffix(name)
        return [f"{stem}-{n:05}-of-{count:05}{suffix}" for n in range(count)]

    def index_name(self, shard: str) -> str:
        """The name that a shard's index has, if it has one."""
        return f"{shard}.idx"

    @staticmethod
    def recognises_index(head: bytes) -> bool:
        """Whether a file that starts with these bytes is an index: by default, lines of numbers."""
        return bool(re.match(rb"\d+\s\d+\s|\Z", head))

    @property
    def indexed(self) -> bool:
        """Whether ``write`` also makes an index file."""
        return False

    def plan(self, fields: Fields, structure: Any, preview: Callable[[], Preview]) -> Fields:
        """The fields with their keys and encodings. Refuses, by name, what cannot be stored."""
        raise NotImplementedError

    def fitted(
        self, fields: Fields, preview: Preview, records: int, names: Sequence[str]
    ) -> "Format":
        """This format with the options that depend on the data settled."""
        return self

    def record_bytes(self, fields: Fields, block: Block) -> np.ndarray:
        """How many bytes of a file each of these records takes."""
        raise NotImplementedError

    def write(self, fields: Fields, blocks: Iterable[Block], destination: Destination) -> None:
        raise NotImplementedError

    def opened(self, stream: Any, path: str) -> "Format":
        """This format, with what the file's header says. The methods below are called on it."""
        return self

    @property
    def sibling_names(self) -> Sequence[str]:
        """The names of all shards in the set, if the header lists them."""
        return ()

    @property
    def declared_types(self) -> Mapping[str, tuple[str, Sequence[int]]]:
        """The type and shape of each key, if the header gives them."""
        return {}

    def check_index(self, path: str, download: Callable[[str], str]) -> None:
        """Raise if the index does not fit the file. ``download`` gives a file's local path."""

    def guess_payload(self, records: RawRecords, listed: bool) -> str:
        """Which of ``payloads`` these records hold. ``listed`` is whether a manifest names one."""
        return "raw"

    def with_payload(self, payload: str) -> "Format":
        """This format with that kind of payload, if it can hold it."""
        changes: dict[str, Any] = {"payload": payload} if payload in self.payloads else {}
        return dataclasses.replace(self, **changes)

    def scan(self, stream: Any, damage: Damage) -> Iterator[RawRecords]:
        """The intact records of a file, a few megabytes at a time."""
        raise NotImplementedError

    def decode(self, records: RawRecords) -> Mapping[str, Lists]:
        """The lists by key. This, or looking a key up, raises ``BadRecords``."""
        raise NotImplementedError

    def is_foreign(self, records: RawRecords) -> bool:
        """Whether some of these records decode, but only by chance: they are other messages."""
        return False

    # Random access, which is optional.

    @property
    def seekable(self) -> bool:
        """Whether ``locate`` and ``unpack`` work."""
        return False

    def locate(
        self, file: SeekableFile, damage: Damage, guess: bool
    ) -> tuple["Format", list[tuple[Extent, ...]]]:
        """The format that unpacks the file, and for each run of records an extent for each part.

        With ``guess``, arithmetic or an index may stand in for reading every header.
        """
        raise TypeError(f"{self.name} has no random access.")

    def unpack(self, *entries: Spans) -> tuple[Spans, ...]:
        """The parts of records, out of their entries. Raises ``BadRecords``.

        The entries of a part lie end to end in a buffer that may be changed.
        """
        return entries

    def decodes_like(self, other: "Format") -> bool:
        """Whether this format can unpack and decode the records of the other's file too."""
        return self == other


def stem_and_suffix(name: str) -> tuple[str, str]:
    """``("a", ".tfrecord.gz")`` for ``a.tfrecord.gz``."""
    cut = _SUFFIX.search(name, 1).start()  # type: ignore[union-attr]
    return name[:cut], name[cut:]


def numbered(name: str) -> tuple[str, int, int, str] | None:
    """``(stem, number, count, suffix)`` of a name such as ``a-00001-of-00004.rec``."""
    match = _NUMBERED.fullmatch(name)
    return (match[1], int(match[2]), int(match[3]), match[4]) if match else None
