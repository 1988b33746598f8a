"""The splits of a TFDS dataset: their files, their counts, and how their fields are stored."""

import contextlib
import functools
import json
import os
from dataclasses import dataclass
from typing import Any

from tfsynth import storage
from tfsynth.arguments import suggestion
from tfsynth.columns.field import FLAT_VALUES, WITH_SHAPE, StoredField
from tfsynth.errors import CorruptRecordError
from tfsynth.files.filenames import DATASET_INFO as INFO
from tfsynth.files.filenames import plain_name
from tfsynth.files.fileset import FileSet
from tfsynth.files.folder import Folder
from tfsynth.files.tfds.slices import Part, sliced
from tfsynth.formats import images, registry
from tfsynth.formats.base import Format, numbered
from tfsynth.formats.layout import Layout
from tfsynth.schema import tfds
from tfsynth.schema.types import FLOATS, TEXT

FILE_FORMATS = {"tfrecord": "tfrecord", "arrayrecord": "array_record"}  # TFDS's names for ours
ALL = "all"
TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


@dataclass(frozen=True)
class Split:
    """Names records of a dataset: a split or a slice, several joined by ``+``, or ``"all"``."""

    folder: str
    name: str
    absolute_folder: str

    @classmethod
    def at(cls, path: Any, name: str | None, default: str | None) -> "Split | None":
        """The split that a reader was asked for, or None if the path is no TFDS dataset."""
        if not isinstance(name, str | None):
            raise TypeError(f"split must be a name such as 'train', got {name!r}.")
        if isinstance(path, FileSet) and path._split:
            folder, default = path._split
        elif _could_be_folder(path) and (found := tfds.dataset_folder(path)):
            folder = found
        else:
            if name is not None:
                shown = storage.as_text(path) if isinstance(path, str | os.PathLike) else "this"
                raise ValueError(
                    f"split picks a part of a TFDS dataset, but {shown} is not a folder with "
                    f"TFDS's {tfds.FEATURES}. Leave split out, and name the files that you want."
                )
            return None
        if (name := default if name is None else name) is None:
            name, *others = names = split_names(folder)
            if others:
                raise ValueError(
                    f"The TFDS dataset {folder} has the splits {', '.join(map(repr, names))}. "
                    f'Choose one, as in split="{name}".'
                )
        return cls(folder, name, storage.absolute(folder))

    @functools.cached_property
    def _contents(self) -> "Contents":
        return Contents.of(self.folder)

    @property
    def format(self) -> Format:
        """That of its files."""
        return registry.FORMATS[self._contents.format]()

    def parts(self) -> list[Part]:
        """Its records, in order. A file may come several times, as in ``train+train``."""
        known = self._contents.splits
        parts: list[Part] = []
        for term in self.name.replace(" ", "").split("+"):
            given, bracket, rest = term.partition("[")
            for name in known if term == ALL else [given]:
                if name not in known:
                    advice = suggestion(name, known)
                    raise ValueError(
                        f"The TFDS dataset {self.folder} has no split {name!r}.{advice}"
                    )
                files = {storage.join(self.folder, file): n for file, n in known[name].items()}
                parts += sliced(files, bracket + rest)
        if not parts:
            raise ValueError(f"The split {self.name!r} of {self.folder} has no records.")
        return parts

    def layout(self) -> Layout:
        features = tfds.load(self.folder)
        fields = {
            feature.name: _stored(feature, self._class_names(feature)) for feature in features
        }
        return Layout(tfds.structure_of(features), fields)

    def _class_names(self, feature: tfds.Feature) -> tuple[str, ...] | None:
        path = storage.join(self.folder, labels_file(feature.path))
        text = storage.read_bytes(path) if feature.classes else None
        names = filter(None, map(str.strip, (text or b"").decode(errors="replace").split("\n")))
        return tuple(names) or None


def labels_file(path: tuple[str, ...]) -> str:
    """The name of the file that lists a ClassLabel's names."""
    return "-".join(key.replace("/", ".") for key in path) + ".labels.txt"


