"""Stand-ins for the script that writes RecordIO files for SageMaker's TensorFlow tests."""

import io
import secrets
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import tensorflow as tf

import tfsynth
from tfsynth import arguments, storage
from tfsynth.adapters.blocks import IndexedBlocks, block_records
from tfsynth.columns.block import Block, Column
from tfsynth.files.filenames import Target
from tfsynth.formats import recordio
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

    Args:
        filename: The file to write. An existing one is replaced.
        num_records: The number of records.
        dimension: The length of a vector.
        classes: The number of labels. Each has its own mean.
        data_feature_name: The name of the feature that holds the vector.
        multipart: Write each record as three parts.
        seed: Makes the samples repeatable. With None each call draws new ones.

    Example:
        >>> build_record_file("train.rec", num_records=4, dimension=8)
        >>> tfsynth.inspect("train.rec").records
        4
    """
    count = arguments.integer(0, num_records=num_records)
    blocks = _gaussians(count, dimension, classes, data_feature_name, "cycle", seed)
    parts = _PARTS if multipart else 1
    tfsynth.write_recordio(blocks, filename, parts=parts, overwrite=True, manifest=False)


def build_single_record_file(
    filename: Any,
    dimension: int,
    classes: int = 2,
    data_feature_name: str = "data",
    *,
    seed: int | None = None,
) -> None:
    """Write one Example as ``build_record_file`` does, of a random class and without framing.

    Args:
        filename: The file to write. An existing one is replaced.
        dimension: The length of a vector.
        classes: The number of labels. Each has its own mean.
        data_feature_name: The name of the feature that holds the vector.
        seed: Makes the samples repeatable. With None each call draws new ones.

    Example:
        >>> build_single_record_file("request.pb", dimension=8)
    """
    blocks = _gaussians(1, dimension, classes, data_feature_name, "random", seed)
    storage.save(filename, _one_payload(blocks))
    storage.remove(Target.of(storage.as_text(filename)).manifest_path)  # of a set that was here


def validate_record_file(filename: Any, dimension: int, data_feature_name: str = "data") -> None:
    """Check that every record of a RecordIO file has a label and a vector of float64 bytes.

    Args:
        filename: The file to check.
        dimension: The length that each vector must have.
        data_feature_name: The name of the feature that holds the vector.

    Raises:
        CorruptRecordError: A record is damaged, or holds something else.

    Example:
        >>> build_record_file("train.rec", num_records=4, dimension=8)
        >>> validate_record_file("train.rec", dimension=8)
    """
    vector = {"type": "float64", "shape": [arguments.positive(dimension=dimension)]}
    schema = {_LABELS: {"type": "int64"}, _checked(data_feature_name): vector}
    tfsynth.validate(filename, schema=schema, dialect="sagemaker")


def write_recordio(f: BinaryIO, data: bytes, header_flag: int = 0) -> None:
    """Write one RecordIO part to an open file.

    Args:
        f: A file that is open for writing bytes.
        data: The part's bytes.
        header_flag: 0 for a whole record; 1, 2 and 3 for a first, middle and last part.

    Example:
        >>> write_recordio(io.BytesIO(), b"record")
    """
    f.write(recordio.part(bytes(data), arguments.integer(0, 7, header_flag=header_flag)))


def write_recordio_multipart(f: BinaryIO, data: bytes) -> None:
    """Write one record to an open file, as three SageMaker parts.

    Args:
        f: A file that is open for writing bytes.
        data: The record's bytes.

    Example:
        >>> write_recordio_multipart(io.BytesIO(), b"record")
    """
    f.write(recordio.in_parts(bytes(data), _PARTS))


def string_feature(value: Any) -> tf.train.Feature:
    """A feature that holds the bytes of an array.

    Args:
        value: An array of numbers.

    Returns:
        A ``tf.train.Feature`` with one string of bytes.

    Example:
        >>> string_feature(np.array([1, 2], "uint8")).bytes_list.value[0].hex()
        '0102'
    """
    return tf.train.Feature(bytes_list=tf.train.BytesList(value=[_array_bytes(value)]))


def label_feature(value: int) -> tf.train.Feature:
    """A feature that holds one integer.

    Args:
        value: The label.

    Returns:
        A ``tf.train.Feature`` with one int64.

    Example:
        >>> list(label_feature(3).int64_list.value)
        [3]
    """
    label = arguments.integer(-(2**63), 2**63 - 1, value=value)
    return tf.train.Feature(int64_list=tf.train.Int64List(value=[label]))


def write_numpy_array(
    f: BinaryIO, feature_name: str, label: int, arr: Any, multipart: bool = False
) -> None:
    """Write one Example of a label and an array's bytes to an open RecordIO file.

    Args:
        f: A file that is open for writing bytes.
        feature_name: The name of the feature that holds the array.
        label: The integer in the feature "labels".
        arr: The array.
        multipart: Write the record as three parts.

    Example:
        >>> write_numpy_array(io.BytesIO(), "data", 1, np.zeros(8))
    """
    labels = np.array([arguments.integer(-(2**63), 2**63 - 1, label=label)], np.int64)
    payload = _one_payload({_LABELS: labels, _checked(feature_name): [_array_bytes(arr)]})
    (write_recordio_multipart if multipart else write_recordio)(f, payload)


def _array_bytes(value: Any) -> bytes:
    array = np.asarray(value)
    if array.dtype.hasobject:  # its bytes would be memory addresses
        raise TypeError(f"Expected an array of numbers, got Python objects: {value!r}.")
    return array.tobytes()


def _checked(name: str) -> str:
    if name == _LABELS:
        raise ValueError(f"The data's feature cannot be named {_LABELS!r}, as the labels are.")
    return name


def _gaussians(
    count: int, dimension: int, classes: int, name: str, labels: Any, seed: int | None
) -> IndexedBlocks:
    seed = secrets.randbits(64) if seed is None else seed
    options: dict[str, Any] = {"size": max(count, 1), "batch_size": 1, "seed": seed}
    source = tfsynth.Gaussian(dimension, classes, labels=labels, dtype="float64", **options)
    fields = {
        _checked(name): StoredField("float64", (source.dimension,)),
        _LABELS: StoredField("int64"),
    }

    def fetch(start: int, stop: int) -> Block:
        return dict(zip(fields, map(Column, source.records(start, stop))))

    return IndexedBlocks(Layout.flat(fields), count, fetch, block_records(8 * source.dimension))


def _one_payload(data: Any) -> bytes:
    file = io.BytesIO()
    tfsynth.write_tfrecord(data, file, progress=False)
    file.seek(0)
    found: Iterator[bytes] = tfsynth.payloads(file)
    return next(found)
