"""Finds, reads and checks sets of record files."""
