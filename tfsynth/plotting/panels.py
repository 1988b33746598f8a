"""What all panels share."""

from collections.abc import Callable
from typing import Any

Panel = Callable[[Any], None]  # draws on Matplotlib axes

_LONGEST_LABEL = 28


def label(value: object) -> str:
    """A user's value as a short label that Matplotlib will not read as a formula."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    text = "".join(char if char.isprintable() else "?" for char in text)
    if len(text) > _LONGEST_LABEL:
        text = text[: _LONGEST_LABEL - 1] + "…"
    return text.replace("$", r"\$")


def whole_ticks(*scales: Any) -> None:
    """Put ticks only at whole numbers."""
    for scale in scales:
        scale.get_major_locator().set_params(integer=True, min_n_ticks=1)
