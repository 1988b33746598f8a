"""Writes a folder that ``tfds.builder_from_directory`` loads."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from tfsynth import arguments, storage
from tfsynth.files.fileset import FileSet
from tfsynth.files.manifest import Manifest
from tfsynth.files.reader.validation import inspect
from tfsynth.files.tfds import storing
from tfsynth.files.tfds.features import features_json, label_files, supervised_keys
from tfsynth.files.tfds.folder import ALL, FILE_FORMATS, INFO, TEMPLATE, split_names
from tfsynth.files.writer import sinks
from tfsynth.files.writer.plan import Plan
from tfsynth.files.writer.tfds_commit import SHARD_NAME, DatasetTransaction, finish_move
from tfsynth.files.writer.writer import Settings
from tfsynth.schema import Field, Schema, tfds
from tfsynth.sources.info import info_of

_FIXED_BY_TFDS = ("compression", "index", "payload", "shard_name")


def write_tfds(
    splits: Mapping[str, Any],
    folder: str | os.PathLike[str],
    *,
    name: str,
    format: str = "tfrecord",
    **sink_options: Any,
) -> dict[str, FileSet]:
    """Write a dataset that `tfds.builder_from_directory(folder)` loads. TFDS need not be installed.

    An old dataset is replaced only when all new splits are finished, so it may be the input. If
    a writer is killed while it moves them in, `resume=True` with no splits finishes that.

    Args:
        splits: The data of each split by its name, such as `{"train": ..., "test": ...}`. Data is
            anything that `write` takes, and all splits have the same fields.
        folder: The folder of this dataset alone, as a path or a URL.
        name: The dataset's name, in lower-case letters, digits and `_`.
        format: "tfrecord", or "arrayrecord" for `tfds.data_source` and Grain.
        **sink_options: The options of `write`, such as `shards`, `names`, `encoding` and
            `overwrite`. They apply to each split.

    Returns:
        The files of each split.

    Raises:
        FileExistsError: If the folder holds a dataset, and `overwrite` is not True.
        ValueError: If the splits have different fields, class names or units, or TFDS cannot
            store a field.

    Example:
        >>> import tfsynth
        >>> train = tfsynth.Gaussian(4, 3, size=100)
        >>> splits = {"train": train, "test": train.replace(split="test", size=20)}
        >>> tfsynth.write_tfds(splits, "blobs", name="blobs")["test"].paths
        ['blobs/blobs-test.tfrecord-00000-of-00001']
    """
    folder = storage.as_text(folder)
    _check_arguments(splits, name, sink_options)
    kind = storing.FORMATS[arguments.one_of(storing.FORMATS, format=format)]()
    given = {f.name: sink_options[f.name] for f in fields(Settings) if f.name in sink_options}
    settings, suffix = Settings(**given).checked(), FILE_FORMATS[format]
    finish_move(folder)
    if not splits:
        return {split: inspect(folder, split=split) for split in split_names(folder)}
    sets = {split: f"{name}-{split}.{suffix}" for split in splits}
    transaction = DatasetTransaction(folder, list(sets.values()), kind, settings)
    targets = {split: transaction.target(each) for split, each in sets.items()}

    # All splits are planned first, so that a refusal writes nothing.
    plans, writes = {}, {}
    for split, data in splits.items():
        options = sink_options | {"shard_name": SHARD_NAME, "manifest": True, "only": settings.only}
        path = targets[split].beside(sets[split])
        plans[split], writes[split] = sinks.prepare(data, path, kind, "example", options)
        if plans[split].blocks.payload:
            raise ValueError(
                f"The split {split!r} is plain bytes, but TFDS needs named fields. Pass a dict "
                "such as {'text': strings}, or for Examples, tfsynth.read(path)."
            )
    storing.shared_layout({split: plan.final_layout() for split, plan in plans.items()})

    with transaction.running(all(plan.blocks.source is not None for plan in plans.values())):
        written = {split: write() for split, write in writes.items()}
        if settings.only is not None:
            return written
        manifests = {split: m for split, each in targets.items() if (m := Manifest.load(each))}
        layout = storing.shared_layout({split: p.final_layout() for split, p in plans.items()})
        hints = _shared_hints([_hints(splits[each], plans[each], sink_options) for each in plans])
        info = {"name": name, "version": "1.0.0", "fileFormat": suffix, **supervised_keys(layout)}
        info["splits"] = [_split_json(split, manifests[split]) for split in splits]
        described = {tfds.FEATURES: features_json(layout, hints), INFO: info}
        texts = {file: json.dumps(content, indent=2) + "\n" for file, content in described.items()}
        files = [file for manifest in manifests.values() for file in manifest.files]
        files += [each.manifest_name for each in targets.values() if settings.manifest]
        transaction.commit(files, label_files(layout) | texts)
    folder = storage.split(str(transaction.dataset))[0] or "."
    return {split: inspect(folder, split=split) for split in splits}


def _check_arguments(splits: Any, name: Any, options: dict[str, Any]) -> None:
    if not isinstance(splits, Mapping) or not (splits or options.get("resume")):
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


def _hints(data: Any, plan: Plan, options: dict[str, Any]) -> dict[str, Field]:
    """What a schema or a source says of the fields, under their stored names."""
    schema = info_of(data).schema if options.get("schema") is None else Schema(options["schema"])
    known = dict(schema or {})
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


def _split_json(split: str, manifest: Manifest) -> dict[str, Any]:
    return {
        "name": split,
        "numBytes": str(sum(shard.bytes for shard in manifest.shards)),
        "filepathTemplate": TEMPLATE,
        "shardLengths": [str(shard.records) for shard in manifest.shards],
    }
