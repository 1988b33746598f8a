"""Writes sets of record files."""
