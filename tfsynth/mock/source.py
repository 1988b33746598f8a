"""The source that imitates a thing."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self, Unpack

import tensorflow as tf

from tfsynth.mock.inference import Dialect, likeness_of
from tfsynth.mock.lengths import DEFAULT_LENGTH, SeqLength, default_length
from tfsynth.mock.likeness import Likeness
from tfsynth.mock.streams import SAMPLE_RECORDS
from tfsynth.schema import Schema
from tfsynth.sources import Batch, FromSchema, Options, dataset_function


class Like(FromSchema, self_contained=True):
    """Random records like those of a Keras model, record files, a Dataset, arrays or a table.

    This is `from_schema(infer_schema(thing))` in the thing's own structure. For a compiled model
    that is `(inputs, labels)`, and for another the inputs alone. It is no privacy guarantee.

    Args:
        thing: What to imitate: a Keras model or its file, the path of record files, a Dataset, a
            Sequence, arrays, tensor specs or a table.
        seq_length: The length of every axis that the thing leaves open. A list gives one length
            for each such axis, and a dict gives them by the name of the input.
        label: The name or position of the field that is the label.
        schema: Fields that replace the inferred ones of the same names. For a model they also
            supply what cannot be inferred.
        learnable: Whether the labels are a hidden function of the inputs, and not random. They
            keep their distribution, and the source then has a `baseline`.
        task_seed: Picks that function.
        records: How many records of the data are read to describe it.
        batched: Whether a Dataset holds batches. By default it does, if it could.
        dialect: The kind of RecordIO file, as for `read`.
        **options: The options of every `Source`.

    Example:
        >>> import keras
        >>> model = keras.Sequential([keras.layers.Embedding(9, 4)])
        >>> model.compile(loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        >>> source = Like(model, seq_length=50)
        >>> ids, labels = source[0]
        >>> ids.shape, int(ids.max()), labels.shape, int(labels.max())
        ((32, 50), 8, (32, 50), 3)
    """

    def __init__(
        self,
        thing: Any,
        *,
        seq_length: SeqLength = DEFAULT_LENGTH,
        label: str | int | None = None,
        schema: Any = None,
        learnable: bool = False,
        task_seed: int = 0,
        records: int = SAMPLE_RECORDS,
        batched: bool | None = None,
        dialect: Dialect | None = None,
        **options: Unpack[Options],
    ) -> None:
        self._likeness = likeness = likeness_of(
            thing, schema, seq_length, records, batched, dialect
        )
        if likeness.batch_size:
            options = Options(batch_size=likeness.batch_size, drop_remainder=True) | options
        super().__init__(
            likeness.schema,
            seq_length=default_length(seq_length),
            label=label,
            learnable=learnable,
            task_seed=task_seed,
            **options,
        )
        self.info = dataclasses.replace(self.info, payload=likeness.payload)

    def _record_structure(self) -> Any:
        layout = self._likeness.layout
        has_label = isinstance(layout, tuple | list) and list(layout[1:]) == [self.label]
        if layout is not None and (self.label is None or has_label):
            return layout
        return super()._record_structure()

    def __getitem__(self, index: int) -> Batch:
        batch = super().__getitem__(index)
        if not self._likeness.for_model:
            return batch
        # Keras refuses text in a NumPy array.
        return tf.nest.map_structure(
            lambda x: tf.constant(x) if x.dtype.name == "object" else x, batch
        )

    def own_arguments(self) -> dict[str, Any]:
        # What was inferred, and not the thing, which may be huge, gone or different by then.
        others = {key: value for key, value in super().own_arguments().items() if key != "schema"}
        return {"thing": self._likeness} | others

    def recipe_arguments(self) -> dict[str, Any]:
        described = vars(self._likeness) | {"schema": self._recipe_schema()}
        return self.own_arguments() | {"thing": described}

    @classmethod
    def from_recipe(cls, /, **arguments: Any) -> Self:
        described = arguments.pop("thing", None)
        if not isinstance(described, Mapping) or not isinstance(described.get("schema"), Mapping):
            raise ValueError(
                "The recipe of a Like holds the inferred schema, as get_config gives it."
            )
        return cls(Likeness(**{**described, "schema": Schema(described["schema"])}), **arguments)


like = dataset_function(Like, "like")
