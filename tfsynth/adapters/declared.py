"""What ``schema=`` makes of the fields that the data shows."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tfsynth.columns.field import StoredField
from tfsynth.formats.layout import stored_field
from tfsynth.schema import Field
from tfsynth.schema.types import INTEGERS, TEXT

#: Given the data's structure, the fields that ``schema=`` picks, under the data's own names.
Declare = Callable[[Any], Mapping[str, Field]]


def declared_field(described: Field, found: StoredField, fixed_sizes: bool = False) -> StoredField:
    """The field that a schema asks for, where the data alone would give ``found``.

    With ``fixed_sizes``, a size that the schema leaves open stays as the data declares it.
    """
    if described.default is not None and found.optional:  # A parser will fill the gaps.
        described = described.replace(present=0.5, default=None)
    if described.type not in INTEGERS:
        found = dataclasses.replace(found, unit=None)
    if described.image and found.type not in TEXT:
        shape = found.shape if fixed_sizes else (-1, -1, *found.shape[2:])
        return dataclasses.replace(found, shape=shape, encoding=described.image)
    if found.dense_shape:
        # An open length stands for the list of its values, whether it has indices or not.
        shape = found.dense_shape if described.shape == (-1,) else described.shape
        return dataclasses.replace(found, type=described.type, encoding="", dense_shape=shape)
    field = stored_field("", described)
    shape = field.shape
    if fixed_sizes and len(found.shape) == len(shape):
        leading = int(described.ragged)
        sizes = zip(shape[leading:], found.shape[leading:])
        shape = (*shape[:leading], *(have if size < 0 else size for size, have in sizes))
    # A copy of files keeps their encoding, as long as the type stays.
    encoding = found.encoding if found.type == field.type else ""
    optional = described.present < 1 or (found.optional and shape[:1] == (-1,))
    return dataclasses.replace(
        found,
        type=field.type,
        shape=shape,
        encoding=encoding,
        optional=optional,
        feature_list=field.feature_list,
    )


def picked(names: Iterable[str], declare: Any) -> tuple[dict[str, str], Mapping[str, Field | None]]:
    """The structure of a table's records, and the entry in ``schema=`` of each column to write."""
    names = list(names)
    structure = {name: name for name in names}
    if len(structure) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"The table has several columns named {twice!r}. Rename them.")
    if not names:
        raise ValueError("The table has no columns.")
    if declare is None:
        return structure, dict.fromkeys(names)
    declared = declare(structure)
    return structure, {name: declared[name] for name in names if name in declared}
