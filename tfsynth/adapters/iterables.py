"""Python iterables and Keras Sequences, which declare neither types nor shapes."""

import dataclasses
import functools
import itertools
from collections.abc import Container, Iterable, Iterator, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfsynth.adapters.base import Adapter
from tfsynth.adapters.batching import BatchRule
from tfsynth.adapters.blocks import BLOCK_BYTES, Blocks, StreamBlocks
from tfsynth.adapters.collated import Collation
from tfsynth.adapters.declared import Declare, declared_field
from tfsynth.adapters.payloads import BYTES, payload_blocks
from tfsynth.adapters.structure import named_leaves, nested, pruned
from tfsynth.columns import sparse
from tfsynth.columns.block import Block, objects
from tfsynth.columns.casting import DECLARED, GUESSED, checked, converted
from tfsynth.columns.field import Fields, StoredField
from tfsynth.columns.leaves import (
    HAS_ARROW,
    MOST_LEVELS,
    common_length,
    is_arrow_column,
    is_frame,
    is_tf,
    length_of,
    too_deep,
)
from tfsynth.columns.values import Values, values_of
from tfsynth.formats.layout import Layout
from tfsynth.formats.payloads.base import names_in
from tfsynth.schema import Field
from tfsynth.schema.structure import arrange, name_parts
from tfsynth.schema.types import FLOATS, TEXT, numpy_type

_GROUP_RECORDS = 1000
# How far to read before deciding on the fields.
_LOOKAHEAD_RECORDS, _LOOKAHEAD_BYTES = 10_000, 32 << 20


@dataclass(frozen=True)
class _Group:
    """One batch, or some single records. A field that a record lacks is None there."""

    structure: Any
    leaves: dict[str, Any]
    first: int  # the number of its first record
    records: int
    nbytes: int  # roughly
    _values: dict[str, Values] = dataclasses.field(default_factory=dict)

    def values(self, name: str, advice: str = "") -> Values:
        if name not in self._values:
            leaf = self.leaves.get(name, [None] * self.records)
            self._values[name] = values_of(name, leaf, self.first, advice)
        return self._values[name]


class IterableAdapter(Adapter):
    """Batches, single records or finished payloads, one after another.

    Each item is copied when it arrives, since its producer may fill the same arrays again.
    """

    fixed_shapes: Container[str] = ()  # the sparse fields whose shape is known not to vary

    def __init__(self, data: Any, name: str, batched: bool | None = True) -> None:
        super().__init__(data, name, batched)
        self.once, self.num_batches = isinstance(data, Iterator), self._count()

    def _count(self) -> int | None:
        return len(self.data) if isinstance(self.data, Sized) else None

    def _items(self) -> Iterator[Any]:
        return iter(self.data)

    def _estimate(self, batch_size: int) -> int | None:
        return None

    def elements(self) -> Iterator[Any]:
        if self.batched is False:
            for group in _grouped(self._items(), _LOOKAHEAD_BYTES):
                yield arrange(group.structure, group.leaves)
            return
        for batch in self._batches(self._items(), None):
            structure, leaves = name_parts(nested(batch))
            yield arrange(structure, {name: _copied(name, x) for name, x in leaves.items()})

    def _batches(self, items: Iterator[Any], declare: Declare | None) -> Iterator[Any]:
        batches = map(Collation(self.data).undone, items)
        for first in itertools.islice(batches, 1):
            declared = declare(named_leaves(first)[0]) if declare else {}
            self.batched = is_frame(first) or self.batched
            rule = BatchRule(self.name, declared)
            yield from self._checked(itertools.chain([first], batches), rule)

    def blocks(self, declare: Declare | None = None) -> Blocks:
        items = self._items()
        head = list(itertools.islice(items, 1))
        items = itertools.chain(head, items)
        if all(isinstance(item, BYTES) for item in head) and not declare:
            blocks = payload_blocks(items)
            blocks.records = self.num_batches
            return blocks
        if any(map(is_frame, head)) and self.batched is not False and HAS_ARROW:
            from tfsynth.adapters.frames import passing_blocks

            return passing_blocks(items, self.name, declare)
        if self.batched is False:
            groups = _grouped(items, BLOCK_BYTES)
        else:
            groups = _as_groups(self._batches(items, declare))
        ahead = _read_ahead(groups)
        structure: Any = functools.reduce(_merged, (group.structure for group in ahead), {})
        described = declare(structure) if declare else {}
        advice = DECLARED if declare else GUESSED
        seen = dict.fromkeys(name for group in ahead for name in group.leaves)
        names = [name for name in seen | dict(described) if name in described or not declare]
        if not names:
            raise ValueError(f"{self.name} has no fields.")
        found = {name: [group.values(name, advice) for group in ahead] for name in names}
        fields = {name: _guessed_field(found[name], name in self.fixed_shapes) for name in names}
        if misplaced := seen.keys() - name_parts(structure)[1].values():
            raise ValueError(
                f"The records of {self.name} differ in structure: {min(misplaced)!r} is a field "
                "in some, but not a field or in another place in others."
            )
        if declare:
            fields = {
                name: declared_field(described[name], _may_lack(described[name], fields[name]))
                for name in names
            }
        else:
            structure = pruned(structure, names)
        added = {name: name for name in names if name not in seen}
        layout = Layout(_with_fields(structure, added), fields)
        estimate = (
            self._estimate(1 if self.batched is False else ahead[0].records) if ahead else None
        )
        stream = _converted_blocks(_drained(ahead, groups), fields, not declare, advice)
        blocks = StreamBlocks(layout, stream, lambda: estimate)
        blocks.endless, blocks.declared = self.endless, bool(declare)
        if not declare:
            blocks.shapes = dict.fromkeys(name for name in names if _is_dense(found[name]))
            blocks.incidental_floats = any(v.incidental_floats for n in names for v in found[n])
        return blocks


