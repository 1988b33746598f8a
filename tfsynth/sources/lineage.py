"""What stays true of fields that pass through a traced function, as that of ``map``."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import tensorflow as tf

from tfsynth.schema import Field, Schema
from tfsynth.schema.structure import name_parts
from tfsynth.sources.info import Info, all_inputs

_KEEP_VALUES = {"Identity", "EnsureShape"}
_KEEP_MEANING = {*_KEEP_VALUES, "Reshape", "ExpandDims", "Squeeze", "Cast"}
_KEEP_COLUMNS = {*_KEEP_VALUES, "Cast", "AddV2", "Sub", "Mul", "RealDiv"}


@dataclass(frozen=True, eq=False)
class _Given:
    """One field that went into the function."""

    info: Info
    name: str
    tensor: Any

    @property
    def stored_name(self) -> str:
        return self.info.stored_names.get(self.name, self.name)


def carried(infos: Sequence[Info], records: Sequence[Any], result: Any) -> Info:
    """The description of ``result``, which a trace computed from records with these descriptions.

    A field keeps its class names and its unit, wherever it moves, while its values stay the same.
    It keeps its stored name while it stays in its place, even if its values change.
    """
    given = [
        _Given(info, name, tensor)
        for info, record in zip(infos, records)
        for name, tensor in name_parts(record)[1].items()
    ]
    made = name_parts(result)[1]
    same = {name: old for name, new in made.items() for old in given if _is_same(old.tensor, new)}
    is_unchanged = {old.name: old for old in given} == same and len(made) == len(same)
    if len(infos) == 1 and is_unchanged:
        return infos[0]

    stored_names, classes, units, columns, labels = {}, {}, {}, {}, []
    for name, new in made.items():
        for old in given:
            is_renamed = old.name == name and old.stored_name not in made
            if is_renamed and depends_on(new, old.tensor):
                stored_names[name] = old.stored_name
            known = old.info.classes.get(old.name)
            if known and _means_the_same(old.tensor, new, len(known)):
                classes[name] = known
                labels += [name] if old.name == old.info.label else []
            if old.name in old.info.units and _means_the_same(old.tensor, new):
                units[name] = old.info.units[old.name]
            if old.name in old.info.columns and _keeps_columns(old.tensor, new):
                columns[name] = old.info.columns[old.name]
    info = Info(
        None,
        stored_names,
        classes,
        _label(labels),
        units,
        inputs=all_inputs(infos),
        columns=columns,
    )
    if all(each.schema is None for each in infos):
        return info
    fields = {stored_names.get(n, n): _field(same.get(n), new) for n, new in made.items()}
    return replace(info, schema=Schema(fields))


def _label(names: list[str]) -> str | None:
    return "y" if "y" in names else names[0] if len(names) == 1 else None


def _field(old: _Given | None, tensor: Any) -> Field:
    """What a schema may say of a field. Its ties to others, which may have changed, are cut."""
    schema = old and old.info.schema
    if not (old and schema and old.stored_name in schema):
        return Field(tensor.dtype.name, tuple(-1 if n is None else n for n in tensor.shape[1:]))
    field = schema[old.stored_name]
    keys = field.to_dict()
    if not any(value in schema for value in tf.nest.flatten(keys) if isinstance(value, str)):
        return field
    steps = (0, -1) if field.steps else None
    return Field(field.type, field.shape, present=field.present, steps=steps)


def _parts(field: Any) -> list[tf.Tensor]:
    return tf.nest.flatten(field, expand_composites=True)


def _is_same(old: Any, new: Any) -> bool:
    olds, news = _parts(old), _parts(new)
    return len(olds) == len(news) and all(
        _path_back(a, b, _KEEP_VALUES) is not None for a, b in zip(olds, news)
    )


def _means_the_same(old: Any, new: Any, classes: int | None = None) -> bool:
    """Whether the numbers are the same in another shape or type; with ``classes``, or one-hot."""
    through = _KEEP_MEANING | {"OneHot"} if classes else _KEEP_MEANING
    path = _path_back(_parts(old)[0], _parts(new)[0], through)
    if path is None:
        return False
    most = classes - 1 if classes else old.dtype.max
    return all(_holds(op.outputs[0].dtype, most) for op in path if op.type == "Cast")


def _keeps_columns(old: Any, new: Any) -> bool:
    """Whether each number is at most shifted or scaled in its place, as by noise."""
    path = _path_back(old, new, _KEEP_COLUMNS)
    return path is not None and old.shape[1:] == new.shape[1:]


def _holds(dtype: tf.DType, number: int) -> bool:
    """Whether the type is exact for every whole number up to this one."""
    if dtype.is_floating:
        return number <= 2 ** {"bfloat16": 8, "float16": 11, "float32": 24}.get(dtype.name, 53)
    return number <= (dtype.max if dtype.is_integer else 1)


def _path_back(old: tf.Tensor, new: tf.Tensor, through: set[str]) -> list[tf.Operation] | None:
    """The operations that make ``new`` of ``old``, or None unless they are all of these kinds."""
    path = []
    while new is not old:
        if not tf.is_symbolic_tensor(new) or new.op.type not in through:
            return None
        path.append(new.op)
        new = new.op.inputs[0]
    return path


def depends_on(new: Any, old: Any) -> bool:
    """Whether a trace computes the one field from the other."""
    wanted = _parts(old)[0].op
    waiting = [part.op for part in _parts(new) if tf.is_symbolic_tensor(part)]
    seen = set(waiting)
    while waiting and wanted not in seen:
        earlier = {tensor.op for tensor in waiting.pop().inputs} - seen
        seen |= earlier
        waiting += earlier
    return wanted in seen
