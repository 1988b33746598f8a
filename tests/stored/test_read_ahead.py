import gc
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import tensorflow as tf

from tests.tables.streams import joined, numbered
from tfsynth import Sample
from tfsynth.sources import sequence
from tfsynth.tables.backends.frames import FrameTable
from tfsynth.testing import assert_same_records

FRAME = numbered(100_000)
BUFFER = 20_000 * (2 * 20 + 32)  # five windows for these records of 20 bytes


@pytest.fixture
def passes(monkeypatch):
    """The number of rows that each pass over a frame asked for."""
    counts, take = [], FrameTable.take

    def counted(table, rows, columns):
        counts.append(len(rows))
        return take(table, rows, columns)

    monkeypatch.setattr(FrameTable, "take", counted)
    return counts


@pytest.mark.parametrize(
    "options", [{}, {"replacement": True, "size": 70_001}, {"shard": (1, 3)}, {"epoch": 4}]
)
def test_batches_are_full_and_the_same_whatever_the_buffer(options):
    held = Sample(FRAME, batch_size=999, **options)
    fetched = held.replace(buffer=BUFFER)
    assert fetched.fetches and not held.fetches
    ours, expected = fetched.dataset(), held.dataset()
    for _ in range(3):
        batches = list(ours.as_numpy_iterator())
        assert {len(y) for _, y in batches[:-1]} == {999}
        assert_same_records(joined(batches), joined(expected.as_numpy_iterator()))
    assert_same_records(fetched.records(19_990, 45_000), held.records(19_990, 45_000))


def test_an_endless_source_resumes_without_fetching_what_it_skips(passes):
    held = Sample(FRAME, size=None, start=10**9)
    assert_same_records(next(held.replace(buffer=BUFFER).dataset().as_numpy_iterator()), held[0])
    assert len(passes) <= 4


def test_a_pass_serves_many_batches_and_a_shard_fetches_only_its_own(passes):
    assert sum(1 for _ in Sample(FRAME, buffer=BUFFER, batch_size=100).dataset()) == 1000
    assert passes == [20_000] * 5
    passes.clear()
    list(Sample(FRAME, buffer=BUFFER, batch_size=100, shard=(3, 4)).dataset())
    assert sorted(passes) == [5_000, 20_000]


def test_shuffled_indices_cost_no_more_passes(passes, monkeypatch):
    monkeypatch.setattr(sequence, "CACHE_BYTES", 1)
    held = Sample(FRAME, batch_size=2000)
    fetched = held.replace(buffer=BUFFER)
    for batch in np.random.default_rng(0).permutation(len(held)):
        assert_same_records(fetched[batch], held[batch])
    assert len(passes) == 5


def test_the_next_window_is_fetched_before_it_is_asked_for(passes):
    source = Sample(FRAME, buffer=BUFFER)
    source[0]
    for thread in threading.enumerate():
        if thread.name == "tfsynth-read-ahead":
            thread.join(60)
    assert len(passes) == 2


def test_a_dataset_outlives_its_source():
    dataset = Sample(FRAME[:40], buffer=1).dataset().take(1)
    gc.collect()
    assert len(next(iter(dataset))[1]) == 32


def test_a_passing_failure_is_tried_again(monkeypatch):
    failures, take = [ConnectionError("lost")] * 2, FrameTable.take

    def flaky(table, rows, columns):
        for part in take(table, rows, columns):
            yield part
            if failures:
                raise failures.pop()

    monkeypatch.setattr(FrameTable, "take", flaky)
    assert_same_records(Sample(FRAME, buffer=BUFFER)[0], Sample(FRAME)[0])
    assert not failures


def test_an_error_in_the_background_reaches_the_consumer():
    source = Sample(FRAME.assign(half=FRAME.half.mask(FRAME.row == 77)), buffer=BUFFER)
    with pytest.raises(tf.errors.OpError, match="row 77, column 'half' has no value"):
        list(source.replace(batch_size=5000).dataset())
    for _ in range(2):
        with pytest.raises(ValueError, match="row 77"):
            source.records(0, 100_000)


def test_closing_ends_the_fetching(monkeypatch):
    started, ended = threading.Event(), threading.Event()

    def endless(table, rows, columns):
        try:
            started.set()
            for _ in rows:
                time.sleep(0.01)
                yield next(table.scan(columns)).slice(0, 1)
        finally:
            ended.set()

    monkeypatch.setattr(FrameTable, "take", endless)
    with Sample(FRAME, buffer=BUFFER) as source:
        threading.Thread(target=lambda: started.wait(60) and source.close()).start()
        with pytest.raises(ValueError, match="has been closed"):
            source[0]
    assert ended.wait(30)


STALLED = """
import threading, numpy as np, tfsynth

def stall(frame):
    if len(frame) > 64:
        print("stalled", flush=True)
        threading.Event().wait()
    return frame

def stalling():
    return tfsynth.Sample({"a": np.arange(1000)}, transform=stall, buffer=1)

try:
    stalling()[0]
except KeyboardInterrupt:
    print("interrupted", flush=True)

# One iterator is left waiting for rows, and another is fetching ahead, when the program ends.
waiting = iter(stalling().dataset())
threading.Thread(target=next, args=[waiting], daemon=True).start()
busy = iter(tfsynth.sample({"a": np.arange(10**6), "b": np.arange(10**6)}, buffer="1MB"))
next(busy)
"""


def test_neither_ctrl_c_nor_exit_waits_for_a_table_that_never_answers():
    def default_signals():  # A shell that starts us in the background has turned Ctrl-C off.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(
        [sys.executable, "-c", STALLED],
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=default_signals,
    ) as child:
        try:
            assert child.stdout.readline() == "stalled\n"
            child.send_signal(signal.SIGINT)
            assert child.wait(60) == 0
            assert child.stdout.readline() == "interrupted\n"
        finally:
            child.kill()
