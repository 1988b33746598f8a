"""Training that makes its own batches, and a profiler for any other input."""

from tfsynth.training.restoring import restored
from tfsynth.training.trainer import fit

__all__ = ["fit", "restored"]
