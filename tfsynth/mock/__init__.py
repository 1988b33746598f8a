"""Data like a model's, a file's, a Dataset's or a table's."""

from tfsynth.mock.inference import infer_schema
from tfsynth.mock.source import Like, like

__all__ = ["Like", "infer_schema", "like"]
