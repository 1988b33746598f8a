"""Which files a folder or a glob means."""

import os
import shutil
from pathlib import Path

import pytest

import tfsynth
from tests.files.records import ids_in, numbered
from tfsynth.files.reader.discovery import Finder


def loose(*names, fields=("id",)):
    """Files without manifests, which hold the ids 0, 1 and so on."""
    for number, name in enumerate(names):
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        with open(f"data/{name}", "wb") as file:
            tfsynth.write({field: [number] for field in fields}, file, format="tfrecord")


@pytest.mark.parametrize("path", ["data", "data/*", "data/*.tfrecord", "data/**"])
def test_a_record_file_is_never_skipped_for_its_name_but_a_marker_is(path):
    loose(".x.tfrecord", "_3.tfrecord", "a1.tfrecord", "b-.tfrecord", "latest.tfrecord")
    shutil.copy("data/a1.tfrecord", "data/.a1.tfrecord.Xy12Zq")  # as rsync leaves it
    for name in ("_SUCCESS", "._a1.tfrecord", ".a1.tfrecord.crc", "a1.idx", "stats.json"):
        Path("data", name).write_text("" if name == "_SUCCESS" else "no records")
    assert ids_in(path) == [0, 1, 2, 3, 4]


def test_the_content_counts_where_the_name_looks_like_an_index():
    loose("_a", "b.db")
    assert ids_in("data/*") == [0, 1]


@pytest.mark.parametrize("names", [("part-0", "part-1"), ("_a.tfrecord", "b.tfrecord")])
@pytest.mark.parametrize("path", ["data", "data/*"])
def test_a_file_whose_start_is_damaged_is_not_left_out(names, path):
    loose(*names)
    Path("data", names[0]).write_bytes(bytes(40))
    with pytest.raises(tfsynth.CorruptRecordError, match=names[0]):
        ids_in(path)


@pytest.mark.parametrize(
    "names",
    [
        ("train.tfrecord", "test.tfrecord"),
        ("a_training.tfrecord", "a_val.tfrecord"),
        ("dev.tfrecord", "eval.tfrecord"),
        ("all.tfrecord", "myTest.tfrecord"),
        ("trainaB.tfrecord", "validateaB.tfrecord"),
        ("mnisttrain.tfrecord", "mnisttest.tfrecord"),
        ("a.tfrecord", "a.tfrecords"),
    ],
)
def test_splits_and_copies_in_a_folder_are_never_joined(names):
    loose(*names)
    with pytest.raises(ValueError, match="several sets"):
        ids_in("data")


def test_files_with_other_fields_are_not_joined_and_the_message_is_short():
    for letter in "abcdefghijklmnop":
        loose(f"{letter}.tfrecord", fields=("id", letter))
    with pytest.raises(ValueError, match=r"f\.tfrecord and 10 more.*'data/\*\.tfrecord'"):
        ids_in("data")


def test_sets_whose_names_differ_in_numbers_alone_read_as_one():
    for day, manifest in ((10, True), (2, True), (1, False)):
        tfsynth.write(numbered(2, 10 * day), f"data/day{day}.rec", shards=2, manifest=manifest)
    tfsynth.write(numbered(2), "data/night1.rec")
    with pytest.raises(ValueError, match="several sets"):
        ids_in("data")
    for path in Path("data").glob("*night*"):
        path.unlink()
    assert ids_in("data") == [10, 11, 20, 21, 100, 101]
    tfsynth.write(tfsynth.Bits(2, size=4), "data/day3.rec", shards=2, only=[0])
    with pytest.raises(tfsynth.CorruptRecordError, match=r"day3\.rec: is not finished"):
        ids_in("data")


def test_a_link_that_leads_back_gives_no_file_twice():
    loose("a/b.tfrecord")
    os.symlink("..", "data/a/up")
    assert ids_in("data/**/*.tfrecord") == [0]


def test_a_files_unit_depends_on_nothing_but_its_own_set():
    named = tfsynth.write(numbered(2), "data/a.rec", shards=2, shard_name="{index}.rec").paths
    family = tfsynth.write(numbered(2), "data/b.rec", shards=2).paths
    loose("c0.tfrecord", "c1.tfrecord")
    paths = [*named, *family, "data/c0.tfrecord", "data/c1.tfrecord"]
    units = [Finder().unit(path) for path in paths]
    assert [units.index(unit) for unit in units] == [0, 0, 2, 2, 4, 5]
    os.remove("data/_b.rec.json")
    os.rename("data", "moved")
    moved = [Finder().unit(path.replace("data", "moved")).name for path in paths]
    assert moved == [unit.name for unit in units]
