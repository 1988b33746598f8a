"""``tfsynth demo``"""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterator

import click

import tfsynth

_RECORDS, _HELD_OUT = 500_000, 100_000


@contextlib.contextmanager
def _step(title: str, records: int) -> Iterator[None]:
    start = time.perf_counter()
    yield
    rate = records / (time.perf_counter() - start)
    click.echo(f"{title:<28}{records:>9,} records  {rate:>12,.0f} records per second")


@click.command()
def command() -> None:
    """Generate, write, validate, read and train, in a temporary folder."""
    source = tfsynth.Gaussian(16, 3, separation=0.5, size=_RECORDS, batch_size=1024)
    held_out = source.replace(split="test", size=_HELD_OUT)
    click.echo("Three Gaussian classes in 16 dimensions, with means 0.5 apart.\n")
    source.records(0, 1)  # compiles the source, which is no part of a rate
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "train.tfrecord")
        with _step("Generate", _RECORDS):
            source.records(0, _RECORDS)
        with _step("Generate and write 4 shards", _RECORDS):
            tfsynth.write_tfrecord(source, path, shards=4)
        with _step("Validate", _RECORDS):
            tfsynth.validate(path)
        data = tfsynth.read(path, batch_size=1024)
        with _step("Read back", _RECORDS):
            for _ in data:
                pass
        with _step("Read and train softmax", _RECORDS):
            result = tfsynth.train_softmax(data, validation=held_out)
    assert source.baseline
    best = source.baseline.best
    click.echo(f"\nHeld-out accuracy {result.accuracy:.2%}; the Bayes optimum is {best:.2%}.")
