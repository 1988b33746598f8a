"""Records of several sources, side by side."""

from typing import Any, Unpack

from tfsynth.random import Random
from tfsynth.sources.composition import is_nested, without_lists
from tfsynth.sources.construction import dataset_function, with_paths
from tfsynth.sources.independent import Independent
from tfsynth.sources.options import Options
from tfsynth.sources.source import Batch


class Joint(Independent):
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
        if not is_nested(sources) or not with_paths(sources):
            raise TypeError(f"sources must be a dict or a tuple of sources, got {sources!r}.")
        self.sources = without_lists(sources)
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


joint = dataset_function(Joint, "joint")
