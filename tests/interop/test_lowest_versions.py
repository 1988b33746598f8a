"""The lowest declared version of every dependency. Its TensorFlow is the one for tensorflow-io."""

import configparser
import json
import subprocess
import sys

import pytest
from packaging.requirements import Requirement

from tests.examples import ROOT
from tests.interop.environments import environment, run

pytestmark = pytest.mark.xdist_group("old")
EXTRAS = ["io", "sql", "s3", "spark", "onnxruntime", "tf2onnx", "plot"]
CORE_TESTS = [
    "tests/random/test_definition.py",
    "tests/sources/test_contracts.py::test_seeds_give_the_values_that_they_always_gave",
    "tests/sources/test_epochs.py",
    "tests/training",
    "tests/tables/test_csv.py",
    "tests/tables/test_sql.py",
    "tests/tables/test_export.py",
    "tests/files/test_reading.py",
    "tests/onnx/test_exporter.py",
    "tests/files/test_writing.py",
    "tests/compatibility/test_record_sets.py",
    # Keras 3.5 never restarts data under steps_per_epoch.
    "-knot steps_per_epoch",
]
# These take model.fit for the truth, where that of Keras 3.5 differs from today's, which we follow.
UNLIKE_TODAYS_KERAS = [
    # It starts data anew, and calls on_epoch_end, at other times.
    "test_data.py::test_data_gives_the_batches_of_keras[arrays in as many steps]",
    "test_data.py::test_data_gives_the_batches_of_keras[a Dataset that a seed shuffles]",
    "test_data.py::test_data_gives_the_batches_of_keras[a Sequence]",
    "test_data.py::test_data_gives_the_batches_of_keras[an endless Sequence]",
    "test_data.py::test_validation_data_gives_the_scores_of_keras[some steps of a Dataset]",
    "test_data.py::test_validation_data_gives_the_scores_of_keras[a Sequence]",
    # Under a strategy, it uses up the first batch to build the model.
    "test_choices.py::test_a_model_that_only_keras_can_train_gets_the_same_records_and_no_warning"
    "[scoped_model]",
    # It weights batches otherwise in the log of each output's loss.
    "test_fit.py::test_a_model_gets_the_weights_and_history_of_keras"
    "[two outputs, one weight and a short batch]",
]


def lowest_versions():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    lists = [config["options.extras_require"][extra] for extra in EXTRAS]
    lines = "\n".join([config["options"]["install_requires"], *lists]).splitlines()
    requirements = [Requirement(line) for line in lines if line]
    floors = {
        requirement.name: bound.version
        for requirement in requirements
        for bound in requirement.specifier
        if bound.operator in (">=", "==")
    }
    assert floors.keys() == {requirement.name for requirement in requirements}
    return floors


@pytest.fixture(scope="module")
def old():
    pins = [f"{name}=={version}" for name, version in lowest_versions().items()]
    tools = ["pytest", "pytest-timeout", "hypothesis", "scipy", "scikit-learn", "polars"]
    package = ["-e", f"{ROOT}[{','.join(EXTRAS)}]"]
    return environment("lowest", ["--compile-bytecode", *package, *pins, *tools, "google-crc32c"])


def test_the_core_tests_and_golden_values_pass(old):
    tests = [*CORE_TESTS, *(f"--deselect=tests/training/{name}" for name in UNLIKE_TODAYS_KERAS)]
    run(old, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests, cwd=ROOT, timeout=850)


def test_an_io_dataset_feeds_a_sink_and_the_trainer_and_its_s3_serves_gfile(old, s3):
    code = """
import json, os, sys
import numpy as np, pandas as pd, tensorflow as tf, tfsynth
x = np.linspace(-1, 1, 200, dtype="float32")
pd.DataFrame({"x": x, "y": (x > 0).astype("int64")}).to_parquet("a.parquet")
tfsynth.write(tfsynth.Bits(size=4), "a.rec")
result = {"imported by us": "tensorflow_io" in sys.modules}

import tensorflow_io as tfio
table = tfio.IODataset.from_parquet("a.parquet", columns=["x", "y"]).batch(32)
result["fields"] = list(tfsynth.write(table, "a.tfrecord").schema)
result["accuracy"] = tfsynth.train_softmax(table.map(lambda row: tuple(row.values()))).accuracy

sys.modules["s3fs"] = None  # so that only gfile can serve the URL
for shards in (3, 2):
    files = tfsynth.write(table, sys.argv[1], shards=shards, overwrite=True)
result["valid"] = tfsynth.validate(sys.argv[1]).records
result["read by tensorflow"] = len(list(tf.data.TFRecordDataset(files.paths)))
result["left"] = sorted(tf.io.gfile.listdir(sys.argv[1].rpartition("/")[0]))
print(json.dumps(result), flush=True)
os._exit(0)  # After using S3, tensorflow-io aborts when Python exits.
"""
    result = json.loads(run(old, "-c", code, f"{s3}/old/a.tfrecord").splitlines()[-1])
    assert result.pop("accuracy") > 0.97
    assert result == {
        "imported by us": False,
        "fields": ["x", "y"],
        "valid": 200,
        "read by tensorflow": 200,
        "left": ["_a.tfrecord.json", "a-00000-of-00002.tfrecord", "a-00001-of-00002.tfrecord"],
    }


def test_nothing_breaks_where_tensorflow_io_is_installed_but_cannot_load(s3, tmp_path):
    install = [sys.executable, "-m", "uv", "-q", "pip", "install", "--python", sys.executable]
    subprocess.run([*install, "--no-deps", "--target", "io", "tensorflow-io==0.37.1"], check=True)
    code = """
import sys
sys.path.insert(0, "io")
import tensorflow_io, tfsynth
tfsynth.write(tfsynth.Bits(size=40), sys.argv[1])
print(len(list(tfsynth.read(sys.argv[1]))))
"""
    assert run(sys.executable, "-c", code, f"{s3}/unloadable/a.rec").split()[-1] == "2"
