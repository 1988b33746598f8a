import os
import shutil

import numpy as np
import pandas as pd
import pytest

import tfsynth
from tfsynth import Arrays, Records, Sample


def written(name, first, count, **options):
    return list(tfsynth.write({"id": np.arange(count) + first}, name, **options).paths)


def ids(data, split="test", kind=Records, **options):
    source = kind(data, holdout=0.2, split=split, **options)
    found = source.records(0, source.size)
    return (found[:, 0].astype(int) if kind is Sample else found["id"]).tolist()


def in_memory(first, count, split="test"):
    return ids({"id": np.arange(count) + first}, split, Arrays)


@pytest.mark.parametrize("manifest", [True, False])
def test_the_shards_of_a_set_are_one_unit_in_any_order(manifest):
    paths = written("a.tfrecord", 0, 103, shards=4, manifest=manifest)
    for split in ("train", "test"):
        assert ids(paths[::-1], split) == ids(paths, split) == in_memory(0, 103, split)


def test_another_unit_changes_nothing_wherever_it_is_listed():
    a, b = written("day9.tfrecord", 0, 53, shards=2), written("day10.tfrecord", 100, 61, shards=2)
    assert ids([b[1], a[1], b[0], a[0]]) == ids(a) + ids(b)
    assert sorted(ids(a + b) + ids(a + b, "train")) == [*range(53), *range(100, 161)]
    assert sorted(ids(a + a)) == sorted(2 * ids(a))


def test_a_pooled_holdout_is_dealt_over_all_the_files():
    paths = written("a.tfrecord", 0, 50) + written("b.tfrecord", 50, 50)
    assert ids(paths, pooled_holdout=True) == in_memory(0, 100) != ids(paths)


def test_each_file_of_a_table_keeps_its_holdout():
    options = {"kind": Sample, "label": None, "shuffle": False, "missing": "drop"}
    pd.DataFrame({"id": [None, *range(50)], "x": 0}).to_csv("day2.csv", index=False)
    before = ids("day*.csv", **options)
    pd.DataFrame({"id": range(50, 120), "x": 0}).to_csv("day1.csv", index=False)
    assert (
        ids("day*.csv", **options)
        == in_memory(50, 70) + before
        == in_memory(50, 70) + in_memory(0, 50)
    )


@pytest.mark.parametrize("count", [1, 3])
def test_many_tiny_units_give_the_share_and_stay_on_their_sides(count):
    for number in range(400):
        os.makedirs(f"users/{number}")
        with open(f"users/{number}/part.csv", "w") as file:
            file.write("\n".join(["id", *map(str, range(number * count, (number + 1) * count))]))
    options = {"kind": Sample, "label": None, "shuffle": False}
    aside = ids("users", **options)
    assert len(aside) / (400 * count) == pytest.approx(0.2, abs=0.05)
    for number in range(40, 400):
        shutil.rmtree(f"users/{number}")
    os.rename("users", "moved")
    assert ids("moved", **options) == [id for id in aside if id < 40 * count]
