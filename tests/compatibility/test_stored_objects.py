"""Pickles, recipes, unfinished jobs and models that each release saved keep working."""

import json
import pickle
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfsynth
from tests.compatibility import fixtures
from tests.files.records import contents


def each(pattern):
    return pytest.mark.parametrize(
        "path", fixtures.stored(pattern), ids=lambda path: f"{path.parts[-3]}-{path.stem}"
    )


@pytest.fixture(autouse=True)
def _copy_the_tables(path, _run_in_an_empty_folder):
    for table in path.parent.parent.glob("table.*"):
        shutil.copy(table, ".")
    fixtures.set_table_times()


def assert_equal_but_for_rounding(found, expected):
    tf.nest.assert_same_structure(found, expected, check_types=False)
    assert tf.nest.flatten(found) == pytest.approx(tf.nest.flatten(expected), abs=1e-4)


@each("sources/*.pickle")
def test_a_pickle_and_a_recipe_give_the_same_records(path):
    saved = json.loads(path.with_suffix(".json").read_text())
    sources = [pickle.loads(path.read_bytes())]
    if "recipe" in saved:
        sources.append(tfsynth.from_config(saved["recipe"]))
        sources.append(tfsynth.from_config(json.loads(json.dumps(sources[-1].get_config()))))
    sources.append(pickle.loads(pickle.dumps(sources[0])))
    for source in sources:
        batches = (tf.nest.map_structure(tf.identity, batch) for batch in source)
        batches = source.dataset() if source.skip else batches  # Indexing shows the whole epoch.
        assert_equal_but_for_rounding(fixtures.plain_records(batches), saved["records"])


@each("sets/*.json")
def test_a_set_is_whole_and_gives_the_same_records(path):
    tfsynth.validate(path.with_suffix(""))
    assert fixtures.records_of_set(path.with_suffix("")) == json.loads(path.read_text())


@each("encoders/*.json")
def test_a_saved_encoder_encodes_as_it_did(path):
    x = tfsynth.TableEncoder.load(path).encode({"a": [3.0, None], "kind": ["y", "x"]})
    np.testing.assert_array_equal(x, [[3, 0, 1], [24.5, 1, 0]])


@each("jobs/*")
def test_an_unfinished_job_resumes_in_every_format(path):
    shutil.copytree(path, "job")
    finished = {name: data for name, data in contents("job").items() if name.startswith("a")}
    source = fixtures.JOB_SOURCES[path.name](**fixtures.OPTIONS)
    # The same arguments may give other records today. The job ends as it began.
    began = path.parent.parent / "sources" / f"{path.name}.json"
    is_saved = fixtures.JOB_SOURCES[path.name] is fixtures.SOURCES[path.name] and began.exists()
    saved = json.loads(began.read_text()) if is_saved else {}
    expected = saved.get("records") or fixtures.plain_records(source.dataset())
    for suffix in fixtures.SUFFIXES:
        files = tfsynth.write(source, f"job/a{suffix}", shards=2, resume=True)
        found = fixtures.plain_records(tfsynth.read(tfsynth.validate(files)))
        assert_equal_but_for_rounding(found, expected)
    assert finished and finished.items() <= contents("job").items()


@each("models/*.keras")
def test_a_saved_model_loads_and_gives_the_same_output(path):
    tfsynth.channels  # noqa: B018  (registers the layers)
    output = keras.saving.load_model(path)(np.ones([4, 3], "float32"), training=True)
    np.testing.assert_allclose(output, np.load(path.with_suffix(".npy")), atol=1e-5)
