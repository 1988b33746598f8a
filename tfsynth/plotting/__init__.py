"""Pictures of records and results."""

from tfsynth.plotting.figure import plot

__all__ = ["plot"]
