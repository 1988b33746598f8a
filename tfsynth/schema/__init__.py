"""Descriptions of records: plain values, which need no TensorFlow."""

from .field import Field
from .mapping import Schema

__all__ = ["Field", "Schema"]
