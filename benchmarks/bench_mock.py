"""The cost of inferring a schema, and the speed of generating from one."""

import tempfile
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf

import tfsynth
from benchmarks.draining import stepping
from benchmarks.harness import Row, peak_memory, race

BATCH, BATCHES = 256, 200
TOKENS = {name: {"type": "int32", "shape": [128]} for name in ("ids", "mask", "segments")}
MIXED = {
    "vector": {"type": "float32", "shape": [64]},
    "label": {"type": "int64", "choices": [1, 18, 90], "weights": [7, 2, 1]},
    "ids": {"type": "int64", "length": [1, 40]},
    "title": {"type": "string", "nbytes": [10, 60]},
}
RANKS = np.arange(1, 30522 - 1000 + 1)
ZIPF_TABLE = np.repeat(RANKS + 999, np.round(len(RANKS) / RANKS).astype(int))
rng = np.random.default_rng(0)


def numpy_tokens() -> dict:
    return {name: rng.integers(1024, size=(BATCH, 128), dtype=np.int32) for name in TOKENS}


def numpy_mixed() -> dict:
    lengths = rng.integers(1, 41, BATCH)
    letters = rng.integers(97, 123, (BATCH, 60), np.uint8)
    letters *= np.arange(60) < rng.integers(10, 61, (BATCH, 1))
    return {
        "vector": rng.random((BATCH, 64), np.float32),
        "label": rng.choice([1, 18, 90], BATCH, p=[0.7, 0.2, 0.1]),
        "ids": (rng.integers(1024, size=lengths.sum()), lengths),
        "title": letters.view("S60")[:, 0].astype(object),
    }


def numpy_bert() -> dict:
    """The same distributions as the preset. A table of ranks is NumPy's fastest power law."""

    def lengths(least: int, most: int) -> np.ndarray:
        return np.minimum(rng.integers(least, 2 * most - least, (BATCH, 1)), most)

    def tokens(width: int) -> np.ndarray:
        return ZIPF_TABLE[rng.integers(len(ZIPF_TABLE), size=(BATCH, width), dtype=np.int32)]

    sizes, places = lengths(4, 128), np.arange(128)
    real, picked = places < sizes, np.arange(20) < lengths(1, 20)
    return {
        "input_ids": tokens(128) * real,
        "input_mask": real.astype(np.int64),
        "segment_ids": ((places >= rng.integers(1, sizes)) & real).astype(np.int64),
        "masked_lm_positions": rng.integers(1, sizes, (BATCH, 20)) * picked,
        "masked_lm_ids": tokens(20) * picked,
        "masked_lm_weights": picked.astype(np.float32),
        "next_sentence_labels": rng.integers(2, size=(BATCH, 1)),
    }


def behind_generator(batch: Callable[[], dict], batches: int) -> tf.data.Dataset:
    """The ragged field is assembled in the graph, which is far faster than yielding one."""

    def spec(array: np.ndarray) -> tf.TensorSpec:
        return tf.TensorSpec([None, *array.shape[1:]], array.dtype)

    def assemble(fields: dict) -> dict:
        return {
            name: tf.RaggedTensor.from_row_lengths(*field, validate=False)
            if isinstance(field, tuple)
            else field
            for name, field in fields.items()
        }

    signature = tf.nest.map_structure(spec, batch())
    made = tf.data.Dataset.from_generator(
        lambda: (batch() for _ in range(batches)), output_signature=signature
    )
    return made.map(assemble).prefetch(tf.data.AUTOTUNE)


def streaming(
    work: str,
    schema: dict | str,
    peer: Callable[[], dict],
    target: float | None = None,
    endless: bool = False,
) -> Row:
    """Short epochs, each with the start of its iterator; or the steady rate, as tasks are timed."""
    ours = tfsynth.from_schema(schema, size=None if endless else BATCHES * BATCH, batch_size=BATCH)
    theirs = behind_generator(peer, 100 * BATCHES if endless else BATCHES)
    if endless:
        seconds = race(ours=stepping(ours, BATCHES), peer=stepping(theirs, BATCHES))
    else:
        theirs = theirs.apply(tf.data.experimental.assert_cardinality(BATCHES))
        seconds = race(ours=stepping(ours), peer=stepping(theirs))
    return Row(
        f"`from_schema`, {work}, {'endless' if endless else f'epochs of {BATCHES} batches'}",
        "vectorised NumPy behind `from_generator`",
        seconds["peer"] / seconds["ours"],
        target=target,
        note=f"{BATCHES * BATCH / seconds['ours']:,.0f} records/s",
    )


