"""The fields of a model's inputs: their types, ranges, statistics and padding."""

import difflib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfsynth.mock.models.flow import Uses, uses_of_inputs
from tfsynth.mock.models.probe import probe
from tfsynth.mock.models.trial import Fields, Trial, call
from tfsynth.schema import Field, types

_POSITIONS = re.compile(r"position|pos_?id")
_SECONDARY = re.compile(r"type|segment|position")


@dataclass(frozen=True)
class Input:
    """One input as the model declares it. ``shape`` is that of a batch."""

    shape: tuple[int | None, ...]
    dtype: str = "float32"
    name: str = ""
    ragged: bool = False


def input_fields(
    trial: Trial, inputs: Mapping[str, Input], typed: bool, given: Fields
) -> dict[str, Field]:
    """A field for each input. ``typed`` says whether the dtypes are known rather than guessed."""
    errors = []
    names = {name: f"{name} {each.name}".lower() for name, each in inputs.items()}
    # A Sequential model that was built by a call records a default dtype, not that of the batch.
    doubtful = not typed or isinstance(trial.model, keras.Sequential)
    for guess in [None, "int32", "string"] if doubtful else [None]:
        fields = {
            name: given.get(name) or Field(guess or each.dtype, each.shape[1:])  # type: ignore[arg-type]
            for name, each in inputs.items()
        }
        free = [name for name in fields if name not in given]
        if not free:
            return fields
        _tie_masks(fields, names, free)
        try:
            uses = _traced_uses(trial, fields)
        except Exception as error:
            errors.append((fields, error))
            continue
        uses = {name: uses[name] for name in free if not fields[name].mask_of}
        probe(trial, fields, uses)
        for name in uses:
            if not typed and uses[name].highs:
                fields[name] = fields[name].replace(type="int32")
            field = _valid_values(trial, fields, name, names[name], uses[name])
            fields[name] = field if uses[name].pad is None else _padded(field, uses[name].pad)
        return fields
    raise trial.refusal(*errors[0]) from errors[0][1]


def made_dense(field: Field, declared: Input | None) -> Field:
    """A given field, padded if its length varies and the model takes no ragged tensor."""
    if not (field.length or field.length_of) or field.steps or field.present < 1:
        return field
    if declared and declared.ragged:
        return field
    keys: dict[str, Any] = {}
    if field.pad is None:
        keys["pad"] = "" if field.type in types.TEXT else 0
    width = declared.shape[1] if declared and len(declared.shape) == len(field.shape) + 1 else None
    if width and field.shape[0] == -1 and -1 not in field.shape[1:]:
        keys["shape"] = width, *field.shape[1:]
        if field.length and not field.length_quantiles:
            keys["length"] = [width if end < 0 else end for end in field.length]
    return field.replace(**keys)


def _traced_uses(trial: Trial, fields: Fields) -> dict[str, Uses]:
    if keras.backend.backend() != "tensorflow":
        # Without a graph, an input may reach a table through code that nothing shows.
        call(trial.model, trial.inputs(fields))
        return {name: Uses(is_hidden=f.type in types.INTEGERS) for name, f in fields.items()}

    def run(*tensors: tf.Tensor) -> Any:
        return trial.model(trial.arranged(dict(zip(fields, tensors))))

    dtypes = ("string" if field.type in types.TEXT else field.type for field in fields.values())
    specs = [tf.TensorSpec(trial.shape(fields, name), dtype) for name, dtype in zip(fields, dtypes)]
    traced = tf.function(run, autograph=True).get_concrete_function(*specs)
    return dict(zip(fields, uses_of_inputs(traced, len(specs))))


