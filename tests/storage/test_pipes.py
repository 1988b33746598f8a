import io
import os
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

import tfsynth
from tests.files.records import ids_in, numbered
from tfsynth.storage import spool, waits


def test_a_broken_pipe_of_the_data_fails_the_write():
    def payloads():
        yield from [b"a" * 100_000] * 100
        raise BrokenPipeError("upstream")

    with pytest.raises(BrokenPipeError, match="upstream"):
        tfsynth.write(payloads(), io.BytesIO(), format="tfrecord")


def test_a_pipe_that_does_not_block_gets_every_byte():
    tfsynth.write(numbered(20_000), whole := io.BytesIO(), format="tfrecord")
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with open(reading, "rb") as out, ThreadPoolExecutor(1) as pool:
        arrived = pool.submit(out.read)
        with open(writing, "wb", buffering=0) as pipe:
            tfsynth.write(numbered(20_000), pipe, format="tfrecord")
        assert arrived.result() == whole.getvalue()


def test_a_wait_for_a_pipes_reader_is_announced(monkeypatch):
    monkeypatch.setattr(waits, "PATIENCE_SECONDS", 0.0)
    os.mkfifo("pipe")
    said = threading.Event()
    with warnings.catch_warnings(action="always"), ThreadPoolExecutor(1) as pool:
        warnings.showwarning = lambda message, *_: "open the pipe" in str(message) and said.set()
        pool.submit(tfsynth.write, [b"a"], "pipe", format="tfrecord")
        announced = said.wait(60)
        with open("pipe", "rb") as pipe:
            assert pipe.read() and announced


def test_a_pipe_in_a_folder_is_not_opened():
    tfsynth.write(numbered(2), "data/a.rec")
    os.mkfifo("data/log")
    assert ids_in("data") == [0, 1]


def test_a_drive_that_does_not_exist_has_no_room_to_spool(monkeypatch):
    monkeypatch.setattr(spool.Path, "is_dir", lambda path: False)
    assert spool.folder_near("absent/a.rec") is None
