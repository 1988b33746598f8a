"""``tfsynth demo``"""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterator
from functools import partial

import click

import tfsynth

_RECORDS, _HELD_OUT = 500_000, 100_000


@contextlib.contextmanager
def _step(title: str, count: int, unit: str = "records") -> Iterator[None]:
    start = time.perf_counter()
    yield
    rate = count / (time.perf_counter() - start)
    click.echo(f"{title:<28}{count:>9,} {unit:<7}  {rate:>12,.0f} {unit} per second")


def _compare_fit(source: "tfsynth.Source", held_out: "tfsynth.Source") -> float:
    """Train one model both ways, and return its held-out accuracy."""
    import keras

    model = keras.Sequential([keras.layers.Dense(32, "relu"), keras.layers.Dense(3, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"])
    endless = source.replace(size=None, batch_size=32)
    for title, fit, steps in [
        ("Train with model.fit", partial(model.fit, endless.dataset(), shuffle=False), 1000),
        ("Train with tfsynth.fit", partial(tfsynth.fit, model, endless), 20_000),
    ]:
        fit(steps_per_epoch=1, verbose=0)  # compiles the step
        with _step(title, steps, "steps"):
            fit(steps_per_epoch=steps, verbose=0)
    return model.evaluate(held_out, verbose=0)[1]


@click.command(short_help="Generate, write, read and train, in a temporary folder.")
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
    fitted = _compare_fit(source, held_out)
    assert source.baseline
    best = source.baseline.best
    click.echo(
        f"\nHeld-out accuracy {result.accuracy:.2%} for softmax and {fitted:.2%} for the Keras "
        f"model; the Bayes optimum is {best:.2%}."
    )
