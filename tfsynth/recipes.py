"""Sources from their recipes."""

from collections.abc import Mapping
from typing import Any

import tfsynth
from tfsynth import arguments
from tfsynth.random import STREAM_VERSION
from tfsynth.sources import Joint, Mixture, Source
from tfsynth.sources.construction import defined_classes


def from_config(config: Mapping[str, Any]) -> Source:
    """Make the source that ``Source.get_config`` described.

    A recipe may come from anyone's file, so it never causes an import: a class of your own must be
    defined or imported first.

    Args:
        config: The dict that ``get_config`` gave, or the ``"recipe"`` of a manifest.

    Returns:
        A source with the same records.

    Raises:
        ValueError: If the recipe names an unknown source, or needs a later release.

    >>> from_config(tfsynth.OneHot(4, size=10).get_config())
    OneHot(classes=4, size=10)
    """
    if not isinstance(config, Mapping):
        raise TypeError(
            f"config must be the dict that get_config() gives, got {type(config).__name__}; "
            "read JSON text with json.loads first."
        )
    arguments.known_keywords("from_config", config, ["source", "stream", "arguments", "options"])
    name, own, options = (config.get(key, {}) for key in ("source", "arguments", "options"))
    if not (isinstance(name, str) and isinstance(own, Mapping) and isinstance(options, Mapping)):
        raise ValueError("A recipe has a 'source' name, and dicts of 'arguments' and 'options'.")
    if config.get("stream", STREAM_VERSION) != STREAM_VERSION:
        raise ValueError(
            f"This recipe needs version {config['stream']!r} of the random stream, and this "
            f"release has version {STREAM_VERSION}; upgrade tfsynth."
        )
    cls = _source_class(name)
    if issubclass(cls, Mixture | Joint) and "sources" in own:
        own = {**own, "sources": _parts(own["sources"])}
    return cls.from_recipe(**own, **options)


def _parts(recipes: Any) -> Any:
    """The sources for recipes in nested lists and dicts."""
    if isinstance(recipes, list | tuple):
        return [_parts(part) for part in recipes]
    if isinstance(recipes, Mapping) and not isinstance(recipes.get("source"), str):
        return {name: _parts(part) for name, part in recipes.items()}
    return from_config(recipes)


def _source_class(name: str) -> type[Source]:
    if name in defined_classes:
        return defined_classes[name]
    found = getattr(tfsynth, name) if name in tfsynth.__all__ else None
    if isinstance(found, type) and issubclass(found, Source):
        return found
    if "." in name:
        raise ValueError(f"The recipe's source {name!r} is not defined yet; import it first.")
    raise ValueError(f"There is no source {name!r}.{arguments.suggestion(name, defined_classes)}")
