"""Descriptions of records: plain values, which need no TensorFlow."""

from tfsynth.schema.field import Field
from tfsynth.schema.mapping import Schema

__all__ = ["Field", "Schema"]
