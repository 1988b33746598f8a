"""Against the real tensorflow-datasets: we read what it writes, and it reads what we write."""

import io
import json
import os
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf
from PIL import Image

import tfsynth
from tests.files.records import rows
from tfsynth.schema.types import TEXT, TYPES, numpy_type

COUNTS = {"train": 12, "test": 3}
pytestmark = pytest.mark.xdist_group("tfds")


@pytest.fixture(scope="module")
def tfds():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NO_GCE_CHECK", "true")
        import tensorflow_datasets
        from tensorflow_datasets.core.utils import gcs_utils

        # Otherwise it asks Google Cloud Storage about every dataset. Its loggers are local.
        patch.setattr(gcs_utils, "_is_gcs_disabled", True)
        tensorflow_datasets.disable_progress_bar()
        yield tensorflow_datasets


def features(kinds):
    def tensor(shape, dtype, **options):
        return kinds.Tensor(shape=shape, dtype=dtype, **options)

    label = kinds.ClassLabel(names=["cat", "dog", "owl"])
    return {
        "id": np.int64,
        "flag": np.bool_,
        "huge": np.uint64,
        "double": kinds.Scalar(np.float64),
        "half": tensor((2,), np.float16),
        "matrix": tensor((2, 3), np.int16),
        "rows": tensor((None, 2), np.float32),
        "raw": tensor((None, 2), np.float64, encoding="bytes"),
        "zipped": tensor((3,), np.int32, encoding="zlib"),
        "free": tensor((None, None), np.uint8, encoding="zlib"),
        "maybe": tensor((), np.int32, optional=True),
        "text": kinds.Text(),
        "a/slash": kinds.Text(),
        "label": label,
        "digit": kinds.Image(shape=(4, 5, 1)),
        "depth": kinds.Image(shape=(2, 2, 1), dtype=np.uint16),
        "photo": kinds.Image(encoding_format="jpeg"),
        "frames": kinds.Sequence(kinds.Image(shape=(2, 3, 3))),
        "pair": kinds.Sequence(tensor((2,), np.int32, encoding="bytes"), length=2),
        "objects": kinds.Sequence(
            {"bbox": kinds.BBoxFeature(), "label": kinds.ClassLabel(num_classes=5)}
        ),
        "words": kinds.Sequence(kinds.Sequence(kinds.Text())),
        "cube": kinds.Sequence(kinds.Sequence(kinds.Sequence(tensor((2,), np.int64)))),
        "outer": {"inner": {"value": np.float32}},
        "languages": kinds.Translation(["de", "en"]),
        "sound": kinds.Audio(),
    }


def record(kinds, n):
    random = np.random.default_rng(n)
    photo = io.BytesIO()  # Some are grey, as in ImageNet.
    pixels = random.integers(0, 256, (3 + n % 3, 4 + n % 2, 3), "uint8")
    Image.fromarray(pixels).convert("RGB" if n % 2 else "L").save(photo, "jpeg")
    return {
        "id": n,
        "flag": bool(n % 2),
        "huge": np.uint64(2**64 - 1 - n),
        "double": n / 3,
        "half": np.float16([n, 0.1]),
        "matrix": random.integers(-9, 9, (2, 3), "int16"),
        "rows": random.random((n % 3, 2), "float32"),
        "raw": random.random((n % 3 + 1, 2)),
        "zipped": np.int32([n, -1, 7]),
        "free": random.integers(0, 256, (n % 2 + 1, n % 3 + 1), "uint8"),
        "maybe": n if n % 2 else None,
        "text": f"récord {n}",
        "a/slash": "",
        "label": n % 3,
        "digit": random.integers(0, 256, (4, 5, 1), "uint8"),
        "depth": random.integers(0, 2**16, (2, 2, 1), "uint16"),
        "photo": photo.getvalue(),
        "frames": list(random.integers(0, 256, (n % 3, 2, 3, 3), "uint8")),
        "pair": [np.int32([n, 1]), np.int32([2, 3])],
        "objects": [{"bbox": kinds.BBox(0.0, 0.1, 0.5, 1.0), "label": k} for k in range(n % 3)],
        "words": [["w"] * k for k in range(n % 4)],
        "cube": [[[[n, j]] * j for j in range(k)] for k in range(n % 4)],
        "outer": {"inner": {"value": n / 2}},
        "languages": {"de": "ja", "en": "yes"},
        "sound": np.arange(n + 1),
    }


