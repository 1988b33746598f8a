import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfsynth
from tests.files.records import contents, ids_in, numbered

PROGRAM = [sys.executable, "-m", "tfsynth"]


def test_flags_are_the_python_names(cli):
    flags = "--shape 4,4,3 --task-seed 2 --size 1e2 --split test --no-fresh --shards 2"
    status, out, _ = cli(
        "write", "images", *flags.split(), "--names", "a,b", "--encoding", "a=png", "cli/a.rec"
    )
    source = tfsynth.Images((4, 4, 3), task_seed=2, size=100, split="test", fresh=False)
    tfsynth.write(source, "python/a.rec", shards=2, names=("a", "b"), encoding={"a": "png"})
    assert (status, out[:17]) == (0, "Wrote 100 records")
    assert contents("cli") == contents("python")


def test_every_source_that_flags_can_describe_is_a_command(cli):
    classes = [getattr(tfsynth, name) for name in tfsynth.__all__]
    sources = [c for c in classes if isinstance(c, type) and issubclass(c, tfsynth.Source)]
    names = cli("write", "--help")[1].partition("Sources:")[2].replace(",", " ").split()
    without = {c.__name__.lower() for c in sources} - {name.replace("-", "") for name in names}
    stored = {"storedsource", "records", "arrays", "windows", "concat", "view"}
    assert without == {"source", "mixture", "joint", *stored}
    assert all("--batch-size" in cli("write", name, "--help")[1] for name in names)


def test_a_job_array_is_only_and_then_resume(cli):
    common = ["write", "bits", "--size", 40, "--shards", 4, "a.mindrecord"]
    assert "--resume" in cli(*common, "--only", "0-1")[1]
    assert cli(*common, "--only", 3)[0] == 0
    assert cli("validate", "a.mindrecord")[0] == 1
    assert cli(*common, "--resume", "--workers", 2)[0] == 0
    assert cli("validate", "a.mindrecord")[1] == "OK: 40 records in 4 mindrecord files.\n"


def test_files_and_tables_are_arguments(cli):
    Path("t.csv").write_bytes("größe;2020\n1,5;0\n2,5;1\n".encode("cp1252"))
    sample = ["write", "sample", "t.csv", "--label", "2020", "--csv-encoding", "cp1252", "a.rec"]
    assert "pass --header" in cli(*sample)[2]
    assert cli(*sample, "--header")[0] == 0
    Path("schema.json").write_text(cli("inspect", "--schema", "a.rec")[1])
    assert cli("write", "from-schema", "schema.json", "--size", 5, "b.rec")[0] == 0
    assert cli("write", "like", "a.rec", "--size", 5, "c.rec")[0] == 0
    assert (
        tfsynth.inspect("a.rec").schema
        == tfsynth.inspect("b.rec").schema
        == tfsynth.inspect("c.rec").schema
    )


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("write gausian a.rec", 2, "Did you mean 'gaussian'"),
        ("write gaussian a.rec", 2, "--dimension"),
        ("write bits --size 10.5 a.rec", 2, "size must be a whole number"),
        ("write bits --size many a.rec", 2, "not a number"),
        ("write bits a.bin", 2, "--format"),
        ("write bits --compression gzip a.rec", 2, "does not apply to recordio"),
        ("write bits --only x a.rec", 2, "not a shard's number"),
        ("write bits --names {x a.rec", 2, "'{x' is not valid JSON"),
        ("write bits --size none a.rec", 1, "endless"),
        ("inspect nothing.rec", 1, "no file or set"),
    ],
)
def test_an_expected_error_is_a_message(cli, line, status, message):
    found, out, err = cli(*line.split())
    assert (found, out, os.listdir()) == (status, "", [])
    assert message in err


def test_inspect_shows_ranges_records_and_a_spec_that_parses(cli):
    data = {
        "it's\n\x1b": np.array([[1.5, np.nan], [-2, 0]], "float32"),
        "r": [[7], []],
        "s": ["", "abc"],
    }
    tfsynth.write(data, "a.tfrecord", manifest=False)
    out = cli("inspect", "a.tfrecord", "--head", 1)[1]
    assert all(text in out for text in ("-2 to 1.5", "0 to 3 bytes", "[1.5, nan]"))
    assert "\x1b" not in out
    exec(out[out.index("feature_spec = ") :], namespace := {"tf": tf})
    assert set(
        tf.io.parse_example(list(tfsynth.payloads("a.tfrecord")), namespace["feature_spec"])
    ) == set(data)
    found = json.loads(
        cli("inspect", "a.tfrecord", "--json", "--head", 2)[1], parse_constant=pytest.fail
    )
    assert (found["records"], found["head"][1]["s"], found["ranges"]["r"]["max"]) == (2, "abc", 7)


def test_validate_exits_1_and_says_where(cli):
    tfsynth.write(numbered(3), "a.tfrecord")
    assert json.loads(cli("validate", "--json", *os.listdir())[1])["records"] == 3
    os.truncate("a.tfrecord", 70)
    status, out, err = cli("validate", "--json", "a.tfrecord")
    assert (status, json.loads(out)["record"]) == (1, 1)
    assert "on-error" not in err


def test_convert_can_rescue_what_is_intact(cli):
    tfsynth.write(numbered(3), "a.tfrecord")
    os.truncate("a.tfrecord", 70)
    assert cli("convert", "a.tfrecord", "b.mindrecord")[0] == 1
    status, _, err = cli("convert", "--on-error", "skip", "a.tfrecord", "b.mindrecord")
    assert (status, ids_in("b.mindrecord")) == (0, [0])
    assert err.startswith("Warning: Skipped 1")


def test_recordio_builds_and_validates(cli):
    assert cli("recordio", "--dimension", 8, "--num-records", 3, "a.rec")[0] == 0
    assert (os.listdir(), tfsynth.inspect("a.rec").records) == (["a.rec"], 3)


def test_a_pipe_gets_only_records_and_ends_quietly_when_its_reader_leaves():
    environment = {k: v for k, v in os.environ.items() if k != "TF_CPP_MIN_LOG_LEVEL"}
    command = [*PROGRAM, "write", "bits", "--size", "none", "--format", "recordio", "-"]
    writer = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment
    )
    assert writer.stdout.read(4) == bytes.fromhex("0a23d7ce")
    writer.stdout.close()
    assert (writer.stderr.read(), writer.wait()) == (b"", 0)


@pytest.mark.parametrize(
    "line", ["--help", "write --help", "validate a.rec", "convert a.rec b.mindrecord"]
)
def test_these_commands_do_not_import_tensorflow(line):
    tfsynth.write(numbered(3), "a.rec")
    command = [sys.executable, "-X", "importtime", "-m", "tfsynth", *line.split()]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "click" in imported
    assert "tensorflow" not in imported