def _tie_masks(fields: dict[str, Field], names: Mapping[str, str], free: list[str]) -> None:
    """Make each input that is called a mask the mask of the sequence whose name is nearest."""
    masks = [n for n in fields if "mask" in names[n] and "masked" not in names[n]]
    masks = [n for n in masks if len(fields[n].shape) == 1 and fields[n].shape != (1,)]
    for mask in (name for name in masks if name in free and fields[name].type not in types.TEXT):
        sequences = [
            name
            for name, field in fields.items()
            if name not in masks and len(field.shape) in (1, 2)
            if field.shape[0] == fields[mask].shape[0]
            or (field.pad is not None and fields[mask].shape == (-1,))
            if field.type in types.NUMBERS and (name in free or field.pad is not None)
        ]

        def nearness(name: str, mask: str = mask) -> tuple[bool, float]:
            ratio = difflib.SequenceMatcher(None, names[name], names[mask]).ratio()
            return not _SECONDARY.search(names[name]), ratio

        if not sequences:
            continue
        leader = max(sequences, key=nearness)
        if fields[leader].length_of:
            continue
        fields[leader] = _padded(fields[leader], 0)
        fields[mask] = fields[mask].replace(mask_of=leader)
        for name in sequences if len(masks) == 1 else ():
            if name in free and name != leader and not _POSITIONS.search(names[name]):
                fields[name] = fields[name].replace(length_of=leader, pad=0)


def _padded(field: Field, pad: Any) -> Field:
    """A sequence with at least one real step, and padding after its steps."""
    is_sequence = field.shape and field.shape[0] != 1 and -1 not in field.shape[1:]
    if not is_sequence or field.positions or (len(field.shape) == 1 and field.per_place):
        return field
    return field.replace(length=(1, field.shape[0]), pad=pad) if field.pad is None else field


def _valid_values(trial: Trial, fields: Fields, name: str, names: str, uses: Uses) -> Field:
    field = fields[name]
    if field.type not in (*types.NUMBERS, "string"):
        return field
    if uses.vocabulary:
        if field.type == "string" and not all(map(_is_utf8, uses.vocabulary)):
            field = field.replace(type="bytes")
        if not uses.is_split:
            return field.replace(choices=uses.vocabulary)
        # No n-grams, so that every text has `seq_length` words, as labels for each word need.
        words = [word for word in uses.vocabulary if b" " not in word]
        return field.replace(choices=words or uses.vocabulary, words=-1)
    if field.type == "string":
        return field
    highs, whole = uses.highs, field.type in types.FLOATS
    if "mask" in names and not (whole or highs):
        return field.replace(low=0, high=2)
    if uses.expected and not highs:
        return _with_statistics(field, uses.expected)
    if not highs and uses.is_hidden:
        highs = [weight.shape[0] for weight in trial.model.weights if weight.name == "embeddings"]
    if not highs or min(highs) < 1:
        return field
    high = min(*highs, types.whole_limit(field.type))
    is_position = _POSITIONS.search(names) and len(field.shape) == 1 and field.pad is None
    if is_position and 1 < trial.shape(fields, name)[1] <= high:
        return field.replace(positions=True)
    return field.replace(low=0, high=high, whole=whole)


def _with_statistics(field: Field, expected: dict[str, np.ndarray]) -> Field:
    """The field with a mean and a deviation, or a range, for each place or for all of them."""
    least, greatest = types.limits(field.type)
    is_fixed = field.shape and field.shape[-1] > 0 and not (len(field.shape) == 1 and field.length)
    keys: dict[str, Any] = {}
    for key, values in expected.items():
        # A place that no such layer gets keeps the usual scale.
        values = np.nan_to_num(values, nan=1 if key in ("high", "std") else 0)
        if field.type in types.INTEGERS and key in ("low", "high"):
            beyond = 1 if key == "high" else 0
            numbers = [min(max(round(v), least), greatest) + beyond for v in values.tolist()]
        else:
            numbers = [float(f"{value:.7g}") for value in np.clip(values, least, greatest)]
        keys[key] = numbers if is_fixed and len(set(numbers)) > 1 else numbers[0]
    is_empty = "low" in keys and np.any(np.array(keys["low"]) >= keys["high"])
    return field if is_empty else field.replace(**keys)


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="replace").encode() == data
