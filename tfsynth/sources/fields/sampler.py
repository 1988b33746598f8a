"""Draws all the fields of a schema, padded, and then cuts them to their lengths."""

import contextlib
import functools
import itertools
import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth.random import Random, label_number
from tfsynth.schema import Field, Schema, types
from tfsynth.sources.fields.numbers import CHANCE_STEPS, Floor, draw_choices, draw_numbers, method
from tfsynth.sources.fields.ranges import ranges_of
from tfsynth.sources.fields.text import draw_image, draw_sizes, draw_text, join_text

# "parts" has each field's padded values, and "lengths" its lengths along each axis that varies.
# "shared" and "held" have the values and the presence of several fields at once, by their names.
Padded = dict[str, dict[Any, Any]]

# Fields of up to this many values are drawn together. Larger ones are not worth the extra copy.
_SMALL = 8


@dataclass(frozen=True)
class _Extent:
    shape: list[int]  # padded
    lengths: dict[int, tf.Tensor]
    main_axis: int  # the one that other fields can be tied to
    longest: int | None = None  # along that axis, where a padded field has room for more


class Drawing:
    """The draws for one block. Each field has a stream of its own name, so none affects another."""

    def __init__(
        self, schema: Schema, seq_length: int, rng: Random, alone: Container[str] = ()
    ) -> None:
        self._schema, self._seq_length, self._rng = schema, seq_length, rng
        self._alone = alone  # the fields that may not be drawn together with others
        self._extents: dict[str, _Extent] = {}
        self._parts: dict[str, list[tf.Tensor]] = {}

    def padded(self) -> Padded:
        """All the fields as dense tensors, for ``cut``."""
        padded: Padded = {"parts": {}, "lengths": {}, "shared": self.draw_together(), "held": {}}
        shared = set(itertools.chain(*padded["shared"]))
        for name, field in self._schema.items():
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
        groups: dict[Any, tuple[str, ...]] = {}
        for name, field in self._schema.items():
            with _about(name):
                shape = self.extent(name).shape
                if math.prod(shape) <= _SMALL and _is_plain(field) and name not in self._alone:
                    key = field.type, method(field), len(field.quantiles or ()), *shape
                    groups[key] = (*groups.get(key, ()), name)
        shared = {}
        for names in groups.values():
            fields, shape = [self._schema[name] for name in names], self.extent(names[0]).shape
            draw = draw_choices if fields[0].type in types.TEXT else draw_numbers
            shared[names] = draw(self._streams(names), fields, shape)
        self._parts |= {name: [values] for name, values in _apart(shared).items()}
        return shared

    def _streams(self, names: Sequence[str]) -> Random:
        """A stream with an axis for the names, along which each has its own key."""
        labels = np.array([label_number(name) for name in names], np.uint64)
        return self._rng.at(self._rng.index[:, None]).fold(labels[None])

    @functools.cached_property
    def _held(self) -> dict[str, tf.Tensor]:
        return _apart(self._presence)

    @functools.cached_property
    def _presence(self) -> dict[tuple[str, ...], tf.Tensor]:
        """1 where an optional field is present. Tied fields share a draw, and so their absences."""
        names = [name for name, field in self._schema.items() if field.present < 1]
        rng = self._streams([self._leader(name) for name in names])
        limits = [round(self._schema[name].present * CHANCE_STEPS) for name in names]
        held = rng.integers("present", high=CHANCE_STEPS) < np.array(limits, np.int64)
        return {tuple(names): tf.cast(held, tf.int32)}

    def _field(self, name: str) -> Field:
        """The field, with ``seq_length`` for -1 in its pairs."""
        field = self._schema[name]
        changes: dict[str, Any] = {}
        for key in ("length", "steps", "nbytes", "words"):
            span = getattr(field, key)
            if isinstance(span, tuple) and -1 in span:
                least, most = (self._seq_length if end < 0 else end for end in span)
                changes[key] = (least, max(least, most))
        if field.length_quantiles and -1 in field.length_quantiles:
            most = (changes.get("length") or changes["nbytes"])[1]
            changes["length_quantiles"] = [
                most if n < 0 else min(n, most) for n in field.length_quantiles
            ]
        return field.replace(**changes) if changes else field

    def values(self, name: str) -> list[tf.Tensor]:
        """A field's padded values, or the numbers that its text is made from."""
        if name not in self._parts:
            self._parts[name] = self.draw(name, self._rng.fold(name), self._field(name))
        return self._parts[name]

    def draw(self, name: str, rng: Random, field: Field) -> list[tf.Tensor]:
        """Draw what ``values`` gives for one field."""
        shape = self.extent(name).shape
        if math.prod(shape) > 2**30:
            raise ValueError(f"the shape {shape} is more than a record of 1 GiB can hold.")
        if field.image_shape:
            sides = [self._side(rng, field, shape, axis) for axis in (0, 1)]
            return draw_image(rng, field, shape, sides)
        if field.type in types.TEXT:
            return draw_text(rng, field, shape)
        values = self._numbers(name, rng, field, shape)
        if field.pad is None:
            return [values]
        pad = tf.constant(np.array(field.pad, types.numpy_type(field.type)))
        return [tf.where(self.real(name), values, pad)]

    def _numbers(self, name: str, rng: Random, field: Field, shape: list[int]) -> tf.Tensor:
        if field.count_of:
            return self._count(field, field.count_of)
        if field.copy_of:
            return self._alike(field, "copy_of", shape)
        if field.mask_of:
            values = self._mask(field.mask_of, shape)
        elif field.positions:
            values = self._positions(name, field, shape)
        elif field.segments:
            sizes = self._tied_lengths(name)[0][:, None]
            first = rng.integers("first", [1], low=1, high=tf.maximum(sizes, 2), dtype=tf.int32)
            values = self._steps(name) >= first
        elif field.index_of:
            values = self._indices(rng, field, field.index_of, shape)
        elif field.at_least:
            words = self._rng.fold(field.at_least).words("values", shape)
            return draw_numbers(
                rng, [field], shape, Floor(self._alike(field, "at_least", shape), words)
            )
        else:
            return draw_numbers(rng, [field], shape)
        return tf.broadcast_to(tf.cast(values, field.type), [self._rng.index.shape[0], *shape])

    def real(self, name: str) -> tf.Tensor:
        """Where a padded field is not padding, to broadcast against its values."""
        extent = self.extent(name)
        return real_places(self._schema[name], extent.lengths, extent.shape)

    def _mask(self, other: str, shape: list[int]) -> tf.Tensor:
        extent = self.extent(other)
        own = extent.shape[: extent.main_axis + 1]
        if shape[: len(own)] != own:
            raise ValueError(
                f"a mask of {other!r} needs a shape that starts with {own}, not {shape}."
            )
        return tf.reshape(self.real(other), [-1, *own, *[1] * (len(shape) - len(own))])

    def _steps(self, name: str) -> tf.Tensor:
        """The places along the last axis, from the first real one."""
        extent = self.extent(name)
        places, last = tf.range(extent.shape[-1]), len(extent.shape) - 1
        if self._schema[name].pad_left and last in extent.lengths:
            return places - (extent.shape[-1] - extent.lengths[last][..., None])
        return places

    def _positions(self, name: str, field: Field, shape: list[int]) -> tf.Tensor:
        start = int(ranges_of(field)[0].low or 0)
        if start + shape[-1] > min(types.whole_limit(field.type), 2**63):
            raise ValueError(
                f"{field.type} cannot count up to {start + shape[-1]}; use a wider type."
            )
        return tf.cast(self._steps(name), tf.int64) + start

    def _indices(self, rng: Random, field: Field, other: str, shape: list[int]) -> tf.Tensor:
        sizes, most = self._tied_lengths(other)
        if most > types.whole_limit(field.type):
            raise ValueError(f"{field.type} cannot count up to {most}; use a wider type.")
        sizes = tf.reshape(tf.cast(sizes, tf.int64), [-1, *[1] * len(shape)])
        # A record that is shorter than `low` gets its last place.
        low = tf.clip_by_value(sizes - 1, 0, ranges_of(field)[0].low or 0)
        share = rng.integers("values", shape, high=CHANCE_STEPS)
        places = low + tf.bitwise.right_shift(share * (sizes - low), 32)
        return places + (most - sizes) if self._schema[other].pad_left else places

    def _side(
        self, rng: Random, field: Field, shape: list[int], axis: int
    ) -> tuple[tf.Tensor, int]:
        """The height or the width of each image, and the most that it can be."""
        side, which = (field.image_shape or ())[axis], ("height", "width")[axis]
        if not isinstance(side, str):
            return draw_sizes(rng, which, shape, types.ends(side))
        stated = self._schema[side]
        if stated.choices:
            least, most = np.min(stated.choices), np.max(stated.choices)
        else:
            least, beyond = ranges_of(stated)[0].bounds
            most = beyond - 1
        longest = types.LONGEST_SIDE[field.image or ""]
        if not 1 <= least <= most <= longest:
            raise ValueError(
                f"its {which} is {side!r}, which may be {least} to {most}; give that field a low "
                f"of 1 or more, and a high of at most {longest + 1:,}."
            )
        sizes = tf.reshape(tf.cast(self.values(side)[0], tf.int32), [-1])
        return self._spread(sizes, shape), int(most)

    def _count(self, field: Field, other: str) -> tf.Tensor:
        counts, most = self._tied_lengths(other)
        if most >= types.whole_limit(field.type):
            raise ValueError(f"{field.type} cannot count up to {most}; use a wider type.")
        return tf.cast(tf.reshape(counts, [-1, *field.shape]), field.type)

    def _alike(self, field: Field, key: str, shape: list[int]) -> tf.Tensor:
        """The values of the field that ``key`` names, which must suit this one's."""
        other = getattr(field, key)
        if (self._schema[other].type, self.extent(other).shape) != (field.type, shape):
            raise ValueError(f"{key} needs {other!r} to have the same type, shape and length.")
        return self.values(other)[0]

    def extent(self, name: str) -> _Extent:
        """A field's padded shape, and its lengths."""
        if name not in self._extents:
            self._extents[name] = self._measure(name, self._field(name))
        return self._extents[name]

    def _measure(self, name: str, field: Field) -> _Extent:
        lengths = {}
        shape = [self._seq_length if size < 0 else size for size in field.shape]
        axis = field.shape.index(-1) if -1 in field.shape else 0
        if field.mask_of:
            masked = self.extent(field.mask_of)
            if -1 in field.shape:
                shape[: masked.main_axis + 1] = masked.shape[: masked.main_axis + 1]
            return _Extent(shape, masked.lengths, masked.main_axis, masked.longest)
        if field.steps or field.present < 1:
            shape = shape or [1]
        if field.steps:
            if isinstance(field.steps, str):
                lengths[0], most = self._tied_lengths(field.steps)
            else:
                lengths[0], most = draw_sizes(self._rng.fold(name), "steps", [], field.steps)
            shape, axis = [most, *shape], axis + 1
            lengths[1] = self._full(shape, 1)
        longest = None
        if field.length:
            rng, each = self._rng.fold(name), shape[:1] if field.steps else []
            sizes, shape[axis] = draw_sizes(
                rng, "length", each, field.length, field.multiple, field.length_quantiles
            )
            lengths[axis] = self._spread(sizes, shape[:axis])
        elif field.length_of:
            leader = self.extent(field.length_of)
            sizes, most = self._tied_lengths(field.length_of)
            shape[axis], longest = most * field.multiple, (leader.longest or most) * field.multiple
            if leader.lengths or field.pad is not None:
                lengths[axis] = self._spread(sizes * field.multiple, shape[:axis])
        if field.pad is not None and -1 not in field.shape:
            longest, shape[0] = longest or shape[0], field.shape[0]
            if longest > shape[0]:
                raise ValueError(f"a length of {longest} does not fit the shape {shape}.")
        if field.present < 1:
            lengths[0] = self._held[name] * lengths.get(0, shape[0])
        return _Extent(shape, lengths, 0 if field.steps else axis, longest)

    def _tied_lengths(self, name: str) -> tuple[tf.Tensor, int]:
        """Each record's number of steps or items of a field, and the most that there can be."""
        extent = self.extent(name)
        axis, most = extent.main_axis, extent.shape[extent.main_axis]
        if axis not in extent.lengths or not all(extent.shape[:axis]):
            sizes = self._full([most], 0)
        else:
            sizes = extent.lengths[axis][(slice(None), *[0] * axis)]
        if axis and 0 in extent.lengths:
            sizes = tf.where(extent.lengths[0] > 0, sizes, 0)
        return sizes, most

    def _leader(self, name: str) -> str:
        field = self._schema[name]
        other = field.steps if isinstance(field.steps, str) else field.length_of
        return name if other is None else self._leader(other)

    def _full(self, shape: list[int], axis: int) -> tf.Tensor:
        return tf.fill([self._rng.index.shape[0], *shape[:axis]], shape[axis])

    def _spread(self, sizes: tf.Tensor, shape: list[int]) -> tf.Tensor:
        sizes = sizes[(..., *[None] * (len(shape) + 1 - sizes.shape.rank))]
        return tf.broadcast_to(sizes, [sizes.shape[0], *shape])


