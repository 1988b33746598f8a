"""Records that a schema describes."""

import re
from typing import Any, Unpack

import tensorflow as tf

from tfsynth import arguments
from tfsynth.random import Random
from tfsynth.schema import Schema, types
from tfsynth.schema.kinds.unique import capacity
from tfsynth.schema.structure import arrange, name_parts
from tfsynth.sources.baseline import Baseline
from tfsynth.sources.construction import dataset_function
from tfsynth.sources.fields.learnable import (
    HiddenFunction,
    LearnableDrawing,
    hidden_function,
    without_dependence,
)
from tfsynth.sources.fields.sampler import Drawing, cut
from tfsynth.sources.info import Info
from tfsynth.sources.options import Options
from tfsynth.sources.source import Batch, Source

# To separate fields that were drawn together, XLA compiles their draw again for each of them.
_MOST_COMPILED_APART = 3


class FromSchema(Source, self_contained=True):
    """Random records with the fields of a schema: a dict, or `(the others, label)`.

    Reordering fields changes no value, and adding one changes only those that are tied to it.

    Args:
        schema: A `Schema`, or anything that makes one: a dict, a JSON file, tensor specs, a
            `tf.io` feature spec, or one of the presets imagenet, coco, bert and causal-lm.
        seq_length: The length that -1 stands for in the schema.
        label: The name or position of the field that is the label.
        learnable: Whether the label is a hidden function of the other fields, and not random. It
            keeps its distribution, and the source then has a `baseline`.
        task_seed: Picks that function.
        **options: The options of every `Source`.

    Example:
        >>> source = FromSchema({"ids": {"type": "int32", "shape": [-1]}}, seq_length=16)
        >>> source[0]["ids"].shape
        (32, 16)
    """

    # Whether a learnable source makes its inputs easier to tell apart; see `HiddenFunction`.
    streaks = False

    def __init__(
        self,
        schema: Any,
        *,
        seq_length: int = 128,
        label: str | int | None = None,
        learnable: bool = False,
        task_seed: int = 0,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(**options)
        self.schema = Schema(schema)
        if not self.schema:
            raise ValueError('The schema has no fields; give one, as in {"x": {"type": "int32"}}.')
        self.seq_length = arguments.integer(1, 2**30, seq_length=seq_length)
        self.label = None if label is None else label_name(list(self.schema), label)
        self.learnable = arguments.flag(learnable=learnable)
        self.task_seed = arguments.integer(0, 2**64 - 1, task_seed=task_seed)
        self._structure = self._record_structure()
        self._hidden = self._hidden_function() if self.learnable else None
        self.info = self._described()
        for name, field in self.schema.items():
            if (self.size or 0) > capacity(field):
                raise ValueError(
                    f"Field {name!r}: {field.type} has no room for {self.size:,} unique values; "
                    "use a wider type."
                )

    def generate(self, rng: Random, index: tf.Tensor) -> Batch:
        if self._hidden is None:
            padded = Drawing(self.schema, self.seq_length, rng).padded()
        else:
            padded = LearnableDrawing(
                self._hidden.schema, self.seq_length, rng, self._hidden
            ).padded()
        return padded if self.finishes else self._arranged(padded)

    def finish(self, block: Batch) -> Batch:
        return self._arranged(block) if self.finishes else block

    @property
    def finishes(self) -> bool:
        is_dense = not any(f.ragged or f.type in types.TEXT for f in self.schema.values())
        return not is_dense or len(self.schema) > _MOST_COMPILED_APART

    @property
    def baseline(self) -> Baseline | None:
        return None if self._hidden is None else self._hidden.baseline

    def own_arguments(self) -> dict[str, Any]:
        # The schema itself, and not its file, which may have changed since.
        own = {"schema": self.schema, "seq_length": self.seq_length, "label": self.label}
        # At their defaults these stay out, so that the recipes of 1.0 remain the same.
        newer = {"learnable": self.learnable, "task_seed": self.task_seed}
        return own | {name: value for name, value in newer.items() if value}

    def recipe_arguments(self) -> dict[str, Any]:
        return self.own_arguments() | {"schema": self._recipe_schema()}

    def _recipe_schema(self) -> dict[str, Any]:
        # A default changes no record, and recipes of 1.0 lack it.
        return {name: field.replace(default=None).to_dict() for name, field in self.schema.items()}

    def _described(self) -> Info:
        # Arranging it turns the lists of a recipe's JSON into tuples again.
        names = name_parts(arrange(self._structure, {name: name for name in self.schema}))[1]
        fields = {name: self.schema[stored] for name, stored in names.items() if stored is not None}
        classes = {name: field.class_names for name, field in fields.items() if field.class_names}
        units = {name: field.unit for name, field in fields.items() if field.unit}
        label = "y" if "y" in classes else next(iter(classes)) if len(classes) == 1 else None
        return Info(self.schema, names, classes, label, units)

    def _record_structure(self) -> Any:
        """A record with the name of a field in each place."""
        others = {name: name for name in self.schema if name != self.label}
        return others if self.label is None else (others, self.label)

    def _hidden_function(self) -> HiddenFunction:
        if not isinstance(self._structure, tuple | list) or len(self._structure) < 2:
            raise ValueError(
                "learnable=True needs a label: pass label= with the name of a field, or compile "
                "the model with a loss."
            )
        parts = map(tf.nest.flatten, self._structure[:2])
        inputs, labels = (tuple(name for name in self.schema if name in part) for part in parts)
        schema = without_dependence(self.schema, labels)
        return hidden_function(
            schema, self.seq_length, inputs, labels, self.task_seed, self.streaks
        )

    def _arranged(self, padded: Batch) -> Batch:
        return arrange(self._structure, cut(self.schema, padded))


def label_name(names: list[str], label: Any) -> str:
    """The field that the argument ``label`` means."""
    if isinstance(label, str) and label not in names and re.fullmatch(r"-?[0-9]+", label):
        label = int(label)  # as the command line gives a position
    if not isinstance(label, str):
        if isinstance(label, list | tuple):
            raise TypeError(f"label must be the name or position of one field, got {label!r}.")
        label = names[arguments.integer(-len(names), len(names) - 1, label=label)]
    if names == [label]:
        raise ValueError(f"label={label!r} would leave no other field; leave label out.")
    return arguments.one_of(names, label=label)


from_schema = dataset_function(FromSchema, "from_schema")
