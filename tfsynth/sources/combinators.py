"""Sources that are made of other sources: ``Source.map``, ``Mixture`` and ``Joint``."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Unpack

import tensorflow as tf

from tfsynth import arguments
from tfsynth.random import Random
from tfsynth.sources.composition import Composite
from tfsynth.sources.construction import check_keywords, dataset_function, with_paths
from tfsynth.sources.options import DEFAULTS, Options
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
        source = _with_options(source, given)
        super().__init__(**source._options | given)
        self.function = function
        # Each map of a chain has its own stream.
        self._depth: int = source._depth + 1 if isinstance(source, Mapped) else 0
        self._set_parts([source])

    def _stream(self, rng: Random, part: int) -> Random:
        return rng

    def _combine(self, rng: Random, records: list[Batch]) -> Batch:
        (record,) = records
        fields = record if isinstance(record, tuple | list) else (record,)
        return _without_lists(self.function(rng.fold("map").fold(self._depth), *fields))


class _Independent(Composite):
    """A composite whose parts each draw from a stream of their own."""

    def _set_sources(self, sources: Any) -> None:
        found = with_paths(sources)
        for path, part in found:
            if not isinstance(part, Source):
                place = "".join(f"[{step!r}]" for step in path)
                raise TypeError(
                    f"sources{place} must be a Source, such as OneHot(4) and not the Dataset "
                    f"onehot(4); got {type(part).__name__}."
                )
        self._labels = [("part", *path, part.seed) for path, part in found]
        self._set_parts([self._adapted(part) for _, part in found])

    def _adapted(self, part: Source) -> Source:
        # A part's split may pick its rows or move its values, so it follows ours unless it was set.
        options: dict[str, Any] = {"split": self.split} if part.split == DEFAULTS["split"] else {}
        if part.fetches:  # It plans its reading from these.
            for name in ("size", "batch_size", "shard", "start"):
                options[name] = self._options[name]
        return _with_options(part, options)

    def _stream(self, rng: Random, part: int) -> Random:
        return functools.reduce(Random.fold, self._labels[part], rng)


class Mixture(_Independent):
    """Each record comes from one of several sources, picked at random.

    Each part draws from a stream of its own, even if two parts are equal. The mixture's options
    replace the parts' own, but a part's `seed`, and a `split` other than "train", still count.

    Args:
        sources: A list of sources whose records have the same structure, types and shapes.
        weights: How often each source is picked, relative to the others. By default equally often.
        **options: The options of every `Source`.

    Example:
        >>> from tfsynth import Gaussian
        >>> source = Mixture([Gaussian(4), Gaussian(4, separation=9)], weights=[9, 1])
        >>> source[0][0].shape
        (32, 4)
    """

    def __init__(
        self,
        sources: Sequence[Source],
        weights: Sequence[float] | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(**options)
        if not isinstance(sources, list | tuple) or not sources or any(map(_is_nested, sources)):
            raise TypeError(f"sources must be a list of one or more sources, got {sources!r}.")
        self.sources = tuple(sources)
        self.weights = None if weights is None else arguments.weights(len(sources), weights=weights)
        self._set_sources(self.sources)

    def own_arguments(self) -> dict[str, Any]:
        """Return the arguments as they were when the mixture was made."""
        return {"sources": self.sources, "weights": self.weights}

    def _set_parts(self, parts: list[Source]) -> None:
        specs = [part._kernel.record_spec for part in parts]
        for number, spec in enumerate(specs):
            if spec != specs[0]:
                raise ValueError(
                    f"The sources of a Mixture must give the same kind of record, but sources[0] "
                    f"gives {specs[0]} and sources[{number}] gives {spec}. Make them equal with "
                    "source.map(), or use Joint."
                )
        super()._set_parts(parts)

    def _combine(self, rng: Random, records: list[Batch]) -> Batch:
        chosen = rng.choice("source", weights=self.weights or [1] * len(records))
        rows = tf.size(chosen, tf.int64)

        def pick(*fields: Any) -> Any:
            if not isinstance(fields[0], tf.Tensor):
                return tf.gather(tf.concat(fields, 0), chosen * rows + tf.range(rows))
            picked, column = fields[0], tf.reshape(chosen, [-1] + [1] * (fields[0].shape.rank - 1))
            for number, field in enumerate(fields[1:], start=1):
                picked = tf.where(column == number, field, picked)
            return picked

        return tf.nest.map_structure(pick, *records)


class Joint(_Independent):
    """One record of each of several sources, side by side.

    Each part draws from a stream of its own, so the parts are independent even at equal seeds. The
    joint options replace the parts' own, but a part's `seed`, and a `split` other than "train",
    still count.

    Args:
        sources: Sources in a dict or a tuple, which may be nested. A record has that structure.
        **options: The options of every `Source`.

    Example:
        >>> from tfsynth import Images, Tokens
        >>> source = Joint({"image": Images((8, 8, 3)), "text": Tokens(100, 16)})
        >>> image, label = source[0]["image"]
        >>> image.shape
        (32, 8, 8, 3)
    """

    def __init__(self, sources: Any, **options: Unpack[Options]) -> None:
        super().__init__(**options)
        if not _is_nested(sources) or not with_paths(sources):
            raise TypeError(f"sources must be a dict or a tuple of sources, got {sources!r}.")
        self.sources = _without_lists(sources)
        self._set_sources(self.sources)

    def own_arguments(self) -> dict[str, Any]:
        """Return the arguments as they were when the source was made."""
        return {"sources": self.sources}

    def _combine(self, rng: Random, records: list[Batch]) -> Batch:
        remaining = iter(records)

        def fill(node: Any) -> Batch:
            if isinstance(node, dict):
                return {name: fill(child) for name, child in node.items()}
            return tuple(map(fill, node)) if isinstance(node, tuple) else next(remaining)

        return fill(self.sources)


def _with_options(source: Source, options: dict[str, Any]) -> Source:
    """The source with these options; a copy only if one of them differs."""
    current = source._options | {"epoch": source.epoch}
    changes = {name: value for name, value in options.items() if value != current.get(name, value)}
    return source.replace(**changes) if changes else source


def _is_nested(value: Any) -> bool:
    return isinstance(value, dict | tuple | list)


def _without_lists(structure: Any) -> Any:
    """The structure with tuples for its lists, which a Dataset would stack into one tensor."""
    if isinstance(structure, dict):
        return {name: _without_lists(value) for name, value in structure.items()}
    return tuple(map(_without_lists, structure)) if type(structure) in (list, tuple) else structure


mixture = dataset_function(Mixture, "mixture")
joint = dataset_function(Joint, "joint")
