"""The presets, through the input pipelines of TensorFlow's Model Garden, and in the wheel."""

import json
import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

import tfsynth
from tests.examples import ROOT
from tests.interop.environments import environment, run
from tfsynth.schema.mapping import PRESETS

pytestmark = pytest.mark.xdist_group("presets")
RECORDS = 16
PIPELINES = """
import json, sys
from tensorflow_datasets.core.utils import gcs_utils
gcs_utils._is_gcs_disabled = True  # Its only logger writes to the local log.

import numpy as np, tensorflow as tf
from official.nlp.data import pretrain_dataloader
from official.vision.dataloaders import classification_input, retinanet_input, tf_example_decoder

def parsed(name, decoder, parser):
    records = tf.data.TFRecordDataset(f"{sys.argv[1]}/{name}.tfrecord")
    decoded = records.map(decoder.decode)
    return decoded, next(iter(decoded.map(parser.parse_fn(True)).batch(1000)))

def summary(batch):
    tensors = [np.asarray(tensor, float) for tensor in tf.nest.flatten(batch)]
    finite = all(np.isfinite(tensor).all() for tensor in tensors)
    return {"finite": finite, "rows": sorted({len(tensor) for tensor in tensors})}

_, (images, labels) = parsed(
    "imagenet", classification_input.Decoder(), classification_input.Parser([224, 224], 1001)
)
result = {"imagenet": summary([images, labels])}
result["imagenet"] |= {"shape": list(images.shape), "labels": labels.numpy().tolist()}

parser = retinanet_input.Parser([256, 256], 3, 7, 3, [0.5, 1.0, 2.0], 4.0, dtype="float32")
decoded, (images, targets) = parsed("coco", tf_example_decoder.TfExampleDecoder(), parser)
records = list(decoded.as_numpy_iterator())
boxes = np.concatenate([record["groundtruth_boxes"] for record in records])
result["coco"] = summary([images, targets]) | {
    "sizes agree": all(r["image"].shape == (r["height"], r["width"], 3) for r in records),
    "boxes have area": bool((boxes[:, :2] < boxes[:, 2:]).all()),
    "matched anchors": int(np.count_nonzero(targets["box_weights"])),
}

config = pretrain_dataloader.BertPretrainDataConfig(
    input_path=f"{sys.argv[1]}/bert.tfrecord", seq_length=128, max_predictions_per_seq=20,
    global_batch_size=len(records), is_training=False,
)
batch = next(iter(pretrain_dataloader.BertPretrainDataLoader(config).load()))
picked = tf.gather(batch["input_mask"], batch["masked_lm_positions"], batch_dims=1)
result["bert"] = summary(batch) | {
    "mask agrees": np.array_equal(batch["input_mask"], batch["input_word_ids"] != 0),
    "predicts only real tokens": bool(np.all(picked)),
}
print(json.dumps(result))
"""


@pytest.fixture(scope="module")
def parsed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("presets")
    for name in ("imagenet", "coco", "bert"):
        tfsynth.write(tfsynth.FromSchema(name, size=RECORDS), folder / f"{name}.tfrecord")
    python = environment("tf-models", ["tf-models-official==2.20.0"])
    offline = {"NO_GCE_CHECK": "true", "GCE_METADATA_HOST": "127.0.0.1:9"}
    output = run(python, "-c", PIPELINES, folder, env=os.environ | offline)
    return json.loads(output.splitlines()[-1])


@pytest.mark.parametrize("name", ["imagenet", "coco", "bert"])
def test_the_real_parser_gives_finite_tensors_for_every_record(parsed, name):
    assert (parsed[name]["finite"], parsed[name]["rows"]) == (True, [RECORDS])


def test_the_parsed_records_make_sense(parsed):
    imagenet, coco, bert = parsed["imagenet"], parsed["coco"], parsed["bert"]
    assert imagenet["shape"] == [RECORDS, 224, 224, 3]
    assert 1 <= min(imagenet["labels"]) < max(imagenet["labels"]) <= 1000
    assert coco["sizes agree"] and coco["boxes have area"] and coco["matched anchors"] > RECORDS
    assert bert["mask agrees"] and bert["predicts only real tokens"]


def test_the_wheel_holds_the_presets():
    shutil.copytree(
        ROOT / "tfsynth", "project/tfsynth", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("setup.cfg", "setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, "project")
    run(sys.executable, "-m", "uv", "-q", "build", "--wheel", "--python", sys.executable, "project")
    with zipfile.ZipFile(next(Path("project/dist").glob("*.whl"))) as wheel:
        assert {f"tfsynth/schema/presets/{name}.json" for name in PRESETS} <= set(wheel.namelist())
