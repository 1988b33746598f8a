"""Checks to run on your own sources and models."""

from tfsynth.testing.models import check_model
from tfsynth.testing.sources import assert_same_records, check_source

__all__ = ["assert_same_records", "check_model", "check_source"]
