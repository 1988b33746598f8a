"""What inference finds out about a thing."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from tfsynth.schema import Schema


@dataclass(frozen=True)
class Likeness:
    """All that a mock needs. It holds no reference to the thing, so it pickles and saves as JSON.

    ``layout`` is the thing's structure with field names for leaves, or None for a plain dict.
    ``payload`` is the kind of record that a file held. ``batch_size`` is one that a model demands.
    """

    schema: Schema
    layout: Any = None
    payload: str | None = None
    batch_size: int | None = None
    for_model: bool = False  # a key of stored recipes, and so of their fingerprints

    @classmethod
    def of(cls, thing: Any) -> "Likeness | None":
        """The thing if it is a likeness, or the one whose ``vars`` it is; else None."""
        if isinstance(thing, Likeness):
            return thing
        if not isinstance(thing, Mapping) or thing.keys() != {key.name for key in fields(cls)}:
            return None
        is_described = isinstance(thing["schema"], Mapping)
        return cls(**{**thing, "schema": Schema(thing["schema"])}) if is_described else None
