"""Decides how the fields of a sink's data are stored."""

import dataclasses
from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Any

from tfsynth import arguments
from tfsynth.adapters import adapt
from tfsynth.adapters.blocks import Blocks
from tfsynth.adapters.image_paths import with_images
from tfsynth.adapters.payloads import are_examples, payload_blocks
from tfsynth.columns.field import Fields, StoredField
from tfsynth.errors import warn
from tfsynth.files.writer.naming import FieldOptions, Naming
from tfsynth.files.writer.shard import Encoder
from tfsynth.formats.base import Format, Preview
from tfsynth.formats.layout import RAW_LAYOUT, Layout
from tfsynth.schema.types import TEXT
from tfsynth.sources.info import Info, info_of


@dataclass(frozen=True)
class Plan:
    """What is to be written."""

    blocks: Blocks
    encoder: Encoder
    format: Format  # and `layout`, as the manifest gives them; a copy of payloads has others
    layout: Layout
    declared: bool = False  # whether a schema gave the layout
    info: Info = dataclasses.field(default_factory=Info)

    def preview(self) -> Preview:
        preview = self.blocks.preview(any(field.varies for field in self.layout.fields.values()))
        return Preview(list(self.encoder.prepared(preview.blocks, 0)), preview.whole)

    def final_layout(self) -> Layout:
        """The layout, with its meaning, and the shapes that were seen while the data passed."""
        fields = dict(self.layout.fields)
        for name, shape in self.blocks.seen_shapes().items():
            new = self.encoder.renames.get(name)
            if new and not self.declared:
                fields[new] = replace(fields[new], shape=shape)
        for name, new in self.encoder.renames.items():
            if new in fields and "int" in fields[new].type:
                classes = tuple(map(str, self.info.classes.get(name, ())))
                fields[new] = replace(
                    fields[new],
                    class_names=classes or fields[new].class_names,
                    unit=self.info.units.get(name, fields[new].unit),
                )
        return Layout(self.layout.structure, fields)


def plan_for(data: Any, format: Format, payload: str | None, options: FieldOptions) -> Plan:
    """The plan to write ``data``. ``payload`` is the one that the user asked for, if any."""
    info = info_of(data)
    if _is_stored(data):
        changed = payload or options.given()
        data, info = source_blocks(data, () if changed else format.payloads), _as_stored(info)
    naming = Naming(options, info.schema or {}, info.stored_names)
    blocks = data
    if not isinstance(data, Blocks):
        adapter = adapt(data, batched=options.batched)
        blocks = adapter.blocks(None if options.schema is None else naming.declare)
        if options.schema is not None and blocks.source is None:
            blocks = with_images(blocks, naming.declare(blocks.layout.structure), adapter.folder)
        if format.payloads and not payload and not options.given() and _holds_examples(blocks):
            blocks = _as_payloads(blocks)
    if format.payloads and blocks.payload:
        return _plan_payloads(blocks, format, payload, options)
    if not payload and info.payload and info.payload in format.payloads:
        format = format.with_payload(info.payload)
    return replace(_plan_fields(blocks, format, naming), info=info)


def source_blocks(source: Any, payloads: Container[str | None]) -> Blocks:
    """A source's records. Those of ``Records`` stay finished ``payloads`` of these kinds."""
    if not _is_stored(source):
        return adapt(source).blocks()
    from tfsynth.stored.copying import stored_blocks

    return stored_blocks(source, payloads)


def _is_stored(data: Any) -> bool:
    if not getattr(type(data), "is_stored", False):  # The import below takes seconds.
        return False
    from tfsynth.stored.reader import shows_its_store

    return shows_its_store(data)


def _as_stored(info: Info) -> Info:
    """The description of a store's own blocks, whose fields have their stored names."""
    names = info.stored_names
    return replace(
        info,
        schema=None,
        stored_names={},
        classes={names.get(name, name): own for name, own in info.classes.items()},
        units={names.get(name, name): own for name, own in info.units.items()},
        label=names.get(info.label or "", info.label),
    )


def _holds_examples(blocks: Blocks) -> bool:
    """Whether it is a stream of serialized Examples, as a ``TFRecordDataset`` is."""
    if blocks.repeatable or blocks.layout != Layout("x", {"x": StoredField("string")}):
        return False
    first = blocks.preview(varies=True).blocks[:1]
    return any(are_examples(block["x"].values[:8].tolist()) for block in first)


def _as_payloads(blocks: Blocks) -> Blocks:
    copy = payload_blocks(each for block in blocks.read(0, None) for each in block["x"].values)
    copy.records, copy.endless = blocks.records, blocks.endless
    return copy


def _plan_payloads(
    blocks: Blocks, format: Format, payload: str | None, options: FieldOptions
) -> Plan:
    if given := options.given():
        raise ValueError(f"Bytes are written as they are, so {given[0]}= does not apply to them.")
    encoder = Encoder(format.with_payload("raw"), RAW_LAYOUT.fields, {"payload": "payload"}, {})
    if payload == "raw":
        blocks.contents = RAW_LAYOUT
    described = format.with_payload(payload or str(blocks.payload))
    return Plan(blocks, encoder, described, blocks.contents or RAW_LAYOUT)


def _plan_fields(blocks: Blocks, format: Format, naming: Naming) -> Plan:
    layout, renames = naming.apply(blocks.layout, blocks.declared)
    if (size := layout.record_bytes) > arguments.MAX_RECORD_BYTES:
        raise ValueError(f"A record would take {size:,} bytes, and the limit is 1 GiB. Split it.")
    pairs = {old: (blocks.layout.fields[old], layout.fields[new]) for old, new in renames.items()}
    conversions = {name: pair for name, pair in pairs.items() if _values_change(*pair)}
    unplanned = Plan(blocks, Encoder(format, {}, renames, conversions), format, layout)
    fields = format.plan(layout.fields, layout.structure, unplanned.preview)
    _check_keys(fields)
    declared = naming.options.schema is not None
    if blocks.incidental_floats and not declared and naming.options.floats is None:
        _warn_of_float64(layout.fields, fields)
    encoder = Encoder(format, fields, renames, conversions)
    return Plan(blocks, encoder, format, Layout(layout.structure, fields), declared)


def _values_change(old: StoredField, new: StoredField) -> bool:
    same_type = old.type == new.type or (old.type in TEXT and new.type in TEXT)
    return not same_type or (old.shape, old.dense_shape) != (new.shape, new.dense_shape)


def _check_keys(fields: Fields) -> None:
    keys = [key for field in fields.values() for key in (field.key, *field.extra_keys)]
    if len(set(keys)) < len(keys):
        twice = next(key for key in keys if keys.count(key) > 1)
        raise ValueError(f"Two fields would be stored as {twice!r}; rename one with names=.")


def _warn_of_float64(asked: Fields, planned: Fields) -> None:
    raw = [
        repr(name)
        for name, field in planned.items()
        if field.type == "float64" and field.encoding == "raw" and not asked[name].encoding
    ]
    if raw:
        more = f" and {len(raw) - 5:,} more" if len(raw) > 5 else ""
        warn(
            f"The float64 values of {', '.join(raw[:5])}{more} are stored exactly, as raw bytes, "
            'which a parser cannot read as tf.float32. Pass floats="float32" to round them to a '
            'FloatList, or floats="exact" to hide this warning.'
        )
