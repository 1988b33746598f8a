"""Draws all the fields of a schema, padded, and then cuts them to their lengths."""

import contextlib
import functools
import itertools
import math
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth.random import Random, label_number
from tfsynth.schema import Field, Schema, types
from tfsynth.schema.kinds import kind_of
from tfsynth.schema.kinds.base import Extent, Slot, real_places
from tfsynth.schema.kinds.cases import has_classes, variants
from tfsynth.schema.kinds.choices import draw_places
from tfsynth.schema.kinds.correlations import Copula, width_of
from tfsynth.schema.kinds.lengths import measure, with_length
from tfsynth.schema.kinds.ranges import ordered
from tfsynth.schema.kinds.skew import CHANCE_STEPS

# "parts" has each field's padded values, and "lengths" its lengths along each axis that varies.
# "shared" and "held" have the values and the presence of several fields at once, by their names.
Padded = dict[str, dict[Any, Any]]

# Fields of up to this many values are drawn together. Larger ones are not worth the extra copy.
_SMALL = 8


@dataclass(frozen=True, eq=False, kw_only=True)
class GivenWords(Random):
    """A stream whose draws are all made from these words."""

    given: tf.Tensor

    def words(self, name: str, shape: Sequence[int] = ()) -> tf.Tensor:
        return tf.reshape(self.given, [*self.given.shape[: self.index.shape.rank], *shape])


class Drawing:
    """The draws for one block. Each field has a stream of its own name, unless it is correlated."""

    def __init__(
        self, schema: Schema, seq_length: int, rng: Random, alone: Container[str] = ()
    ) -> None:
        self.schema: Mapping[str, Field] = schema
        self.seq_length, self.rng = seq_length, rng
        self._copula = _copula(schema)
        self._correlated = self._copula.places if self._copula else {}
        self._places: dict[str, tf.Tensor] = {}
        self._alone = alone  # the fields that may not be drawn together with others
        self._extents: dict[str, Extent] = {}
        self._parts: dict[str, list[tf.Tensor]] = {}

    def padded(self) -> Padded:
        """All the fields as dense tensors, for ``cut``."""
        padded: Padded = {"parts": {}, "lengths": {}, "shared": self.draw_together(), "held": {}}
        shared = set(itertools.chain(*padded["shared"]))
        for name, field in self.schema.items():
            with _about(name):
                if name not in shared:
                    padded["parts"][name] = self.values(name)
                if field.pad is not None and field.type not in types.TEXT:
                    continue
                if field.length or field.length_of or field.steps:
                    padded["lengths"][name] = self.extent(name).lengths
                elif field.present < 1:
                    padded["held"] = self._presence
        return padded

    def draw_together(self) -> dict[tuple[str, ...], tf.Tensor]:
        """Draw the small fields in groups. Each group's values have an axis for its names."""
        groups: dict[Any, dict[str, Field]] = {}
        for name in self.schema:
            with _about(name):
                field, shape = self._field(name), self.extent(name).shape
                kind, is_small = kind_of(field), math.prod(shape) <= _SMALL and field.pad is None
                if is_small and name not in self._alone and (method := kind.method(field)):
                    key = kind, field.type, method, field.given, name in self._correlated, *shape
                    groups.setdefault(key, {})[name] = field
        shared = {}
        for (kind, *_), fields in groups.items():
            names = tuple(fields)
            rng, shape = self._streams(names), self.extent(names[0]).shape
            if names[0] in self._correlated:
                words = tf.gather(self._mixed, [list(self._correlated[n]) for n in names], axis=1)
                rng = GivenWords(rng.key, rng.index, given=words)
            slot = Slot(names[0], rng, shape, self)
            shared[names] = kind.draw_together(list(fields.values()), slot)
        self._parts |= {name: [values] for name, values in _apart(shared).items()}
        return shared

    def values(self, name: str) -> list[tf.Tensor]:
        """A field's padded values, or the numbers that its text is made from."""
        if name not in self._parts:
            self._parts[name] = self.draw(name, self.stream(name), self._field(name))
        return self._parts[name]

    def places(self, name: str) -> tf.Tensor:
        """The position of each of a field's values among its choices."""
        field = self.schema[name]
        if field.choice_of:
            return self.places(field.choice_of)
        if name not in self._places:
            # The extent of a class that may be absent waits for the presence of all fields.
            shape = list(field.shape) if has_classes(field) else self.extent(name).shape
            slot = Slot(name, self.stream(name), shape, self)
            self._places[name] = draw_places([field], slot)
        return self._places[name]

    def stream(self, name: str) -> Random:
        """What a field's values are drawn from."""
        rng = self.rng.fold(name)
        if name not in self._correlated:
            return rng
        own = self._correlated[name]
        return GivenWords(rng.key, rng.index, given=self._mixed[:, own.start : own.stop])

    def is_dependent(self, name: str) -> bool:
        """Whether a field has correlations or cases."""
        return name in self._correlated or self.schema[name].given is not None

    def _field(self, name: str) -> Field:
        """The field as it is drawn."""
        field = with_length(self.schema[name], self.seq_length)
        if name not in self._correlated:
            return field
        if not field.one_hot and math.prod(self.extent(name).shape) != width_of(field):
            raise ValueError("correlations do not apply to a list; leave them out.")
        return field if field.given else ordered(field)

    @functools.cached_property
    def _mixed(self) -> tf.Tensor:
        """The words of all the correlated variables."""
        assert self._copula is not None
        given, words = self._copula.given, self._streams(self._copula.labels).words("score")
        return self._copula.mixed(words, None if given is None else self.places(given))

    def draw(self, name: str, rng: Random, field: Field) -> list[tf.Tensor]:
        """Draw what ``values`` gives for one field."""
        shape = self.extent(name).shape
        if math.prod(shape) > 2**30:
            raise ValueError(f"the shape {shape} is more than a record of 1 GiB can hold.")
        parts = kind_of(field).draw(field, Slot(name, rng, shape, self))
        if field.pad is None or field.type in types.TEXT:
            return parts
        pad = tf.constant(np.array(field.pad, types.numpy_type(field.type)))
        return [tf.where(self.real(name), parts[0], pad)]

    def extent(self, name: str) -> Extent:
        """A field's padded shape, and its lengths."""
        if name not in self._extents:
            field = with_length(self.schema[name], self.seq_length)
            self._extents[name] = measure(name, field, self)
        return self._extents[name]

    def real(self, name: str) -> tf.Tensor:
        """Where a padded field is not padding, to broadcast against its values."""
        extent = self.extent(name)
        return real_places(self.schema[name], extent.lengths, extent.shape)

    def held(self, name: str) -> tf.Tensor:
        """1 for each record that has an optional field."""
        return self._held[name]

    def _streams(self, names: Sequence[str]) -> Random:
        """A stream with an axis for the names, along which each has its own key."""
        labels = np.array([label_number(name) for name in names], np.uint64)
        return self.rng.at(self.rng.index[:, None]).fold(labels[None])

    @functools.cached_property
    def _held(self) -> dict[str, tf.Tensor]:
        return _apart(self._presence)

    @functools.cached_property
    def _presence(self) -> dict[tuple[str, ...], tf.Tensor]:
        """1 where an optional field is present. Tied fields share a draw, and so their absences."""
        groups: dict[str | None, list[str]] = {}
        for name in (name for name, field in self.schema.items() if field.present < 1):
            groups.setdefault(self.schema[name].given, []).append(name)
        return {tuple(names): self._draw_presence(names, given) for given, names in groups.items()}

    def _draw_presence(self, names: Sequence[str], given: str | None) -> tf.Tensor:
        rng = self._streams([self._leader(name) for name in names])
        shares = [[each.present for each in variants(self.schema[name])] for name in names]
        limits = np.round(np.transpose(shares) * CHANCE_STEPS).astype(np.int64)
        if given is not None:
            limits = tf.gather(limits, tf.reshape(self.places(given), [-1]))
        return tf.cast(rng.integers("present", high=CHANCE_STEPS) < limits, tf.int32)

    def _leader(self, name: str) -> str:
        field = self.schema[name]
        other = field.steps if isinstance(field.steps, str) else field.length_of
        return name if other is None else self._leader(other)


