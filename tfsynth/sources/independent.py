"""What ``Mixture`` and ``Joint`` have in common."""

import functools
from typing import Any

from tfsynth.random import Random
from tfsynth.sources.composition import Composite, with_options
from tfsynth.sources.construction import with_paths
from tfsynth.sources.options import DEFAULTS
from tfsynth.sources.source import Source


class Independent(Composite, Source):
    """A composite whose parts each draw from a stream of their own."""

    @staticmethod
    def _check_sources(sources: Any) -> None:
        for path, part in with_paths(sources):
            if not isinstance(part, Source):
                place = "".join(f"[{step!r}]" for step in path)
                raise TypeError(
                    f"sources{place} must be a Source, such as OneHot(4) and not the Dataset "
                    f"onehot(4); got {type(part).__name__}."
                )

    def _set_sources(self, sources: Any) -> None:
        self._check_sources(sources)
        found = with_paths(sources)
        self._labels = [("part", *path, part.seed) for path, part in found]
        self._set_parts([self._adapted(part) for _, part in found])

    def _adapted(self, part: Source) -> Source:
        part = in_split(part, self.split)
        planned_from = ("size", "batch_size", "shard") if part.fetches else ()
        return with_options(part, {name: self.all_options()[name] for name in planned_from})

    def _stream(self, rng: Random, part: int) -> Random:
        return functools.reduce(type(rng).fold, self._labels[part], rng)


def in_split(part: Source, split: str) -> Source:
    """A part's split may pick its rows or move its values, so it follows ours unless it was set."""
    return with_options(part, {"split": split} if part.split == DEFAULTS["split"] else {})
