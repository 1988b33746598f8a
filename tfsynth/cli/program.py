"""The command group: subcommands, exit codes and quiet start-up."""

import importlib
import os
import sys
from collections.abc import Sequence

import click

from tfsynth.cli.noise import hide_tensorflow_noise

# Each is a module of this package with a click command named `command`.
COMMANDS = ("convert", "demo", "inspect", "onnx", "recordio", "train", "validate", "write")
EXPECTED_ERRORS = (ValueError, TypeError, OSError, ImportError, ArithmeticError, RuntimeError)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in COMMANDS:
            return None
        return importlib.import_module(f"tfsynth.cli.{name}").command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tfsynth", prog_name="tfsynth")
def program() -> None:
    """Make, check and convert synthetic training data, and export models to ONNX."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line. Exits 0, 1 for bad data or a failure, or 2 for bad usage."""
    try:
        with hide_tensorflow_noise():
            program.main(arguments, prog_name="tfsynth")
    except EXPECTED_ERRORS as error:
        if os.environ.get("TFSYNTH_TRACEBACK"):
            raise
        click.echo(f"Error: {error}", err=True)
        sys.exit(1)
