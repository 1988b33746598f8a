"""Kills a writer before each of its changes to the file system in turn, and checks what is left.

This is a program of its own because it forks, which a process with TensorFlow must not.
"""

import contextlib
import itertools
import os
import shutil
import signal
import sys

import tfsynth
from tests.files.records import contents, ids_in, numbered

OLD, NEW = numbered(6), numbered(6, first=10)


def killed_at(step, write):
    """Whether the writer got as far as that step."""
    if child := os.fork():
        status = os.waitpid(child, 0)[1]
        assert status in (0, signal.SIGKILL), status
        return status != 0
    steps = itertools.count()

    def hook(event, arguments):
        changes = event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "fcntl.flock")
        if (changes or (event == "open" and arguments[1] == "w")) and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)
    try:
        write()
    except BaseException:
        os._exit(1)
    os._exit(0)


def check(target, old_shards, shards, next_shards, manifest):
    options = {"shards": shards, "manifest": manifest, "workers": 1}
    next_options = options | {"shards": next_shards}
    tfsynth.write(NEW, f"clean/{target}", overwrite=True, **next_options)
    allowed = [NEW["id"].tolist()] + [OLD["id"].tolist()] * bool(old_shards)
    outcomes = set()
    for step in itertools.count():
        shutil.rmtree("data", ignore_errors=True)
        if old_shards:
            tfsynth.write(OLD, target, shards=old_shards, workers=1)
        if not killed_at(step, lambda: tfsynth.write(NEW, target, overwrite=True, **options)):
            break
        for path in ("data", "data/a*", "data/*", target):
            found = None
            with contextlib.suppress(tfsynth.CorruptRecordError, FileNotFoundError):
                found = ids_in(path)
            assert found is None or found in allowed, (step, path, found)
        outcomes.add(None if found is None else allowed.index(found))
        tfsynth.write(NEW, target, overwrite=bool(old_shards or found), **next_options)
        assert contents("data") == contents("clean/data"), (step, os.listdir("data"))
        assert all(os.path.isfile(f"data/{name}") for name in os.listdir("data"))
    assert outcomes == {None, *range(len(allowed))}, outcomes


if __name__ == "__main__":
    os.fsync = int  # A kill, unlike a power cut, cannot tell; and the disk is most of the time.
    first_writes = [(0, 2, 2, True), (0, 2, 1, False)]
    overwrites = [(1, 1, 1, True), (2, 2, 1, False), (3, 2, 2, True)]
    # RecordIO has the same files and steps as TFRecord, so one case is enough for it.
    for case in overwrites[:1] if sys.argv[1].endswith(".rec") else first_writes + overwrites:
        check(sys.argv[1], *case)
