"""What the layout of stored records means for their batches."""

from tfsynth import arguments
from tfsynth.formats.layout import Layout
from tfsynth.formats.payloads.base import label_names
from tfsynth.schema.structure import name_parts
from tfsynth.sources.info import Info


def labelled(layout: Layout, label: str | None) -> Layout:
    """The layout of ``(features, label)`` batches, for the argument ``label``."""
    if label is None or (isinstance(layout.structure, tuple) and layout.structure[1:] == (label,)):
        return layout
    if label not in layout.fields:
        near = arguments.suggestion(label, layout.fields)
        raise ValueError(f"Unknown field {label!r} for label.{near}")
    if len(layout.fields) == 1:
        raise ValueError(f"label={label!r} is the only field, which leaves no features.")
    return Layout(({name: name for name in layout.fields if name != label}, label), layout.fields)


def layout_info(layout: Layout) -> Info:
    """What a layout says of its batches."""
    stored_names = name_parts(layout.structure)[1]
    fields = {name: layout.fields[stored] for name, stored in stored_names.items()}
    classes = {name: field.class_names for name, field in fields.items() if field.class_names}
    candidates = label_names(layout.structure) or layout.fields
    labels = [name for name in classes if stored_names[name] in candidates]
    units = {name: field.unit for name, field in fields.items() if field.unit}
    label = labels[0] if len(labels) == 1 else None
    return Info(layout.schema, stored_names, classes, label, units)
