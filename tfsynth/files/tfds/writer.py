"""Writes a folder that ``tfds.builder_from_directory`` loads."""

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from tfsynth import arguments, storage
from tfsynth.columns.field import FLAT_VALUES
from tfsynth.files.fileset import FileSet
from tfsynth.files.reader.file_reader import FileReader
from tfsynth.files.reader.validation import inspect
from tfsynth.files.tfds.features import features_json, label_files, supervised_keys
from tfsynth.files.tfds.folder import ALL, INFO, TEMPLATE, labels_file
from tfsynth.files.writer import sinks
from tfsynth.files.writer.plan import Plan
from tfsynth.formats import images
from tfsynth.formats.fields import Fields, StoredField
from tfsynth.formats.layout import Layout
from tfsynth.formats.payloads.base import label_names
from tfsynth.formats.tfrecord import TFRecord
from tfsynth.schema import Field, Schema, tfds
from tfsynth.schema.types import TEXT

_SHARD_NAME = "{stem}{suffix}-{index:05d}-of-{count:05d}"
_FIXED_BY_TFDS = ("compression", "index", "payload", "shard_name")


@dataclass(frozen=True)
class _TfdsRecord(TFRecord):
    """TFRecord, with each field stored as TFDS's parser expects it."""

    def plan(self, fields: Fields, structure: Any, preview: Callable[[], Any]) -> Fields:
        plain = {name: replace(f, optional=False, feature_list=False) for name, f in fields.items()}
        planned = super().plan(plain, structure, preview)
        for name, field in planned.items():
            if field.has_indices:
                raise ValueError(
                    f"Field {name!r} is sparse, which TFDS cannot store. Make it dense."
                )
            if field.shape.count(-1) < 2 or field.encoding in images.KINDS:
                continue
            if field.encoding == "raw":
                raise ValueError(
                    f"Field {name!r} varies in several axes, which TFDS cannot store as the raw "
                    f'bytes of {field.type}. Cast it, or for float64 pass floats="float32".'
                )
            planned[name] = replace(field, key=name + FLAT_VALUES)
        return planned


def write_tfds(
    splits: Mapping[str, Any], folder: str | os.PathLike[str], *, name: str, **sink_options: Any
) -> dict[str, FileSet]:
    """Write a dataset that `tfds.builder_from_directory(folder)` loads. TFDS need not be installed.

    Args:
        splits: The data of each split by its name, such as `{"train": ..., "test": ...}`. Data is
            anything that `write` takes, and all splits have the same fields.
        folder: The folder of this dataset alone, as a path or a URL.
        name: The dataset's name, in lower-case letters, digits and `_`.
        **sink_options: The options of `write`, such as `shards`, `names`, `encoding` and
            `overwrite`. They apply to each split.

    Returns:
        The files of each split.

    Raises:
        FileExistsError: If the folder holds a dataset, and `overwrite` is not True.
        ValueError: If the splits have different fields, or TFDS cannot store a field.

    Example:
        >>> import tfsynth
        >>> train = tfsynth.Gaussian(4, 3, size=100)
        >>> splits = {"train": train, "test": train.replace(split="test", size=20)}
        >>> tfsynth.write_tfds(splits, "blobs", name="blobs")["test"].paths
        ['blobs/blobs-test.tfrecord-00000-of-00001']
    """
    folder = storage.as_text(folder)
    _check_arguments(splits, name, sink_options)
    info_path = storage.join(folder, INFO)
    if storage.exists(info_path) and not any(map(sink_options.get, ("overwrite", "resume"))):
        raise FileExistsError(
            f"{folder} holds a dataset already. Pass overwrite=True to replace it."
        )
    # All splits are planned first, so that a refusal writes nothing.
    plans, writes = {}, {}
    for split, data in splits.items():
        path = storage.join(folder, f"{name}-{split}.tfrecord")
        options = sink_options | {"shard_name": _SHARD_NAME}
        plans[split], writes[split] = sinks.prepare(data, path, _TfdsRecord(), "example", options)
        if plans[split].blocks.payload:
            raise ValueError(
                f"The split {split!r} is plain bytes, but TFDS needs named fields. Pass a dict "
                "such as {'text': strings}, or for Examples, tfsynth.read(path)."
            )
    _shared_layout({split: plan.layout for split, plan in plans.items()})
    written = {}
    for split, write in writes.items():
        written[split] = write()
        if sink_options.get("overwrite"):  # The old list of files would now describe a mix.
            storage.remove(info_path)
    if sink_options.get("only") is not None:
        return written
    layout = _shared_layout({split: plan.final_layout() for split, plan in plans.items()})
    layout = _with_class_names(layout, splits.values())
    hints = _shared_hints([_hints(splits[split], plans[split], sink_options) for split in plans])
    info = {"name": name, "version": "1.0.0", "fileFormat": "tfrecord", **supervised_keys(layout)}
    info["splits"] = [_split_json(split, files) for split, files in written.items()]
    described = {tfds.FEATURES: features_json(layout, hints), INFO: info}
    texts = {file: json.dumps(content, indent=2) + "\n" for file, content in described.items()}
    for path in _class_name_files(folder):
        storage.remove(path)
    for file, text in (label_files(layout) | texts).items():
        storage.save(storage.join(folder, file), text.encode())
    return {split: inspect(folder, split=split) for split in written}


