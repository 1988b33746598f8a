"""Refuses validation data whose score would mislead."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth.sources import info
from tfsynth.sources.source import source_of

_RECORDS_COMPARED = 64


def check_same_meaning(data: Any, validation: Any, name: str) -> None:
    """Refuse validation data in which a class number or a column stands for something else."""
    ours, theirs = info.info_of(data), info.info_of(validation)
    # Data that only lacks the last classes numbers the others alike.
    differing = {
        field: names
        for field, names in theirs.classes.items()
        if names != ours.classes.get(field, ())[: len(names)]
    }
    theirs = dataclasses.replace(theirs, classes=differing)
    info.check_same_meaning({"the training data": ours, name: theirs})

    encoders = [each.encoder for each in (ours, theirs) if each.encoder]
    if [each.missing for each in encoders] == ["mean"] * 2 and encoders[0].columns != encoders[
        1
    ].columns:
        raise ValueError(
            f"{name} fills empty cells with means of its own rows, which new data will not have. "
            "Pass the training Sample's encoder= to it."
        )

    trained, scored = _columns(data), _columns(validation)
    if trained and scored and trained != scored:
        pairs = enumerate(zip([*trained, None], [*scored, None]))
        at, (one, other) = next((at, pair) for at, pair in pairs if pair[0] != pair[1])
        raise ValueError(
            f"Column {at} is {one!r} in the training data, but {other!r} in {name}. Give both the "
            "same columns in the same order."
        )


def _columns(data: Any) -> list[str] | None:
    """The names of a frame's columns, if it has any."""
    names = getattr(data, "column_names" if hasattr(type(data), "column_names") else "columns", [])
    return list(names) if all(isinstance(name, str) for name in names) else None


def check_other_records(
    data: Any, validation: Any, name: str, epochs: int, steps: int | None
) -> None:
    """Refuse synthetic validation records that are trained on, in so many epochs of ``steps``."""
    ours, theirs = source_of(data), source_of(validation)
    if not (ours and theirs) or ours.is_stored or theirs.is_stored:
        return
    if (ours.seed, ours.split) != (theirs.seed, theirs.split):
        return
    if ours.shard and theirs.shard and ours.shard != theirs.shard:
        return
    moves = ours.fresh and ours.size is not None
    if not (theirs.epoch < ours.epoch + epochs if moves else theirs.epoch == ours.epoch):
        return
    first = max((source.skip for source in (ours, theirs) if source.size is None), default=0)
    trained = (
        ours.size or ours.skip + epochs * (steps or 0) * ours.batch_size * ours.batching.shards
    )
    stop = min(trained, theirs.batching.records, first + _RECORDS_COMPARED)
    index = np.arange(first, stop)
    records = (source.record_kernel.as_numpy(theirs.epoch, index) for source in (ours, theirs))
    if len(index) and _are_equal(*records):
        raise ValueError(
            f"{name} has the very records that the model is trained on, so its score would be too "
            'good. Give it another split, as in source.replace(split="validation").'
        )


def _are_equal(*records: Any) -> bool:
    ours, theirs = (tf.nest.flatten(each, expand_composites=True) for each in records)
    return len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs))
