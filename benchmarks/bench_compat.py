"""The stand-ins beside what their scripts do. MindSpore's writer is fed in batches."""

import itertools
import tempfile
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from benchmarks.harness import Row, Scratch, race
from tests.interop.peers import ask
from tfsynth.compat import build_record_file, generate_mindrecord_file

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
    yield from _recordio()
    yield from _mindrecord()


def _script(path: str, count: int, dimension: int) -> None:
    with open(path, "wb") as file:
        for number in range(count):
            vector = np.random.normal(number % 2 - 1, size=dimension).tobytes()
            features = {
                "labels": tf.train.Feature(int64_list=tf.train.Int64List(value=[number % 2])),
                "data": tf.train.Feature(bytes_list=tf.train.BytesList(value=[vector])),
            }
            data = tf.train.Example(
                features=tf.train.Features(feature=features)
            ).SerializeToString()
            file.write(
                b"\x0a\x23\xd7\xce" + len(data).to_bytes(4, "little") + data + bytes(-len(data) % 4)
            )


def _recordio() -> Iterator[Row]:
    against = "`np.random.normal` and an Example per record"
    with tempfile.TemporaryDirectory() as folder:
        out = Scratch(folder)
        # No dimension comes twice, and no name: replacing a file would hide all else.
        sizes, names = itertools.count(100), (out(f"{n}.rec") for n in itertools.count())
        small = race(
            100,
            ours=lambda: build_record_file(next(names), 10, next(sizes)),
            seeded=lambda: build_record_file(next(names), 10, next(sizes), seed=0),
            peer=lambda: _script(next(names), 10, next(sizes)),
        )
        large = race(
            _ROUNDS,
            out.tidy,
            ours=lambda: build_record_file(out("ours.rec"), 60_000, 784),
            peer=lambda: _script(out("peer"), 60_000, 784),
        )
    for side, suffix in (("ours", ""), ("seeded", ", with a seed")):
        note = f"{small[side] * 1e3:.2f} ms against {small['peer'] * 1e3:.2f} ms"
        work = f"Time of `build_record_file`, 10 records{suffix}"
        yield Row(work, against, small[side] / small["peer"], 3, at_most=True, note=note)
    ratio, note = large["peer"] / large["ours"], f"{large['ours']:.2f} s"
    yield Row("`build_record_file`, 60,000 x 784", against, ratio, 3, 6, note=note)


def _mindrecord() -> Iterator[Row]:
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
