"""``tfsynth convert SRC DST``"""

from typing import Any

import click

import tfsynth
from tfsynth.cli import reader_options, sink_options, table_options


@click.command()
@click.argument("src", nargs=-1, required=True)
@click.argument("dst")
@click.option("--source-dialect", type=sink_options.DIALECT, help="The RecordIO dialect of SRC.")
@click.option(
    "--on-error",
    type=click.Choice(["raise", "skip"]),
    default="raise",
    help="skip leaves out damaged records and images, with a warning.",
)
@reader_options.split
@click.option("--shuffle", is_flag=True, help="Write the records in a random order.")
@click.option("--seed", type=click.IntRange(0), default=0, help="Picks that order.")
def command(src: tuple[str, ...], dst: str, source_dialect: str | None, **values: Any) -> None:
    """Write record files, a table or a folder of images by class as record files."""
    from tfsynth.formats.registry import by_name

    target = values["format"] or getattr(by_name(dst), "name", None)
    if target != "recordio":  # then a dialect can only be that of the source
        source_dialect, values["dialect"] = source_dialect or values["dialect"], None
    settled = table_options.take_beside_a_sink(values)
    source: Any = reader_options.one_or_list(src)
    if any(value is not None for value in settled.values()) and len(src) == 1:
        source = table_options.open_table(src[0], settled)
    options = sink_options.take(values, dst) | values
    with table_options.advice_in_flags(beside_a_sink=True):
        files = tfsynth.convert(source, dst, source_dialect=source_dialect, **options)
    sink_options.report(files, dst)


command.params += sink_options.OPTIONS + table_options.options_beside_a_sink()
