"""A set of files that is open for reading: its shards, its layout and passes over its records."""

import contextlib
import copy
import functools
import math
import os
import sys
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Self, TypeVar

import numpy as np

from tfsynth import arguments, storage
from tfsynth.columns.block import (
    Block,
    Column,
    block_bytes,
    block_length,
    cut_block,
    join_blocks,
    objects,
)
from tfsynth.display import progress_bar
from tfsynth.files.fileset import FileSet, describe_conflicts, file_set
from tfsynth.files.reader import layouts, scan
from tfsynth.files.reader.discovery import Finder, MissingShardError
from tfsynth.files.reader.infer import Survey
from tfsynth.files.reader.scan import Shard
from tfsynth.files.tfds.folder import Split
from tfsynth.formats.base import Format
from tfsynth.formats.errors import BadRecords, Damage, Mismatch, mismatch
from tfsynth.formats.fields import Lists
from tfsynth.formats.layout import RAW_LAYOUT, Layout
from tfsynth.formats.payloads.kinds import PAYLOADS, guessed
from tfsynth.formats.recordio import DIALECTS
from tfsynth.formats.records import Codec, RawRecords, joined
from tfsynth.formats.restoring import restore
from tfsynth.schema import Field
from tfsynth.storage.pipes import is_stream, local_file, open_named

T = TypeVar("T")

_SURVEY_BYTES = 16 << 20
_SURVEY_SHARDS = 8
_FEW_SHARDS = 256
_REMOTE_SIZE_CHECKS = 32


