"""A sample of record files."""

import dataclasses
from typing import Any

from tfsynth import storage
from tfsynth.files.reader.file_reader import FileReader
from tfsynth.files.reader.spread import Spread
from tfsynth.files.tfds.folder import ALL
from tfsynth.mock.sample import Sample, after_a_glance, of_block, retyped


def files_sample(path: Any, records: int, dialect: str | None) -> Sample:
    """Records from all over the files."""
    spread = Spread(FileReader(path, dialect, default_split=ALL))

    def take(count: int) -> Sample:
        files, block = spread.block(count)
        sample = of_block(files.layout, block)
        sample = dataclasses.replace(sample, payload=files.payload, total=files.records)
        # An Example does not tell text from bytes, but the readers of MindRecord do.
        return retyped(sample) if files.payload else sample

    sample = after_a_glance(take, records)
    if not len(sample):
        raise ValueError(
            f"{storage.redacted(str(path))} holds no records, or none with a field, to imitate."
        )
    return sample
