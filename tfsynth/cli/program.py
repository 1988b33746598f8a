"""The command group: subcommands, exit codes and quiet start-up."""

import ast
import importlib
import json
import os
import re
import shlex
import sys
from collections.abc import Sequence

import click

from tfsynth.cli.noise import hide_tensorflow_noise, plain_warnings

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
        with hide_tensorflow_noise(), plain_warnings():
            program.main(arguments, prog_name="tfsynth")
    except Exception as error:
        failed_op = getattr(sys.modules.get("tensorflow"), "errors", None)
        expected = (*EXPECTED_ERRORS, failed_op.OpError) if failed_op else EXPECTED_ERRORS
        if os.environ.get("TFSYNTH_TRACEBACK") or not isinstance(error, expected):
            raise
        click.echo(f"Error: {_message(error)}", err=True)
        sys.exit(1)


def _message(error: Exception) -> str:
    """The error, with the arguments that it advises spelt as flags."""
    text = str(error)
    if inside := re.search(r"\w+Error: (.*?)\nTraceback \(most recent", text, re.DOTALL):
        text = inside[1]  # It came through a Dataset, which adds a traceback.
    text = text.replace("tfsynth.convert makes", "`tfsynth convert` makes")
    text = text.replace("tfsynth.sample draws", "`tfsynth write sample` draws")
    text = re.sub(r"\b(overwrite|resume|index)=True", r"--\1", text)
    text = re.sub(r"(?m)^  (names|schema)=(\{.*\})$", _as_json_flag, text)
    return re.sub(
        r'\b(on_error|(?:source_)?dialect|payload|split|formulas)="(\w+)"', _as_flag, text
    )


def _as_json_flag(match: re.Match[str]) -> str:
    value = json.dumps(ast.literal_eval(match[2]), ensure_ascii=False)
    return f"  --{match[1]} {shlex.quote(value)}"


def _as_flag(match: re.Match[str]) -> str:
    return f"--{match[1].replace('_', '-')} {match[2]}"
