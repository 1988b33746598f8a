"""MindRecord beside MindSpore, which runs in its own environment and times itself."""

import statistics
import tempfile
from collections.abc import Iterator

import tfsynth
from benchmarks.draining import drain
from benchmarks.harness import Row, Scratch, race
from tests.interop.peers import ask

_ROWS = 300_000
_SCHEMA = {name: {"type": "int32", "shape": [-1]} for name in ("ids", "mask", "segments")}
_MINDSPORE = f"""
import sys, time
import numpy as np
from mindspore.dataset import MindDataset
from mindspore.mindrecord import FileWriter

def write(rows, per_call):
    start, random = time.perf_counter(), np.random.default_rng(0)
    writer = FileWriter(sys.argv[1], overwrite=True)
    writer.add_schema({_SCHEMA})
    for _ in range(rows // per_call):
        block = random.integers(0, 1024, (per_call, 3, 128), "int32")
        writer.write_raw_data([dict(zip({list(_SCHEMA)}, row)) for row in block])
    writer.commit()
    return rows / (time.perf_counter() - start)

result = {{"single": write(1000, 1), "write": write(20_000, 1000)}}
dataset = MindDataset(sys.argv[1], shuffle=False, num_parallel_workers=2).batch(256)
start = time.perf_counter()
for _ in dataset.create_tuple_iterator(num_epochs=1, output_numpy=True):
    pass
result["read"] = 20_000 / (time.perf_counter() - start)
"""


def rows() -> Iterator[Row]:
    source, rounds = tfsynth.FromSchema(_SCHEMA, size=_ROWS), []
    with tempfile.TemporaryDirectory() as folder:
        out = Scratch(folder)
        dataset = tfsynth.read(tfsynth.write(source, f"{folder}/a.mindrecord"), batch_size=256)
        for _ in range(3):
            theirs = ask("mindspore", _MINDSPORE, out("peer"))
            seconds = race(
                1,
                out.tidy,
                write=lambda: tfsynth.write(source, out("b.mindrecord")),
                read=lambda: drain(dataset),
            )
            rounds.append((theirs, {work: _ROWS / each for work, each in seconds.items()}))
    theirs, ours = (
        {k: statistics.median(r[k] for r in side) for k in side[0]} for side in zip(*rounds)
    )
    work, note = "Generate and write MindRecord, 3 x int32[128]", f"{ours['write']:,.0f} rows/s"
    yield Row(
        work,
        "`FileWriter`, 1,000 rows per call",
        ours["write"] / theirs["write"],
        15,
        60,
        note=note,
    )
    yield Row(work, "`FileWriter`, one row per call", ours["write"] / theirs["single"])
    yield Row(
        "Read MindRecord",
        "`MindDataset`",
        ours["read"] / theirs["read"],
        5,
        20,
        note=f"{ours['read']:,.0f} rows/s",
    )
