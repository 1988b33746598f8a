"""Stops a writer before each of its changes to the file system in turn, and checks what is left.

This is a program of its own because it forks, which a process with TensorFlow must not.
"""

import contextlib
import errno
import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

import tfsynth
from tests.files.records import contents, ids_in, numbered

OLD, NEW = numbered(6), numbered(6, first=10)
_STOPPED = 3


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def interrupt():
    raise KeyboardInterrupt


def fill_the_disk():
    def refuse(event, arguments):
        if event == "os.mkdir" or (event == "open" and arguments[1] == "w"):
            raise OSError(errno.ENOSPC, "No space left on device")

    sys.addaudithook(refuse)


FAULTS = {each.__name__: each for each in (kill, interrupt, fill_the_disk)}


def stopped_at(step, write, fault=kill):
    """Whether the writer got as far as that step."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, _STOPPED, -signal.SIGKILL), status
        return status != 0
    steps = itertools.count()

    def hook(event, arguments):
        changes = event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "fcntl.flock")
        if (changes or (event == "open" and arguments[1] == "w")) and next(steps) == step:
            fault()

    sys.addaudithook(hook)
    status = 1
    try:
        with contextlib.suppress(KeyboardInterrupt, OSError):
            write()
        status = _STOPPED if next(steps) > step else 0
    finally:
        os._exit(status)


def found_at(path):
    with contextlib.suppress(tfsynth.CorruptRecordError, FileNotFoundError):
        return ids_in(path)
    return None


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
        if not stopped_at(step, lambda: tfsynth.write(NEW, target, overwrite=True, **options)):
            break
        for path in ("data", "data/a*", "data/*", target):
            found = found_at(path)
            assert found is None or found in allowed, (step, path, found)
        outcomes.add(None if found is None else allowed.index(found))
        tfsynth.write(NEW, target, overwrite=bool(old_shards or found), **next_options)
        assert contents("data") == contents("clean/data"), (step, os.listdir("data"))
        assert all(os.path.isfile(f"data/{name}") for name in os.listdir("data"))
    assert outcomes == {None, *range(len(allowed))}, outcomes


def after_each_stop(write, fault):
    """Yields after each stopped write onto a fresh copy of the folder "old"."""
    for step in itertools.count(0, 1 if fault is kill else 3):  # An error has fewer outcomes.
        shutil.rmtree("data", ignore_errors=True)
        shutil.copytree("old", "data")
        if not stopped_at(step, write, fault):
            return
        yield step


def check_dataset(fault):
    """The new splits are read from the old ones, while they are written."""

    def moved(path):
        yield numbered(1, first=99)
        yield {name: values + 10 for name, values in numbered(3, ids_in(path)[0]).items()}

    def write():
        splits = {"train": moved("data/a-test*"), "dev": moved("data/a-train*")}
        tfsynth.write_tfds(splits, "data", name="a", batched=True, overwrite=True)

    tfsynth.write_tfds({"train": numbered(3), "test": numbered(3, 3)}, "old", name="a")
    allowed, outcomes = [[0, 1, 2, 3, 4, 5], [10, 11, 12, 13, 14, 15, 99, 99]], set()
    for step in after_each_stop(write, fault):
        found = [each and sorted(each) for each in map(found_at, ("data", "data/a-*"))]
        assert all(each is None or each in allowed for each in found), (step, found)
        outcomes.add(found[0] and allowed.index(found[0]))
        if found[0] is None:
            tfsynth.write_tfds({}, "data", name="a", resume=True)
            assert sorted(ids_in("data")) == sorted(ids_in("data/a-*")) == allowed[1], step
        elif found[0] == allowed[0] and fault is not kill:
            left = {name: data for name, data in contents("data").items() if ".lock" not in name}
            assert left == contents("old"), (step, list(left))
    assert outcomes >= ({None, 0, 1} if fault is kill else {0, 1}), outcomes


def check_conversion(fault):
    """A set is converted onto itself, with other shards."""

    def write():
        tfsynth.convert("data/a.rec", "data/a.rec", shards=2, workers=1, overwrite=True)

    # Through convert, so that no child has to import it.
    tfsynth.convert(tfsynth.write(OLD, "first.rec"), "old/a.rec", shards=3)
    for step in after_each_stop(write, fault):
        found = found_at("data/a.rec")
        if found is None:
            for number, path in enumerate(Path("data").rglob("*-of-00002.rec")):
                shutil.copy(path, f"rescued{number}.rec")
            found = sorted(ids_in(["rescued0.rec", "rescued1.rec"]))
        assert found == OLD["id"].tolist(), (step, found)


if __name__ == "__main__":
    os.fsync = int  # A kill, unlike a power cut, cannot tell; and the disk is most of the time.
    if sys.argv[1] in FAULTS:
        for own_input in (check_dataset, check_conversion):
            shutil.rmtree("old", ignore_errors=True)
            own_input(FAULTS[sys.argv[1]])
        sys.exit()
    first_writes = [(0, 2, 2, True), (0, 2, 1, False)]
    overwrites = [(1, 1, 1, True), (2, 2, 1, False), (3, 2, 2, True)]
    # The formats share the steps, and differ only in their files, so few cases are enough for two.
    cases = {"rec": overwrites[:1], "mindrecord": [first_writes[1], overwrites[2]]}
    for case in cases.get(sys.argv[1].rpartition(".")[2], first_writes + overwrites):
        check(sys.argv[1], *case)
