"""The blocks of an input."""

from typing import Any

from tfsynth.adapters import adapt
from tfsynth.adapters.feeds import Feed


def feed_of(data: Any, batched: bool) -> Feed:
    return adapt(data, batched=batched).blocks()
