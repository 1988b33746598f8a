"""The kinds of field. Each class checks its keys, draws its values, and infers them from a sample.

A new key is declared in ``Field``, and all that it does is written in the class of its kind.
``lengths``, ``padding``, ``cases`` and ``correlations`` have the keys that go with many kinds.
"""

import math
import re

from tfsynth.arguments import flag, integer
from tfsynth.schema import types
from tfsynth.schema.draft import Draft, as_list
from tfsynth.schema.field import CHECKS, Field
from tfsynth.schema.kinds import cases, correlations, lengths, padding
from tfsynth.schema.kinds.base import Kind
from tfsynth.schema.kinds.boxes import Boxes
from tfsynth.schema.kinds.choices import Choices, Words, has_rows
from tfsynth.schema.kinds.determined import Determined
from tfsynth.schema.kinds.images import Image
from tfsynth.schema.kinds.numbers import Bits, Complex, Numbers
from tfsynth.schema.kinds.packed import Packed
from tfsynth.schema.kinds.patterns import OneHot, Positions, Segments
from tfsynth.schema.kinds.tensors import Tensor
from tfsynth.schema.kinds.text import Text
from tfsynth.schema.kinds.tied import Copy, Count, Indices, Mask
from tfsynth.schema.kinds.unique import Key, TextKey

# A field is of the first kind that matches it, and a sample of the first that can describe it.
KINDS: tuple[Kind, ...] = (
    *(Image(), Tensor(), OneHot(), Positions(), Segments(), Count(), Mask(), Indices(), Copy()),
    *(Key(), TextKey(), Determined(), Boxes(), Words(), Choices(), Text(), Packed()),
    *(Numbers(), Bits(), Complex()),
)
_VALUE_KEYS = dict.fromkeys(key for kind in KINDS for key in kind.keys)


def kind_of(field: Field | Draft) -> Kind:
    """The kind that a field's type and keys make it."""
    return next(kind for kind in KINDS if kind.matches(field))


def ties(field: Field) -> list[tuple[str, str]]:
    """Each key of a field that names another field, with that name."""
    named = [("length_of", field.length_of), ("steps", field.steps), *kind_of(field).ties(field)]
    named += [("given", field.given), *(("correlations", n) for n in correlations.partners(field))]
    return [(key, other) for key, other in named if isinstance(other, str)]


def unsuitable(key: str, field: Field, other: Field, name: str) -> str | None:
    """What is wrong with ``other``, which a field's key calls ``name``, if anything."""
    if key in ("length_of", "steps"):
        return lengths.unsuitable(other)
    if key == "given":
        return cases.unsuitable(field, other)
    if key == "correlations":
        if not may_depend(other):
            return "is not a single value or a vector, of numbers or of choices"
        return correlations.unsuitable(field, other, name)
    return kind_of(field).unsuitable(field, other)


def may_depend(field: Field | Draft) -> bool:
    """Whether a field can have correlations and cases: it is a single value, or a vector."""
    is_plain = not (field.length or field.steps or has_rows(field)) and field.pad is None
    # A field that is absent together with another has that one's length.
    is_vector = len(field.shape) < 2 and (field.shape != (-1,) or field.length_of)
    return bool(kind_of(field).case_keys and is_plain and is_vector and 0 not in field.shape)


def _check(field: Draft) -> None:
    field.type = types.type_name(field.type)
    sizes = as_list(shape=field.shape)
    field.shape = tuple(-1 if size is None else integer(-1, shape=size) for size in sizes)
    for key in ("pad_left", *(key for kind in KINDS for key in kind.flags)):
        setattr(field, key, flag(**{key: getattr(field, key)}))
    for key in ("length_of", "given", *(key for kind in KINDS for key in kind.links)):
        if not isinstance(getattr(field, key), str | None):
            raise TypeError(f"{key} must name another field, got {getattr(field, key)!r}.")
    kind = kind_of(field)
    kind.prepare(field)
    lengths.check(field)
    padding.check(field)
    field.refuse([key for key in _VALUE_KEYS if key not in kind.keys], kind.called)
    kind.check(field)
    _check_default(field)
    _check_meaning(field)
    if not may_depend(field):
        field.refuse(["correlations", "given", "cases"], "what is not a single value or a vector")
    correlations.check(field)
    cases.check(field, kind.case_keys)


def _check_meaning(field: Draft) -> None:
    if field.type not in types.INTEGERS:
        field.refuse(["unit"], f"the type {field.type!r}")
    if field.unit is not None and not re.fullmatch(
        r"(datetime|timedelta)64\[\w+\]", f"{field.unit}"
    ):
        raise ValueError(
            f"unit must be like 'datetime64[s]' or 'timedelta64[ms]', got {field.unit!r}."
        )
    if field.class_names is not None:
        field.class_names = tuple(map(str, as_list(class_names=field.class_names)))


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
