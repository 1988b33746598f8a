"""Reads ``features.json``, in which TensorFlow Datasets describes the records of a dataset."""

import contextlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from tfsynth import storage
from tfsynth.schema.field import Field
from tfsynth.schema.types import ANY_LENGTH, TEXT, limits, type_name

FEATURES = "features.json"
CLASS_PREFIX = "tensorflow_datasets.core.features."
_VERSION = re.compile(r"\d+\.\d+\.\d+")
# Features that have no content of their own kind are known by their class.
_KINDS = {
    "FeaturesDict": "featuresDict",
    "Sequence": "sequence",
    "Dataset": "sequence",
    "Tensor": "tensor",
    "Scalar": "tensor",
    "Audio": "audio",
    "ClassLabel": "classLabel",
    "BBoxFeature": "boundingBox",
    "Text": "text",
    "Image": "image",
    "LabeledImage": "image",
    "Video": "video",
    "Translation": "translation",
    "TranslationVariableLanguages": "translation",
}


@dataclass(frozen=True)
class Feature:
    """A feature that holds no others."""

    path: tuple[str, ...]  # the keys of the dicts around it
    sequences: tuple[tuple[int, int], ...]  # for each Sequence around it: its depth, its length
    type: str = "string"
    shape: tuple[int, ...] = ()
    encoding: str = ""  # "bytes", "zlib", "png" or "jpeg"
    classes: int | None = None
    is_box: bool = False
    optional: bool = False

    @property
    def name(self) -> str:
        return "/".join(self.path)

    @property
    def full_shape(self) -> tuple[int, ...]:
        """With an axis for each Sequence. TFDS makes all of those ragged if there are several."""
        lengths = [length for _, length in self.sequences]
        return (*(lengths if len(lengths) < 2 else [-1] * len(lengths)), *self.shape)

    @property
    def default(self) -> Any:
        """What TFDS gives where an optional feature is absent."""
        if not self.optional or -1 in self.full_shape:
            return None
        if self.type in (*TEXT, "bool"):
            return "" if self.type in TEXT else False
        return limits(self.type)[0]


def is_dataset(path: Any) -> bool:
    """Whether it is the folder of a TFDS dataset, or the one above its only version."""
    return dataset_folder(path) is not None


def dataset_folder(path: Any) -> str | None:
    """The folder that holds this dataset's ``features.json``; None if the path is no dataset."""
    # Storage that refuses these questions may still let us read the files that the path names.
    with contextlib.suppress(PermissionError):
        if isinstance(path, str | os.PathLike) and storage.is_folder(path):
            folder = storage.as_text(path)
            return folder if _has_features(folder) else _only_version(folder)
    return None


def _has_features(folder: str) -> bool:
    """Other programs have a ``features.json`` too."""
    return b"tensorflow_datasets" in (storage.read_bytes(storage.join(folder, FEATURES)) or b"")


def _only_version(folder: str) -> str | None:
    paths = {name: storage.join(folder, name) for name in storage.list_folder(folder)}
    versions = [name for name in paths if _VERSION.fullmatch(name) and _has_features(paths[name])]
    if not versions or not all(storage.is_folder(paths[name]) for name in paths if name[0] != "."):
        return None
    *earlier, last = sorted(versions, key=storage.counting_order)
    if earlier:
        raise ValueError(
            f"The TFDS dataset {folder} has the versions {', '.join(earlier)} and {last}. Name "
            f"the folder of one, as in {paths[last]!r}."
        )
    return paths[last]


def load(folder: Any) -> list[Feature]:
    """The features of the dataset in a folder, sorted by name."""
    path = storage.join(dataset_folder(folder) or storage.as_text(folder), FEATURES)
    try:
        features = _features(json.loads(storage.read_bytes(path) or b""), Feature((), ()))
        found = sorted(features, key=lambda feature: feature.name)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        problem = error if type(error) is ValueError else f"{type(error).__name__}: {error}"
        raise ValueError(
            f"{path} does not describe a TFDS dataset that tfsynth can read ({problem}). To read "
            "the records without it, name their files with a glob."
        ) from None
    if not found or not found[0].path:
        raise ValueError(f"{path} describes no named features.")
    return found


def _features(node: Mapping[str, Any], place: Feature) -> Iterator[Feature]:
    kind, content, is_proto = _unwrapped(node, place.name)
    if kind == "featuresDict":
        for key, child in (content.get("features", {}) if is_proto else content).items():
            yield from _features(child, replace(place, path=(*place.path, key)))
    elif kind == "sequence":
        length = content.get("length", 0 if is_proto else None)
        yield from _features(content["feature"], _in_sequence(place, _size(length)))
    elif kind == "translation":
        varies = "VariableLanguages" in node.get("type", node.get("pythonClassName", ""))
        keys = ("language", "translation") if varies else content["languages"]
        place = _in_sequence(place, -1) if varies else place
        yield from (replace(place, path=(*place.path, key)) for key in keys)
    elif kind == "video":
        frames, *shape = _shape(content)
        yield _image(_in_sequence(place, frames), {**content, "shape": shape})
    elif kind == "image":
        yield _image(place, content)
    elif kind == "classLabel":
        classes = int(content.get("numClasses") or content.get("num_classes") or 0)
        yield replace(place, type="int64", classes=classes or None)
    elif kind == "boundingBox":
        layout = content.get("bboxFormat", "REL_YXYX")
        yield replace(place, type="float32", shape=(4,), is_box=layout.upper().startswith("REL"))
    elif kind == "text":
        yield replace(place, type="int64", shape=(-1,)) if "use_encoder" in content else place
    elif content.get("lazyDecode") or content.get("lazy_decode"):  # audio, in its own file format
        yield replace(place, type="bytes")
    else:
        yield from _tensor(place, content)


