"""What must hold on every kind of storage. A subclass provides the fixture ``folder``."""

import pytest

import tfsynth
from tests.files.records import TARGETS, contents, ids_in, numbered
from tfsynth import storage


def files_under(folder):
    """The bytes of every file under a folder, by relative path."""
    found = {}
    for name in storage.list_folder(folder):
        path = storage.join(folder, name)
        if storage.is_folder(path):
            found |= {f"{name}/{inner}": data for inner, data in files_under(path).items()}
        else:
            found[name] = storage.read_bytes(path)
    return found


class StorageContract:
    def test_a_saved_file_replaces_the_old_one_and_leaves_nothing_else(self, folder):
        path = f"{folder}/new/a[1]*.bin"
        storage.save(path, b"old")
        stamp = storage.stamp(path)
        storage.save(path, b"newer")
        assert files_under(folder) == {"new/a[1]*.bin": b"newer"}
        assert (storage.size(path), storage.stamp(path) != stamp) == (5, True)
        with storage.open_read(path) as file:
            assert (file.seek(-2, 2), file.read(), file.seek(1), file.read(1)) == (
                3,
                b"er",
                1,
                b"e",
            )

    def test_what_is_absent_is_told_from_what_is_there(self, folder):
        storage.save(f"{folder}/inner/ab", b"")
        assert storage.is_folder(f"{folder}/inner")
        assert storage.exists(f"{folder}/inner/ab")
        assert not storage.is_folder(f"{folder}/inner/ab")
        for absent in (f"{folder}/inner/a", f"{folder}/in"):
            assert not storage.exists(absent)
            assert not storage.is_folder(absent)
            assert (storage.read_bytes(absent), storage.list_folder(absent)) == (None, [])
            storage.remove(absent)
        assert files_under(folder) == {"inner/ab": b""}

    def test_a_folder_that_holds_a_file_is_not_removed(self, folder):
        storage.save(f"{folder}/inner/a", b"1")
        storage.remove_folder(f"{folder}/inner")
        assert files_under(folder) == {"inner/a": b"1"}

    def test_a_glob_finds_each_file_once_and_none_of_unfinished_work(self, folder):
        kept = ["_b/c/d.x", "a.x", "b/c.x"]
        for name in [*kept, "b/_temporary/0/e.x", "_a.x.parts/a.x", ".git/f.x", "b/.g.x"]:
            storage.save(f"{folder}/[1]/{name}", b"1")
        paths = [f"{folder}/[1]/{name}" for name in kept]
        assert storage.glob(f"{folder}/[1]/**/*.x") == paths
        assert storage.glob(f"{folder}/[1]/**/**/*.x") == paths
        assert storage.glob(f"{folder}/[1]/*/*.x") == paths[2:]
        assert storage.glob(f"{folder}/[1]/absent/**") == []

    def test_a_dataset_is_replaced_by_one_that_is_made_of_it(self, folder):
        tfsynth.write_tfds({"old": numbered(3)}, folder, name="a", shards=2)
        tfsynth.write_tfds(
            {"new": tfsynth.Records(folder, split="old")}, folder, name="a", overwrite=True
        )
        assert ids_in(folder) == [0, 1, 2]
        assert len(files_under(folder)) == 4

    def test_a_schema_is_saved(self, folder):
        schema = tfsynth.Schema({"x": "float32"})
        schema.save(f"{folder}/schema.json")
        assert tfsynth.Schema(storage.read_bytes(f"{folder}/schema.json").decode()) == schema

    @pytest.mark.parametrize("target", TARGETS)
    def test_jobs_replace_a_set_with_the_same_bytes_as_on_a_disk(self, folder, target):
        source, path = tfsynth.Bits(4, size=90), f"{folder}/{target}"
        tfsynth.write(numbered(5), path, shards=2)
        with pytest.raises(FileExistsError):
            tfsynth.write(source, path)
        tfsynth.write(source, path, shards=3, only=[1], overwrite=True)
        assert ids_in(path) == [*range(5)]
        tfsynth.write(source, path, shards=3, resume=True)
        tfsynth.write(source, f"plain/{target}", shards=3)
        assert files_under(folder) == contents("plain")
        for found in (path, f"{folder}/data", f"{folder}/data/a*"):
            assert tfsynth.validate(found).records == 90

    @pytest.mark.parametrize("replacing", [False, True])
    def test_a_refused_write_keeps_the_finished_shards_of_other_jobs(self, folder, replacing):
        source, path = tfsynth.Bits(4, size=90), f"{folder}/a.tfrecord"
        if replacing:
            tfsynth.write(numbered(3), path)
        tfsynth.write(source, path, shards=3, only=[0, 1], overwrite=replacing)
        before = {name: data for name, data in files_under(folder).items() if ".lock" not in name}
        with pytest.raises(FileExistsError):
            tfsynth.write(source.replace(seed=1), path, shards=3)
        assert before.items() <= files_under(folder).items()

    @pytest.mark.parametrize("replacing", [False, True])
    def test_a_finished_shard_that_vanishes_stops_the_commit(self, folder, replacing):
        path = f"{folder}/a.tfrecord"

        class Losing(tfsynth.Bits):
            def records(self, start, stop):
                for name in files_under(folder) if start == 4 else []:
                    if name.endswith("00000-of-00002.tfrecord") and name not in before:
                        storage.remove(f"{folder}/{name}")
                return super().records(start, stop)

        if replacing:  # Its shards have the names and the lengths of the new ones.
            tfsynth.write(tfsynth.Bits(4, size=8, seed=1), path, shards=2)
        before = files_under(folder)
        with pytest.raises(OSError, match=r"00000-of-00002.tfrecord was written, but is now miss"):
            tfsynth.write(Losing(4, size=8), path, shards=2, workers=1, overwrite=True)
        assert before.items() <= files_under(folder).items()
        assert replacing or not storage.exists(f"{folder}/_a.tfrecord.json")
