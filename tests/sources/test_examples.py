import pickle

import numpy as np
import pytest

import tfsynth


@pytest.mark.parametrize(
    "make",
    [
        lambda **options: tfsynth.OneHot(9, size=20, **options),
        lambda **options: tfsynth.Arrays((np.eye(20), np.arange(20)), shuffle=True, **options),
    ],
    ids=["synthetic", "stored"],
)
def test_examples_are_the_records_of_the_epoch_at_the_call(make):
    source = make(epoch=2, shard=(1, 2), batch_size=5)
    examples, (x, y) = source.examples(), source.records(0, 20)
    source.on_epoch_end()
    for copy in (examples, pickle.loads(pickle.dumps(examples))):
        found = list(copy)
        np.testing.assert_array_equal([row for row, _ in found], x)
        np.testing.assert_array_equal([label for _, label in found], y)
    np.testing.assert_array_equal([row for row, _ in examples.__getitems__([7, -1])], x[[7, 19]])


def test_a_record_holds_only_numpy_values_and_bytes():
    record = tfsynth.Arrays({"ids": [[1, 2], [3]], "word": ["a", "b"], "n": [5, 6]}).examples()[1]
    assert (type(record["ids"]), record["ids"].tolist()) == (np.ndarray, [3])
    assert (record["word"], record["n"]) == (b"b", 6)


def test_an_endless_source_has_no_examples():
    with pytest.raises(TypeError, match="endless"):
        tfsynth.Bits(2, size=None).examples()
