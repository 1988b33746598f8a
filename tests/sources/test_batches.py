"""Which records each batch holds, in both forms."""

import gc
from concurrent.futures import ThreadPoolExecutor

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import tensorflow as tf

import tfsynth
from tests.sources.custom import Fetched, Numbered, Words
from tfsynth.sources import sequence
from tfsynth.sources.batching import Batching
from tfsynth.sources.dataset import stack_batches
from tfsynth.testing import assert_same_records

# Eight such records fill a block.
WIDE = 2**14


def expected_batches(size, batch_size, drop_remainder=False, shard=(0, 1)):
    batches = [list(range(size)[at : at + batch_size]) for at in range(0, size, batch_size)]
    if drop_remainder:
        batches = batches[: size // batch_size // shard[1] * shard[1]]
    return batches[shard[0] :: shard[1]]


def indices(batches):
    return [np.asarray(batch)[:, -1].tolist() for batch in batches]


@pytest.mark.parametrize("fresh", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {"size": 45, "batch_size": 2},
        {"size": 50, "batch_size": 3, "shard": (1, 3)},
        {"size": 64, "batch_size": 8},
        {"size": 70, "batch_size": 17},
        {"size": 47, "batch_size": 4, "shard": (0, 2), "drop_remainder": True},
        {"size": 5, "batch_size": 10**9},
    ],
    ids=str,
)
def test_batches_are_runs_of_records_however_they_fall_on_blocks(options, fresh):
    source, expected = Numbered(WIDE, fresh=fresh, **options), expected_batches(**options)
    dataset = source.dataset()
    assert indices(dataset) == indices(source) == expected
    assert len(dataset) == len(source) == len(expected)
    lengths = set(map(len, expected))
    static = lengths.pop() if len(lengths) == 1 else None
    assert dataset.element_spec == source.element_spec == tf.TensorSpec([static, WIDE], tf.int64)


@hypothesis.given(st.integers(1, 4), st.integers(1, 3), st.integers(1, 3), st.integers(100, 200))
def test_workers_share_out_the_same_global_batches(workers, each, shards, size):
    replicas = workers * each
    layouts = [
        Batching(size, 2, True, shards - 1, shards, 0, replicas, worker * each, each)
        for worker in range(workers)
    ]
    expected = expected_batches(size, 2 * replicas, True, (shards - 1, shards))
    assert {batching.count for batching in layouts} == {len(expected) * each}
    for step, records in enumerate(expected):
        firsts = [own.first_record(step * each + at) for own in layouts for at in range(each)]
        assert firsts == records[::2]


@pytest.mark.parametrize("block", [1, 8, 256])
def test_any_batch_size_wastes_little_of_few_blocks(block):
    for length in range(1, 10 * block):
        needed = stack_batches(length, block, 1) * length
        assert -needed % block <= needed / 8 and needed <= 8 * block + length


def test_floats_are_bit_equal_at_any_place_in_any_block():
    source = tfsynth.Gaussian(5000, size=150, batch_size=37)
    whole = source.records(0, 150)
    assert_same_records(tuple(map(np.concatenate, zip(*source.dataset()))), whole)
    assert_same_records(source.records(31, 99), tuple(field[31:99] for field in whole))


def test_an_endless_source_resumes_from_start_and_from_a_checkpoint():
    source = Numbered(size=None, batch_size=2, shard=(1, 2), start=10**12)
    dataset, first = source.dataset(), 4 * 10**12 + 2
    assert dataset.cardinality() == tf.data.INFINITE_CARDINALITY and source.num_batches is None
    iterator, resumed = iter(dataset), iter(dataset)
    assert indices([next(iterator), source[0]]) == [[first, first + 1]] * 2
    tf.train.Checkpoint(data=resumed).read(tf.train.Checkpoint(data=iterator).write("state"))
    assert indices([next(resumed), source[1]]) == [[first + 4, first + 5]] * 2
    with pytest.raises(TypeError, match="endless"):
        len(source)
    with pytest.raises(ValueError, match="ask for fewer"):
        source.records(0, 10**12)
    with pytest.raises(IndexError, match="endless"):
        source[-1]


def test_indices_behave_as_in_a_list():
    source = Numbered(size=5, batch_size=2)
    assert indices([source[-1], source[np.int32(1)], source[-3]]) == [[4], [2, 3], [0, 1]]
    for index in (3, -4):
        with pytest.raises(IndexError, match="3 batches"):
            source[index]
    with pytest.raises(TypeError, match=r"records\(start, stop\)"):
        source[:2]
    with pytest.raises(ValueError, match="stop must be at most 5"):
        source.records(0, 6)
    assert source.records(5, 5).shape == (0, 1)


def test_a_reader_may_change_what_it_gets():
    source = tfsynth.OneHot(4)
    for read in (lambda: source[1], lambda: source.records(3, 9)):
        x, y = read()
        x += 5
        assert_same_records(read(), (y, y))


def test_threads_may_read_in_any_order_through_a_small_cache(monkeypatch):
    monkeypatch.setattr(sequence, "CACHE_BYTES", 3 << 20)
    source = Numbered(WIDE, size=200, batch_size=2)
    order = np.random.default_rng(0).permutation(200) % 100
    with ThreadPoolExecutor(4) as threads:
        assert indices(threads.map(source.__getitem__, order)) == [
            [2 * i, 2 * i + 1] for i in order
        ]
    assert 0 < len(source._cache._waiting) <= 12


def test_text_and_ragged_fields_keep_the_contracts():
    tfsynth.testing.check_source(Words())
    batch = Words().records(0, 50)
    assert batch["length"].tolist() == [b"%d" % n for n in batch["digits"].row_lengths()]


@pytest.mark.parametrize("form", [Fetched.dataset, lambda source: source])
def test_python_code_fetches_many_batches_at_once(form):
    calls = []
    iterator = iter(form(Fetched(calls, size=80_000, batch_size=1000)))
    gc.collect()
    batches = list(iterator)
    assert_same_records(batches[-1][0], np.arange(79_000, 80_000) / 2)
    assert np.asarray(batches[-1][1])[-1] == b"79999"
    assert len(batches) == 80 and len([count for count in calls if count > 1000]) == 2


def test_a_dataset_outlives_its_source_and_can_be_made_in_a_function():
    @tf.function
    def total():
        dataset = Numbered(size=10, batch_size=3).dataset()
        return dataset.reduce(np.int64(0), lambda so_far, batch: so_far + tf.reduce_sum(batch))

    assert total() == 45


def test_a_jump_in_a_large_epoch_fetches_only_its_own_batch(monkeypatch):
    class Singly(Fetched):
        fetch_records = 1

    monkeypatch.setattr(sequence, "CACHE_BYTES", 1 << 10)
    source = Singly([], size=50_000, batch_size=10)
    source[4000], source.fetched.clear()
    for batch in 70, 7, 8, 9, 10:
        assert (2 * source[batch][0]).tolist() == list(range(10 * batch, 10 * batch + 10))
    assert source.fetched[:2] == [10, 10] and source.fetched[2] > 10 and len(source.fetched) == 3
