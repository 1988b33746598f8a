"""The kinds of field. Each class checks its keys, draws its values, and infers them from a sample.

A new key is declared in ``Field``, and all that it does is written in the class of its kind.
``lengths`` and ``padding`` have the keys that go with every kind.
"""

import math

from tfsynth.arguments import flag, integer
from tfsynth.schema import types
from tfsynth.schema.draft import Draft, as_list
from tfsynth.schema.field import CHECKS, Field
from tfsynth.schema.kinds import lengths, padding
from tfsynth.schema.kinds.base import Kind
from tfsynth.schema.kinds.boxes import Boxes
from tfsynth.schema.kinds.choices import Choices, Words
from tfsynth.schema.kinds.images import Image
from tfsynth.schema.kinds.numbers import Bits, Complex, Numbers
from tfsynth.schema.kinds.packed import Packed
from tfsynth.schema.kinds.patterns import OneHot, Positions, Segments
from tfsynth.schema.kinds.tensors import Tensor
from tfsynth.schema.kinds.text import Text
from tfsynth.schema.kinds.tied import Copy, Count, Indices, Mask

# A field is of the first kind that matches it, and a sample of the first that can describe it.
KINDS: tuple[Kind, ...] = (
    *(Image(), Tensor(), OneHot(), Positions(), Segments(), Count(), Mask(), Indices(), Copy()),
    *(Boxes(), Words(), Choices(), Text(), Packed(), Numbers(), Bits(), Complex()),
)
_VALUE_KEYS = dict.fromkeys(key for kind in KINDS for key in kind.keys)


def kind_of(field: Field | Draft) -> Kind:
    """The kind that a field's type and keys make it."""
    return next(kind for kind in KINDS if kind.matches(field))


def ties(field: Field) -> list[tuple[str, str]]:
    """Each key of a field that names another field, with that name."""
    named = [("length_of", field.length_of), ("steps", field.steps), *kind_of(field).ties(field)]
    return [(key, other) for key, other in named if isinstance(other, str)]


def _check(field: Draft) -> None:
    field.type = types.type_name(field.type)
    sizes = as_list(shape=field.shape)
    field.shape = tuple(-1 if size is None else integer(-1, shape=size) for size in sizes)
    for key in ("pad_left", *(key for kind in KINDS for key in kind.flags)):
        setattr(field, key, flag(**{key: getattr(field, key)}))
    for key in ("length_of", *(key for kind in KINDS for key in kind.links)):
        if not isinstance(getattr(field, key), str | None):
            raise TypeError(f"{key} must name another field, got {getattr(field, key)!r}.")
    kind = kind_of(field)
    kind.prepare(field)
    lengths.check(field)
    padding.check(field)
    field.refuse([key for key in _VALUE_KEYS if key not in kind.keys], kind.called)
    kind.check(field)
    _check_default(field)


def _check_default(field: Draft) -> None:
    given = field.default.tolist() if hasattr(field.default, "tolist") else field.default
    if isinstance(given, list | tuple):
        if len(given) != math.prod(field.shape) or -1 in field.shape:
            raise ValueError(
                f"default must be one value, or a flat list that fills the shape "
                f"{list(field.shape)}; got {len(given)} values."
            )
        field.default = tuple(types.filler(field.type, default=value) for value in given)
    elif given is not None:
        field.default = types.filler(field.type, default=given)


CHECKS.append(_check)
