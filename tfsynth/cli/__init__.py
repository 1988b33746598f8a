"""The ``tfsynth`` command. Each subcommand imports what it needs only when it runs."""

from tfsynth.cli.program import main

__all__ = ["main"]
