"""``tfsynth recordio FILE``"""

import click

import tfsynth
from tfsynth import storage

_COUNT = click.IntRange(1)


@click.command(
    short_help="Build and validate a RecordIO test file.", context_settings={"show_default": True}
)
@click.option("--dimension", type=_COUNT, default=65536, help="The length of each vector.")
@click.option("--classes", type=_COUNT, default=2, help="The number of labels.")
@click.option("--num-records", type=click.IntRange(0), default=4, help="The number of records.")
@click.option("--data-feature-name", default="data", help="The name of the vectors' feature.")
@click.option("--multipart", is_flag=True, help="Cut each record into three parts.")
@click.option("--seed", type=click.IntRange(0), help="By default each run draws new samples.")
@click.argument("file")
def command(
    file: str,
    dimension: int,
    classes: int,
    num_records: int,
    data_feature_name: str,
    multipart: bool,
    seed: int | None,
) -> None:
    """Build and validate a RecordIO file of Gaussian classes, as tfsynth.compat does."""
    compat = tfsynth.compat
    compat.build_record_file(
        file, num_records, dimension, classes, data_feature_name, multipart, seed=seed
    )
    compat.validate_record_file(file, dimension, data_feature_name)
    click.echo(f"Wrote and validated {num_records:,} records in {storage.redacted(file)}.")
