"""Training with many steps in one call, and a profiler for the input of ``model.fit``."""

from tfsynth.training.profiling import InputProfile, profile_input
from tfsynth.training.restoring import restored
from tfsynth.training.trainer import fit

__all__ = ["InputProfile", "fit", "profile_input", "restored"]
