"""The public API is a promise. ``python -m tests.test_public_api`` prints it, for the snapshot."""

import inspect
import subprocess
import sys
from pathlib import Path

import click

import tfsynth
from tfsynth.cli.program import program

SNAPSHOT = Path(__file__).with_name("public_api.txt")


def signature(thing):
    parameters = inspect.signature(thing).parameters.values()
    plain = [p.replace(annotation=p.empty) for p in parameters if not p.name.startswith("_")]
    return str(inspect.Signature(plain))


def described(name, thing):
    if inspect.ismodule(thing):
        for member in thing.__all__:
            yield from described(f"{name}.{member}", getattr(thing, member))
    elif inspect.isclass(thing):
        yield name + signature(thing.__init__).replace("(self, ", "(").replace("(self)", "()")
        inherited = {member for base in thing.__mro__[1:] for member in vars(base)}
        for member in sorted(vars(thing).keys() - inherited):
            value = getattr(thing, member)
            if not member.startswith("_"):
                is_method = callable(value) and inspect.isroutine(value)
                yield f"{name}.{member}{signature(value) if is_method else ''}"
    else:
        yield name + (signature(thing) if callable(thing) else "")


def commands(name, command):
    names = [opt for p in command.params for opt in (*p.opts, *p.secondary_opts)]
    yield " ".join([name, *names])
    if isinstance(command, click.Group):
        context = click.Context(command)
        for child in command.list_commands(context):
            yield from commands(f"{name} {child}", command.get_command(context, child))


def public_api():
    names = sorted({*tfsynth.__all__, "inspect", "onnx", "random"})
    lines = [line for name in names for line in described(name, getattr(tfsynth, name))]
    return [*lines, *commands("$ tfsynth", program)]


def test_no_public_name_has_appeared_changed_or_vanished_unnoticed():
    assert public_api() == SNAPSHOT.read_text().splitlines()


def test_names_that_would_hide_other_modules_stay_out_of_a_star_import():
    assert not {"random", "onnx", "inspect"} & set(tfsynth.__all__)


def test_importing_the_package_does_not_import_tensorflow():
    code = "import sys, tfsynth; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


if __name__ == "__main__":
    print("\n".join(public_api()))
