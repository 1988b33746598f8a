import pytest

import tfsynth
from tests.files.records import rows


@pytest.mark.parametrize(
    ("numbers", "type"),
    [([1, -(2**63)], "int64"), ([1, 2**63 - 1], "int64"), ([1, 2**63, 2**64 - 1], "uint64")],
)
def test_python_integers_get_a_type_that_holds_them_all(numbers, type):
    files = tfsynth.write({"a": numbers}, "a.tfrecord")
    assert (files.schema["a"].type, rows(tfsynth.read(files))["a"]) == (type, numbers)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"a": [-1, 2**63]}, "no 64-bit type"),
        ({"a": [2**64]}, "no 64-bit type"),
        ({"a": [0.5, 2**53 + 1]}, "would round"),
        ({1: [1], "1": [2]}, "same field name"),
        (({"a": {1: [1], "1": [2]}}, [0]), "same field name"),
    ],
)
def test_what_would_change_is_refused(data, message):
    with pytest.raises(ValueError, match=message):
        tfsynth.write(data, "a.tfrecord")
