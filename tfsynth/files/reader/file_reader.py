"""A set of files that is open for reading: its shards, its layout and passes over its records."""

import contextlib
import copy
import functools
import os
import reprlib
import sys
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Self, TypeVar

from tfsynth import arguments, storage
from tfsynth.columns.block import Block
from tfsynth.files.fileset import FileSet, describe_conflicts, file_set
from tfsynth.files.reader import scan
from tfsynth.files.reader.discovery import Finder, MissingShardError
from tfsynth.files.reader.infer import Survey
from tfsynth.files.reader.scan import Shard
from tfsynth.files.tfds.folder import Split
from tfsynth.formats.base import Format, RawRecords
from tfsynth.formats.errors import BadRecords, Damage, Mismatch, mismatch
from tfsynth.formats.fields import Lists, StoredField
from tfsynth.formats.layout import RAW_LAYOUT, Layout, sparse_fields, stored_field
from tfsynth.formats.recordio import DIALECTS
from tfsynth.formats.restoring import restore
from tfsynth.schema import Schema
from tfsynth.schema.types import TEXT
from tfsynth.storage.pipes import is_stream, local_file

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
        self._by_schema = False  # whether the layout is the user's
        self._layout: Layout | None = None
        self.records: int | None = None
        self.guessed = False  # whether the layout rests on only some of the records
        self._differences: dict[str, str] = {}  # between the sets in a list, by field
        self._listed = False  # whether manifests say what the payloads hold
        self._payload: str | None = None
        self._home = os.getcwd()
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
            Shard(path, *((each[0].format, each[1]) if each else ()))
            for path, each in zip(self.paths, found)
        ]
        if all(found):
            manifests = list({id(each[0]): each[0] for each in found if each}.values())
            self.records = sum(each[1].records for each in found if each)
            self._adopt([manifest.layout for manifest in manifests])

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

    def _open_tfds(self, split: Split) -> None:
        """Its own metadata describes the records. A manifest of ours adds only its checksums."""
        parts, finder, self.shards = split.parts(), Finder(), []
        for part in parts:
            path, count = part.path, part.count
            if part.stop - part.start < count:
                raise ValueError("A part of a split can only be read in whole shards.")
            folder, name = storage.split(path)
            listed = finder.shard_info(path)
            if not finder.folder(folder).has(name):
                raise MissingShardError(f"is missing from the split {split.name!r}.", path)
            self.shards.append(
                Shard(path, split.format, listed[1] if listed else None, count=count)
            )
        self.paths, self.records = [p.path for p in parts], sum(p.count for p in parts)
        self._layout, self._listed = split.layout(), True

    def _adopt(self, layouts: list[Layout | None]) -> None:
        if all(layouts):
            self._layout, self._differences = _merged(list(filter(None, layouts)))
            self._listed = True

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
        file = sys.stdin.buffer if name == "-" else open(path, "rb") if named else path  # noqa: SIM115
        if named and name != "-":
            weakref.finalize(self, file.close)
        if once:
            return Shard(name, pipe=file)
        cleanup = contextlib.ExitStack()
        weakref.finalize(self, cleanup.close)
        return Shard(cleanup.enter_context(local_file(file)))

    def placed(self, shard: Shard) -> Shard:
        """The same file, even if the working directory has changed since it was opened."""
        if shard.pipe or not storage.is_local(shard.path) or os.getcwd() == self._home:
            return shard
        return replace(shard, path=os.path.join(self._home, shard.path))

    @functools.cached_property
    def format(self) -> Format:
        """That of the first file that is not empty, with its kind of payload."""
        with contextlib.closing(self.runs(quiet=True)) as found:
            for format, _, _ in found:
                return format
        with scan.opened(self.placed(self.shards[0]), self.dialect) as (format, _):
            return format if self.has_layout else format.with_payload("raw")

    @property
    def payload(self) -> str | None:
        """The kind of payload in the records, or None if those of some file are no byte strings."""
        for shard in map(self.placed, self.shards):
            if not scan.format_of(shard, self.dialect).payloads:
                return None
        return getattr(self.format, "payload", None)

    def decoding(self, format: Format) -> Format:
        """A file's format, with the kind of payload that the set holds."""
        if self._listed:
            return format
        return format.with_payload(self._payload or getattr(self.format, "payload", ""))

    def check_sizes(self) -> None:
        """Fail now, and not in the middle of training, if a file's length is not the listed one."""
        local = storage.is_local(self.paths[0])
        for shard in [] if self.skip else self.shards[: None if local else _REMOTE_SIZE_CHECKS]:
            if shard.info and storage.size(shard.path) != shard.info.bytes:
                for _ in scan.scan(shard, self.dialect, self.damage(shard.path), thorough=True):
                    pass

    def runs(
        self, chosen: Iterable[Shard] | None = None, quiet: bool = False, thorough: bool = False
    ) -> Generator[tuple[Format, RawRecords, Damage], None, None]:
        """The intact records of some or all shards, each run with the format that decodes it."""
        for shard in map(self.placed, self.shards if chosen is None else chosen):
            damage = self.damage(shard.path)
            try:
                for format, records in scan.scan(shard, self.dialect, damage, thorough):
                    if format.payloads and not self._listed:
                        listed = shard.format is not None
                        self._payload = self._payload or format.guess_payload(records, listed)
                        format = format.with_payload(self._payload)
                    yield format, records, damage
            finally:
                if not quiet:
                    damage.warn()

    def decoded(
        self,
        runs: Iterable[tuple[Format, RawRecords, Damage]],
        decode: Callable[[Format, RawRecords], T],
    ) -> Iterator[tuple[RawRecords, T]]:
        for format, records, damage in runs:
            yield from scan.decoded(records, functools.partial(decode, format), damage)

    def blocks(self) -> Iterator[Block]:
        """All the records, decoded."""
        return (block for _, block in self.decoded(self.runs(), self.block))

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
        self._refuse_differences(self._differences)
        if self.has_layout:
            return self
        survey, complete = Survey(), True
        spread = self.shards[:: -(-len(self.shards) // _SURVEY_SHARDS)]
        small = len(self.shards) <= _FEW_SHARDS and all(
            storage.is_local(shard.path) and not shard.pipe for shard in self.shards
        )
        if small and not whole and records is None:
            whole = (
                sum(storage.size(self.placed(shard).path) for shard in self.shards) <= _SURVEY_BYTES
            )
        for group in [self.shards] if whole or records else [[shard] for shard in spread]:
            budget = _SURVEY_BYTES // len(spread)
            for run, lists in self.decoded(self.runs(group, True, thorough), survey.decode):
                survey.add(lists, len(run))
                budget -= sum(int(part.lengths.sum()) + 16 * len(part) for part in run.parts)
                if not whole and (survey.records >= records if records else budget <= 0):
                    complete = False
                    break
        other = self.with_layout(survey.layout())
        other.conflicts = survey.conflicts
        if other.layout is RAW_LAYOUT and (survey.opaque or survey.conflicts):
            other._payload = "raw"
            vars(other).pop("format", None)
        if other.conflicts and not omit_conflicts:
            raise ValueError(
                f"{self.paths[0]}: {describe_conflicts(other.conflicts)} Pass a schema of the "
                "other fields, such as the one that tfsynth.inspect gives."
            )
        if complete and (whole or records or len(spread) == len(self.shards)):
            other.records = survey.records
        else:
            other.guessed = True
        return other

    def with_schema(self, schema: Any) -> Self:
        """A reader of these fields, with these types and shapes, whatever else the files hold."""
        wanted = Schema(schema)
        self._refuse_differences(wanted)
        stored = self._layout.fields if self._layout else {}
        fields, sparse = {}, sparse_fields(schema)
        sparse_keys = {key for field in sparse.values() for key in (field.key, *field.extra_keys)}
        for name, field in wanted.items():
            if name in sparse or name in sparse_keys:
                continue
            fields[name] = stored_field(name, field)
            if (known := stored.get(name)) and known.dense_shape and known.type == field.type:
                fields[name] = known
            elif known:
                same = known.type == field.type or {known.type, field.type} <= {"string", "bytes"}
                # Bytes may hold raw numbers, or a serialized tensor.
                if not same and known.type not in TEXT:
                    raise ValueError(
                        f"{self.paths[0]} holds {name!r} as {known.type}, but the schema says "
                        f"{field.type}."
                    )
                reshaped = known.type in TEXT and not known.shape and field.shape
                encoding = known.encoding if same and not reshaped else fields[name].encoding
                fields[name] = replace(
                    fields[name],
                    key=known.key,
                    encoding=encoding,
                    optional=known.optional,
                    filled=known.filled,
                    class_names=known.class_names,
                )
                if known.extra_keys and field.steps:  # Nested lists need not be a feature list.
                    fields[name] = replace(fields[name], feature_list=False)
            elif stored:
                raise ValueError(
                    f"{self.paths[0]} has no field {name!r}.{arguments.suggestion(name, stored)}"
                )
        written = {field.key: field for field in stored.values()}
        for name, asked in sparse.items():
            fields[name] = known = stored.get(name) or written.get(asked.key) or asked
            if (known.type, known.dense_shape) != (asked.type, asked.dense_shape):
                fields[name] = asked
        other = self.with_layout(Layout.flat(fields))
        other._by_schema = True
        return other

    def block(self, format: Format, records: RawRecords) -> Block:
        """Decode records by the layout."""
        try:
            lists = self._lists(format, records)
            if not (self._listed or self._by_schema):
                # Every key is decoded, so that the damage is found that the survey found.
                lists = {key: lists[key] for key in lists if key not in self.conflicts}
                for key in sorted(lists.keys() - self.layout.fields.keys()):
                    present = lists[key].per_record(len(records)) > 0
                    mismatch(None, present, f"has the further feature {key!r}.")
            return restore(self.layout.fields, lists, len(records))
        except Mismatch as bad:
            if self._listed and not self._by_schema:  # They are not what was written.
                raise BadRecords(bad.which, bad.problem) from None
            if self.guessed:
                bad.problem += (
                    " The schema was inferred from a sample; pass "
                    "schema=tfsynth.inspect(path).schema, which comes from all records."
                )
            raise

    def _lists(self, format: Format, records: RawRecords) -> Mapping[str, Lists]:
        lists = format.decode(records)
        if not self._by_schema or getattr(format, "payload", None) != "raw":
            return lists
        if any(field.key in lists for field in self.layout.fields.values()):
            return lists
        # TensorFlow's parser also takes Examples that have further parts, and so does a schema.
        try:
            return format.with_payload("example").decode(records)
        except BadRecords as bad:
            raise Mismatch(
                bad.which, "is not an Example, so its only field is 'payload'."
            ) from None

    def described(self, records: int) -> FileSet:
        size = sum(
            s.info.bytes if s.info else storage.size(self.placed(s).path) for s in self.shards
        )
        format = self.shards[0].format if self._listed else self.format
        assert format
        split = (self.split.absolute_folder, self.split.name) if self.split else None
        files = file_set(self.paths, format, self.layout, records, size)
        return replace(files, conflicts=self.conflicts, _split=split)


def _merged(layouts: list[Layout]) -> tuple[Layout, dict[str, str]]:
    """The fields that several sets share, and how they differ in the others."""
    fields = dict(layouts[0].fields)
    differences: dict[str, str] = {}
    for other in layouts[1:]:
        for name in sorted((fields.keys() | other.fields.keys()) - differences.keys()):
            try:
                fields[name] = _shared_field(fields.get(name), other.fields.get(name))
            except ValueError as difference:
                differences[name] = f"the field {name!r} {difference}"
                fields.pop(name, None)
    if not differences and any(each.structure != layouts[0].structure for each in layouts):
        differences[""] = "their fields are arranged in different tuples or dicts"
    return Layout(layouts[0].structure, fields), differences


def _shared_field(one: StoredField | None, other: StoredField | None) -> StoredField:
    """Sets may differ in the length of a field, and in whether some records lack it."""
    if not (one and other):
        raise ValueError("is not in all of them")
    ours, theirs, optional = one, other, one.optional or other.optional
    is_list = optional or (one.shape and other.shape)
    if one.shape[:1] != other.shape[:1] and is_list and not one.extra_keys:
        ours, theirs = (replace(each, shape=(-1, *each.shape[1:])) for each in (one, other))
    ours, theirs = (replace(each, optional=optional) for each in (ours, theirs))
    for key, value in vars(ours).items():
        if value != getattr(theirs, key):
            first, second = (reprlib.repr(getattr(each, key)) for each in (one, other))
            raise ValueError(f"has the {key} {first} in one, and {second} in another")
    return ours
