"""Sources from their recipes."""

from collections.abc import Mapping
from typing import Any

import tfsynth
from tfsynth import arguments, migrations
from tfsynth.random import STREAM_VERSION
from tfsynth.sources import Source
from tfsynth.sources.construction import defined_classes

_KEYS = ["source", "version", "stream", "arguments", "options"]
_MOST_LEVELS = 64


def from_config(config: Mapping[str, Any]) -> Source:
    """Make the source that ``Source.get_config`` described.

    A recipe may come from anyone's file, so it never causes an import: a class of your own must be
    defined or imported first.

    Args:
        config: The dict that ``get_config`` gave, or the ``"recipe"`` of a manifest.

    Returns:
        A source with the same records.

    Raises:
        ValueError: If the recipe names an unknown source, needs a later release, or nests lists
            and dicts more than 64 deep.

    >>> from_config(tfsynth.OneHot(4, size=10).get_config())
    OneHot(classes=4, size=10)
    """
    return _source(config, 0)


def _source(config: Any, level: int) -> Source:
    if not isinstance(config, Mapping):
        raise TypeError(
            f"config must be the dict that get_config() gives, got {type(config).__name__}; "
            "read JSON text with json.loads first."
        )
    arguments.known_keywords("from_config", config, _KEYS)
    name, own, options = (config.get(key, {}) for key in ("source", "arguments", "options"))
    if not (isinstance(name, str) and isinstance(own, Mapping) and isinstance(options, Mapping)):
        raise ValueError("A recipe has a 'source' name, and dicts of 'arguments' and 'options'.")
    if config.get("stream", STREAM_VERSION) != STREAM_VERSION:
        raise ValueError(
            f"This recipe needs version {config['stream']!r} of the random stream, and this "
            f"release has version {STREAM_VERSION}; upgrade tfsynth."
        )
    cls = _source_class(name)
    given = {key: _built(value, key == "sources", level + 2) for key, value in own.items()}
    given |= _built(options, False, level + 1)
    return cls.from_recipe(**migrations.upgraded(cls, given, config.get("version", 1)))


def _built(value: Any, are_parts: bool, level: int) -> Any:
    """An argument with sources for its recipes. Those of parts need not state their stream."""
    if level > _MOST_LEVELS:
        raise ValueError(
            f"This recipe nests lists and dicts more than {_MOST_LEVELS} deep. List the parts of "
            "a composite side by side, or use pickle."
        )
    if isinstance(value, list | tuple):
        return [_built(part, are_parts, level + 1) for part in value]
    if not isinstance(value, Mapping):
        return value
    if isinstance(value.get("source"), str) and (are_parts or {"stream", "options"} <= set(value)):
        return _source(value, level)
    return {key: _built(part, are_parts, level + 1) for key, part in value.items()}


def _source_class(name: str) -> type[Source]:
    if name in defined_classes:
        return defined_classes[name]
    found = getattr(tfsynth, name) if name in tfsynth.__all__ else None
    if isinstance(found, type) and issubclass(found, Source):
        return found
    if "." in name:
        raise ValueError(f"The recipe's source {name!r} is not defined yet; import it first.")
    raise ValueError(f"There is no source {name!r}.{arguments.suggestion(name, defined_classes)}")