_copula = functools.lru_cache(16)(Copula.of)


@contextlib.contextmanager
def _about(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Field {name!r}: {error}") from None


def _apart(groups: dict[tuple[str, ...], tf.Tensor]) -> dict[str, tf.Tensor]:
    pairs = (zip(names, tf.unstack(tensor, axis=1)) for names, tensor in groups.items())
    return dict(itertools.chain.from_iterable(pairs))


def cut(schema: Schema, padded: Padded) -> dict[str, Any]:
    """The fields as they are delivered: apart, without their padding, and with text joined."""
    shared, held, fields = _apart(padded["shared"]), _apart(padded["held"]), {}
    for name, field in schema.items():
        parts = [shared[name]] if name in shared else padded["parts"][name]
        lengths = dict(padded["lengths"].get(name, {}))
        if name in held and not lengths:
            lengths[0] = held[name] * parts[0].shape[1]
        fields[name] = _cut_field(field, parts, lengths)
    return fields


def _cut_field(field: Field, parts: list[tf.Tensor], lengths: dict[int, tf.Tensor]) -> Any:
    if field.pad is not None and field.type in types.TEXT:
        texts = kind_of(field).join(field, parts)
        return tf.where(real_places(field, lengths, texts.shape[1:]), texts, field.pad)
    levels = []
    for axis in range(max(lengths, default=-1) + 1):
        size, own = parts[0].shape[1], lengths.pop(axis, None)
        levels.append((size, own, tf.shape(parts[0], tf.int64)[0]))
        kept = None if own is None else tf.where(tf.reshape(tf.sequence_mask(own, size), [-1]))
        parts = [_merged(part, kept) for part in parts]
        lengths = {deeper: _merged(sizes, kept) for deeper, sizes in lengths.items()}
    values = kind_of(field).join(field, parts)
    for size, own, rows in reversed(levels):
        if own is None:
            values = tf.RaggedTensor.from_uniform_row_length(values, size, rows, validate=False)
        else:
            values = tf.RaggedTensor.from_row_lengths(
                values, tf.cast(own, tf.int64), validate=False
            )
    return values


def _merged(tensor: tf.Tensor, kept: tf.Tensor | None) -> tf.Tensor:
    """The first two axes as one, and of that only the ``kept`` rows."""
    rows = tf.reshape(tensor, [tf.shape(tensor)[0] * tensor.shape[1], *tensor.shape[2:]])
    return rows if kept is None else tf.gather(rows, kept[:, 0])