def prepare(tfds, parent, described, make, **options):
    class Zoo(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.2.0")

        def _info(self):
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(described)
            )

        def _split_generators(self, manager):
            return {split: self._generate_examples(split) for split in COUNTS}

        def _generate_examples(self, split):
            first = 100 * (split == "test")
            return ((n, make(n)) for n in range(first, first + COUNTS[split]))

    builder = Zoo(data_dir=parent, **options)
    config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=2)
    builder.download_and_prepare(download_config=config)
    return builder.data_dir


@pytest.fixture(scope="module")
def folder(tfds, tmp_path_factory):
    kinds = tfds.features
    return prepare(
        tfds, tmp_path_factory.mktemp("tfds"), features(kinds), lambda n: record(kinds, n)
    )


def by_tfds(tfds, folder, split):
    """Each field's values in the order of the files, as nested lists."""
    config = tfds.ReadConfig(interleave_cycle_length=1)
    dataset = tfds.builder_from_directory(folder).as_dataset(split, read_config=config)

    def plain(value):
        return value.to_list() if hasattr(value, "to_list") else np.asarray(value).tolist()

    return tf.nest.map_structure(lambda *values: list(map(plain, values)), *dataset)


READERS = {
    "read": lambda folder, split: tfsynth.read(folder, split=split, batch_size=5),
    "native": lambda folder, split: tfsynth.read(folder, split=split, batch_size=5, native=True),
    "Records": lambda folder, split: tfsynth.Records(folder).replace(split=split).dataset(),
    "FileSet": lambda folder, split: tfsynth.read(tfsynth.inspect(folder, split=split)),
    "schema": lambda folder, split: tfsynth.read(
        folder, split=split, schema=tfsynth.Schema(folder)
    ),
    "copy": lambda folder, split: tfsynth.read(
        tfsynth.convert(folder, f"{split}.rec", split=split)
    ),
    "pickle": lambda folder, split: pickle.loads(
        pickle.dumps(tfsynth.Records(tfsynth.inspect(folder, split=split)))
    ).dataset(),
}


def flat(nest, prefix=""):
    found = {}
    for key, value in nest.items():
        found |= (
            flat(value, f"{prefix}{key}/") if isinstance(value, dict) else {prefix + key: value}
        )
    return found


@pytest.fixture(scope="module")
def expected(tfds, folder):
    return {split: by_tfds(tfds, folder, split) for split in COUNTS}


@pytest.mark.parametrize("reader", READERS)
def test_we_read_what_tfds_reads(folder, expected, reader):
    split = "train" if reader in ("read", "native", "schema") else "test"
    found, theirs = rows(READERS[reader](folder, split)), flat(expected[split])
    assert reader == "schema" or found.keys() == expected[split].keys()
    # TFDS rounds a float64 to float32 when it writes, and both sides widen it again.
    assert {name: values for name, values in flat(found).items() if values != theirs[name]} == {}


def test_types_are_those_of_tfds(tfds, folder):
    theirs = tfds.builder_from_directory(folder).as_dataset("test").element_spec
    ours = tfsynth.read(folder, split="test").element_spec
    assert {n: s.dtype for n, s in flat(ours).items()} == {
        n: s.dtype for n, s in flat(theirs).items()
    }


def test_validate_and_the_feature_spec_cover_all_splits(folder):
    files = tfsynth.validate(folder, schema=tfsynth.Schema(folder))
    assert (files.records, len(files.paths)) == (15, 4)
    files, payloads = tfsynth.inspect(folder), list(tfsynth.payloads(folder, split="test"))
    keys = tf.train.Example.FromString(payloads[0]).features.feature.keys() | {"maybe"}
    spec = files.feature_spec
    assert set(spec) == keys
    tf.io.parse_example(payloads, spec)


def test_like_needs_only_the_metadata(folder):
    os.mkdir("bare")
    shutil.copy(Path(folder, "features.json"), "bare")
    batch = next(iter(tfsynth.like("bare", size=8, batch_size=8, seq_length=6)))
    real = tfsynth.read(folder, split="test").element_spec
    assert {n: v.dtype for n, v in flat(batch).items()} == {
        n: s.dtype for n, s in flat(real).items()
    }
    assert batch.keys() == real.keys()
    assert (batch["digit"].shape, batch["photo"].shape[-1]) == ((8, 4, 5, 1), 3)
    assert set(batch["label"].numpy()) <= {0, 1, 2}
    boxes, labels = batch["objects"]["bbox"], batch["objects"]["label"]
    np.testing.assert_array_equal(boxes.row_lengths(), labels.row_lengths())
    corners = boxes.flat_values.numpy()
    assert ((corners[:, :2] >= 0) & (corners[:, :2] < corners[:, 2:]) & (corners[:, 2:] <= 1)).all()


