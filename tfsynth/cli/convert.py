"""``tfsynth convert SRC DST``"""

from typing import Any

import click

import tfsynth
from tfsynth.cli import reader_options, sink_options, table_options


@click.command(short_help="Convert between record files, tables and images.")
@click.argument("src", nargs=-1, required=True)
@click.argument("dst")
@click.option(
    "--source-dialect", type=sink_options.DIALECT, help="The dialect of SRC, if it is RecordIO."
)
@click.option(
    "--on-error",
    type=click.Choice(["raise", "skip"]),
    default="raise",
    help="Whether a damaged record or image is an error (the default), or skipped with a warning.",
)
@click.option(
    "--formulas",
    type=click.Choice(["raise", "escape", "keep"]),
    help="CSV: what to do with text that a spreadsheet would run. By default it is an error.",
)
@reader_options.split
@click.option("--shuffle", is_flag=True, help="Write the records in a random order.")
@click.option("--seed", type=click.IntRange(0), default=0, help="The seed of --shuffle.")
def command(src: tuple[str, ...], dst: str, source_dialect: str | None, **values: Any) -> None:
    """Convert SRC to the record files DST, or to a .parquet, .csv, .jsonl or .arrow file.

    SRC is record files, a TFDS dataset, a table (CSV, Parquet, JSON Lines, Arrow, a workbook, or a
    database with --sql), or a folder of images, with a subfolder for each class.

    \b
    tfsynth convert train.tfrecord train.mindrecord
    tfsynth convert trips.csv trips.tfrecord --floats float32
    tfsynth convert trips.tfrecord trips.parquet
    tfsynth convert photos/ train.tfrecord --shuffle
    """
    from tfsynth.formats.registry import by_name

    target = values["format"] or getattr(by_name(dst), "name", None)
    if target != "recordio":  # then a dialect can only be that of the source
        source_dialect, values["dialect"] = source_dialect or values["dialect"], None
    settled = table_options.take_beside_a_sink(values)
    source: Any = reader_options.one_or_list(src)
    if any(value is not None for value in settled.values()) and len(src) == 1:
        source = table_options.open_table(src[0], settled)
    options = sink_options.take(values, dst, tables=True) | values
    with table_options.advice_in_flags(beside_a_sink=True):
        files = tfsynth.convert(source, dst, source_dialect=source_dialect, **options)
    sink_options.report(files, dst)


_FORMAT = click.Option(
    ["--format"],
    type=click.Choice([*sink_options.FORMATS, "parquet", "csv", "jsonl", "arrow"]),
    help="The format of DST. By default its suffix decides.",
)
command.params += [
    _FORMAT if option.name == "format" else option for option in sink_options.OPTIONS
]
command.params += table_options.options_beside_a_sink()
