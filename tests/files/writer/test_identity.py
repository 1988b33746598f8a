"""A write never goes on over inputs that have changed."""

import contextlib
import json
import os
import pickle
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tfsynth
from tests.compatibility import fixtures
from tests.files.records import rows

ROWS = 3000  # more than a fingerprint samples


def values(version):
    """The versions differ in their last row alone."""
    return np.append(np.zeros(ROWS - 1, "float32"), np.float32(version))


def saved(path, version):
    os.utime(path, (version, version))
    return path


def csv(version):
    pd.DataFrame({"v": values(version), "y": 0}).to_csv("t.csv", index=False)
    return tfsynth.Sample(saved("t.csv", version), shuffle=False)


def records(version, manifest=True):
    tfsynth.write({"v": values(version)}, "t.rec", overwrite=True, manifest=manifest)
    return tfsynth.Records(saved("t.rec", version))


def database(version):
    with contextlib.closing(sqlite3.connect("t.db")) as connection:
        table = pd.DataFrame({"v": values(version), "y": 0})
        table.to_sql("t", connection, if_exists="replace", index=False)
    return tfsynth.Sample(tfsynth.SQL("sqlite:///t.db", "t"), shuffle=False)


INPUTS = {
    "database": database,
    "csv": csv,
    "records": records,
    "foreign records": lambda version: records(version, manifest=False),
    "frame": lambda version: tfsynth.Sample(
        pd.DataFrame({"v": values(version), "y": 0}), shuffle=False
    ),
    "arrays": lambda version: tfsynth.Arrays({"v": values(version)}),
}
COMPOSITES = {
    "alone": lambda source: source,
    "mapped": lambda source: source.map(lambda rng, *parts: parts[0]),
    "mixed": lambda source: tfsynth.Mixture([source, source]),
    "view": lambda source: tfsynth.Concat([source.select(slice(1, None))]),
    "pickled": lambda source: pickle.loads(pickle.dumps(source)),
}


@pytest.mark.parametrize(
    ("input", "composite"),
    [*((name, "alone") for name in INPUTS), *(("csv", name) for name in list(COMPOSITES)[1:])],
)
def test_a_write_resumes_only_over_the_same_version_of_its_input(input, composite):
    def write(version, **options):
        source = COMPOSITES[composite](INPUTS[input](version))
        return tfsynth.write(source, "out/a.tfrecord", shards=2, **options)

    write(1, only=[1])
    with pytest.raises(FileExistsError, match="inputs that have changed"):
        write(2, resume=True)
    tfsynth.validate(write(1, resume=True))


@pytest.mark.parametrize("input", ["database", "csv", "records", "foreign records"])
def test_a_pickle_notices_that_its_input_was_written_again(input):
    pickled = pickle.dumps(INPUTS[input](1))
    INPUTS[input](2)
    with pytest.raises((ValueError, RuntimeError), match="changed"):
        pickle.loads(pickled).records(0, ROWS)


@pytest.mark.parametrize(("input", "path"), [("csv", "t.csv"), ("records", "t.rec")])
def test_convert_is_never_resumed(input, path):
    INPUTS[input](1)
    with pytest.raises(TypeError, match="needs a Source"):
        tfsynth.convert(path, "out/a.tfrecord", shards=2, resume=True)


def test_a_write_of_release_1_1_takes_no_rows_of_a_table_as_it_was():
    (job,) = fixtures.stored("jobs/sample-csv")
    shutil.copytree(job, "job")
    table = pd.read_csv(job.parent.parent / "table.csv")
    table.assign(a=table["a"] + 1000).to_csv("table.csv", index=False)
    source = fixtures.JOB_SOURCES["sample-csv"](**fixtures.OPTIONS)
    files = tfsynth.write(source, "job/a.rec", shards=2, resume=True)
    assert rows(tfsynth.read(files)) == rows(source.dataset())


def test_a_write_of_release_1_1_keeps_its_shards_and_refuses_another_source():
    (job,) = fixtures.stored("jobs/gaussian")
    shutil.copytree(job, "job")
    source = fixtures.JOB_SOURCES["gaussian"](**fixtures.OPTIONS)
    shard = Path("job/a-00000-of-00002.rec")
    inode = shard.stat().st_ino
    for other, options in [(source.replace(seed=4), {}), (source, {"names": ("a", "b")})]:
        with pytest.raises(FileExistsError, match="another recipe"):
            tfsynth.write(other, "job/a.rec", shards=2, resume=True, **options)
    tfsynth.write(source.replace(batch_size=5), "job/a.rec", shards=2, resume=True)
    assert shard.stat().st_ino == inode
    assert json.loads(Path("job/_a.rec.json").read_text())["recipe"]["version"] == 2
