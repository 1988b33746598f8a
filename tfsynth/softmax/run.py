"""Consecutive records that a solver can read many times, in bounded memory."""

import dataclasses
import pickle
import tempfile
from collections import Counter
from collections.abc import Iterator
from typing import IO

import numpy as np

from tfsynth.softmax.records import Chunk

MEMORY_VALUES = 4_000_000  # A run with more numbers goes to a temporary file,
RUN_VALUES = 2**28  # and it ends at this many, which take 1 GiB.


class Run:
    """The next chunks of a stream, with statistics of their features.

    The chunks hold ``x - shift``, which is near zero, so float32 sums of them stay accurate.
    """

    def __init__(self, first: Chunk, rest: Iterator[Chunk]) -> None:
        self.shift = first.x.mean(axis=0, dtype=float).astype(np.float32)
        self.records, self.weight = 0, 0.0
        self.class_counts: Counter[int] = Counter()
        self._held: list[Chunk] = []
        self._file: IO[bytes] | None = None
        self._stored = values = 0
        sums = np.zeros((2, len(self.shift)))
        chunk: Chunk | None = first
        while chunk is not None and values < RUN_VALUES:
            x = np.subtract(chunk.x, self.shift, out=chunk.x).astype(float)
            sums += np.ones(len(x)) @ x, np.einsum("ij,ij->j", x, x)
            self.records += len(chunk)
            self.weight += chunk.weights.sum()
            self.class_counts.update(chunk.labels.tolist())
            values += chunk.x.size + chunk.y.size + 2 * len(chunk)
            self._held.append(chunk)
            if values > MEMORY_VALUES:
                self._store()
            chunk = next(rest, None)
        self.next_chunk = chunk
        # float64 is slower, but lets a small table reach its exact optimum.
        self._held = [dataclasses.replace(held, x=held.x.astype(float)) for held in self._held]
        shifted_mean, mean_square = sums / self.records
        self.mean = self.shift + shifted_mean
        self.variance = np.maximum(mean_square - shifted_mean**2, 0)

    def __iter__(self) -> Iterator[Chunk]:
        yield from self._held
        if self._file:
            self._file.seek(0)
            for _ in range(self._stored):
                yield pickle.load(self._file)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _store(self) -> None:
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            while self._held:
                pickle.dump(self._held.pop(0), self._file, protocol=5)
                self._stored += 1
            self._file.flush()
        except OSError as error:
            raise OSError(
                error.errno,
                f"{error.strerror}. train_softmax keeps up to 1 GiB of records in "
                f"{tempfile.gettempdir()}; set TMPDIR to a folder with more room.",
            ) from error


def runs(chunks: Iterator[Chunk]) -> Iterator[Run]:
    """Cut a stream into runs. Each is closed when the next is asked for."""
    first = next(chunks, None)
    while first is not None:
        run = Run(first, chunks)
        try:
            yield run
        finally:
            run.close()
        first = run.next_chunk
