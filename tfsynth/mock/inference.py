"""Tells what kind of thing is to be imitated, and has it described."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from tfsynth import arguments, files, model_files, storage, tables
from tfsynth.extras import require
from tfsynth.mock.files import files_sample
from tfsynth.mock.lengths import SeqLength, default_length, with_lengths
from tfsynth.mock.likeness import Likeness
from tfsynth.mock.models.likeness import model_likeness
from tfsynth.mock.records import describe_records
from tfsynth.mock.sample import SAMPLE_RECORDS, Sample, data_sample
from tfsynth.schema import Field, Schema, tfds
from tfsynth.schema.mapping import named_fields
from tfsynth.schema.structure import MOST_DEPTH, name_parts
from tfsynth.sources.fields.source import label_name

Dialect = Literal["sagemaker", "dmlc"]
Keep: TypeAlias = bool | str | Sequence[str]

_PATH = str | os.PathLike
_ARRAYS = Mapping | tuple | list | np.ndarray | tf.Tensor | tf.RaggedTensor
# Where a label has so few classes, one with fewer rows than this asks for a larger sample.
_FEW_CLASSES, _RARE_CLASS = 32, 100


def infer_schema(
    thing: Any,
    *,
    seq_length: SeqLength | None = None,
    label: str | int | None = None,
    keep: Keep = (),
    records: int | None = None,
    batched: bool | None = None,
    dialect: Dialect | None = None,
) -> Schema:
    """The schema of a Keras model, record files, a Dataset, a Sequence, arrays or a table.

    It holds no real text or identifier, unless ``keep`` allows that. But it does hold statistics,
    which are no privacy guarantee.

    Args:
        thing: What to describe.
        seq_length: The length at which a model's open axes are tried. A list gives one length for
            each such axis, and a dict gives them by the name of the input.
        label: The name or position of a field, for each class of which the others are described.
        keep: The fields whose real categories and class names may be copied, or True for all.
        records: How many records are read; fewer if they are large. By default 10,000, or ten
            times as many if a class of the label is rare.
        batched: Whether the elements of a Dataset or an iterable are batches, as for ``write``.
        dialect: The kind of RecordIO file, as for ``read``.

    Returns:
        The schema, from which ``from_schema`` generates records.

    Raises:
        TypeError: If the thing is of no kind that can be described.
        ValueError: If it holds no records, or is a model that refuses the inferred inputs.

    >>> infer_schema({"size": np.array([3, 9, 4, 5]), "kind": np.array(["ox", "elk"] * 2)})
    Schema({'size': {'type': 'int64', 'low': 3, 'high': 10},
            'kind': {'type': 'string', 'choices': ['aaa', 'aa']}})
    """
    return likeness_of(
        thing, None, seq_length, Reading(label, keep, records, batched, dialect)
    ).schema


@dataclasses.dataclass(frozen=True)
class Reading:
    """How data is read and described. Unless ``by_class``, the label is a field like any other."""

    label: str | int | None = None
    keep: Keep = ()
    records: int | None = None
    batched: bool | None = None
    dialect: str | None = None
    by_class: bool = True

    def __post_init__(self) -> None:
        if self.records is not None:
            object.__setattr__(self, "records", arguments.positive(records=self.records))
        if self.batched is not None:
            arguments.flag(batched=self.batched)
        if not isinstance(self.keep, bool | np.bool_ | str | Iterable):
            raise TypeError(f"keep must be True, or the names of fields; got {self.keep!r}.")

    def sample(self, thing: Any) -> tuple[Sample, str | None]:
        """Some records, and the name of their label."""
        keep = [self.keep] if isinstance(self.keep, str) else self.keep
        kept = list(keep) if isinstance(keep, Iterable) else []
        sample = self._read(thing, self.records or SAMPLE_RECORDS).calling([self.label, *kept])
        second = sample.layout[1:2] if isinstance(sample.layout, tuple) else ()
        label = next((name for name in second if isinstance(name, str)), None)
        if self.label is not None:
            label = label_name(list(sample.columns), self.label)
        if label and not self.records and len(sample) < (sample.total or 0):
            classes = sample.columns[label].categories
            if (
                classes
                and len(classes.counts) <= _FEW_CLASSES
                and classes.counts.min() < _RARE_CLASS
            ):
                sample = self._read(thing, 10 * SAMPLE_RECORDS).calling([self.label, *kept])
        columns = dict(sample.columns)
        for name in kept or (list(columns) if keep else []):
            arguments.one_of(columns, **{"a name in keep": name})
            columns[name] = dataclasses.replace(columns[name], keep=True)
        return dataclasses.replace(sample, columns=columns), label

    def _read(self, thing: Any, records: int) -> Sample:
        is_stream = isinstance(thing, tf.data.Dataset | keras.utils.Sequence)
        is_arrays = isinstance(thing, _ARRAYS) and not (_is_path(thing) or _has_loose_cells(thing))
        if is_stream or is_arrays:
            return data_sample(thing, records, self.batched)
        if tables.is_table(thing):
            require("pyarrow", "tables", "Reading a table")
            from tfsynth.mock.tables import table_sample  # which needs Arrow

            return table_sample(thing, records)
        if _is_path(thing) or isinstance(thing, files.FileSet):
            return files_sample(thing, records, self.dialect)
        if isinstance(thing, Iterable):
            return data_sample(thing, records, self.batched)
        wrap = " Wrap a layer in a keras.Model." if isinstance(thing, keras.Layer) else ""
        raise TypeError(
            "Only a Keras model, the path of record files, a tf.data.Dataset, a Sequence, arrays "
            f"or a table can be imitated; got {type(thing).__name__}.{wrap}"
        )


def likeness_of(
    thing: Any, fields: Any, seq_length: SeqLength | None, reading: Reading
) -> Likeness:
    """What is inferred about ``thing``, with ``fields`` in place of those of the same names."""
    default_length(seq_length)  # which checks it
    given = given_fields(fields)
    thing = model_files.load(thing) if model_files.is_model_file(thing) else thing
    if isinstance(thing, keras.Model):
        found = model_likeness(thing, seq_length, given)
    else:
        found = _described(thing) or _inferred(thing, reading)
    check_inferred(given, found)
    if isinstance(thing, keras.Model):
        return found
    schema = found.schema | given
    shapes = {n: f.shape for n, f in schema.items() if not (f.length or f.length_of or f.mask_of)}
    filled = {
        name: schema[name].replace(shape=shape)
        for name, shape in with_lengths(shapes, seq_length).items()
        if shape != shapes[name]
    }
    return dataclasses.replace(found, schema=schema | filled if filled else schema)


def given_fields(fields: Any) -> dict[str, Field]:
    """The argument ``schema``. Its ties may lead to inferred fields, so none is checked yet."""
    return named_fields(
        fields if isinstance(fields, Mapping) else Schema({} if fields is None else fields)
    )


def check_inferred(given: Iterable[str], found: Likeness) -> None:
    """Refuse a given field that replaces none."""
    for name in given:
        if name not in found.schema:
            near = arguments.suggestion(name, found.schema)
            raise ValueError(f"schema= has a field {name!r}, which was not inferred.{near}")


def _described(thing: Any) -> Likeness | None:
    """For a thing that is a description already, and holds no records."""
    if found := Likeness.of(thing):
        return found
    if _are_all(thing, tf.TypeSpec):
        layout = name_parts(tuple(thing) if isinstance(thing, list) else thing)[0]
        return Likeness(Schema(thing), layout)
    is_json = isinstance(thing, _PATH) and storage.without_query(os.fspath(thing)).lower().endswith(
        ".json"
    )
    if (is_json and not tables.is_table(thing)) or _is_schema(thing):
        return Likeness(Schema(thing))
    if tfds.is_dataset(thing):
        features = tfds.load(thing)
        return Likeness(Schema(tfds.fields_of(features)), tfds.structure_of(features), "example")
    return None


def _inferred(thing: Any, reading: Reading) -> Likeness:
    sample, label = reading.sample(thing)
    schema = describe_records(sample.columns, label, reading.by_class)
    return Likeness(schema, sample.layout, sample.payload)


def _is_path(thing: Any) -> bool:
    return not isinstance(thing, Mapping) and _are_all(thing, _PATH)


def _has_loose_cells(thing: Any) -> bool:
    """Whether it is a dict of columns that may hold gaps or dates, which only tables know."""
    return isinstance(thing, Mapping) and any(
        (isinstance(part, list) and not any(hasattr(cell, "shape") for cell in part[:1]))
        or hasattr(part, "isna")
        or (isinstance(part, np.ndarray) and part.dtype.kind in "Mm")
        for part in thing.values()
    )


def _is_schema(thing: Any) -> bool:
    if not isinstance(thing, Mapping) or not thing:
        return False
    first = next(iter(thing.values()))
    is_entry = isinstance(first, Mapping) and isinstance(first.get("type"), str)
    is_feature = isinstance(first, tuple) and hasattr(first, "dtype")
    return is_entry or is_feature or isinstance(first, Field | str)


def _are_all(nest: Any, kind: Any, depth: int = 0) -> bool:
    if isinstance(nest, Mapping):
        nest = list(nest.values())
    if isinstance(nest, list | tuple) and depth < MOST_DEPTH:  # Deeper data is refused later.
        return bool(nest) and all(_are_all(part, kind, depth + 1) for part in nest)
    return isinstance(nest, kind)
