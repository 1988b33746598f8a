"""What ``Source.map`` returns."""

from collections.abc import Callable
from typing import Any, Unpack

from tfsynth.random import Random
from tfsynth.sources.composition import Composite, with_options, without_lists
from tfsynth.sources.construction import check_keywords
from tfsynth.sources.options import Options
from tfsynth.sources.source import Batch, Source


class Mapped(Composite):
    """What ``Source.map`` returns. Its options are those of the source, unless they are given."""

    def __init__(
        self, source: Source, function: Callable[..., Batch], **options: Unpack[Options]
    ) -> None:
        if not callable(function):
            raise TypeError(f"map takes a function(rng, *record), got {function!r}.")
        check_keywords(type(self), options)
        given: dict[str, Any] = dict(options)
        source = with_options(source, given)
        super().__init__(**source.all_options() | given)
        self.function = function
        # Each map of a chain has its own stream.
        self._depth: int = source._depth + 1 if isinstance(source, Mapped) else 0
        self._set_parts([source])

    def _stream(self, rng: Random, part: int) -> Random:
        return rng

    def _combine(self, rng: Random, records: list[Batch]) -> Batch:
        (record,) = records
        fields = record if isinstance(record, tuple | list) else (record,)
        return without_lists(self.function(rng.fold("map").fold(self._depth), *fields))
