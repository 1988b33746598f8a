"""Stand-ins for the script that writes RecordIO files for SageMaker's TensorFlow tests."""

import functools
import secrets
from typing import Any, BinaryIO

import numpy as np
import tensorflow as tf

import tfsynth
from tfsynth import arguments, storage
from tfsynth.adapters.blocks import IndexedBlocks, block_records
from tfsynth.columns.block import Block, Column
from tfsynth.columns.field import StoredField
from tfsynth.compat.gaussians import first_label, vectors_of
from tfsynth.files.filenames import Target
from tfsynth.formats import recordio
from tfsynth.formats.layout import Layout
from tfsynth.formats.registry import compression_by_name
from tfsynth.storage.pipes import is_stream

_LABELS = "labels"
_PARTS = 3
# Up to here, a plain loop ends before a source has compiled.
_FEW_RECORDS, _FEW_VALUES = 20_000, 2**24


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
    dimension, classes, seed = _checked_task(dimension, classes, seed)
    name, parts = _checked(data_feature_name), _PARTS if multipart else 1
    if count > _FEW_RECORDS or count * dimension > _FEW_VALUES or not _is_plain_file(filename):
        blocks = _gaussian_blocks(count, dimension, classes, name, seed)
        tfsynth.write_recordio(blocks, filename, parts=parts, overwrite=True, manifest=False)
        return
    vectors = vectors_of(0, count, dimension, classes, seed)
    examples = (_example(name, number % classes, x) for number, x in enumerate(vectors))
    content = b"".join(
        recordio.in_parts(x, parts) if multipart else recordio.part(x) for x in examples
    )
    storage.save(filename, content, sync=False)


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
    dimension, classes, seed = _checked_task(dimension, classes, seed)
    label = first_label(classes, seed)
    (vector,) = vectors_of(label, 1, dimension, classes, seed)
    storage.save(filename, _example(_checked(data_feature_name), label, vector), sync=False)
    storage.remove(Target.of(storage.as_text(filename)).manifest_path)  # of a set that was here


def validate_record_file(filename: Any, dimension: int, data_feature_name: str = "data") -> None:
    """Check that every record of a RecordIO file has a label and a vector of float64 bytes.

    Args:
        filename: The file to check.
        dimension: The length that each vector must have.
        data_feature_name: The name of the feature that holds the vector.

    Raises:
        CorruptRecordError: A record is damaged.
        ValueError: A record holds something else.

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
        >>> import io
        >>> write_recordio(io.BytesIO(), b"record")
    """
    f.write(recordio.part(bytes(data), arguments.integer(0, 7, header_flag=header_flag)))


def write_recordio_multipart(f: BinaryIO, data: bytes) -> None:
    """Write one record to an open file, as three SageMaker parts.

    Args:
        f: A file that is open for writing bytes.
        data: The record's bytes.

    Example:
        >>> import io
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
        >>> import io
        >>> write_numpy_array(io.BytesIO(), "data", 1, np.zeros(8))
    """
    payload = _example(
        _checked(feature_name), arguments.integer(-(2**63), 2**63 - 1, label=label), arr
    )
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


def _checked_task(dimension: int, classes: int, seed: int | None) -> tuple[int, int, int | None]:
    return (
        arguments.positive(dimension=dimension),
        arguments.integer(1, 2**62, classes=classes),
        None if seed is None else arguments.integer(0, 2**64 - 1, seed=seed),
    )


def _is_plain_file(filename: Any) -> bool:
    """Whether writing it is all there is to do: no stream, no compression, no set to replace."""
    if is_stream(filename):
        return False
    path = storage.as_text(filename)
    return not compression_by_name(path) and not storage.exists(Target.of(path).manifest_path)


def _gaussian_blocks(
    count: int, dimension: int, classes: int, name: str, seed: int | None
) -> IndexedBlocks:
    seed = secrets.randbits(64) if seed is None else seed
    options: dict[str, Any] = {"size": max(count, 1), "batch_size": 1, "seed": seed}
    source = tfsynth.Gaussian(dimension, classes, labels="cycle", dtype="float64", **options)
    fields = {
        name: StoredField("float64", (source.dimension,)),
        _LABELS: StoredField("int64"),
    }

    def fetch(start: int, stop: int) -> Block:
        return dict(zip(fields, map(Column, source.records(start, stop))))

    return IndexedBlocks(Layout.flat(fields), count, fetch, block_records(8 * source.dimension))


def _example(name: str, label: int, array: Any) -> bytes:
    """A serialized Example with its features in the order of their names, as the sinks write it."""
    data = tf.train.Features()
    data.feature[name].bytes_list.value.append(_array_bytes(array))
    parts = {name: data.SerializeToString(), _LABELS: _serialized_label(label)}
    features = b"".join(parts[key] for key in sorted(parts))
    # An Example is its Features as field 1, just as a BytesList is its bytes.
    return tf.train.BytesList(value=[features]).SerializeToString()


@functools.lru_cache
def _serialized_label(label: int) -> bytes:
    return tf.train.Features(feature={_LABELS: label_feature(label)}).SerializeToString()
