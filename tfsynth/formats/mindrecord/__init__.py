"""MindSpore's MindRecord, written and read without MindSpore."""

from tfsynth.formats.mindrecord.format import MindRecord

__all__ = ["MindRecord"]
