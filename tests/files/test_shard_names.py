import os
from pathlib import Path

import pytest

import tfsynth
from tests.files.records import TARGETS, contents, ids_in, numbered

TEMPLATES = {
    "{stem}{suffix}-{index:05d}-of-{count:05d}": "a.rec-00011-of-00012",
    "{stem}-{index:03d}-of-{count:03d}{suffix}": "a-011-of-012.rec",
    "{stem}_{index}{suffix}": "a_11.rec",
    "{name}.{index:02d}": "a.rec.11",
    "part-{index}{suffix}": "part-11.rec",
}


@pytest.mark.parametrize("manifest", [True, False])
@pytest.mark.parametrize("template", TEMPLATES)
@pytest.mark.parametrize("target", TARGETS)
def test_a_set_is_found_again(target, template, manifest):
    files = tfsynth.write(numbered(24), target, shards=12, shard_name=template, manifest=manifest)
    assert files.paths[-1] == f"data/{TEMPLATES[template]}".replace(".rec", Path(target).suffix)
    by_name = [target] if manifest or "part" not in template else []
    for path in (*by_name, "data", "data/*", files):
        assert ids_in(path) == [*range(24)], path
    os.remove(files.paths[3])
    for path in by_name:
        with pytest.raises(FileNotFoundError, match=f"{files.paths[3]}: is missing"):
            ids_in(path)


@pytest.mark.parametrize("template", TEMPLATES)
def test_the_manifest_is_found_from_a_shard(template):
    files = tfsynth.write(([1.5, 2.5], [1, 2]), "a.rec", shards=2, shard_name=template)
    assert isinstance(tfsynth.read(files.paths[1:]).element_spec, tuple)


def test_one_shard_is_named_too_and_the_command_line_takes_a_template(cli):
    template = "{stem}{suffix}-{index:05d}-of-{count:05d}"
    cli("write", "bits", "--size", 3, "--format", "tfrecord", "--shard-name", template, "c.record")
    assert tfsynth.validate("c.record").paths == ["c.record-00000-of-00001"]


@pytest.mark.parametrize("manifest", [True, False])
@pytest.mark.parametrize("template", TEMPLATES)
def test_an_overwrite_removes_surplus_shards_and_nothing_else(template, manifest):
    options = {"shard_name": template, "manifest": manifest, "index": True}
    for folder in ("data", "clean"):
        os.mkdir(folder)
        Path(folder, "a_2019.rec").write_text("mine")
    tfsynth.write(numbered(9), "data/a.rec", shards=3, **options)
    with pytest.raises(FileExistsError):
        tfsynth.write(numbered(2), "data/a.rec", **options)
    tfsynth.write(numbered(2), "data/a.rec", overwrite=True, **options)
    tfsynth.write(numbered(2), "clean/a.rec", **options)
    assert contents("data") == contents("clean")


def test_jobs_must_agree_on_the_template():
    source, template = tfsynth.Bits(4, size=8), "part-{index}.rec"
    tfsynth.write(source, "a.rec", shards=2, only=[0], shard_name=template)
    with pytest.raises(FileExistsError, match="another recipe"):
        tfsynth.write(source, "a.rec", shards=2, resume=True)
    with pytest.raises(FileExistsError, match=r"a file of the set a.rec"):
        tfsynth.write(source, "b.rec", shards=2, shard_name=template, overwrite=True)
    tfsynth.write(source, "a.rec", shards=2, resume=True, shard_name=template)
    assert sorted(os.listdir()) == ["_a.rec.json", "part-0.rec", "part-1.rec"]


def test_files_with_other_numbers_are_not_taken_for_a_set():
    for year in (2019, 2020):
        tfsynth.write(numbered(1), f"a_{year}.rec", manifest=False)
    with pytest.raises(FileNotFoundError, match="no file or set"):
        tfsynth.read("a.rec")


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{stem}", "Put {index} in it"),
        ("{shard}", "has the field {shard}"),
        ("{stem.upper}{index}", "not a valid template"),
        ("{index", "not a valid template"),
        ("{stem:05d}", "not a valid template"),
        ("../{index}", "no folder"),
        ("_{index}", "readers would skip"),
        ("{index}.json", "readers would skip"),
    ],
)
def test_a_bad_template_is_refused(template, message):
    with pytest.raises(ValueError, match=message):
        tfsynth.write(numbered(4), "a.rec", shards=2, shard_name=template)
    assert os.listdir() == []