class SequenceAdapter(IterableAdapter):
    """Reads by index, since iterating over a Sequence would count as an epoch."""

    def __init__(self, data: Any, name: str, batched: bool | None = True) -> None:
        super().__init__(data, name, batched is not False)

    def _count(self) -> int | None:
        try:
            count = self.data.num_batches
        except (AttributeError, NotImplementedError, TypeError):
            count = len(self.data)
        self.endless = count is None
        return count

    def _items(self) -> Iterator[Any]:
        return map(self.data.__getitem__, itertools.islice(itertools.count(), self._count()))

    def _estimate(self, batch_size: int) -> int | None:
        return self.num_batches and self.num_batches * batch_size

    def end_pass(self) -> None:
        self.data.on_epoch_end()


def _copied(name: str, leaf: Any, level: int = 0) -> Any:
    if level > MOST_LEVELS + 1:
        raise too_deep(name)
    if isinstance(leaf, list | tuple):
        flat = not leaf or isinstance(leaf[0], int | float | str | bytes)
        return list(leaf) if flat else [_copied(name, item, level + 1) for item in leaf]
    if isinstance(leaf, np.ndarray) and leaf.dtype == object:
        return objects(_copied(name, leaf.ravel().tolist(), level)).reshape(leaf.shape)
    if isinstance(leaf, bytearray | memoryview):
        return bytes(leaf)
    if not hasattr(leaf, "shape") or isinstance(leaf, np.generic) or is_arrow_column(leaf):
        return leaf
    if any(is_tf(leaf, kind) for kind in ("Tensor", "RaggedTensor", "SparseTensor")):
        return leaf
    return leaf.copy() if hasattr(leaf, "copy") else np.asarray(leaf).copy()


def _nbytes(leaf: Any) -> int:
    """Roughly, since it only bounds how much is held at once."""
    if isinstance(leaf, str | bytes):
        return len(leaf)
    if isinstance(leaf, list) or getattr(leaf, "dtype", None) is np.dtype(object):
        items = leaf if isinstance(leaf, list) else np.ravel(leaf)
        return len(items) and len(items) * (8 + _nbytes(items[0]))
    if is_tf(leaf, "Tensor"):
        return _nbytes(np.asarray(leaf))
    if is_tf(leaf, "RaggedTensor") or is_tf(leaf, "SparseTensor"):
        return _nbytes(leaf.values)
    if sparse.is_sparse(leaf):
        return 16 * leaf.nnz
    return getattr(leaf, "nbytes", 8 * (length_of(leaf) or 1))


def _as_groups(items: Iterable[Any]) -> Iterator[_Group]:
    first = 0
    for item in items:
        structure, leaves = named_leaves(item)
        leaves = {name: _copied(name, leaf) for name, leaf in leaves.items() if leaf is not None}
        records = common_length({name: length_of(leaf) for name, leaf in leaves.items()})
        yield _Group(structure, leaves, first, records, sum(map(_nbytes, leaves.values())))
        first += records


def _grouped(records: Iterable[Any], most_bytes: int) -> Iterator[_Group]:
    records, first = iter(records), 0
    while True:
        structure: Any = {}
        size = 0
        rows: list[dict[str, Any]] = []
        for record in itertools.islice(records, _GROUP_RECORDS):
            own, leaves = named_leaves(record)
            structure = structure if own == structure else _merged(structure, own)
            rows.append(
                {name: _copied(name, leaf) for name, leaf in leaves.items() if leaf is not None}
            )
            size += sum(map(_nbytes, rows[-1].values()))
            if size >= most_bytes:
                break
        if not rows:
            return
        names = dict.fromkeys(name for row in rows for name in row)
        leaves = {name: [row.get(name) for row in rows] for name in names}
        yield _Group(pruned(structure, names), leaves, first, len(rows), size)
        first += len(rows)


