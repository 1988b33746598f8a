"""``help()`` and ``--help`` are enough by themselves, and the API page repeats them."""

import click

from docs import build_api
from tfsynth.cli.program import program
from tfsynth.sources.options import DEFAULTS


def test_every_public_name_documents_itself_and_each_of_its_arguments():
    missing = []
    for name, thing in build_api.public_objects():
        sections = build_api.sections(thing)
        described = {
            word.strip("*")
            for section in sections
            if section.kind.value in ("parameters", "attributes")
            for entry in section.value
            for word in entry.name.split(", ")
        }
        lacking = [each.name for each in build_api.parameters(thing) if each.name not in described]
        if name == "tfsynth.Source":  # It lists its **options one by one.
            lacking = sorted(DEFAULTS.keys() - described)
        if lacking or not sections:
            missing.append(f"{name}({', '.join(lacking)})")
    assert not missing, "\n".join(missing)


def flags_without_help(name, command):
    yield from (
        f"{name} {parameter.opts[0]}"
        for parameter in command.params
        if isinstance(parameter, click.Option) and not parameter.help
    )
    if isinstance(command, click.Group):
        context = click.Context(command)
        for child in command.list_commands(context):
            yield from flags_without_help(f"{name} {child}", command.get_command(context, child))


def test_every_flag_has_help():
    missing = list(flags_without_help("tfsynth", program))
    assert not missing, "\n".join(missing)


def test_the_api_page_is_current():
    assert build_api.PAGE.read_text() == build_api.page(), "Run make docs."
