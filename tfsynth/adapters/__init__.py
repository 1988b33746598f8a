"""Turns whatever ``model.fit`` takes into batches. Every consumer of data calls ``adapt``.

To add a kind of input, subclass ``Adapter`` and give it a branch in ``adapt``. Code in a higher
layer, such as ``convert``, can instead make ``Blocks`` itself and hand them to a sink.
"""

from tfsynth.adapters.base import Adapter
from tfsynth.adapters.kinds import adapt

__all__ = ["Adapter", "adapt"]
