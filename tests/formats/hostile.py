"""Feeds any bytes to the readers. ``python -m tests.formats.hostile`` fuzzes them with atheris."""

import contextlib
import os
import re
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np


def seeds():
    """Small files of every format and payload, without manifests."""
    import tfsynth

    pair = np.arange(6, dtype="float32").reshape(3, 2), np.array([0, 300, -1])
    mixed = {"r": [[1], [], [70000, 2]], "s": ["a", "", "bc"], "f": pair[0], "n": pair[1]}
    writes = [
        (mixed, name, {}) for name in ("a.tfrecord", "a.tfrecord.gz", "a.rec", "a.mindrecord")
    ]
    writes += [(pair, f"{kind}.rec", {"payload": kind}) for kind in ("protobuf", "mxnet")]
    writes += [(mixed, "parts.rec", {"parts": 3})]
    with tempfile.TemporaryDirectory() as folder:
        for data, name, options in writes:
            tfsynth.write(data, os.path.join(folder, name), manifest=False, **options)
        return [Path(folder, name).read_bytes() for _, name, _ in writes]


def read_somehow(data, path):
    """Anything but an error that explains itself is a bug."""
    from tfsynth import CorruptRecordError
    from tfsynth.files.reader.file_reader import FileReader

    Path(path).write_bytes(data)
    for on_error in ("raise", "skip"):
        with contextlib.suppress(CorruptRecordError), warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            try:
                list(FileReader([path], "sagemaker", on_error).surveyed(whole=True).blocks())
            except ValueError as error:
                if not re.search(
                    "decompress it first|not a record file|Pass a schema|1 GiB", str(error)
                ):
                    raise


if __name__ == "__main__":
    import atheris

    with atheris.instrument_imports(include=["tfsynth"]):
        import tfsynth.files.reader.reader
        import tfsynth.files.writer.sinks  # noqa: F401
    with tempfile.TemporaryDirectory() as corpus, tempfile.NamedTemporaryFile() as file:
        for number, seed in enumerate(seeds()):
            # Long runs of zeros, which pad MindRecord's pages, would use up the mutations.
            Path(corpus, str(number)).write_bytes(seed.replace(bytes(512), b"<zeros>"))
        atheris.Setup(
            [*sys.argv, corpus],
            lambda data: read_somehow(data.replace(b"<zeros>", bytes(512)), file.name),
        )
        atheris.Fuzz()