def test_the_older_forms_of_features_json_mean_the_same(tfds, folder):
    os.mkdir("old")
    older = tfds.features.FeaturesDict(features(tfds.features)).to_json()
    Path("old/features.json").write_text(json.dumps(older))
    assert tfsynth.Schema("old") == tfsynth.Schema(folder)


def test_we_read_array_record_files_as_tfds_reads_tfrecord(tfds, expected):
    kinds = tfds.features
    folder = prepare(
        tfds, "data", features(kinds), lambda n: record(kinds, n), file_format="array_record"
    )
    assert flat(rows(tfsynth.read("data/zoo", split="test"))) == flat(expected["test"])
    assert rows(tfsynth.Records(folder, split="train[25%:]").dataset())["id"] == [
        *expected["train"]["id"][3:]
    ]
    assert tfsynth.validate(folder).records == 15


def columns(count):
    random = np.random.default_rng(count)
    numbers = random.integers(0, 100, (count, 2, 3))
    types = [name for name in TYPES if name not in TEXT]
    return {
        **{name: numbers.astype(numpy_type(name)) for name in types},
        "exact": random.random(count),
        "huge": np.full(count, 2**64 - 1, "uint64"),
        "text": [f"é{n}" for n in range(count)],
        "a/slash": [[b"\0\xff"] * (n % 3) for n in range(count)],
        "list": [np.arange(n % 3 + count) for n in range(count)],
        "longer in train": np.ones((count, count), "float32"),
        "doubles": [random.random((n % 3, 2)) for n in range(count)],
        "nested": tf.ragged.constant([[[1] * k for k in range(n % 4)] for n in range(count)]),
        "outer": {"inner": np.arange(count)},
        "image": random.integers(0, 256, (count, 4, 5, 3), "uint8"),
    }


@pytest.mark.parametrize("format", ["tfrecord", "arrayrecord"])
def test_tfds_reads_what_we_write(tfds, format):
    theirs = by_tfds if format == "tfrecord" else by_data_source
    splits = {"train": columns(7), "held-out": columns(4)}
    options = {"encoding": {"image": "png"}, "floats": "exact"}
    tfsynth.write_tfds(splits, "out", name="all_types", format=format, shards=5, **options)
    builder = tfds.builder_from_directory("out")
    assert {name: s.num_examples for name, s in builder.info.splits.items()} == {
        "train": 7,
        "held-out": 4,
    }
    assert isinstance(builder.info.features["image"], tfds.features.Image)
    for split, data in splits.items():
        given = {
            name: values.to_list() if name == "nested" else [np.asarray(v).tolist() for v in values]
            for name, values in flat(data).items()
        }
        given["text"] = [text.encode() for text in given["text"]]
        assert flat(theirs(tfds, "out", split)) == given
        assert flat(rows(tfsynth.read("out", split=split))) == given


def test_a_source_has_class_labels_and_is_supervised(tfds):
    source = tfsynth.Gaussian(4, 3, size=10)
    tfsynth.write_tfds(
        {"train": source},
        "data/my_data/1.0.0",
        name="my_data",
        names=("v", "label"),
        manifest=False,
    )
    dataset, info = tfds.load(
        "my_data",
        split="train[2:]",
        data_dir="data",
        download=False,
        as_supervised=True,
        with_info=True,
    )
    assert info.features["label"].num_classes == 3
    assert rows(dataset.batch(8)) == tuple(part.tolist() for part in source.records(2, 10))


def test_a_mock_of_encoded_images_is_decoded_by_tfds(tfds):
    schema = {"image": {"type": "bytes", "image": "jpeg", "image_shape": [[8, 9], 6, 3]}}
    tfsynth.write_tfds({"train": tfsynth.FromSchema(schema, size=2)}, "out", name="mock")
    (spec,) = tfds.builder_from_directory("out").as_dataset("train").element_spec.values()
    assert spec == tf.TensorSpec([None, 6, 3], tf.uint8)
    assert len(by_tfds(tfds, "out", "train")["image"][0]) in (8, 9)


def test_a_tables_classes_keep_their_names(tfds):
    table = pd.DataFrame({"size": [1.0, 2.0, 3.0], "kind": ["owl", "cat", "owl"]})
    tfsynth.write_tfds({"train": tfsynth.Sample(table, label="kind", size=4)}, "out", name="pets")
    assert tfds.builder_from_directory("out").info.features["y"].names == ["cat", "owl"]


