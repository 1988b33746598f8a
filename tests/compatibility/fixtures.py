"""Writes a release's pickles, recipes, sets, unfinished jobs and saved models.

Run ``python -m tests.compatibility.fixtures FOLDER`` with that release installed. Cases that an
earlier release's folder already holds are left out.
"""

import contextlib
import importlib
import json
import os
import pickle
import sqlite3
import sys
import tempfile
from functools import partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tfsynth
from tests.files.records import rows
from tests.sources.table import ALL_SOURCES, ARRAYS, SCHEMA, TABLE

RELEASES = Path(__file__).resolve().parent.parent / "releases"
# A pickled Sample holds its table's absolute path and time. These are the same in any folder.
HERE, MODIFIED_NS = "/proc/self/cwd", 1_700_000_000 * 10**9
OPTIONS = {"size": 12, "batch_size": 4, "seed": 3}

PADDED_SCHEMA = {
    "ids": {"type": "int32", "length_quantiles": [1, 2, -1], "pad": 1, "high": 500, "zipf": 1.1},
    "mask": {"type": "bool", "mask_of": "ids"},
    "labels": {"type": "int32", "length_of": "ids", "pad": -100, "copy_of": "ids"},
    "places": {"type": "int8", "length": [1, 4], "pad": -1, "pad_left": True, "positions": True},
    "words": {"type": "bytes", "holds": "string", "tensor_shape": [[1, 3]], "nbytes": 2},
}
SKEWED_SCHEMA = {
    "start": {"type": "float32", "quantiles": [0, 1, 2, 9, 90]},
    "end": {"type": "float32", "quantiles": [1, 2, 5, 20, 99], "at_least": "start"},
    "count": {"type": "int64", "quantiles": [0, 3, 2**40]},
    "place": {"type": "float32", "shape": [2], "mean": [-120, 35], "std": [2, 3]},
    "box": {"type": "int32", "shape": [4], "boxes": True, "high": [640, 480, 640, 480]},
    "corners": {
        "type": "int16",
        "shape": [4],
        "boxes": True,
        "quantiles": [[0, 50]] * 2 + [[9, 99]] * 2,
    },
}
# Words outside ASCII, in the encodings that release 1.1 detected.
TOWNS = "Größe;Stadt\n" + "".join(
    f"{n},5;{town}\n" for n, town in enumerate(["Köln", "Zürich", "Besançon", "Málaga"] * 4)
)
ENCODINGS = ["cp1252", "utf-16", "utf-16-le"]


def numbered_records(name, **options):
    return tfsynth.Records(f"{HERE}/table.{name}.tfrecord", **options)


def doubled(rng, x, y):
    return 2 * x, y


