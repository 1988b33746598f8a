"""How many values a record has: ``length``, ``length_of``, ``steps``, ``present`` and their kin."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tfsynth.arguments import integer, positive, real
from tfsynth.schema import deferred_tf as tf
from tfsynth.schema import types
from tfsynth.schema.draft import Draft, as_list, as_pair, as_rising
from tfsynth.schema.field import Field
from tfsynth.schema.kinds.base import Drawing, Extent, spread
from tfsynth.schema.kinds.distributions import describe_lengths, rounded
from tfsynth.schema.kinds.observed import Findings, Keys, Observed
from tfsynth.schema.kinds.skew import interpolated

if TYPE_CHECKING:
    from tfsynth.random import Random


def check(field: Draft) -> None:
    field.present = real(0, 1, present=field.present)
    field.multiple = positive(multiple=field.multiple)
    if field.steps is not None and not isinstance(field.steps, str):
        field.steps = as_pair(steps=field.steps)
    if field.steps and field.shape[:2] == (-1, -1):  # the steps were counted in the shape too
        field.shape = field.shape[1:]
    if field.steps:
        field.refuse(["length_of"], "a feature list, whose steps can name another field")
    if field.length_quantiles is not None:
        _check_quantiles(field)
    if field.length is not None:
        field.refuse(["length_of"], "a field with a length of its own")
        field.length = as_pair(length=field.length)
        is_list = field.shape or field.image or field.choices or field.pad is not None
        if field.type in types.TEXT and not is_list:
            field.refuse(["nbytes"], "a single text with a length")
            field.nbytes, field.length = field.length, None
    if field.length or field.length_of:
        field.shape = field.shape or (-1,)
        if -1 not in field.shape and field.pad is None:
            raise ValueError(
                f"a varying length needs -1 in the shape, such as {[-1, *field.shape]}, or a pad "
                f"value; got {list(field.shape)}."
            )
    elif field.nbytes is None:
        field.refuse(["multiple"], "a field without length, length_of or nbytes")


def _check_quantiles(field: Draft) -> None:
    field.refuse(["length_of"], "a field with length_quantiles")
    given = as_list(length_quantiles=field.length_quantiles)
    lengths = [integer(-1, length_quantiles=length) for length in given]
    as_rising(length_quantiles=[math.inf if length < 0 else length for length in lengths])
    field.length_quantiles = tuple(lengths)
    key = "nbytes" if field.length is None and field.nbytes is not None else "length"
    if getattr(field, key) is None:
        field.length = lengths[0], lengths[-1]
    span = as_pair(**{key: getattr(field, key)})
    if span != (lengths[0], lengths[-1]):
        raise ValueError(
            f"length_quantiles must start and end with the ends of {key}, which is {list(span)}; "
            f"or leave {key} out."
        )


def unsuitable(other: Field) -> str | None:
    """What keeps a field from being tied to the length of this one, if anything."""
    return None if other.ragged or other.shape else "is a single value and so has no length"


def with_length(field: Field, seq_length: int) -> Field:
    """The field, with ``seq_length`` for -1 in its pairs."""
    changes: dict[str, Any] = {}
    for key in ("length", "steps", "nbytes", "words"):
        span = getattr(field, key)
        if isinstance(span, tuple) and -1 in span:
            least, most = (seq_length if end < 0 else end for end in span)
            changes[key] = (least, max(least, most))
    if field.length_quantiles and -1 in field.length_quantiles:
        most = (changes.get("length") or changes["nbytes"])[1]
        changes["length_quantiles"] = [
            most if n < 0 else min(n, most) for n in field.length_quantiles
        ]
    return field.replace(**changes) if changes else field


def measure(name: str, field: Field, drawing: Drawing) -> Extent:
    """Draw a field's lengths."""
    lengths, records, rng = {}, drawing.rng.index.shape[0], drawing.rng
    shape = [drawing.seq_length if size < 0 else size for size in field.shape]
    axis = field.shape.index(-1) if -1 in field.shape else 0
    if field.mask_of:
        masked = drawing.extent(field.mask_of)
        if -1 in field.shape:
            shape[: masked.main_axis + 1] = masked.shape[: masked.main_axis + 1]
        return Extent(records, shape, masked.lengths, masked.main_axis, masked.longest)
    if field.steps or field.present < 1:
        shape = shape or [1]
    if field.steps:
        if isinstance(field.steps, str):
            lengths[0], most = drawing.extent(field.steps).main_lengths()
        else:
            lengths[0], most = draw_sizes(rng.fold(name), "steps", [], field.steps)
        shape, axis = [most, *shape], axis + 1
        lengths[1] = tf.fill([records, most], shape[1])
    longest = None
    if field.length:
        each = shape[:1] if field.steps else []
        sizes, shape[axis] = draw_sizes(
            rng.fold(name), "length", each, field.length, field.multiple, field.length_quantiles
        )
        lengths[axis] = spread(sizes, shape[:axis])
    elif field.length_of:
        leader = drawing.extent(field.length_of)
        sizes, most = leader.main_lengths()
        shape[axis], longest = most * field.multiple, (leader.longest or most) * field.multiple
        if leader.lengths or field.pad is not None:
            lengths[axis] = spread(sizes * field.multiple, shape[:axis])
    if field.pad is not None and -1 not in field.shape:
        longest, shape[0] = longest or shape[0], field.shape[0]
        if longest > shape[0]:
            raise ValueError(f"a length of {longest} does not fit the shape {shape}.")
    if field.present < 1:
        lengths[0] = drawing.held(name) * lengths.get(0, shape[0])
    return Extent(records, shape, lengths, 0 if field.steps else axis, longest)


