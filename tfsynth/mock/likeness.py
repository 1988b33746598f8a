"""What inference finds out about a thing."""

from dataclasses import dataclass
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
    for_model: bool = False
