"""The memory that one large record takes to write, read and validate (Linux)."""

import ctypes
import gc
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tfsynth
from benchmarks.harness import Row
from tfsynth.schema.types import TEXT, TYPES, numpy_type

# With the options of the sink, and the types that it takes if not all.
_FILES: dict[str, tuple[dict[str, Any], tuple[str, ...]]] = {
    "a.tfrecord": ({}, TYPES),
    "a.tfrecord.gz": ({}, ("uint8", "float32", "bytes")),
    "a.rec": ({}, ("uint8", "float32", "bytes")),
    "parts.rec": ({"parts": 3}, ("bool", "bytes")),
    "sagemaker.rec": ({"payload": "protobuf"}, ("uint8", "int16", "float16", "float64", "bytes")),
    "a.mindrecord": ({}, TYPES),
}
_MINDRECORD_PAGE = 256 << 20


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


@tf.function(autograph=False)
def _call_python() -> Any:
    """TensorFlow frees the arrays of an earlier read only when it next calls Python."""
    return tf.numpy_function(np.int64, [], tf.int64)


def growth(work: Callable[[], object]) -> int:
    """How far the resident memory of this process rises during the work."""
    for _ in range(2):
        gc.collect()
        time.sleep(0.02)
        _call_python()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _resident("VmRSS")
    work()
    return _resident("VmHWM") - before


def multiples(values: Any, size: int, path: str, **options: Any) -> dict[str, float]:
    """Each step's memory over the record's size, decoded or encoded, whichever is greater."""
    used = {
        "write": growth(
            partial(tfsynth.write, {"x": values}, path, overwrite=True, floats="exact", **options)
        ),
        "read": growth(lambda: list(tfsynth.read(path))),
        "validate": growth(partial(tfsynth.validate, path)),
    }
    if not path.endswith(".gz"):
        size = max(size, os.stat(path).st_blocks * 512)
    return {step: memory / size for step, memory in used.items()}


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        multiples(record("uint8", 1000), 1000, os.path.join(folder, "warm.tfrecord"))
        for size in (30_000_000, 300_000_000):
            found = {}
            for name, (options, types) in _FILES.items():
                if size > _MINDRECORD_PAGE:  # Only what shrinks fits a page, and time is short.
                    types = {"a.tfrecord": ("uint8", "float32"), "a.mindrecord": ("int64",)}.get(
                        name, ()
                    )
                for type in types:
                    path = os.path.join(folder, name)
                    found[f"{type} in {name}"] = multiples(
                        record(type, size), size, path, **options
                    )
            for step in ("write", "read", "validate"):
                ratio, case = max((each[step], case) for case, each in found.items())
                work = f"Memory to {step} one record of {size // 10**6} MB"
                note = f"the worst of {len(found)} types and formats: {case}"
                yield Row(work, "the record's size", ratio, 6, at_most=True, note=note)