def draw_sizes(
    rng: Random,
    name: str,
    shape: Sequence[int],
    span: tuple[int, int],
    multiple: int = 1,
    quantiles: Sequence[int] | None = None,
) -> tuple[tf.Tensor, int]:
    """Multiples of ``multiple`` within ``span``, and the greatest possible one."""
    least, most = -(-span[0] // multiple), span[1] // multiple
    if least > most:
        raise ValueError(f"its {name} must be a multiple of {multiple}, and none is in {[*span]}.")
    if span[1] >= 2**31:
        raise ValueError(f"its {name} of {span[1]:,} is more than a record of 1 GiB can hold.")
    if quantiles is None:
        sizes = rng.integers(name, shape, low=least, high=most + 1, dtype=tf.int32)
    else:
        counts = [max(size // multiple, least) for size in quantiles]
        sizes = tf.cast(interpolated(rng.words(name, shape), [counts], 0, whole=True), tf.int32)
    return sizes * multiple, most * multiple


def infer(column: Observed) -> Keys:
    """The shape of a field that is not padded, and the keys of its lengths."""
    shape = list(column.shape)
    open_axes = [axis for axis, size in enumerate(shape) if size < 0]
    if not open_axes:
        return {"shape": shape}
    has_steps = open_axes[:2] == [0, 1]
    varying = 1 if has_steps else 0  # among the open axes; those after it get their greatest size
    for axis, sizes in list(zip(open_axes, column.lengths))[varying + 1 :]:
        shape[axis] = int(sizes.max(initial=0))
    keys: Keys = {}
    sizes = column.lengths[varying]
    if has_steps:
        # An empty feature list suits every parser and a missing one does not, so none is absent.
        keys["steps"], shape = _span(column.lengths[0]), shape[1:]
    elif open_axes[0] == 0 and not sizes.all():
        keys["present"], sizes = _share(sizes), sizes[sizes > 0]
    if shape == [-1] and keys and (sizes == 1).all():
        return keys
    multiple = int(np.gcd.reduce(sizes)) if len(set(sizes.tolist())) > 1 else 1
    keys |= {"shape": shape, "length": _span(sizes), "multiple": multiple}
    return keys | describe_lengths(sizes)


def _span(sizes: np.ndarray) -> tuple[int, int]:
    return (int(sizes.min()), int(sizes.max())) if sizes.size else (1, 1)


def _share(sizes: np.ndarray) -> float:
    return min(rounded(np.count_nonzero(sizes) / len(sizes)), 0.9999)


def relate(found: Findings) -> None:
    """Tie together the fields whose lengths agree in every record."""
    keys, leaders = found.keys, list[str]()
    varying = {
        name: sizes
        for name, column in found.columns.items()
        if not column.is_padded and (sizes := column.varying_lengths()) is not None
    }

    def precedence(name: str) -> tuple[Any, ...]:
        sizes = varying[name]
        return -np.count_nonzero(sizes), "steps" not in keys[name], sizes.sum()

    for name in sorted(varying, key=precedence):
        if not any(_follow(keys[name], varying[name], other, varying[other]) for other in leaders):
            leaders.append(name)


def _follow(keys: Keys, sizes: np.ndarray, leader: str, leading: np.ndarray) -> bool:
    """Tie a field to a leader if its lengths, wherever it is present, are a multiple of those."""
    if "steps" in keys:
        if tied := np.array_equal(sizes, leading):
            keys["steps"] = leader
        return tied
    held = sizes > 0
    multiple = int(sizes[held][0] // max(leading[held][0], 1))
    if not np.array_equal(sizes[held], multiple * leading[held]):
        return False
    # Two optional values may well agree by chance wherever the rarer one is present.
    if not np.array_equal(held, leading > 0) and not np.ptp(sizes[held]):
        return False
    shape = keys.get("shape", [-1])
    keys |= {"shape": shape, "length": None, "length_of": leader, "multiple": multiple}
    keys.pop("length_quantiles", None)
    return True


def are_equally_long(keys: dict[str, Keys], *names: str) -> bool:
    """Whether the mock will give these fields equally many values in each record."""
    if any("steps" in keys[name] for name in names):
        return False
    if not any(keys[name].get("length") or keys[name].get("length_of") for name in names):
        return not any("present" in keys[name] for name in names)
    return len({keys[name].get("length_of") or name for name in names}) == 1