def inference(source: tfsynth.Source, suffix: str, folder: str) -> Iterator[Row]:
    paths = [f"{folder}/{name}{suffix}" for name in ("small", "large")]
    for path, size in zip(paths, (10_000, 100_000)):
        tfsynth.write(source.records(0, size), path, manifest=False, progress=False)
    small, large = (lambda path=path: tfsynth.infer_schema(path) for path in paths)
    seconds = race(9, small=small, large=large)
    peaks = [peak_memory(f"import tfsynth; tfsynth.infer_schema({path!r})") for path in paths]
    for cost, ratio, note in [
        ("time", seconds["large"] / seconds["small"], f"{seconds['large'] * 1e3:.0f} ms"),
        ("memory", peaks[1] / peaks[0], f"{peaks[1] / 1e6:.0f} MB"),
    ]:
        work = f"`infer_schema`, {cost} for 100,000 records in `{suffix}`"
        yield Row(work, "10,000 records", ratio, target=1.15, at_most=True, note=note)


def correlated_table(rows: int = 100_000) -> dict[str, np.ndarray]:
    """Twenty columns of three classes: bells, long tails and counts. Each call gives new ones."""
    classes = rng.integers(3, size=rows)
    values = rng.normal(size=(rows, 19)) @ rng.normal(size=(19, 19)) / 4
    values += rng.normal(size=(3, 19))[classes] / 2
    values[:, 7:13] = np.exp(values[:, 7:13])
    columns = {f"c{n}": values[:, n].copy() for n in range(13)}
    counts = {f"c{n}": (3 * values[:, n]).astype(np.int64) for n in range(13, 19)}
    return columns | counts | {"y": classes}


def dependence() -> Iterator[Row]:
    """Every round has a new table, so our side traces and compiles each time, as a user's does."""
    from sklearn.mixture import GaussianMixture

    def renew() -> None:
        table.update(correlated_table())

    def mixture() -> object:
        values = np.stack(list(table.values()), 1)
        return GaussianMixture(10, random_state=0).fit(values).sample(len(values))

    table: dict[str, np.ndarray] = {}
    seconds = race(
        3,
        renew,
        peer=mixture,
        ours=lambda: tfsynth.Like(table, label="y", size=100_000).records(0, 100_000),
    )
    yield Row(
        "`like`: infer from 100,000 rows of 20 columns, and draw as many",
        "scikit-learn's `GaussianMixture(10)`",
        seconds["peer"] / seconds["ours"],
        target=1,
        note=f"{seconds['ours']:.2f} s",
    )
    schema = tfsynth.infer_schema(table, label="y")
    apart = {n: f.replace(given=None, cases=None, correlations=None) for n, f in schema.items()}
    sides = (tfsynth.from_schema(each, size=None, batch_size=4096) for each in (schema, apart))
    seconds = race(**{name: stepping(side, BATCHES) for name, side in zip(("ours", "peer"), sides)})
    yield Row(
        "That mock, streamed at batch 4,096",
        "its columns without dependence",
        seconds["peer"] / seconds["ours"],
        target=0.5,
        note=f"{BATCHES * 4096 / seconds['ours']:,.0f} records/s",
    )


def rows() -> Iterator[Row]:
    yield streaming("3 x int32[128]", TOKENS, numpy_tokens)
    for endless in (True, False):
        yield streaming("a vector, a label, ragged ids and text", MIXED, numpy_mixed, 1, endless)
        yield streaming("the BERT preset", "bert", numpy_bert, 2, endless)
    yield from dependence()
    source = tfsynth.FromSchema(MIXED, size=100_000)
    with tempfile.TemporaryDirectory() as folder:
        for suffix in (".tfrecord", ".rec", ".mindrecord"):
            yield from inference(source, suffix, folder)
