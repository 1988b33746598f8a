"""The MindRecord stand-in beside the script's draws and MindSpore's writer, fed in batches."""

import tempfile
from collections.abc import Iterator

from benchmarks.harness import Row, Scratch, race
from tests.interop.peers import ask
from tfsynth.compat import generate_mindrecord_file

_ROWS, _LENGTH, _ROUNDS = 20_000, 128, 3
_SCHEMA = {name: {"type": "int32", "shape": [-1]} for name in ("ids", "labels", "mask")}
_MINDSPORE = f"""
import statistics, sys, time
import numpy as np
from mindspore.mindrecord import FileWriter

def seconds():
    start, random = time.perf_counter(), np.random.RandomState(0)
    writer = FileWriter(sys.argv[1], overwrite=True)
    writer.add_schema({_SCHEMA})
    for _ in range({_ROWS} // 1000):
        block = random.randint(0, 1024, (1000, 3, {_LENGTH})).astype("int32")
        writer.write_raw_data([dict(zip({list(_SCHEMA)}, row)) for row in block])
    writer.commit()
    return time.perf_counter() - start

result = statistics.median([seconds() for _ in range({_ROUNDS + 1})][1:])
"""


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        out = Scratch(folder)
        theirs = ask("mindspore", _MINDSPORE, out("peer"))
        ours = race(
            _ROUNDS,
            out.tidy,
            ours=lambda: generate_mindrecord_file(_LENGTH, 1, _ROWS, out("a.mindrecord"), _SCHEMA),
        )["ours"]
    yield Row(
        f"`generate_mindrecord_file`, {_ROWS:,} rows of 3 x int32[{_LENGTH}]",
        "the same values through `FileWriter`, 1,000 rows per call",
        theirs / ours,
        10,
        note=f"{_ROWS / ours:,.0f} rows/s",
    )
