"""The TensorFlow code that ``tfsynth inspect`` prints, with which users can parse the records."""

from typing import Any

from tfsynth.columns.field import WITH_SHAPE, Fields, StoredField
from tfsynth.files.fileset import FileSet, features
from tfsynth.formats import images
from tfsynth.formats.encodings.flat import SIGNED
from tfsynth.schema.types import TEXT


def parsing_code(files: FileSet, fields: Fields, facts: dict[str, Any]) -> str | None:
    """Python to paste, for files of Examples. ``facts`` are the fields' statistics."""
    if files.payload not in ("example", "sequence_example"):
        return None
    lines = _spec("feature_spec", "FixedLenFeature", features(files, False))
    if files.payload == "sequence_example":
        lines += _spec("sequence_feature_spec", "FixedLenSequenceFeature", features(files, True))
    steps = [
        f"    record[{field.key!r}] = {code}"
        for name, field in fields.items()
        if (code := _decoding(field, facts[name].get("tensor")))
    ]
    if steps:
        summary = '    """Decodes the raw fields of one record that has been parsed."""'
        lines += ["", "def decode(record):", summary, *steps, "    return record"]
    return "\n".join(lines)


def _spec(variable: str, fixed: str, found: dict[str, Any]) -> list[str]:
    lines = [f"{variable} = {{"]
    for key, (shape, type) in found.items():
        call = "RaggedFeature(" if shape is None else f"{fixed}({list(shape)}, "
        lines.append(f"    {key!r}: tf.io.{call}tf.{type}),")
    return [*lines, "}"]


def _decoding(field: StoredField, tensor: dict[str, Any] | None) -> str | None:
    value = f"record[{field.key!r}]"
    if tensor and not field.shape:
        return f"tf.io.parse_tensor({value}, tf.{tensor['type']})"
    if field.encoding in images.KINDS and len(field.shape) < 4:
        channels = images.channels_for(field.shape)
        return f"tf.io.decode_image({value}, {channels}, tf.{field.type}, expand_animations=False)"
    if field.type in TEXT or not field.encoding.startswith(("raw", "zlib")):
        return None
    if field.encoding.startswith("zlib"):
        value = f'tf.io.decode_compressed({value}, "ZLIB")'
    if field.feature_list:  # Its steps may differ in length.
        value = f"tf.strings.reduce_join({value})"
    value = f"tf.io.decode_raw({value}, tf.{SIGNED.get(field.type, field.type)})"
    if field.type in SIGNED:
        value = f"tf.bitcast({value}, tf.{field.type})"
    if field.encoding.endswith(WITH_SHAPE):
        return f"tf.reshape({value}, record[{field.extra_keys[0]!r}])"
    flat = [-1, *field.shape[field.ragged_rank :]]
    return f"tf.reshape({value}, {flat if field.shape.count(-1) > 1 else list(field.shape)})"
