import errno
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tfsynth
from tests.examples import ROOT
from tests.files.records import TARGETS, contents, ids_in, numbered

pytestmark = pytest.mark.parametrize("target", TARGETS)


class Counting(tfsynth.Source):
    """Its own index, with a hook on each run of records that a sink asks for."""

    compiled = False
    _hook = staticmethod(lambda start: None)

    def generate(self, rng, index):
        return {"id": index, "x": rng.uniform("x", [3])}

    def records(self, start, stop):
        self._hook(start)
        return super().records(start, stop)


def failing(at, error, times=99, **options):
    source, left = Counting(size=40, **options), iter(range(times))

    def hook(start):
        if start == at and next(left, None) is not None:
            raise error

    source._hook = hook
    return source


def python(*arguments):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True
    )


def test_a_kill_at_any_step_leaves_the_old_set_the_new_set_or_an_error(target):
    done = python("-m", "tests.files.kills", target)
    assert done.returncode == 0, done.stderr


def test_an_existing_set_is_refused_whatever_its_shard_count(target):
    tfsynth.write(numbered(4), target, shards=2, manifest=False)
    before = contents("data")
    for shards in (1, 2, 3):
        with pytest.raises(FileExistsError, match="overwrite=True"):
            tfsynth.write(numbered(9), target, shards=shards)
    assert contents("data") == before


def test_overwriting_removes_surplus_shards_indexes_and_a_stale_manifest(target):
    tfsynth.write(numbered(9), target, shards=3, **({} if "mind" in target else {"index": True}))
    tfsynth.write(numbered(2), target, overwrite=True, manifest=False)
    tfsynth.write(numbered(2), f"clean/{target}", manifest=False)
    assert contents("data") == contents("clean/data")


def test_a_full_disk_names_the_file_and_spares_the_old_set(target):
    tfsynth.write(numbered(3), target)
    before = contents("data")
    done = python(
        "-c",
        "import resource, tfsynth, tests.files.records as r\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))\n"
        f"tfsynth.write(r.numbered(50_000), {target!r}, overwrite=True)",
    )
    assert f"File too large: '{target}'" in done.stderr
    assert contents("data") == before


def test_a_stream_that_raises_midway_leaves_nothing(target):
    def batches():
        yield numbered(400_000)
        raise KeyError

    with pytest.raises(KeyError):
        tfsynth.write(batches(), target)
    assert os.listdir("data") == [] if os.path.exists("data") else "mind" in target


@pytest.mark.parametrize("replacing", [False, True])
def test_resume_writes_only_what_a_failed_write_left_undone(target, replacing):
    if replacing:
        tfsynth.write(numbered(3), target, shards=4)
    with pytest.raises(KeyError):
        tfsynth.write(failing(20, KeyError()), target, shards=4, workers=1, overwrite=replacing)
    if replacing:
        assert ids_in(target) == ids_in("data/a*") == [0, 1, 2]
    else:
        with pytest.raises(tfsynth.CorruptRecordError, match="is not finished"):
            ids_in(target)
    tfsynth.write(failing(10, AssertionError()), target, shards=4, resume=True)
    tfsynth.write(Counting(size=40), f"clean/{target}", shards=4, workers=1)
    assert contents("data") == contents("clean/data")


def test_without_resume_a_failed_writes_shards_are_not_trusted(target):
    with pytest.raises(KeyError):
        tfsynth.write(failing(20, KeyError()), target, shards=2, workers=1)
    source, starts = Counting(size=40), []
    source._hook = starts.append
    tfsynth.write(source, target, shards=2, workers=1)
    assert starts[-2:] == [0, 20]


def test_resume_restores_a_lost_shard_of_a_finished_set(target):
    files = tfsynth.write(Counting(size=40), target, shards=4, workers=3)
    before = contents("data")
    os.remove(files.paths[2])
    tfsynth.write(failing(10, AssertionError()), target, shards=4, resume=True)
    assert contents("data") == before
    with pytest.raises(FileExistsError):
        tfsynth.write(Counting(size=40, seed=1), target, shards=4, resume=True)


def test_a_passing_error_is_tried_three_times(target):
    error = OSError(errno.EIO, "hiccup")
    assert ids_in(tfsynth.write(failing(20, error, times=2), target, shards=2)) == [*range(40)]
    with pytest.raises(OSError, match="hiccup"):
        tfsynth.write(failing(20, error, times=3), f"again/{target}", shards=2)


def test_parallel_jobs_share_a_target_and_refuse_another_recipe(target):
    source = Counting(size=40)
    with ThreadPoolExecutor(4) as pool:
        jobs = pool.map(lambda n: tfsynth.write(source, target, shards=5, only=[n]), range(4))
        assert [ids_in(files) for files in jobs] == [[*range(n, n + 8)] for n in range(0, 32, 8)]
    for options in ({"only": [4]}, {"resume": True}, {}):
        with pytest.raises(FileExistsError, match="another recipe"):
            tfsynth.write(source.replace(seed=1), target, shards=5, **options)
    tfsynth.write(source.replace(batch_size=5), target, shards=5, resume=True)
    assert ids_in(tfsynth.validate(target)) == [*range(40)]
    assert not list(Path("data").glob("*.p[ae]*"))


def test_while_a_writer_lives_another_recipe_is_refused_and_the_same_one_joins(target):
    slow, started, go_on = Counting(size=40), threading.Event(), threading.Event()
    slow._hook = lambda start: start == 20 and (started.set(), go_on.wait(60))
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(tfsynth.write, slow, target, shards=2, workers=1)
        assert started.wait(60)
        with pytest.raises(FileExistsError, match="Another writer"):
            tfsynth.write(numbered(3), target, overwrite=True)
        twin = Counting(size=40)
        second = pool.submit(tfsynth.write, twin, target, shards=2, overwrite=True)
        go_on.set()
        assert first.result() == second.result()
    assert ids_in(tfsynth.validate(target)) == [*range(40)]