def _check_arguments(splits: Any, name: Any, options: dict[str, Any]) -> None:
    if not isinstance(splits, Mapping) or not splits:
        raise TypeError('splits must be a dict of data by split, such as {"train": data}.')
    for split in splits:
        if not isinstance(split, str) or not re.fullmatch(r"[\w-]+", split) or split == ALL:
            raise ValueError(
                f"A split's name is made of letters, digits, _ and -, and is not 'all'; "
                f"got {split!r}."
            )
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise ValueError(
            f"name must be lower-case letters, digits and _, such as 'my_data'; got {name!r}."
        )
    for option in options.keys() & _FIXED_BY_TFDS:
        raise ValueError(f"{option} does not apply to write_tfds, since TFDS decides it.")
    known = [option for option in sinks.options_of("tfrecord") if option not in _FIXED_BY_TFDS]
    arguments.known_keywords("write_tfds", options, known)


def _shared_layout(layouts: dict[str, Layout]) -> Layout:
    """One description of all splits, which may differ only in the length of a field."""
    (first, layout), *others = layouts.items()
    fields = dict(layout.fields)
    for split, other in others:
        for name in sorted(fields.keys() | other.fields.keys()):
            ours, theirs = fields.get(name), other.fields.get(name)
            if not (ours and theirs and (shared := _shared_field(ours, theirs))):
                texts = [f"{f.type}{list(f.shape)}" if f else "missing" for f in (ours, theirs)]
                raise ValueError(
                    f"Field {name!r} is {texts[0]} in the split {first!r}, but {texts[1]} in "
                    f"{split!r}. All splits need the same fields; schema= can fix their types."
                )
            fields[name] = shared
    return Layout(layout.structure, fields)


def _shared_field(ours: StoredField, theirs: StoredField) -> StoredField | None:
    same_type = ours.type == theirs.type or {ours.type, theirs.type} <= set(TEXT)
    stored = [(each.key, each.encoding, len(each.shape)) for each in (ours, theirs)]
    if not same_type or stored[0] != stored[1]:
        return None
    shape = tuple(a if a == b else -1 for a, b in zip(ours.shape, theirs.shape))
    free, shared = 2 if ours.encoding in images.KINDS else 1, replace(ours, shape=shape)
    alike = ours.shape[free:] == theirs.shape[free:] and shared.extra_keys == ours.extra_keys
    return shared if alike else None


def _with_class_names(layout: Layout, splits: Iterable[Any]) -> Layout:
    """The layout with the names that all splits give to the classes of their one label."""
    given = [getattr(data, "class_names", None) for data in splits]
    labels = label_names(layout.structure)[:1]
    if not (labels and isinstance(given[0], list | tuple) and given.count(given[0]) == len(given)):
        return layout
    named = replace(layout.fields[labels[0]], class_names=tuple(map(str, given[0])))
    return Layout(layout.structure, layout.fields | {labels[0]: named})


def _hints(data: Any, plan: Plan, options: dict[str, Any]) -> dict[str, Field]:
    """What a schema or a source says of the fields, under their stored names."""
    schema = (
        getattr(data, "schema", None)
        if options.get("schema") is None
        else Schema(options["schema"])
    )
    known = dict(schema) if isinstance(schema, Schema) else {}
    if isinstance(classes := getattr(plan.blocks.source, "classes", None), int):
        known.setdefault("y", Field("int64", high=classes))
    return known | {new: known[old] for old, new in plan.encoder.renames.items() if old in known}


def _shared_hints(hints: list[dict[str, Field]]) -> dict[str, Field]:
    """Those that hold for every split."""
    return {
        name: field
        for name, field in hints[0].items()
        if all(other.get(name) == field for other in hints)
    }


def _class_name_files(folder: str) -> list[str]:
    """Those of the dataset that is being replaced, whose classes may be others."""
    with contextlib.suppress(ValueError):
        labels = [each for each in tfds.load(folder) if each.classes]
        return [storage.join(folder, labels_file(each.path)) for each in labels]
    return []


def _split_json(split: str, files: FileSet) -> dict[str, Any]:
    reader = FileReader(files.paths)
    counts = [
        sum(len(run) for _, run, _ in reader.runs([shard]))
        if shard.records is None
        else shard.records
        for shard in reader.shards
    ]
    content = {"name": split, "numBytes": str(files.bytes), "filepathTemplate": TEMPLATE}
    return content | {"shardLengths": list(map(str, counts))}