def _unwrapped(node: Mapping[str, Any], name: str) -> tuple[str, Mapping[str, Any], bool]:
    """A feature's kind, its content, and whether that is a protobuf message or older plain JSON."""
    python_class = node["type"] if "type" in node else node["pythonClassName"]
    stated = next((kind for kind in _KINDS.values() if kind in node), None)
    kind = stated or _KINDS.get(python_class.rpartition(".")[2])
    # A subclass is stored as its base class is, but decodes in a way that only its code knows.
    if not kind or not python_class.startswith(CLASS_PREFIX):
        raise ValueError(f"the feature {name!r} is a {python_class}, whose format is its own")
    if stated:
        return kind, node[kind], True
    content = node["content"] if "type" in node else node["jsonFeature"]["json"]
    content = json.loads(content) if isinstance(content, str) else content
    return kind, content, bool(node.get("proto_cls"))


def _in_sequence(place: Feature, length: int) -> Feature:
    return replace(place, sequences=(*place.sequences, (len(place.path), length)))


def _size(given: Any) -> int:
    if (size := -1 if given is None else int(given)) < -1:
        raise ValueError(f"{size} is not a size")
    return size


def _shape(content: Mapping[str, Any]) -> tuple[int, ...]:
    shape = content.get("shape", ())
    return tuple(map(_size, shape.get("dimensions", ()) if isinstance(shape, dict) else shape))


def _image(place: Feature, content: Mapping[str, Any]) -> Feature:
    type, shape = type_name(content.get("dtype", "uint8")), _shape(content)
    if type == "float32" or len(place.sequences) > 1 or len(shape) != 3:
        return replace(place, type="bytes")
    encoding = content.get("encodingFormat") or content.get("encoding_format")
    return replace(place, type=type, shape=shape, encoding="jpeg" if encoding == "jpeg" else "png")


def _tensor(place: Feature, content: Mapping[str, Any]) -> Iterator[Feature]:
    type = "string" if content["dtype"] == "object" else type_name(content["dtype"])
    shape, encoding = _shape(content), content.get("encoding", "none").lower()
    if encoding not in ("none", "bytes", "zlib"):
        raise ValueError(f"the feature {place.name!r} has the unknown encoding {encoding!r}")
    if encoding == "none" or not place.sequences or -1 not in shape:
        encoding, optional = encoding.replace("none", ""), bool(content.get("optional"))
        yield replace(place, type=type, shape=shape, encoding=encoding, optional=optional)
    elif shape.count(-1) == 1:  # A sequence of encoded tensors of varying shape stays as stored.
        yield replace(place, type="bytes")
    else:
        yield replace(place, path=(*place.path, "value"), type="bytes")
        yield replace(place, path=(*place.path, "shape"), type="int32", shape=(len(shape),))


def fields_of(features: list[Feature]) -> dict[str, Field]:
    """The fields as ``read`` gives them, with what the features say about their values."""
    fields: dict[str, Field] = {}
    leaders: dict[tuple[str, ...], str] = {}  # the first field of each outermost Sequence
    for feature in features:
        shape, keys = feature.full_shape, _value_keys(feature)
        leader = None
        if feature.sequences and shape[0] < 0:
            leader = leaders.setdefault(feature.path[: feature.sequences[0][0]], feature.name)
            leader = None if leader == feature.name else leader
        if len(feature.sequences) > 1:
            keys |= {"steps": leader or ANY_LENGTH, "length": ANY_LENGTH}
        elif leader:
            keys["length_of"] = leader
        elif shape[:1] == (-1,) and (feature.sequences or shape.count(-1) == 1):
            keys["length"] = ANY_LENGTH
        fields[feature.name] = Field(feature.type, shape, default=feature.default, **keys)
    return fields


def _value_keys(feature: Feature) -> dict[str, Any]:
    if feature.is_box:
        return {"boxes": True}
    return {"high": feature.classes} if feature.classes else {}


def structure_of(features: list[Feature]) -> dict[str, Any]:
    """Nested dicts as TFDS gives them, with the name of a field for each leaf."""
    structure: dict[str, Any] = {}
    for feature in features:
        parent = structure
        for key in feature.path[:-1]:
            parent = parent.setdefault(key, {})
        parent[feature.path[-1]] = feature.name
    return structure