class FileReader:
    """Reads a set of files. It does not change: ``surveyed`` and ``with_...`` give new readers."""

    def __init__(
        self,
        path: Any,
        dialect: str | None = None,
        on_error: str | None = None,
        once: bool = False,
        dialect_option: str = "dialect",
        split: str | None = None,
        default_split: str | None = None,
    ) -> None:
        """``once`` promises a single pass, which lets a pipe be read as it flows.

        For messages, ``on_error`` is None if the user's call has no such option, and
        ``dialect_option`` is that call's name for ``dialect``. ``split`` needs a TFDS dataset,
        while ``default_split`` applies only if the path is one.
        """
        self.dialect = arguments.one_of((None, *DIALECTS), dialect=dialect)
        self.skip = None
        if on_error is not None:
            self.skip = arguments.one_of(("raise", "skip"), on_error=on_error) == "skip"
        self.damage = functools.partial(Damage, skip=self.skip, dialect_option=dialect_option)
        self.conflicts: dict[str, tuple[str, ...]] = {}  # the keys of several types, left out
        self.schema: Mapping[str, Field] = {}  # the user's, if the layout is by one
        self._layout: Layout | None = None
        self.records: int | None = None
        self.guessed = False  # whether the layout rests on only some of the records
        self._differences: dict[str, str] = {}  # between the sets in a list, by field
        self._listed = False  # whether manifests say what the payloads hold
        self._payload: str | None = None
        self._original: FileReader | None = None
        self.split = Split.at(path, split, default_split)  # None unless it is a TFDS dataset
        if self.split:
            self._open_tfds(self.split)
            return
        if is_stream(path):
            self.shards = [self._piped(path, once)]
            self.paths = [self.shards[0].path]
            return
        finder = Finder()
        self.paths = finder.paths(path)
        found = list(map(finder.shard_info, self.paths))
        self.shards = [
            Shard(path, number, *((each[0].format, each[1]) if each else ()))
            for number, (path, each) in enumerate(zip(self.paths, found))
        ]
        if all(found):
            listed = {id(each[0]): each[0].layout for each in found if each}.values()
            self.records = sum(each[1].records for each in found if each)
            if all(listed):
                self._layout, self._differences = layouts.merged(list(filter(None, listed)))
                self._listed = True

    @property
    def has_layout(self) -> bool:
        """Whether a manifest, a schema or a survey has given the fields."""
        return self._layout is not None and not self._differences

    @property
    def layout(self) -> Layout:
        assert self._layout
        return self._layout

    def with_layout(self, layout: Layout) -> Self:
        """A reader that decodes the same records by another layout."""
        other = copy.copy(self)
        other._layout, other._differences = layout, {}
        other._original = self  # A pipe and its copy last as long as the first reader.
        return other

    def only(self, name: str) -> Self:
        """A reader of one of the fields."""
        other = self.with_layout(Layout.flat({name: self.layout.fields[name]}))
        other.schema = other.layout.schema
        return other

    def _open_tfds(self, split: Split) -> None:
        """Its own metadata describes the records. A manifest of ours adds only its checksums."""
        parts, finder, self.shards = split.parts(), Finder(), []
        for number, part in enumerate(parts):
            folder, name = storage.split(part.path)
            listed = finder.shard_info(part.path)
            if not finder.folder(folder).has(name):
                raise MissingShardError(f"is missing from the split {split.name!r}.", part.path)
            shard = Shard(part.path, number, split.format, listed[1] if listed else None)
            self.shards.append(replace(shard, count=part.count, rows=range(part.start, part.stop)))
        self.paths = [part.path for part in parts]
        self.records = sum(part.stop - part.start for part in parts)
        self._layout, self._listed = split.layout(), True

    def _refuse_differences(self, names: Iterable[str]) -> None:
        if differing := [name for name in names if name in self._differences]:
            raise ValueError(
                f"{self.paths[0]} and the other files belong to different sets: "
                f"{self._differences[differing[0]]}. Read the sets one by one, or pass a schema "
                "of the fields that they share."
            )

    def _piped(self, path: Any, once: bool) -> Shard:
        named = isinstance(path, str | os.PathLike)
        name = os.fspath(path) if named else str(getattr(path, "name", "the stream"))
        file = sys.stdin.buffer if name == "-" else open_named(path, "rb") if named else path
        if named and name != "-":
            weakref.finalize(self, file.close)
        if once:
            return Shard(name, pipe=file)
        cleanup = contextlib.ExitStack()
        weakref.finalize(self, cleanup.close)
        return Shard(cleanup.enter_context(local_file(file)))

    @functools.cached_property
    def format(self) -> Format:
        """That of the first file that is not empty, with its kind of payload."""
        with contextlib.closing(self._scanned(self.shards, quiet=True)) as found:
            for format, _ in found:
                return format
        format = scan.format_of(self.shards[0], self.dialect)
        return format if self.has_layout else format.with_payload("raw")

    @property
    def payload(self) -> str | None:
        """The kind of payload in the records, or None if those of some file are no byte strings."""
        if all(scan.format_of(shard, self.dialect).payloads for shard in self.shards):
            return self.format.payload
        return None

    def codec_of(self, format: Format) -> Codec:
        """What decodes the records of a file of this format."""
        if format.payloads and not self._listed:
            format = format.with_payload(self._payload or self.format.payload)
        return format.codec

    def check_sizes(self) -> None:
        """Fail now, and not in the middle of training, if a file's length is not the listed one."""
        local = self.shards[0].is_local
        for shard in [] if self.skip else self.shards[: None if local else _REMOTE_SIZE_CHECKS]:
            if shard.info and shard.size() != shard.info.bytes:
                self.explain(shard)

    def verify(self, shards: Iterable[Shard] | None = None) -> None:
        """Hold the files whose records have no checksums against those in their manifest."""
        if self.skip or not (unverified := list(filter(scan.is_unverified, shards or self.shards))):
            return
        total = sum(shard.info.bytes for shard in unverified if shard.info)
        with progress_bar(None, total, "Verifying (verify=False skips this)", "B") as bar:
            for shard in unverified:
                if not scan.verified(shard, bar.update):
                    self.explain(shard)

    def explain(self, shard: Shard) -> None:
        """Raise the error that says where a file differs from what is listed for it."""
        for _ in scan.scan(replace(shard, rows=None), self.dialect, self.damage(shard.path), True):
            pass

    def runs(
        self, shards: Iterable[Shard] | None = None, quiet: bool = False, thorough: bool = False
    ) -> Iterator[RawRecords]:
        """The intact records of some or all shards. Those of small files come together."""
        return joined(run for _, run in self._scanned(shards or self.shards, quiet, thorough))

    def _scanned(
        self, shards: Iterable[Shard], quiet: bool, thorough: bool = False
    ) -> Generator[tuple[Format, RawRecords], None, None]:
        for shard in shards:
            damage = self.damage(shard.path)
            try:
                for format, run in scan.scan(shard, self.dialect, damage, thorough):
                    if format.payloads and not self._listed:
                        listed = format.payload if shard.format else None
                        self._payload = self._payload or guessed(
                            run.parts[0], format.payloads, listed
                        )
                        format = format.with_payload(self._payload)
                    files = np.full(len(run), shard.number)
                    yield (
                        format,
                        RawRecords(run.parts, run.numbers, run.offsets, files, format.codec),
                    )
            finally:
                if not quiet:
                    damage.warn()

    def decoded(
        self, runs: Iterable[RawRecords], decode: Callable[[RawRecords], T], quiet: bool = False
    ) -> Iterator[tuple[RawRecords, T]]:
        """The records that ``decode`` takes, with its results. The others are reported."""
        damage = self.damage("")
        try:
            for records in runs:
                yield from scan.decoded(records, decode, damage, self.paths)
        finally:
            if not quiet:
                damage.warn()

    def blocks(self, runs: Iterable[RawRecords] | None = None) -> Iterator[Block]:
        """These records or all, decoded."""
        found = self.decoded(self.runs(thorough=True) if runs is None else runs, self.block)
        return (block for _, block in found)

    def payload_blocks(self, runs: Iterable[RawRecords] | None = None) -> Iterator[Block]:
        """The bytes of these records or of all, once they are known to fit the fields."""
        for records, _ in self.decoded(self.runs() if runs is None else runs, self.block):
            yield {"payload": Column(objects(records.parts[0].to_list()))}

    def first(self, count: int, most_bytes: float = math.inf) -> Block:
        """Up to ``count`` records as one block, or fewer if they take more than ``most_bytes``."""
        blocks = [restore(self.layout.fields, {}, 0)]
        for _, block in self.decoded(self.runs(quiet=True), self.block, quiet=True):
            blocks.append(cut_block(block, 0, count))
            count -= block_length(blocks[-1])
            most_bytes -= block_bytes(blocks[-1])
            if count <= 0 or most_bytes <= 0:
                break
        return join_blocks(blocks)

    def surveyed(
        self,
        whole: bool = False,
        records: int | None = None,
        thorough: bool = False,
        omit_conflicts: bool = False,
    ) -> Self:
        """A reader with a layout, inferred from all records, the first ``records`` or a sample.

        A key that has several types is an error, unless ``omit_conflicts`` leaves it out.
        """
        if not (whole or records or self.has_layout) and len(self.shards) <= _FEW_SHARDS:
            local = all(shard.is_local and not shard.pipe for shard in self.shards)
            whole = local and sum(shard.size() for shard in self.shards) <= _SURVEY_BYTES
        spread = self.shards[:: -(-len(self.shards) // _SURVEY_SHARDS)]
        groups = [self.shards] if whole or records else [[shard] for shard in spread]
        complete = sum(map(len, groups)) == len(self.shards)

        def sample() -> Iterator[RawRecords]:
            nonlocal complete
            for group in groups:
                left = math.inf if whole else records or _SURVEY_BYTES // len(spread)
                for run in self.runs(group, True, thorough):
                    yield run
                    left -= len(run) if records else run.nbytes + 16 * len(run) * len(run.parts)
                    if left <= 0:
                        complete = False
                        break

        other = self.surveyed_from(sample())
        if other.conflicts and not omit_conflicts:
            raise ValueError(
                f"{self.paths[0]}: {describe_conflicts(other.conflicts)} Pass a schema of the "
                "other fields, such as the one that tfsynth.inspect gives."
            )
        if not complete and other is not self:
            other.records, other.guessed = self.records, True
        return other

    def surveyed_from(self, runs: Iterable[RawRecords]) -> Self:
        """Unless it has a layout, a reader with that of these records, as if they were all."""
        self._refuse_differences(self._differences)
        if self.has_layout:
            return self
        survey = Survey()
        for run, lists in self.decoded(runs, survey.decode, quiet=True):
            survey.add(lists, len(run))
        other = self.with_layout(survey.layout())
        other.conflicts, other.records = survey.conflicts, survey.records
        if other.layout is RAW_LAYOUT and (survey.opaque or survey.conflicts):
            other._payload = "raw"
            vars(other).pop("format", None)
        return other

    def with_schema(self, schema: Any) -> Self:
        """A reader of these fields, with these types and shapes, whatever else the files hold."""
        self._refuse_differences(wanted := layouts.with_padding(schema))
        stored = self._layout.fields if self._layout else {}
        other = self.with_layout(layouts.declared(schema, stored, self.paths[0]))
        other.schema = wanted
        return other

    def block(self, records: RawRecords) -> Block:
        """Decode records by the layout."""
        try:
            lists = self._lists(records)
            if not (self._listed or self.schema):
                # Every key is decoded, so that the damage is found that the survey found.
                lists = {key: lists[key] for key in lists if key not in self.conflicts}
                for key in sorted(lists.keys() - self.layout.fields.keys()):
                    present = lists[key].per_record(len(records)) > 0
                    mismatch(None, present, f"has the further feature {key!r}.")
            return restore(self.layout.fields, lists, len(records))
        except Mismatch as bad:
            if self._listed and not self.schema:  # They are not what was written.
                raise BadRecords(bad.which, bad.problem) from None
            if self.guessed:
                bad.problem += (
                    " The schema was inferred from a sample; pass "
                    "schema=tfsynth.inspect(path).schema, which comes from all records."
                )
            raise

    def _lists(self, records: RawRecords) -> Mapping[str, Lists]:
        lists = records.lists()
        if not self.schema or records.codec is not PAYLOADS["raw"]:
            return lists
        if any(field.key in lists for field in self.layout.fields.values()):
            return lists
        # TensorFlow's parser also takes Examples that have further parts, and so does a schema.
        try:
            return PAYLOADS["example"].decode(*records.parts)
        except BadRecords as bad:
            raise Mismatch(
                bad.which, "is not an Example, so its only field is 'payload'."
            ) from None

    def described(self, records: int) -> FileSet:
        size = sum(shard.info.bytes if shard.info else shard.size() for shard in self.shards)
        format = self.shards[0].format if self._listed else self.format
        assert format
        split = (self.split.absolute_folder, self.split.name) if self.split else None
        files = file_set(self.paths, format, self.layout, records, size)
        return replace(files, conflicts=self.conflicts, _split=split)
