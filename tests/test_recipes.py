import json
import pickle
import sys

import numpy as np
import pytest

import tfsynth
from tests.examples import BLOCK, ROOT
from tests.sources.custom import Fetched


def test_the_recipe_in_the_manual_is_the_real_one_however_the_arguments_are_spelled():
    blocks = BLOCK.findall((ROOT / "docs/formats.md").read_text())
    (recipe,) = [json.loads(code) for _, language, code in blocks if language == "json"]
    source = tfsynth.Gaussian(np.int64(16), classes=3, dtype=np.float32, size=1e5, workers=2)
    assert json.loads(json.dumps(source.get_config())) == recipe
    assert tfsynth.from_config(recipe).get_config() == recipe


def test_a_recipe_needs_only_what_has_no_default():
    source = tfsynth.from_config({"source": "Bits", "options": {"shard": [1, 2]}})
    assert repr(source) == "Bits(shard=(1, 2))"


def test_an_argument_that_json_cannot_hold_is_named():
    with pytest.raises(TypeError, match="cannot hold fetched, a set"):
        Fetched(set()).get_config()


@pytest.mark.parametrize(
    "recipe, error, message",
    [
        ('{"source": "Bits"}', TypeError, "json.loads"),
        ({}, ValueError, "has a 'source' name"),
        ({"source": "Bits", "arguments": [1]}, ValueError, "dicts of 'arguments'"),
        ({"source": "Bits", "option": {}}, TypeError, "Did you mean 'options'"),
        ({"source": "Bits", "stream": 2}, ValueError, "upgrade tfsynth"),
        ({"source": "Bits", "version": 3}, ValueError, "upgrade tfsynth"),
        ({"source": "gaussian"}, ValueError, "Did you mean 'Gaussian'"),
        ({"source": "write"}, ValueError, "no source 'write'"),
        ({"source": "this.Zen"}, ValueError, "import it first"),
    ],
)
def test_a_bad_recipe_says_what_is_wrong_and_imports_nothing(recipe, error, message):
    with pytest.raises(error, match=message):
        tfsynth.from_config(recipe)
    assert "this" not in sys.modules


def test_a_recipe_that_is_nested_hundreds_deep_is_refused_at_the_limit():
    recipe = {"source": "Bits"}
    for _ in range(900):
        recipe = {"source": "Mixture", "arguments": {"sources": [recipe]}}
    with pytest.raises(ValueError, match="more than 64 deep"):
        tfsynth.from_config(recipe)


def test_a_pickle_names_our_classes_by_their_public_names_and_states_its_version():
    stored = pickle.dumps(tfsynth.Joint((tfsynth.Bits(3), tfsynth.OneHot(2))), protocol=0)
    assert stored.count(b"tfsynth.") == 1  # the function that rebuilds every source
    assert pickle.loads(stored).get_config()["version"] == 2
