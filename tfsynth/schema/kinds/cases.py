"""``given`` and ``cases``: a field has a distribution for each class of another."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from tfsynth.arguments import suggestion
from tfsynth.schema import deferred_tf as tf
from tfsynth.schema.draft import Draft, Frozen, as_list
from tfsynth.schema.field import Field
from tfsynth.schema.kinds.base import Slot
from tfsynth.schema.kinds.ranges import RANGE_KEYS

Row = TypeVar("Row")


def check(field: Draft, case_keys: Sequence[str]) -> None:
    """Check each case as the field that it makes. ``case_keys`` are those of the field's kind."""
    if field.given is None and field.cases is None:
        return
    if field.given is None or field.cases is None:
        raise ValueError('given and cases go together, as in "given": "y", "cases": [{}, {}].')
    known, checked = (*case_keys, "present", "correlations"), []
    for number, case in enumerate(as_list(cases=field.cases)):
        try:
            if not isinstance(case, Mapping):
                raise TypeError(f"it must be a dict of keys, got {case!r}.")
            for key in (key for key in case if key not in known):
                raise ValueError(f"{key!r} cannot differ by class.{suggestion(key, known)}")
            variant = _variant(vars(field), case)
            if variant.present < 1 and field.present == 1:
                raise ValueError("present needs a present below 1 in the field itself.")
        except (TypeError, ValueError) as error:
            raise type(error)(f"in case {number}, {error}") from None
        checked.append(Frozen({key: getattr(variant, key) for key in case}))
    field.cases = tuple(checked)


def has_classes(field: Field) -> bool:
    """Whether each record of the field is of one of some classes."""
    is_single = field.shape[: -1 if field.one_hot else None] in ((), (1,))
    is_plain = not (field.words or field.steps or field.holds) and field.pad is None
    return bool((field.choices or field.one_hot) and is_single and is_plain)


def unsuitable(field: Field, other: Field) -> str | None:
    """What keeps ``other`` from being the one that a field is given, if anything."""
    if not has_classes(other):
        return "is not a single value with choices"
    classes, cases = other.shape[-1] if other.one_hot else len(other.choices or ()), field.cases
    if other.given or other.choice_of or other.correlations:
        return "depends on another field itself"
    return None if classes == len(cases or ()) else f"has {classes} classes; give a case for each"


@functools.lru_cache(1024)
def variants(field: Field) -> list[Field]:
    """The field as it is in each of its cases."""
    return [_variant(vars(field), case) for case in field.cases or ()] or [field]


def table_rows(
    fields: Sequence[Field], slot: Slot, rows_of: Callable[[Field], list[Row]]
) -> tuple[list[Row], Any]:
    """A table with a row for each case, field and place, and which row each value is drawn from.

    ``rows_of`` gives one row, or one for each place of the last axis.
    """
    tables = [[rows_of(variant) for variant in variants(field)] for field in fields]
    width = max(len(rows) for table in tables for rows in table)
    rows = [row for case in zip(*tables) for own in case for row in own * (width // len(own))]
    which: Any = np.arange(len(fields), dtype=np.int32).reshape(-1, *[1] * len(slot.shape)) * width
    which = which[0] if len(fields) == 1 else which
    if width > 1:
        which = which + np.arange(width, dtype=np.int32)
    if fields[0].given is None:
        return rows, which
    axes = slot.rng.index.shape.rank + len(slot.shape)
    case = tf.reshape(slot.drawing.places(fields[0].given), [-1, *[1] * (axes - 1)])
    return rows, case * (len(fields) * width) + which


def _variant(keys: Mapping[str, Any], case: Mapping[str, Any]) -> Field:
    # A case's range replaces all of the field's, but its numbers stay whole if they were.
    has_range = not case.keys().isdisjoint(RANGE_KEYS)
    dropped = ["given", "cases", *(key for key in RANGE_KEYS if has_range and key != "whole")]
    return Field.from_dict({**keys, **dict.fromkeys(dropped), **case})
