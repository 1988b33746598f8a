import json
import sys

import numpy as np
import pytest

import tfsynth
from tests.examples import BLOCK, ROOT
from tests.sources.custom import Fetched


def test_the_recipe_in_the_manual_is_the_real_one_however_the_arguments_are_spelled():
    blocks = BLOCK.findall((ROOT / "docs/random-stream.md").read_text())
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
        ({"source": "gaussian"}, ValueError, "Did you mean 'Gaussian'"),
        ({"source": "write"}, ValueError, "no source 'write'"),
        ({"source": "this.Zen"}, ValueError, "import it first"),
    ],
)
def test_a_bad_recipe_says_what_is_wrong_and_imports_nothing(recipe, error, message):
    with pytest.raises(error, match=message):
        tfsynth.from_config(recipe)
    assert "this" not in sys.modules
