"""MindRecord beside MindSpore, which runs in its own environment and times itself.

Both sides write and read the same rows, and take the median of three rounds after an untimed one.
"""

import tempfile
from collections.abc import Iterator

import numpy as np

import tfsynth
from benchmarks.draining import drain
from benchmarks.harness import Row, Scratch, race
from tests.interop.peers import ask

_ROWS, _FEW_ROWS, _ROUNDS = 30_000, 1_000, 3
_NAMES = ("ids", "mask", "segments")
_MINDSPORE = f"""
import statistics, sys, time
import numpy as np
from mindspore.dataset import MindDataset
from mindspore.mindrecord import FileWriter

path, arrays = sys.argv[1], dict(np.load(sys.argv[2]))
rows = [dict(zip(arrays, row)) for row in zip(*arrays.values())]

def write(count, per_call):
    writer = FileWriter(path, overwrite=True)
    writer.add_schema({{name: {{"type": "int32", "shape": [128]}} for name in arrays}})
    for start in range(0, count, per_call):
        writer.write_raw_data(rows[start : start + per_call])
    writer.commit()

def read():
    for _ in batches:
        pass

def seconds(work, *arguments):
    times = []
    for _ in range({_ROUNDS + 1}):
        start = time.perf_counter()
        work(*arguments)
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])

result = {{"few": seconds(write, {_FEW_ROWS}, 1), "write": seconds(write, {_ROWS}, 1000)}}
dataset = MindDataset(path, shuffle=False, num_parallel_workers=2).batch(256)
batches = dataset.create_tuple_iterator(num_epochs={_ROUNDS + 1}, output_numpy=True)
result["read"] = seconds(read)
"""


def rows() -> Iterator[Row]:
    random = np.random.default_rng(0)
    arrays = {name: random.integers(0, 1024, (_ROWS, 128), "int32") for name in _NAMES}
    few = {name: array[:_FEW_ROWS] for name, array in arrays.items()}
    with tempfile.TemporaryDirectory() as folder:
        out = Scratch(folder)
        np.savez(f"{folder}/rows.npz", **arrays)
        theirs = ask("mindspore", _MINDSPORE, out("peer"), f"{folder}/rows.npz")
        dataset = tfsynth.read(tfsynth.write(arrays, f"{folder}/a.mindrecord"), batch_size=256)
        ours = race(
            _ROUNDS,
            out.tidy,
            few=lambda: tfsynth.write(few, out("b.mindrecord")),
            write=lambda: tfsynth.write(arrays, out("b.mindrecord")),
            read=lambda: drain(dataset),
        )
    ratios = {work: theirs[work] / ours[work] for work in ours}
    notes = {work: f"{_ROWS / ours[work]:,.0f} rows/s" for work in ("write", "read")}
    work = "Write {:,} rows of 3 x int32[128] as MindRecord"
    yield Row(
        work.format(_ROWS),
        "`FileWriter`, 1,000 rows per call",
        ratios["write"],
        15,
        60,
        note=notes["write"],
    )
    yield Row(work.format(_FEW_ROWS), "`FileWriter`, one row per call", ratios["few"])
    yield Row("Read MindRecord", "`MindDataset`", ratios["read"], 5, 20, note=notes["read"])
