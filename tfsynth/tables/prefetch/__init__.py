"""Fetches the records of a table that is larger than the buffer, in the background."""
