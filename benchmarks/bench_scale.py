"""What must not grow with the data: memory, the cost of a record, and planning."""

import contextlib
import pickle
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import tfsynth
from benchmarks.harness import Row, Scratch, peak_memory, race

_MEMORY = {
    "writing": "tfsynth.write(tfsynth.Gaussian(784, size={size}), '{path}')",
    "reading": "tfsynth.read('{path}', batch_size=256).reduce(0, lambda n, _: n + 1)",
    "validating": "tfsynth.validate('{path}')",
    "converting": "tfsynth.convert('{path}', '{path}.mindrecord')",
}


class _Enough(Exception):
    pass


class _Prefix(tfsynth.Gaussian):
    """Stops a write after its first records."""

    left = 0

    def records(self, start: int, stop: int) -> Any:
        if self.left <= 0:
            raise _Enough
        self.left -= stop - start
        return super().records(start, stop)


def _prefix(source: _Prefix, path: str, shards: int, number: int) -> None:
    source.left = 100_000
    with contextlib.suppress(_Enough):
        tfsynth.write(source, path, shards=shards, only=[number])


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        out = Scratch(folder)
        source = tfsynth.Gaussian(784, size=24_000)

        def gzip(workers: int) -> None:
            tfsynth.write(source, out("a.tfrecord.gz"), shards=4, workers=workers)

        seconds = race(3, out.tidy, one=lambda: gzip(1), two=lambda: gzip(2))
        yield Row(
            "Write gzip shards, `workers=2`", "one worker", seconds["one"] / seconds["two"], 1.6, 2
        )

        huge, small = _Prefix(784, size=10**12), _Prefix(784, size=10**6)
        seconds = race(
            3,
            out.tidy,
            last=lambda: _prefix(huge, out("a.tfrecord"), 10_000, 9_999),
            first=lambda: _prefix(small, out("a.tfrecord"), 2, 0),
        )
        work, note = (
            "Shard 9,999 of 10^12 records",
            f"{100_000 / seconds['last']:,.0f} records/s, planning included",
        )
        yield Row(work, "shard 0 of 10^6", seconds["first"] / seconds["last"], goal=1, note=note)

        recipe, warm = pickle.dumps(tfsynth.Gaussian(784, size=1)), tfsynth.Gaussian(784, size=1)
        seconds = race(
            3,
            out.tidy,
            task=lambda: tfsynth.write(pickle.loads(recipe), out("a.tfrecord")),
            warm=lambda: tfsynth.write(warm, out("a.tfrecord")),
        )
        work, note = (
            "A task's fixed cost: unpickle, compile, one record",
            f"{seconds['task']:.2f} s",
        )
        yield Row(work, "a compiled source", seconds["task"] / seconds["warm"], note=note)

        out.tidy()
        start = time.perf_counter()
        tfsynth.write(huge, out("a.tfrecord"), shards=10_000, only=[])
        spent = time.perf_counter() - start
        yield Row(
            "Plan 10,000 shards",
            "one second",
            spent,
            1,
            at_most=True,
            note=f"{spent * 1000:.0f} ms",
        )

        paths = {size: f"{folder}/{size}.tfrecord" for size in (60_000, 600_000)}
        for work, code in _MEMORY.items():
            few, many = (
                peak_memory("import tfsynth\n" + code.format(size=s, path=p))
                for s, p in paths.items()
            )
            note = f"{many / 1e6:.0f} MB"
            yield Row(
                f"Peak memory {work} 600,000 records",
                "60,000",
                many / few,
                1.15,
                1,
                True,
                note=note,
            )
