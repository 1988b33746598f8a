"""Settings shared by the tests and the doctests."""

import gc
import os
from pathlib import Path

# These are read when the libraries are imported.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.update(ORT_DISABLE_TELEMETRY="1", AWS_EC2_METADATA_DISABLED="true", MPLBACKEND="Agg")

import hypothesis
import pytest

hypothesis.settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("quick")

# Tracing makes millions of objects, and Python's default would search them for cycles all the time.
gc.set_threshold(100_000)


@pytest.fixture(scope="module", autouse=True)
def _search_what_stays_only_once():
    """TensorFlow keeps most graphs for good, and each later search of them would take seconds."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _run_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def outside_data():
    """Sample files that other projects wrote. They are not ours to distribute."""
    beside = Path(__file__).resolve().parent.parent / "shared" / "data"
    folder = Path(os.environ.get("TFSYNTH_SAMPLE_DATA", beside))
    if not folder.is_dir():
        pytest.skip("no folder of outside sample files; set TFSYNTH_SAMPLE_DATA")
    return folder
