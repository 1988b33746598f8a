"""The names that belong to one set of files."""

import contextlib
import itertools
import os
import re
import string
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from tfsynth import storage
from tfsynth.errors import CorruptRecordError
from tfsynth.formats import registry
from tfsynth.formats.base import Format, numbered, stem_and_suffix

BESIDE_DATA = (".idx", ".index", ".db", ".json", ".crc")
DATASET_INFO = "dataset_info.json"  # lists the files of a TFDS dataset
_TEMPLATE_FIELDS = ("name", "stem", "suffix", "index", "count")
SPLIT_WORDS = {
    "train": "train|training|trainval",
    "test": "test|testing",
    "validation": "val|valid|validate|validation",
    "dev": "dev|devel|development",
    "eval": "eval|evaluate|evaluation",
}


@dataclass(frozen=True)
class Target:
    """The path that a sink is given, which is the name of its set."""

    folder: str
    name: str
    given_folder: str | None = None  # as the user wrote it, for messages and results
    template: str | None = None  # the sink's `shard_name`

    @classmethod
    def of(cls, path: str) -> "Target":
        """The target stays where it is now, even if the working directory changes."""
        given, name = storage.split(path)
        relative = storage.is_local(path) and not os.path.isabs(path)
        return cls(os.path.join(os.getcwd(), given) if relative else given, name, given)

    def __str__(self) -> str:
        return self.shown(self.beside(self.name))

    def shown(self, path: str) -> str:
        """A path in the folder as the user would write it, if that still leads there."""
        given = self.given_folder
        if given is None or given == self.folder or os.path.join(os.getcwd(), given) != self.folder:
            return path
        return os.path.join(given, path.removeprefix(self.beside("")))

    def beside(self, name: str) -> str:
        return storage.join(self.folder, name)

    @property
    def manifest_name(self) -> str:
        return f"_{self.name}.json"

    @property
    def marker_name(self) -> str:
        return f"_{self.name}.pending"

    @property
    def manifest_path(self) -> str:
        return self.beside(self.manifest_name)

    @property
    def marker_path(self) -> str:
        return self.beside(self.marker_name)

    @property
    def staging(self) -> str:
        """The folder of locks, receipts and files that do not have their final names yet."""
        return self.beside(f"_{self.name}.parts")

    def staged(self, name: str) -> str:
        return storage.join(self.staging, name)

    def shard_names(self, format: Format, count: int) -> list[str]:
        """The names for a new set. Refuses a template that cannot give them."""
        usual = format.shard_names(self.name, count)  # which also refuses too many
        if self.template is None:
            return usual
        names = [self._filled(index, count) for index in range(count)]
        if len(set(names)) < count:
            raise ValueError(
                f"shard_name={self.template!r} gives several shards one name. Put {{index}} in it."
            )
        for name in names if names != usual else []:
            if not name or re.search(r"[/\\\0]", name):
                raise ValueError(
                    f"shard_name must give a file's name with no folder, not {name!r}."
                )
            if name[0] in "._" or name.endswith(BESIDE_DATA):
                raise ValueError(
                    f"shard_name gives {name!r}, which readers would skip. A name must not start "
                    f"with . or _, or end with {', '.join(BESIDE_DATA)}."
                )
        return names

    def _filled(self, index: Any, count: Any) -> str:
        assert self.template is not None
        stem, suffix = stem_and_suffix(self.name)
        return self.template.format(
            name=self.name, stem=stem, suffix=suffix, index=index, count=count
        )

    def has_shards(self, names: list[str]) -> bool:
        """Whether a sink would give this target's shards exactly these names."""
        count = len(names)
        if self.template is not None and names == [self._filled(n, count) for n in range(count)]:
            return True
        for kind in registry.FORMATS.values():
            with contextlib.suppress(ValueError):
                if names == kind().shard_names(self.name, count):
                    return True
        return False

    def shards_among(self, names: Collection[str]) -> list[str]:
        """The names that look like shards of this target, whatever their count and format."""
        found = set(self._template_shards(names))
        for name in names:
            parts = numbered(name)
            if name == self.name or (parts and parts[0] + parts[3] == self.name):
                found.add(name)
            elif name not in found and self.name in target_names(name):
                # Only its header tells the shard `a1` of `a` from a target of that name.
                siblings = header_siblings(self.beside(name))
                if name in siblings and self.has_shards(siblings):
                    found.update(siblings)
        return [name for name in names if name in found]

    def _template_shards(self, names: Collection[str]) -> list[str]:
        if self.template is None:
            return []
        if "count" in _fields_of(self.template):
            pattern = re.escape(self._filled(_AnyNumber(), _AnyNumber())).replace("\0", r"\d+")
            return [name for name in names if re.fullmatch(pattern, name)]
        # Only a run from 0 counts: a-2019.rec is no shard because a-0.rec is one.
        run = (self._filled(index, 0) for index in range(len(names)))
        return list(itertools.takewhile(set(names).__contains__, run))

    def numbered_sets(self, names: Collection[str]) -> list[list[str]]:
        """The whole sets that these names imply, such as a_0.rec and a_1.rec for a.rec."""
        stem, suffix = map(re.escape, stem_and_suffix(self.name))
        numbers = r"[-_.](?:(?:part|shard)[-_.]?)?(\d{1,6})(?:[-_.]?of[-_.]?(\d{1,6}))?"
        patterns = [re.compile(stem + numbers + suffix), re.compile(stem + suffix + numbers)]
        found: dict[tuple[str, str, int], dict[int, str]] = {}
        for name in names:
            if match := patterns[0].fullmatch(name) or patterns[1].fullmatch(name):
                key = name[: match.start(1)], name[match.end(1) :], int(match[2] or 0)
                found.setdefault(key, {})[int(match[1])] = match[1]
        sets = []
        for (start, end, count), digits in found.items():
            if count or 0 in digits:
                width, first = len(digits[min(digits)]), int(count in digits and 0 not in digits)
                indexes = range(first, max(first + count, max(digits) + 1))
                sets.append([f"{start}{index:0{width}}{end}" for index in indexes])
        return sets


