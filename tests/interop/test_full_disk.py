"""A device that really fills up: a small tmpfs, in a mount namespace of the test's own."""

import os
import subprocess
import sys

import pytest

from tests.examples import ROOT
from tests.files.records import TARGETS

_MOUNT = 'mount -t tmpfs -o size=1m tmpfs data && exec "$@"'
_WRITE = """
import errno, os, sys
import tfsynth
from tests.files.records import contents, ids_in, numbered

target = sys.argv[1]


def write(data, **options):
    if target == "data":
        tfsynth.write_tfds({"test": numbered(1), "train": data}, target, name="a", **options)
    else:
        tfsynth.write(data, target, **options)


def refused(count, **options):
    before = contents("data")
    try:
        write(numbered(count, first=7), **options)
    except OSError as error:
        assert error.errno == errno.ENOSPC and "data/" in str(error), error
    else:
        raise AssertionError("it fitted")
    assert contents("data") == before and len(os.listdir("data")) == len(before)


refused(100_000, shards=4)
write(numbered(3))
refused(100_000, overwrite=True)
refused(100_000, overwrite=True, shards=20)
with open("data/filler", "wb", buffering=0) as filler:
    filler.write(bytes(1 << 20))
refused(1, overwrite=True)
os.remove("data/filler")
assert ids_in(target)[-3:] == [0, 1, 2]
"""


@pytest.mark.parametrize("target", [*TARGETS, "data"])
def test_a_full_device_is_named_and_left_as_it_was(target, tmp_path):
    (tmp_path / "data").mkdir()
    namespace = ["unshare", "--map-root-user", "--mount", "sh", "-c", _MOUNT, "sh"]
    done = subprocess.run(
        [*namespace, sys.executable, "-c", _WRITE, target],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
