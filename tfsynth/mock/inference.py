"""Tells what kind of thing is to be imitated, and has it described."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf

from tfsynth import arguments
from tfsynth.mock import streams
from tfsynth.mock.lengths import DEFAULT_LENGTH, SeqLength, default_length, with_lengths
from tfsynth.mock.likeness import Likeness
from tfsynth.mock.models.likeness import model_likeness
from tfsynth.schema import Field, Schema, tfds
from tfsynth.schema.mapping import named_fields
from tfsynth.schema.structure import name_parts

Dialect = Literal["sagemaker", "dmlc"]
_PATH = str | os.PathLike
_ARRAYS = Mapping | tuple | list | np.ndarray | tf.Tensor | tf.RaggedTensor


def infer_schema(
    thing: Any,
    *,
    seq_length: SeqLength = DEFAULT_LENGTH,
    records: int = streams.SAMPLE_RECORDS,
    batched: bool | None = None,
    dialect: Dialect | None = None,
) -> Schema:
    """The schema of a Keras model, record files, a Dataset, a Sequence, arrays or a table.

    Free text, identifiers and images are not copied. But ranges, quantiles and small sets of
    recurring values are, so this is no privacy guarantee.

    Args:
        thing: What to describe.
        seq_length: The length at which a model's open axes are tried. A list gives one length for
            each such axis, and a dict gives them by the name of the input.
        records: How many of the first records are read; fewer if they are large.
        batched: Whether a Dataset holds batches. By default it does, if it could.
        dialect: The kind of RecordIO file, as for ``read``.

    Returns:
        The schema, from which ``from_schema`` generates records.

    Raises:
        TypeError: If the thing is of no kind that can be described.
        ValueError: If it holds no records, or is a model that refuses the inferred inputs.

    >>> infer_schema({"size": np.array([3, 9, 4, 5]), "kind": np.array(["a", "b", "a", "b"])})
    Schema({'size': {'type': 'int64', 'low': 3, 'high': 10},
            'kind': {'type': 'string', 'choices': ['a', 'b']}})
    """
    return likeness_of(thing, None, seq_length, records, batched, dialect).schema


def likeness_of(
    thing: Any, fields: Any, seq_length: SeqLength, records: int, batched: bool | None, dialect: Any
) -> Likeness:
    """What is inferred about ``thing``, with ``fields`` in place of those of the same names."""
    default_length(seq_length)  # which checks it
    records = arguments.positive(records=records)
    batched = None if batched is None else arguments.flag(batched=batched)
    # A given field may be tied to an inferred one, so the ties are checked only when they meet.
    given = named_fields(
        fields if isinstance(fields, Mapping) else Schema({} if fields is None else fields)
    )
    if _has_suffix(thing, ".keras"):
        if not os.path.exists(thing) and "://" not in os.fspath(thing):
            raise FileNotFoundError(f"There is no model file {os.fspath(thing)!r}.")
        thing = keras.saving.load_model(os.fspath(thing))
    if isinstance(thing, keras.Model):
        found = model_likeness(thing, seq_length, given)
    else:
        found = _in_memory(thing, records, batched) or _stored(thing, records, batched, dialect)
    for name in given:
        if name not in found.schema:
            near = arguments.suggestion(name, found.schema)
            raise ValueError(f"schema= has a field {name!r}, which was not inferred.{near}")
    if isinstance(thing, keras.Model):
        return found
    merged = dict(found.schema) | given
    shapes = {n: f.shape for n, f in merged.items() if not (f.length or f.length_of or f.mask_of)}
    for name, shape in with_lengths(shapes, seq_length).items():
        if shape != shapes[name]:
            merged[name] = merged[name].replace(shape=shape)
    return dataclasses.replace(found, schema=Schema(merged))


def _in_memory(thing: Any, records: int, batched: bool | None) -> Likeness | None:
    if isinstance(thing, Likeness):
        return thing
    if isinstance(thing, tf.data.Dataset | keras.utils.Sequence):
        return streams.data_likeness(thing, records, batched)
    if _are_all(thing, tf.TypeSpec):
        layout = name_parts(tuple(thing) if isinstance(thing, list) else thing)[0]
        return Likeness(Schema(thing), layout)
    if _has_suffix(thing, ".json") or _is_schema(thing):
        return Likeness(Schema(thing))
    if isinstance(thing, _ARRAYS) and not _is_path(thing) and not _has_loose_cells(thing):
        return streams.data_likeness(thing, records, batched)
    return None


def _stored(thing: Any, records: int, batched: bool | None, dialect: Any) -> Likeness:
    # Imported late, so that imitating a model loads no file or table code.
    from tfsynth import files, tables
    from tfsynth.mock import stored

    if tfds.is_dataset(thing):
        features = tfds.load(thing)
        return Likeness(Schema(tfds.fields_of(features)), tfds.structure_of(features), "example")
    if tables.is_table(thing):
        return stored.table_likeness(thing, records)
    if _is_path(thing) or isinstance(thing, files.FileSet):
        return stored.files_likeness(thing, records, dialect)
    if isinstance(thing, Iterable):
        return streams.data_likeness(thing, records, batched)
    wrap = " Wrap a layer in a keras.Model." if isinstance(thing, keras.Layer) else ""
    raise TypeError(
        "Only a Keras model, the path of record files, a tf.data.Dataset, a Sequence, arrays or a "
        f"table can be imitated; got {type(thing).__name__}.{wrap}"
    )


def _has_suffix(thing: Any, suffix: str) -> bool:
    return isinstance(thing, _PATH) and os.fspath(thing).lower().endswith(suffix)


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


def _are_all(nest: Any, kind: Any) -> bool:
    if isinstance(nest, Mapping):
        nest = list(nest.values())
    if isinstance(nest, list | tuple):
        return bool(nest) and all(_are_all(part, kind) for part in nest)
    return isinstance(nest, kind)
