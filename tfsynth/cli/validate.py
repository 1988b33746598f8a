"""``tfsynth validate PATH``"""

import json

import click

import tfsynth
from tfsynth.cli import reader_options
from tfsynth.display import counted


@click.command()
@reader_options.paths
@click.option("--schema", metavar="FILE", help="A JSON schema or a preset that records must match.")
@reader_options.split
@reader_options.dialect
@reader_options.as_json
def command(
    paths: tuple[str, ...],
    schema: str | None,
    split: str | None,
    dialect: str | None,
    as_json: bool,
) -> None:
    """Check every record of record files for damage.

    Stops at the first error, with the exit status 1.
    """
    try:
        files = tfsynth.validate(
            reader_options.one_or_list(paths), schema=schema, dialect=dialect, split=split
        )
    except (ValueError, OSError) as error:
        if as_json:
            position = {key: getattr(error, key, None) for key in ("path", "record", "offset")}
            click.echo(json.dumps({"valid": False, "error": str(error), **position}))
        raise
    if as_json:
        click.echo(json.dumps({"valid": True, **reader_options.description(files)}))
    else:
        where = counted(len(files.paths), f"{files.format} file")
        click.echo(f"OK: {counted(files.records, 'record')} in {where}.")
