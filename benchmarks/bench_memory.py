"""The memory that one large record takes to write, read and validate (Linux)."""

import ctypes
import gc
import multiprocessing
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import tfsynth
import tfsynth.files.reader.records  # with TensorFlow, once and not in each process
from benchmarks.harness import Row
from tfsynth.schema.types import TEXT, numpy_type

_OPTIONS: dict[str, dict[str, Any]] = {
    "parts.rec": {"parts": 3},
    "sagemaker.rec": {"payload": "protobuf"},
}
_KINDS = ("bool", "int8", "uint8", "int64", "float16", "float32", "float64", "string")
# By size, the types for each file. Of 300 MB, only what shrinks fits a page of MindRecord.
_CASES: dict[int, dict[str, tuple[str, ...]]] = {
    30_000_000: {
        "a.tfrecord": _KINDS,
        "a.tfrecord.gz": ("uint8",),
        "a.rec": ("uint8", "bytes"),
        "parts.rec": ("bool",),
        "sagemaker.rec": ("uint8", "float16"),
        "a.mindrecord": _KINDS,
    },
    300_000_000: {"a.tfrecord.gz": ("uint8",), "a.rec": ("float32",), "a.mindrecord": ("int64",)},
}


def record(type: str, size: int) -> np.ndarray:
    """A batch of one record. Integers are mostly small, which makes the fewest bytes to compare."""
    if type in TEXT:
        return np.array([b"a" * size if type == "bytes" else "a" * size], object)
    dtype = numpy_type(type)
    values = np.resize((np.arange(1000) % 100).astype(dtype), size // dtype.itemsize)
    if dtype.kind in "iu":
        values[0], values[-1] = max(np.iinfo(dtype).min, -1), min(np.iinfo(dtype).max, 2**31 - 1)
    return values[None]


def _resident(key: str) -> int:
    return int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


def growth(work: Callable[[], object]) -> int:
    """How far the resident memory of this process rises during the work."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _resident("VmRSS")
    work()
    return _resident("VmHWM") - before


def multiples(make: Callable[[], Any], size: int, name: str, **options: Any) -> dict[str, float]:
    """Each step's memory over the record's size, decoded or encoded, whichever is greater."""
    with tempfile.TemporaryDirectory() as folder:
        small, path = os.path.join(folder, "small.tfrecord"), os.path.join(folder, name)
        list(tfsynth.read(tfsynth.write({"x": record("uint8", 10)}, small)))  # loads the code
        write = partial(tfsynth.write, {"x": make()}, path, floats="exact", **options)
        used = {
            "write": growth(write),
            "validate": growth(partial(tfsynth.validate, path)),
            "read": growth(lambda: list(tfsynth.read(path))),
        }
        if not name.endswith(".gz"):
            size = max(size, os.stat(path).st_blocks * 512)
    return {step: memory / size for step, memory in used.items()}


def in_a_new_process(*arguments: Any, **options: Any) -> dict[str, float]:
    """``multiples`` alone, since freeing an earlier read's memory would hide some of its own."""
    # Forking is safe, since this process has only imported TensorFlow, and has run nothing in it.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(multiples, *arguments, **options).result()


def rows() -> Iterator[Row]:
    for size, files in _CASES.items():
        found = {
            f"{type} in {name}": in_a_new_process(
                partial(record, type, size), size, name, **_OPTIONS.get(name, {})
            )
            for name, types in files.items()
            for type in types
        }
        for step in ("write", "read", "validate"):
            ratio, case = max((each[step], case) for case, each in found.items())
            work = f"Memory to {step} one record of {size // 10**6} MB"
            note = f"the worst of {len(found)} types and formats: {case}"
            yield Row(work, "the record's size", ratio, 6, at_most=True, note=note)