SOURCES = ALL_SOURCES | {
    f"sample-{encoding}": partial(tfsynth.Sample, f"{HERE}/table.{encoding}.csv")
    for encoding in ENCODINGS
}
SOURCES |= {
    "sample-csv": partial(tfsynth.Sample, f"{HERE}/table.csv"),
    "sample-csv-fetched": lambda **options: tfsynth.Sample(
        tfsynth.CSV(f"{HERE}/table.csv", delimiter=","), buffer=400, **options
    ),
    "sample-parquet": partial(tfsynth.Sample, f"{HERE}/table.parquet", one_hot=True),
    "sample-sql": lambda **options: tfsynth.Sample(
        tfsynth.SQL(f"sqlite:///{HERE}/table.db", "rows"), **options
    ),
    "sample-categorical": partial(
        tfsynth.Sample, f"{HERE}/table.csv", label="b", categorical=True, missing="mean"
    ),
    "records": partial(tfsynth.Records, f"{HERE}/table.tfrecord", shuffle=True, holdout=0.25),
    "records-holdout": partial(
        tfsynth.Records,
        [f"{HERE}/table.{name}.tfrecord" for name in ("late", "early")],
        shuffle=True,
        holdout=0.25,
    ),
    "sample-holdout": partial(tfsynth.Sample, f"{HERE}/table.part*.csv", holdout=0.25),
    "mixture-records": lambda **options: tfsynth.Mixture(
        [numbered_records("early", shuffle=True), numbered_records("late")], [2, 1], **options
    ),
    "mixture-samples": lambda **options: tfsynth.Mixture(
        [tfsynth.Sample(f"{HERE}/table.part{n}.csv") for n in (1, 2)], **options
    ),
    "mapped": lambda **options: tfsynth.Gaussian(3, **options).map(doubled),
    "like-text": partial(tfsynth.Like, f"{HERE}/table.cp1252.csv"),
    "from_schema-padded": partial(tfsynth.FromSchema, PADDED_SCHEMA, seq_length=6),
    "from_schema-skewed": partial(tfsynth.FromSchema, SKEWED_SCHEMA),
    "from_schema-bert": partial(tfsynth.FromSchema, "bert", seq_length=8),
    "from_schema-learnable": partial(
        tfsynth.FromSchema, SCHEMA, seq_length=6, label="kind", learnable=True, task_seed=1
    ),
    "like-learnable": partial(tfsynth.Like, ARRAYS, learnable=True),
}
# What release 2.0 added, or gives other records for.
SOURCES |= {
    "gaussian-skip": partial(tfsynth.Gaussian, 3, epoch=2, skip=4),
    "arrays": partial(tfsynth.Arrays, {"id": [7, 8, 9], "seen": [[1, 2], [], [3]]}, shuffle=True),
    "windows": partial(tfsynth.Windows, np.arange(30), 3, gap=1, shuffle=True, holdout=0.2),
    "concat": lambda **options: tfsynth.Concat(
        [numbered_records("late"), numbered_records("early").select([5, 1, 3])], **options
    ),
    "view": lambda **options: (
        tfsynth.Sample(f"{HERE}/table.part1.csv")
        .partition({"train": 3, "test": 1}, by="id")["train"]
        .balance()
        .replace(**options)
    ),
    "records-units": SOURCES["records-holdout"],
    "mixture-turns": SOURCES["mixture-records"],
    "sample-encoding": lambda **options: tfsynth.Sample(
        tfsynth.CSV(f"{HERE}/table.cp1252.csv", encoding="cp1252"), shuffle=False, **options
    ),
    "like-dependent": partial(
        tfsynth.Like,
        {"a": np.arange(60.0), "b": np.arange(60.0) ** 2, "kind": ["x", "y"] * 30},
        label="kind",
    ),
}
JOB_SOURCES = {
    "mixture-turns": SOURCES["mixture-turns"],
    "gaussian": SOURCES["gaussian"],
    "from_schema": partial(
        tfsynth.FromSchema, {"ids": {"type": "int32", "shape": [5]}, "x": {"type": "float32"}}
    ),
    "like": SOURCES["like"],
    "sample": SOURCES["sample"],
    "sample-csv": SOURCES["sample-csv"],
    "records": SOURCES["records"],
    "records-holdout": SOURCES["records-holdout"],
    "mixture-records": SOURCES["mixture-records"],
}
SUFFIXES = [".tfrecord", ".tfrecord.gz", ".rec", ".mindrecord"]


def channel_model():
    return keras.Sequential(
        [keras.Input([3]), keras.layers.Dense(2), tfsynth.AWGN(7.0, 0.5, seed=1)]
    )


def fading_model():
    channels = tfsynth.channels
    return keras.Sequential(
        [
            keras.Input([3]),
            keras.layers.Dense(4),
            channels.PowerNormalization(axis=-1),
            channels.ISI([0.8, 0.6]),
            channels.RayleighFading(block_fading=True, seed=2),
            channels.AWGN((2.0, 9.0), 0.5, seed=1),
        ]
    )


MODELS = {"awgn": channel_model, "fading": fading_model}


def write_table(folder):
    import pandas as pd

    days = pd.to_datetime(["2020-01-02", "2021-03-04"]).as_unit("s")
    frame = pd.DataFrame({"id": pd.array([2**60 + 1, None]), "day": days, "note": ["a", None]})
    return tfsynth.write(frame, f"{folder}/a.mindrecord")


def write_sparse(folder):
    rows = tf.sparse.from_dense([[0.0, 2.0, 0.0], [1.0, 0.0, 3.0]])
    return tfsynth.write({"x": rows}, f"{folder}/a.tfrecord.gz")


def write_named_shards(folder):
    name = "{stem}{suffix}-{index:05d}-of-{count:05d}"
    data = tfsynth.Bits(size=4)
    return tfsynth.write(data, f"{folder}/a.tfrecord", shards=2, shard_name=name)


def write_images(folder):
    with tempfile.TemporaryDirectory() as photos:
        for name in ("cat", "dog"):
            image = tf.io.encode_png(tf.zeros([2, len(name), 3], tf.uint8))
            tf.io.write_file(f"{photos}/{name}/1.png", image)
        return tfsynth.convert(photos, f"{folder}/a.tfrecord")


def write_converted(folder):
    data = np.float32([[1, 2], [3, 4]]), np.float32([0, 1])
    original = tfsynth.write(data, "memory://a.rec", payload="mxnet", overwrite=True)
    return tfsynth.convert(original, f"{folder}/a.tfrecord")


def write_tfds(folder):
    return tfsynth.write_tfds({"train": tfsynth.Bits(size=4)}, folder, name="bits")


