"""Tells whether two writes give the same bytes, so that one may go on where the other stopped."""

import contextlib
import hashlib
import json
from dataclasses import dataclass
from typing import Any

from tfsynth import migrations
from tfsynth.errors import CorruptRecordError
from tfsynth.files.filenames import Target
from tfsynth.files.manifest import Manifest, Marker
from tfsynth.files.writer.plan import Plan

_SAMPLED_RECORDS = 1024
_SAMPLED_VALUES = 4096


@dataclass(frozen=True)
class Identity:
    recipe: dict[str, Any] | None = None
    fingerprint: str | None = None  # None unless the data is a Source
    covers_inputs: bool = True  # if not, finished shards may hold another version of them


@dataclass(frozen=True)
class EarlierWrite:
    """A write of the same source by a release whose fingerprint knew no input's version."""

    recipe: dict[str, Any] | None
    fingerprint: str
    unfinished_shards: list[str]


def continued(source: Any, target: Target) -> tuple[Any, EarlierWrite | None]:
    """The source with the records that a write to the target began with, and that write."""
    earlier = None
    with contextlib.suppress(CorruptRecordError):
        if marker := Marker.load(target):
            earlier = EarlierWrite(marker.recipe, marker.id, marker.new[: marker.shards])
        elif (manifest := Manifest.load(target)) and manifest.fingerprint:
            earlier = EarlierWrite(manifest.recipe, manifest.fingerprint, [])
    began = earlier and migrations.as_begun(source, earlier.recipe)
    if earlier and began is not None and (began is source or earlier.unfinished_shards):
        return began, earlier
    return source, None


def identity_of(
    plan: Plan, names: list[str], custom_names: bool, earlier: EarlierWrite | None
) -> Identity:
    """The identity of this write, or that of the earlier one if this goes on with it."""
    source = plan.blocks.source
    if source is None:
        return Identity()
    recipe = migrations.recipe_of(source)
    versions = [each.version for each in source.info.inputs]
    versions += [each.rows for each in source.info.inputs if each.rows]
    sample = [] if recipe and all(versions) else _sample(plan)

    def fingerprint(recipe: dict[str, Any] | None, layout: Any, *more: Any) -> str:
        what = sample if recipe is None else migrations.without_batching(recipe)
        how = [plan.format.name, plan.format.options(), layout, len(names), plan.blocks.records]
        text = json.dumps([what, [*how, *(names if custom_names else []), *more]], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    layout = plan.layout.to_json()
    if earlier:
        same = earlier.fingerprint == fingerprint(earlier.recipe, layout)
        if same and not versions:
            return Identity(recipe, earlier.fingerprint)
        if versions and (same or recipe) and earlier.unfinished_shards == names:
            return Identity(recipe, earlier.fingerprint, covers_inputs=False)
    return Identity(recipe, fingerprint(recipe, layout, versions, sample))


def _sample(plan: Plan) -> list[Any]:
    """What stands in for a recipe, or for an input's version, where there is none."""
    source, records = plan.blocks.source, min(plan.blocks.records or 0, _SAMPLED_RECORDS)
    first = next(plan.blocks.read(0, records), {})
    values = [repr(column.values.ravel()[:_SAMPLED_VALUES].tolist()) for column in first.values()]
    return [type(source).__name__, source.seed, source.split, source.epoch, values]
