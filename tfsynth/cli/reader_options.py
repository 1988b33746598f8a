"""What the commands that read record files share."""

from typing import Any

import click

DIALECT = click.Choice(["sagemaker", "dmlc"])

paths = click.argument("paths", metavar="PATH...", nargs=-1, required=True)
dialect = click.option(
    "--dialect",
    type=DIALECT,
    help="RecordIO: how to join a record of several parts. Choose dmlc for MXNet's files.",
)
split = click.option("--split", metavar="NAME", help="TFDS: the split to read.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def one_or_list(paths: tuple[str, ...]) -> str | list[str]:
    """A shell turns a glob into several paths, among which indexes and manifests are not meant."""
    from tfsynth.files.reader.sets import meant_by_wildcard

    return paths[0] if len(paths) == 1 else meant_by_wildcard(paths)


def description(files: Any) -> dict[str, Any]:
    """A ``FileSet`` as JSON values."""
    keys = ("paths", "format", "payload", "compression", "records", "bytes", "conflicts")
    return {key: getattr(files, key) for key in keys} | {"schema": files.schema.to_dict()}
