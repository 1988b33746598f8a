"""The source that imitates a thing."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Self, Unpack

from tfsynth.mock.inference import Dialect, Keep, Reading, likeness_of
from tfsynth.mock.lengths import SeqLength, default_length
from tfsynth.mock.likeness import Likeness
from tfsynth.sources import FromSchema, Options, dataset_function


class Like(FromSchema, self_contained=True):
    """Random records like those of a Keras model, record files, a Dataset, arrays or a table.

    This is `from_schema(infer_schema(thing))` in the thing's own structure. For a compiled model
    that is `(inputs, labels)`, and for another the inputs alone. It holds no real text or
    identifier unless `keep` allows that, but its statistics are no privacy guarantee.

    Args:
        thing: What to imitate: a Keras model or its file, the path of record files, a Dataset, a
            Sequence, arrays, tensor specs or a table.
        seq_length: The length of every axis that the thing leaves open: by default 128, or for a
            model that refuses that, one that it takes. A list gives one length for each such axis,
            and a dict gives them by the name of the input.
        label: The name or position of the field that is the label. Each of its classes gets
            distributions and correlations of its own.
        keep: The fields whose real categories and class names may be copied, or True for all.
            The others get stand-ins.
        schema: Fields that replace the inferred ones of the same names. For a model they also
            supply what cannot be inferred.
        learnable: Whether the labels are a hidden function of the inputs, and not random. They
            keep their distribution, and the source then has a `baseline`.
        task_seed: Picks that function.
        records: How many records of the data are read to describe it. By default 10,000, or ten
            times as many if a class of the label is rare.
        batched: Whether the elements of a Dataset or an iterable are batches, as for `write`.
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
        seq_length: SeqLength | None = None,
        label: str | int | None = None,
        keep: Keep = (),
        schema: Any = None,
        learnable: bool = False,
        task_seed: int = 0,
        records: int | None = None,
        batched: bool | None = None,
        dialect: Dialect | None = None,
        **options: Unpack[Options],
    ) -> None:
        keep = keep if isinstance(keep, str) or not isinstance(keep, Iterable) else list(keep)
        if keep and Likeness.of(thing):
            raise ValueError("A mock no longer has the real values; pass keep to a new Like(data).")
        reading = Reading(label, keep, records, batched, dialect, by_class=not learnable)
        self._likeness = likeness = likeness_of(thing, schema, seq_length, reading)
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

    def own_arguments(self) -> dict[str, Any]:
        # What was inferred, and not the thing, which may be huge, gone or different by then.
        others = {key: value for key, value in super().own_arguments().items() if key != "schema"}
        return {"thing": dict(vars(self._likeness))} | others

    def recipe_arguments(self) -> dict[str, Any]:
        described = vars(self._likeness) | {"schema": self._recipe_schema()}
        return self.own_arguments() | {"thing": described}

    @classmethod
    def from_recipe(cls, /, **arguments: Any) -> Self:
        # Anything else could be a path, and a recipe may come from anyone's file.
        if not (likeness := Likeness.of(arguments.pop("thing", None))):
            raise ValueError(
                "The recipe of a Like holds the inferred schema, as get_config gives it."
            )
        return cls(likeness, **arguments)


like = dataset_function(Like, "like")