def real_places(field: Field, lengths: dict[int, tf.Tensor], shape: Sequence[int]) -> tf.Tensor:
    """Where a field's values lie within their lengths, to broadcast against the values."""
    masks = []
    for axis, sizes in lengths.items():
        places, sizes = tf.range(shape[axis]), sizes[..., None]
        real = places >= shape[axis] - sizes if field.pad_left else places < sizes
        masks.append(real[(..., *[None] * (len(shape) - axis - 1))])
    return functools.reduce(tf.logical_and, masks)


def _is_plain(field: Field) -> bool:
    """Whether the field is one draw, which needs no other field's values."""
    if field.pad is not None or field.tensor_shape is not None:
        return False
    if field.type in types.TEXT:
        return bool(field.choices and not field.words and not method(field).endswith("rows"))
    tied = field.count_of or field.at_least or field.mask_of or field.index_of or field.copy_of
    alone = field.positions or field.segments or field.boxes or field.zipf is not None
    return not (tied or alone or field.per_place)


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
        texts = join_text(field, parts)
        return tf.where(real_places(field, lengths, texts.shape[1:]), texts, field.pad)
    levels = []
    for axis in range(max(lengths, default=-1) + 1):
        size, own = parts[0].shape[1], lengths.pop(axis, None)
        levels.append((size, own, tf.shape(parts[0], tf.int64)[0]))
        kept = None if own is None else tf.where(tf.reshape(tf.sequence_mask(own, size), [-1]))
        parts = [_merged(part, kept) for part in parts]
        lengths = {deeper: _merged(sizes, kept) for deeper, sizes in lengths.items()}
    values = join_text(field, parts) if field.type in types.TEXT else parts[0]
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
