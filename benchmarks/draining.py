"""Ways to pull batches without handing them to Python."""

from collections.abc import Callable

import tensorflow as tf


def drain(dataset: tf.data.Dataset) -> None:
    """One pass, at the least cost for each batch."""
    dataset.reduce(0, lambda count, _: count + 1)


def stepping(dataset: tf.data.Dataset, batches: int | None = None) -> Callable[[], object]:
    """A loop over an iterator in a ``tf.function``: a new pass, or the next ``batches``."""
    # They are kept, since dropping one may wait for tf.data's autotuner, on either side.
    iterators: list[tf.data.Iterator] = []
    steps = batches or len(dataset)

    @tf.function
    def loop(iterator: tf.data.Iterator) -> None:
        for _ in tf.range(steps):
            next(iterator)

    def run() -> None:
        if batches is None or not iterators:
            iterators.append(iter(dataset))
        loop(iterators[-1])

    return run
