"""Describes stored fields in the JSON of TFDS."""

from collections.abc import Mapping
from typing import Any

from tfsynth.columns.field import StoredField
from tfsynth.files.tfds.folder import labels_file
from tfsynth.formats import images
from tfsynth.formats.layout import Layout
from tfsynth.formats.payloads.base import label_names, names_in
from tfsynth.schema import Field
from tfsynth.schema.tfds import CLASS_PREFIX
from tfsynth.schema.types import TEXT

Json = dict[str, Any]
_CLASSES = {
    "featuresDict": "features_dict.FeaturesDict",
    "sequence": "sequence_feature.Sequence",
    "tensor": "tensor_feature.Tensor",
    "classLabel": "class_label_feature.ClassLabel",
    "image": "image_feature.Image",
    "text": "text_feature.Text",
}


def features_json(layout: Layout, hints: Mapping[str, Field]) -> Json:
    """The content of ``features.json``. ``hints`` say more of some fields, such as their range."""
    top: Json = {}
    labels = label_names(layout.structure)
    for name, (*parents, key) in _paths(layout).items():
        features = top
        for parent in parents:
            node = features.setdefault(parent, _node("featuresDict", features={}))
            features = node["featuresDict"]["features"]
        features[key] = _feature(layout.fields[name], hints.get(name), name in labels)
    return _node("featuresDict", features=top)


def label_files(layout: Layout) -> dict[str, str]:
    """The files that list the names of classes, by their own names."""
    files = {}
    for name, path in _paths(layout).items():
        names = layout.fields[name].class_names or ()
        # TFDS would read other names, or another number of them.
        kept = {each for each in names if each and each == each.strip() and "\n" not in each}
        if names and len(kept) == len(names):
            files[labels_file(path)] = "".join(f"{each}\n" for each in names)
    return files


def supervised_keys(layout: Layout) -> Json:
    """What ``dataset_info.json`` needs for ``as_supervised=True`` to give the data's own tuples."""
    paths, structure = _paths(layout), layout.structure
    if not isinstance(structure, tuple) or len(structure) not in (2, 3) or None in structure:
        return {}
    if any(len(paths[name]) > 1 for name in names_in(structure)):
        return {}
    return {"supervisedKeys": _nest(structure)}


def _nest(structure: Any) -> Json:
    if isinstance(structure, dict):
        return {"dict": {"dict": {key: _nest(part) for key, part in structure.items()}}}
    if isinstance(structure, tuple):
        return {"tuple": {"items": list(map(_nest, structure))}}
    return {"featureKey": structure}


def _paths(layout: Layout) -> dict[str, tuple[str, ...]]:
    """The keys that lead to each field. Nested dicts stay nested, where that gives its name."""
    paths: dict[str, tuple[str, ...]] = {name: (name,) for name in layout.fields}

    def visit(part: Any, path: tuple[str, ...]) -> None:
        if isinstance(part, dict):
            for key, child in part.items():
                visit(child, (*path, str(key)))
        elif isinstance(part, tuple) and not path:
            for child in part:
                visit(child, path)
        elif part == "/".join(path) and path[0] not in layout.fields:
            paths[part] = path

    visit(layout.structure, ())
    return paths


def _feature(field: StoredField, hint: Field | None, is_label: bool) -> Json:
    if field.encoding in images.KINDS:
        return _image((*field.shape, 1)[:3], field.type, field.encoding)
    if hint and hint.image and hint.image_shape and field.type in TEXT and not field.shape:
        sides = tuple(side if isinstance(side, int) else -1 for side in hint.image_shape)
        if sides[2] != 2:  # which TFDS cannot decode, so such files stay bytes
            return _image(sides, "uint8", hint.image)
    if classes := _classes(field, hint, is_label):
        return _node("classLabel", numClasses=str(classes))
    if field.type == "string" and not field.shape:
        return _node("text")
    depth = field.ragged_rank if field.extra_keys else 0
    feature = _node(
        "tensor",
        shape=_shape(field.shape[depth:]),
        dtype="string" if field.type in TEXT else field.type,
        encoding="bytes" if field.encoding == "raw" else "none",
    )
    for _ in range(depth):
        feature = _node("sequence", feature=feature, length="-1")
    return feature


def _classes(field: StoredField, hint: Field | None, is_label: bool) -> int | None:
    if (field.type, field.shape, field.encoding) != ("int64", (), "int64"):
        return None
    if field.class_names:
        return len(field.class_names)
    return hint.high if is_label and hint and not hint.low and isinstance(hint.high, int) else None


def _image(shape: tuple[int, ...], type: str, kind: str) -> Json:
    return _node("image", shape=_shape(shape), dtype=type, encodingFormat=kind)


def _shape(shape: tuple[int, ...]) -> Json:
    return {"dimensions": list(map(str, shape))} if shape else {}


def _node(kind: str, **content: Any) -> Json:
    return {"pythonClassName": CLASS_PREFIX + _CLASSES[kind], kind: content}
