"""What every kind of field provides, and what it is given to work with."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from tfsynth.schema import deferred_tf as tf
from tfsynth.schema.draft import Draft
from tfsynth.schema.field import Field
from tfsynth.schema.kinds.observed import Findings, Keys, Observed

if TYPE_CHECKING:
    from tfsynth.random import Random


@dataclass(frozen=True)
class Extent:
    """A field's padded shape, and its lengths in a block of ``records`` records."""

    records: int
    shape: list[int]
    lengths: dict[int, tf.Tensor]
    main_axis: int  # the one that other fields can be tied to
    longest: int | None = None  # along that axis, where a padded field has room for more

    def main_lengths(self) -> tuple[tf.Tensor, int]:
        """Each record's number of steps or items, and the most that there can be."""
        axis, most = self.main_axis, self.shape[self.main_axis]
        if axis not in self.lengths or not all(self.shape[:axis]):
            sizes = tf.fill([self.records], most)
        else:
            sizes = self.lengths[axis][(slice(None), *[0] * axis)]
        if axis and 0 in self.lengths:
            sizes = tf.where(self.lengths[0] > 0, sizes, 0)
        return sizes, most


class Drawing(Protocol):
    """The draws of all the fields of a schema, for one block of records."""

    schema: Mapping[str, Field]
    seq_length: int
    rng: Random

    def values(self, name: str) -> list[tf.Tensor]: ...
    def extent(self, name: str) -> Extent: ...
    def places(self, name: str) -> tf.Tensor: ...
    def is_dependent(self, name: str) -> bool: ...
    def real(self, name: str) -> tf.Tensor: ...
    def held(self, name: str) -> tf.Tensor: ...


class Slot(NamedTuple):
    """One field's place in a drawing: its own stream, and the padded shape of a record."""

    name: str
    rng: Random
    shape: list[int]
    drawing: Drawing


class Kind:
    """One way to describe a field's values."""

    called: str  # ends the sentence "low does not apply to"
    keys: tuple[str, ...] = ()  # that it takes; by default the first tells it from other kinds
    flags: tuple[str, ...] = ()  # those of them that are True or False
    links: tuple[str, ...] = ()  # those of them that name another field
    case_keys: tuple[str, ...] = ()  # that may differ by class; without any it has no dependence

    def matches(self, field: Field | Draft) -> bool:
        value = getattr(field, self.keys[0])
        return value is not None and value is not False

    def prepare(self, field: Draft) -> None:
        """Settle the type and the shape, before the lengths are checked."""

    def check(self, field: Draft) -> None:
        """Bring the keys into their stored form, or raise an error that names the wrong one."""

    def ties(self, field: Field) -> list[tuple[str, Any]]:
        """The keys that may name another field, with their values."""
        return [(key, getattr(field, key)) for key in self.links]

    def unsuitable(self, field: Field, other: Field) -> str | None:
        """What is wrong with a field that one of those keys names, if anything."""
        return None

    def draw(self, field: Field, slot: Slot) -> list[tf.Tensor]:
        """The padded values, or for text the numbers from which ``join`` makes it."""
        return [self.draw_together([field], slot)]

    def method(self, field: Field) -> Hashable | None:
        """Equal for fields of one type and shape that can be drawn together, or None.

        Tracing and compiling cost far more for each operation than for each value, so a table's
        hundreds of columns cannot each have operations of their own.
        """
        return None

    def draw_together(self, fields: Sequence[Field], slot: Slot) -> tf.Tensor:
        """What each would get alone, from a stream whose index has an axis for the fields."""
        raise NotImplementedError

    def join(self, field: Field, parts: Sequence[tf.Tensor]) -> tf.Tensor:
        """The values for some rows of what ``draw`` gave. XLA does not compile this step."""
        return parts[0]

    def infer(self, column: Observed) -> Keys | None:
        """The keys of a field whose values are like the column's, if they are of this kind."""
        return None

    def levels(self, field: Field, column: Observed) -> np.ndarray:
        """For a field that may depend on others: small integers in the order of its values."""
        raise NotImplementedError

    def infer_cases(self, field: Field, column: Observed, groups: list[np.ndarray]) -> list[Keys]:
        """The ``case_keys`` of each group of the records that have a value."""
        raise NotImplementedError

    def relate(self, found: Findings) -> None:
        """Tie fields to others, once each has been described alone."""


def real_places(field: Field, lengths: dict[int, tf.Tensor], shape: Sequence[int]) -> tf.Tensor:
    """Where a field's values lie within their lengths, to broadcast against the values."""
    masks = []
    for axis, sizes in lengths.items():
        places, sizes = tf.range(shape[axis]), sizes[..., None]
        real = places >= shape[axis] - sizes if field.pad_left else places < sizes
        masks.append(real[(..., *[None] * (len(shape) - axis - 1))])
    return functools.reduce(tf.logical_and, masks)


def spread(sizes: tf.Tensor, shape: list[int]) -> tf.Tensor:
    """Each record's sizes, repeated along the further axes of ``shape``."""
    sizes = sizes[(..., *[None] * (len(shape) + 1 - sizes.shape.rank))]
    return tf.broadcast_to(sizes, [sizes.shape[0], *shape])


def alike(field: Field, key: str, slot: Slot) -> tf.Tensor:
    """The values of the field that ``key`` names, which must suit this one's."""
    other, drawing = getattr(field, key), slot.drawing
    if (drawing.schema[other].type, drawing.extent(other).shape) != (field.type, slot.shape):
        raise ValueError(f"{key} needs {other!r} to have the same type, shape and length.")
    return drawing.values(other)[0]