def write_tfds_splits(folder):
    splits = {"train": {"id": np.arange(5)}, "test": {"id": np.arange(5, 8)}}
    return tfsynth.write_tfds(splits, folder, name="ids", shards=2)


def write_lists(folder):
    import pyarrow as pa

    times = pa.array([1, None], pa.timestamp("ms", "Europe/Paris"))
    table = pa.table({"at": times, "tags": [[3], None], "user": [{"id": 1}, {"id": 2}]})
    return tfsynth.write(table, f"{folder}/a.tfrecord")


def write_arrayrecord(folder):
    return tfsynth.write(tfsynth.Bits(size=4), f"{folder}/a.array_record", shards=2)


# Sets that use what release 1.0 could not store.
SETS = {
    "table": write_table,
    "sparse": write_sparse,
    "named-shards": write_named_shards,
    "images": write_images,
    "converted": write_converted,
    "lists": write_lists,
    "arrayrecord": write_arrayrecord,
    "upright-images": write_images,
    "tfds": write_tfds,
    "tfds-splits": write_tfds_splits,
}


def stored(pattern):
    """The fixtures of all releases that match a pattern."""
    return sorted(RELEASES.glob(f"*/{pattern}"))


def plain_records(dataset):
    """The records as JSON holds them: dense, and with bytes as hexadecimal text."""

    def dense(part):
        return tf.sparse.to_dense(part) if isinstance(part, tf.SparseTensor) else part

    batches = (tf.nest.map_structure(dense, batch) for batch in dataset)
    return json.loads(json.dumps(rows(batches), default=bytes.hex))


def records_of_set(folder):
    split = "test" if str(folder).endswith("-splits") else None
    return plain_records(tfsynth.read(folder, split=split))


def set_table_times():
    for path in Path().glob("table.*"):
        os.utime(path, ns=(MODIFIED_NS, MODIFIED_NS))


def write_tables():
    import pandas as pd

    for encoding in ENCODINGS:
        Path(f"table.{encoding}.csv").write_bytes(TOWNS.encode(encoding))
    for part, (name, ids) in enumerate({"early": range(20), "late": range(20, 36)}.items(), 1):
        tfsynth.write({"id": np.array(ids)}, f"table.{name}.tfrecord", manifest=False)
        numbers = pd.DataFrame({"id": ids, "odd": np.array(ids) % 2})
        numbers.to_csv(f"table.part{part}.csv", index=False)
    frame = pd.DataFrame(TABLE)
    frame.to_csv("table.csv", index=False)
    frame.to_parquet("table.parquet", index=False)
    with contextlib.closing(sqlite3.connect("table.db")) as database:
        frame.to_sql("rows", database, index=False)
    tfsynth.write(tfsynth.Gaussian(3, size=20), "table.tfrecord", manifest=False)
    set_table_times()


def write_source(name):
    source = SOURCES[name](**OPTIONS)
    Path(f"sources/{name}.pickle").write_bytes(pickle.dumps(source))
    described = {"records": plain_records(source.dataset())}
    with contextlib.suppress(TypeError):  # A table in memory has no recipe.
        described["recipe"] = source.get_config()
    Path(f"sources/{name}.json").write_text(json.dumps(described))


def write_set(name):
    SETS[name](f"sets/{name}")
    Path(f"sets/{name}.json").write_text(json.dumps(records_of_set(f"sets/{name}")))


def write_encoder(name):
    SOURCES[name](**OPTIONS).encoder.save(f"encoders/{name}.json")


def write_job(name):
    for suffix in SUFFIXES:
        source = JOB_SOURCES[name](**OPTIONS)
        tfsynth.write(source, f"jobs/{name}/a{suffix}", shards=2, only=[0])


def write_model(name):
    model = MODELS[name]()
    model.save(f"models/{name}.keras")
    np.save(f"models/{name}.npy", model(np.ones([4, 3], "float32"), training=True))


def write_fixtures(folder):
    for part in ("sources", "sets", "encoders", "jobs", "models"):
        Path(folder, part).mkdir(parents=True)
    os.chdir(folder)
    write_tables()
    for names, pattern, write in [
        (SOURCES, "sources/{}.pickle", write_source),
        (SETS, "sets/{}", write_set),
        (["sample-categorical"], "encoders/{}.json", write_encoder),
        (JOB_SOURCES, "jobs/{}", write_job),
        (MODELS, "models/{}.keras", write_model),
    ]:
        for name in names:
            if not stored(pattern.format(name)):
                write(name)


if __name__ == "__main__":
    # Imported by its name, so that a pickle finds the functions of this module again.
    importlib.import_module("tests.compatibility.fixtures").write_fixtures(sys.argv[1])
