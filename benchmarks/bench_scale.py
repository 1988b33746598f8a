"""What must not grow with the data: memory, the cost of a record, and planning."""

import contextlib
import itertools
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tfsynth
from benchmarks.harness import Row, Scratch, peak_memory, race
from tests.interop.spark import running_spark

_MEMORY = {
    "writing": "tfsynth.write(tfsynth.Gaussian(784, size={size}), '{path}')",
    "reading": "tfsynth.read('{path}', batch_size=256).reduce(0, lambda n, _: n + 1)",
    "validating": "tfsynth.validate('{path}')",
    "converting": "tfsynth.convert('{path}', '{path}.copy{other}')",
}
_CONVERSIONS = {".tfrecord": ".mindrecord", ".mindrecord": ".rec", ".rec": ".tfrecord"}


class _Enough(Exception):
    pass


class _Prefix(tfsynth.Gaussian):
    """Stops a write after its first records."""

    _asked: list[tuple[float, int]]

    def records(self, start: int, stop: int) -> Any:
        self._asked.append((time.perf_counter(), start))
        if start - self._asked[0][1] >= 100_000:
            raise _Enough
        return super().records(start, stop)


def _prefix_rate(source: _Prefix, out: Scratch, shards: int, number: int) -> float:
    """Records per second, from the first that a shard asks for to the last."""
    out.tidy()
    source._asked = []
    with contextlib.suppress(_Enough):
        tfsynth.write(source, out("a.tfrecord"), shards=shards, only=[number])
    (began, first), *_, (ended, last) = source._asked
    return (last - first) / (ended - began)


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
        rates = [
            (_prefix_rate(huge, out, 10_000, 9_999), _prefix_rate(small, out, 2, 0))
            for _ in range(6)
        ]
        last, first = map(statistics.median, zip(*rates[1:]))
        work, note = "Shard 9,999 of 10^12 records", f"{last:,.0f} records/s"
        yield Row(work, "shard 0 of 10^6", last / first, goal=1, note=note)

        yield _spark_task(out)

        out.tidy()
        start = time.perf_counter()
        tfsynth.write(huge, out("a.tfrecord"), shards=10_000, only=[])
        spent = time.perf_counter() - start
        yield Row("Plan 10,000 shards", "one second", 1 / spent, 1, note=f"{spent * 1000:.0f} ms")

    yield from _memory()


def _spark_task(out: Scratch) -> Row:
    tasks = 20
    source = tfsynth.Gaussian(784, size=tasks)
    with tempfile.TemporaryDirectory() as folder, running_spark(Path(folder)) as session:
        seconds = race(
            3,
            out.tidy,
            ours=lambda: tfsynth.write(source, out("a.tfrecord"), shards=tasks, spark=session),
            idle=lambda: (
                session.range(tasks, numPartitions=tasks)
                .mapInArrow(lambda batches: batches, "id long")
                .collect()
            ),
        )
    return Row(
        "A Spark task that writes one record",
        "a task that does nothing",
        seconds["idle"] / seconds["ours"],
        note=f"{seconds['ours'] / (tasks / 2):.2f} s on each of two executors",
    )


def _memory() -> Iterator[Row]:
    peaks: dict[str, dict[str, list[int]]] = {work: {} for work in _MEMORY}
    for (suffix, other), size in itertools.product(_CONVERSIONS.items(), (60_000, 600_000)):
        with tempfile.TemporaryDirectory() as folder:
            for work, code in _MEMORY.items():
                filled = code.format(size=size, path=f"{folder}/a{suffix}", other=other)
                peak = peak_memory(f"import tfsynth\n{filled}")
                peaks[work].setdefault(suffix, []).append(peak)
    for work, found in peaks.items():
        yield Row(
            f"Peak memory {work} 600,000 records, in the worst format",
            "60,000",
            max(many / few for few, many in found.values()),
            target=1.15,
            goal=1,
            at_most=True,
            note=", ".join(f"`{suffix}` {big / 1e6:.0f} MB" for suffix, (_, big) in found.items()),
        )
