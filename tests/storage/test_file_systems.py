import errno
import itertools
import os
import stat
import uuid
from pathlib import Path
from types import SimpleNamespace

import fsspec
import pytest
import tensorflow as tf
from fsspec.implementations.arrow import ArrowFSWrapper
from pyarrow.fs import LocalFileSystem

import tfsynth
from tests.files.records import contents, ids_in, numbered
from tests.storage.contract import StorageContract
from tfsynth import storage
from tfsynth.storage import drivers, filesystem
from tfsynth.storage.base import RemoteFile


class LikeHDFS(ArrowFSWrapper):
    """fsspec's class for hdfs://, over the local disk."""

    protocol = "arrow"

    def __init__(self, **options):
        super().__init__(LocalFileSystem(), **options)


class GFileOnDisk:
    """``tf.io.gfile`` for gfile://, over the local disk, as it would serve gs:// or hdfs://."""

    def __getattr__(self, name):
        def call(*arguments, **options):
            plain = (each.removeprefix("gfile://") for each in arguments)
            return getattr(tf.io.gfile, name)(*plain, **options)

        return call


@pytest.fixture
def gfile(monkeypatch):
    served, usual = GFileOnDisk(), filesystem.file_system
    driver = drivers.GFile(SimpleNamespace(io=SimpleNamespace(gfile=served), errors=tf.errors))
    monkeypatch.setattr(
        filesystem, "file_system", lambda path: driver if path[:6] == "gfile:" else usual(path)
    )
    return served


class TestEveryStorage(StorageContract):
    @pytest.fixture(params=["", "memory://", "ram://", "arrow://", "gfile://"])
    def folder(self, request, tmp_path, gfile):
        fsspec.register_implementation("arrow", LikeHDFS, clobber=True)
        in_memory = request.param in ("memory://", "ram://")
        return request.param + (uuid.uuid4().hex if in_memory else f"{tmp_path}/store")


@pytest.mark.parametrize("failures", [1, 99])
@pytest.mark.parametrize("listed", ["data", ".parts"])
def test_a_listing_that_fails_is_never_an_empty_folder(gfile, tmp_path, listed, failures):
    path, left = f"gfile://{tmp_path}/data/a.tfrecord", iter(range(failures))
    tfsynth.write(numbered(4), path)

    def listdir(folder):
        if folder.endswith(listed) and next(left, None) is not None:
            raise tf.errors.NotFoundError(None, None, "This is how gfile reports a 503.")
        return tf.io.gfile.listdir(folder.removeprefix("gfile://"))

    gfile.listdir = listdir
    with pytest.raises(OSError, match=r"already exists|could not be listed"):
        tfsynth.write(numbered(4, first=10), path)
    assert ids_in("data/a.tfrecord") == [0, 1, 2, 3]


def test_a_saved_file_keeps_its_mode_and_its_link():
    Path("real").write_bytes(b"old")
    os.chmod("real", 0o600)
    os.symlink("real", "link")
    storage.save("link", b"new")
    assert (os.readlink("link"), stat.S_IMODE(os.stat("real").st_mode)) == ("real", 0o600)
    assert contents(".") == {"link": b"new", "real": b"new"}


def test_a_shard_goes_through_a_link_to_another_disk(monkeypatch):
    def replace(source, path, real=os.replace):
        if ("disk" in Path(source).parts) != ("disk" in Path(path).parts):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        real(source, path)

    tfsynth.write(numbered(2), "disk/a.rec", manifest=False)
    os.symlink("disk/a.rec", "a.rec")
    monkeypatch.setattr(os, "replace", replace)
    tfsynth.write(numbered(3), "a.rec", overwrite=True)
    assert (os.listdir("disk"), ids_in("disk/a.rec")) == (["a.rec"], [0, 1, 2])


@pytest.mark.parametrize("replacing", [False, True])
def test_a_file_is_synced_then_renamed_then_its_folder_is_synced(replacing, monkeypatch):
    if replacing:
        tfsynth.write(numbered(2), "data/a.rec", shards=2, index=True)
    events = []

    def record(name, describe):
        real = getattr(os, name)

        def recorded(*arguments):
            event = describe(*arguments)
            real(*arguments)
            events.append((name, *event))

        monkeypatch.setattr(os, name, recorded)

    record("fsync", lambda descriptor: (os.fstat(descriptor).st_ino, None))
    record("replace", lambda source, path: (os.stat(source).st_ino, os.path.relpath(path, "data")))
    record("remove", lambda path: (None, os.path.relpath(path, "data")))
    tfsynth.write(numbered(4), "data/a.rec", shards=2, index=True, overwrite=True, workers=1)

    folder, synced, steps = os.stat("data").st_ino, set(), []
    for action, inode, name in events:
        if action == "fsync":
            synced.add(inode)
            steps += ["sync"] if inode == folder else []
        elif action == "replace":
            assert inode in synced, name
            if os.sep not in name:
                synced.remove(inode)  # since a later file may get its number
                steps.append(name.rpartition(".")[2])
        elif os.sep not in name:
            steps.append(f"remove {name.rpartition('.')[2]}")
    assert steps == [
        *["pending", "sync"] * (2 if replacing else 1),
        *["idx", "rec", "idx", "rec", "sync", "json", "sync", "remove pending", "sync"],
    ]


def test_a_shard_is_opened_twice_at_most_however_large(monkeypatch):
    opened = []

    def counted(real):
        return lambda path, *more, **options: opened.append(path) or real(path, *more, **options)

    monkeypatch.setattr(os, "open", counted(os.open))
    monkeypatch.setattr("builtins.open", counted(open))
    tfsynth.write([bytes(1 << 20)] * 9, "a.tfrecord")
    assert max(opened.count(path) for path in opened if str(path).endswith(".tmp")) <= 2


def test_windows_paths_become_urls_and_back(monkeypatch):
    import ntpath

    windows = SimpleNamespace(**vars(os) | {"name": "nt", "sep": "\\", "path": ntpath})
    monkeypatch.setattr(storage.paths, "os", windows)
    assert storage.hadoop_url(r"C:\my data\a") == "file:///C:/my data/a"
    assert storage.as_text("file:///C:/my data/a") == "C:/my data/a"


def test_a_read_that_fails_halfway_is_tried_again_from_its_start(monkeypatch):
    path, calls = f"memory://{uuid.uuid4().hex}/a.rec", itertools.count(1)
    tfsynth.write(numbered(20_000), path)
    fetch = RemoteFile.readinto

    def unreliable(file, buffer):
        if len(buffer) > 1000 and file.tell() and next(calls) == 3:
            raise OSError(errno.EIO, "The connection was reset")
        return fetch(file, buffer[:70_000])

    monkeypatch.setattr(RemoteFile, "readinto", unreliable)
    assert ids_in(path) == list(range(20_000))
    assert next(calls) > 3
