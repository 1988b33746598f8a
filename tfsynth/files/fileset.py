"""The description of a set of files that sinks, ``inspect`` and ``validate`` return."""

import dataclasses
import os
from dataclasses import dataclass
from typing import Any

from tfsynth.display import html_table
from tfsynth.errors import warn
from tfsynth.formats.base import Format
from tfsynth.formats.encodings import encoding_of
from tfsynth.formats.fields import ENCODINGS
from tfsynth.formats.layout import Layout
from tfsynth.formats.payloads.example import Example
from tfsynth.schema import Schema


@dataclass(frozen=True)
class FileSet:
    """Record files, and what they hold. Any reader takes one in place of a path.

    The sinks, `inspect` and `validate` return one.

    Attributes:
        paths: The data files, in order.
        format: `"tfrecord"`, `"recordio"`, `"mindrecord"` or `"arrayrecord"`.
        records: The number of records in all files.
        bytes: The size of the data files, without their indexes.
        schema: The fields of a record.
        payload: `"example"`, `"sequence_example"`, `"protobuf"`, `"mxnet"` or `"raw"`. None for
            MindRecord.
        compression: `"gzip"`, `"zlib"` or None.
        conflicts: The keys whose type differs between records, each with its types. `schema`
            leaves them out.

    Example:
        >>> import numpy as np, tfsynth
        >>> files = tfsynth.write_tfrecord({"a": np.zeros((5, 2), "float32")}, "a.tfrecord")
        >>> files.paths, files.records, files.schema["a"].shape
        (['a.tfrecord'], 5, (2,))
    """

    paths: list[str]
    format: str
    records: int
    bytes: int
    schema: Schema
    payload: str | None
    compression: str | None
    _layout: Layout = dataclasses.field(repr=False, compare=False)
    conflicts: dict[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    _cwd: str = dataclasses.field(default_factory=os.getcwd, repr=False, compare=False)
    # The folder and the split, for a TFDS dataset.
    _split: tuple[str, str] | None = dataclasses.field(default=None, repr=False, compare=False)

    @property
    def feature_spec(self) -> dict[str, Any]:
        """What ``tf.io.parse_example`` takes, for these records as Examples."""
        return _parsers(self, feature_lists=False)

    @property
    def sequence_feature_spec(self) -> dict[str, Any]:
        """The ``sequence_features`` of ``tf.io.parse_sequence_example``."""
        return _parsers(self, feature_lists=True)

    def parse(self, serialized: Any) -> Any:
        """Turn serialized records into a batch as `read` gives it, in TensorFlow operations.

        Use it in a pipeline of your own. It restores types, shapes, raw bytes, ragged fields and
        stored images.

        Args:
            serialized: A vector of strings, one for each record. A single string gives one record,
                which is much slower for each.

        Returns:
            Tensors, in the structure that was written; without a manifest, in a dict.

        Raises:
            ValueError: If the records are neither Examples, SequenceExamples nor raw payloads.

        Example:
            >>> import tensorflow as tf, tfsynth
            >>> files = tfsynth.write(tfsynth.Gaussian(4, size=10), "train.tfrecord")
            >>> x, y = next(iter(tf.data.TFRecordDataset(files.paths).batch(5).map(files.parse)))
            >>> x.shape
            TensorShape([5, 4])
        """
        from tfsynth.formats.parsing import parse_batch

        if self.payload not in ("example", "sequence_example", "raw"):
            raise ValueError(
                f"parse takes Examples, but these files hold {self.payload or self.format} "
                "records. Use read(), or convert the files to TFRecord."
            )
        return parse_batch(self._layout, self.payload, serialized)

    def __repr__(self) -> str:
        paths = (
            repr(self.paths)
            if len(self.paths) < 3
            else f"[{self.paths[0]!r}, ... {len(self.paths):,} files]"
        )
        return (
            f"FileSet(paths={paths}, format={self.format!r}, records={self.records}, "
            f"bytes={self.bytes}, schema={self.schema!r})"
        )

    def _repr_html_(self) -> str:
        return html_table("FileSet", summary(self)) + self.schema._repr_html_()


def file_set(paths: list[str], format: Format, layout: Layout, records: int, size: int) -> FileSet:
    payload = format.payload
    if payload == "example" and any(field.feature_list for field in layout.fields.values()):
        payload = "sequence_example"
    compression = format.compression
    return FileSet(paths, format.name, records, size, layout.schema, payload, compression, layout)


def summary(files: FileSet) -> list[tuple[str, str]]:
    """Labelled facts, for a notebook or a terminal."""
    more = f" and {len(files.paths) - 1:,} more" if len(files.paths) > 1 else ""
    return [
        ("files", "".join(files.paths[:1]) + more),
        ("format", ", ".join(filter(None, [files.format, files.payload, files.compression]))),
        ("records", f"{files.records:,}"),
        ("bytes", f"{files.bytes:,}"),
        *(("conflict", describe_conflicts({key: kinds})) for key, kinds in files.conflicts.items()),
    ]


def describe_conflicts(conflicts: dict[str, tuple[str, ...]]) -> str:
    """A sentence for each key whose type differs between records."""
    return " ".join(
        f"The feature {key!r} is {kinds[0]} in some records and {' or '.join(kinds[1:])} in others."
        for key, kinds in conflicts.items()
    )


def warn_of_conflicts(conflicts: dict[str, tuple[str, ...]]) -> None:
    if conflicts:
        warn(f"{describe_conflicts(conflicts)} Such a feature is left out of the schema.")


def features(files: FileSet, feature_lists: bool) -> dict[str, tuple[tuple[int, ...] | None, str]]:
    """By key, each feature's shape, or None if it varies, and the name of its TensorFlow type."""
    found: dict[str, tuple[tuple[int, ...] | None, str]] = {}
    for name, field in files._layout.fields.items():
        if field.feature_list != feature_lists:
            continue
        if files.payload not in ("example", "sequence_example") or not field.encoding:
            chosen = field.encoding if field.encoding in ENCODINGS else ""
            field = Example().plan({name: dataclasses.replace(field, encoding=chosen)}, None)[name]
        encoding = encoding_of(field)
        shape = encoding.list_shape(field.step() if feature_lists else field)
        may_lack = field.optional or field.default is not None
        varies = -1 in shape or (may_lack and not feature_lists)
        found[field.key] = None if varies else shape, encoding.list_type
        found |= dict.fromkeys(field.extra_keys, (None, "int64"))
    return found


def _parsers(files: FileSet, feature_lists: bool) -> dict[str, Any]:
    import tensorflow as tf

    fixed = tf.io.FixedLenSequenceFeature if feature_lists else tf.io.FixedLenFeature
    parsers = {
        key: tf.io.RaggedFeature(tf.as_dtype(type))
        if shape is None
        else fixed(list(shape), tf.as_dtype(type))
        for key, (shape, type) in features(files, feature_lists).items()
    }
    is_example = files.payload in ("example", "sequence_example")
    for name, field in files._layout.fields.items():
        field = field if is_example else dataclasses.replace(field, key=name)
        key = field.key
        if field.dense_shape and isinstance(parsers.get(key), tf.io.RaggedFeature):
            dtype, index_keys = parsers[key].dtype, field.extra_keys
            parsers = {k: parser for k, parser in parsers.items() if k not in index_keys}
            parsers[key] = tf.io.VarLenFeature(dtype)
            if index_keys:
                parsers[key] = tf.io.SparseFeature(index_keys, key, dtype, list(field.dense_shape))
    return parsers