def drawn_field(random, depths):
    """A function from a count to a column and its plain values, and the field's encoding."""
    kind = random.choice(["tensor", "ragged", "nested", "nullable", "text", "image"])
    type = numpy_type(random.choice([name for name in TYPES if name not in TEXT]))
    sizes = random.integers(1, 4, random.integers(3)).tolist()

    def numbers(*shape, type=type):
        return random.integers(0, 200, shape).astype(type)

    def listed(rows):
        return rows, [row.tolist() for row in rows]

    def nullable(count):
        values = pa.array(numbers(count, type=arrow_type), mask=np.arange(count) % 2 == 0)
        return values, [[] if each is None else [each] for each in values.to_pylist()]

    def nested(count):
        rows = [[numbers(n).tolist() for n in range(row % 3)] for row in range(count)]
        return tf.ragged.constant(rows, tf.as_dtype(type), ragged_rank=2), rows

    def text(count):
        words = [
            [None, "", "é", "a b"][n] for n in [0, *random.integers(sizes != [], 4, count - 1)]
        ]
        return words, [[] if word is None else [word.encode()] for word in words]

    def image(count):
        sides = [(2 + n % 2 * varies, 3) for n in range(count)]
        pixels = [numbers(*each, *channels, type=depth) for each in sides]
        return pixels, [np.atleast_3d(each).tolist() for each in pixels]

    def ragged(count):
        return listed([numbers(*sizes[:axis], n % 3, *sizes[axis:]) for n in range(count)])

    arrow_type = random.choice(["bool", "int8", "int64", "uint64", "float32", "float64"])
    depth, varies = random.choice(depths), random.integers(2)
    channels, axis = [(), (1,), (2,), (3,), (4,)][random.integers(5)], random.integers(3)
    makers = {"ragged": ragged, "nested": nested, "nullable": nullable, "text": text}
    if kind == "image":
        return image, "png"
    encoding = "raw" if kind != "text" and random.random() < 0.3 else None
    return makers.get(kind, lambda count: listed(numbers(count, *sizes))), encoding


def by_data_source(tfds, folder, split):
    def plain(value):
        return list(map(plain, value)) if isinstance(value, list) else np.asarray(value).tolist()

    source = tfds.builder_from_directory(folder).as_data_source(split)
    records = [flat(source[n]) for n in range(len(source))]
    return {name: [plain(each[name]) for each in records] for name in records[0]}


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.parametrize("format", ["tfrecord", "arrayrecord"])
def test_tfds_reads_whatever_we_accept_with_equal_values(tfds, format, seed):
    theirs = by_tfds if format == "tfrecord" else by_data_source
    depths = ["uint8", "uint16" if format == "tfrecord" else "uint8"]  # which would need OpenCV
    make, encoding = drawn_field(np.random.default_rng(seed), depths)
    made = {"train": make(5), "test": make(3)}
    splits = {
        split: pa.table({"v": column}) if isinstance(column, pa.Array) else {"v": column}
        for split, (column, _) in made.items()
    }
    try:
        tfsynth.write_tfds(
            splits, "out", name="drawn", format=format, encoding=encoding, floats="exact"
        )
    except ValueError as refusal:
        assert re.match("Field 'v' (varies in several axes|has two channels)", str(refusal))
        assert not os.path.exists("out")
        return
    for split, (_, values) in made.items():
        assert theirs(tfds, "out", split)["v"] == values
        assert rows(tfsynth.read("out", split=split))["v"] == values


SLICES = [
    *("train[:80%]", "train[80%:]", "train[12.5%:37.5%]", "train[-30%:]", "train[3:9]"),
    *("train[:-2]", "train[:1shard]", "train[1shard]", "train[-1shard:]", "train+train"),
    *("test + train[:2]", "train[:5]+train[2:7]", "all"),
]


@pytest.mark.parametrize("split", SLICES)
def test_a_slice_has_the_records_that_tfds_gives(tfds, folder, split):
    builder = tfds.builder_from_directory(folder)
    config = tfds.ReadConfig(interleave_cycle_length=1)
    only_ids = tfds.decode.PartialDecoding({"id"})
    dataset = builder.as_dataset(split, read_config=config, decoders=only_ids)
    theirs, schema = [int(each["id"]) for each in dataset], {"id": "int64"}
    assert rows(tfsynth.read(folder, split=split, schema=schema))["id"] == theirs
    assert rows(tfsynth.Records(folder, split=split, schema=schema).dataset())["id"] == theirs
    assert len(list(tfsynth.payloads(folder, split=split))) == len(theirs)
