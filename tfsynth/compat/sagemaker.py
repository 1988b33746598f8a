"""Stand-ins for the script that writes RecordIO files for SageMaker's TensorFlow tests."""

import io
import secrets
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

import tfsynth
from tfsynth import arguments, storage
from tfsynth.adapters.feeds import IndexedFeed, block_records
from tfsynth.files.filenames import Target
from tfsynth.formats import recordio
from tfsynth.formats.columns import Block, Column
from tfsynth.formats.fields import StoredField
from tfsynth.formats.layout import Layout

_LABELS = "labels"
_PARTS = 3


def build_record_file(
    filename: Any,
    num_records: int,
    dimension: int,
    classes: int = 2,
    data_feature_name: str = "data",
    multipart: bool = False,
    *,
    seed: int | None = None,
) -> None:
    """Write RecordIO Examples: ``labels`` that cycle, and Gaussian vectors as float64 bytes.

    With no seed, each call draws new samples.

    >>> build_record_file("train.rec", num_records=4, dimension=8)
    >>> validate_record_file("train.rec", dimension=8)
    """
    count = arguments.integer(0, num_records=num_records)
    feed = _gaussians(count, dimension, classes, data_feature_name, "cycle", seed)
    parts = _PARTS if multipart else 1
    tfsynth.write_recordio(feed, filename, parts=parts, overwrite=True, manifest=False)


def build_single_record_file(
    filename: Any,
    dimension: int,
    classes: int = 2,
    data_feature_name: str = "data",
    *,
    seed: int | None = None,
) -> None:
    """Write one such Example, of a random class, with no framing."""
    feed = _gaussians(1, dimension, classes, data_feature_name, "random", seed)
    storage.save(filename, _one_payload(feed))
    storage.remove(Target.of(storage.as_text(filename)).manifest_path)  # of a set that was here


def validate_record_file(filename: Any, dimension: int, data_feature_name: str = "data") -> None:
    """Raise ``CorruptRecordError`` unless every record has a label and a vector of this length."""
    vector = {"type": "float64", "shape": [arguments.positive(dimension=dimension)]}
    schema = {_LABELS: {"type": "int64"}, _checked(data_feature_name): vector}
    tfsynth.validate(filename, schema=schema, dialect="sagemaker")


def write_recordio(f: BinaryIO, data: bytes, header_flag: int = 0) -> None:
    """Write one RecordIO part to an open file."""
    f.write(recordio.part(bytes(data), arguments.integer(0, 7, header_flag=header_flag)))


def write_recordio_multipart(f: BinaryIO, data: bytes) -> None:
    """Write one record to an open file, as three SageMaker parts."""
    f.write(recordio.in_parts(bytes(data), _PARTS))


def write_numpy_array(
    f: BinaryIO, feature_name: str, label: int, arr: Any, multipart: bool = False
) -> None:
    """Write one Example of a label and an array's bytes to an open RecordIO file."""
    labels = np.array([arguments.integer(-(2**63), 2**63 - 1, label=label)], np.int64)
    payload = _one_payload({_LABELS: labels, _checked(feature_name): [np.asarray(arr).tobytes()]})
    (write_recordio_multipart if multipart else write_recordio)(f, payload)


def _checked(name: str) -> str:
    if name == _LABELS:
        raise ValueError(f"The data's feature cannot be named {_LABELS!r}, as the labels are.")
    return name


def _gaussians(
    count: int, dimension: int, classes: int, name: str, labels: Any, seed: int | None
) -> IndexedFeed:
    seed = secrets.randbits(64) if seed is None else seed
    options: dict[str, Any] = {"size": max(count, 1), "batch_size": 1, "seed": seed}
    source = tfsynth.Gaussian(dimension, classes, labels=labels, dtype="float64", **options)
    fields = {
        _checked(name): StoredField("float64", (source.dimension,)),
        _LABELS: StoredField("int64"),
    }

    def fetch(start: int, stop: int) -> Block:
        return dict(zip(fields, map(Column, source.records(start, stop))))

    return IndexedFeed(Layout.flat(fields), count, fetch, block_records(8 * source.dimension))


def _one_payload(data: Any) -> bytes:
    file = io.BytesIO()
    tfsynth.write_tfrecord(data, file, progress=False)
    file.seek(0)
    found: Iterator[bytes] = tfsynth.payloads(file)
    return next(found)
