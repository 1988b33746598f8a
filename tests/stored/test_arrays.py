import gc
import pickle
import weakref

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import tensorflow as tf

import tfsynth
from tfsynth import Arrays, Concat

FRAME = pd.DataFrame(
    {
        "id": np.arange(4) + 2**60,
        "count": pd.array([2**53 + 1, None, 3, 4], "Int64"),
        "seen": [[1, 2], [], [3], [4, 5, 6]],
        "name": ["a", "é", "", "d"],
        "score": [0.1, 0.2, 0.3, 0.4],
        "day": pd.to_datetime(["2024-01-01"] * 4).as_unit("s"),
    }
)


def test_a_frame_keeps_its_names_types_and_values():
    source = Arrays(FRAME, label="score")
    x, y = source[0]
    assert x["id"].tolist() == FRAME.id.tolist() and y.tolist() == FRAME.score.tolist()
    assert x["count"].to_list() == [[2**53 + 1], [], [3], [4]]
    assert x["seen"].to_list() == FRAME.seen.tolist()
    assert x["name"].tolist() == [name.encode() for name in FRAME.name]
    assert source.info.units == {"day": "datetime64[s]"}
    assert source.info.stored_names["y"] == "score"


@pytest.mark.parametrize("dtype", ["bool", "uint8", "uint64", "float16", ">i4", "complex64"])
def test_numbers_of_any_type_are_gathered_in_a_graph(dtype):
    values = np.arange(12).reshape(6, 2).astype(dtype)
    source = Arrays(values, batch_size=6)
    assert not source.fetches
    found = next(source.dataset().as_numpy_iterator())
    assert found.dtype == values.dtype.newbyteorder("=") and found.tolist() == values.tolist()


def test_the_records_are_a_copy_and_the_original_can_be_freed():
    values = np.arange(5)
    source, original = Arrays(values), weakref.ref(values)
    values[:] = 0
    source[0][:] = 9
    del values
    gc.collect()
    assert source[0].tolist() == [0, 1, 2, 3, 4] and original() is None


def test_a_sparse_field_is_dense_in_a_batch():
    matrix = scipy.sparse.random(5, 7, 0.3, "csr", np.float32, 0)
    np.testing.assert_array_equal(Arrays({"m": matrix})[0]["m"], matrix.toarray())


def test_a_dataset_and_a_source_are_read_once():
    made = tfsynth.Gaussian(2, 3, size=10)
    for data in (made, tf.data.Dataset.from_tensor_slices(made.records(0, 10)).batch(4)):
        tfsynth.testing.assert_same_records(Arrays(data)[0], made.records(0, 10))


def test_a_pickle_holds_the_records_and_names_nothing_private():
    source = Arrays(FRAME, label="id", shuffle=True, holdout=0.25)
    pickled = pickle.dumps(source)
    tfsynth.testing.assert_same_records(pickle.loads(pickled)[0], source[0])
    assert pickle.loads(pickled).info == source.info and b"tfsynth.stored" not in pickled


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Arrays(np.zeros((0, 2))), "no records"),
        (lambda: Arrays(tfsynth.Bits(2, size=None)), "endless"),
        (lambda: Arrays(FRAME, label="scor"), "Did you mean 'score'"),
        (lambda: Arrays(FRAME, split="test"), "Pass the same holdout"),
        (lambda: Arrays((np.zeros(2), np.zeros(3))), "equally long"),
    ],
)
def test_bad_data_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_concat_follows_the_split_and_shuffles_across_its_parts():
    parts = [Arrays(np.arange(10) + first, holdout=0.2, shuffle=True) for first in (0, 10)]
    train, test = (Concat(parts, split=split)[0].tolist() for split in ("train", "test"))
    assert len(test) == 4 and sorted(train + test) == list(range(20))
    mixed = Concat(parts, shuffle=True)[0].tolist()
    assert sorted(mixed) == sorted(train) and max(mixed[:8]) >= 10


def test_a_concat_refuses_parts_that_differ():
    with pytest.raises(ValueError, match=r"int64\[\] and sources\[1\] gives float64\[\]"):
        Concat([Arrays(np.arange(3)), Arrays(np.zeros(3))])
    with pytest.raises(ValueError, match="units of field 'day' differ"):
        Concat([Arrays(FRAME), Arrays(FRAME.assign(day=FRAME.day.dt.as_unit("ms")))])
    with pytest.raises(TypeError, match="must be a stored source"):
        Concat([tfsynth.Bits(2)])
