"""Training that makes its own batches, and a profiler for any other input."""

from tfsynth.training.profiling import InputProfile, profile_input
from tfsynth.training.restoring import restored
from tfsynth.training.trainer import fit

__all__ = ["InputProfile", "fit", "profile_input", "restored"]