class _AnyNumber:
    def __format__(self, spec: str) -> str:
        return "\0"


def checked_template(template: Any) -> str:
    """A sink's ``shard_name``, if it can be filled in."""
    if not isinstance(template, str):
        raise TypeError(f"shard_name must be a str, got {template!r}.")
    try:
        if unknown := sorted(_fields_of(template).difference(_TEMPLATE_FIELDS)):
            raise ValueError(f"it has the field {{{unknown[0]}}}")
        Target("", "a", template=template)._filled(0, 1)
    except (ValueError, LookupError) as error:
        raise ValueError(
            f"shard_name={template!r} is not a valid template: {error}. The fields are {{name}}, "
            "{stem}, {suffix}, {index} and {count}, as in '{stem}-{index:03d}{suffix}'."
        ) from None
    return template


def _fields_of(template: str) -> set[str]:
    return {field for _, field, _, _ in string.Formatter().parse(template) if field is not None}


def plain_name(name: Any) -> str:
    """A name from a file that anyone may have written, which must not lead out of its folder."""
    if not isinstance(name, str) or name in ("", ".", "..") or "/" in name or os.sep in name:
        raise ValueError(f"{name!r} is not the name of a file in the same folder")
    return name


def target_names(shard: str) -> list[str]:
    """The names of the targets that would give a shard this name without a template."""
    parts = numbered(shard)
    digits = min(len(shard) - len(shard.rstrip("0123456789")), 3, len(shard) - 1)
    shorter = [parts[0] + parts[3]] if parts else [shard[:-n] for n in range(1, digits + 1)]
    return [*shorter, shard]


def header_siblings(path: str) -> list[str]:
    """The names of all shards in this file's set, if its header lists them."""
    unreadable = CorruptRecordError, IsADirectoryError, FileNotFoundError, PermissionError
    with contextlib.suppress(*unreadable), storage.open_read(path) as file:
        kind, compression = registry.by_content(file.read(16))
        if kind and not compression:
            return list(kind().opened(file, path).sibling_names)
    return []


def splits_named(names: list[str]) -> list[frozenset[str]]:
    """The splits that each name speaks of."""

    def found(pattern: str) -> list[frozenset[str]]:
        searches = {
            split: re.compile(pattern.format(words)) for split, words in SPLIT_WORDS.items()
        }
        spaced = (re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower() for name in names)
        return [frozenset(s for s in searches if searches[s].search(name)) for name in spaced]

    # "latest" is no split, but "mnisttest" beside "mnisttrain" is one.
    in_words = found("(?<![a-z])(?:{0})|(?:{0})(?![a-z])")
    return in_words if len(set(filter(None, in_words))) > 1 else found("(?<![a-z])(?:{})(?![a-z])")
