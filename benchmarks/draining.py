"""Ways to pull batches without handing them to Python."""

from collections.abc import Callable

import tensorflow as tf


def drain(dataset: tf.data.Dataset) -> None:
    """One pass, at the least cost for each batch."""
    dataset.reduce(0, lambda count, _: count + 1)


def stepping(dataset: tf.data.Dataset, batches: int | None = None) -> Callable[[], object]:
    """A loop over an iterator in a ``tf.function``: a new pass, or the next ``batches``."""
    running = None if batches is None else iter(dataset)

    @tf.function
    def loop() -> None:
        iterator = iter(dataset) if running is None else running
        for _ in tf.range(batches or len(dataset)):
            next(iterator)

    return loop
