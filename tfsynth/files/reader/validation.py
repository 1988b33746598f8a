"""The public functions that describe and check files."""

import contextlib
import functools
from typing import Any

import numpy as np

from tfsynth import storage
from tfsynth.columns.block import Column
from tfsynth.errors import CorruptRecordError
from tfsynth.files.fileset import FileSet, warn_of_conflicts
from tfsynth.files.reader.discovery import Finder, MissingShardError
from tfsynth.files.reader.file_reader import FileReader
from tfsynth.files.reader.scan import Shard, opened
from tfsynth.files.tfds.folder import ALL, Split, split_names
from tfsynth.formats.errors import Mismatch, mismatch
from tfsynth.formats.records import RawRecords
from tfsynth.schema import Field, Schema
from tfsynth.schema.types import TEXT
from tfsynth.storage.checksums import measure
from tfsynth.storage.pipes import is_stream, local_file


def inspect(path: Any, *, dialect: str | None = None, split: str | None = None) -> FileSet:
    """Describe record files: at once from their manifest, or else by reading all their records.

    The command `tfsynth inspect` also shows what the values are like.

    Args:
        path: What the sink was given, or a file, a list of files, a folder, a glob or a pipe.
        dialect: `"sagemaker"` or `"dmlc"`, for RecordIO records of several parts.
        split: For the folder of a TFDS dataset, the split. By default all are described together.

    Returns:
        The files with their counts and their schema. A key whose type differs between records is
        in `conflicts`, not in the schema, and a warning names it.

    Raises:
        FileNotFoundError: If there are no such files, or a shard is missing.
        CorruptRecordError: If a file is damaged.
        ValueError: If it is another kind of file, or a folder that holds several sets.

    Example:
        >>> import tfsynth
        >>> _ = tfsynth.write(tfsynth.Gaussian(4, size=10), "train.tfrecord")
        >>> tfsynth.inspect("train.tfrecord").feature_spec["x"].shape
        [4]
    """
    files = FileReader(path, dialect, split=split, default_split=ALL)
    files.check_sizes()
    files = files.surveyed(whole=True, omit_conflicts=True)
    warn_of_conflicts(files.conflicts)
    return files.described(files.records or 0)


def sets_at(path: Any) -> dict[str, tuple[Any, str | None]]:
    """If the path is a folder, the path and the split of each set in it, by name."""
    if dataset := Split.at(path, None, ALL):
        return {name: (path, name) for name in split_names(dataset.folder)}
    if is_stream(path) or not isinstance(path, str) or not storage.is_folder(path):
        return {}
    return {name: (files, None) for name, files in Finder().sets_in(path).items()}


def validate(
    path: Any, *, schema: Any = None, dialect: str | None = None, split: str | None = None
) -> FileSet:
    """Check every record and index of record files. With a manifest, any changed bit is found.

    Args:
        path: What the sink was given, or a file, a list of files, a folder, a glob or a pipe.
        schema: Fields that each record must have, with their types and shapes, and within the
            ranges, choices and lengths that they state.
        dialect: `"sagemaker"` or `"dmlc"`, for RecordIO records of several parts.
        split: For the folder of a TFDS dataset, the split. By default all are checked.

    Returns:
        The files, as `inspect` describes them.

    Raises:
        CorruptRecordError: At the first record that is damaged.
        ValueError: At the first record that does not keep to `schema`.
        FileNotFoundError: If there are no such files, or a shard is missing.

    Example:
        >>> import tfsynth
        >>> _ = tfsynth.write(tfsynth.Gaussian(4, size=10), "train.rec")
        >>> tfsynth.validate("train.rec").records
        10
    """
    files = FileReader(path, dialect, split=split, default_split=ALL)
    wanted = Schema({} if schema is None else schema)
    if schema is not None:
        files = files.with_schema(wanted)
    if files.has_layout:
        found = files.decoded(files.runs(thorough=True), functools.partial(_check, files, wanted))
        records = sum(len(run) for run, _ in found)
    else:
        files = files.surveyed(whole=True, thorough=True, omit_conflicts=True)
        records = files.records or 0
    for shard in files.shards:
        _check_index(shard)
    return files.described(records)


def _check(files: FileReader, schema: Schema, records: RawRecords) -> None:
    block = files.block(records)
    for name, field in schema.items():
        _check_values(name, field, block[name])


def _check_values(name: str, field: Field, column: Column) -> None:
    if column.splits:
        lengths = column.counts(0, 1)
        if field.length and field.length[1] >= 0 and not field.steps and field.pad is None:
            least, most = field.length
            wrong = (lengths < least) | (lengths > most)
            mismatch(
                None,
                wrong & ((lengths > 0) | (field.present == 1)),
                f"has a length outside {list(field.length)} in {name!r}.",
            )
    values = column.values
    tests: dict[str, Any] = {}
    if field.type not in TEXT and field.low is not None:
        tests[f"below {field.low}"] = _below(values, field.low, rounded=True)
    if field.type not in TEXT and field.high is not None:
        tests[f"that is not below {field.high}"] = ~_below(values, field.high)
    if field.choices and not field.words and not isinstance(field.choices[0], tuple):
        choices = [each.encode() if isinstance(each, str) else each for each in field.choices]
        tests["that is not among the choices"] = ~np.isin(values, np.array(choices, values.dtype))
    for fault, wrong in tests.items():
        if field.pad is not None:
            wrong &= ~field.is_padding(values)
        if wrong.any():
            row = int(wrong.any(axis=tuple(range(1, wrong.ndim))).argmax())
            record = (
                np.searchsorted(np.cumsum(column.counts()), row, "right") if column.splits else row
            )
            raise Mismatch(np.array([record]), f"has a value {fault} in {name!r}.")


def _below(values: np.ndarray, limit: Any, rounded: bool = False) -> np.ndarray:
    """Which values are below the limit, which may be a tuple with one for each place in turn."""
    limits, flat = limit if isinstance(limit, tuple) else (limit,), values.reshape(-1)
    below = np.empty(len(flat), bool)
    for place, each in enumerate(limits):
        own = slice(place, None, len(limits))
        below[own] = flat[own] < (np.array(each).astype(values.dtype) if rounded else each)
    return below.reshape(values.shape)


def _check_index(shard: Shard) -> None:
    folder, name = storage.split(shard.path)
    if shard.info and (listed := shard.info.index):
        with _index_file(storage.join(folder, listed.name)) as file:
            if measure(file) != (listed.bytes, listed.crc32c):
                problem = "does not match the length and checksum in its manifest."
                raise CorruptRecordError(problem, storage.join(folder, listed.name))
    elif shard.info:
        return
    with opened(shard, None) as (format, stream), contextlib.ExitStack() as stack:

        def download(path: str) -> str:
            with _index_file(path) as file:
                return path if storage.is_local(path) else stack.enter_context(local_file(file))

        format = format.opened(stream, shard.path)
        # A checksum proves the index, unless the set was renamed since.
        if not shard.info or name not in format.sibling_names:
            format.check_index(shard.path, download)


def _index_file(path: str) -> Any:
    try:
        return storage.open_read(path)
    except FileNotFoundError:
        raise MissingShardError(
            "is missing; it is the index of the file beside it.", path
        ) from None
