"""The built-in synthetic tasks."""
