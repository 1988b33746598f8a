"""``like`` and ``check_model`` when Keras runs on JAX."""

import json
import os
import sys

import pytest

import tfsynth
from tests.examples import ROOT
from tests.interop.environments import environment, run
from tests.mock import checked_models, zoo

pytestmark = pytest.mark.xdist_group("jax")
MODELS = ["one_hot_images", "float_ids_per_step", "nested_embeddings", "transformer", "categories"]
MODELS += ["dict_outputs", "subclassed", "stateful", "own_loss"]
CODE = """
import json, sys
sys.path.append(sys.argv[1])
import keras, tfsynth
from tests.mock import checked_models, zoo
from tfsynth.testing import check_model

result = {"backend": keras.backend.backend(), "schemas": {}, "losses": []}
models = {name: zoo.compiled(name) for name in sys.argv[2:]}
for name, model in (models | {"normalized": checked_models.normalized_regression()}).items():
    source = tfsynth.Like(model, seq_length=12, size=4)
    result["schemas"][name] = source.schema.to_dict()
    data = source if len(name) % 2 else source.dataset()
    result["losses"] += model.fit(data, shuffle=False, verbose=0).history["loss"]

model = checked_models.perceptron()
before = [weight.tolist() for weight in model.get_weights()]
check_model(model)
result["unchanged"] = before == [weight.tolist() for weight in model.get_weights()]
try:
    check_model(checked_models.stopped_gradient())
except AssertionError as error:
    result["complaint"] = str(error)
print(json.dumps(result))
"""


@pytest.fixture(scope="module")
def on_jax():
    # JAX lives apart, since TensorFlow imports it whenever it can, which slows every other test.
    python = environment("jax", ["--no-deps", "jax==0.10.2", "jaxlib==0.10.2"])
    (packages,) = python.parents[1].glob("lib/*/site-packages")
    settings = os.environ | {"KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu"}
    output = run(sys.executable, "-c", CODE, packages, *MODELS, env=settings, cwd=ROOT)
    return json.loads(output.splitlines()[-1])


def test_a_model_has_the_same_schema_on_both_backends_and_fits_its_mock(on_jax):
    models = {name: zoo.compiled(name) for name in MODELS}
    models["normalized"] = checked_models.normalized_regression()
    assert on_jax["backend"] == "jax"
    assert on_jax["schemas"] == {
        name: tfsynth.infer_schema(model, seq_length=12).to_dict() for name, model in models.items()
    }
    assert len(on_jax["losses"]) == len(models)
    assert all(0 < loss < 1e3 for loss in on_jax["losses"])


def test_check_model_passes_a_sound_model_and_names_a_fault(on_jax):
    assert on_jax["unchanged"]
    assert "gradient is cut" in on_jax["complaint"]
