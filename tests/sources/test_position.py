"""A job resumes at an exact record, and a default Dataset has no state at all."""

import gc
import pickle

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import tfsynth
from tests.sources.custom import Words
from tfsynth.sources.batching import Batching
from tfsynth.sources.position import Position
from tfsynth.testing import assert_same_records


class Counted(tfsynth.Source, self_contained=True):
    """Each record is 100 times its epoch, plus its index."""

    def generate(self, rng, index):
        return 100 * rng.fold("any").at(index).epoch + index


def one_pass(dataset):
    return [batch.numpy().tolist() for batch in dataset]


@given(*[st.integers(1, most) for most in (30, 5, 3, 5, 3)], st.integers(0, 6))
def test_resuming_on_other_workers_loses_and_repeats_no_record(
    size, batch_size, workers, new_batch_size, new_workers, steps
):
    def taken(position, batch_size, workers, steps):
        for worker in range(workers):
            batching = Batching(size, batch_size, False, worker, workers, position.skip)
            for batch in range(min(batching.count, steps)):
                first = batching.first_record(batch)
                yield from range(first, min(first + batch_size, size))

    done = list(taken(Position(), batch_size, workers, steps))
    steps = min(steps, Batching(size, batch_size, False, 0, workers).count)
    position = Position().after(steps, Batching(size, batch_size, False, 0, workers), fresh=True)
    assert position == (Position(1) if len(done) == size else Position(0, len(done)))
    if not position.epoch:
        done += taken(position, new_batch_size, new_workers, size)
    assert sorted(done) == list(range(size))


@pytest.mark.parametrize(
    ("options", "first", "second"),
    [
        ({}, [[3, 4, 5], [6]], [[100, 101, 102], [103, 104, 105], [106]]),
        ({"fresh": False, "drop_remainder": True}, [[3, 4, 5]], [[0, 1, 2], [3, 4, 5]]),
        ({"shard": (1, 2)}, [[6]], [[103, 104, 105]]),
        ({"shard": (1, 2), "skip": 5}, [[103, 104, 105]], [[203, 204, 205]]),
    ],
)
def test_a_dataset_skips_on_its_first_pass_only(options, first, second):
    source = Counted(**{"size": 7, "batch_size": 3, "skip": 3} | options)
    dataset = source.dataset()
    gc.collect()
    assert dataset.element_spec == source.element_spec
    assert [one_pass(dataset), one_pass(dataset)] == [first, second]


def test_a_finite_source_shows_its_whole_epoch_whatever_it_skips():
    source = Words(size=7, batch_size=3, skip=2)
    assert len(source) == 3
    assert_same_records(source[0], source.records(0, 3))
    assert tfsynth.write(source, "a.tfrecord").records == 7
    assert_same_records(next(iter(source.dataset())), source.records(2, 5))
    with pytest.raises(TypeError, match="unknown"):
        len(source.dataset())


def test_an_endless_source_begins_at_its_position():
    source = Counted(size=None, batch_size=2, shard=(1, 2), start=3)
    assert (source.position, source[0].tolist()) == ({"epoch": 0, "skip": 12}, [14, 15])
    resumed = source.replace(**source.position, batch_size=3, shard=None)
    assert one_pass(resumed.dataset().take(1)) == [[12, 13, 14]]
    source.position = {"epoch": 1, "skip": 5}
    for same in (source, pickle.loads(pickle.dumps(source))):
        assert same[0].tolist() == [107, 108]


def test_distribute_resumes_and_counts_epochs():
    batches = Counted(size=7, batch_size=3, skip=2).distribute(tf.distribute.get_strategy())
    assert [one_pass(batches), one_pass(batches)] == [
        [[2, 3, 4]],
        [[100, 101, 102], [103, 104, 105]],
    ]


def test_copies_keep_the_position_but_another_split_begins_anew():
    source = Counted(size=7)
    assert "skip" not in source.get_config()["options"]
    source.position = position = {"epoch": 2, "skip": 3}
    mapped = source.map(lambda rng, x: x)
    for copy in (source.replace(seed=1), tfsynth.from_config(source.get_config()), mapped):
        assert copy.position == position
    for each in (source, mapped):
        assert each.replace(split="test").position == {"epoch": 0, "skip": 0}
    assert source.replace(epoch=3).position == {"epoch": 3, "skip": 0}


@pytest.mark.parametrize(
    ("options", "message"),
    [({"size": 5, "skip": 6}, "more than the 5"), ({"size": None, "skip": 1, "start": 1}, "both")],
)
def test_an_impossible_skip_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Counted(**options)


@pytest.mark.parametrize("size", [7, 2**20 + 7], ids=["kept", "computed"])
def test_a_default_dataset_can_be_zipped_cached_and_checkpointed(size):
    dataset = Counted(size=size, batch_size=size // 2).dataset()
    expected = [part.tolist() for part in np.split(np.arange(size), [size // 2, size - 1])]
    assert len(dataset) == 3
    for same in (dataset.cache(), tf.data.Dataset.zip((dataset, dataset)).map(tf.maximum)):
        assert one_pass(same) == one_pass(same) == expected
    iterator, restored = iter(dataset), iter(dataset)
    next(iterator)
    saved = tf.train.Checkpoint(iterator=iterator).save("input")
    tf.train.Checkpoint(iterator=restored).restore(saved)
    assert one_pass(restored) == expected[1:]


def test_each_pass_over_stored_records_is_the_next_epoch_also_when_mapped():
    files = tfsynth.write({"id": np.arange(50)}, "a.tfrecord")
    source = tfsynth.Records(files, shuffle=True, batch_size=50).map(lambda rng, row: row["id"])
    dataset = source.dataset()
    assert one_pass(dataset) == [source[0].tolist()] != one_pass(dataset)
