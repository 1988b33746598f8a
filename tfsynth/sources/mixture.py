"""Records from several sources, in turn."""

from collections.abc import Sequence
from typing import Any, Unpack

import tensorflow as tf

from tfsynth import arguments
from tfsynth.random import Random
from tfsynth.sources.composition import is_nested
from tfsynth.sources.construction import dataset_function
from tfsynth.sources.independent import Independent
from tfsynth.sources.info import Info, info_of
from tfsynth.sources.options import Options
from tfsynth.sources.source import Batch, Source


class Mixture(Independent):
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
        if not isinstance(sources, list | tuple) or not sources or any(map(is_nested, sources)):
            raise TypeError(f"sources must be a list of one or more sources, got {sources!r}.")
        self.sources = tuple(sources)
        self.weights = None if weights is None else arguments.weights(len(sources), weights=weights)
        self._set_sources(self.sources)

    def own_arguments(self) -> dict[str, Any]:
        """Return the arguments as they were when the mixture was made."""
        return {"sources": self.sources, "weights": self.weights}

    def _set_parts(self, parts: list[Source]) -> None:
        specs = [part.record_kernel.record_spec for part in parts]
        for number, spec in enumerate(specs):
            if spec != specs[0]:
                raise ValueError(
                    f"The sources of a Mixture must give the same kind of record, but sources[0] "
                    f"gives {specs[0]} and sources[{number}] gives {spec}. Make them equal with "
                    "source.map(), or use Joint."
                )
        super()._set_parts(parts)

    def _described(self, parts: list[Source], records: list[Batch], combined: Batch) -> Info:
        return Info.joined({f"sources[{at}]": info_of(part) for at, part in enumerate(parts)})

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


mixture = dataset_function(Mixture, "mixture")
