"""A write touches only the files of its own set."""

import os
import random
import shutil
import stat
from pathlib import Path

import pytest

import tfsynth
from tests.files.records import TARGETS, contents, ids_in, numbered


def write(first, path, **options):
    return tfsynth.write(numbered(12, first), path, workers=1, **options)


def ids(first):
    return [*range(first, first + 12)]


def rename_set(old, new, move=os.rename):
    """As a user would: every file whose name starts with the stem, and the manifest."""
    for name in os.listdir("data"):
        if name.lstrip("_").startswith((f"{old}.", f"{old}-")):
            move(f"data/{name}", f"data/{name.replace(old, new, 1)}")


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("target", TARGETS)
def test_a_copied_or_renamed_set_is_a_set_of_its_own(target, shards):
    write(0, target, shards=shards)
    rename_set("a", "old")
    rename_set("old", "copy", shutil.copy)
    write(20, target, shards=shards)
    old, copy = (target.replace("/a", f"/{stem}") for stem in ("old", "copy"))
    assert ids_in(copy) == ids(0)
    write(40, copy, shards=2, overwrite=True)
    assert [ids_in(path) for path in (old, target, copy)] == [ids(0), ids(20), ids(40)]
    assert sum("copy" in name for name in os.listdir("data")) == (5 if "mind" in target else 3)


def test_validate_says_that_mindspore_cannot_open_a_renamed_set():
    write(0, "data/a.mindrecord")
    rename_set("a", "b")
    with pytest.raises(tfsynth.CorruptRecordError, match="was renamed, and MindSpore"):
        tfsynth.validate("data/b.mindrecord")


@pytest.mark.parametrize("shard_name", [None, "part-{index}.rec"])
def test_a_manifest_that_was_copied_alone_gives_no_other_sets_files(shard_name):
    write(0, "a.rec", shard_name=shard_name)
    shutil.copy("_a.rec.json", "_b.rec.json")
    with pytest.raises(tfsynth.CorruptRecordError, match=r"_b.rec.json: .* renamed.* remove"):
        tfsynth.read("b.rec")
    write(20, "b.rec", overwrite=True)
    assert (ids_in("a.rec"), ids_in("b.rec")) == (ids(0), ids(20))


def test_a_copied_marker_does_not_give_away_an_unfinished_sets_shards():
    source = tfsynth.Bits(4, size=8)
    (shard,) = tfsynth.write(source, "a.rec", shards=2, only=[0]).paths
    shutil.copy("_a.rec.pending", "_b.rec.pending")
    write(0, "b.rec", overwrite=True)
    assert os.path.exists(shard)


@pytest.mark.parametrize(("manifest", "text"), [(True, "mine"), (True, "0\t0\n"), (False, "mine")])
def test_an_index_that_no_write_made_is_kept(manifest, text):
    Path("train.idx").write_text(text)
    write(0, "other.rec")
    write(0, "train.rec", manifest=manifest)
    write(20, "train.rec", manifest=manifest, overwrite=True)
    assert Path("train.idx").read_text() == text


def test_without_a_manifest_the_index_of_a_replaced_shard_goes_with_it():
    write(0, "train.rec", manifest=False, index=True)
    write(20, "train.rec", manifest=False, overwrite=True)
    assert os.listdir() == ["train.rec"]


@pytest.mark.parametrize("manifest", [True, False])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("many", "few"), [(12, 2), (2, 1)])
def test_sets_whose_shards_would_share_a_name_are_refused(manifest, order, many, few):
    first, second = [("a.mindrecord", many), ("a.mindrecord1", few)][::order]
    options = {"format": "mindrecord", "manifest": manifest, "overwrite": True}
    write(0, first[0], shards=first[1], **options)
    before = contents(".")
    with pytest.raises(FileExistsError, match=r"a file of the set a.mindrecord"):
        write(20, second[0], shards=second[1], **options)
    assert contents(".") == before


@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.parametrize("target", TARGETS)
def test_an_overwrite_keeps_the_mode(target, shards):
    write(0, target)
    for path in Path("data").iterdir():
        path.chmod(0o600)
    write(20, target, shards=shards, overwrite=True)
    assert {stat.S_IMODE(path.stat().st_mode) for path in Path("data").iterdir()} == {0o600}


