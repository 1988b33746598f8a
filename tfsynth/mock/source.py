"""The source that imitates a thing."""

from collections.abc import Mapping
from typing import Any, Self, Unpack

import tensorflow as tf

from tfsynth.mock.inference import Dialect, likeness_of
from tfsynth.mock.likeness import Likeness
from tfsynth.mock.streams import SAMPLE_RECORDS
from tfsynth.schema import Schema
from tfsynth.sources import Batch, FromSchema, Options, dataset_function


class Like(FromSchema):
    """Random records like those of a Keras model, record files, a Dataset, arrays or a table.

    This is ``from_schema(infer_schema(thing))`` in the thing's own structure. For a compiled model
    that is ``(inputs, labels)``, and for another the inputs alone. ``schema`` holds fields that
    replace the inferred ones of the same names; ``records``, ``batched`` and ``dialect`` are as
    for ``infer_schema``. It is no privacy guarantee.

    >>> import keras
    >>> model = keras.Sequential([keras.Input([None], dtype="int32"), keras.layers.Embedding(9, 4)])
    >>> model.compile(loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    >>> ids, labels = Like(model, seq_length=50)[0]
    >>> ids.shape, int(ids.max()), labels.shape, int(labels.max())
    ((32, 50), 8, (32, 50), 3)
    """

    def __init__(
        self,
        thing: Any,
        *,
        seq_length: int = 128,
        label: str | int | None = None,
        schema: Any = None,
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
        super().__init__(likeness.schema, seq_length=seq_length, label=label, **options)
        self.payload = likeness.payload
        layout = likeness.layout
        has_label = isinstance(layout, tuple | list) and list(layout[1:]) == [self.label]
        if layout is not None and (label is None or has_label):
            self._structure = layout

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
        return {"thing": self._likeness, "seq_length": self.seq_length, "label": self.label}

    def recipe_arguments(self) -> dict[str, Any]:
        described = vars(self._likeness) | {"schema": self.schema.to_dict()}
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
