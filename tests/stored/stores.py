"""The same rows in every kind of store."""

import numpy as np
import pandas as pd

import tfsynth

COUNT = 60
FRAME = pd.DataFrame({"id": np.arange(COUNT), "user": np.arange(COUNT) * 7 % 11})
FRAME["kind"] = np.select([FRAME.id % 10 == 3, FRAME.id % 4 == 0], [2, 1])


def _files():
    return tfsynth.write(FRAME, "rows.tfrecord", shards=3, overwrite=True)


def _as_records(frame):
    return {"id": frame.id, "user": frame.user}, frame.kind


def _joined(**options):
    first = tfsynth.Records(_files(), label="kind").select(slice(25))
    return tfsynth.Concat([first, tfsynth.Arrays(FRAME[25:], label="kind")], **options)


# Each gives records of the form ({"id": ..., "user": ...}, kind).
STORES = {
    "arrays": lambda **options: tfsynth.Arrays(FRAME, label="kind", **options),
    "records": lambda **options: tfsynth.Records(_files(), label="kind", **options),
    "table": lambda shuffle=False, **options: tfsynth.Sample(
        FRAME, transform=_as_records, shuffle=shuffle, **options
    ),
    "large table": lambda **options: STORES["table"](buffer=1, **options),
    "concat": _joined,
}


def ids_of(source):
    """The id of each record of the current epoch."""
    return source.records(0, source.size)[0]["id"].tolist()
