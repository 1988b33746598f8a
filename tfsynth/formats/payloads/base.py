"""What a kind of payload must provide, and the plainest kind."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from tfsynth.columns.block import Block
from tfsynth.columns.field import Fields
from tfsynth.formats.buffers import Rows, Spans
from tfsynth.formats.fields import Lists
from tfsynth.formats.storing import flatten
from tfsynth.schema.types import TEXT


class Payload:
    """One way to turn the lists of a record into bytes."""

    name: ClassVar[str]
    declared: ClassVar[Mapping[str, Any]] = {}  # No payload states its types and shapes.

    def plan(self, fields: Fields, structure: Any) -> Fields:
        """The fields with their keys and encodings. Refuses, by name, what cannot be stored."""
        raise NotImplementedError

    def encode(self, fields: Fields, block: Block, numbers: np.ndarray) -> Rows:
        """The payloads of the records that have these ``numbers`` in their file."""
        raise NotImplementedError

    def decode(self, payloads: Spans) -> Mapping[str, Lists]:
        """The lists by key. This, or looking a key up, raises ``BadRecords``."""
        raise NotImplementedError

    def recognises(self, payloads: Spans) -> bool:
        """Whether all these payloads are of this kind, and do not merely parse as it."""
        return bool(self.decode(payloads))


class LazyLists(Mapping[str, Lists]):
    """Decodes a key when it is looked up, so that a key that nobody reads cannot be an error."""

    def __init__(self, decoders: dict[str, Callable[[], Lists]]) -> None:
        self._decoders = decoders
        #: If the payload has sparse tensors of its own: by key, the values and their flat indices.
        self.sparse: dict[str, Callable[[], tuple[Lists, Lists]]] = {}

    def __getitem__(self, key: str) -> Lists:
        return self._decoders[key]()

    def __contains__(self, key: object) -> bool:
        return key in self._decoders

    def __iter__(self) -> Iterator[str]:
        return iter(self._decoders)

    def __len__(self) -> int:
        return len(self._decoders)


class Raw(Payload):
    """The record is the bytes of its one field."""

    name = "raw"

    def plan(self, fields: Fields, structure: Any) -> Fields:
        (name, field), *others = fields.items()
        if others or not is_one_string(field.type, field.shape):
            raise ValueError(
                f'payload="raw" stores a single field that is one string or one array, but the '
                f"data has {', '.join(f'{n!r} {list(f.shape)}' for n, f in fields.items())}."
            )
        encoding = field.encoding or ("bytes" if field.type in TEXT else "raw")
        return {name: replace(field, key="payload", encoding=encoding, feature_list=False)}

    def encode(self, fields: Fields, block: Block, numbers: np.ndarray) -> Rows:
        return Rows(len(numbers), flatten(fields, block)["payload"].values)

    def decode(self, payloads: Spans) -> dict[str, Lists]:
        return {"payload": Lists(payloads, 1)}


def presence(fields: Fields, block: Block) -> dict[str, np.ndarray]:
    """By key, which records have the field, if its column tells absent from empty."""
    masks = {field.key: block[name].absent for name, field in fields.items()}
    return {key: ~absent for key, absent in masks.items() if absent is not None}


def is_one_string(type: str, shape: tuple[int, ...]) -> bool:
    """Whether such a field can be stored as a single byte string."""
    return shape in ((), (1,)) if type in TEXT else shape.count(-1) < 2


def names_in(structure: Any) -> list[str]:
    """The field names in a structure, in order."""
    if isinstance(structure, str):
        return [structure]
    parts = structure.values() if isinstance(structure, dict) else structure
    return [name for part in parts for name in names_in(part)]


def label_names(structure: Any) -> list[str]:
    """The fields that are labels: those after a tuple's first part, or those named so."""
    if isinstance(structure, tuple):
        return names_in(structure[1:])
    names = names_in(structure)
    return [name for name in names if name in ("label", "labels", "y") or name.startswith("label/")]