def _merged(one: Any, other: Any) -> Any:
    """A structure with the fields of both. A name gives way to a container: it stood for None."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one | {key: _merged(one.get(key, part), part) for key, part in other.items()}
    if isinstance(one, tuple) and isinstance(other, tuple):
        return (*map(_merged, one, other), *one[len(other) :], *other[len(one) :])
    return other if other and (not one or isinstance(one, str)) else one


def _with_fields(structure: Any, added: dict[str, str]) -> Any:
    """The structure, with fields that a schema has but the first records lack."""
    if added and isinstance(structure, tuple):
        return _with_fields(structure[0], added), *structure[1:]
    if not isinstance(structure, dict):
        return structure
    for name in sorted(added):
        if isinstance(structure.get(name), tuple | dict):
            raise ValueError(
                f"schema has the field {name!r}, but in the data that is a tuple or a dict of the "
                f"fields {names_in(structure[name])}. Declare those, or give the values as a list."
            )
    return structure | added


def _read_ahead(groups: Iterator[_Group]) -> list[_Group]:
    ahead, size = [], 0
    for group in groups:
        ahead.append(group)
        size += group.nbytes
        records = max(group.first + group.records, len(ahead))  # Batches may be empty.
        if size >= _LOOKAHEAD_BYTES or records >= _LOOKAHEAD_RECORDS:
            break
    return ahead


def _drained(ahead: list[_Group], rest: Iterator[_Group]) -> Iterator[_Group]:
    """Each group, keeping none that has been given out."""
    ahead.reverse()
    while ahead:
        yield ahead.pop()
    yield from rest


def _guessed_field(found: list[Values], fixed_shape: bool) -> StoredField:
    """A field for all these values. Where they disagree the first wins, and the rest fail later."""
    typed = [values for values in found if values.type] or found
    if not typed:
        return StoredField("bytes", (-1,))
    type = functools.reduce(_wider, (values.field.type for values in typed))
    shapes = [values.field.shape for values in typed if values.absent is None or values.type]
    shapes = shapes or [(-1,)]
    same_rank = [shape for shape in shapes if len(shape) == len(shapes[0])]
    shape = tuple(sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*same_rank))
    optional = any(values.absent is not None for values in found)
    # The first axis of a record is the one that tends to vary.
    shape = (-1, *shape[1:]) if shape or optional else ()
    dense_shape = typed[0].dense_shape
    if dense_shape and not fixed_shape and all(map(_is_parsed_lists, typed)):
        dense_shape = (-1,)
    first = typed[0].field
    return dataclasses.replace(
        first, type=type, shape=shape, optional=optional, dense_shape=dense_shape
    )


def _is_parsed_lists(values: Values) -> bool:
    """Whether sparse values have no gaps, and are only as wide as their longest record."""
    if not values.dense_shape or not sparse.is_lists(values.column):
        return False
    return values.dense_shape in ((-1,), (values.column.counts().max(initial=0),))


def _may_lack(described: Field, found: StoredField) -> StoredField:
    """Any later record may lack a field for which a parser has a default."""
    return dataclasses.replace(found, optional=found.optional or described.default is not None)


def _wider(one: str, other: str) -> str:
    if one == other or one in TEXT or other in TEXT:
        return "string" if (one, other) == ("bytes", "string") else one
    floats = [type for type in (one, other) if type in FLOATS or "complex" in type]
    if len(floats) == 1:
        return floats[0]
    if "bfloat16" in floats:
        return "float64"
    both = np.promote_types(numpy_type(one), numpy_type(other))
    return "uint64" if both.kind == "f" and not floats else both.name


def _is_dense(found: list[Values]) -> bool:
    """Whether the records are arrays that may all turn out to have one shape."""
    dense = all(values.absent is None and not values.column.splits for values in found)
    return dense and bool(found[0].field.shape)


def _converted_blocks(
    groups: Iterable[_Group], fields: Fields, guessed: bool, advice: str
) -> Iterator[Block]:
    for group in groups:
        for name in group.leaves.keys() - fields.keys() if guessed else ():
            absent = group.values(name).absent
            record = group.first + (0 if absent is None else int(absent.argmin()))
            raise ValueError(f"In record {record:,}, field {name!r} is new. {GUESSED}")
        yield checked(
            {
                name: converted(name, group.values(name, advice), field, group.first, guessed)
                for name, field in fields.items()
            }
        )
