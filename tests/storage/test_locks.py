import subprocess
import sys
import threading

import pytest

from tests.examples import ROOT
from tfsynth.storage import locks, waits

# A program of its own, because a process with TensorFlow must not fork.
FORKING = """
import os, sys
from tfsynth.storage.locks import Lock

lock = Lock(sys.argv[1])
lock.acquire()
if os.fork() == 0:
    os.write(1, b"forked\\n")
    sys.stdin.read()
    os._exit(0)
sys.stdin.read()
"""


def test_a_lock_dies_with_its_process_although_a_forked_child_lives(tmp_path):
    lock = locks.Lock(path := str(tmp_path / "a.lock"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", FORKING, path], cwd=ROOT, **pipes) as holder:
        assert holder.stdout.readline() == b"forked\n"
        assert not lock.acquire(wait=False)
        holder.kill()
        holder.wait()
        assert lock.acquire(wait=False)
    lock.release()


def test_a_long_wait_says_what_it_waits_for(tmp_path, monkeypatch):
    monkeypatch.setattr(waits, "PATIENCE_SECONDS", 0.0)
    holder = locks.Lock(path := str(tmp_path / "a.lock"))
    holder.acquire()
    threading.Timer(0.3, holder.release).start()
    with pytest.warns(UserWarning, match="another writer, which holds .*a.lock"), locks.Lock(path):
        assert not holder.acquire(wait=False)
