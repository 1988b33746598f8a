"""``tfsynth convert SRC DST``"""

from typing import Any

import click

import tfsynth
from tfsynth.cli import reader_options, sink_options, table_options


@click.command(short_help="Make record files from tables, images or other files.")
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
@reader_options.split
@click.option("--shuffle", is_flag=True, help="Write the records in a random order.")
@click.option("--seed", type=click.IntRange(0), default=0, help="The seed of --shuffle.")
def command(src: tuple[str, ...], dst: str, source_dialect: str | None, **values: Any) -> None:
    """Convert SRC to the record files DST.

    SRC is record files, a TFDS dataset, a CSV or Parquet table, a database with --sql, or a folder
    with one subfolder of images for each class.

    \b
    tfsynth convert train.tfrecord train.mindrecord
    tfsynth convert trips.csv trips.tfrecord --floats float32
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
    options = sink_options.take(values, dst) | values
    with table_options.advice_in_flags(beside_a_sink=True):
        files = tfsynth.convert(source, dst, source_dialect=source_dialect, **options)
    sink_options.report(files, dst)


command.params += sink_options.OPTIONS + table_options.options_beside_a_sink()
