import numpy as np
import pytest
import tensorflow as tf

from tfsynth import rebatch
from tfsynth.testing import assert_same_records

NUMBERS = np.arange(23)
DENSE = np.stack([NUMBERS, -NUMBERS], 1), {"text": tf.strings.as_string(NUMBERS)}
RAGGED = {
    "dense": DENSE,
    "rows": tf.ragged.range(NUMBERS % 3),
    "steps": tf.ragged.constant([[[n] * (n % 3)] * (n % 2) for n in range(23)]),
    "pairs": tf.ragged.constant([[[n, n]] * (n % 3) for n in range(23)], ragged_rank=1),
}


def rows(records, start, stop):
    return tf.nest.map_structure(lambda field: tf.identity(field)[start:stop], records)


@pytest.mark.parametrize("records", [DENSE, RAGGED], ids=["dense", "ragged"])
@pytest.mark.parametrize("size, drop_remainder", [(23, False), (23, True), (20, False), (0, False)])
def test_blocks_of_any_lengths_become_batches_in_order(records, size, drop_remainder):
    edges = np.minimum([0, 0, 1, 2, 15, 15, 20, 23], size)
    spans = tf.data.Dataset.from_tensor_slices((edges[:-1], edges[1:]))
    batches = rebatch.batches(spans.map(lambda a, b: rows(records, a, b)), 5, drop_remainder)
    starts = range(0, size - 4 * drop_remainder, 5)
    assert_same_records(list(batches), [rows(records, at, min(at + 5, size)) for at in starts])
    lengths = {spec.shape[0] for spec in tf.nest.flatten(batches.element_spec)}
    assert lengths == {5 if drop_remainder else None}
