"""Exports of the files that tf-keras and an early Keras 3 really save, beside their predictions."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tfsynth
from tests.interop.environments import environment, run
from tests.interop.test_lowest_versions import old  # noqa: F401 (its TensorFlow runs both)
from tests.onnx.comparison import is_fused, session

pytestmark = pytest.mark.xdist_group("old")
PACKAGES = {"tf_keras": "tf-keras==2.16.0", "keras": "keras==3.3.3"}


@pytest.fixture(scope="module")
def saved(old, tmp_path_factory):  # noqa: F811
    """A folder of models for each package."""
    python = environment("old-keras", ["--no-deps", "--compile-bytecode", *PACKAGES.values()])
    (packages,) = python.parents[1].glob("lib/*/site-packages")
    folders = {name: tmp_path_factory.mktemp(name) for name in PACKAGES}

    def save(name):
        script = Path(__file__).with_name("old_models.py")
        run(old, script, name, folders[name], env=os.environ | {"PYTHONPATH": str(packages)})

    with ThreadPoolExecutor() as pool:
        list(pool.map(save, PACKAGES))
    return folders


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
@pytest.mark.parametrize("package", PACKAGES)
def test_an_export_gives_the_predictions_of_the_keras_that_saved_the_file(package, suffix, saved):
    paths = sorted(saved[package].glob("*.npz"))
    assert len(paths) >= 15
    for path in paths:
        proto = tfsynth.onnx.export(path.with_suffix(suffix), verify=False)
        runner, arrays = session(proto), dict(np.load(path))
        expected, inputs = arrays.pop("expected"), runner.get_inputs()
        feed = {entry.name: np.zeros(entry.shape, "float32") for entry in inputs[len(arrays) :]}
        feed |= {entry.name: x for entry, x in zip(inputs, arrays.values())}
        np.testing.assert_allclose(
            runner.run(None, feed)[0], expected, atol=1e-5, err_msg=path.stem
        )
        assert is_fused(proto), path.stem
