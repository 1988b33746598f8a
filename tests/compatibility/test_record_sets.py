"""Files that each release wrote. They are never changed, and every later release must open them."""

import json

import numpy as np
import pytest

import tfsynth
from tests.compatibility.fixtures import stored
from tests.files.records import rows

RELEASES = [path.parent for path in stored("records.json")]
SETS = ["a.tfrecord", "a.tfrecord.gz", "a.rec", "protobuf.rec", "a.mindrecord"]

pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def assert_expected(found, release):
    expected = json.loads((release / "records.json").read_text())
    features, labels = found
    assert labels == expected.pop("label")
    np.testing.assert_allclose(features.pop("score"), expected.pop("score"), atol=1e-4)
    assert features | {"kind": [kind.decode() for kind in features["kind"]]} == expected


@pytest.mark.parametrize("name", SETS)
def test_each_format_and_its_manifest_opens_whole(release, name):
    assert_expected(rows(tfsynth.read(tfsynth.validate(release / name))), release)


def test_the_recipe_and_the_schema_still_give_the_same_records(release):
    recipe = json.loads((release / "_a.tfrecord.json").read_text())["recipe"]
    from_schema = tfsynth.FromSchema(release / "schema.json", label="label", size=6)
    for source in (tfsynth.from_config(recipe), from_schema):
        assert_expected(rows(source.dataset()), release)