def _could_be_folder(path: Any) -> bool:
    """Judged by its name, which spares remote storage a request."""
    if not isinstance(path, str | os.PathLike):
        return False
    name = storage.split(text := storage.as_text(path))[1]
    is_file = storage.is_pattern(text) or registry.by_name(name) or numbered(name)
    return storage.is_local(text) or not is_file


def shard_files(folder: Folder) -> set[str]:
    """The files in this folder that its dataset lists, if it has one that can be read."""
    with contextlib.suppress(ValueError, FileNotFoundError):
        listed = Contents.of(folder.path).splits.values()
        return {file for files in listed for file in files}.intersection(folder.names)
    return set()


def description_files(folder: Folder) -> set[str]:
    """The files in this folder that describe its dataset."""
    labels = []
    with contextlib.suppress(ValueError):
        labels = [labels_file(each.path) for each in tfds.load(folder.path) if each.classes]
    return {INFO, tfds.FEATURES, *labels}.intersection(folder.names)


def split_names(folder: str) -> list[str]:
    """The splits of the dataset in a folder."""
    return list(Contents.of(folder).splits)


@dataclass(frozen=True)
class Contents:
    """What ``dataset_info.json`` lists."""

    format: str
    splits: dict[str, dict[str, int]]  # for each split, the number of records in each file

    @classmethod
    def of(cls, folder: str) -> "Contents":
        path = storage.join(folder, INFO)
        if (text := storage.read_bytes(path)) is None:
            Folder.for_reading(folder).refuse_mixed(INFO)
            raise FileNotFoundError(
                f"{folder} has {tfds.FEATURES} but no {INFO}, which lists a TFDS dataset's files. "
                "Finish writing the dataset, or name its files with a glob."
            )
        try:
            info = json.loads(text)
            given = [info.get("fileFormat", "tfrecord"), *info.get("alternativeFileFormats", ())]
            format = next((ours for ours, theirs in FILE_FORMATS.items() if theirs in given), None)
            splits = {
                split["name"]: _files(info["name"], split, FILE_FORMATS.get(format or "", ""))
                for split in info.get("splits", ())
            }
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            problem = f"is damaged ({type(error).__name__}: {error})."
            raise CorruptRecordError(problem, path) from None
        if not format:
            raise ValueError(
                f"The TFDS dataset {folder} is stored as {given[0]}, which tfsynth does not read. "
                f"Prepare it with file_format={' or '.join(map(repr, FILE_FORMATS.values()))}."
            )
        if not splits:
            raise ValueError(f"{path} lists no splits, so the dataset was never prepared.")
        return cls(format, splits)


def _files(dataset: str, split: dict[str, Any], suffix: str) -> dict[str, int]:
    counts, files = [int(count) for count in split.get("shardLengths", ())], {}
    width = max(5, len(str(len(counts))))
    for number, count in enumerate(counts):
        index, total = f"{number:0{width}}", f"{len(counts):0{width}}"
        parts = {"DATASET": dataset, "SPLIT": split["name"], "FILEFORMAT": suffix}
        parts |= {"SHARD_INDEX": index, "NUM_SHARDS": total, "SHARD_X_OF_Y": f"{index}-of-{total}"}
        name = split.get("filepathTemplate") or TEMPLATE
        for key, value in parts.items():
            name = name.replace(f"{{{key}}}", value)
        files["/".join(map(plain_name, name.split("/")))] = count
    return files


def _stored(feature: tfds.Feature, class_names: tuple[str, ...] | None) -> StoredField:
    key, encoding = feature.name, feature.encoding.replace("bytes", "raw")
    if not encoding:
        number = "float32" if feature.type in FLOATS else "int64"
        encoding = "bytes" if feature.type in TEXT else number
    elif encoding not in images.KINDS and feature.shape.count(-1) > 1:
        key, encoding = f"{key}/value", encoding + WITH_SHAPE
    if len(feature.sequences) > 1:
        key += FLAT_VALUES
    # A Sequence holds an encoded tensor for each element, so parsers must expect any number.
    optional = bool(feature.sequences) and encoding in ("raw", "zlib")
    return StoredField(
        feature.type,
        feature.full_shape,
        encoding,
        key,
        optional,
        default=feature.default,
        class_names=class_names,
    )