@pytest.mark.parametrize("manifest", [True, False])
@pytest.mark.parametrize("target", TARGETS)
def test_an_overwrite_goes_through_a_link(target, manifest):
    link = os.path.basename(target)
    write(0, target, manifest=manifest)
    os.symlink(target, link)
    tfsynth.write((numbered(3)["id"], numbered(3)["x"]), link, overwrite=True, names=["id", "x"])
    assert os.readlink(link) == target
    assert ids_in(link) == ids_in(target) == [0, 1, 2]
    assert isinstance(tfsynth.read(link).element_spec, tuple)


def test_links_to_all_files_of_a_set_replace_it_and_links_to_some_are_refused():
    write(0, "data/a.rec", shards=2)
    for name in os.listdir("data"):
        os.symlink(f"data/{name}", name)
    write(20, "a.rec", shards=2, overwrite=True)
    with pytest.raises(FileExistsError, match=r"is a link to a file of the set .*data/a.rec"):
        write(40, "a.rec", shards=3, overwrite=True)
    assert ids_in("a.rec") == ids_in(tfsynth.validate("data/a.rec")) == ids(20)


def test_a_write_and_its_result_stay_in_their_folder_after_chdir():
    def batches():
        yield numbered(400_000)
        yield numbered(400_000)
        os.chdir("other")
        yield numbered(1)

    write(20, "other/a.rec")
    files = write(0, "a.rec")
    assert tfsynth.validate(tfsynth.write(batches(), "b.rec")).records == 800_001
    assert sorted(os.listdir()) == ["_a.rec.json", "a.rec"]
    assert (files.paths, ids_in(files)) == (["a.rec"], ids(0))


SIMILAR_NAMES = {
    "mindrecord": ["a.mindrecord", "a.mindrecord1", "a.mindrecord10", "a", "a1", "a.mindrecord.db"],
    "recordio": ["a.rec", "a", "a1", "a.idx", "a-00000-of-00002.rec", "a-0.rec", "a.tfrecord.rec"],
    "tfrecord": ["a.tfrecord", "a.tfrecord1", "a", "a.tfrecord-00000-of-00002"],
}
TEMPLATES = [None, None, None, "{stem}-{index}{suffix}", "{name}-{index:05d}-of-{count:05d}"]


@pytest.mark.parametrize("seed", range(4))
def test_no_sequence_of_writes_copies_and_renames_harms_another_set(seed, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    dice, sets = random.Random(seed), {}  # by name: its format, first id and files
    for first in range(0, 600, 12):
        before = contents(".")
        format = dice.choice(list(SIMILAR_NAMES))
        name = dice.choice(SIMILAR_NAMES[format])
        if sets and dice.random() < 0.3:
            copy_or_rename(dice, sets)
        else:
            options = {"shards": dice.choice([1, 1, 2, 11]), "overwrite": dice.random() < 0.8}
            options |= {} if format == "mindrecord" else {"index": dice.random() < 0.5}
            options |= (
                {} if name[-4:] in (".idx", "d.db") else {"shard_name": dice.choice(TEMPLATES)}
            )
            try:
                write(first, name, format=format, **options)
            except FileExistsError:
                assert contents(".") == before
                continue
            after, own = contents("."), sets.pop(name, (None, None, set()))[2]
            assert {n for n in before if after.get(n) != before[n]} <= own
            sets[name] = format, first, (after.keys() - before.keys()) | (own & after.keys())
    for name, (_, first, _) in sets.items():
        assert ids_in(name) == ids(first)


def copy_or_rename(dice, sets):
    """Give a set of one file, with its index and its manifest, a name that is free."""
    old = dice.choice(sorted(sets))
    format, first, files = sets[old]
    new = dice.choice(SIMILAR_NAMES[format])
    index = f"{new}.db" if format == "mindrecord" else f"{new}.idx"
    index = new.removesuffix(".rec") + ".idx" if format == "recordio" else index
    renames = dict.fromkeys(files, index) | {old: new, f"_{old}.json": f"_{new}.json"}
    if old in files and new != index and not any(map(os.path.exists, renames.values())):
        move = dice.choice([os.rename, shutil.copy])
        for name in files:
            move(name, renames[name])
        sets[new] = format, first, set(renames.values())
        if move is os.rename:
            del sets[old]
