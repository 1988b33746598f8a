"""Copies record files, tables and folders of images into record files or a table."""

from tfsynth.conversion.conversion import convert, to_table

__all__ = ["convert", "to_table"]
